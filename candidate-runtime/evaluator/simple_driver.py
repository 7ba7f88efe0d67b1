"""Calls a simple task's `evaluate`, and writes the result files of a task with a contract."""

from __future__ import annotations

import importlib.util
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import candidate_proxy
import wrap_notes as notes
from simple_candidate import Candidate, Fault

_EVALUATOR = Path("/task/evaluate.py")
_RESULTS = Path("/results")
_HIDDEN = Path("/run-files/.hidden")
_SCORE, _CORRECT = "combined_score", "correct"


def main(data: str, *flags: str) -> None:
    os.mkdir(notes.DIRECTORY)
    placeholders = None
    if _HIDDEN.exists():
        from simple_hidden import Placeholders

        placeholders = Placeholders(_HIDDEN)
    try:
        _evaluate(data, flags)
    finally:
        # The evaluator may have caught the exception. A simple task has no --one-jail.
        if why := (placeholders and placeholders.why_stop()) or notes.read("stop"):
            sys.exit(why.removesuffix(f". {notes.ONE_JAIL}"))


def _evaluate(data: str, flags: tuple[str, ...]) -> None:
    sys.path[:] = [str(_EVALUATOR.parent), *sys.path[1:], sys.path[0]]
    sys.argv[:] = [str(_EVALUATOR)]
    spec = importlib.util.spec_from_file_location("evaluate", _EVALUATOR)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, "evaluate", None)
    code = getattr(function, "__code__", None)
    if not callable(function) or (code and code.co_varnames[: code.co_argcount][1:] == ()):
        # One that takes any number of arguments has the flag CO_VARARGS.
        if not (code and code.co_flags & 4):
            sys.exit(
                "evaluate.py must define evaluate(candidate, data). For an evaluator that takes "
                "a program's path, use `parlatory wrap`"
            )
    candidate = Candidate("--allow-non-finite" in flags, "--allow-in-place" in flags)
    result = module.evaluate(candidate, Path(data))
    given = dict(result) if isinstance(result, Mapping) else {_SCORE: result}
    correct = bool(given.pop(_CORRECT, True))
    _write("metrics.json", _metrics(given))
    _write("correct.json", {_CORRECT: correct})
    if "AGENTIC_TASK_QUALIFICATION" in os.environ:
        _write("qualification.json", {"schema_version": 1, "feasible": correct})
    # A run must have a call, although an evaluator may judge a program by its source alone.
    if not candidate_proxy._calls and not os.path.exists("/dev/shm/.episode"):
        with suppress(Fault):
            candidate.execute(timeout=0.001)


def _metrics(given: dict[Any, Any]) -> dict[str, float]:
    """What is not a finite number goes to the log."""
    metrics = {}
    for name, value in given.items():
        if (number := _number(value)) is None:
            print(f"{name}: {value}")
        else:
            metrics[re.sub(r"[^\w.:/|-]", "_", str(name), flags=re.ASCII)[:160]] = number
    if _SCORE not in metrics:
        found = f"is {type(given[_SCORE]).__name__}" if _SCORE in given else "is missing"
        found = "is not finite" if isinstance(given.get(_SCORE), float) else found
        sys.exit(
            f"evaluate must return a finite number, or a dict with one as {_SCORE}; it {found}"
        )
    return {_SCORE: metrics[_SCORE], **metrics}


def _number(value: Any) -> float | None:
    try:
        if not isinstance(value, str | bytes) and math.isfinite(number := float(value)):
            return value if type(value) is int and abs(value) < 1 << 53 else number
    except (TypeError, ValueError, OverflowError):
        pass
    return None


def _write(name: str, value: object) -> None:
    (_RESULTS / name).write_text(json.dumps(value, indent=2) + "\n")
