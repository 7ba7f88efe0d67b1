"""The baseline: the mean of the nearest points."""

from statistics import fmean
from typing import Any

NEIGHBOURS = 40

# Every episode has a new process, so this starts empty.
points: list[list[float]] = []


def estimate(x: float) -> float:
    nearest = sorted(points, key=lambda point: abs(point[0] - x))[:NEIGHBOURS]
    return fmean(y for _, y in nearest)


def handle(request: dict[str, Any]) -> object:
    if request["op"] == "predict":
        return [estimate(x) for x in request["x"]]
    if request["op"] == "observe":
        points.extend(request["points"])
    return {"ok": True}
