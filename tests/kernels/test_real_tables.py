"""Series, panels and tables in any units: the default route gives the right forecast."""

import csv
import datetime
import io
import math
from xml.etree import ElementTree

import numpy as np
import pytest

from support.kernels import HONEST, STARTER, bundle, from_csv, ranking, score
from support.lab import sizes

SVG = "{http://www.w3.org/2000/svg}"


def kernel(lab, *arguments):
    ran = lab("kernel", *arguments)
    assert ran.status == 0, ran.stdout + ran.stderr
    return ran


def as_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])


def noise(count, size):
    return np.random.default_rng(count).normal(0, size, count)


def selected(lab, text, *flags):
    """Gives the flag that names the benchmark, and the table of validation."""
    kernel(lab, "init", "./made", "--data", lab.write("made.csv", text), *flags)
    return ["--benchmark", "./made"], kernel(lab, "select", "--benchmark", "./made").stdout


def predict(lab, at, *arguments):
    ran = kernel(lab, "predict", *arguments, "--at", lab.write("at.csv", at), "--json")
    return ran, *(np.array([row[key] for row in ran.records]) for key in ("mean", "lower", "upper"))


def cells(table, name):
    """Those after the kind, in a kernel's row of a table."""
    [row] = (line.split() for line in table.splitlines() if line.startswith(f"{name} "))
    return row[3:]


def panel():
    errors = iter(noise(200, 0.05))
    rows = (
        (f"S<{site}>", 2000 + year, 10 * (site + 1) + year / 10 + next(errors))
        for site in range(10)
        for year in range(20)
    )
    return as_csv("site,year,level", rows)


def test_each_group_has_its_own_forecast_and_a_new_one_a_wide_interval(own_lab):
    at, table = selected(own_lab, panel(), "--group", "site", "--time", "year")
    assert float(cells(table, ranking(table)[0])[0]) < 0.1 < float(cells(table, "last_value")[0])
    new = "site,year\nS<0>,2020\nS<9>,2020\nS10,2020\n"
    for flags in (at, [STARTER, *at], [STARTER, "--fit", "made.csv", "--group", "site"]):
        ran, mean, lower, upper = predict(own_lab, new, *flags, "--plot", "plot.svg")
        assert mean[:2] == pytest.approx([12, 102], abs=0.1) and all((upper - lower)[:2] < 0.5)
        assert mean[2] == pytest.approx(57, abs=3) and lower[2] < 12 and 102 < upper[2] < 150
        assert '1 row(s), the first with "S10", are of a new group' in ran.stderr
    plot = ElementTree.parse(own_lab.path / "plot.svg")
    assert {"S<0>", "S<9>", "year"} < {text.text for text in plot.iter(f"{SVG}text")}
    assert [len(it) for it in plot.iterfind(f"{SVG}g[@class='data']")] == [0, 20, 20]


def test_a_yearly_season_is_found_from_the_calendar(own_lab):
    def level(month):
        return 100 + month / 50 + 5 * math.sin(math.tau * month / 12)

    def date(month):
        return f"{1990 + month // 12}-{month % 12 + 1:02}"

    rows = ((date(month), level(month) + error) for month, error in enumerate(noise(180, 0.2)))
    at, table = selected(own_lab, as_csv("date,y", rows), "--time", "date")
    assert ranking(table)[:2] == ["tuned_trend_season", "seasonal_naive"]
    assert "12 episodes that fit 108 to 141 rows" in table
    rmse, coverage = cells(table, "tuned_trend_season")[:2]
    assert 0.15 < float(rmse) < 0.3 and int(coverage.rstrip("%")) > 85
    # Train is nine years but for a month.
    for name in ("context.md", "benchmark.toml"):
        year = (own_lab.path / "made" / name).read_text().split("a year is ")[1].split(".\n")[0]
        assert float(year) == pytest.approx(12 / 107, rel=1e-3)

    months = range(180, 204)
    new = as_csv("date", ([date(month)] for month in months))
    _, mean, _, _ = predict(own_lab, new, *at, "--plot", "plot.svg")
    assert mean == pytest.approx([level(month) for month in months], abs=0.4)
    [band] = ElementTree.parse(own_lab.path / "plot.svg").iter(f"{SVG}polygon")
    assert len(band.get("points").split()) == 48


@pytest.mark.slow
def test_a_cycle_of_any_length_is_found_from_the_spectrum(own_lab):
    rows = ((t, math.sin(math.tau * t / 17.3) + error) for t, error in enumerate(noise(200, 0.1)))
    at, table = selected(own_lab, as_csv("t,y", rows), "--time", "t")
    assert "tuned_trend_cycle" in ranking(table)[:2]
    times = np.arange(200, 260)
    _, mean, _, _ = predict(own_lab, as_csv("t", times[:, None]), *at)
    assert mean == pytest.approx(np.sin(math.tau * times / 17.3), abs=0.2)


