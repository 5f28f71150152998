"""4-D series, simulated with a known truth and denoised by the pipeline in this process."""

import os
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset
from scipy import ndimage
from typer.testing import CliRunner

from cstd.cli import app
from cstd.evaluation import series as measures
from cstd.evaluation.results import Results
from cstd.evaluation.series import BODY, ECHO_TIMES, HEAD, foci
from cstd.simulation.files import STORED_PEAK, as_enhanced, as_mosaics, as_nifti, from_nifti
from cstd.simulation.scanner import Protocol
from cstd.simulation.series import Brain, Gradients, scanned
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.imaging.courses import is_relaxing, looks_like_diffusion, with_courses_kept
from cstd_denoising.imaging.floor import variance_share, without_floor
from cstd_denoising.inference.engine import Engine
from cstd_denoising.inference.slabs import Slab, planned
from cstd_denoising.inference.workers import BATCH_PIXELS
from cstd_denoising.metrics import Timing
from cstd_denoising.network.weights import SHIPPED, load
from cstd_denoising.options import Options
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references import series as series_module
from cstd_denoising.references.exams import Study
from scans import brain, dicom, error, identifiers, loaded, npy, parsed, saved, series
from servers import KEY, program

SIGMA = HEAD.sigma
SHELL = Gradients.shell(21)
VOXELS = np.diag([2.0, 2, 2, 1])


@cache
def pipeline():
    model, name = load(Path(os.environ.get("CSTD_WEIGHTS", SHIPPED)))
    return Pipeline(Engine(model, torch.device("cpu")), name, None, Limits())


def members(files):
    return [Member(str(n), content.__bytes__) for n, content in enumerate(files)]


def outcomes(files, **options):
    return list(pipeline().denoise(members(files), Options(**options), Timing()))


def reported(volumes, **options):
    [outcome] = outcomes([as_nifti(volumes, VOXELS)], **options)
    return from_nifti(outcome.result.content), outcome.entry


def denoised(volumes, **options):
    return reported(volumes, **options)[0]


def head(slices=3):
    """Half of a brain with voxels of 2 mm, and some air."""
    return Brain(np.stack([brain(88 + 2 * n, (116, 98))[4:68, 6:62] for n in range(slices)]))


@cache
def inside():
    return head().inside


@cache
def diffusion():
    """The scan, and its result."""
    scan = scanned(head().diffusion(SHELL), HEAD)
    return scan, denoised(scan.noisy)


def worth(result, scan):
    return measures.worth(result, scan, inside())


def as_dicom_volumes(volumes, attributes):
    shared = identifiers()
    return [
        file
        for n, volume in enumerate(volumes)
        for file in series(volume, 2, **shared, **attributes(n))
    ]


def test_the_volumes_of_a_diffusion_series_help_each_other():
    scan, result = diffusion()
    alone, entry = reported(scan.noisy, series="none")
    assert (entry.series, entry.drew_on) == ("none", ["neighbours"])
    assert worth(result, scan) > max(5, 1.7 * worth(alone, scan))
    assert worth(result, scan) > 1.03 * worth(denoised(scan.noisy, neighbours=False), scan)


def test_the_report_gives_the_kind_and_the_check_against_the_source():
    scan, result = diffusion()
    entry = reported(scan.noisy)[1]
    assert (entry.series, entry.drew_on) == ("diffusion", ["neighbours", "volumes"])
    assert entry.sigma == pytest.approx(scan.level[inside()[1]].mean(), rel=0.06)
    shift = 100 * (result[:, inside()].mean() / scan.noisy[:, inside()].mean() - 1)
    assert entry.shift == pytest.approx(shift, abs=0.4)
    assert 0.8 < entry.residual < 1
    assert reported(scan.noisy[0])[1].series is None


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("count", "protocol"),
    [(13, Protocol(0.01)), (21, HEAD), (33, Protocol(0.012, coils=4, partial=0.75))],
)
def test_tensors_keep_their_diffusivity_and_anisotropy(count, protocol, masked):
    gradients, kept = Gradients.shell(count), head().density > (0.2 if masked else -1)
    scan = scanned(head().diffusion(gradients), protocol)
    result = denoised(scan.noisy * kept)
    assert not result[:, ndimage.minimum_filter(~kept, (1, 5, 5))].any()
    for name, tissue in head().tissues.items():
        source, ours = (
            np.abs(measures.tensor_errors(volumes, scan, gradients, tissue))
            for volumes in (scan.noisy, result)
        )
        assert (ours <= source.clip(min=0.02)).all(), name


