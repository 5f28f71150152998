"""Simulated scans as the files that a scanner or a converter would write."""

import io
import math

import nibabel
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import EnhancedMRImageStorage, MRImageStorage, generate_uid

from cstd_denoising.imaging.intensity import Pixels

STORED_PEAK = 1000


def as_dicom(image: Pixels, patient: str) -> bytes:
    """An axial slice with bright tissue at 1, as a series of one classic MR image."""
    return as_dicom_series(image[None], patient, 1)[0]


def as_dicom_series(images: Pixels, patient: str, spacing: float) -> list[bytes]:
    dataset, files = _header(patient), []
    for n, image in enumerate(images):
        dataset.InstanceNumber, dataset.ImagePositionPatient = n + 1, [0, 0, n * spacing]
        files.append(_saved(dataset, image))
    return files


def as_enhanced(images: Pixels) -> bytes:
    """Slices 1 mm apart as one object, with only the functional groups that place them."""
    dataset = _header("ENHANCED")
    dataset.SOPClassUID, dataset.PerFrameFunctionalGroupsSequence = EnhancedMRImageStorage, []
    for n in range(len(images)):
        groups, position = Dataset(), Dataset()
        position.ImagePositionPatient, groups.PlanePositionSequence = [0, 0, n], [position]
        dataset.PerFrameFunctionalGroupsSequence.append(groups)
    return _saved(dataset, images)


def as_mosaics(series: Pixels, spacing: float) -> list[bytes]:
    """(volumes, slices, H, W) as Siemens writes a functional series: a picture for each volume."""
    _, count, rows, columns = series.shape
    dataset, across, files = _header("MOSAIC"), math.ceil(math.sqrt(count)), []
    dataset.ImageType = [*dataset.ImageType, "ND", "MOSAIC"]
    dataset.Manufacturer, dataset.SpacingBetweenSlices = "SIEMENS", spacing
    dataset.private_block(0x0019, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", count)
    for n, volume in enumerate(series, 1):
        tiles = np.pad(volume, [(0, across**2 - count), (0, 0), (0, 0)])
        picture = tiles.reshape(across, across, rows, columns).swapaxes(1, 2)
        dataset.InstanceNumber = dataset.AcquisitionNumber = n
        files.append(_saved(dataset, picture.reshape(across * rows, across * columns)))
    return files


def _header(patient: str) -> Dataset:
    dataset = Dataset()
    dataset.SOPClassUID, dataset.Modality = MRImageStorage, "MR"
    dataset.PatientName = dataset.PatientID = patient
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = generate_uid(), generate_uid()
    dataset.FrameOfReferenceUID = generate_uid()
    dataset.ImageType, dataset.SeriesDescription = ["ORIGINAL", "PRIMARY", "M"], "Simulated"
    dataset.ScanningSequence, dataset.SequenceVariant = "RM", "NONE"
    dataset.SeriesNumber = dataset.InstanceNumber = 1
    dataset.ImageOrientationPatient, dataset.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, 0]
    dataset.PixelSpacing, dataset.SliceThickness = [1, 1], 1
    for required_but_unknown in (
        *("PatientBirthDate", "PatientSex", "PatientPosition", "StudyDate", "StudyTime", "StudyID"),
        *("AccessionNumber", "ReferringPhysicianName", "Manufacturer", "Laterality", "ScanOptions"),
        *("PositionReferenceIndicator", "MRAcquisitionType", "RepetitionTime", "EchoTime"),
        "EchoTrainLength",
    ):
        setattr(dataset, required_but_unknown, None)
    return dataset


def _saved(dataset: Dataset, image: Pixels) -> bytes:
    stored = (image * STORED_PEAK).round().astype(np.int16 if image.min() < 0 else np.uint16)
    dataset.set_pixel_data(stored, "MONOCHROME2", 16)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def as_nifti(slices: Pixels | NDArray[np.int16], affine: NDArray[np.float64]) -> bytes:
    """([volumes,] slices, H, W), with an affine from (column, row, slice) to LPS millimetres."""
    image = nibabel.Nifti1Image(slices.T, np.diag([-1, -1, 1, 1]) @ affine)
    return image.to_bytes()


def as_stored_nifti(slices: Pixels, affine: NDArray[np.float64]) -> bytes:
    """In 16 bits, as a converter writes a scan that has bright tissue at 1."""
    return as_nifti((slices * STORED_PEAK).round().astype(np.int16), affine)


def from_nifti(content: bytes) -> Pixels:
    return np.asarray(nibabel.Nifti1Image.from_bytes(content).dataobj, np.float32).T
