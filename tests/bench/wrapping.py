"""One wrapped evaluation, as a command and through a resident pool."""

from __future__ import annotations

import runpy
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import Row, duration
from workbench import Workbench

_EVALUATOR = """import importlib.util
import numpy as np
{}

def evaluate(path):
    spec = importlib.util.spec_from_file_location("program", path)
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    return {{"combined_score": float(np.sum(program.solve(np.arange(100.0))))}}
"""
_PROGRAM = "import numpy as np\n{}\ndef solve(x):\n    return np.minimum(x, 1)\n"
_SCIPY = "from scipy import optimize"
_SCORE = 99
_MAX_EXTRA_SECONDS = 0.030


def _evaluator(bench: Workbench, imports: str) -> Path:
    (folder := bench.fresh()).mkdir()
    (folder / "evaluate.py").write_text(_EVALUATOR.format(imports))
    return folder / "evaluate.py"


def _command(bench: Workbench, evaluator: Path) -> float:
    program = bench.program(_PROGRAM.format(""))
    timed = bench("wrap", evaluator, "--program_path", program, "--results_dir", bench.fresh())
    assert timed.records()[0]["metrics"]["combined_score"] == _SCORE
    return timed.seconds


def rows(bench: Workbench) -> Iterator[Row]:
    ours, theirs = (partial(_command, it, _evaluator(it, "")) for it in (bench, bench.released()))
    yield Row("one wrap command, numpy on both sides", ours, "the last release", theirs, 1 / 1.5)

    evaluator = _evaluator(bench, _SCIPY)
    evaluate = runpy.run_path(str(evaluator))["evaluate"]
    with bench.pool(1) as pool:
        times: dict[bool, list[float]] = {True: [], False: []}

        def side(is_jailed: bool) -> float:
            program = bench.program(_PROGRAM.format(_SCIPY))
            time.sleep(0.05)
            began = time.perf_counter()
            if is_jailed:
                assert pool.wrap(evaluator, program).score == _SCORE
            else:
                assert evaluate(str(program))["combined_score"] == _SCORE
            times[is_jailed].append(time.perf_counter() - began)
            return times[is_jailed][-1]

        def check() -> tuple[str, bool]:
            extra = statistics.median(times[True]) - statistics.median(times[False])
            said = f"{duration(extra)} more; the target is {duration(_MAX_EXTRA_SECONDS)}"
            return said, extra <= _MAX_EXTRA_SECONDS

        jailed, native = partial(side, True), partial(side, False)
        yield Row("one Pool.wrap when idle, with scipy", jailed, "native", native, None, 30, check)