@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_a_lesion_that_differs_only_in_diffusion_keeps_its_contrast(factor):
    assert 0.85 < measures.lesion_kept(denoised, head(), SHELL, diffusion()[1], factor) < 1.1


def test_a_few_pixels_that_behave_like_no_others_are_kept():
    gradients = Gradients.shell(96)
    healthy = scanned(head(1).diffusion(gradients), HEAD).noisy
    ill, course = healthy.copy(), 2.5 * SIGMA * np.resize([1, -1, -1, 1, 1, -1], 96)
    ill[:, 0, 40, 30] += course
    shown = (denoised(ill) - denoised(healthy))[:, 0, 40, 30]
    assert shown @ course / (course @ course) > 0.85


@pytest.mark.parametrize("mishap", ["moved", "dimmed", "lost"])
def test_a_spoiled_volume_stays_as_it_is_and_out_of_the_others(mishap):
    own, others = measures.mishap_shown(denoised, *diffusion(), inside(), mishap)
    assert own > 0.9
    assert others < 0.015


@pytest.mark.parametrize(
    "gradients",
    [*map(Gradients.shell, (3, 4, 7)), Gradients(np.array([50.0, 400, 800]), np.eye(3))],
    ids=["3", "4", "7", "three b-values"],
)
def test_few_volumes_are_no_worse_than_each_alone(gradients):
    scan = scanned(head().diffusion(gradients), HEAD)
    assert worth(denoised(scan.noisy), scan) >= worth(denoised(scan.noisy, series="none"), scan)


def test_a_body_protocol_needs_no_header():
    scan = scanned(head().diffusion(Gradients.clinical(13)), BODY)
    result, entry = reported(scan.noisy)
    assert entry.series == "diffusion"
    assert worth(result, scan) > 1.5 * worth(denoised(scan.noisy, series="none"), scan)


def plan_of(noisy):
    [alone] = pipeline().engine.estimate([noisy[1]])
    return planned(Slab.of(noisy, 0, np.ones(len(noisy), "f4")), alone, None, keep_floor=False)


def test_the_only_unweighted_volume_helps_the_others():
    assert plan_of(scanned(head(1).diffusion(Gradients.shell(13)), HEAD).noisy[:, 0]).together.all()


def test_shells_near_the_floor_add_no_components_of_noise():
    values, directions = Gradients.shell(96)
    signal = head(1).diffusion(Gradients(values * (1 + 3 * (np.arange(96) % 3 > 0)), directions))
    assert len(plan_of(scanned(signal, HEAD).noisy[:, 0]).basis) < 20


def test_volumes_with_other_averages_get_their_own_noise_level():
    signal = head().diffusion(SHELL)
    noisy = scanned(signal, Protocol(SIGMA / 2)).noisy
    noisy[1:6] = scanned(signal, Protocol(SIGMA)).noisy[1:6]
    [outcome] = outcomes([as_nifti(noisy, VOXELS)], output="noise")
    levels = loaded(outcome.result.content).T[:, inside()].mean(1) / SIGMA
    assert levels[1:6] == pytest.approx(1, rel=0.2)
    assert levels[6:16] == pytest.approx(0.5, rel=0.1)


def test_a_volume_computed_from_the_others_does_not_hide_the_noise():
    scan, _ = diffusion()
    trace = np.exp(np.log(scan.noisy[SHELL.values > 0]).mean(0, keepdims=True))
    assert worth(denoised(np.concatenate([scan.noisy, trace]))[:-1], scan) > 4


