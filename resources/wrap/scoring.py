"""Scores a program's `predict` by its root mean squared error, negated so that higher is better.

Like most evaluators it imports the program, and knows nothing of parlatory. The data are synthetic:
sin(x) + 0.3 x, with normal noise of deviation 0.15.
"""

import csv
import importlib.util
import math
from pathlib import Path


def points(name: str) -> list[tuple[float, float]]:
    with open(Path(__file__).with_name(name), newline="") as file:
        return [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]


def score(program_path: str, count: int | None = None) -> float:
    """The score on the first `count` answers, or on all."""
    spec = importlib.util.spec_from_file_location("program", program_path)
    assert spec is not None and spec.loader is not None
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)

    answers = points("answers.csv")[:count]
    predicted = program.predict(points("observed.csv"), [x for x, _ in answers])
    errors = [(guess - y) ** 2 for guess, (_, y) in zip(predicted, answers, strict=True)]
    return -math.sqrt(sum(errors) / len(errors))
