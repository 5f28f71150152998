"""What cstd denoise does to the folder that it writes into."""

import gzip
import hashlib
import json
import os
from contextlib import ExitStack

import nibabel
import numpy as np
import psutil
import pytest

from cstd.export.folders import files_in
from cstd.simulation.files import as_nifti
from cstd_denoising.options import Options
from cstd_shared.errors import Conflict, InvalidInput
from scans import brain, dicom, error, identifiers, noisy, npy, parsed, series, write, zipped
from terminal import denoise, files_under, outcomes

CLEAN = brain(shape=(48, 40))


def nifti(seed=0):
    return as_nifti(noisy(CLEAN, seed=seed)[None], np.eye(4))


@pytest.fixture
def run(denoiser, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: denoise(denoiser, *arguments)


def test_another_source_does_not_replace_results(run, tmp_path):
    first, second = (series([noisy(CLEAN)] * 2, patient=name) for name in "AB")
    write(tmp_path / "a", {"t1.nii": nifti(1), "IM1": first[0]})
    write(tmp_path / "b", {"t1.nii": nifti(2), "IM0": second[0], "IM1": second[1]})
    write(tmp_path / "b", {"t2.nii": nifti(3)})
    run("a", "out")
    before = files_under(tmp_path / "out")
    status, entries = run("b", "out")
    assert status == 1
    assert outcomes(entries) == {
        **dict.fromkeys(["t1.nii", "IM0", "IM1"], "in_the_way"),
        "t2.nii": "denoised",
    }
    after = files_under(tmp_path / "out")
    assert [after[name] for name in ("t1.nii", "IM1")] == [before["t1.nii"], before["IM1"]]
    listed = {entry["output"] for entry in json.loads(after["report.json"])["entries"]}
    assert listed == {"t1.nii", "IM1", "t2.nii", None}


def test_a_source_is_never_overwritten(run, tmp_path):
    files = {"in/a": dicom(), "in/in/a": dicom(), "b": dicom()}
    write(tmp_path, files)
    for source, output in (("in", "in"), ("b", "b"), ("b", "in/a")):
        with pytest.raises(Conflict, match="overw"):
            run(source, output)
    for source, output in (("in", "."), ("in/in", "in"), ("b", ".")):
        assert "in_the_way" in outcomes(run(source, output)[1]).values()
    assert {name: (tmp_path / name).read_bytes() for name in files} == files


def test_a_source_is_the_same_when_moved_or_corrected_but_not_on_the_next_disc(run, tmp_path):
    write(tmp_path / "a", {"t1.nii": nifti(1), "IM1": dicom(noisy(CLEAN), "A")})
    run("a", "out")
    (tmp_path / "a").rename(tmp_path / "disc")
    assert run("disc", "out", "--strength", "0.5")[0] == 0
    write(tmp_path / "disc", {"t1.nii": nifti(2), "IM1": dicom(noisy(CLEAN), "B")})
    assert outcomes(run("disc", "out")[1]) == {"t1.nii": "denoised", "IM1": "in_the_way"}
    assert parsed((tmp_path / "out/IM1").read_bytes()).PatientID == "A"


def test_a_journal_of_version_0_3_resumes(run, client, tmp_path):
    done, other = (dicom(noisy(CLEAN), name) for name in "AB")
    options = (
        "Options(strength=1.0, sigma=None, reference='auto', neighbours=True, guide='echo', "
        "force=False, output='image', require_retrieval=False)"
    )
    recipe = f"('{client.model()}', {options}, [('IM1', '{hashlib.sha256(done).hexdigest()}')])"
    fingerprint, uid = hashlib.sha256(recipe.encode()).hexdigest(), parsed(done).SOPInstanceUID
    entry = {"name": "IM1", "status": "denoised", "output": "IM1", "source_uid": uid, "sigma": 7}
    lines = [
        {"file": "IM1", "fingerprint": fingerprint},
        {"fingerprint": fingerprint, "entries": [entry]},
        {"file": "t1.nii", "fingerprint": "0" * 64},
    ]
    journal = "".join(f"\n{json.dumps(line)}" for line in lines).encode() + b'\n{"fingerpr'
    write(tmp_path / "out", {".cstd-journal": journal, "IM1": b"result", "t1.nii": b"result"})
    write(tmp_path, {"a/IM1": done, "a/t1.nii": nifti(), "b/IM1": other})
    status, entries = run("a", "out")
    assert (status, entries["IM1"]["sigma"], entries["t1.nii"]["status"]) == (0, 7, "denoised")
    assert outcomes(run("b", "out")[1]) == {"IM1": "in_the_way"}
    assert (tmp_path / "out/IM1").read_bytes() == b"result"
    assert run("a", "out", "--strength", "0.5")[0] == 0


def test_no_link_in_the_output_is_followed(run, tmp_path):
    write(tmp_path, {"in/a.nii": nifti(), "in/sub/b.nii": nifti(), "keep/precious": b"mine"})
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.a.nii.part").symlink_to(tmp_path / "keep/precious")
    (tmp_path / "out/sub").symlink_to(tmp_path / "keep")
    assert outcomes(run("in", "out")[1]) == {"a.nii": "denoised", "sub/b.nii": "in_the_way"}
    (tmp_path / "out/.cstd-journal").unlink()
    (tmp_path / "out/.cstd-journal").symlink_to(tmp_path / "keep/precious")
    with pytest.raises(Conflict):
        run("in", "out")
    assert files_under(tmp_path / "keep") == {"precious": b"mine"}


def test_each_bad_file_is_named_and_the_rest_are_denoised(run, tmp_path, monkeypatch):
    names = {"clash": nifti(), "clash/below": nifti(), "x" * 300: nifti(), "report.json": nifti()}
    files = {"a.zip": zipped(names), "cut.zip": zipped(names)[:-99], "locked/a.nii": nifti()}
    write(tmp_path / "in", files | {"long.npy": npy(np.ones((16, 24_000), "u1")), "z": nifti()})
    (tmp_path / "in/gone.nii").symlink_to("nowhere")
    os.mkfifo(tmp_path / "in/pipe")

    def scandir(path, real=os.scandir):  # Permissions would not stop root.
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    status, entries = run("in", "out")
    assert status == 1
    assert outcomes(entries) == {
        **dict.fromkeys(["a.zip/clash", "a.zip/duplicate-1/report.json", "z"], "denoised"),
        **dict.fromkeys(["a.zip/clash/below", f"a.zip/{'x' * 300}"], "in_the_way"),
        **dict.fromkeys(["locked", "gone.nii"], "no_access"),
        **{"long.npy": "too_many_pixels", "cut.zip": "unreadable"},
    }


def test_an_export_may_hold_more_archives_than_can_be_open(tmp_path):
    write(tmp_path, {f"{n:03}.zip": zipped({"a": bytes([n])}) for n in range(200)})
    before = psutil.Process().num_fds()
    with ExitStack() as stack:
        members = files_in(tmp_path, stack)
        assert b"".join(member.read() for member in members) == bytes(range(200))
        assert psutil.Process().num_fds() < before + 50


def test_the_guide_may_lie_in_the_export(run, tmp_path):
    space = {"FrameOfReferenceUID": identifiers()["FrameOfReferenceUID"]}
    write(tmp_path / "in", {"pd/1": dicom(CLEAN, **space), "t2/1": dicom(noisy(CLEAN), **space)})
    status, entries = run("in", "out", "--guide", "in/pd")
    assert (status, entries["pd/1"]["status"]) == (0, "guide")
    assert entries["t2/1"]["drew_on"] == ["guide"]


def test_the_floor_and_the_prior_reach_the_service(run, client, tmp_path):
    write(tmp_path, {"a.nii": nifti(), "b.txt": b"no image"})
    run("a.nii", "auto.nii")
    run("a.nii", "keep.nii", "--floor", "keep")
    auto, keep = ((tmp_path / f"{name}.nii").read_bytes() for name in ("auto", "keep"))
    assert auto != keep == client.denoise(nifti(), Options(floor="keep")).content
    assert outcomes(run("a.nii", "c.nii", "--prior", "b.txt")[1]) == {"a.nii": "prior_unusable"}


def test_sidecars_follow_their_image(run, tmp_path):
    sidecars = {".json": b'{"EchoTime": 0.1}', ".bval": b"1000", ".bvec": b"1\n0\n0"}
    files = {".nii.gz": gzip.compress(nifti())} | sidecars
    write(tmp_path, {f"in/a.b{suffix}": content for suffix, content in files.items()})
    write(tmp_path, {"in/a.json": b"{}", "mine.json": b"{}"})
    for _ in range(2):
        assert run("in/a.b.nii.gz", "one/c.nii")[0] == 0
    run("in", "all")
    for folder, stem in (("one", "c"), ("all", "a.b")):
        assert {s: (tmp_path / folder / f"{stem}{s}").read_bytes() for s in sidecars} == sidecars
    assert not (tmp_path / "all/a.json").exists()
    with pytest.raises(Conflict, match=r"mine\.json"):
        run("in/a.b.nii.gz", "mine.nii")
    assert not (tmp_path / "mine.nii").exists()


def test_a_sidecar_speaks_for_the_zipped_and_the_unzipped_image(run, tmp_path):
    images = {"a.nii": nifti(), "a.nii.gz": gzip.compress(nifti())}
    write(tmp_path / "map", images | {"a.json": b'{"Units": "Hz"}'})
    write(tmp_path / "scan", images | {"a.json": b"{}"})
    for folder, outcome in {"map": "derived_map", "scan": "denoised"}.items():
        found = outcomes(run(folder, f"{folder}-out")[1])
        assert found == dict.fromkeys(images, outcome) | {"a.json": "sidecar"}


def test_a_pair_comes_back_as_a_pair(run, tmp_path):
    (tmp_path / "in").mkdir()
    nibabel.Nifti1Pair(noisy(CLEAN)[..., None], np.eye(4)).to_filename("in/a.img")
    assert run("in", "out")[0] == 0
    for _ in range(2):
        assert run("in/a.hdr", "b.img")[0] == 0
    nibabel.save(nibabel.load("in/a.img"), "single.nii")
    run("single.nii", "expected.nii")
    expected = nibabel.load("expected.nii").get_fdata()
    assert error(expected[..., 0], CLEAN) < error(noisy(CLEAN), CLEAN)
    for name in ("out/a.hdr", "b.hdr"):
        np.testing.assert_array_equal(nibabel.load(name).get_fdata(), expected)
    assert set(outcomes(run("b.hdr", "c.hdr")[1]).values()) == {"own_output"}
    with pytest.raises(InvalidInput, match="pair"):
        run("in/a.hdr", "b.nii")
