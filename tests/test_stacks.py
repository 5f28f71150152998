"""Frames come out as whole volumes, in the order of their acquisition."""

from functools import cache
from itertools import product
from random import Random

import nibabel
import numpy as np
import pytest
from pydicom import Dataset

from cstd.simulation.files import as_enhanced
from cstd_denoising.formats.stacks import arrange
from scans import dicom, parsed, saved, scan_of

INTERLEAVED = (0, 2, 1, 3)  # When each of four slices is excited.
GRADIENTS = ([0, 0, 0], [1, 0, 0], [0, 1, 0])
template = cache(lambda: dicom(np.ones((16, 16), np.float32)))


def frame(t, z, echo=0, private=(), **attributes):
    """Its pixels are the digits of its volume, echo and slice."""
    dataset = parsed(template())
    dataset.PixelData = np.full(256, 100 * t + 10 * echo + z, "<u2").tobytes()
    dataset.ImagePositionPatient, dataset.SliceThickness = [0, 0, 3 * z], 3
    dataset.SOPInstanceUID, dataset.EchoTime = f"1.{z}.{9 - t}.{echo}", 10 + 10 * echo
    dataset.update(attributes)
    for element in private:
        dataset.add_new(*element)
    return scan_of(saved(dataset)).frames[0]


def arranged(frames):
    frames, answers = list(frames), []
    for seed in range(3):
        Random(seed).shuffle(frames)
        answers.append([[int(f.pixels()[0, 0]) for f in s.frames] for s in arrange(frames)])
    assert answers[0] == answers[1] == answers[2]
    return answers[0]


def whole(volumes, echoes=1):
    pairs = product(range(volumes), range(echoes))
    return [[100 * t + 10 * echo + z for z in range(4)] for t, echo in pairs]


def philips(t, z):
    return {
        "Manufacturer": "Philips",
        "InstanceNumber": 3 * z + t,
        "private": [(0x20011003, "FL", 800 * (t > 0)), (0x200510B0, "FL", GRADIENTS[t][0])],
    }


HEADERS = {
    "packages": lambda t, z: {"AcquisitionNumber": 2 * t + z % 2},
    "an acquisition a slice": lambda t, z: {"AcquisitionNumber": 4 * t + INTERLEAVED[z]},
    "slice timing": lambda t, z: {"TriggerTime": 2000 * t + 500 * INTERLEAVED[z]},
    "cine": lambda t, z: {"AcquisitionNumber": 4 - z, "TriggerTime": t * (40 + z)},
    "gated dynamic": lambda t, z: {
        "AcquisitionTime": f"1200{t}{INTERLEAVED[z]}",
        "TriggerTime": 100 * z - t,
    },
    "midnight": lambda t, z: {
        "AcquisitionDate": f"2020010{1 + (t > 0)}",
        "AcquisitionTime": f"0000{t}{z}" if t else f"23595{z}",
    },
    "numbered by volume": lambda t, z: {"InstanceNumber": 4 * t + (z + t) % 4},
    "numbered by slice": lambda t, z: {"InstanceNumber": 3 * z + t},
    "time points": lambda t, z: {"TemporalPositionIdentifier": 9 + t, "InstanceNumber": 9 - t},
    "motion followed": lambda t, z: {
        "AcquisitionNumber": t,
        "ImagePositionPatient": [0, 0, 3 * z + 0.4 * t],
    },
    "stations": lambda t, z: {"InstanceNumber": t, "ImagePositionPatient": [15 * t, 0, 3 * z + t]},
    "Philips diffusion": philips,
}


@pytest.mark.parametrize("volumes", [1, 3])
@pytest.mark.parametrize("header", HEADERS)
def test_volumes_are_whole_and_in_order(header, volumes):
    grid = product(range(volumes), range(4), range(2))
    frames = [frame(t, z, echo, **HEADERS[header](t, z)) for t, z, echo in grid]
    assert arranged(frames) == whole(volumes, 2)
    shared = [stack.volume for stack in arrange(frames)]
    assert shared[::2] == shared[1::2]
    assert len(set(shared)) == volumes