def test_the_noise_map_is_the_series_own():
    scan = scanned(head().diffusion(SHELL), Protocol(SIGMA, g_factor=0.9, row_band=0.6), seed=1)
    [outcome] = outcomes([as_nifti(scan.noisy, VOXELS)], output="noise")
    ratios = (loaded(outcome.result.content).T / scan.level)[:, inside()]
    assert error(ratios, 1) < 0.07


def test_strength_sigma_and_floor_are_honoured():
    scan, result = diffusion()
    assert denoised(scan.noisy, strength=0.5) == pytest.approx((scan.noisy + result) / 2, abs=1e-5)
    assert np.array_equal(denoised(scan.noisy, strength=0), scan.noisy)
    assert np.array_equal(denoised(scan.noisy, sigma=0), scan.noisy)
    gentle, entry = reported(scan.noisy, sigma=SIGMA / 4)
    assert entry.sigma == pytest.approx(SIGMA / 4)
    assert error(gentle, scan.noisy) < 0.4 * error(result, scan.noisy)
    air = head().density == 0
    floor = scan.noisy[:, air].mean()
    assert denoised(scan.noisy, floor="keep")[:, air].mean() == pytest.approx(floor, rel=0.02)
    assert result[:, air].mean() < 0.5 * floor


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scale_of_the_values_does_not_matter(scale):
    scan, result = diffusion()
    assert error(denoised(scan.noisy * np.float32(scale)) / scale, result) < 0.05 * SIGMA


def test_a_z_scored_series_is_denoised_as_well():
    scan, _ = diffusion()
    mean, spread = scan.noisy[:, inside()].mean(), scan.noisy[:, inside()].std()
    assert worth(denoised((scan.noisy - mean) / spread) * spread + mean, scan) > 4


@pytest.mark.parametrize("kind", ["auto", "diffusion"])
def test_blank_slices_and_volumes_without_noise_come_back_as_they_were(kind):
    volumes = np.repeat(diffusion()[0].signal[:1], 9, 0)
    volumes[:, 0], volumes[1:, 1] = 0, 0
    result = denoised(volumes, series=kind)
    assert not result[~volumes.any((2, 3))].any()
    assert error(result, volumes) < 1e-3
    assert not denoised(np.zeros_like(volumes), series=kind).any()


def classic(volumes):
    return as_dicom_volumes(volumes, lambda n: {"AcquisitionNumber": n + 1})


def enhanced(volumes):
    """One object, whose frames go position by position."""
    dataset = parsed(as_enhanced(volumes.swapaxes(0, 1).reshape(-1, *volumes.shape[2:])))
    for n, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        position, volume = divmod(n, len(volumes))
        groups.PlanePositionSequence[0].ImagePositionPatient = [0, 0, 2 * position]
        groups.FrameContentSequence = [Dataset()]
        groups.FrameContentSequence[0].FrameAcquisitionNumber = volume + 1
    return [saved(dataset)]


def enhanced_by_volume(volumes):
    datasets, shared = [parsed(enhanced(volume[None])[0]) for volume in volumes], identifiers()
    for n, dataset in enumerate(datasets):
        dataset.update(shared | {"InstanceNumber": n + 1})
    return list(map(saved, datasets))


def mosaics(volumes):
    return as_mosaics(volumes, 2)


@pytest.mark.parametrize("kind", ["diffusion", "time"])
@pytest.mark.parametrize("files", [classic, enhanced, enhanced_by_volume, mosaics])
def test_dicom_gives_what_nifti_gives(files, kind):
    signal = head().diffusion(Gradients.shell(9)) if kind == "diffusion" else head().resting(6)
    noisy = scanned(signal, HEAD).noisy
    expected = denoised((noisy * STORED_PEAK).round()) / STORED_PEAK
    results = outcomes(files(noisy)[::-1])[::-1]
    assert {one.entry.series for one in results} == {kind}
    for one, file in zip(results, files(expected), strict=True):
        ours, theirs = (parsed(c).pixel_array.astype(int) for c in (one.result.content, file))
        assert np.abs(ours - theirs).max() <= 1


