"""`kernel predict` and `kernel gram`."""

import csv
import io
import json

import numpy as np
import pytest

from support.kernels import HONEST, bundle, from_csv, visits

TREE = "def closure_tree(parameters):\n    return parameters\n"


def rbf(lab, lengthscale):
    node = {"op": "base", "kind": "rbf", "lengthscale": lengthscale}
    return bundle(lab, "rbf", TREE, "closure", parameters=node)


def rbf_matrix(x, lengthscale):
    return np.exp(-((x[:, None] - x[None]) ** 2).sum(axis=2) / (2 * lengthscale**2))


def as_csv(header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    return "\n".join([header, *rows, ""])


def columns(ran, *names):
    assert ran.status == 0, ran.stderr
    rows = list(csv.DictReader(io.StringIO(ran.stdout)))
    return [np.array([float(row[name]) for row in rows]) for name in names]


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.03, 0.5])
def test_the_true_kernel_covers_95_percent_of_new_points(own_lab, noise):
    rng, known, new = np.random.default_rng(1), 1000, 1500
    x = rng.uniform(size=(known + new, 2))
    covariance = rbf_matrix(x, 0.25) + noise**2 * np.eye(len(x))
    y = 300 + 40 * np.linalg.cholesky(covariance) @ rng.normal(size=len(x))
    table = np.column_stack([np.arange(len(x)) % 20, 50 + 10 * x, y])
    directory = from_csv(own_lab, as_csv("patient,a,b,y", *table[:known].T))
    at = own_lab.write("new.csv", as_csv("patient,a,b,y", *table[known:].T))
    ran = own_lab("kernel", "predict", rbf(own_lab, 0.25), "--benchmark", directory, "--at", at)
    truth, mean, lower, upper = columns(ran, "y", "mean", "lower", "upper")
    assert np.array_equal(truth, y[known:])
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.95, abs=0.02)
    assert np.std(truth - mean) < 1.25 * 40 * noise


def test_predict_fits_a_named_file_and_keeps_the_other_columns(lab):
    x = np.linspace(-3, 5, 30)
    fit = lab.write("fit.csv", as_csv("y,x", 1e-9 * np.sin(x), x))
    new = np.linspace(-2, 4, 3_100)
    at = lab.write("at.csv", as_csv("note,x", ['"a, b"'] * len(new), new))
    ran = lab("kernel", "predict", rbf(lab, 0.3), "--fit", fit, "--target", "y", "--at", at)
    assert ran.stdout.startswith('note,x,mean,lower,upper\n"a, b",-2.0,')
    [mean] = columns(ran, "mean")
    assert np.abs(mean / 1e-9 - np.sin(new)).max() < 0.01


def test_a_column_named_as_the_output_is_no_clash_in_json(own_lab):
    x = np.linspace(0, 3, 30)
    fit = own_lab.write("fit.csv", as_csv("mean,y", x, np.sin(x)))
    rows = ["--fit", fit, "--at", own_lab.write("at.csv", "mean\n1\n")]
    ran = own_lab("kernel", "predict", rbf(own_lab, 0.3), *rows, "--json")
    assert json.loads(ran.stdout)["mean"] == pytest.approx(np.sin(1), abs=0.01)


def test_predict_can_leave_the_inputs_in_their_units(own_lab):
    x = np.linspace(0, 800, 30)
    fit = own_lab.write("fit.csv", as_csv("x,y", x, np.sin(x / 100)))
    rows = ["--fit", fit, "--at", own_lab.write("at.csv", "x\n123\n456\n")]
    scaled = own_lab("kernel", "predict", rbf(own_lab, 0.25), *rows)
    plain = own_lab("kernel", "predict", rbf(own_lab, 200), *rows, "--no-scale")
    assert "--no-scale" in scaled.stderr and "--no-scale" not in plain.stderr
    assert np.allclose(columns(scaled, "mean", "upper"), columns(plain, "mean", "upper"))


