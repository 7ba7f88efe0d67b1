"""Makes `report.json` of what a wrapped evaluator has left.

Its `failure` goes to a model, so it quotes nothing that the evaluator holds.
"""

from __future__ import annotations

import base64
import errno
import json
import math
import numbers
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import wrap_lost
import wrap_notes as notes

RESULTS = Path("/results")
# The one directory that a run's results may have.
OUT = RESULTS / "analysis"
SCORE = "combined_score"
IS_MEAN = "combined_score_is_mean"
_FILES, _RAISED = ("file", "module"), ("program_file", "program_module")


def save(result: object) -> bool:
    """Leaves what a function has returned as a script would. False if it has no metrics."""
    is_bare = isinstance(result, dict)
    metrics = result if is_bare else getattr(result, "metrics", None)
    artifacts = {} if is_bare else getattr(result, "artifacts", {})
    if not isinstance(metrics, dict):
        return False
    if SCORE not in metrics:
        metrics = {**metrics, SCORE: _mean(metrics), IS_MEAN: True}
    _write(OUT / "metrics.json", metrics)
    if artifacts:
        _write(OUT / "artifacts.json", {key: _artifact(it) for key, it in artifacts.items()})
        notes.mark("artifacts")
    return True


def describe(error: Exception) -> str:
    """Adds what an evaluator most often misses in a jail. The system's words name no file."""
    name = next(it for it in type(error).__mro__ if it.__module__ != "candidate").__name__
    if notes.read("raised") is None and isinstance(error, ModuleNotFoundError):
        return f"raised {name} ({error.name})"
    if notes.read("raised") is None and isinstance(error, OSError):
        if error.errno in errno.errorcode:
            return f"raised {name} ({os.strerror(error.errno or 0)})"
    return f"raised {name}"


def write(status: int, function: str | None) -> None:
    metrics, is_function = _read("metrics.json"), function is not None
    is_inexact = _check_timings(function, IS_MEAN in (metrics or {}))
    if is_function and metrics is not None:
        # How OpenEvolve's evaluators say that they have caught an exception.
        error = metrics.get("error")
        failed = isinstance(error, str) and error != "" and metrics.get(SCORE) == 0
        verdict = {"correct": not failed, "error": error}
    else:
        verdict = _read("correct.json") or {}

    blame, failure, cause = None, None, notes.read("raised")
    if fault := notes.read("fault"):
        blame, failure, cause = "candidate", fault, None
    elif stop := notes.read("stop"):
        blame, failure, cause = "evaluator", stop, None
    elif metrics is None:
        blame = "candidate" if cause else "evaluator"
        failure = f"the evaluator {notes.read('died') or _fate(status)}"
    elif "correct" not in verdict:
        blame, failure = "evaluator", "the evaluator left no valid correct.json"
    elif not verdict["correct"]:
        failure = "the evaluator rejected the program"
    elif not isinstance(metrics.get(SCORE), int | float):
        failure = f"the evaluator's {SCORE} is not a finite number"
    else:
        metrics[SCORE] = float(metrics[SCORE])
    error = verdict.get("error")
    missing = [json.loads(it) for it in notes.lines("missing")]
    # The feedback may name only the first, so those for which the program raised come first.
    sought = sorted(map(json.loads, notes.lines("sought")), key=lambda it: it[0] not in _RAISED)
    report = {
        "metrics": metrics or {},
        "failure": f"{failure}; {cause}" if failure and cause else failure,
        "blame": blame,
        "error": error if isinstance(error, str) else None,
        # A file that it has made since was not one that it lacked.
        "missing": [it for it in missing if it[0] not in _FILES or not os.path.lexists(it[1])],
        "sought": [["remade_file", it[1]] if _is_remade(*it) else it for it in sought],
        "warnings": list(dict.fromkeys(notes.lines("warnings"))),
        "has_artifacts": notes.is_marked("artifacts"),
        "lost": wrap_lost.names(),
        "observed": {
            "mean": is_function and IS_MEAN in (metrics or {}),
            "changed": notes.is_marked("changed"),
            "seeded": notes.is_marked("seeded"),
            "timed": notes.is_marked("timed"),
            "inexact": is_inexact,
        },
    }
    _write(RESULTS / "report.json", report)


def _is_remade(kind: str, path: str) -> bool:
    """Whether the program made it in a later call than the one in which it looked."""
    name = path.removeprefix(f"{notes.SETTINGS['working_directory']}/")
    return kind == "optional_file" and name in notes.lines("made")


def _check_timings(function: str | None, is_mean: bool) -> bool:
    """Whether any was inexact, and is only reported."""
    if notes.SETTINGS["ignore_meters"] or not (lines := notes.lines("inexact")):
        return False
    last = {(pid, tuple(a), tuple(b)): rest for pid, a, b, *rest in map(json.loads, lines)}
    intervals = [(*key[1:], *rest) for key, rest in last.items() if rest[0]]
    is_whole = notes.size("inexact") == sum(map(len, lines)) + len(lines)
    if is_whole and not intervals:
        return False
    from wrap_flow import Flow
    from wrap_flow_values import Unknown

    why = "the score may depend on timing calls whose time is largely that of passing them between"
    why += " the jails"
    advice = "give each call more work, and time it in the process that makes it"
    if is_slowed := notes.is_marked("slowed"):
        why = "the score may depend on a timing, and the program slowed the evaluator's arithmetic"
        advice = "it must undo its change to a library's precision before it returns"
    try:
        flow = Flow(notes.SETTINGS["evaluator"], intervals)
        if is_whole and not flow.reaches_score(function, notes.SETTINGS["keywords"], is_mean):
            return flow.is_measured and not is_slowed
    except Unknown as error:
        why += f" (the timing cannot be followed through {error})"
    with suppress(TypeError):
        __import__("wrap_meters").stop(f"{why}; {advice}")
    return False


def _artifact(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return {"value": value}


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, default=_plain, ensure_ascii=False), "utf-8", "replace")


def _plain(value: Any) -> object:
    """What JSON can hold of a fraction, a decimal, or a library's scalar or array."""
    if type(value).__name__ == "Decimal" or isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value.tolist() if hasattr(type(value), "tolist") else repr(value)


def _read(name: str) -> dict[str, Any] | None:
    """The object in one of the evaluator's files, with None for each number that is not finite."""

    def real(text: str) -> float | None:
        return float(text) if math.isfinite(float(text)) else None

    def whole(text: str) -> int | None:
        return None if real(text) is None else int(text)

    try:
        content = (OUT / name).read_bytes()
        value = json.loads(content, parse_float=real, parse_constant=real, parse_int=whole)
    except (OSError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def _fate(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status}"
    return f"exited with status {status}, and left no valid metrics.json"


def _mean(metrics: dict[str, Any]) -> float:
    """OpenEvolve's fitness, but NaN is not passed over."""
    values = [it for it in metrics.values() if isinstance(it, numbers.Real)]
    scores = [float(it) for it in values if not isinstance(it, bool)]
    return sum(scores) / len(scores) if scores else math.nan
