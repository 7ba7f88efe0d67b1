"""Each month is the same month of the year before, plus a year of recent growth."""

from typing import Any

YEARS = 3


def handle(request: dict[str, Any]) -> dict[str, Any]:
    if request["op"] == "reset":
        return {"ok": True}
    return {"forecast": forecast(request["values"], len(request["future_times"]))}


def forecast(values: list[float], months: int) -> list[float]:
    # Whole years are compared, so that the seasons cancel.
    growth = (sum(values[-12:]) - sum(values[: -12 * YEARS][-12:])) / (12 * YEARS)
    return [values[month % 12 - 12] + growth * (month // 12 + 1) for month in range(months)]
