"""The retrieval service with a large library, through HTTP."""

import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from torch import Tensor

from cstd.benchmarks.figures import Figure, milliseconds, spread
from cstd.benchmarks.memory import watching
from cstd.benchmarks.vectors import Vectors
from cstd.pair import Service, free_port
from cstd_denoising.references.retrieval import Retrieval
from cstd_shared import schemas

AT_ONCE, SLICES_A_SUBJECT = 16 * schemas.MOST_AT_ONCE, 200
IDLE_PERCENT = 5
EMBEDDER, BRUTE_FORCE = "bench", "Retrieval: an exact scan in memory"


def large_library(vectors: Vectors, count: int) -> Iterator[Figure]:
    with ExitStack() as stack:
        key, folder = secrets.token_hex(16), stack.enter_context(TemporaryDirectory())
        settings = {"port": free_port(), "data_dir": folder, "api_key": key, "log_level": "WARNING"}

        def started() -> Service:
            service = Service("cstd_retrieval", settings)
            stack.callback(service.kill)
            service.wait_until_ready()
            return service

        service = started()
        retrieval = Retrieval(service.url, key)
        with watching(service) as resident, ThreadPoolExecutor(1) as thread:
            began, meanwhile = time.perf_counter(), list[float]()
            filling = thread.submit(_fill, retrieval, vectors, count)
            while not meanwhile or not filling.done():
                meanwhile += milliseconds(lambda q: _nearest(retrieval, q), vectors.queries[:1])
                time.sleep(0.2)
            wanted, scan_ms = filling.result()
            seconds = time.perf_counter() - began
            while psutil.Process(service.process.pid).cpu_percent(1) > IDLE_PERCENT:
                pass  # It may still be compressing.
        yield Figure(f"Retrieval: making and adding {count:,} vectors", seconds, "s")
        yield from spread("Retrieval: a search meanwhile", meanwhile)
        yield Figure("Retrieval: a search meanwhile, longest", max(meanwhile))
        yield Figure("Retrieval: memory meanwhile, at most", max(resident), "MiB")

        service.kill()
        began = time.perf_counter()
        service, found = started(), []
        yield Figure("Retrieval: restart after a kill", time.perf_counter() - began, "s")
        retrieval = Retrieval(service.url, key)
        with watching(service) as resident:
            times = milliseconds(lambda q: found.append(_nearest(retrieval, q)), vectors.queries)
    yield Figure(BRUTE_FORCE, scan_ms)
    yield from spread("Retrieval: a search", times, BRUTE_FORCE)
    right = np.mean(
        [ids == [_picture(number).id] for ids, number in zip(found, wanted, strict=True)]
    )
    yield Figure("Retrieval: exact nearest neighbour returned", 100 * float(right), "%")
    yield Figure("Retrieval: memory after the restart", max(resident), "MiB")


def _fill(retrieval: Retrieval, vectors: Vectors, count: int) -> tuple[list[int], float]:
    """Returns each query's true nearest, and the milliseconds of one query's exact scan."""
    bests, scan_ms, added = [], 0.0, 0
    for block in vectors.expanded(count, AT_ONCE):
        scan_ms += milliseconds(block.mv, vectors.queries[:1])[0]
        # Only the best of each block is wanted, and to rank a million for each query takes minutes.
        likeness = vectors.queries @ block.T
        likeness[:, : max(SLICES_A_SUBJECT - added, 0)] = -1  # The subject that is left out.
        scores, places = likeness.max(1)
        bests.append((scores, places + added))
        for batch in block.split(schemas.MOST_AT_ONCE):
            references = [
                schemas.NewReference(
                    subject=str(n // SLICES_A_SUBJECT), picture=_picture(n), vector=v.tobytes()
                )
                for n, v in enumerate(batch.numpy(), added)
            ]
            added += retrieval.add(schemas.Addition(embedder=EMBEDDER, references=references)).new
    scores, numbers = (torch.stack(column) for column in zip(*bests, strict=True))
    return numbers.gather(0, scores.argmax(0, keepdim=True))[0].tolist(), scan_ms


def _picture(number: int) -> schemas.Picture:
    """Two pixels that stand in for a slice, of which a million would fill 128 GiB."""
    return schemas.Picture(rows=1, columns=2, content=number.to_bytes(4))


def _nearest(retrieval: Retrieval, query: Tensor) -> list[str]:
    """As the denoiser asks: with the picture, and without one subject."""
    search = schemas.Search(
        embedder=EMBEDDER, vectors=[query.numpy().tobytes()], not_subject="0", with_pictures=True
    )
    return [hit.id for hit in retrieval.search(search).hits[0]]
