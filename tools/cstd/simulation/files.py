"""Simulated scans as the files that a scanner or a converter would write."""

import io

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


def as_nifti(slices: Pixels, affine: NDArray[np.float64]) -> bytes:
    """(slices, H, W), with an affine from (column, row, slice) to LPS millimetres."""
    image = nibabel.Nifti1Image(slices.T, np.diag([-1, -1, 1, 1]) @ affine)
    return image.to_bytes()


def from_nifti(content: bytes) -> Pixels:
    return np.asarray(nibabel.Nifti1Image.from_bytes(content).dataobj, np.float32).T
