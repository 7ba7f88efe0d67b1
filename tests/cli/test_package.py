"""Our wheel, installed outside the checkout: the command, and the Python module."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.kernels import HONEST, IDENTITY, table
from support.lab import EXAMPLE, source
from support.wheels import command, our_wheel, runs_the_example_and_scores_a_kernel

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="session")
def installed(top):
    """An environment with the wheel, and the tests' numpy in place of a download."""
    path = top / "installed"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    pip = [sys.executable, "-m", "pip", "--python", path / "bin/python"]
    subprocess.run([*pip, "install", "--no-index", "--no-deps", our_wheel()], check=True)
    [packages] = path.glob("lib/*/site-packages")
    for part in Path(importlib.util.find_spec("numpy").origin).parents[1].glob("numpy*"):
        shutil.copytree(part, packages / part.name)
    return path


@pytest.fixture
def notebook(own_lab, installed):
    """Calls a function there. The command's directory is not on PATH, as in a notebook's kernel."""

    def call(function, *arguments):
        arguments = [os.fspath(it) for it in arguments]
        code = f"import json, parlatory, numpy as np\n{source(function)}\n"
        code += f"print(json.dumps({function.__name__}(parlatory, np, *{arguments!r})))"
        ran = command(own_lab, installed / "bin/python", "-c", code)
        assert ran.status == 0, ran.stderr
        return ran.record

    return call


@pytest.mark.slow
def test_the_command_works_with_the_python_beside_it(own_lab, installed):
    own_lab.binary, own_lab.python = installed / "bin/parlatory", None
    own_lab.environment["PATH"] = "/nowhere"
    runs_the_example_and_scores_a_kernel(own_lab)


@pytest.mark.slow
def test_run_returns_a_verdict_and_raises_only_without_one(own_lab, notebook):
    def use(parlatory, np, example, broken):
        import pickle
        import shutil
        import warnings
        from concurrent.futures import ThreadPoolExecutor

        shutil.copytree(f"{example}/programs/crashes", "-crashes")
        with ThreadPoolExecutor() as pool:
            baseline, crashes = pool.map(parlatory.run, [example] * 2, [None, "-crashes"])
        assert [(it.episode, it.kind) for it in crashes.faults] == [(2, "signal")]
        assert parlatory.run(example, smoke=True, cold=True, store="other").resets == [1995]
        with warnings.catch_warnings(record=True) as warned:
            failed = parlatory.run(broken, python="/usr/bin/python3")
        assert (failed.outcome, failed.blame, failed.score) == ("failed", "evaluator", None)
        assert any("pins absent==1" in str(it.message) for it in warned)
        try:
            parlatory.run("absent")
        except parlatory.Error as error:
            error = pickle.loads(pickle.dumps(error))
            return [baseline.score, baseline.record, error.status, str(error)]

    files = {"evaluate.py": "raise SystemExit(1)", "requirements.txt": "absent==1"}
    score, record, status, message = notebook(use, EXAMPLE, own_lab.task(files=files))
    assert score == pytest.approx(0.245574, abs=1e-6)
    assert record == json.loads(Path(record["directory"], "run.json").read_text())
    assert (status, message) == (2, "error: absent: does not exist; check the path")


@pytest.mark.slow
def test_files_columns_and_arrays_score_alike(own_lab, notebook):
    def use(parlatory, np, kernel, data):
        a, b, y = np.loadtxt(data, delimiter=",", skiprows=1).T
        scores = [
            parlatory.score_kernel(kernel, data=(np.c_[a, b], y)).score,
            parlatory.score_kernel(kernel, data={"y": y, 'a, "b"': a, 0: b}, target="y").score,
        ]
        bundle = {"name": "bad", "contract": "feature_map", "source": "import os"}
        evidence = parlatory.score_kernel(bundle, data=data)
        assert isinstance(evidence, parlatory.Evidence) and not evidence.accepted
        return [scores, evidence.checks[-1].name]

    data = table(own_lab)
    expected = own_lab("kernel", "score", HONEST, "--data", data, "--json").record["score"]
    assert notebook(use, HONEST, data) == [[expected] * 2, "source_shape"]


