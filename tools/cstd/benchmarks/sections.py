"""What each section of `cstd bench` measures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from cstd.benchmarks import commands, denoising, networks, overload, retrieval, scaling
from cstd.benchmarks.bench import Bench, running
from cstd.benchmarks.figures import Figure, in_own_process
from cstd.benchmarks.model import model_alone
from cstd.benchmarks.peers import beside_peer
from cstd.benchmarks.scans import SIDE, Scans
from cstd.benchmarks.vectors import Vectors
from cstd.training.sources import clean_stacks
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.pretrained import RESNET50, pretrained
from cstd_denoising.references.embedder import Embedder
from cstd_denoising.settings import Settings

Measure = Callable[[], Iterable[Figure]]


@dataclass(frozen=True)
class Run:
    scans: Scans
    images: Sequence[Path] = ()
    vectors: int = 0
    pacs_url: str | None = None
    peers: Sequence[str] = ()

    def figures(self, chosen: Sequence[str]) -> Iterator[Figure]:
        """The services start when they are first needed, and what sections share runs once."""
        with ExitStack() as services:
            sections = self._sections(
                cache(lambda: services.enter_context(running(self.scans, self.pacs_url)))
            )
            wanted = (each for name, each in sections.items() if name in chosen)
            for measure in dict.fromkeys(measure for each in wanted for measure in each):
                yield from measure()

    def _sections(self, bench: Callable[[], Bench]) -> dict[str, list[Measure]]:
        def served(measure: Callable[[Bench], Iterable[Figure]]) -> Measure:
            return lambda: measure(bench())

        def alone(network: Callable[[int], list[Figure]]) -> Measure:
            return partial(in_own_process, network, SIDE // self.scans.shrink)

        usual = [alone(networks.ffdnet), served(denoising.usual_requests)]
        others = [served(denoising.other_requests), alone(networks.paper)]
        one_file = served(commands.without_a_server)
        return {
            "core": [*usual, one_file],
            "http": usual + others + [served(denoising.through_stow)] * bool(self.pacs_url),
            "priors": [served(scaling.priors)],
            "diffusion": [served(scaling.diffusion)],
            "mosaics": [served(scaling.mosaics)],
            "bids": [served(scaling.bids)],
            "python": [partial(scaling.python_call, self.scans)],
            "peers": [served(partial(beside_peer, peer)) for peer in self.peers],
            "commands": [one_file, served(commands.with_a_server)],
            "overload": [served(overload.under_overload)],
            "model": [lambda: [model_alone()]],
            "retrieval": [self._retrieval] if self.images else [],
        }

    def _retrieval(self) -> Iterator[Figure]:
        embedder = Embedder(pretrained(RESNET50, Settings().resnet_dir), choose_device())
        stacks = list(clean_stacks(self.images, every_plane=False))
        return retrieval.large_library(Vectors.of(stacks, embedder, self.vectors), self.vectors)
