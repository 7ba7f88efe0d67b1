"""Plays and scores episodes, in the same way on both planes."""

import argparse
import json
import os
import runpy
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from parlatory_arrays import decode, encode
from sklearn.metrics import balanced_accuracy_score  # type: ignore[import-untyped]
from sklearn.model_selection import train_test_split  # type: ignore[import-untyped]

TASK = Path(__file__).parent
PROXY = "/broker-code/candidate_proxy.py"
SIDE = 32
MAX_SHIFT = 4
COPIES = 2
# 1 MiB of float32.
CHUNK_IMAGES = 256
EPISODE_SECONDS = 30
WORST = 0.0
# Three times what guessing gets.
FEASIBLE = 0.3

Handle = Callable[..., object]
Array = NDArray[Any]


class Condition(NamedTuple):
    metric: str
    noise: float
    weight: float


# A seed's first episode has the first condition, and its repeat the second.
CONDITIONS = [Condition("light_noise", 0.1, 0.4), Condition("heavy_noise", 0.5, 0.6)]


class Result(NamedTuple):
    condition: Condition
    accuracy: float
    failed: bool
    seconds: float


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """One limit for many calls. The next reset cancels the call that it interrupts."""

    def expire(*_: object) -> None:
        raise TimeoutError(f"the episode took more than {seconds} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def distort(rows: Array, noise: float, rng: np.random.Generator) -> Array:
    """Enlarges each row's 8 by 8 counts, moves them, and adds noise."""
    images = np.kron(rows[:, :-1].reshape(-1, 8, 8) / 16, np.ones((SIDE // 8, SIDE // 8)))
    padded = np.pad(images, [(0, 0), (MAX_SHIFT, MAX_SHIFT), (MAX_SHIFT, MAX_SHIFT)])
    corners = rng.integers(2 * MAX_SHIFT + 1, size=(len(rows), 2))
    moved = [it[y : y + SIDE, x : x + SIDE] for it, (y, x) in zip(padded, corners, strict=True)]
    return rng.normal(moved, noise).astype(np.float32)


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_IMAGES) for start in range(0, count, CHUNK_IMAGES))


def classify(handle: Handle, x_train: Array, y_train: Array, x: Array) -> Array:
    for part in chunks(len(x_train)):
        handle({"op": "add", "x_train": encode(x_train[part]), "y_train": encode(y_train[part])})
    handle({"op": "fit"})
    guesses = []
    for part in chunks(len(x)):
        guess = decode(handle({"op": "predict", "x": encode(x[part])}))
        if guess.shape != (len(x[part]),) or not np.isin(guess, range(10)).all():
            raise ValueError("the reply must have one digit for each image")
        guesses.append(guess.real.astype(int))
    return np.concatenate(guesses)


def play(handle: Handle, rows: Array, seed: int, condition: Condition) -> Result:
    train, test = train_test_split(rows, test_size=1 / 3, stratify=rows[:, -1], random_state=seed)
    train = np.tile(train, (COPIES, 1))
    # The program is told the seed, so the seed alone must not give the noise away.
    rng = np.random.default_rng([seed, *test[:, :-1].sum(axis=1)])
    x_train, x = (distort(part, condition.noise, rng) for part in (train, test))

    started = time.monotonic()
    try:
        with time_limit(EPISODE_SECONDS):
            handle({"op": "reset", "seed": seed})
            guesses = classify(handle, x_train, train[:, -1], x)
    except (RuntimeError, TimeoutError, ValueError) as error:
        print(f"seed {seed}, {condition.metric}: failed: {str(error)[:200]!r}")
        return Result(condition, WORST, True, time.monotonic() - started)
    accuracy = balanced_accuracy_score(test[:, -1], guesses)
    return Result(condition, accuracy, False, time.monotonic() - started)


def score(results: list[Result]) -> float:
    return sum(result.condition.weight * result.accuracy for result in results)


def summarise(by_seed: dict[int, list[Result]]) -> dict[str, object]:
    """The content of each result file."""
    results = [result for of_seed in by_seed.values() for result in of_seed]
    failed = sum(result.failed for result in results)
    combined = fmean(map(score, by_seed.values()))
    metrics = {"combined_score": combined, "failed_episodes": failed}
    for condition in CONDITIONS:
        metrics[condition.metric] = fmean(r.accuracy for r in results if r.condition == condition)
    # The evidence may name a seed only once, so its two episodes share an entry.
    evidence = [
        {
            "seed": seed,
            "score": score(of_seed),
            "correct": not any(result.failed for result in of_seed),
            "duration_seconds": sum(result.seconds for result in of_seed),
        }
        for seed, of_seed in by_seed.items()
    ]
    files: dict[str, object] = {
        "metrics.json": metrics,
        "correct.json": {"correct": not failed},
        "evaluation_evidence.json": {"schema_version": 1, "episodes": evidence},
    }
    if os.environ.get("AGENTIC_TASK_QUALIFICATION") == "1":
        feasible = not failed and combined > FEASIBLE
        files["qualification.json"] = {"schema_version": 1, "feasible": feasible}
    return files


def evaluate(plane: str, results_dir: Path) -> None:
    handle: Handle = runpy.run_path(PROXY)["handle"]
    protocol = json.loads((TASK / "task_contract.json").read_bytes())["protocol"]
    smoke = os.environ.get("AGENTIC_TASK_DRAFT_SMOKE") == "1"
    rows = np.loadtxt(TASK / "resources" / plane / "digits.csv.gz", np.uint8, delimiter=",")

    by_seed: dict[int, list[Result]] = defaultdict(list)
    for seed in protocol[f"{plane}_smoke_reset_sequence" if smoke else f"{plane}_reset_sequence"]:
        by_seed[seed].append(play(handle, rows, seed, CONDITIONS[len(by_seed[seed])]))
    for name, content in summarise(by_seed).items():
        (results_dir / name).write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def main(plane: str) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--program_path", required=True, choices=[PROXY])
    parser.add_argument("--results_dir", required=True, type=Path)
    try:
        evaluate(plane, parser.parse_args().results_dir)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error)[:500]}")
