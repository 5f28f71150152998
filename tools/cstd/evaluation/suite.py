"""Runs each experiment whose data is given."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cstd.client import Client, connect
from cstd.evaluation import aligned, comparison, priors, references, safety, series
from cstd.evaluation.acceptance.page import write_page
from cstd.evaluation.acceptance.repetitions import read_repetitions
from cstd.evaluation.acceptance.site import SiteTest
from cstd.evaluation.acceptance.verdict import Outcome, Thresholds
from cstd.evaluation.cases import Method, Slice, slices_of
from cstd.evaluation.methods import Network, bm3d, bm4d, classical
from cstd.evaluation.paths import stacks_in
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.results import Results
from cstd.export.folders import UNBOUNDED
from cstd_denoising.formats.reading import read
from cstd_denoising.formats.stacks import arrange
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.options import Options
from cstd_denoising.pretrained import RESNET50, pretrained
from cstd_denoising.references.embedder import Embedder
from cstd_shared.codes import RequestCode

AVERAGES = "Averages that one real repetition is worth"


@dataclass(frozen=True)
class Acceptance:
    repetitions: list[str]
    runs: int | None
    options: Options
    thresholds: Thresholds


@dataclass
class Suite:
    """Strings are paths or glob patterns."""

    results: Results
    services: ExitStack
    """Stops a private pair, once an experiment has started one."""
    url: str | None
    images: list[str]
    weights: Path
    compared: list[Path]
    noises: list[str]
    library: str | None
    wrong: dict[str, str]
    acceptance: Acceptance
    lesions: list[tuple[Path, Path]]
    volumes: list[str]
    guides: list[str]
    exams: list[tuple[str, str]]
    """Each with its prior."""
    simulated_series: bool
    time_series: list[str]
    with_bm3d: bool
    resnet_dir: Path | None
    verdict: Outcome | None = field(default=None, init=False)

    def experiments(self) -> dict[str, Callable[[], None]]:
        with_their_data = {
            "methods": (self._methods, self.images),
            "safety": (self._safety, self.images),
            "references": (self._references, self.images),
            "repetitions": (self._repetitions, self.acceptance.repetitions),
            "lesions": (self._lesions, self.lesions),
            "own-images": (self._own_images, self.volumes or self.guides),
            "priors": (self._priors, self.exams),
            "series": (self._series, self.simulated_series or self.time_series),
        }
        return {name: run for name, (run, data) in with_their_data.items() if data}

    @cached_property
    def _client(self) -> Client:
        empty = Path(self.services.enter_context(TemporaryDirectory()))
        return self.services.enter_context(connect(self.url, empty, self.weights))

    @cached_property
    def _slices(self) -> list[Slice]:
        return slices_of(stacks_in(*self.images))

    @cached_property
    def _networks(self) -> list[Network]:
        first, *others = map(Network.load, [self.weights, *self.compared])
        return [replace(first, name="CSTD"), *others]

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(pretrained(RESNET50, self.resnet_dir), choose_device())

    @cached_property
    def _library(self) -> MemoryLibrary | None:
        return MemoryLibrary(stacks_in(self.library), self._embedder) if self.library else None

    @property
    def _all(self) -> dict[str, Method]:
        methods = {network.name: network.with_library(self._library) for network in self._networks}
        if self._library:
            methods["CSTD, empty library"] = self._networks[0].with_library(None)
        return methods | classical(self._library, with_bm3d=self.with_bm3d)

    def _methods(self) -> None:
        comparison.compare_methods(self.results, self._slices, self.noises, self._all)

    def _safety(self) -> None:
        safety.check_safety(self.results, self._slices, self._networks[0])

    def _references(self) -> None:
        wrong = {n: MemoryLibrary(stacks_in(p), self._embedder) for n, p in self.wrong.items()}
        networks = [network for network in self._networks if network.takes_references]
        references.vary_references(self.results, self._slices, networks, self._library, wrong)

    def _repetitions(self) -> None:
        asked = self.acceptance
        given = read_repetitions(asked.repetitions, asked.runs, force=asked.options.force)
        test = SiteTest(self._client, given, asked.options, self.with_bm3d)
        findings = test.run(asked.thresholds)
        write_page(self.results.folder, test, findings, at_site=bool(self.url))
        self.verdict = findings.verdict.outcome
        for name, scores in findings.scores.items():
            for n, worth in enumerate(findings.worths[name], 1):
                self.results.add(AVERAGES, name, f"repetition {n}", "", worth)
            for column, score in scores.labelled().items():
                self.results.add("Acceptance test", name, column, "", score.value)

    def _lesions(self) -> None:
        methods = {name: method for name, method in self._all.items() if name in ("CSTD", "BM3D")}
        for image, labels in self.lesions:
            stack = stacks_in(str(image))[0]
            mask = arrange(read(labels.read_bytes(), UNBOUNDED, force=True).frames)[0].frames
            labelled = np.stack([frame.pixels() > 0 for frame in mask])
            safety.real_lesions(self.results, stack.name, stack.pixels, labelled, methods)

    def _own_images(self) -> None:
        in_volume: dict[str, Method] = {"BM4D": bm4d} if self.with_bm3d else {}
        in_slices: dict[str, Method] = {"BM3D": bm3d} if self.with_bm3d else {}
        for stack in stacks_in(*self.volumes) if self.volumes else []:
            aligned.try_neighbours(self.results, self._client, stack, in_volume)
        for pattern in self.guides:
            targets, guides = stacks_in(*self.images), stacks_in(pattern)
            if [s.subject for s in targets] != [s.subject for s in guides]:
                raise RequestCode.INVALID_REQUEST.error("Give one guide for each image, in order.")
            pairs, column = list(zip(targets, guides, strict=True)), Path(guides[0].name).name
            aligned.try_guides(self.results, self._client, column, pairs, in_slices)

    def _priors(self) -> None:
        for paths in self.exams:
            stacks = stacks_in(*paths)
            if len(stacks) != 2:
                raise RequestCode.INVALID_REQUEST.error("An exam and a prior are one volume each.")
            priors.try_prior(self.results, self._client, *stacks)

    def _series(self) -> None:
        for pattern in self.time_series:
            series.try_real(self.results, self._client, pattern)
        if self.simulated_series:
            series.try_simulated(self.results, self._client)
