"""Makes a BIDS derivative: the data set under the same names, with its magnitudes denoised."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from cstd.export.batch import Advance, Batch, copied
from cstd.export.folders import plain_files_in
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.names import bids_name, split, with_companions
from cstd_denoising.formats.series import Series
from cstd_denoising.formats.sidecars import sidecar_fields
from cstd_denoising.reports import REPORT, Entry, Report
from cstd_shared.codes import RequestCode
from cstd_shared.errors import InvalidInput

DESCRIPTION, IGNORE = "dataset_description.json", ".bidsignore"
# The validator takes a .json anywhere else for a sidecar, and does not always heed .bidsignore.
REPORT_IN_CODE = f"code/{REPORT}"
NOT_THE_DATA = ("derivatives", "sourcedata", "code", REPORT)
# Not perf: the signal of spin labelling is a difference of 1% between volumes.
DENOISED = ("anat", "dwi", "func")
MRI = (*DENOISED, "fmap", "perf")


def is_dataset(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def files_of(root: Path, skipped: Path) -> list[Member]:
    def wanted(name: str) -> bool:
        return name == IGNORE or not (name in NOT_THE_DATA or "/." in f"/{name}")

    return list(plain_files_in(root, skipped, wanted))


def denoise_dataset(batch: Batch, members: list[Member], advance: Advance) -> Report:
    files = {member.name: member for member in members}
    subjects = {name.partition("/")[0] for name in files if name.startswith("sub-")}
    if len(subjects) > 1 and (batch.job.helping or batch.job.options.subject):
        detail = "A guide, a prior or --subject is of one person, and the data set has several."
        raise RequestCode.INVALID_REQUEST.error(detail)
    batch.write_own(DESCRIPTION, _description(files.pop(DESCRIPTION), batch))
    advance(1)
    for file, companions in with_companions((files | _completed_sidecars(files)).values()).items():
        series = Series(file.name, [file, *companions.values()])
        denoised = _is_image(file.name, DENOISED)
        batch.add(series, partial(_denoised_or_copied, batch) if denoised else _copied)
        advance(sum(member.name in files for member in series.members))
    return batch.finish()


def _is_image(name: str, datatypes: tuple[str, ...]) -> bool:
    bids = bids_name(name)
    return bool(bids and bids.datatype in datatypes and split(name)[1] == ".nii")


def _copied(files: list[Member]) -> Iterator[tuple[Entry, bytes]]:
    detail = "It is no image in anat, dwi or func."
    for file in files:
        yield copied(
            Entry(name=file.name, status="passed_over", code="copied", detail=detail), file
        )


def _denoised_or_copied(batch: Batch, files: list[Member]) -> Iterator[tuple[Entry, bytes | None]]:
    """A refused image is left out with its sidecars, so that it is not taken for a result."""
    results, by_name = list(batch.results(files)), {file.name: file for file in files}
    sound = all(entry.status != "refused" for entry, _ in results)
    for entry, content in results:
        yield copied(entry, by_name[entry.name]) if sound and content is None else (entry, content)


def _description(source: Member, batch: Batch) -> bytes:
    try:
        fields = sidecar_fields(source.read())
    except InvalidInput as error:
        raise InvalidInput(error.code, f"{DESCRIPTION}: {error}") from None
    options = batch.job.options.model_dump_json(exclude_defaults=True, exclude={"subject"})
    given = "the default options" if options == "{}" else f"the options {options}"
    ours = {
        "Name": "cstd",
        "Version": version("cstd"),
        "Description": f"Denoised by the model {batch.report.model}, with {given}.",
    }
    earlier = fields.get("GeneratedBy")
    fields["GeneratedBy"] = [ours, *(earlier if isinstance(earlier, list) else [])]
    if doi := fields.pop("DatasetDOI", None):
        fields["SourceDatasets"] = [{"DOI": doi}]
    name = f"{fields.get('Name', 'Data set')}, denoised"
    return _json({"BIDSVersion": "1.10.0"} | fields | {"Name": name, "DatasetType": "derivative"})


def _completed_sidecars(files: dict[str, Member]) -> dict[str, Member]:
    """BIDS requires SkullStripped of a derivative's images. It goes into the nearest sidecar."""
    sidecars: dict[PurePosixPath, list[str]] = defaultdict(list)
    for name in (name for name in files if name.endswith(".json")):
        sidecars[PurePosixPath(name).parent].append(name)
    completed = {}
    for image in (name for name in files if _is_image(name, MRI)):
        inherited = [
            name
            for folder in PurePosixPath(image).parents
            for name in sorted(sidecars[folder], key=len, reverse=True)
            if _applies(name, image)
        ]
        with suppress(InvalidInput):  # It stays as it is, and its image's entry tells of it.
            fields = [sidecar_fields(files[name].read()) for name in inherited]
            if not any("SkullStripped" in one for one in fields):
                name, nearest = (
                    (inherited[0], fields[0]) if fields else (split(image)[0] + ".json", {})
                )
                completed[name] = Member(name, partial(_json, nearest | {"SkullStripped": False}))
    return completed


def _applies(sidecar: str, image: str) -> bool:
    """By BIDS's inheritance: it has the image's suffix, and no entity that the image lacks."""
    ours, theirs = (PurePosixPath(split(name)[0]).name.split("_") for name in (sidecar, image))
    return ours[-1] == theirs[-1] and set(ours) <= set(theirs)


def _json(fields: dict[str, Any]) -> bytes:
    return f"{json.dumps(fields, indent=2)}\n".encode()
