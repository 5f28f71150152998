import gzip
import json
import shutil
import subprocess

import nibabel
import numpy as np
import pytest

from cstd_shared.errors import InvalidInput
from scans import brain, error, noisy, write
from servers import program
from terminal import denoise, files_under, outcomes

CLEAN = np.stack([brain(level, (40, 32)) for level in (86, 88)], -1)


def image(volumes=0, seed=0):
    clean = np.stack([CLEAN] * volumes, -1) if volumes else CLEAN
    made = nibabel.Nifti1Image(noisy(clean, seed=seed), np.diag([2, 2, 2, 1.0]))
    made.set_qform(made.affine, 1)
    made.header.set_xyzt_units("mm", "sec")
    return gzip.compress(made.to_bytes(), mtime=0)


def fields(**given):
    return json.dumps(given).encode()


DENOISED = {
    "sub-01/anat/sub-01_T1w.nii.gz": image(),
    "sub-01/dwi/sub-01_dwi.nii.gz": image(3),
    "sub-01/func/sub-01_task-rest_bold.nii.gz": image(3),
    "sub-02/anat/sub-02_part-mag_T2w.nii.gz": image(),
}
UNCHANGED = {
    ".bidsignore": b"notes.txt\n",
    "README": b"Two simulated heads. " * 10,
    "participants.tsv": b"participant_id\nsub-01\nsub-02\n",
    "sub-01/sub-01_scans.tsv": b"filename\nanat/sub-01_T1w.nii.gz\n",
    "sub-01/anat/sub-01_defacemask.nii.gz": image(),
    "sub-01/dwi/sub-01_dwi.bval": b"0 1000 1000\n",
    "sub-01/dwi/sub-01_dwi.bvec": b"0 1 0\n0 0 1\n0 0 0\n",
    "sub-01/fmap/sub-01_magnitude1.nii.gz": image(),
    "sub-01/fmap/sub-01_phasediff.nii.gz": image(),
    "sub-01/func/sub-01_task-rest_events.tsv": b"onset\tduration\n0\t1\n",
    "sub-02/anat/sub-02_part-phase_T2w.nii.gz": image(),
    "sub-02/anat/sub-02_T1map.nii.gz": image(),
    "sub-02/anat/sub-02_T1map.json": fields(SkullStripped=True),
}
SIDECARS = {
    "task-rest_bold.json": fields(TaskName="rest", RepetitionTime=1),
    "sub-01/dwi/sub-01_dwi.json": fields(PhaseEncodingDirection="j-", TotalReadoutTime=0.05),
    "sub-01/fmap/sub-01_phasediff.json": fields(
        EchoTime1=0.004, EchoTime2=0.006, IntendedFor="bids::sub-01/dwi/sub-01_dwi.nii.gz"
    ),
    "sub-02/anat/sub-02_part-phase_T2w.json": fields(Units="rad"),
}
LEFT = {"derivatives/other/a.nii.gz": image(), "sourcedata/a.nii.gz": image(), ".git/HEAD": b"x"}
DESCRIPTION = fields(Name="Heads", BIDSVersion="1.10.0", License="CC0", DatasetDOI="doi:10.0/x")


@pytest.fixture
def raw(tmp_path, client):
    files = DENOISED | UNCHANGED | SIDECARS | LEFT | {"dataset_description.json": DESCRIPTION}
    write(tmp_path / "raw", files)
    return tmp_path / "raw"


def test_a_data_set_becomes_a_valid_derivative(denoiser, client, raw):
    out = raw / "derivatives/cstd"
    status, entries = denoise(denoiser, raw, out)
    assert status == 0
    assert {name for name, entry in entries.items() if not entry["code"]} == set(DENOISED)
    result = nibabel.load(out / "sub-01/anat/sub-01_T1w.nii.gz").get_fdata()
    assert error(result, CLEAN) < 0.7 * error(noisy(CLEAN), CLEAN)

    files = files_under(out)
    assert {name: files[name] for name in UNCHANGED} == UNCHANGED
    assert not set(files) & set(LEFT)
    for name, content in SIDECARS.items():
        assert json.loads(files[name]) == json.loads(content) | {"SkullStripped": False}
    description = json.loads(files["dataset_description.json"])
    assert (description["DatasetType"], description["License"]) == ("derivative", "CC0")
    assert description["SourceDatasets"] == [{"DOI": "doi:10.0/x"}]
    assert client.model() in description["GeneratedBy"][0]["Description"]

    assert len(json.loads(files["code/report.json"])["entries"]) == len(entries)

    shutil.rmtree(raw / "derivatives/other")
    for arguments in ([out], [raw, "--recursive"]):
        command = [program("bids-validator-deno"), *arguments, "--ignoreWarnings"]
        validated = subprocess.run(command, capture_output=True, text=True)
        assert (validated.returncode, "ERROR" in validated.stdout) == (0, False), validated.stdout


def test_a_second_run_does_only_what_is_missing(denoiser, raw, tmp_path):
    bad, out = "sub-01/dwi/sub-01_dwi.nii.gz", tmp_path / "out"
    write(raw, {bad: DENOISED[bad][:-99]})
    status, entries = denoise(denoiser, raw, out)
    assert (status, outcomes(entries)[bad]) == (1, "unreadable")
    assert not (out / "sub-01/dwi").exists()
    written = {path: path.stat().st_ino for path in out.glob("sub-*/*/*")}
    write(raw, {bad: DENOISED[bad]})
    assert denoise(denoiser, raw, out)[0] == 0
    assert {path: path.stat().st_ino for path in written} == written
    assert len([*(out / "sub-01/dwi").iterdir()]) == 4


def test_one_persons_prior_is_not_given_to_several(denoiser, raw, tmp_path):
    with pytest.raises(InvalidInput, match="several"):
        denoise(denoiser, raw, tmp_path / "out", "--prior", raw / "sourcedata/a.nii.gz")
