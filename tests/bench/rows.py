"""The rows that go through the binary, with all layers on and the transcript written."""

from __future__ import annotations

import importlib.util
import json
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import baselines
from measure import Row
from workbench import ECHO, Workbench

_BURN = "def handle(request):\n    return sum(n * n % 7 for n in range(2_000_000))\n"
_TRANSFORM = """import numpy as np
def transform_point(x, parameters):
    return np.concatenate([x, np.sin({} * x)])
"""


def resets(bench: Workbench) -> Iterator[Row]:
    def row(work: str, library: str, faster: int, think: float, rounds: int) -> Row:
        task, program = bench.task(21, think=think), bench.program(f"import {library}\n{ECHO}")
        ours = partial(bench.inner_seconds, task, program)
        baseline = partial(baselines.bubblewrap, bench.python, library)
        return Row(work, ours, "bubblewrap", baseline, 1 / faster, rounds)

    yield row("reset and a call, numpy, back to back", "numpy", 10, 0, 9)
    program = f"import numpy\n{ECHO}"
    ours, theirs = (
        partial(it.inner_seconds, it.task(21), it.program(program))
        for it in (bench, bench.released())
    )
    yield Row("the same", ours, "the last release", theirs, 1 / 1.4)
    yield row("the same, with 50 ms of work between", "numpy", 30, 0.05, 5)
    if importlib.util.find_spec("torch"):
        yield row("reset and a call, torch, back to back", "torch", 50, 0, 3)
    else:
        print("reset and a call, torch: skipped, since torch is not installed")


def echoes(bench: Workbench) -> Iterator[Row]:
    def row(work: str, kind: str, count: int, target: float | None, rounds: int) -> Row:
        ours = partial(bench.inner_seconds, bench.task(echo=kind, count=count), bench.program())
        baseline = partial(baselines.plain_echo, bench.python, kind, count)
        return Row(work, ours, "two plain Pythons", baseline, target, rounds)

    yield row("echo of 100 B, 3,000 times", "small", 3000, 1.8, 9)
    yield row("echo of 1 MiB of text, 8 times", "text", 8, 1.3, 9)
    yield row("echo of 1 MiB of floats, 8 times", "floats", 8, 0.4, 3)
    yield row("sustained: 100 B, 50,000 times", "small", 50_000, None, 3)
    yield row("sustained: 1 MiB of text, 200 times", "text", 200, None, 3)


def runs(bench: Workbench) -> Iterator[Row]:
    task = bench.task()

    def whole() -> float:
        return bench("run", task, bench.program()).seconds

    def batch(jobs: int) -> float:
        return bench("run", task, *(bench.program(_BURN) for _ in range(8)), "--jobs", jobs).seconds

    def each_of_100(bench: Workbench, task: Path) -> float:
        return bench("run", task, *(bench.program() for _ in range(100)), "--jobs", 1).seconds / 100

    yield Row("a whole run of a one-call task", whole, "T0", partial(_t0, bench), 1.5)
    ours, theirs = (partial(each_of_100, it, task) for it in (bench, bench.released()))
    yield Row("the same, each of 100, --jobs 1", ours, "the last release", theirs, 1 / 3, 3)
    yield Row(
        "8 busy programs, --jobs 2", partial(batch, 2), "--jobs 1", partial(batch, 1), 1 / 1.7, 3
    )


def kernels(bench: Workbench) -> Iterator[Row]:
    def new_bundle() -> Path:
        path = bench.fresh(".json")
        source = _TRANSFORM.format(1 + int(path.stem) / 100)
        bundle = {"name": f"k{path.stem}", "contract": "input_transform", "source": source}
        path.write_text(json.dumps(bundle))
        return path

    def each(benchmark: str, count: int) -> float:
        bundles = (new_bundle() for _ in range(count))
        return (
            bench("kernel", "score", *bundles, "--benchmark", benchmark, "--jobs", 1).seconds
            / count
        )

    t0 = partial(_t0, bench)
    yield Row("kernel score, one bundle on bbo", partial(each, "bbo", 1), "T0", t0, 3.5)
    yield Row("the same, each of 50, --jobs 1", partial(each, "bbo", 50), "T0", t0, 1, 2)
    yield Row("one bundle on greenhouse", partial(each, "greenhouse", 1), "T0", t0, 6, 5)


def _t0(bench: Workbench) -> float:
    return statistics.median(baselines.t0(bench.python) for _ in range(3))
