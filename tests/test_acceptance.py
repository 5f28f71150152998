"""A site's acceptance test: its measures, its verdict, the files that it reads, and its page."""

import csv
import gzip
from functools import cache
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from cstd.cli import app
from cstd.evaluation.acceptance.findings import run_trials
from cstd.evaluation.acceptance.repetitions import read_repetitions
from cstd.evaluation.acceptance.verdict import Thresholds
from cstd.simulation.files import as_nifti
from cstd.simulation.scanner import Protocol, simulate
from cstd_shared.errors import CstdError
from scans import brain, dicom, identifiers, noisy, png, series, write
from servers import KEY, program

SIGMA = 0.05


@cache
def head():
    """(1, slices, H, W)."""
    return np.stack([brain(level, (128, 112)) for level in (80, 92)])[None]


def findings_of(denoiser, truths=None, sigma=SIGMA, **protocol):
    """The denoiser is also given what half the noise and no floor would look like."""
    truths = np.stack([head()] * 2 if truths is None else truths)
    scans = np.stack(
        [simulate(t, Protocol(sigma, **protocol), n).noisy for n, t in enumerate(truths)]
    )

    def denoisers(trial):
        better = simulate(truths[trial.seed], Protocol(sigma / 2, coils=0), 9 + trial.seed).noisy
        return {"": lambda scan: denoiser(scan, better + scan - trial.source)}

    findings = run_trials(scans, denoisers, Thresholds())
    return findings, findings.scores[""], {c.measure: c.outcome for c in findings.verdict.checks}


def halves_the_noise(_, better):
    return better


def turned(degrees):
    return ndimage.rotate(head(), degrees, (2, 3), reshape=False).clip(0)


@pytest.mark.parametrize(
    ("drift", "protocol"),
    [(0, {}), (1, {}), (0, {"coils": 8})],
    ids=["still", "shifted and brighter", "high floor"],
)
def test_half_the_noise_passes_as_four_averages(drift, protocol):
    moved = [ndimage.shift(head(), (0, 0, 0.6 * n * drift, 0)).clip(0) for n in range(3)]
    truths = [image * (1 + 0.04 * n * drift) for n, image in enumerate(moved)]
    findings, scores, _ = findings_of(halves_the_noise, truths, **protocol)
    assert findings.verdict.outcome == "pass"
    assert scores.worth.value == pytest.approx(4, rel=0.1)
    assert scores.shift.value == pytest.approx(0, abs=0.3)
    assert (scores.sharpness.value, scores.lesions.value) == pytest.approx((100, 100), abs=4)
    assert findings.conditions.motion == pytest.approx(1.2 * drift, abs=0.1)
    assert findings.conditions.drift == pytest.approx(0.074 * drift, abs=0.01)
    assert findings.conditions.floor == pytest.approx(15**0.5 if protocol else 1, abs=0.3)


def test_doing_nothing_fails_on_its_worth_alone():
    findings, scores, outcomes = findings_of(lambda scan, _: scan, sigma=0.2)
    assert findings.verdict.outcome == "fail"
    assert outcomes == {"worth": "fail", "shift": "pass", "sharpness": "pass", "lesions": "pass"}
    assert [score.value for score in vars(scores).values()] == pytest.approx(
        [1, 0, 0, 100, 100], abs=0.01
    )


def test_a_blur_fails_although_it_is_worth_several_averages():
    _, _, outcomes = findings_of(
        lambda scan, _: ndimage.gaussian_filter(scan, 1.1, axes=(2, 3)), sigma=0.12
    )
    assert outcomes == {"worth": "pass", "shift": "pass", "sharpness": "fail", "lesions": "fail"}


@pytest.mark.parametrize(
    ("box", "coils"),
    [(np.s_[...], 1), (np.s_[...], 8), (np.s_[..., 35:95, 30:85], 1)],
    ids=["one coil", "high floor", "no air"],
)
def test_darkening_is_not_passed_off_as_the_floor(box, coils):
    findings, scores, outcomes = findings_of(
        lambda _, better: 0.96 * better, [head()[box]] * 2, coils=coils
    )
    assert outcomes["shift"] == "fail"
    assert scores.shift.value == pytest.approx(-4, abs=0.8)
    assert findings.conditions.floor_is_measured == (box is Ellipsis)


