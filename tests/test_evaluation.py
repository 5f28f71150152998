import csv

import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from cstd.cli import app
from cstd.evaluation import paper
from cstd.evaluation.metrics import over_subjects, psnr
from cstd.evaluation.results import Results
from cstd.evaluation.tid import tid
from cstd_denoising.imaging.intensity import peak
from scans import brain, error, noisy, npy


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


@pytest.mark.parametrize("drift", [0, 0.6])
def test_half_the_noise_is_worth_four_averages(tmp_path, drift):
    still, results = brain(shape=(220, 200)) / 2, Results(tmp_path)
    still[10:30, 10:30] = 1
    cleans = np.stack([ndimage.shift(still, (n * drift, 0)) for n in range(3)])
    scans = cleans[:, None] + 0.04 * np.random.default_rng(0).standard_normal((3, 6, *still.shape))
    cleans /= peak(scans)

    def halved(case):
        return (case.noisy + min(cleans, key=lambda clean: error(clean, case.noisy))) / 2

    methods = {"halved": halved}
    paper.real_repetitions(results, scans.astype(np.float32), methods)
    worth = [cell[""][0] for cell in results.tables[paper.AVERAGES]["halved"].values()]
    assert worth == pytest.approx([4] * 3, rel=0.1)


def test_the_command_writes_tables_plots_and_panels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, level in (
        ("test/anna", 80),
        ("test/ben", 95),
        ("library/a", 70),
        ("library/b", 99),
    ):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "t1.npy").write_bytes(npy(brain(level)))
    arguments = ["evaluate", "test", "--library", "library/*", "--noise", "rician:0.1", "-o", "out"]
    run = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "| TID |" in run.stdout
    pictures = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert pictures == {"psnr", "ssim", "examples", "references"}
    with (tmp_path / "out/scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["table"] == paper.PSNR]
    assert {row["subject"] for row in rows} == {"1", "2"}
    scores = {row["row"]: float(row["score"]) for row in rows}
    assert scores["CSTD"] > scores["TID"] > scores["noisy"] == pytest.approx(20, abs=0.5)
