"""The seasonal forecast, except that its process dies in one episode."""

import os
from typing import Any

YEARS = 3
FATAL_YEAR = 2005


def handle(request: dict[str, Any]) -> dict[str, Any]:
    if request["op"] == "reset":
        return {"ok": True}
    if int(request["future_times"][0]) == FATAL_YEAR:
        # No exception and no reply, as when native code fails an assertion.
        os.abort()
    return {"forecast": forecast(request["values"], len(request["future_times"]))}


def forecast(values: list[float], months: int) -> list[float]:
    # Whole years are compared, so that the seasons cancel.
    growth = (sum(values[-12:]) - sum(values[: -12 * YEARS][-12:])) / (12 * YEARS)
    return [values[month % 12 - 12] + growth * (month // 12 + 1) for month in range(months)]
