#!/usr/bin/env python3
# Written by `parlatory wrap --shim`. Run that again to change it.
"""Runs an evaluator and its program in separate jails.

ShinkaEvolve takes this file as `python_executable` or as `eval_program_path`, and OpenEvolve as its
evaluator. It can be copied anywhere.
"""

from __future__ import annotations

import base64
import functools
import json
import math
import os
import selectors
import subprocess
import symtable
import sys
import tempfile
import time
from pathlib import Path
from types import FrameType
from typing import Any

SETTINGS: dict[str, Any] = {}
_SCORE = "combined_score"
_WALL_CLOCK = "--wall-clock-seconds"
_STOPPED = "stopped, since OpenEvolve's timeout has nearly passed"
# OpenEvolve loads this file again for each cascade, so the idle pools are kept elsewhere.
_POOLS: dict[object, list[subprocess.Popen[bytes]]] = vars(sys).setdefault("_parlatory_pools", {})


def _command(*words: str, flags: list[str] | None = None) -> list[str]:
    start = [SETTINGS["parlatory"], "wrap", SETTINGS["evaluator"], *(flags or SETTINGS["flags"])]
    return [*start, *words, *([] if "--" in words else ["--"]), *SETTINGS["arguments"]]


def _openevolves_timeout() -> float | None:
    """OpenEvolve's evaluator loads this file, and so is among the callers."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "openevolve.evaluator":
            config = getattr(frame.f_locals.get("self"), "config", None)
            if isinstance(timeout := getattr(config, "timeout", None), int | float):
                return timeout
        frame = frame.f_back
    return None


_TIMEOUT = _openevolves_timeout()


def _limited_flags() -> tuple[list[str], float | None]:
    """The flags, with a wall clock that ends before OpenEvolve gives up, and a time to kill at."""
    flags = list(SETTINGS["flags"])
    if _TIMEOUT is None:
        return flags, None
    margin = min(max(_TIMEOUT / 20, 1), 10, _TIMEOUT / 2)
    seconds = max(int(_TIMEOUT - margin), 1)
    if _WALL_CLOCK in flags:
        at = flags.index(_WALL_CLOCK)
        seconds = min(seconds, int(flags[at + 1]))
        del flags[at : at + 2]
    # On a busy host, the wall clock runs slower than OpenEvolve's.
    return [*flags, _WALL_CLOCK, str(seconds)], _TIMEOUT - margin / 4


def _source(path: str) -> str:
    """Lines end as they do in Shinka's copy of the file."""
    return Path(path).read_text("utf-8-sig", "replace")


def _main(words: list[str]) -> None:
    # In the place of Python, the first word is the evaluator or Shinka's copy of it.
    if words and not words[0].startswith("-"):
        named, ours = words.pop(0), SETTINGS["evaluator"]
        if _source(named) not in (_source(ours), _source(__file__)):
            sys.exit(f"error: {__file__} was written for {ours}, and {named} differs from that")
    # Not a child: Shinka kills only the process that it started.
    os.execv(SETTINGS["parlatory"], _command(*words))


def _run(function: str, program_path: str, /, **keywords: object) -> Any:
    """Never raises for a failure, which OpenEvolve would retry and then score as 0."""
    with tempfile.TemporaryDirectory() as directory:
        words = ["--program_path", program_path, "--results_dir", directory]
        words += ["--evaluator-keywords", json.dumps(keywords)] if keywords else []
        words += ["--evaluator-function", function]
        flags, deadline = _limited_flags()
        try:
            printed = _in_pool(_command(*words, flags=flags), deadline)
            metrics, artifacts = _results(Path(directory))
            # OpenEvolve's log would show only the score.
            if metrics.get(_SCORE) == SETTINGS["worst_score"] and printed:
                print("parlatory:", printed, file=sys.stderr)
        except OSError as error:
            print(f"error: parlatory gave no result: {error}", file=sys.stderr)
            metrics, artifacts = {_SCORE: SETTINGS["worst_score"]}, {}
    if not artifacts:
        return metrics
    from openevolve.evaluation_result import EvaluationResult  # type: ignore[import-not-found]

    return EvaluationResult(metrics, artifacts)


def _in_pool(command: list[str], seconds: float | None) -> str:
    """Runs `command` in a resident parlatory, which ends with this process, and gives its line.

    One that is killed has left the worst score, and takes its jails with it.
    """
    flags = SETTINGS["flags"]
    start = [command[0], "serve", "--jobs", "1", "--no-warm-up"]
    for at, flag in enumerate(flags):
        if flag in ("--store", "--policy", "--python", "--cold"):
            start += flags[at : at + 1 + (flag != "--cold")]
    # A pool keeps the directory and the variables that it was started with.
    idle = _POOLS.setdefault((os.getpid(), os.getcwd(), *start, *sorted(os.environ.items())), [])
    try:
        pool = idle.pop()
    except IndexError:
        pool = None
    if pool is None or pool.poll() is not None:
        pool = subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert pool.stdin and pool.stdout
    answer, received = None, b""
    try:
        request = {"id": 0, "method": "command", "params": command[1:]}
        pool.stdin.write(json.dumps(request).encode() + b"\n")
        deadline = None if seconds is None else time.monotonic() + seconds
        while not (received.endswith(b"\n") and b'{"id":' in received):
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            with selectors.DefaultSelector() as selector:
                selector.register(pool.stdout, selectors.EVENT_READ)
                if not selector.select(left):
                    return _STOPPED
            if not (chunk := pool.stdout.read(1 << 16)):
                return ""
            received += chunk
        answer = json.loads(received.splitlines()[-1])
    finally:
        if answer is None:
            with pool:
                pool.kill()
    idle.append(pool)
    return str(answer["error"]["message"] if "error" in answer else answer["result"]["summary"])


def _results(directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    metrics, artifacts = json.loads((directory / "metrics.json").read_bytes()), {}
    if (file := directory / "artifacts.json").exists():
        for name, form in json.loads(file.read_bytes()).items():
            artifacts[name] = form["value"] if "value" in form else base64.b64decode(form["base64"])
    if not json.loads((directory / "correct.json").read_bytes())["correct"]:
        artifacts["failure"] = metrics.pop("text_feedback")
    # OpenEvolve takes its own mean, over all stages and without its feature dimensions.
    lowest = math.nextafter(SETTINGS["worst_score"], math.inf)
    if metrics.pop("combined_score_is_mean", False) and metrics[_SCORE] > lowest:
        del metrics[_SCORE]
    return metrics, artifacts


def evaluate(program_path: str, **keywords: object) -> Any:
    """The keywords are OpenEvolve's `evaluator_args`."""
    return _run(SETTINGS["function"], program_path, **keywords)


def __getattr__(name: str) -> Any:
    """The stages that the evaluator has, and no others. It is read for that, but not run."""
    if name in ("evaluate_stage1", "evaluate_stage2", "evaluate_stage3"):
        path = SETTINGS["evaluator"]
        if name in symtable.symtable(_source(path), path, "exec").get_identifiers():
            return functools.partial(_run, name)
    raise AttributeError(name)


if __name__ == "__main__":
    try:
        _main(sys.argv[1:])
    except OSError as error:
        sys.exit(f"error: {error}; if that has moved, write the shim again")
