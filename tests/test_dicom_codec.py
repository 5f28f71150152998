"""What is the file's fault when compressed pixels do not decode, and what is ours."""

import multiprocessing
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from pydicom import uid

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.dicom import codec
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read_series
from cstd_shared.errors import InvalidInput, TooLarge, Unavailable
from scans import dicom, parsed, saved, scan_of

linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits the decoder")


def compressed(side):
    dataset = parsed(dicom(np.full((side, side), 0.5, np.float32)))
    dataset.compress(uid.JPEGLSLossless)
    return saved(dataset)


def decoder():
    scan_of(compressed(32))
    [child] = [child for child in multiprocessing.active_children() if child.name == "decoder"]
    return psutil.Process(child.pid)


@linux
@pytest.mark.parametrize(
    ("cause", "kind"),
    [("SIGKILL", Unavailable), ("SIGABRT", InvalidInput), ("SIGXCPU", InvalidInput)],
)
def test_a_killed_decoder_is_our_fault_and_a_crash_is_the_files(monkeypatch, cause, kind):
    child, content = decoder(), compressed(2048)
    receive = multiprocessing.connection.Connection.recv

    def signalled_once_it_has_begun(connection):
        answer = receive(connection)
        child.send_signal(getattr(signal, cause))
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(multiprocessing.connection.Connection, "recv", signalled_once_it_has_begun)
        with pytest.raises(kind):
            scan_of(content)
    assert (scan_of(content).stored == 500).all()


@linux
def test_a_decoder_without_memory_does_not_blame_the_file():
    child = decoder()
    child.rlimit(psutil.RLIMIT_DATA, (child.memory_info().data + (4 << 20),) * 2)
    with pytest.raises(Unavailable, match="memory"):
        read_series([Member("file", lambda: compressed(2048))], Limits())


@linux
def test_what_the_imports_hold_does_not_count_against_a_file(monkeypatch):
    monkeypatch.setattr(codec, "SPARE_BYTES", 1 << 20)
    assert decoder().memory_info().data > codec.SPARE_BYTES + codec.BYTES_A_PIXEL * 1024**2
    assert (scan_of(compressed(1024)).stored == 500).all()


def test_the_formats_import_where_there_is_no_resource_module():
    code = "import sys; sys.modules['resource'] = None; import cstd_denoising.formats.dicom.scan"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_deflated_files_count_towards_the_limit_together():
    def deflated():
        dataset = parsed(dicom(np.zeros((200, 200), np.float32)))
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        return saved(dataset)

    members, limits = [Member(name, deflated) for name in "ab"], Limits(max_bytes=100_000)
    assert read_series(members[:1], limits)[0]
    with pytest.raises(TooLarge):
        read_series(members, limits)
