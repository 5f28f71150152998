"""Runs each experiment whose data is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cstd.client import connect
from cstd.evaluation import aligned, paper, safety
from cstd.evaluation.cases import Case, Method, Slice, slices_of
from cstd.evaluation.methods import Network, bm3d, classical
from cstd.evaluation.ranking import MemoryLibrary
from cstd.evaluation.results import Results
from cstd.export.folders import UNBOUNDED
from cstd.training.prepare import CleanStack
from cstd.training.sources import clean_stacks
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.reading import read
from cstd_denoising.formats.stacks import arrange
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.pretrained import RESNET50, pretrained
from cstd_denoising.references.embedder import Embedder
from cstd_shared.codes import RequestCode


@dataclass(frozen=True)
class Suite:
    """Strings are paths or glob patterns."""

    images: list[str]
    weights: Path
    compared: list[Path]
    noises: list[str]
    library: str | None
    wrong_contrast: str | None
    repetitions: list[str]
    lesions: list[tuple[Path, Path]]
    volumes: list[str]
    guides: list[str]
    with_bm3d: bool
    resnet_dir: Path | None

    def experiments(self, results: Results) -> Iterator[tuple[str, Callable[[], None]]]:
        if self.images:
            yield (
                "methods",
                lambda: paper.compare_methods(results, self._slices, self.noises, self._all),
            )
            yield "safety", lambda: safety.check_safety(results, self._slices, self._networks[0])
        if self.images and self.library:
            yield "references", partial(self._references, results)
        if self.repetitions:
            yield "repetitions", partial(self._repetitions, results)
        if self.lesions:
            yield "lesions", partial(self._lesions, results)
        if self.volumes or self.guides:
            yield "own-images", partial(self._own_images, results)

    @cached_property
    def _slices(self) -> list[Slice]:
        return slices_of(_stacks(*self.images))

    @cached_property
    def _networks(self) -> list[Network]:
        first, *others = map(Network.load, [self.weights, *self.compared])
        return [replace(first, name="CSTD"), *others]

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(pretrained(RESNET50, self.resnet_dir), choose_device())

    @cached_property
    def _library(self) -> MemoryLibrary | None:
        return MemoryLibrary(_stacks(self.library), self._embedder) if self.library else None

    @property
    def _all(self) -> dict[str, Method]:
        methods = {network.name: network.with_library(self._library) for network in self._networks}
        if self._library:
            methods["CSTD, empty library"] = self._networks[0].with_library(None)
        return methods | classical(self._library, with_bm3d=self.with_bm3d)

    @property
    def _main(self) -> dict[str, Method]:
        return {name: method for name, method in self._all.items() if name in ("CSTD", "BM3D")}

    def _references(self, results: Results) -> None:
        assert self._library is not None
        wrong = (
            MemoryLibrary(_stacks(self.wrong_contrast), self._embedder)
            if self.wrong_contrast
            else None
        )
        networks = [network for network in self._networks if network.takes_references]
        paper.vary_references(results, self._slices, networks, self._library, wrong)

    def _repetitions(self, results: Results) -> None:
        scans = [np.concatenate([s.pixels for s in _stacks(path)]) for path in self.repetitions]
        if len(scans) < 2 or len({scan.shape for scan in scans}) > 1:
            raise RequestCode.INVALID_REQUEST.error("Give two or more repetitions of one shape.")
        paper.real_repetitions(results, np.stack(scans), self._main)

    def _lesions(self, results: Results) -> None:
        for image, labels in self.lesions:
            stack = _stacks(str(image))[0]
            mask = arrange(read(labels.read_bytes(), UNBOUNDED).frames)[0].frames
            labelled = np.stack([frame.pixels() > 0 for frame in mask])
            safety.real_lesions(results, stack.name, stack.pixels, labelled, self._main)

    def _own_images(self, results: Results) -> None:
        in_volume: dict[str, Method] = {"BM4D": bm3d} if self.with_bm3d else {}
        in_slices: dict[str, Method] = {"BM3D": _each_slice} if self.with_bm3d else {}
        with TemporaryDirectory() as empty, connect(None, Path(empty), self.weights) as client:
            for stack in _stacks(*self.volumes) if self.volumes else []:
                aligned.try_neighbours(results, client, stack, in_volume)
            for pattern in self.guides:
                targets, guides = _stacks(*self.images), _stacks(pattern)
                if [s.subject for s in targets] != [s.subject for s in guides]:
                    raise RequestCode.INVALID_REQUEST.error(
                        "Give one guide for each image, in order."
                    )
                pairs = list(zip(targets, guides, strict=True))
                aligned.try_guides(results, client, Path(guides[0].name).name, pairs, in_slices)


def _each_slice(case: Case) -> Pixels:
    return np.stack([bm3d(replace(case, noisy=image)) for image in case.noisy])


def _stacks(*patterns: str) -> list[CleanStack]:
    paths = [
        Path(match)
        for pattern in patterns
        for match in ([pattern] if Path(pattern).exists() else sorted(glob(pattern)))  # noqa: PTH207
    ]
    if stacks := list(clean_stacks(paths, every_plane=False)):
        return stacks
    raise FileCode.EMPTY.error(f"There is no MR image in {', '.join(patterns)}.")
