"""Which files other than DICOM are passed over, by their names, sidecars and content."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.dicom.triage import IMAGE_TYPE_MARK, reason_to_pass_over
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.names import bids_name, split
from cstd_denoising.formats.scan import Frame, Scan, Stored
from cstd_denoising.formats.sidecars import sidecar_fields
from cstd_denoising.imaging.content import Content, other_than_magnitude
from cstd_shared.errors import Code

# BIDS suffixes in lower case. Most maps' end in "map".
SUFFIXES: dict[Code, set[str]] = {
    FileCode.NOT_MAGNITUDE: {"phase", "phase1", "phase2", "phasediff"},
    FileCode.DERIVED_MAP: {
        *("adc", "expadc", "fa", "colfa", "cbf", "cbv", "unit1", "t1rho"),
        *("mask", "defacemask", "dseg", "probseg"),
        "norf",  # A scan without excitation, which is there to show the noise.
    },
    DicomCode.NOT_MR: {"ct", "pet"},
}
UNITS: dict[Code, set[str]] = {
    FileCode.NOT_MAGNITUDE: {"rad"},
    FileCode.DERIVED_MAP: {"hz", "rad/s", "t", "s", "ms", "1/s", "ppm", "mm^2/s", "ml/100g/min"},
    DicomCode.NOT_MR: {"hu", "bq/ml"},
}
# How dcm2niix ends a name. Its _ph and _real are words that people use for magnitudes too.
ENDINGS: dict[Code, set[str]] = {
    FileCode.NOT_MAGNITUDE: {"imaginary"},
    FileCode.DERIVED_MAP: {"adc", "fieldmaphz"},
}
CONTENTS: dict[Content, Code] = {
    "phase": FileCode.NOT_MAGNITUDE,
    "labels": FileCode.DERIVED_MAP,
    "CT": DicomCode.NOT_MR,
    "an ADC map": FileCode.DERIVED_MAP,
}
LOOKED_AT, JUDGED = 256, 5  # Slices.


def check_stated(
    scan: Scan, name: str, companions: Mapping[str, Member], limits: Limits, *, force: bool
) -> None:
    """Goes by what the name and the sidecars state, and notes whether they state diffusion."""
    _check_name(name, force=force)
    sidecar = sidecar_fields(companions[".json"].plain(limits)[0]) if ".json" in companions else {}
    types = _image_type(sidecar)
    _check_sidecar(sidecar, types)
    # dcm2niix writes a .bval of zeros for some series that have no diffusion weighting.
    weighted = ".bval" in companions and re.search(rb"[1-9]", companions[".bval"].plain(limits)[0])
    bids = bids_name(name)
    scan.is_diffusion = bool(weighted or "DIFFUSION" in types or (bids and bids.suffix == "dwi"))


def check_values(scan: Scan) -> None:
    layouts = scan.layouts[:: -(-len(scan.layouts) // LOOKED_AT)]
    shown = [layout for layout in layouts if _varies(scan.stored[layout.index])]
    step = -(-len(shown) // JUDGED) or 1
    slices = [Frame(scan, layout).pixels() for layout in shown[step // 2 :: step]]
    if slices and (content := other_than_magnitude(np.stack(slices))):
        raise CONTENTS[content].error(f"Its values look like {content}; `force` overrides.")


def _check_name(name: str, *, force: bool) -> None:
    if bids := bids_name(name):
        suffix = bids.suffix.lower()
        if bids.entities.get("part") in ("phase", "real", "imag"):
            raise FileCode.NOT_MAGNITUDE.error(f"Its BIDS name has part-{bids.entities['part']}.")
        if code := _listed(suffix, SUFFIXES):
            raise code.error(f"Its BIDS suffix is {bids.suffix}.")
        if bids.datatype == "fmap":
            raise FileCode.DERIVED_MAP.error("It is in BIDS's folder for field maps.")
        if suffix.endswith("map"):
            raise FileCode.DERIVED_MAP.error("Its BIDS suffix is that of a map.")
    ending = PurePosixPath(split(name)[0]).name.rpartition("_")[2].lower()
    if not force and (code := _listed(ending, ENDINGS)):
        raise code.error(f"Its name ends in {ending}; `force` overrides.")


def _image_type(sidecar: dict[str, Any]) -> list[str]:
    given = sidecar.get("ImageType")
    terms = given if isinstance(given, list) else str(given or "").split("\\")
    # The converter has taken mosaics and mixtures apart.
    return [t for term in terms if (t := str(term).strip().upper()) not in ("MOSAIC", "MIXED")]


def _check_sidecar(sidecar: dict[str, Any], types: list[str]) -> None:
    def stated(key: str) -> str:
        return str(sidecar.get(key) or "").strip().lower()

    if stated("Modality") in ("ct", "pt", "pet", "nm", "us"):
        raise DicomCode.NOT_MR.error(f"Its sidecar has Modality {stated('Modality').upper()}.")
    if code := _listed(stated("Units"), UNITS):
        raise code.error(f"Its sidecar has Units {sidecar['Units']}.")
    if stated("ComplexImageComponent") in ("phase", "real", "imaginary"):
        raise FileCode.NOT_MAGNITUDE.error("Its sidecar's ComplexImageComponent is no magnitude.")
    if IMAGE_TYPE_MARK in types:
        raise FileCode.OWN_OUTPUT.error()
    for term in types:
        if code := reason_to_pass_over(term):
            raise code.error(f"Its sidecar's ImageType has {term[:16]}.")


def _listed(word: str, lists: dict[Code, set[str]]) -> Code | None:
    return next((code for code, words in lists.items() if word in words), None)


def _varies(values: Stored) -> bool:
    return bool(values.min() != values.max() and not np.isnan(values).all())
