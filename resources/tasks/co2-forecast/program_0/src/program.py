"""The baseline: a straight line through the last ten years."""

from statistics import linear_regression
from typing import Any

MONTHS = 120


def handle(request: dict[str, Any]) -> dict[str, Any]:
    if request["op"] == "reset":
        return {"ok": True}
    slope, intercept = linear_regression(request["times"][-MONTHS:], request["values"][-MONTHS:])
    return {"forecast": [slope * when + intercept for when in request["future_times"]]}