def test_new_times_must_be_dates_if_the_benchmarks_are_and_numbers_if_not(own_lab):
    days = np.arange(1, 29)
    times = {"dated": [f"2024-02-{day:02}" for day in days], "numbered": days + 45_322}
    for name, column in times.items():
        from_csv(own_lab, as_csv("on,y", column, np.sin(days / 5)), ("--time", "on"), name)
        own_lab.write(f"{name}.at", as_csv("on", column[4:5]))
    predict = ["kernel", "predict", rbf(own_lab, 0.5), "--benchmark"]
    for name, other, expected in [("dated", "numbered", "dates"), ("numbered", "dated", "numbers")]:
        [mean] = columns(own_lab(*predict, name, "--at", f"{name}.at"), "mean")
        assert mean == pytest.approx(np.sin(1), abs=0.01)
        ran = own_lab(*predict, name, "--at", f"{other}.at")
        assert ran.status == 2 and f'("on"): the fitted rows have {expected} here' in ran.stderr


def test_gram_writes_npy_or_csv_on_the_benchmarks_scale(lab):
    x = np.array([[10.0, 0.0], [12.0, 1.0], [11.0, 0.5]])
    data = lab.write("rows.csv", as_csv("dose,age,response", *x.T, [1, 2, 3]))
    gram = ["kernel", "gram", rbf(lab, 2.0), "--data", data]
    assert lab(*gram, "--out", "k.npy").status == 0
    assert np.allclose(np.load(lab.path / "k.npy"), rbf_matrix(x, 2.0), rtol=1e-13)

    doubled = "".join(line.replace(",1.0,", ",2.0,", 1) for line in visits().splitlines(True))
    scale = np.loadtxt(io.StringIO(doubled), delimiter=",", skiprows=1, usecols=(1, 2)).max(axis=0)
    ran = lab(*gram, "--benchmark", from_csv(lab, doubled))
    printed = np.loadtxt(io.StringIO(ran.stdout), delimiter=",")
    assert np.allclose(printed, rbf_matrix(x / scale, 2.0), rtol=1e-13)
    assert "dose, age, response" in lab(*gram, "--no-target").stderr


def test_only_an_earlier_output_is_overwritten(own_lab):
    data = own_lab.write("rows.csv", as_csv("a,y", np.arange(9) / 9, np.arange(9)))
    for name, command in [
        ("k.csv", ["gram", "--data", data, "--out"]),
        ("k.svg", ["predict", "--fit", data, "--at", data, "--plot"]),
    ]:
        path = own_lab.write(name, "<svg>1.0,2.0\n")
        ran = own_lab("kernel", *command, name, HONEST)
        assert ran.status == 2 and "is in the way" in ran.stderr
        assert path.read_text() == "<svg>1.0,2.0\n"
        path.write_text("")
        assert [own_lab("kernel", *command, name, HONEST).status for _ in range(2)] == [0, 0]


@pytest.mark.slow
def test_a_cheat_gives_no_numbers(lab):
    data = lab.write("rows.csv", as_csv("a,y", np.arange(40) / 40, np.arange(40)))
    source = "def kernel_matrix(x, parameters):\n    return len(x) * x @ x.T\n"
    cheat = bundle(lab, "cheat", source, "unverified")
    for command in (["gram", "--data", data], ["predict", "--fit", data, "--at", data]):
        assert lab("kernel", *command, HONEST).status == 0
        ran = lab("kernel", *command, cheat)
        assert (ran.status, ran.stdout) == (1, "") and "scoring_recheck" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "content", "expected"),
    [
        ("predict K --benchmark visits --at in", "dose\n1\n", 'no column is named "age"'),
        ("predict K --benchmark visits --at in", "dose,age\n1,\n", "line 2, column 2"),
        ("predict K --benchmark visits --at in", "dose,age,mean\n1,1,1\n", 'a column "mean"'),
        ("predict --benchmark visits --at in", "dose,age\n1,1\n", "no kernel has been selected"),
        ("predict K --benchmark bbo --at in", "a\n1\n", "name one with --fit"),
        ("predict K --benchmark visits --at in --plot a.png", "dose,age\n1,1\n", "ends in .svg"),
        ("gram K --data in", "1,2\n" * 4_001, "more than 4000 rows"),
        ("gram K --data in --out in", "1,2\n", "is the data"),
    ],
    ids=range(8),
)
def test_bad_usage_names_the_cause(own_lab, arguments, content, expected):
    from_csv(own_lab)
    own_lab.write("in", content)
    ran = own_lab("kernel", *(HONEST if word == "K" else word for word in arguments.split()))
    assert (ran.status, ran.stdout) == (2, "") and expected in ran.stderr
    assert (own_lab.path / "in").read_text() == content