def test_a_forecast_starts_from_the_latest_rows_and_the_test_says_so(own_lab):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(100)]
    levels = np.repeat([10, 20], [62, 38]) + noise(100, 0.3)
    rows = ((f"{day:%Y%m%d}", level) for day, level in zip(days, levels, strict=True))
    at, _ = selected(own_lab, as_csv("date,y", rows), "--time", "date")
    ran, mean, _, _ = predict(own_lab, "date\n20240410\n", *at)
    assert mean == pytest.approx([20], abs=0.7)
    assert "all 100 rows (60 train, 20 validation, 20 test), up to date 2024-04-09" in ran.stderr

    tested = kernel(own_lab, "benchmark", *at, "--split", "test", "--json")
    [run_id] = (it["metadata"]["run_id"] for it in tested.records if it["metadata"]["selected"])
    assert "not untouched" in tested.stderr
    assert "not untouched" in own_lab("audit", "show", run_id).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "is_touched"),
    [
        ("--benchmark visits --splits train,validation --at new.csv", False),
        ("--benchmark visits --fit other.csv --at new.csv", False),
        ("--benchmark visits --splits train --at visits.csv", True),
        ("--benchmark visits --fit visits.csv --at new.csv", True),
        ("--fit visits.csv --inputs dose,age --at new.csv", True),
    ],
)
def test_only_a_use_of_test_rows_is_recorded(own_lab, arguments, is_touched):
    at = ["--benchmark", from_csv(own_lab)]
    own_lab.write("new.csv", "dose,age\n0.5,0.5\n")
    own_lab.write("other.csv", "dose,age,response\n0,0,1\n1,1,2\n")
    kernel(own_lab, "predict", HONEST, *arguments.split())
    kernel(own_lab, "select", *at)
    tested = kernel(own_lab, "benchmark", *at, "--split", "test")
    assert ("not untouched" in tested.stderr) == is_touched


def test_a_data_file_scores_alike_in_any_units_and_a_line_wins_on_linear_data(own_lab):
    age, weight = np.random.default_rng(0).uniform(10, 90, (2, 60))
    cost = 500 - 3 * age + 2 * weight + noise(60, 15)
    linear, scores = bundle(own_lab, "linear"), []
    for unit in (1, 1e6):
        rows = zip(range(60), age * unit, weight + unit, cost / unit, strict=True)
        data = ["--data", own_lab.write("units.csv", as_csv("n,age,weight,cost", rows))]
        scores.append(score(own_lab, linear, *data, "--inputs", "age,weight").record["score"])
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)
    table = kernel(own_lab, "score", HONEST, *data, "--inputs", "age,weight").stdout
    assert ranking(table)[0] == "baseline_linear"

    unscaled = score(own_lab, HONEST, *data, "--inputs", "age,weight", "--no-scale").record
    listed = kernel(own_lab, "archive", *data, "--inputs", "age,weight", "--json").records
    assert unscaled["score"] in [row["score"] for row in listed]


def test_a_column_that_is_constant_but_for_rounding_is_no_input(own_lab):
    def means(values):
        rows = ((row / 11, values[row % 2], math.sin(row * 5 / 11)) for row in range(12))
        fit = own_lab.write("fit.csv", as_csv("a,b,y", rows))
        return predict(own_lab, "a,b\n0.25,0.3\n0.6,0.3\n", HONEST, "--fit", fit)[1]

    assert list(means([0.3, 0.1 + 0.2])) == list(means([0.3, 0.3]))
    other = own_lab.write("at.csv", "a,b\n0.6,0.31\n")
    ran = own_lab("kernel", "predict", HONEST, "--fit", "fit.csv", "--at", other)
    assert ran.status == 2 and '("b"): the fitted rows all have one other value' in ran.stderr