def test_the_rest_of_a_volume_that_was_broken_off_is_denoised_too():
    scan, _ = diffusion()
    files = classic(scan.noisy[:9])[:-1]
    assert all(one.entry.residual > 0.5 for one in outcomes(files))


@pytest.mark.parametrize(("count", "helper"), [(3, "guide"), (8, "volumes")])
def test_few_echoes_guide_each_other_and_many_are_a_series(count, helper):
    noisy = scanned(head(1).echoes(ECHO_TIMES[:count]), HEAD).noisy
    files = as_dicom_volumes(noisy, lambda n: {"EchoTime": ECHO_TIMES[n]})
    assert outcomes(files)[1].entry.drew_on == [helper]


def test_an_array_without_geometry_is_a_series_if_it_has_four_axes_or_is_said_to_be():
    scan, _ = diffusion()
    [whole] = outcomes([npy(scan.noisy)])
    assert (whole.entry.series, whole.entry.drew_on) == ("diffusion", ["volumes"])
    assert worth(loaded(whole.result.content), scan) > 4.5
    for one_slice in (scan.noisy[:6, 1], scan.noisy[:6, 1:2]):
        kinds = [outcomes([npy(one_slice)], series=s)[0].entry.series for s in ("auto", "time")]
        assert kinds == [None, "time"]


def test_only_the_positions_that_are_selected_are_denoised(monkeypatch):
    (scan, result), engine, tasks = diffusion(), pipeline().engine, []
    denoise = engine.denoise
    monkeypatch.setattr(
        engine, "denoise", lambda given: denoise(tasks.append(t) or t for t in given)
    )
    files = members([as_nifti(scan.noisy, VOXELS)])

    def selected(select):
        tasks.clear()
        made = pipeline().denoise_series(files, Study([files], {}, {}), Options(), Timing(), select)
        slices = list(made.slices)
        assert [one.frame for one in slices] == made.frames
        return np.array([one.result for one in slices]), len(tasks)

    some, few = selected(lambda stacks: [stacks[7].frames[1], stacks[2].frames[1]])
    every, many = selected(lambda stacks: [frame for stack in stacks for frame in stack.frames])
    assert error(every.reshape(result.shape), result) < 1e-5
    assert error(some, result[[7, 2], 1]) < 0.02 * SIGMA
    assert 2.5 * few < many


