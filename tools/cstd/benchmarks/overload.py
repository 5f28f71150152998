"""The service under ten times the requests that it can serve."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx

from cstd.benchmarks.bench import Bench
from cstd.benchmarks.figures import Figure, spread, typical
from cstd.benchmarks.memory import watching
from cstd_shared.problems import bearer

OVERLOAD, SECONDS, PROBE_EVERY = 10, 12, 10


def under_overload(bench: Bench) -> Iterator[Figure]:
    files = bench.scans.single_files(16)
    gap = typical(bench.client.denoise, files) / 1000 / OVERLOAD
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    http = httpx.Client(
        base_url=bench.service.url, headers=bearer(bench.key), timeout=60, trust_env=False
    )

    def call(method: str, path: str, content: bytes = b"") -> None:
        began = time.perf_counter()
        status = http.request(method, path, content=content).status_code
        times[method, status].append(1000 * (time.perf_counter() - began))

    with http, watching(bench.service) as resident, ThreadPoolExecutor(64) as callers:
        start, calls = time.perf_counter(), []
        for n in range(int(SECONDS / gap)):
            time.sleep(max(start + n * gap - time.perf_counter(), 0))
            calls.append(callers.submit(call, "POST", "/v1/denoise", files[n % len(files)]))
            if n % PROBE_EVERY == 0:
                calls.append(callers.submit(call, "GET", "/healthz"))
        for finished in calls:
            finished.result()
    served, refused = len(times["POST", 200]), len(times["POST", 503])
    half = len(resident) // 2
    yield Figure("Overload: requests offered", int(SECONDS / gap) / SECONDS, "a second")
    yield Figure("Overload: served", served, "requests")
    yield Figure("Overload: answered 503", refused, "requests")
    yield Figure("Overload: answered otherwise", int(SECONDS / gap) - served - refused, "requests")
    for what, key in (("a 503", ("POST", 503)), ("a probe", ("GET", 200))):
        yield from spread(f"Overload: {what}", times[key]) if times[key] else []
    yield Figure("Overload: memory, first half", max(resident[:half]), "MiB")
    yield Figure("Overload: memory, second half", max(resident[half:]), "MiB")