@pytest.mark.slow
def test_gram_and_predict_take_and_give_arrays(own_lab, notebook):
    def use(parlatory, np, linear, smooth):
        x = np.random.default_rng(0).normal(size=(5, 3))
        np.testing.assert_allclose(parlatory.gram(linear, x), x @ x.T, rtol=1e-12)
        parameters = {"base_kernel": {"kind": "rbf", "lengthscale": np.float32(2)}}
        matrix = parlatory.gram(smooth, [0, 2], parameters=parameters)
        np.testing.assert_allclose(matrix[0], [1, np.exp(-0.5)])

        x, at = np.linspace(0, 3, 30), np.array([0.55, 2.05])
        found = parlatory.predict(smooth, at, fit=(x, 10 + np.sin(x)))
        np.testing.assert_allclose(found.mean, 10 + np.sin(at), atol=0.01)
        unscaled = parlatory.predict(smooth, at, fit=(x, 10 + np.sin(x)), no_scale=True)
        assert all(unscaled.upper != found.upper)
        assert all(found.lower < found.mean) and all(found.mean < found.upper)
        try:
            parlatory.gram({"name": "bad", "contract": "feature_map", "source": "import os"}, x)
        except parlatory.Error as error:
            return [error.status, "source_shape" in str(error)]

    assert notebook(use, own_lab.write("linear.py", IDENTITY), HONEST) == [1, True]


@pytest.mark.slow
def test_no_row_is_gained_or_lost_on_the_way(own_lab, notebook):
    def use(parlatory, np, linear):
        def attempt(function, *arguments, **keywords):
            try:
                return function(linear, *arguments, **keywords).tolist()
            except (parlatory.Error, ValueError) as error:
                return str(error)

        class Frame:
            """As polars has it: the names are in `columns`, and iterating gives the values."""

            columns = ("a",)

            def __getitem__(self, key):
                return [1, 0]

        same = [{"400": [1, 0]}, {400.5: [1, 0]}, {"a": [True, False]}, {"a": [[1], [0]]}, Frame()]
        matrices = [attempt(parlatory.gram, it) for it in same]
        matrices += [attempt(parlatory.gram, {0: [7, 7], "500": [1, 0]}, target=0)]
        masked = np.ma.masked_equal([1, 9, 2], 9)
        gaps = [{"a": [1, None, 2]}, {"a": [1, " ", 2]}, masked, {"a": masked}]
        refusals = [attempt(parlatory.gram, it) for it in gaps]
        matrices += [attempt(parlatory.gram, np.array([1, 0], "datetime64[D]").astype("M8[ns]"))]
        refusals += [attempt(parlatory.gram, {"a": np.eye(2)})]
        refusals += [attempt(parlatory.score_kernel, data=[np.arange(9), np.arange(9)])]
        return [matrices, refusals]

    matrices, refusals = notebook(use, own_lab.write("linear.py", IDENTITY))
    assert matrices == [[[1, 0], [0, 0]]] * 7
    words = ["line 3, column 1"] * 4 + ["shape (2, 2)", "the tuple (x, y)"]
    for word, refusal in zip(words, refusals, strict=True):
        assert word in refusal


def test_a_benchmark_gets_its_own_names_and_its_secret(own_lab, notebook):
    def use(parlatory, np, kernel):
        at = {"500": [3, 1], "400": [2, 5]}
        named = parlatory.predict(kernel, at, benchmark="spectra").mean
        public, private = (
            parlatory.score_kernel(kernel, benchmark="bbo", episodes_per_family=1, secret=it).score
            for it in [None, "key"]
        )
        return [named.tolist(), public != private]

    lab = own_lab
    rows = [f"{i % 7},{i % 11},{i % 7 + i % 11 / 2}\n" for i in range(77)]
    data = lab.write("spectra.csv", "400,500,y\n" + "".join(rows))
    made = lab("kernel", "init", "spectra", "--data", data, "--target", "y")
    assert made.status == 0, made.stderr
    assert notebook(use, HONEST) == [pytest.approx([3.5, 5.5], abs=0.1), True]


@pytest.mark.slow
def test_a_users_type_checker_sees_the_types(own_lab, installed):
    code = "import parlatory\nscore: float = parlatory.run('task', colder=True).score\n"
    mypy = ["-m", "mypy", "--cache-dir=/dev/null", "--python-executable", installed / "bin/python"]
    found = command(own_lab, sys.executable, *mypy, "-c", code).stdout
    assert '"float | None"' in found and 'Unexpected keyword argument "colder"' in found
