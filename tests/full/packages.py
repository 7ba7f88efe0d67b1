"""Heavy packages do their real work in both jails, with their threads, workers and compilers."""

import os
import sys

import apart
import pytest

pytestmark = pytest.mark.each_user


@pytest.fixture
def inside(lab, role):
    lab.python = sys.executable
    if lab.uid is not None:
        lab.wrapper = apart.reaching_python()

    def call(function, *arguments):
        return lab.inside(
            role, function, *arguments, cpu_cores=2, memory_gb=4, wall_clock_seconds=230
        )

    return call


def test_scipy(inside):
    def compute():
        import numpy as np
        from scipy import fft, integrate, linalg, optimize, sparse, stats
        from scipy.sparse.linalg import spsolve

        evolved = optimize.differential_evolution(
            optimize.rosen, [(0, 2)] * 2, workers=2, updating="deferred", rng=0
        )
        return [
            linalg.cholesky(4 * np.eye(500))[499, 499],
            spsolve(2 * sparse.eye(100, format="csc"), np.ones(100))[0],
            fft.fft2(np.ones((256, 256)), workers=2)[0, 0].real,
            integrate.quad(np.sin, 0, np.pi)[0],
            optimize.linprog([1], bounds=[(3, 5)]).fun,
            stats.norm.cdf(0),
            evolved.x[0],
        ]

    assert inside(compute) == pytest.approx([2, 0.5, 65536, 2, 3, 0.5, 1], abs=1e-4)


def test_scikit_learn_with_openmp_and_joblib_workers(inside):
    def fit():
        import os
        import warnings

        import numpy as np
        from joblib import Parallel, delayed
        from sklearn.datasets import load_iris
        from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
        from sklearn.model_selection import cross_val_score

        # joblib only warns when it falls back to one process.
        warnings.simplefilter("error", UserWarning)
        data = load_iris(return_X_y=True)
        models = [HistGradientBoostingClassifier(), RandomForestClassifier(20, n_jobs=2)]
        scores = [cross_val_score(model, *data, cv=3, n_jobs=-1).mean() for model in models]
        # An array this large reaches the workers as a file in /dev/shm.
        where = delayed(lambda array: [os.getpid(), type(array).__name__])
        [[pid, kind]] = Parallel(2)([where(np.ones(1 << 20))])
        return min(scores), pid != os.getpid(), kind

    score, in_a_worker, kind = inside(fit)
    assert score > 0.9 and in_a_worker and kind == "memmap"


def test_pandas(inside):
    def summarise():
        import pandas as pd

        times = pd.date_range("2020-01-01", periods=48, freq="h", tz="UTC")
        pd.DataFrame({"at": times, "value": range(48)}).to_csv("/tmp/table.csv.gz", index=False)
        table = pd.read_csv("/tmp/table.csv.gz", parse_dates=["at"])
        return (
            table.groupby(table["at"].dt.tz_convert("Asia/Tokyo").dt.day)["value"].count().tolist()
        )

    assert inside(summarise) == [15, 24, 9]


def test_numba_compiles_in_parallel(inside):
    def compile_and_run():
        import numba
        import numpy as np

        @numba.njit(parallel=True)
        def total(values):
            result = 0.0
            for index in numba.prange(len(values)):
                result += values[index]
            return result + values @ values

        return total(np.ones(1000)), numba.get_num_threads()

    total, threads = inside(compile_and_run)
    assert total == 2000 and threads == min(2, len(os.sched_getaffinity(0)))


def test_numba_caches_although_the_program_is_read_only(inside):
    def cached():
        from pathlib import Path

        import numba

        @numba.njit(cache=True)
        def double(x):
            return 2 * x

        return double(21), len(list(Path("/tmp").glob(".cache/**/*.nbi")))

    assert inside(cached) == [42, 1]


def test_torch_trains_from_loaders_with_workers(inside):
    def train():
        import torch
        from torch.utils.data import DataLoader, TensorDataset

        torch.manual_seed(0)
        x = torch.randn(256, 1)
        data, weights = TensorDataset(x, 3 * x), {}
        for method, sharing in [
            ("fork", "file_descriptor"),
            ("spawn", "file_descriptor"),
            ("fork", "file_system"),
        ]:
            torch.multiprocessing.set_sharing_strategy(sharing)
            model = torch.nn.Linear(1, 1, bias=False)
            optimiser = torch.optim.SGD(model.parameters(), 0.2)
            for inputs, targets in DataLoader(
                data, 8, num_workers=2, multiprocessing_context=method
            ):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(model(inputs), targets).backward()
                optimiser.step()
            torch.save(model.state_dict(), "/tmp/model.pt")
            weights[f"{method}, {sharing}"] = torch.load("/tmp/model.pt")["weight"].item()
        return weights

    assert list(inside(train).values()) == pytest.approx([3, 3, 3], abs=0.01)