def test_echoes_stay_side_by_side_when_they_are_numbered_one_after_the_other():
    grid = product(range(2), range(4), range(2))
    frames = (frame(t, z, echo, InstanceNumber=8 * echo + 4 * t + z) for t, z, echo in grid)
    assert arranged(frames) == whole(2, 2)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            lambda t, z: {"AcquisitionNumber": t},
            [[0, 1, 2, 3], [101, 102, 103], [200, 201, 202, 203]],
        ),
        (philips, [[0, 1, 2, 3], [200, 201, 202, 203], [101, 102, 103]]),
        (
            lambda t, z: {"InstanceNumber": 4 * t + z},
            [[0], [1, 2, 3], [101, 102, 103], [200], [201, 202, 203]],
        ),
    ],
    ids=["by acquisition", "by gradient", "by number"],
)
def test_a_missing_file_mixes_no_time_points(header, expected):
    grid = set(product(range(3), range(4))) - {(1, 0)}
    assert arranged(frame(t, z, **header(t, z)) for t, z in grid) == expected


@pytest.mark.parametrize("numbers", [[1] * 8, [7, 1, 3, 6, 2, 8, 4, 5]], ids=["same", "random"])
def test_repeats_that_nothing_tells_apart_stand_alone(numbers):
    grid = product(range(2), range(4))
    assert len(arranged(frame(t, z, InstanceNumber=numbers[4 * t + z]) for t, z in grid)) == 8


def test_overlapping_slices_of_one_acquisition_are_a_stack():
    assert arranged(frame(0, z, SliceThickness=12, InstanceNumber=z) for z in range(4)) == whole(1)


def test_many_planes_are_each_gathered():
    def turned(t):
        return [round(np.cos(t / 20), 6), round(np.sin(t / 20), 6), 0, 0, 0, 1]

    frames = (
        frame(t, 0, echo, InstanceNumber=20 * echo + t, ImageOrientationPatient=turned(t))
        for t, echo in product(range(10), range(2))
    )
    assert arranged(frames) == [[100 * t + 10 * echo] for t in range(10) for echo in range(2)]


def test_slices_without_geometry_follow_their_numbers():
    frames = (
        frame(0, z, ImagePositionPatient=None, InstanceNumber=z, AcquisitionNumber=z % 2)
        for z in range(4)
    )
    assert arranged(frames) == [[0], [1], [2], [3]]


def test_the_frames_of_an_enhanced_cine_are_sorted():
    grid = Random(0).sample(list(product(range(3), range(4))), 12)
    values = np.array([100 * t + z for t, z in grid], np.float32) / 1000
    dataset = parsed(as_enhanced(values[:, None, None] * np.ones((16, 16), np.float32)))
    for (t, z), groups in zip(grid, dataset.PerFrameFunctionalGroupsSequence, strict=True):
        groups.PlanePositionSequence[0].ImagePositionPatient = [0, 0, z]
        groups.CardiacSynchronizationSequence = [Dataset()]
        groups.CardiacSynchronizationSequence[0].NominalCardiacTriggerDelayTime = t * (40.0 + z)
    assert arranged(scan_of(saved(dataset)).frames) == whole(3)


def test_the_volumes_of_a_nifti_keep_their_order():
    values = np.array(whole(12), np.int16).T + np.zeros((16, 16, 1, 1), np.int16)
    image = nibabel.Nifti1Image(values, np.diag([1, 1, 3, 1]))
    assert arranged(scan_of(image.to_bytes(), force=True).frames) == whole(12)


@pytest.mark.parametrize(
    ("maker", "element", "expected"),
    [
        ("", (0x00189087, "FD", 1000), True),
        ("Philips", (0x00189087, "FD", 0), False),
        ("Philips", (0x20011003, "UN", np.float32(800).tobytes()), True),
        ("SIEMENS", (0x0019100C, "UN", b"1000"), True),
        ("SIEMENS", (0x00180024, "SH", "*ep_b1000#3"), True),
        ("SIEMENS", (0x00080008, "CS", ["ORIGINAL", "PRIMARY", "DIFFUSION", "NONE"]), True),
        ("GE MEDICAL SYSTEMS", (0x00431039, "IS", [1000001000, 8, 0, 0]), True),
        ("GE MEDICAL SYSTEMS", (0x00431039, "IS", [1000000000, 8, 0, 0]), False),
        ("GE MEDICAL SYSTEMS", (0x0019100C, "IS", 1000), False),
    ],
)
def test_diffusion_is_told_by_the_header(maker, element, expected):
    assert frame(0, 1, Manufacturer=maker, private=[element]).scan.is_diffusion == expected
