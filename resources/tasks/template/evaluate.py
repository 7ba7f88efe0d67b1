"""Scores a program on one plane. task.md gives the requests and the score."""

import argparse
import atexit
import contextlib
import csv
import json
import math
import os
import random
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

PLANE = "search"
TASK = Path(__file__).resolve().parent
PROXY = "/broker-code/candidate_proxy.py"
SMOKE = os.environ.get("AGENTIC_TASK_DRAFT_SMOKE") == "1"
QUALIFICATION = os.environ.get("AGENTIC_TASK_QUALIFICATION") == "1"

# task.md declares each of these to whoever writes a program.
WEIGHTS = {"mean_skill": 0.8, "worst_point_skill": 0.2}
WORST = 0.0
CALL_SECONDS = 5
CHUNK_ROWS = 64
HELD_OUT = 0.25

Handle = Callable[..., Any]
Rows = list[tuple[float, float]]


def predict(handle: Handle, seed: int, known: Rows, x: list[float]) -> list[float]:
    """One episode. Its reset starts a new process, so nothing carries over from the last."""
    handle({"op": "reset", "seed": seed})
    # A call holds at most 64 MiB, so data travel in chunks. Each counts towards the call ceiling.
    for start in range(0, len(known), CHUNK_ROWS):
        chunk = known[start : start + CHUNK_ROWS]
        handle({"op": "observe", "points": chunk}, timeout_seconds=CALL_SECONDS)
    y = handle({"op": "predict", "x": x}, timeout_seconds=CALL_SECONDS)
    # A reply can be any JSON.
    if not isinstance(y, list) or len(y) != len(x):
        raise ValueError(f"the reply must be a list of {len(x)} numbers")
    if not all(type(value) in (int, float) and abs(value) < 1e12 for value in y):
        raise ValueError("each prediction must be a number smaller than 1e12")
    return y


def play(handle: Handle, seed: int, rows: Rows) -> dict[str, float]:
    rows = random.Random(seed).sample(rows, len(rows))
    cut = math.ceil(HELD_OUT * len(rows))
    held_out, known = rows[:cut], rows[cut:]
    try:
        guesses = predict(handle, seed, known, [x for x, _ in held_out])
    except (RuntimeError, TimeoutError, ValueError) as error:
        # The episode stays in the mean, or it would pay to fail on the hard ones.
        print(f"seed {seed} failed: {str(error)[:200]!r}")
        return {**dict.fromkeys(WEIGHTS, WORST), "failure_rate": 1}
    level = fmean(y for _, y in known)
    naive = [abs(level - y) for _, y in held_out]
    errors = [abs(guess - y) for guess, (_, y) in zip(guesses, held_out, strict=True)]
    return {
        "mean_skill": max(WORST, 1 - sum(errors) / sum(naive)),
        "worst_point_skill": max(WORST, 1 - max(errors) / max(naive)),
        "failure_rate": 0,
    }


def evaluate(handle: Handle) -> dict[str, object]:
    """The content of each result file."""
    protocol = json.loads((TASK / "task_contract.json").read_bytes())["protocol"]
    seeds = protocol.get(f"{PLANE}_reset_sequence", protocol[f"{PLANE}_seeds"])
    if SMOKE:
        seeds = protocol.get(f"{PLANE}_smoke_reset_sequence", seeds[:1])
    with (TASK / "resources" / PLANE / "points.csv").open(encoding="utf-8-sig") as file:
        table = csv.DictReader(file, skipinitialspace=True)
        if not {"x", "y"} <= set(table.fieldnames or []):
            raise ValueError("points.csv must start with the names x and y, and use commas")
        rows = [(float(row["x"]), float(row["y"])) for row in table]

    episodes = [play(handle, seed, rows) for seed in seeds]
    metrics = {name: fmean(episode[name] for episode in episodes) for name in episodes[0]}
    metrics["combined_score"] = sum(weight * metrics[name] for name, weight in WEIGHTS.items())
    correct = metrics["failure_rate"] == 0
    files: dict[str, object] = {"metrics.json": metrics, "correct.json": {"correct": correct}}
    if QUALIFICATION:
        feasible = correct and metrics["combined_score"] > WORST
        files["qualification.json"] = {"schema_version": 1, "feasible": feasible}
    return files


class Unjailed:
    """For AI-Scientist-v3's native smoke, which has no broker. parlatory never needs it."""

    WORKER = """
import importlib, json, os, pathlib, sys
replies, program = os.fdopen(os.dup(1), "w"), pathlib.Path(sys.argv[1])
os.dup2(2, 1)
sys.path.insert(0, str(program.parent))
handle = importlib.import_module(program.stem).handle
for line in sys.stdin:
    print(json.dumps(handle(json.loads(line))), file=replies, flush=True)
"""

    def __init__(self, program: str) -> None:
        self.command = [sys.executable, "-c", self.WORKER, program]
        self.process: subprocess.Popen[bytes] | None = None
        atexit.register(self.kill)

    def kill(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def __call__(self, request: dict[str, Any], timeout_seconds: float = 30) -> Any:
        if request["op"] == "reset":
            self.kill()
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, start_new_session=True
            )
        assert self.process and self.process.stdin and self.process.stdout
        timer = threading.Timer(timeout_seconds, self.kill)
        timer.start()
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
            return json.loads(self.process.stdout.readline(64 << 20))
        except (BrokenPipeError, ValueError):
            raise RuntimeError("the program failed, or ran out of time") from None
        finally:
            timer.cancel()


def connect(program: str) -> Handle:
    """A program's code must never run in this process, which holds the answers."""
    brokered = "AGENTIC_CANDIDATE_SOCKET" in os.environ
    if brokered and program == PROXY:
        handle: Handle = runpy.run_path(PROXY)["handle"]
        return handle
    if SMOKE and not brokered and program != PROXY:
        return Unjailed(program)
    raise ValueError(f"--program_path must be {PROXY}, with a broker behind it")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--program_path", required=True)
    parser.add_argument("--results_dir", required=True, type=Path)
    arguments = parser.parse_args()
    arguments.results_dir.mkdir(parents=True, exist_ok=True)
    for name, content in evaluate(connect(arguments.program_path)).items():
        (arguments.results_dir / name).write_text(json.dumps(content, allow_nan=False) + "\n")


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error)[:500]}")
