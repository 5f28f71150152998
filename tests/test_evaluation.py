import csv

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from cstd.cli import app
from cstd.evaluation import comparison, priors, references, requests, safety
from cstd.evaluation.cases import Slice, parse_noise
from cstd.evaluation.metrics import over_subjects, psnr
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.results import Results
from cstd.evaluation.tid import tid
from cstd.training.prepare import CleanStack
from cstd_denoising.reports import Entry
from scans import brain, error, noisy, npy, write


def means(results, table):
    rows = results.tables[table].items()
    return {row: over_subjects(cell).mean for row, cells in rows for cell in cells.values()}


def blend(image, *others):
    """A denoiser whose leaks are known: a quarter of its result is the other image."""
    return 0.75 * image + 0.25 * others[0] if others else image


def test_psnr_counts_the_head_alone():
    head = np.eye(4, dtype=bool)
    assert psnr(np.where(head, 0.1, 9), np.zeros((4, 4)), head) == pytest.approx(20)


def test_an_interval_counts_each_subject_once():
    mean, half_width = over_subjects({"a": [1] * 50, "b": [2], "c": [3]})
    assert (mean, half_width) == pytest.approx((2, 2.484), abs=1e-3)


def test_tid_is_better_with_a_better_database():
    clean, image = brain(), noisy(brain())
    near, far = (error(tid(image, [brain(n), brain(n + 2)], 0.08), clean) for n in (89, 40))
    assert near < far < error(image, clean)


def test_a_library_ranks_other_subjects_nearest_first():
    def embed(images):
        return np.stack([image.ravel() / np.linalg.norm(image) for image in images])

    levels = {"far": 40, "own": 88, "near": 90, "between": 70}
    stacks = [CleanStack(name, name, brain(n)[None], np.eye(4)) for name, n in levels.items()]
    case = Slice("own", brain(88), 0).scanned(parse_noise("gaussian:0.05"))
    ranked = embed(MemoryLibrary(stacks, embed).ranked(case))
    np.testing.assert_allclose(ranked, embed([brain(n) for n in (90, 70, 40)]), atol=1e-6)


def test_the_safety_checks_measure_what_a_denoiser_does(tmp_path):
    def darker(*images):
        return 0.9 * blend(*images)

    darker.name, results = "darker", Results(tmp_path)
    safety.check_safety(results, [Slice("a", brain(), 0)], darker)
    scores = means(results, safety.SAFETY)
    assert scores[safety.SMALL_LESION] == pytest.approx(90, abs=2)
    assert scores[safety.REFERENCE_LESION] == pytest.approx(22.5, abs=0.1)
    assert scores[safety.TISSUE] == pytest.approx(-9, abs=1)


def test_the_reference_experiments_show_a_denoiser_that_copies(tmp_path):
    def copier(image, *others):
        """It smooths, unless it has a reference: then it answers with that, put back in place."""
        if not others or others[0] is image:
            return image if others else ndimage.gaussian_filter(image, 1)
        heading = np.random.default_rng(0).uniform(0, 2 * np.pi)
        back = ndimage.shift(others[0], -9 * np.array([np.sin(heading), np.cos(heading)]))
        return ndimage.rotate(back, -4, reshape=False)

    copier.name, results = "copier", Results(tmp_path)
    references.vary_references(results, [Slice("a", brain(88, (160, 140)), 0)], [copier], None, {})
    gains, leaks = means(results, references.GAIN), means(results, references.LEAKS)
    assert gains[references.TWIN] > 10
    assert gains[references.COPY] < -3
    assert leaks[references.TWIN_LESION] > 90
    assert leaks[references.NOISE_KEPT] == pytest.approx(100 * (1 - 1 / (2 * np.pi)), abs=2)


def test_the_prior_measures_show_a_service_that_blends_the_prior_in(tmp_path, monkeypatch):
    def blended(_, target, others):
        entry = Entry(name="", status="denoised", prior="used" if others else None)
        laid = [o.pixels.reshape(3, -1, *o.pixels.shape[1:]).mean(1) for o in others.values()]
        return requests.Answer(blend(target.pixels, *laid), entry)

    monkeypatch.setattr(requests, "denoised", blended)
    pixels, results = np.stack([brain(n) for n in (70, 80, 90)]), Results(tmp_path)
    exam = CleanStack("a", "now", pixels, np.diag([1, 1, 4, 1]))
    prior = CleanStack("a", "then", pixels.repeat(2, 0), np.diag([1, 1, 2, 1]))
    priors.try_prior(results, None, exam, prior)
    scores = means(results, priors.PRIORS)
    assert scores[priors.GAIN] == pytest.approx(-20 * np.log10(0.75), abs=0.05)
    assert scores[priors.GAIN] > scores[priors.NOISY_GAIN] > 0 > scores[priors.SHUFFLED]
    assert [scores[row] for row in (priors.NEW, priors.GONE, priors.GONE_FROM_TWIN)] == (
        pytest.approx([75, 25, 25], abs=0.5)
    )


@pytest.mark.parametrize("label", ["=1+1", " @SUM(A1)", "-2", "a|b\n<img src=x>[c](d)\udcff"])
def test_a_label_stays_text(tmp_path, label):
    results = Results(tmp_path)
    results.add("Table", label, label, "subject", -1.5)
    lines = results.write().splitlines()
    assert len(lines) == 5
    for special, count in {"|": 9, "<": 0, "[": 0}.items():
        assert "".join(lines).replace(f"\\{special}", "").count(special) == count
    with (tmp_path / "scores.csv").open(encoding="utf-8", newline="") as file:
        [row] = csv.DictReader(file)
    assert row["row"].lstrip()[0] in "'a"
    assert row["column"].removeprefix("'") == label.replace("\udcff", "?")
    assert row["score"] == "-1.5"


def test_the_command_writes_tables_plots_and_panels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = {"test/anna": 80, "test/ben": 95, "library/a": 70, "library/b": 99, "knee/c": 30}
    write(tmp_path, {f"{folder}/t1.npy": npy(brain(level)) for folder, level in levels.items()})
    arguments = ["evaluate", "test", "--library", "library/*", "--noise", "rician:0.1", "-o", "out"]
    run = CliRunner().invoke(app, [*arguments, "--wrong-organ", "knee"], catch_exceptions=False)
    for row in ("TID", "best three", "wrong organ", references.TWIN, safety.SMALL_LESION):
        assert f"| {row} |" in run.stdout
    pictures = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert pictures == {"psnr", "ssim", "examples", "references"}
    with (tmp_path / "out/scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["table"] == comparison.PSNR]
    assert {row["subject"] for row in rows} == {"1", "2"}
    scores = {row["row"]: float(row["score"]) for row in rows}
    assert scores["CSTD"] > scores["TID"] > scores["noisy"] == pytest.approx(20, abs=0.5)


def test_the_command_takes_a_mask_of_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean, mask = np.dstack([brain(n).T for n in (80, 90)]), np.zeros((80, 96, 2), "u1")
    mask[25:32, 40:47] = 1
    for name, values in {"flair.nii": clean + np.float32(0.4) * mask, "mask.nii": mask}.items():
        nibabel.Nifti1Image(values, np.diag([2, 2, 9, 1])).to_filename(name)
    arguments = ["evaluate", "--lesion-image", "flair.nii", "--lesion-mask", "mask.nii", "-o", "."]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    with (tmp_path / "scores.csv").open() as file:
        [row] = csv.DictReader(file)
    assert 80 < float(row["score"]) < 110
