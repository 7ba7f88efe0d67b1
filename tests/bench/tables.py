"""The default route on five tables, beside a scikit-learn Gaussian process that is set up for each.

Our side is `kernel init`, `select` and `predict` in a new store, with no bundle and no flag but
`--group` and `--time`. The baseline's time leaves out its imports. Neither sees the held-out rows:
the last tenth of the times, or a random fifth (a thousand for the field).
"""

from __future__ import annotations

import importlib
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import Row
from workbench import Workbench

# The greatest that our RMSE over the baseline's may be.
_ACCURACY = 1.05

# pandas, scikit-learn and statsmodels are needed only here, and have no types.
Frame = Any


def _library(name: str) -> Any:
    return importlib.import_module(name)


@dataclass
class _Table:
    name: str
    # The target is the last column, `y`.
    known: Frame
    held_out: Frame
    baseline: Callable[[Frame, Frame], Any]
    flags: tuple[str, ...] = ()
    errors: dict[str, float] = field(default_factory=dict)

    def measure(self, side: str, predictions: Any) -> None:
        errors = np.asarray(predictions) - self.held_out.y.to_numpy()
        self.errors[side] = math.sqrt(np.mean(errors**2))

    def ours(self, bench: Workbench) -> float:
        data, at, directory, store = (bench.fresh(end) for end in (".csv", ".csv", "", ""))
        self.known.to_csv(data, index=False)
        self.held_out.drop(columns="y").to_csv(at, index=False)
        steps = [
            bench("kernel", "init", directory, "--data", data, *self.flags, store=store),
            bench("kernel", "select", "--benchmark", directory, store=store),
            bench("kernel", "predict", "--benchmark", directory, "--at", at, store=store),
        ]
        self.measure("ours", [row["mean"] for row in steps[-1].records()])
        return sum(step.seconds for step in steps)

    def theirs(self) -> float:
        _library("sklearn.gaussian_process")
        began = time.perf_counter()
        with warnings.catch_warnings():
            # It warns of each parameter that ends at a bound.
            warnings.simplefilter("ignore")
            self.measure("theirs", self.baseline(self.known, self.held_out))
        return time.perf_counter() - began

    def accuracy(self) -> tuple[str, bool]:
        ours, theirs = self.errors["ours"], self.errors["theirs"]
        said = f"RMSE {ours:.4g} against {theirs:.4g}: {ours / theirs:.3f}x, target {_ACCURACY}x"
        return said, ours <= _ACCURACY * theirs


def rows(bench: Workbench) -> list[Row]:
    def row(table: _Table) -> Row:
        work, ours = f"init, select and predict: {table.name}", partial(table.ours, bench)
        return Row(work, ours, "scikit-learn", table.theirs, 1, 2, table.accuracy)

    return [row(make()) for make in (_diabetes, _co2, _fertility, _dietox, _field)]


def _kernels() -> Any:
    return _library("sklearn.gaussian_process.kernels")


def _fitted(kernel: Any, x: Any, y: Any, **options: object) -> Any:
    regressor = _library("sklearn.gaussian_process").GaussianProcessRegressor
    return regressor(kernel, normalize_y=True, **options).fit(x, y)


def _at_random(frame: Frame, count: int) -> tuple[Frame, Frame]:
    frame = frame.sample(frac=1, random_state=0)
    return frame[count:], frame[:count]


def _by_time(frame: Frame, column: str) -> tuple[Frame, Frame]:
    times = sorted(set(frame[column]))
    is_late = frame[column] >= times[-math.ceil(len(times) / 10)]
    return frame[~is_late], frame[is_late]


