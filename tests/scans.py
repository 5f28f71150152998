"""Images and files for the tests, made from the brain template that the demo uses."""

import io
import zipfile
from functools import cache

import numpy as np
import pydicom
from PIL import Image
from pydicom.uid import generate_uid

from cstd.evaluation import demo
from cstd.simulation.files import as_dicom
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.npy import as_npy
from cstd_denoising.formats.reading import read
from cstd_denoising.formats.scan import Derivation

template = cache(demo.template)
DERIVATION = Derivation("recipe", "a test")


def brain(level=88, shape=(96, 80)):
    small = Image.fromarray(template()[level]).resize(shape[::-1], Image.Resampling.BILINEAR)
    return np.array(small)


def noisy(clean, sigma=0.08, seed=0):
    real, imaginary = sigma * np.random.default_rng(seed).standard_normal((2, *clean.shape))
    return np.hypot(clean + real, imaginary).astype(np.float32)


def error(image, truth):
    return float(np.sqrt(np.mean((image - truth) ** 2)))


def parsed(content):
    return pydicom.dcmread(io.BytesIO(content))


def saved(dataset, **how):
    file = io.BytesIO()
    pydicom.dcmwrite(file, dataset, **(how or {"enforce_file_format": True}))
    return file.getvalue()


def dicom(image=None, patient="PATIENT", **attributes):
    dataset = parsed(as_dicom(noisy(brain()) if image is None else image, patient))
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return saved(dataset)


def identifiers(**given):
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    return {keyword: generate_uid() for keyword in keywords} | given


def series(images, spacing=1.0, **attributes):
    shared = identifiers(**attributes)
    return [
        dicom(image, InstanceNumber=n + 1, ImagePositionPatient=[0, 0, n * spacing], **shared)
        for n, image in enumerate(images)
    ]


def noisy_slices(count, shape=(96, 80), seed=0):
    return [noisy(brain(60 + n % 60, shape), seed=seed + n) for n in range(count)]


def png(array):
    file = io.BytesIO()
    Image.fromarray(array).save(file, "PNG")
    return file.getvalue()


npy = as_npy


def loaded(content):
    return np.load(io.BytesIO(content))


def scan_of(content, **options):
    return read(content, Limits(), **options)


def zipped(files, compression=zipfile.ZIP_STORED):
    named = files if isinstance(files, dict) else {f"{n}.dcm": f for n, f in enumerate(files)}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in named.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def multipart(files, boundary="b0undary", lead=b"", tail=b"\r\n"):
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return lead + b"".join(head + f + b"\r\n" for f in files) + f"--{boundary}--".encode() + tail


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