def test_working_memory_follows_a_slab(monkeypatch):
    monkeypatch.setitem(BATCH_PIXELS, "cpu", 4 * 32 * 32)
    small_batches = pipeline.__wrapped__()

    def peak(slices):
        noisy = np.tile(diffusion()[0].noisy[:, :, 24:56, 16:48], (1, slices // 3, 1, 1))
        files = members([as_nifti(noisy, np.diag([2.0, 2, 6, 1]))])
        made = small_batches.denoise_series(files, Study([files], {}, {}), Options(), Timing())
        tracemalloc.start()
        for _ in made.slices:
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most, noisy.nbytes

    (small, little), (large, much) = peak(15), peak(39)
    assert large - small < 0.5 * (much - little)


def test_a_long_series_goes_in_parts(monkeypatch):
    monkeypatch.setattr(series_module, "MOST_VOLUMES", 16)
    scan, whole = diffusion()
    assert 2.5 < worth(denoised(scan.noisy), scan) < 0.9 * worth(whole, scan)


@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize("sigma", [0.008, 0.04])
def test_an_activation_keeps_its_amplitude_and_its_t(sigma, side):
    scan = scanned(head().resting(24), Protocol(sigma))
    rest, entry = reported(scan.noisy)
    assert entry.series == "time"
    places = foci(head().tissues["white"], np.ones((side, side), bool))
    assert min(measures.activation_kept(denoised, scan.noisy, rest, places)) > 0.955
    assert worth(rest, scan) > 1.4


@pytest.mark.parametrize("count", [3, 20])
@pytest.mark.parametrize("peak", [0.04, 0.2])
def test_an_enhancing_focus_keeps_its_peak_and_its_time(peak, count):
    course, shown = measures.enhancement(denoised, head(), count, peak)
    assert shown.max() == pytest.approx(peak, rel=0.05)
    assert shown.argmax() == course.argmax()


@pytest.mark.parametrize("sigma", [0.01, 0.03])
@pytest.mark.parametrize("constant", ["t1", "t2"])
def test_a_fitted_relaxation_time_stays_and_its_map_is_quieter(constant, sigma):
    before, after = measures.relaxation(denoised, head(), constant, Protocol(sigma))
    for tissue in ("grey", "white", "lesion"):
        assert np.median(after[tissue]) == pytest.approx(1, abs=0.02), tissue
    assert after["white"].std() < 0.95 * before["white"].std()


def test_echoes_lose_more_noise_than_a_series_that_could_hold_any_change():
    scan = scanned(head(1).echoes(ECHO_TIMES), HEAD)
    assert measures.worth(denoised(scan.noisy), scan, head(1).inside) > 2.5


def test_a_header_or_the_option_settles_the_kind():
    faint = scanned(head(1).diffusion(Gradients.shell(9, b=200)), HEAD).noisy
    kinds = [reported(faint, series=asked)[1].series for asked in ("auto", "diffusion")]
    assert kinds == ["time", "diffusion"]
    scan, _ = diffusion()
    assert worth(denoised(scan.noisy, series="time"), scan) < 2
    files = as_dicom_volumes(faint, lambda n: {"DiffusionBValue": 200.0 * (n > 0)})
    assert outcomes(files)[0].entry.series == "diffusion"


@pytest.mark.parametrize(
    ("brightness", "kind"),
    [
        ([3, *[1] * 12], "diffusion"),
        ([*[1] * 6, 3], "diffusion"),
        ([3, 3, *[1] * 6, *[0.5] * 20], "diffusion"),
        (0.45 ** np.arange(8) + 0.005, "relaxation"),
        ([0.8, 0.7, 0.1, 0.15, 0.5, 0.55, 0.8, 0.9], "relaxation"),
        ([2.4, 1.6, 1.2, *[1] * 40], "first volumes of fMRI"),
        ([8, *[1, 1.01] * 20], "spin labelling"),
        ([*[1] * 6, *[2.5] * 10], "enhancement"),
        ([*[1] * 10, 0.7, 0.4, 0.6, *[0.9] * 20], "bolus"),
        ([*[1] * 10, 0.8, 0.5, 0.4, 0.5, 0.6, *[0.7] * 20], "bolus that does not clear"),
        ([4, 4, *[1] * 8, 1.2, 1.5, 1.7, *[1.8] * 20], "perfusion after proton density"),
        ([3, *[1, 0.5, 0.3] * 10], "diffusion"),
        ([1, *[0.6] * 3, *[0.35] * 3], "diffusion"),
        ([*[1] * 3, *[1.6] * 3, *[2.4] * 3], "two doses"),
        (0.96 ** np.arange(32), "relaxation"),
        ([1, 0.65, 0.4], "relaxation"),
        ([0, 0, 0], "blank"),
    ],
)
def test_the_brightness_of_the_volumes_tells_their_kind(brightness, kind):
    brightness = np.array(brightness, float)
    assert looks_like_diffusion(brightness) == (kind == "diffusion")
    assert kind == "diffusion" or is_relaxing(brightness) == (kind == "relaxation")


def test_a_result_names_the_library_only_where_a_reference_matched(client):
    source = dicom(scanned(brain(88, (120, 104))[None, None], Protocol(0.1)).noisy[0, 0])
    named = []
    for level in (45, 88):
        reference = dicom(brain(level, (120, 104)), f"OTHER {level}")
        client.add_references(members([reference]))
        answer = client.denoise(source)
        assert answer.references
        named.append("library references" in parsed(answer.content).DerivationDescription)
    assert named == [False, True]


def scores_of(results, table):
    rows = results.tables[table].items()
    return {(row, column): cell[""][0] for row, cells in rows for column, cell in cells.items()}


def test_the_measures_show_a_denoiser_that_blurs_over_space_and_volumes(tmp_path):
    def scores(denoise):
        results, anatomy = Results(tmp_path), brain(88, (116, 98))[None, 4:68, 6:62]
        measures.try_findings(results, anatomy, denoise)
        measures.try_time_series(results, "", scanned(head().resting(8), HEAD).noisy, denoise)
        return scores_of(results, measures.FINDINGS) | scores_of(results, measures.ACTIVATIONS)

    idle, blurred = scores(np.copy), scores(lambda x: ndimage.uniform_filter(x, (3, 1, 3, 3)))
    for (row, _), score in idle.items():
        expected = 0 if "another" in row else 100 if row else 1
        assert score == pytest.approx(expected, rel=0.15, abs=0.01), row
    assert all(score < 0.7 for (row, _), score in blurred.items() if not row)
    assert all(score < 80 for (row, _), score in blurred.items() if "contrast" in row)
    assert all(score > 10 for (row, _), score in blurred.items() if "another" in row)
    assert blurred["peak of an enhancing focus", "CSTD"] < 50


def test_worth_counts_averages_and_has_dwidenoise_beside_it(tmp_path, monkeypatch):
    program("dwidenoise")
    monkeypatch.setattr(measures, "SCORED", 10_000)
    results, anatomy = Results(tmp_path), np.stack([brain(84 + n)[30:54, 20:44] for n in range(7)])
    measures.try_diffusion(results, anatomy, {"source": np.copy})
    for (method, case), score in scores_of(results, measures.WORTH).items():
        assert score == pytest.approx(1) if method == "source" else score > 1.1, case
    scans = [scanned(head().diffusion(SHELL), Protocol(0.05, coils=2), seed) for seed in range(4)]
    assert worth(np.mean([one.noisy for one in scans], 0), scans[0]) == pytest.approx(4, rel=0.03)


def test_the_command_paints_activations_into_a_time_series(denoiser, tmp_path):
    path = tmp_path / "bold.nii"
    path.write_bytes(as_nifti(scanned(head().resting(24), HEAD).noisy, VOXELS))
    arguments = ["evaluate", "--time-series", path, "--url", denoiser.url, "-o", tmp_path]
    run = CliRunner().invoke(app, list(map(str, arguments)), env={"CSTD_API_KEY": KEY})
    *kept, _, _, noise = map(float, run.stdout.split("| bold.nii |")[1].split("|")[:-1])
    assert min(kept) > 0.95
    assert 0.7 < noise < 0.9


@given(st.integers(2, 8), st.integers(2, 8), st.integers(0, 15), st.integers(24, 40))
def test_a_focus_of_any_size_is_kept_even_if_the_estimate_has_none_of_it(rows, columns, top, side):
    images = np.zeros((2, side, 32), np.float32)
    focus = np.s_[top : top + rows, 9 : 9 + columns]
    images[1][focus] = 1
    first, second = with_courses_kept(images, np.zeros_like(images), np.ones((side, 32), "f4"))
    assert (second - first)[focus].mean() > 0.955


@given(st.integers(1, 32), st.floats(1.5, 20))
def test_the_floor_is_taken_out_for_any_number_of_coils(coils, signal):
    channels = np.random.default_rng(0).standard_normal((2 * coils, 20_000))
    channels[0] += signal
    magnitudes, one = np.linalg.norm(channels, axis=0), np.ones(1, np.float32)
    mean, floor = one * float(magnitudes.mean()), (2 * coils) ** 0.5
    assert variance_share(mean, one, floor) == pytest.approx(magnitudes.var(), rel=0.06)
    assert without_floor(mean, one, floor) == pytest.approx(signal, abs=0.06)
