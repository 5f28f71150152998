import gzip
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import nibabel
import numpy as np
import pytest
from PIL import Image

from cstd.evaluation.panels import SIDE
from cstd.pair import free_port
from cstd.simulation.files import as_nifti
from scans import brain, dicom, error, noisy, noisy_slices, parsed, png, series, write, zipped
from servers import KEY, Server, wait_for

CSTD = Path(sys.executable).with_name("cstd")


@pytest.fixture
def cstd(denoiser, client, tmp_path):
    def run(*arguments, url=denoiser.url):
        environment = os.environ | {"CSTD_URL": url, "CSTD_API_KEY": KEY}
        return subprocess.run(
            [CSTD, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_an_export_is_denoised_as_users_have_it_and_resumes(cstd, tmp_path):
    first, second, third = series(noisy_slices(3))
    images = {
        "Patient Å/DICOM/IM0001": first,
        "Patient Å/DICOM/IM0002.IMA": second[132:],
        "elsewhere/3": third,
        "other.dcm": dicom(patient="OTHER"),
    }
    strays = {"Thumbs.db": b"\0" * 300, "DICOMDIR": dicom(SOPClassUID="1.2.840.10008.1.3.10")}
    write(tmp_path / "export", images | strays | {"more.zip": zipped({"x": dicom()})})

    entries = json.loads(cstd("denoise", "export", "-o", "export/out", "--json").stdout)["entries"]
    denoised = {entry["name"]: entry for entry in entries if entry["status"] == "denoised"}
    assert set(denoised) == {*images, "more.zip/x"}
    assert {entry["name"] for entry in entries if entry["status"] == "passed_over"} == set(strays)
    assert denoised["elsewhere/3"]["drew_on"] == ["neighbours"]

    out = tmp_path / "export/out"
    kept, lost = (out / "other.dcm").stat().st_mtime_ns, (out / "elsewhere/3").read_bytes()
    (out / "elsewhere/3").unlink()
    again = cstd("denoise", "export", "-o", "export/out")
    assert (again.returncode, "100%" in again.stderr) == (0, True)
    assert (out / "other.dcm").stat().st_mtime_ns == kept
    assert (out / "elsewhere/3").read_bytes() == lost
    cstd("denoise", "export", "-o", "export/out", "--strength", "0.5")
    assert (out / "elsewhere/3").read_bytes() != lost


def test_a_tar_with_one_bad_file_denoises_the_rest_and_fails(cstd, tmp_path):
    write(tmp_path, {"good": dicom(), "bad": dicom()[:-9]})
    with tarfile.open(tmp_path / "export.tgz", "w:gz") as archive:
        for name in ("good", "bad"):
            archive.add(tmp_path / name, name)
    run = cstd("denoise", "export.tgz", "-o", "out")
    assert (run.returncode, "1 refused (unreadable)" in run.stdout) == (1, True)
    assert parsed((tmp_path / "out/good").read_bytes()).ImageType[0] == "DERIVED"


def test_one_volume_with_a_guide_is_written_as_its_name_says(cstd, tmp_path):
    clean = np.stack([brain(n) for n in (87, 88)])
    target, guide = (as_nifti(volume, np.eye(4)) for volume in (noisy(clean), clean))
    write(tmp_path, {"t2.nii.gz": gzip.compress(target), "pd.nii": guide})
    run = cstd("denoise", "t2.nii.gz", "-o", "out.nii", "--guide", "pd.nii", "--json")
    assert json.loads(run.stdout)["entries"][0]["drew_on"] == ["neighbours", "guide"]
    assert error(nibabel.load(tmp_path / "out.nii").get_fdata().T, clean) < 0.04


def test_the_library_takes_folders_as_subjects(cstd, tmp_path):
    names = {"anna/1.png": 70, "anna/2.png": 80, "ben/1.png": 90}
    write(tmp_path / "scans", {n: png((brain(z) * 200).astype("u1")) for n, z in names.items()})
    write(tmp_path / "scans", {"ben/notes.txt": b"text"})
    added = cstd("library", "add", "scans")
    assert added.stdout == "3 slices added, 0 already there\n1 left out: unsupported_format\n"
    assert "100%" in added.stderr
    assert cstd("library", "remove", "--subject", "anna").stdout == "2 removed\n"
    [left] = json.loads(cstd("library", "list", "--json").stdout)["references"]
    assert cstd("library", "remove", left["id"]).stdout == "1 removed\n"


def test_an_error_is_one_line(cstd, tmp_path):
    write(tmp_path, {"a": dicom()})
    unreachable = cstd("library", "list", url=f"http://127.0.0.1:{free_port()}")
    for run in (unreachable, cstd("denoise", "a", "-o", "b", "--strength", "3")):
        assert (run.returncode, run.stderr.count("\n"), run.stderr[:6]) == (1, 1, "cstd: ")


def test_serve_shares_its_library_with_a_private_pair_and_leaves_nothing_behind(cstd, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    write(tmp_path, {"reference": dicom(brain(), "OTHER")})
    with Server([CSTD, "serve", "--port", port, "--data-dir", tmp_path / "library"], port):
        assert cstd("library", "add", "reference", "--data-dir", "library", url="").returncode == 0
        answer = httpx.post(f"{url}/v1/denoise", content=dicom(), timeout=60)
        assert answer.headers["X-CSTD-Retrieval"] == "used"

    def closed():
        try:
            httpx.get(url)
        except httpx.ConnectError:
            return True
        return False

    wait_for(closed)


def test_a_preview_has_a_row_for_each_series_and_replaces_no_other_image(cstd, http, tmp_path):
    http.post("/v1/references", content=dicom(brain(70), "OTHER")).raise_for_status()
    photo = png(np.zeros((20, 20), np.uint8))
    write(tmp_path, {"in.zip": zipped([*series(noisy_slices(3)), dicom()]), "photo.png": photo})
    for _ in range(2):
        assert cstd("denoise", "in.zip", "-o", "out", "--preview", "seen.png").returncode == 0
    panels = np.asarray(Image.open(tmp_path / "seen.png")).reshape(2, SIDE, 6, SIDE)[1, 40:]
    source, denoised = (np.abs(np.diff(panels[:, n].astype(float))).mean() for n in (0, 1))
    assert denoised < 0.6 * source
    assert cstd("denoise", "in.zip", "-o", "out", "--preview", "photo.png").returncode == 1
    assert (tmp_path / "photo.png").read_bytes() == photo


def test_a_library_is_backed_up_and_restored(cstd, http, retrieval):
    http.post("/v1/references", content=dicom(brain())).raise_for_status()
    assert (
        "1 references" in cstd("library", "backup", "copy", "--data-dir", retrieval.folder).stdout
    )
    assert "1 references" in cstd("library", "restore", "copy", "--data-dir", "new").stdout
    again = cstd("library", "restore", "copy", "--data-dir", "new")
    assert (again.returncode, again.stderr.count("\n")) == (1, 1)
