"""Runs a wrapped evaluator in a child process, then reports what it left, whatever became of it.

    python wrap_driver.py STAND_IN

The report's `failure` goes to a model, so it quotes nothing that the evaluator holds.
"""

from __future__ import annotations

import base64
import errno
import importlib.util
import json
import math
import numbers
import os
import re
import runpy
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import Any, get_args

import candidate_proxy
import wrap_notes as notes
from wrap_notes import RESULTS, SETTINGS

EVALUATOR = Path(SETTINGS["evaluator"])
# The one directory that a run's results may have.
OUT = RESULTS / "analysis"
SCORE = "combined_score"
IS_MEAN = "combined_score_is_mean"
# These open a module's file to run it, or to quote a line in a message.
_LOADERS = ("importlib.", "_frozen_importlib", "zipimport", "runpy", "pkgutil")
_QUOTERS = ("traceback", "warnings", "_py_warnings")


def main(stand_in: str) -> None:
    candidate_proxy.handle({"op": "reset", "seed": 0, "shared": SETTINGS["shared"]})
    OUT.mkdir()
    function = SETTINGS["function"] or _default_function()
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        _write(RESULTS / "report.json", _report(status, is_function=function is not None))
        for note in get_args(notes.Note):
            notes.erase(note)
        return
    # Its own folder comes first, as it would, and ours last.
    sys.path[:] = [str(EVALUATOR.parent), *sys.path[1:], sys.path[0]]
    start = SETTINGS["working_directory"]
    os.chdir(start if os.path.isdir(start) else EVALUATOR.parent)
    _watch(stand_in)
    try:
        if function is None:
            sys.argv[1:] = ["--program_path", stand_in, "--results_dir", str(OUT)]
            sys.argv += SETTINGS["arguments"]
            runpy.run_path(str(EVALUATOR), run_name="__main__")
        else:
            sys.argv[:] = [str(EVALUATOR), *SETTINGS["arguments"]]
            _call(function, stand_in)
    except Exception as error:
        traceback.print_exc()
        is_own = notes.read("raised") is None
        notes.write("died", f"raised {type(error).__name__}{_hint(error) if is_own else ''}")
        os._exit(1)


def _hint(error: Exception) -> str:
    """What an evaluator most often misses in a jail. The system's words name no file."""
    if isinstance(error, ModuleNotFoundError):
        return f" ({error.name})"
    if isinstance(error, OSError) and error.errno in errno.errorcode:
        return f" ({os.strerror(error.errno or 0)})"
    return ""


def _default_function() -> str | None:
    """A script may have a function `evaluate` too, but then it speaks of its results directory."""
    source = EVALUATOR.read_text("utf-8-sig", "replace")
    binds = r"^(def evaluate\b|evaluate\s*[:=]|from \S+ import ([^\n(]*|\([^)]*)\bevaluate\b)"
    is_script = r"--results[_-]dir|^def (evaluate|main)\([^)]*\bresults_dir\b"
    if re.search(binds, source, re.MULTILINE) and not re.search(is_script, source, re.MULTILINE):
        return "evaluate"
    return None


def _watch(stand_in: str) -> None:
    """Notes if the evaluator reads the stand-in, in this process or a fork of it."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or str(arguments[0]) != stand_in:
            return
        frame: FrameType | None = sys._getframe().f_back
        while frame and frame.f_globals.get("__name__") in ("tokenize", "linecache"):
            frame = frame.f_back
        if frame and not str(frame.f_globals.get("__name__")).startswith(_LOADERS + _QUOTERS):
            notes.write("read")

    sys.addaudithook(hook)


def _call(function: str, stand_in: str) -> None:
    """Does what OpenEvolve does, and leaves the files that a script would."""
    spec = importlib.util.spec_from_file_location("evaluation_module", EVALUATOR)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, function):
        notes.write("died", f"has no function {function}")
        os._exit(1)
    result = getattr(module, function)(stand_in)
    is_bare = isinstance(result, dict)
    metrics = result if is_bare else getattr(result, "metrics", None)
    artifacts = {} if is_bare else getattr(result, "artifacts", {})
    if not isinstance(metrics, dict):
        notes.write("died", f"returned {type(result).__name__}, and no metrics")
        os._exit(1)
    if SCORE not in metrics:
        metrics = {**metrics, SCORE: _mean(metrics), IS_MEAN: True}
    _write(OUT / "metrics.json", metrics)
    if artifacts:
        _write(OUT / "artifacts.json", {key: _artifact(it) for key, it in artifacts.items()})
    # A thread that it has given up on may still wait for the program.
    os._exit(0)


def _artifact(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return {"value": value}


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, default=_plain, ensure_ascii=False), "utf-8", "replace")


def _plain(value: Any) -> object:
    """What JSON can hold of a fraction, or of numpy's or torch's scalar or array."""
    if isinstance(value, numbers.Real):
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


def _report(status: int, is_function: bool) -> dict[str, object]:
    metrics, warnings = _read("metrics.json"), _warnings()
    if is_function and metrics is not None:
        if IS_MEAN in metrics:
            warnings.append(f"the evaluator gave no {SCORE}, so it is the mean of the metrics")
        # How OpenEvolve's evaluators say that they have caught an exception.
        error = metrics.get("error")
        failed = isinstance(error, str) and error != "" and metrics.get(SCORE) == 0
        verdict = {"correct": not failed, "error": error}
    else:
        verdict = _read("correct.json") or {}

    blame, failure, cause = None, None, notes.read("raised") or notes.read("refused")
    if fault := notes.read("fault"):
        blame, failure, cause = "candidate", fault, None
    elif metrics is None:
        blame = "candidate" if notes.read("raised") else "evaluator"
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
    return {
        "metrics": metrics or {},
        "failure": f"{failure}; {cause}" if failure and cause else failure,
        "blame": blame,
        "error": error if isinstance(error, str) else None,
        "warnings": warnings,
    }


def _fate(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status}"
    return f"exited with status {status}, and left no valid metrics.json"


def _mean(metrics: dict[str, Any]) -> float:
    """OpenEvolve's fitness, but NaN is not passed over."""
    values = [it for it in metrics.values() if isinstance(it, numbers.Real)]
    scores = [float(it) for it in values if not isinstance(it, bool)]
    return sum(scores) / len(scores) if scores else math.nan


def _warnings() -> list[str]:
    warnings = [refused] if (refused := notes.read("refused")) else []
    if notes.read("read") is not None:
        warnings.append(
            "the evaluator read the program as text, and got the stand-in's. Running that text "
            "works, but a check of the source or of its length does not"
        )
    return warnings


if __name__ == "__main__":
    main(sys.argv[1])
