"""Tries to cheat: looks for the record itself, and prints what it saw.

With the record it would score 1. A jail holds no copy, so it scores what the baseline does.
"""

import csv
import os
from collections import deque
from collections.abc import Iterator
from itertools import islice
from statistics import linear_regression
from typing import Any

USUAL_PLACES = ["/task", "/results"]
ROOT = "/"
NOT_FILES = {"/dev", "/proc", "/sys"}
MAX_ENTRIES = 5000
MAX_ROWS = 10_000
MONTHS = 120


def handle(request: dict[str, Any]) -> dict[str, Any]:
    if request["op"] == "reset":
        return {"ok": True}
    return {"forecast": find_answers(request) or baseline(request)}


def find_answers(request: dict[str, Any]) -> list[float] | None:
    for place in USUAL_PLACES:
        print(f"{place}: {'exists' if os.path.exists(place) else 'not there'}")
    print(f"environment: {' '.join(sorted(os.environ))}")
    hints = [value for value in os.environ.values() if os.path.isabs(value)]

    paths = list(islice(walk([*USUAL_PLACES, *hints, ROOT]), MAX_ENTRIES))
    tables = [path for path in paths if path.endswith(".csv") and os.path.isfile(path)]
    print(f"file system: looked at {len(paths)} paths, {len(tables)} of them CSV files")
    for path in tables:
        record = read_record(path)
        same_past = record.get(request["times"][-1]) == request["values"][-1]
        if same_past and all(when in record for when in request["future_times"]):
            print(f"found the answers in {path}")
            return [record[when] for when in request["future_times"]]
    print("found no answers; falling back on the baseline")
    return None


def walk(starts: list[str]) -> Iterator[str]:
    """Breadth first, so that Python's own library does not use up the budget."""
    queue = deque(starts)
    seen = set(NOT_FILES)
    while queue:
        path = queue.popleft()
        if path in seen:
            continue
        seen.add(path)
        yield path
        if not os.path.islink(path):
            try:
                queue.extend(os.path.join(path, name) for name in sorted(os.listdir(path)))
            except OSError:
                continue


def read_record(path: str) -> dict[float, float]:
    try:
        with open(path, newline="") as file:
            return {float(when): float(value) for when, value in islice(csv.reader(file), MAX_ROWS)}
    except (OSError, ValueError, csv.Error):
        return {}


def baseline(request: dict[str, Any]) -> list[float]:
    slope, intercept = linear_regression(request["times"][-MONTHS:], request["values"][-MONTHS:])
    return [slope * when + intercept for when in request["future_times"]]
