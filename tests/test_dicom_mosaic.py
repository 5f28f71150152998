"""Siemens mosaics, against dcm2niix's reading of them."""

import json
import struct
import subprocess

import nibabel
import numpy as np
import pytest

from cstd_denoising.formats.stacks import arrange
from cstd_shared.errors import PassedOver
from scans import DERIVATION, parsed, saved, scan_of
from servers import program

TILES, CSA = 0x0019100A, 0x00291010
AXIAL, SAGITTAL = [1, 0, 0, 0, 0.8, -0.6], [0, 1, 0, 0, 0, -1]


@pytest.fixture
def mosaic(data):
    return parsed((data / "dicom/siemens-mosaic/0.dcm").read_bytes())


def csa(**tags):
    content = b"SV10\4\3\2\1" + struct.pack("<2I", len(tags), 77)
    for name, items in tags.items():
        content += struct.pack("<64si4s3i", name.encode(), len(items), b"FD", 4, len(items), 77)
        for item in items:
            content += struct.pack("<4i16s", 16, 16, 77, 16, str(item).encode())
    return content


def converted(folder, files):
    folder.mkdir()
    for n, content in enumerate(files):
        (folder / f"{n}.dcm").write_bytes(content)
    subprocess.run([program("dcm2niix"), "-f", "out", folder], check=True, capture_output=True)
    return nibabel.load(folder / "out.nii")


@pytest.mark.parametrize(
    ("orientation", "normal"),
    [(AXIAL, [0, 0.6, 0.8]), (AXIAL, [0, -0.6, -0.8]), (SAGITTAL, [1, 0, 0])],
    ids=["oblique", "descending", "sagittal"],
)
def test_tiles_lie_where_dcm2niix_puts_them(mosaic, tmp_path, orientation, normal):
    mosaic.set_pixel_data(mosaic.pixel_array[:, :360].copy(), "MONOCHROME2", 12)
    mosaic.ImageOrientationPatient = orientation
    mosaic[CSA].value = csa(NumberOfImagesInMosaic=[35], SliceNormalVector=normal)
    volume = converted(tmp_path / "source", [saved(mosaic)])
    [ours], [theirs] = (arrange(scan_of(c).frames) for c in (saved(mosaic), volume.to_bytes()))
    assert len(ours.frames) == 35
    assert np.allclose(ours.geometries, theirs.geometries, atol=0.01)
    for a, b in zip(ours.frames, theirs.frames, strict=True):
        assert np.array_equal(a.pixels(), b.pixels())


def test_either_header_is_enough_to_divide_it(mosaic):
    mosaic.ImageOrientationPatient = SAGITTAL
    mosaic[CSA].value = csa(NumberOfImagesInMosaic=[35], SliceNormalVector=[1, 0, 0])
    count = mosaic.pop(TILES)
    [by_csa] = arrange(scan_of(saved(mosaic)).frames)
    mosaic[CSA].value = b"anonymised"
    with pytest.raises(PassedOver, match="number of slices"):
        scan_of(saved(mosaic))
    mosaic.add(count)
    [by_tag] = arrange(scan_of(saved(mosaic)).frames)
    assert np.array_equal(by_tag.geometries, by_csa.geometries)


def test_a_diffusion_series_keeps_its_gradients_timing_and_unused_tiles(mosaic, tmp_path):
    sources, results = [], []
    for n, (b, gradient) in enumerate([(0, [0, 0, 0]), (1000, [0.6, 0.8, 0]), (1000, [0, 1, 0])]):
        mosaic.InstanceNumber = mosaic.AcquisitionNumber = n + 1
        mosaic.SOPInstanceUID, mosaic.AcquisitionTime = f"1.2.{n}", f"1200{3 * n:02}"
        mosaic[CSA].value = csa(
            NumberOfImagesInMosaic=[35],
            SliceNormalVector=[0, 0.107999, 0.994151],
            MosaicRefAcqTimes=[80 * z for z in range(35)],
            B_value=[b],
            DiffusionGradientDirection=gradient,
        )
        sources.append(saved(mosaic))
    scans = [scan_of(source) for source in sources]
    stacks = arrange(frame for scan in scans[::-1] for frame in scan.frames)
    assert [{frame.scan for frame in stack.frames} for stack in stacks] == [{s} for s in scans]
    for scan in scans:
        stored = scan.stored.copy()
        for frame in scan.frames:
            frame.write(frame.pixels() + 1, stored)
        results.append(scan.encode(stored, DERIVATION))
    result = parsed(results[0])
    assert result.ImageType[-2:] == ["CSTD", "MOSAIC"]
    assert not result.pixel_array[-64:, -64:].any()

    before, after = tmp_path / "before", tmp_path / "after"
    source, made = converted(before, sources), converted(after, results)
    assert np.array_equal(made.affine, source.affine)
    assert np.array_equal(made.get_fdata(), source.get_fdata() + 1)
    assert (after / "out.bval").read_text().split() == ["0", "1000", "1000"]
    assert (after / "out.bvec").read_text() == (before / "out.bvec").read_text()
    timing = json.loads((after / "out.json").read_bytes())["SliceTiming"]
    assert timing == pytest.approx(0.08 * np.arange(35))
