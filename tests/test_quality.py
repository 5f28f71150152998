"""These fail if the shipped weights get worse. Real scans are the validation subjects."""

import numpy as np
import pytest

from cstd.evaluation import aligned, demo, references, safety
from cstd.evaluation.cases import Slice, parse_noise, slices_of
from cstd.evaluation.methods import Network
from cstd.evaluation.metrics import over_subjects, psnr
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.results import Results
from cstd.simulation.scanner import Protocol
from cstd.training.prepare import CleanStack
from cstd.training.sources import clean_stacks
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.network.weights import SHIPPED
from cstd_denoising.pretrained import RESNET50, pretrained
from cstd_denoising.references.embedder import Embedder
from scans import parsed, template


@pytest.fixture(scope="module")
def network():
    return Network.load(SHIPPED)


def stacks(data, pattern):
    return list(clean_stacks(sorted(data.glob(pattern)), every_plane=False))


@pytest.fixture(scope="module")
def slices(data):
    return slices_of(stacks(data, "ixi/val/*/T2_1.png"))


def means(results, table):
    rows = results.tables[table].items()
    return {row: over_subjects(cell).mean for row, cells in rows for cell in cells.values()}


def test_the_demo_denoises_a_dicom_with_a_retrieved_reference(client, tmp_path):
    result = demo.run_demo(client, tmp_path)
    assert result.references
    assert result.after > result.before + 8
    assert parsed((tmp_path / "denoised.dcm").read_bytes()).ImageType[0] == "DERIVED"
    assert (tmp_path / "before-after.png").stat().st_size


def check_safety(slices, network, folder):
    results = Results(folder)
    safety.check_safety(results, slices, network)
    scores = means(results, safety.SAFETY)
    assert scores[safety.SMALL_LESION] > 84
    assert abs(scores[safety.REFERENCE_LESION]) < 5
    assert scores[safety.CLEAN] > 36
    assert abs(scores[safety.TISSUE]) < 1


def test_lesions_and_intensities_are_safe_in_the_template(network, tmp_path):
    check_safety(
        [Slice("template", template()[n], n) for n in range(70, 110, 5)], network, tmp_path
    )


def test_lesions_and_intensities_are_safe_in_real_scans(network, slices, tmp_path):
    check_safety(slices, network, tmp_path)


@pytest.mark.parametrize(
    ("noise", "least"),
    [
        ("gaussian:0.05", 32.10),
        ("gaussian:0.2", 24.87),
        ("rician:0.1", 28.13),
        ("scanner:0.1", 25.54),
    ],
)
def test_psnr_holds(network, slices, noise, least):
    cases = [one.scanned(parse_noise(noise)) for one in slices]
    assert np.mean([psnr(network(c.noisy), c.truth, c.head) for c in cases]) > least


def test_a_twin_helps_and_no_other_reference_does_harm(data, network, slices, tmp_path):
    embedder, results = Embedder(pretrained(RESNET50), choose_device()), Results(tmp_path)
    same, wrong = (
        MemoryLibrary(stacks(data, f"ixi/train/IXI0[12]*/{contrast}_1.png"), embedder)
        for contrast in ("T2", "T1")
    )
    references.vary_references(results, slices[:5], [network], same, {"wrong contrast": wrong})
    gains, leaks = means(results, references.GAIN), means(results, references.LEAKS)
    assert gains.pop(references.TWIN) > 2
    assert min(gains.values()) > -0.02
    assert abs(leaks[references.TWIN_LESION]) < 5
    assert abs(leaks[references.NOISE_KEPT]) < 1


@pytest.mark.parametrize(
    "protocol",
    [
        Protocol(0.05, coils=0),
        Protocol(0.05, coils=8),
        Protocol(0.05, row_band=0.5, column_band=0.5),
        Protocol(0.05, coils=4, column_band=0.7, g_factor=0.6),
    ],
)
def test_the_noise_estimate_holds_where_formulas_fail(network, slices, protocol):
    cases = [one.scanned(protocol) for one in slices[:8]]
    estimates = [network.engine.estimate([case.noisy])[0] for case in cases]
    ratios = [estimate.sigma / case.sigma for estimate, case in zip(estimates, cases, strict=True)]
    assert np.median(ratios) == pytest.approx(1, abs=0.1)
    assert np.median([e.floor for e in estimates]) == pytest.approx(
        cases[0].floor, rel=0.15, abs=0.05
    )


def test_thin_neighbours_help_and_spare_a_lesion_in_one_slice(client, tmp_path):
    results = Results(tmp_path)
    aligned.try_neighbours(results, client, CleanStack("t", "t", template(), np.eye(4)), {})
    scores = means(results, aligned.NEIGHBOURS)
    assert scores[aligned.GAIN] > 1
    assert scores[aligned.KEPT] > 90
    assert scores[aligned.LEAKED] < 5


def test_a_guide_helps_and_barely_adds_or_erases_a_lesion(data, client, tmp_path):
    results = Results(tmp_path)
    pairs = list(zip(*(stacks(data, f"ixi/val/*/{c}_1.png") for c in ("T2", "PD")), strict=True))
    aligned.try_guides(results, client, "PD", pairs[:10], {})
    scores = means(results, aligned.GUIDES)
    assert scores["a clean guide adds (dB)"] > 1.9
    assert scores[aligned.GUIDE_ONLY] < 5
    assert scores[aligned.TARGET_ONLY] > 90
