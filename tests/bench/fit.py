"""The evaluator's fit and predictions, beside numpy and scipy doing the same.

Build the driver first: `cargo build --release -p parlatory-evaluator --example fit`. The Python
that `rows` is given needs numpy and scipy.

Each side gets one thread and a new process, and times itself from the points to the score: a
Matern 5/2 matrix, 16 amplitudes and noises, the winner's condition number, and 48 predictions.
As a script, this file is the baseline.
"""

from __future__ import annotations

import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

_DRIVER = Path(__file__).parents[2] / "target/release/examples/fit"
_FIT_ROWS = (512, 2048)
_QUERIES, _DIMENSION, _LENGTHSCALE = 48, 4, 0.5
_AMPLITUDES, _NOISES = (0.1, 0.3, 1.0, 3.0), (1e-4, 1e-3, 1e-2, 0.1)
_ANSWERS = ("amplitude", "noise", "train_nll", "condition_number", "crps", "nlpd", "rmse")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def rows(python: str) -> dict[str, tuple[Callable[[], float], Callable[[], float]]]:
    """Ours and the baseline for each size. A call raises if its answer is not the first one's."""
    table: dict[str, tuple[Callable[[], float], Callable[[], float]]] = {}
    for count in _FIT_ROWS:
        side = partial(_seconds, _episode(count), {})
        ours, baseline = partial(side, [str(_DRIVER)]), partial(side, [python, "-I", __file__])
        table[f"fit and predict, {count:,} rows"] = ours, baseline
    return table


def _episode(count: int) -> str:
    generator = random.Random(count)
    x = [[generator.random() for _ in range(_DIMENSION)] for _ in range(count + _QUERIES)]
    y = [sum(math.sin(6 * value) for value in row) + generator.gauss(0, 0.1) for row in x]
    return json.dumps({"name": "waves", "x": x, "fit_y": y[:count], "query_y": y[count:]})


def _seconds(episode: str, first: dict[str, float], command: list[str]) -> float:
    output = subprocess.check_output(command, input=episode.encode(), env=os.environ | _ONE_THREAD)
    score = json.loads(output)
    for key in _ANSWERS:
        if not math.isclose(score[key], first.setdefault(key, score[key]), rel_tol=1e-7):
            raise RuntimeError(f"{command[0]} gives the {key} {score[key]}, not {first[key]}")
    return float(score["runtime_seconds"])


def _baseline(episode: dict[str, Any]) -> dict[str, float]:
    import numpy as np
    from scipy import linalg, spatial, special  # type: ignore[import, unused-ignore]

    x, y, targets = (np.array(episode[key]) for key in ("x", "fit_y", "query_y"))
    started, count = time.perf_counter(), len(y)
    z = spatial.distance.cdist(x, x[:count]) * (math.sqrt(5) / _LENGTHSCALE)
    gram = (1 + z + z * z / 3) * np.exp(-z)
    # The transpose is the same matrix in LAPACK's order, which spares a copy.
    among, cross = gram[:count].T, gram[count:].T
    solve = partial(linalg.solve_triangular, lower=True, check_finite=False)

    def fit(amplitude: float, noise: float) -> tuple[float, float, float, Any, Any]:
        covariance = amplitude * among
        covariance[np.diag_indices(count)] += noise
        factor, _ = linalg.cho_factor(covariance, lower=True, overwrite_a=True, check_finite=False)
        white = solve(factor, y)
        nll = (white @ white + count * math.log(math.tau)) / 2 + np.log(factor.diagonal()).sum()
        return nll, amplitude, noise, factor, white

    nll, amplitude, noise, factor, white = min(fit(*at) for at in product(_AMPLITUDES, _NOISES))
    eigenvalues = amplitude * linalg.eigvalsh(among, check_finite=False) + noise
    cross = solve(factor, amplitude * cross)
    errors, deviations = targets - white @ cross, np.sqrt(amplitude + noise - (cross**2).sum(0))
    z = errors / deviations
    density = np.exp(-z * z / 2) / math.sqrt(math.tau)
    crps = deviations * (z * (2 * special.ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))
    return {
        "amplitude": amplitude,
        "noise": noise,
        "train_nll": nll,
        "condition_number": eigenvalues[-1] / eigenvalues[0],
        "crps": crps.mean(),
        "nlpd": np.log(deviations / density).mean(),
        "rmse": math.sqrt((errors**2).mean()),
        "runtime_seconds": time.perf_counter() - started,
    }


if __name__ == "__main__":
    json.dump(_baseline(json.load(sys.stdin)), sys.stdout)