def test_averaging_over_time_fails_on_the_lesions_that_come_halfway():
    volumes = head()[:, :1].repeat(6, 0)
    _, scores, outcomes = findings_of(lambda scan, _: 0 * scan + scan.mean(0), [volumes] * 3)
    assert outcomes == {"worth": "pass", "shift": "pass", "sharpness": "pass", "lesions": "fail"}
    assert scores.lesions.value == pytest.approx(50, abs=1)


def test_motion_that_cannot_be_undone_gives_no_verdict_and_not_a_fail():
    findings, scores, outcomes = findings_of(halves_the_noise, [head(), turned(4)], sigma=0.03)
    assert scores.worth.high < Thresholds().least_worth
    assert findings.verdict.outcome == outcomes["worth"] == "no verdict"


def test_a_score_too_near_its_threshold_gives_no_verdict():
    share = Thresholds().least_worth ** -0.5
    _, scores, outcomes = findings_of(lambda scan, _: head() + share * (scan - head()))
    assert scores.worth.value == pytest.approx(Thresholds().least_worth, rel=0.02)
    assert outcomes["worth"] == "no verdict"


def scans(count, volumes=1, slices=2, shape=(64, 56)):
    """Whole numbers, so that each format stores the same."""
    clean = np.stack([brain(80 + 4 * n, shape) for n in range(slices)])
    clean = clean * np.linspace(1, 0.6, volumes)[:, None, None, None]
    return np.stack([(1000 * noisy(clean, seed=n)).round() for n in range(count)])


def nifti(pixels):
    return as_nifti(pixels, np.diag([1, 1, 3, 1]))


def dicom_files(folder, volumes, **attributes):
    """With names that run against the order of acquisition."""
    shared, files = identifiers(**attributes), {}
    for number, (n, z) in enumerate(np.ndindex(volumes.shape[:2]), 1):
        place = {"InstanceNumber": number, "ImagePositionPatient": [0, 0, 3 * z]}
        files[f"{folder}/{999 - number}"] = dicom(volumes[n, z] / 1000, **place, **shared)
    return files


def test_every_way_of_saving_repetitions_reads_alike(tmp_path):
    saved = scans(2, volumes=3)
    files = {f"nifti/{n}.nii.gz": gzip.compress(nifti(scan)) for n, scan in enumerate(saved)}
    files |= {"nifti/0.json": b"{}", "runs.nii": nifti(np.concatenate(saved))}
    files |= dicom_files("dicom/a", saved[0]) | dicom_files("dicom/b", saved[1])
    files |= dicom_files("one-series", np.concatenate(saved)) | {"dicom/Thumbs.db": b"\1" * 300}
    write(tmp_path, files)
    ways = [(["nifti"], None), (["nifti/*.gz"], None), (["nifti/0.nii.gz", "dicom/b"], None)]
    ways += [(["dicom"], None), (["runs.nii"], 2), (["one-series"], 2)]
    for paths, runs in ways:
        found = read_repetitions([str(tmp_path / path) for path in paths], runs, force=False)
        np.testing.assert_array_equal([one.pixels for one in found], saved, str(paths))
        np.testing.assert_allclose([one.voxel for one in found], [[1, 1, 3]] * 2)
    for path in ("runs.nii", "one-series"):
        found = read_repetitions([str(tmp_path / path)], None, force=False)
        np.testing.assert_array_equal([one.pixels[0] for one in found], np.concatenate(saved))


def test_a_folder_of_pictures_is_one_repetition(tmp_path):
    saved = scans(2).astype(np.uint16)
    write(tmp_path, {f"{n}/{z}.png": png(saved[n, 0, z]) for n, z in np.ndindex(2, 2)})
    found = read_repetitions([f"{tmp_path}/0", f"{tmp_path}/1/*.png"], None, force=False)
    np.testing.assert_array_equal([one.pixels for one in found], saved)