def _diabetes() -> _Table:
    def baseline(known: Frame, new: Frame) -> Any:
        k, x = _kernels(), known.drop(columns="y")
        kernel = k.ConstantKernel() * k.RBF(np.full(x.shape[1], 3.0)) + k.WhiteKernel(0.5)
        model = _fitted(kernel, (x - x.mean()) / x.std(), known.y)
        return model.predict((new.drop(columns="y") - x.mean()) / x.std())

    frame = _library("sklearn.datasets").load_diabetes(as_frame=True, scaled=False).frame
    known, new = _at_random(frame.rename(columns={"target": "y"}), len(frame) // 5)
    return _Table("diabetes", known, new, baseline)


def _co2() -> _Table:
    def baseline(known: Frame, new: Frame) -> Any:
        """Rasmussen and Williams' four terms: a trend, a year, and two kinds of departure."""
        k = _kernels()
        year = k.ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
        kernel = 9.0 * k.RBF(50.0) + 0.02 * k.RBF(100.0) * year + 1e-3 * k.RationalQuadratic()
        kernel += 1e-4 * k.RBF(0.1) + k.WhiteKernel(1e-4, (1e-8, 1))
        x, at = ((it.date - known.date.min()).dt.days.to_frame() / 365.2425 for it in (known, new))
        # Fitting the parameters to every week takes four minutes.
        kernel = _fitted(kernel, x[::3], known.y[::3]).kernel_
        return _fitted(kernel, x, known.y, optimizer=None).predict(at)

    frame = _library("statsmodels.datasets.co2").load_pandas().data.dropna()
    frame = frame.rename_axis("date").reset_index().rename(columns={"co2": "y"})
    return _Table("weekly CO2", *_by_time(frame, "date"), baseline, ("--time", "date"))


def _fertility() -> _Table:
    def baseline(known: Frame, new: Frame) -> Any:
        k, predictions = _kernels(), new.y * 0
        kernel = k.ConstantKernel() * k.Matern(10.0, nu=1.5) + k.WhiteKernel(1e-2, (1e-8, 1))
        for country, rows in new.groupby("country"):
            own = known[known.country == country]
            predictions[rows.index] = _fitted(kernel, own[["year"]], own.y).predict(rows[["year"]])
        return predictions

    frame = _library("statsmodels.datasets.fertility").load_pandas().data
    years = [column for column in frame if column.isdigit()]
    frame = frame.melt("Country Code", years, "year", "y").dropna().astype({"year": int})
    known, new = _by_time(frame.rename(columns={"Country Code": "country"}), "year")
    new = new[new.country.isin(known.country)]
    return _Table("fertility", known, new, baseline, ("--group", "country", "--time", "year"))


def _dietox() -> _Table:
    def baseline(known: Frame, new: Frame) -> Any:
        """A curve that the pigs share, and one of each pig's own."""
        k, inputs = _kernels(), ["Time", "Pig"]
        one_pig = k.RBF([1e9, 1e-3], "fixed")
        curve = k.ConstantKernel() * k.Matern([10.0, 1e9], [(0.1, 1e3), (1e9, 1e9)], nu=2.5)
        kernel = curve + curve * one_pig + k.WhiteKernel(1e-2)
        return _fitted(kernel, known[inputs], known.y).predict(new[inputs])

    path = Path(_library("statsmodels").__file__).parent / "regression/tests/results/dietox.csv"
    frame = _library("pandas").read_csv(path)[["Pig", "Time", "Weight"]]
    known, new = _by_time(frame.rename(columns={"Weight": "y"}), "Time")
    return _Table("dietox", known, new, baseline, ("--group", "Pig", "--time", "Time"))


def _field() -> _Table:
    def baseline(known: Frame, new: Frame) -> Any:
        """The true family. To fit its parameters to every row would take many minutes."""
        k, inputs, some = _kernels(), ["east", "north"], known[:2_000]
        kernel = k.ConstantKernel() * k.Matern(0.1, nu=0.5) + k.WhiteKernel(0.1)
        kernel = _fitted(kernel, some[inputs], some.y).kernel_
        return _fitted(kernel, known[inputs], known.y, optimizer=None).predict(new[inputs])

    # White noise on a grid, filtered to the spectrum of an exponential kernel of lengthscale 0.1.
    generator, side, count = np.random.default_rng(0), 1024, 11_000
    waves = 2 * np.pi * np.fft.fftfreq(side, 1 / side)
    spectrum = (0.1**-2 + waves[:, None] ** 2 + waves**2) ** -1.5
    grid = np.fft.ifft2(np.fft.fft2(generator.normal(size=(side, side))) * np.sqrt(spectrum)).real
    east, north = np.divmod(generator.choice(side**2, count, replace=False), side)
    y = grid[east, north] / grid.std() + 0.1 * generator.normal(size=count)
    frame = _library("pandas").DataFrame({"east": east / side, "north": north / side, "y": y})
    return _Table("a field", *_at_random(frame, 1_000), baseline)
