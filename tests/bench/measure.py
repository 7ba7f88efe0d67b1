"""Times our side of a row beside its baseline, turn about, and prints the table."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

# Does the work once, and gives its seconds.
Side = Callable[[], float]


@dataclass
class Row:
    work: str
    ours: Side
    baseline_name: str
    baseline: Side
    # The greatest that our time over the baseline's may be. A row without one only informs.
    target: float | None = None
    rounds: int = 9
    # Called after the rounds: what else was measured, and whether that meets its target.
    check: Callable[[], tuple[str, bool]] | None = None


def heading() -> None:
    _print("work", "ours", "baseline", "", "ours is", "target", "")


def measure(row: Row) -> bool:
    """Prints the row, and says whether it meets its target."""
    # The first round fills the page cache, the store and the stored baselines.
    pairs = [(row.ours(), row.baseline()) for _ in range(row.rounds + 1)][1:]
    ours, baseline = zip(*pairs, strict=True)
    ratio = statistics.median(ours) / statistics.median(baseline)
    met = row.target is None or ratio <= row.target
    target = "" if row.target is None else _ratio(row.target)
    times = _spread(ours), _spread(baseline)
    _print(row.work, *times, row.baseline_name, _ratio(ratio), target, "" if met else "MISSED")
    if row.check:
        said, holds = row.check()
        print(f"    {said}{'' if holds else '  MISSED'}", flush=True)
        met &= holds
    return met


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


def _spread(samples: tuple[float, ...]) -> str:
    """The median, and half the distance between the quartiles."""
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return f"{duration(median)} ±{(high - low) / 2 / median:.0%}"


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio > 0.995 else f"{1 / ratio:.2f}x faster"


def _print(*cells: str) -> None:
    widths = 44, 15, 15, 20, 15, 15, 0
    print("".join(map(str.ljust, cells, widths)).rstrip(), flush=True)
