"""Plays and scores episodes, in the same way on both planes."""

import argparse
import csv
import json
import os
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PROXY = "/broker-code/candidate_proxy.py"
HORIZON_MONTHS = 24
TIMEOUT_SECONDS = 5
WORST_SCORE = 0.0
# Far above any mole fraction, and far below where sums overflow.
LARGEST_VALUE = 1e12

Handle = Callable[..., object]


class Episode(NamedTuple):
    """A forecast of one record from January of `year`, which is also the episode's seed."""

    record: Path
    year: int


class Result(NamedTuple):
    """An episode's entry in evaluation_evidence.json."""

    seed: int
    score: float
    correct: bool
    duration_seconds: float


def evaluate(episodes: list[Episode]) -> None:
    """The whole of an evaluator: reads the arguments, plays the episodes, writes the results."""
    parser = argparse.ArgumentParser()
    # Any other path would bring the candidate's code into this process, beside the answers.
    parser.add_argument("--program_path", required=True, choices=[PROXY])
    parser.add_argument("--results_dir", required=True, type=Path)
    arguments = parser.parse_args()
    handle: Handle = runpy.run_path(arguments.program_path)["handle"]

    if os.environ.get("AGENTIC_TASK_DRAFT_SMOKE") == "1":
        episodes = episodes[:1]
    write_results(arguments.results_dir, [play(handle, episode) for episode in episodes])


def play(handle: Handle, episode: Episode) -> Result:
    with episode.record.open(newline="", encoding="utf-8-sig") as file:
        lines = (line for line in file if line.strip(", \t\r\n"))
        rows = [(float(when), float(value)) for when, value in csv.reader(lines)]
    past = [row for row in rows if row[0] < episode.year]
    future = rows[len(past) :][:HORIZON_MONTHS]
    request = {
        "op": "forecast",
        "times": [when for when, _ in past],
        "values": [value for _, value in past],
        "future_times": [when for when, _ in future],
    }

    started = time.monotonic()
    try:
        # The reset starts a new process: a later history holds an earlier episode's answers.
        handle({"op": "reset", "seed": episode.year})
        forecast = read_forecast(handle(request, timeout_seconds=TIMEOUT_SECONDS))
    except (RuntimeError, TimeoutError, ValueError) as error:
        # These are the candidate's doing. A broken socket is not, and ends the evaluation.
        print(f"{episode.year}: failed: {str(error)[:200]!r}")
        return Result(episode.year, WORST_SCORE, False, time.monotonic() - started)

    score = skill(forecast, [value for _, value in future], last_known=past[-1][1])
    print(f"{episode.year}: score {score:.3f}")
    return Result(episode.year, score, True, time.monotonic() - started)


def read_forecast(reply: object) -> list[float]:
    """The broker promises JSON and no more, so the reply's shape is checked here."""
    forecast = reply.get("forecast") if isinstance(reply, dict) else None
    if not isinstance(forecast, list) or len(forecast) != HORIZON_MONTHS:
        raise ValueError(f'the reply must be {{"forecast": [{HORIZON_MONTHS} numbers]}}')
    if not all(type(value) in (int, float) and abs(value) < LARGEST_VALUE for value in forecast):
        raise ValueError(f"every forecast must be a number smaller than {LARGEST_VALUE:g}")
    return forecast


def skill(forecast: list[float], truth: list[float], last_known: float) -> float:
    """1 for a perfect forecast, 0 for one no better than repeating the last known value."""
    error = sum(abs(guess - value) for guess, value in zip(forecast, truth, strict=True))
    no_change_error = sum(abs(last_known - value) for value in truth)
    # No honest forecast scores below a failure, or it would pay to fail on hard episodes.
    return max(WORST_SCORE, 1 - error / no_change_error)


def write_results(directory: Path, results: list[Result]) -> None:
    def write(name: str, **content: object) -> None:
        (directory / name).write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")

    scores = [result.score for result in results]
    mean = sum(scores) / len(scores)
    failed = sum(not result.correct for result in results)
    write(
        "metrics.json", combined_score=mean, worst_episode_score=min(scores), failed_episodes=failed
    )
    write("correct.json", correct=failed == 0)
    write("evaluation_evidence.json", schema_version=1, episodes=[r._asdict() for r in results])
    if os.environ.get("AGENTIC_TASK_QUALIFICATION") == "1":
        write("qualification.json", schema_version=1, feasible=failed == 0 and mean > WORST_SCORE)
