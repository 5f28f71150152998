"""The denoiser in a command's own process, which starts sooner than a service does."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cstd.pair import private_retrieval
from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options
from cstd_denoising.reports import Entry

if TYPE_CHECKING:
    from cstd_denoising.pipeline import Pipeline


class Private:
    """Answers as `Client` does."""

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline

    def model(self) -> str:
        return self._pipeline.model

    def denoise_series(
        self, members: Iterable[Member], options: Options
    ) -> Iterator[tuple[Entry, bytes | None]]:
        from cstd_denoising.metrics import Timing

        for outcome in self._pipeline.denoise(list(members), options, Timing()):
            yield outcome.entry, outcome.result.content if outcome.result else None


@contextmanager
def in_process(data_dir: Path | None) -> Iterator[Private]:
    """The library keeps a process of its own, which starts while torch loads."""
    with private_retrieval(data_dir) as (retrieval, link):
        from cstd_denoising.runtime import starting_service

        with starting_service():
            from cstd_denoising.assembly import finder_for, without_library
            from cstd_denoising.settings import Settings

            settings = Settings(host="127.0.0.1", **link)
            pipeline = without_library(settings)
            finder = finder_for(pipeline.engine, settings)
        retrieval.wait_until_ready()
        yield Private(replace(pipeline, finder=finder))
