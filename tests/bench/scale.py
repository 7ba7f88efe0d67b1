"""Work at a usual size and at ten times that: time may grow tenfold, and memory may not."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import wire
from measure import duration
from workbench import ECHO, Timed, Workbench

# Allowances for the noise of a single measurement.
_TIME_GROWTH, _MEMORY_GROWTH_MIB = 12.5, 8

_Pair = tuple[str, Timed, Timed]


def measure(bench: Workbench) -> bool:
    """Prints the table, and says whether every row holds."""
    print(f"\n{'at a tenth, and in full':44}{'time':26}{'growth':10}supervisor's peak")
    met = []
    for work, small, large in (*_runs(bench), *_store(bench)):
        growth = large.seconds / small.seconds
        before, after = (timed.peak_bytes / (1 << 20) for timed in (small, large))
        met.append(growth <= _TIME_GROWTH and after - before <= _MEMORY_GROWTH_MIB)
        times = f"{duration(small.seconds)}, {duration(large.seconds)}"
        memory = f"{before:.1f}, {after:.1f} MiB{'' if met[-1] else '  MISSED'}"
        print(f"{work:44}{times:26}{f'{growth:.1f}x':10}{memory}", flush=True)
    return all(met)


def _runs(bench: Workbench) -> Iterator[_Pair]:
    def run(*arguments: object) -> Timed:
        return bench("run", *arguments, store=bench.fresh(), watch=True)

    def calls(count: int) -> Timed:
        return run(bench.task(echo="small", count=count), bench.program())

    def resets(count: int) -> Timed:
        return run(bench.task(count), bench.program(f"import numpy\n{ECHO}"))

    def executions(count: int) -> Timed:
        return run(bench.task(wire="executions", count=count), bench.program("print(input())"))

    def arrays(count: int) -> Timed:
        return run(bench.task(wire="arrays", count=count), bench.program(wire.ARRAYS))

    def programs(count: int) -> Timed:
        return run(bench.task(), *(bench.program() for _ in range(count)))

    yield "100,000 calls", calls(10_000), calls(100_000)
    yield "2,000 executions", executions(200), executions(2000)
    yield "200 arrays of 4 MB", arrays(20), arrays(200)
    yield "2,000 resets", resets(200), resets(2000)
    yield "500 programs", programs(50), programs(500)


def _store(bench: Workbench) -> Iterator[_Pair]:
    task, command = bench.task(), partial(bench, store=bench.fresh(), watch=True)

    def reading(*arguments: object) -> Timed:
        # The host may have dropped the older runs from its page cache.
        command(*arguments)
        return command(*arguments)

    def grow_and_use(thousands: int) -> dict[str, Timed]:
        for _ in range(thousands):
            batch = command("run", task, *(bench.program() for _ in range(1000)))
        return {
            "its last 1,000 runs": batch,
            "one more run": command("run", task, bench.program()),
            "run --resume": command("run", task, bench.program(), "--resume"),
            "rank": reading("rank", task),
            "audit list": reading("audit", "list"),
            "audit verify": reading("audit", "verify"),
        }

    small, large = grow_and_use(1), grow_and_use(9)
    for work in small:
        yield f"a store of 10,000 runs: {work}", small[work], large[work]
