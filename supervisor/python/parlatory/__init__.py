"""Calls the `parlatory` command from Python. Each function runs it once, and returns its records.

A `Pool` keeps one command running for many requests.

No program or kernel is ever imported here: all of them run in the command's jails. Every function
takes the `Options` as keywords, and may be called from several threads at once.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._command import Bundle, Column, Command, Error, Options, StrPath, Table
from ._pool import Pool
from ._records import Check, Evaluation, Evidence, Fault, Grade, Prediction, Run

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Unpack

__all__ = [
    "Check",
    "Error",
    "Evaluation",
    "Evidence",
    "Fault",
    "Grade",
    "Options",
    "Pool",
    "Prediction",
    "Run",
    "gram",
    "predict",
    "run",
    "score_kernel",
]


def run(
    task: StrPath,
    program: StrPath | None = None,
    *,
    smoke: bool = False,
    qualify: bool = False,
    out: StrPath | None = None,
    resume: bool = False,
    **options: Unpack[Options],
) -> Run:
    """Scores a program, by default the task's `program_0`, on the search plane.

    A run that fails is returned too, with its `outcome` and `blame`. `Error` means that there was
    no run.
    """
    with Command("run", options) as command:
        command.flags(smoke=smoke, qualify=qualify, out=out, resume=resume)
        [line] = command.call(task, *([] if program is None else [program]))
    return Run.read(json.loads(line))


def score_kernel(
    bundle: Bundle,
    *,
    benchmark: StrPath | None = None,
    data: Table | tuple[ArrayLike, ArrayLike] | None = None,
    target: Column | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes_per_family: int | None = None,
    secret: StrPath | None = None,
    archive: StrPath | None = None,
    no_scale: bool = False,
    **options: Unpack[Options],
) -> Evaluation | Evidence:
    """Verifies a kernel, and scores it on a benchmark's train split or in-sample on `data`.

    The inputs and the targets of `data` are scaled, unless `no_scale` is set or it is a JSON file.
    A kernel that is not scored gives its `Evidence`, which says why.
    """
    with Command("kernel score", options, benchmark) as command:
        command.labelled("data", data, target)
        command.flags(
            parameters=command.document("parameters", parameters),
            episodes_per_family=episodes_per_family,
            secret=secret,
            archive=archive,
            no_scale=no_scale,
        )
        [line] = command.call(command.bundle(bundle))
    record = json.loads(line)
    return Evaluation.read(record) if "score" in record else Evidence.read(record)


def predict(
    bundle: Bundle,
    at: Table,
    *,
    fit: Table | tuple[ArrayLike, ArrayLike] | None = None,
    benchmark: StrPath | None = None,
    target: Column | None = None,
    parameters: Mapping[str, Any] | None = None,
    splits: str | None = None,
    max_fit_rows: int | None = None,
    no_scale: bool = False,
    **options: Unpack[Options],
) -> Prediction:
    """Fits a Gaussian process to `fit`, or to all of a benchmark's rows, and predicts `at`.

    With no benchmark, each input is scaled to 0..1 by the rows of `fit`, unless `no_scale` is set.
    `splits`, such as "train,validation", leaves a benchmark's other rows unused.
    Of more rows than `max_fit_rows`, if that is given, a fixed sample is fitted.
    """
    import numpy as np

    with Command("kernel predict", options, benchmark) as command:
        command.table("at", at)
        command.labelled("fit", fit, target)
        command.flags(
            parameters=command.document("parameters", parameters),
            splits=splits,
            max_fit_rows=max_fit_rows,
            no_scale=no_scale,
        )
        rows = [json.loads(line) for line in command.call(command.bundle(bundle))]
    columns = (np.array([row[key] for row in rows], float) for key in ("mean", "lower", "upper"))
    return Prediction(*columns)


def gram(
    bundle: Bundle,
    x: Table,
    *,
    benchmark: StrPath | None = None,
    target: Column | None = None,
    parameters: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> NDArray[np.float64]:
    """The kernel's matrix on the rows of `x`.

    Every column but `target` is an input, unless a benchmark names the inputs.
    """
    import numpy as np

    with Command("kernel gram", options, benchmark) as command:
        out = command.scratch / "gram.npy"
        command.table("data", x, target)
        command.flags(
            no_target=target is None,
            parameters=command.document("parameters", parameters),
            out=out,
        )
        command.call(command.bundle(bundle))
        return np.asarray(np.load(out), float)