@pytest.mark.parametrize(
    ("paths", "runs", "cause"),
    [
        (["a.nii"], None, "two or more"),
        (["a.nii", "a.nii"], None, "copies"),
        (["a.nii", "thin.nii"], None, "1×1×3 mm and thin.nii is 56×64×2 voxels of 1×1×1 mm"),
        (["dwi.nii"], None, "--runs"),
        (["dwi.nii"], 2, "3 volumes, not 2 equal runs"),
        (["a.nii", "cut.nii"], None, "cut.nii: .*truncated"),
        (["a.nii", "dwi.bval"], None, "no MR image.*not DICOM"),
        (["a.nii", "b.nii"], None, "No file or folder matches"),
        (["gap"], None, "lacks slices"),
    ],
)
def test_what_is_no_repetition_is_refused_with_its_cause(tmp_path, paths, runs, cause):
    a, b = scans(2, volumes=3)
    files = {"a.nii": nifti(a[0]), "thin.nii": as_nifti(b[0], np.eye(4)), "dwi.nii": nifti(a)}
    files |= {"dwi.bval": b"0 1000 1000", "cut.nii": nifti(b[0])[:999]}
    write(tmp_path, files | dict(list(dicom_files("gap", a).items())[1:]))
    with pytest.raises(CstdError, match=cause):
        read_repetitions([str(tmp_path / path) for path in paths], runs, force=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def evaluate(denoiser, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CSTD_API_KEY", KEY)

    def run(*arguments):
        command = ["evaluate", "--url", denoiser.url, "-o", "out", *arguments]
        run = CliRunner().invoke(app, command, catch_exceptions=False)
        return run.exit_code, Page(tmp_path / "out/acceptance.html")

    return run


def test_the_service_passes_and_fails_when_it_is_told_to_do_nothing(evaluate, tmp_path):
    label = "<script>alert(1)</script>"
    for n in range(2):
        files = series(noisy(head()[0], 0.06, n), 6, SeriesDescription=label, PatientID="SECRET")
        write(tmp_path, {f"export/{n}/{z}.dcm": file for z, file in enumerate(files)})
    status, page = evaluate("--repetition", "export", "--check")
    assert status == 0
    assert "All four measures meet their thresholds" in page.text
    assert label in page.text
    assert "script" not in page.tags
    assert "SECRET" not in page.text
    assert {link.split(",")[0] for link in page.links} == {"data:image/png;base64"}

    status, page = evaluate("--repetition", "export", "--check", "--strength", "0")
    assert status == 1
    assert "misses the threshold for: averages' worth." in page.text
    status, page = evaluate("--repetition", "export", "--least-sharpness", "150")
    assert status == 0
    assert "misses the threshold for: sharpness." in page.text


def test_the_page_says_when_the_data_cannot_support_a_verdict(evaluate, tmp_path):
    moving = [noisy(turned(4 * n)[0, :1], 0.03, n) for n in range(2)]
    write(tmp_path, {"both.nii": nifti(np.stack(moving))})
    _, page = evaluate("--repetition", "both.nii")
    assert "cannot support a verdict on the averages' worth" in page.text
    assert "both.nii, volume 2" in page.text


def test_a_diffusion_series_that_was_run_twice_has_dwidenoise_beside_it(evaluate, tmp_path):
    program("dwidenoise")
    runs = np.concatenate(scans(2, volumes=7, slices=5, shape=(40, 32)))
    write(tmp_path, {"dwi.nii": nifti(runs), "dwi.bval": b"0 500 500 500 900 900 900 " * 2})
    _, page = evaluate("--repetition", "dwi.nii", "--runs", "2", "--strength", "0.7")
    assert "Pictures of dwidenoise" in page.text
    with (tmp_path / "out/scores.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["column"] == "averages' worth"]
    assert {row["row"] for row in rows if float(row["score"]) > 1.3} == {"CSTD", "dwidenoise"}


@pytest.mark.parametrize("phantom", ["ge", "philips-real"])
def test_faint_lesions_stay_in_a_real_phantom_with_hardly_any_noise(evaluate, data, phantom):
    scans = data / f"series/phantoms/{phantom}.nii.gz"
    status, _ = evaluate("--repetition", str(scans), "--check", "--least-lesions", "85")
    assert status == 0
