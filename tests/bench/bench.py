"""`make bench`: every row beside its baseline, in one run. Arguments choose groups of rows."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import fit
import grading
import measure
import rows
import scale
import tables
import wire
import wrapping
from workbench import Workbench


def _fit(bench: Workbench) -> list[measure.Row]:
    sides = fit.rows(bench.python).items()
    return [
        measure.Row(work, ours, "numpy and scipy", theirs, 1, 3) for work, (ours, theirs) in sides
    ]


_GROUPS = {
    "resets": rows.resets,
    "echoes": rows.echoes,
    "wire": wire.rows,
    "runs": rows.runs,
    "wrapping": wrapping.rows,
    "kernels": rows.kernels,
    "fit": _fit,
    "grading": grading.rows,
    "tables": tables.rows,
}
# These print tables of their own.
_SCALES = {"scale": scale.measure, "grading-scale": grading.at_scale}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join([*_GROUPS, *_SCALES]))
    groups = parser.parse_args().groups or [*_GROUPS, *_SCALES]
    if unknown := set(groups) - {*_GROUPS, *_SCALES}:
        parser.error(f"there is no group {unknown.pop()}")
    print(
        f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}, uid {os.geteuid()},",
        f"Python {platform.python_version()}\n",
    )
    met: list[bool] = []
    with tempfile.TemporaryDirectory(prefix="parlatory-bench-") as top:
        bench = Workbench(Path(top))
        measure.heading()
        for group in filter(groups.__contains__, _GROUPS):
            met += map(measure.measure, _GROUPS[group](bench))
        met += [_SCALES[group](bench) for group in filter(groups.__contains__, _SCALES)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