@pytest.mark.parametrize(("early", "late"), [("ab", "dd"), ("abc", "dd"), ("0", "59")])
def test_what_train_never_shows_is_named_and_not_predicted(own_lab, early, late):
    values = [late[t % 4 // 2] if t > 45 and t % 2 else early[t % len(early)] for t in range(60)]
    rows = ((t, it, 10 * (it in late) + t / 100) for t, it in enumerate(values))
    data = own_lab.write("late.csv", as_csv("t,k,y", rows))
    assert 'in "k"' in kernel(own_lab, "init", "./late", "--data", data, "--time", "t").stdout
    assert 'in "k"' in own_lab("kernel", "check", "./late").stdout
    at = [STARTER, "--benchmark", "./late"]
    ran, mean, _, _ = predict(own_lab, f"t,k\n50,{early[0]}\n", *at)
    assert mean == pytest.approx([0.5], abs=0.1) and "7 row(s) cannot be fitted" in ran.stderr
    new = f"t,k\n53,{late[0]}\n"
    ran = own_lab("kernel", "predict", *at, "--at", own_lab.write("at.csv", new))
    assert ran.status == 2 and 'line 2, column 2 ("k")' in ran.stderr and not ran.stdout
    assert predict(own_lab, new, STARTER, "--fit", data)[1] == pytest.approx([10.5], abs=0.5)


def test_rows_to_predict_are_read_as_the_fitted_ones_were(own_lab):
    lines = (f"{x:,};{x // 100},0\n".replace(",", ".", x >= 1000) for x in range(500, 2500, 100))
    fit = own_lab.write("fit.csv", "x;y\n" + "".join(lines))
    for new, expected in [("x\n1.050\n990\n", [10.5, 9.9]), ("x\n1050.0\n", [10.5])]:
        assert predict(own_lab, new, STARTER, "--fit", fit)[1] == pytest.approx(expected, abs=0.1)

    rows = ((float(g), t, 10 * g + t / 10) for g in range(5) for t in range(8))
    fit = own_lab.write("fit.csv", as_csv("g,t,y", rows))
    ran, mean, _, _ = predict(own_lab, "g,t\n3,8\n", STARTER, "--fit", fit, "--group", "g")
    assert mean == pytest.approx([30.8], abs=0.1) and "new group" not in ran.stderr


def test_categories_and_gaps_go_from_init_to_predict_and_splits_lists_every_row(own_lab):
    soils = {"clay": 0, "loam": 5, "sand": -5}
    rows = [
        [row, soil, row % 2 == 0, row % 7, soils[soil] + 2 * (row % 2 == 0) + row % 7]
        for row, soil in enumerate([*soils] * 20)
    ]
    rows[4][3] = "NA"
    data = own_lab.write("pots.csv", "# greenhouse 2\n" + as_csv(",soil,fed,water,y", rows))
    said = kernel(own_lab, "init", "./pots", "--data", data).stdout
    assert "from soil=clay, soil=loam, soil=sand, fed, water." in said
    assert "1 of 60 rows are dropped" in said

    at = [STARTER, "--benchmark", "./pots"]
    _, mean, _, _ = predict(own_lab, "water,fed,soil\n3,TRUE,sand\n3,FALSE,loam\n", *at)
    assert mean == pytest.approx([0, 8], abs=0.1)
    own_lab.write("at.csv", "water,fed,soil\n3,TRUE,Sand\n")
    assert "is a new category" in own_lab("kernel", "predict", *at, "--at", "at.csv").stderr

    listed = list(csv.DictReader(io.StringIO(kernel(own_lab, "splits", "./pots").stdout)))
    assert listed[4] == {"row": "5", "line": "7", "split": "dropped"}
    splits = [row["split"] for row in kernel(own_lab, "splits", "./pots", "--json").records]
    assert splits == [row["split"] for row in listed]
    assert [splits.count(it) for it in ("train", "validation", "test")] == [35, 12, 12]


@pytest.mark.slow
@sizes("count", 12_000, 120_000)
def test_predict_uses_every_row_beyond_those_that_it_fits_exactly(own_lab, count):
    x = np.random.default_rng(0).uniform(size=(count, 2))
    rows = np.column_stack([x, x[:, 0] - 2 * x[:, 1] + noise(count, 1)])
    fit = own_lab.write("fit.csv", as_csv("a,b,y", rows))
    new = "a,b\n0.1,0.1\n0.9,0.2\n"
    ran, mean, lower, upper = predict(own_lab, new, bundle(own_lab, "linear"), "--fit", fit)
    assert f"all {count} rows" in ran.stderr and "sparse approximation" in ran.stderr
    line = np.linalg.lstsq(np.column_stack([x, np.ones(count)]), rows[:, 2])[0]
    assert mean == pytest.approx([[0.1, 0.1, 1], [0.9, 0.2, 1]] @ line, abs=0.003)
    assert upper - lower == pytest.approx([3.92] * 2, abs=0.1)


def test_a_line_of_many_commas_is_refused(own_lab):
    ran = own_lab("kernel", "init", "./wide", "--data", own_lab.write("in", "," * (1 << 20)))
    assert ran.status == 2 and "line 1: it has more than 100000 columns" in ran.stderr
