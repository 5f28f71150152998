"""Exams for the tests of push, pull and the bridge, and the commands that docs/pacs.md shows."""

import os
import re
import subprocess

from pydicom.uid import generate_uid

from scans import identifiers, noisy_slices, parsed, saved, series
from servers import KEY, ROOT

COMMANDS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/pacs.md").read_text(), re.S)
SOURCE_AND_RESULT = [("T2", 3), ("T2 CSTD", 3)]
T2 = {"RepetitionTime": 4000, "EchoTime": 100}


def exam(count=3, shape=(48, 48), seed=0, **attributes):
    """The study's UID, and the files of a series in it."""
    shared = identifiers(SeriesDescription="T2") | attributes
    return shared["StudyInstanceUID"], series(noisy_slices(count, shape, seed), **shared)


def one_study():
    return {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid()}


def edited(content, **attributes):
    dataset = parsed(content)
    dataset.update(attributes)
    return saved(dataset)


def series_uid(files):
    return parsed(files[0]).SeriesInstanceUID


def documented(phrase, denoiser, **variables):
    """Runs the one block of commands that has `phrase`."""
    [commands] = [block for block in COMMANDS if phrase in block]
    given = {"CSTD_URL": denoiser.url, "CSTD_API_KEY": KEY, **variables}
    environment = os.environ | {name: str(value) for name, value in given.items()}
    return subprocess.check_output(["sh", "-ec", commands], env=environment)
