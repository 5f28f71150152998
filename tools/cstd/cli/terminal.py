"""The options and the progress bar that commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

Url = Annotated[
    str | None,
    typer.Option(envvar="CSTD_URL", help="A running service. Without it, a private pair starts."),
]
DataDir = Annotated[
    Path | None,
    typer.Option(envvar="CSTD_DATA_DIR", file_okay=False, help="The reference library's folder."),
]
ResnetDir = Annotated[
    Path | None, typer.Option(envvar="CSTD_RESNET_DIR", help="ResNet50's weights.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


@contextmanager
def progress(label: str, total: float, unit: str) -> Iterator[Callable[[float], object]]:
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, mininterval=0.5) as bar:
        yield bar.update
