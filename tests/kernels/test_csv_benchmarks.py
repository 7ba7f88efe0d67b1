"""A user's benchmark from a CSV file: from `init` to the test split, with no leak."""

import csv
import io
import json
import math
import re

import pytest

from support.kernels import (
    BBO,
    BENCHMARKS,
    HONEST,
    STARTER,
    bundle,
    edit,
    from_csv,
    query,
    rejection,
    score,
    visits,
)
from support.lab import sizes

GRUNFELD = BENCHMARKS / "grunfeld/grunfeld.csv"
MARKER = re.compile(rb"MARKED|0\.98765")
TRUE_CURVE = "import math\ndef feature_point(x, parameters):\n    return [math.sin(7 * x[0])]\n"
LENGTHSCALE = {"lengthscale": {"type": "float", "scale": "log", "lower": 0.05, "upper": 5}}


def kernel(lab, *arguments):
    ran = lab("kernel", *arguments)
    assert ran.status == 0, ran.stdout + ran.stderr
    return ran


def held_out(lab, directory, split, *arguments):
    flags = ["--benchmark", directory, "--split", split, "--json"]
    return lab("kernel", "benchmark", *arguments, *flags)


def names(ran):
    return [record["metadata"]["candidate_name"] for record in ran.records]


def as_a_spreadsheet_saves(text):
    lines = [line.replace(",", ";").replace(".", ",") + ";" for line in text.splitlines()]
    return "\r\n".join(["\ufeffInvestment;;;;;", ";;;;;", *lines, ";;;;;", ""]).encode()


@pytest.mark.slow
@sizes("trials", 2, 16)
def test_the_five_commands_and_predict_on_real_data_however_it_is_saved(lab, trials):
    text, seen = GRUNFELD.read_text(), []
    for name, saved in [("clean", str.encode), ("sheet", as_a_spreadsheet_saves)]:
        data = lab.write(f"{name}.csv", saved(text))
        new = lab.write("new.csv", saved("\n".join(text.splitlines()[:4])))
        at = ["--benchmark", f"./{name}"]
        lab.flags = ["--store", f"store-of-{name}"]
        kernel(lab, "init", f"./{name}", "--data", data, "--group", "firm")
        edit(lab.path / name / "benchmark.toml", "tuning_trials = 16", f"tuning_trials = {trials}")
        assert "warning  terms_are_stated" in kernel(lab, "check", f"./{name}").stdout
        tables = [
            kernel(lab, "score", f"{name}/starter.py", *at),
            kernel(lab, "select", *at),
            kernel(lab, "benchmark", *at, "--split", "test"),
        ]
        predicted = kernel(lab, "predict", f"{name}/starter.py", *at, "--at", new).stdout
        seen.append([ran.stdout.split("\n", 1)[1] for ran in tables] + [predicted])
    assert seen[0] == seen[1]
    train, _, test, predicted = seen[0]
    assert "starter" in train and "tuned_ard_matern52" in train and ", selected" in test
    rows = list(csv.DictReader(io.StringIO(predicted)))
    assert len(rows) == 3
    assert all(float(row["lower"]) < float(row["invest"]) < float(row["upper"]) for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--time", "day"), ("--time", "day", "--group", "site")])
def test_the_other_ways_to_split_go_from_init_to_test(own_lab, flags):
    rows = (f"{row % 5},{row // 5},{row % 7},{row % 7 + math.sin(row) / 9}\n" for row in range(150))
    directory = from_csv(own_lab, "site,day,x,y\n" + "".join(rows), flags)
    at = ["--benchmark", directory]
    kernel(own_lab, "check", directory)
    kernel(own_lab, "score", directory / "starter.py", *at)
    chosen = kernel(own_lab, "select", *at, "--json").record["candidate_id"]
    [tested] = (
        r for r in held_out(own_lab, directory, "test").records if r["metadata"]["selected"]
    )
    assert tested["candidate_id"] == chosen and tested["metadata"]["mean_rmse"] < 0.2
    new = own_lab.write("new.csv", "site,day,x\n2,10,4\n")
    predicted = kernel(own_lab, "predict", *at, "--at", new, "--json").record
    assert predicted["mean"] == pytest.approx(4, abs=0.2)


@pytest.mark.slow
def test_a_marker_in_held_out_data_reaches_nothing_of_train(lab):
    # The names keep their order, and so their splits.
    manifest = (from_csv(lab, name="plain") / "benchmark.toml").read_text()
    held = re.findall(r"p\d", manifest.split("\nvalidation = ")[1].split("#")[0])
    text = visits()
    for name in held:
        text = re.sub(rf"(?m)^{name},[^,]*,(.*),.*", rf"{name}MARKED,0.98765,\1,0.98765", text)
    directory = from_csv(lab, text)
    at = ["--benchmark", directory]
    talker = lab.write(
        "talker.py", "def transform_point(x, parameters):\n    print(x.tolist())\n    return x\n"
    )
    space = lab.write("space.json", json.dumps({"gain": LENGTHSCALE["lengthscale"]}))

    train = [kernel(lab, "check", directory), kernel(lab, "score", talker, *at, "--follow")]
    kernel(lab, "select", *at)
    kernel(lab, "benchmark", talker, *at, "--split", "validation")
    kernel(lab, "benchmark", *at, "--split", "test")
    kernel(lab, "predict", talker, *at, "--at", "visits.csv")
    kernel(lab, "gram", talker, *at, "--data", "visits.csv")
    train += [
        kernel(lab, "score", talker, *at, "--tune", space, "--json", "--follow"),
        kernel(lab, "archive", "--json"),
        lab("audit", "list", "--json"),
    ]

    # The search side keeps every file that a train jail was given, and both of its logs.
    sides = {True: b"", False: "".join(ran.stdout + ran.stderr for ran in train).encode()}
    sides[False] += (directory / "context.md").read_bytes()
    for path in filter(lambda path: path.is_file(), lab.store.rglob("*")):
        sides[path.relative_to(lab.store).parts[0].startswith("sealed")] += path.read_bytes()
    assert not MARKER.search(sides[False])
    assert b'"query_y"' in sides[False] and b"0.1111111" in sides[False]
    assert set(MARKER.findall(sides[True])) == {b"MARKED", b"0.98765"}


@pytest.mark.slow
def test_the_test_split_takes_only_the_selection_and_then_fixes_it(own_lab):
    directory = from_csv(own_lab)
    at = ["--benchmark", directory]
    only_dose = own_lab.write("dose.py", TRUE_CURVE)
    kernel(own_lab, "score", HONEST, *at)
    refused = held_out(own_lab, directory, "test", HONEST)
    assert refused.status == 2 and "kernel select" in refused.stderr

    first = kernel(own_lab, "select", *at, "--json").record
    assert first["origin"] == "baseline" and first["tested_at"] is None
    chosen = score(own_lab, only_dose, *at).record["candidate_id"]
    [archive] = own_lab.store.glob("kernels/*/archive.sqlite")
    before = archive.read_bytes()
    second = kernel(own_lab, "select", *at, "--json").record
    assert second["candidate_id"] == chosen == second["candidates"][0]["candidate_id"]
    assert [row["origin"] for row in second["candidates"]].count("baseline") == 10

    refused = held_out(own_lab, directory, "test", HONEST)
    assert (refused.status, refused.stdout) == (2, "") and chosen in refused.stderr
    tested = held_out(own_lab, directory, "test").records
    assert [record["metadata"]["selected"] for record in tested] == [True] + [False] * 10
    assert held_out(own_lab, directory, "test", only_dose).record["score"] == tested[0]["score"]
    again = own_lab("kernel", "select", *at)
    assert again.status == 2 and "cannot change" in again.stderr
    assert archive.read_bytes() == before

    # An edit is a new protocol with a new archive, but its test rows are not new.
    edit(directory / "benchmark.toml", "seed = 0", "seed = 1")
    edited = kernel(own_lab, "select", *at)
    assert "no accepted candidate" in edited.stderr and "has had a test already" in edited.stderr


def test_other_options_do_not_open_the_test_split_again(own_lab):
    plain = ["--benchmark", from_csv(own_lab)]
    other = [*plain, "--options", own_lab.write("options.json", '{"fit_rows": 127}')]
    for flags in (plain, other):
        kernel(own_lab, "select", *flags)
    kernel(own_lab, "benchmark", *other, "--split", "test")
    for command in (["select"], ["benchmark", "--split", "test"]):
        ran = own_lab("kernel", *command, *plain)
        assert (ran.status, ran.stdout) == (2, "") and "on test under other options" in ran.stderr
    kernel(own_lab, "benchmark", *other, "--split", "test")

    [record] = (path for path in own_lab.store.glob("sealed-*/*.json") if is_tested(path))
    record.write_text("{")
    assert "restore it" in own_lab("kernel", "select", *plain).stderr


def is_tested(choice):
    return json.loads(choice.read_text())["tested_at"] is not None


@pytest.mark.slow
def test_the_rule_and_the_shortlist_are_applied(own_lab):
    directory = from_csv(own_lab)
    rule = 'rule = "beats_baselines"\nshortlist = 1'
    edit(directory / "benchmark.toml", 'rule = "best_score"', rule)
    only_dose = own_lab.write("dose.py", TRUE_CURVE)
    kernel(own_lab, "score", HONEST, only_dose, "--benchmark", directory)
    choice = kernel(own_lab, "select", "--benchmark", directory, "--json").record
    ours = [row["candidate_name"] for row in choice["candidates"] if row["origin"] != "baseline"]
    # It leads, but two groups cannot tell that from noise.
    assert ours == ["dose"] == [choice["candidates"][0]["candidate_name"]]
    assert choice["origin"] == "baseline"


@pytest.mark.slow
def test_a_built_in_test_split_takes_any_bundle_and_says_if_it_was_selected(own_lab):
    options = own_lab.write("options.json", '{"episodes_per_family": 1}')
    at = ["--benchmark", "bbo", "--options", options]
    chosen = kernel(own_lab, "select", *at, "--json").record["candidate_id"]
    test = [*at, "--split", "test", "--json"]
    assert kernel(own_lab, "benchmark", HONEST, *test).record["metadata"]["selected"] is False
    records = kernel(own_lab, "benchmark", *test).records
    assert [r["candidate_id"] for r in records if r["metadata"]["selected"]] == [chosen]
    kernel(own_lab, "select", *at)


@pytest.mark.slow
def test_options_configure_train_alone(own_lab):
    directory = from_csv(own_lab)
    at = ["--benchmark", directory, "--options", "options.json"]
    for text, expected in [
        ('{"split": "validation"}', "the options ask for another split"),
        ('{"test": ["p1"]}', 'there is no option "test"'),
        ('{"fit_rows": 1}', "fit_rows must be from 2"),
    ]:
        own_lab.write("options.json", text)
        ran = score(own_lab, HONEST, *at)
        assert ran.status == 2 and expected in ran.stderr
    own_lab.write("options.json", '{"split": "train", "fit_rows": 8}')
    plain = ["--benchmark", directory]
    assert len({score(own_lab, HONEST, *flags).record["score"] for flags in (at, plain)}) == 2
    validation = ["benchmark", HONEST, "--split", "validation", "--json"]
    assert len({kernel(own_lab, *validation, *flags).record["score"] for flags in (at, plain)}) == 1


@pytest.mark.slow
def test_verification_is_on_the_inputs_range_with_a_relative_tolerance(own_lab):
    at = ["--benchmark", from_csv(own_lab)]
    source = "import numpy as np\ndef feature_point(x, parameters):\n    return {}\n".format
    for name, valid in [("root", "np.sqrt(x)"), ("large", "1e5 * x")]:
        path = bundle(own_lab, name, source(valid))
        assert own_lab("kernel", "verify", path).status == 1
        kernel(own_lab, "verify", path, *at)
    logarithm = score(own_lab, bundle(own_lab, "log", source("np.log(x)")), *at)
    assert rejection(logarithm.record) == ("execution", None)


def test_the_declared_metric_penalty_and_weights_make_the_score(own_lab):
    lines = visits(patients=20).splitlines(keepends=True)
    uneven = [line for index, line in enumerate(lines) if index % 7 != 3]
    directory = from_csv(own_lab, "".join(uneven))
    changes = ['"crps"\n', '"rmse"\n', "= 5.0", "= 7.5", 'weights = "groups"', 'weights = "rows"']
    edit(directory / "benchmark.toml", *changes, "fit_rows = 128", "fit_rows = 60")
    # No sample that is computed again has as many rows.
    source = "def kernel_matrix(x, parameters):\n    assert len(x) != 68\n    return x @ x.T\n"
    flaky = bundle(own_lab, "flaky", source, "unverified")
    record = score(own_lab, flaky, "--benchmark", directory).record
    metadata, weights = record["metadata"], record["metadata"]["scoring"]["weights"]
    assert {weights[row["task"]] for row in metadata["failures"]} == {8}
    total = sum(9 * row["rmse"] for row in metadata["tasks"]) + 8 * 7.5 * metadata["failed_tasks"]
    assert -record["score"] == metadata["raw_loss"] == pytest.approx(total / sum(weights.values()))


@pytest.mark.slow
def test_noisy_data_gets_a_large_noise_and_a_hundred_thousand_rows_are_sampled(own_lab):
    rows = (
        f"{row % 5000},{row % 97},{math.sin(row % 97 / 15) + 2 * math.sin(row**1.5)}\n"
        for row in range(100_000)
    )
    directory = from_csv(own_lab, "patient,x,y\n" + "".join(rows), trials=1)
    said = kernel(own_lab, "init", "again", "--data", "visits.csv", "--group", "patient").stdout
    assert "a sample of at most 24 groups" in said
    edit(directory / "benchmark.toml", "max_groups = 24", "max_groups = 5")
    record = score(own_lab, STARTER, "--benchmark", directory).record
    assert record["metadata"]["successful_tasks"] == 5 and record["jitter"] > 0.5
    at = own_lab.write("at.csv", "x\n24\n")
    flags = ["--benchmark", directory, "--at", at, "--max-fit-rows", 500, "--json"]
    predicted = kernel(own_lab, "predict", STARTER, *flags)
    assert "500 of the 100000 rows" in predicted.stderr
    assert predicted.record["mean"] == pytest.approx(1, abs=0.4)


def test_init_says_how_it_splits_and_loses_nothing(own_lab):
    data = own_lab.write("in.csv", visits())
    named = own_lab.write("named.csv", visits(10, 2).replace("\np", "\nq", 5))
    refused = own_lab("kernel", "init", "rows", "--data", named)
    assert refused.status == 2 and not (own_lab.path / "rows").exists()
    assert '("patient"): the column holds text' in refused.stderr and "--inputs" in refused.stderr
    rows = kernel(own_lab, "init", "rows", "--data", data, "--inputs", "dose,age")
    assert "splits rows at random" in rows.stdout
    manifest = (own_lab.path / "rows/benchmark.toml").read_text()
    assert 'licence = "unspecified"' in manifest and 'revision = "sha256:' in manifest
    again = own_lab("kernel", "init", "rows", "--data", data, "--group", "patient")
    assert again.status == 2 and (own_lab.path / "rows/benchmark.toml").read_text() == manifest
    alike = own_lab.write("alike.csv", visits().replace("p3,", "P3,", 1))
    said = kernel(own_lab, "init", "alike", "--data", alike, "--group", "patient").stdout
    assert "only in case" in said


def test_a_directory_is_told_from_a_built_in_name_and_from_a_file(own_lab):
    assert "kernel check ./sine`" in kernel(own_lab, "init", "sine").stdout
    verify = ["kernel", "verify", HONEST, "--benchmark"]
    assert "for the directory, write ./sine" in own_lab(*verify, "sine").stderr
    assert "built-in" not in kernel(own_lab, *verify[1:], "./sine").stderr
    assert "it is a file" in own_lab(*verify, "sine/benchmark.toml").stderr


def test_a_baseline_has_a_lengthscale_for_each_column(own_lab):
    directory = from_csv(own_lab, trials=8)
    best = max(score(own_lab, "--benchmark", directory).records, key=lambda r: r["score"])
    assert best["metadata"]["candidate_name"].startswith("tuned_ard_")
    [archive] = own_lab.store.glob("kernels/*/archive.sqlite")
    sql = "SELECT payload FROM candidates WHERE candidate_id = ?"
    [(payload,)] = query(archive, sql, best["candidate_id"])
    dose, age = json.loads(payload)["parameters"]["tree"]["lengthscales"]
    assert age > 10 * dose


def test_tuning_archives_its_trials_and_scores_the_best(own_lab):
    at = ["--benchmark", from_csv(own_lab, trials=4)]
    space = own_lab.write("space.json", json.dumps(LENGTHSCALE))
    assert score(own_lab, STARTER, *at, "--tune", space, "--tune-budget", 9).status == 2
    tuned = score(own_lab, STARTER, *at, "--tune", space).record
    [archive] = own_lab.store.glob("kernels/*/archive.sqlite")
    rows = query(archive, "SELECT payload FROM parameter_trials")
    trials = [json.loads(payload) for (payload,) in rows]
    lengths = sorted(trial["parameters"].get("lengthscale", 0) for trial in trials)
    assert lengths == [0, *(pytest.approx(0.05 * 100**unit) for unit in (0.25, 0.5, 0.75))]
    best = max(trials, key=lambda trial: trial["score"])
    assert best["evaluation"]["candidate_id"] == tuned["candidate_id"]
    price = 0.001 * math.log(2)
    assert best["score"] == pytest.approx(tuned["metadata"]["selection_score"] - price)
    assert query(archive, "SELECT count(*) FROM candidates WHERE name = 'starter'") == [(1,)]


def test_tuning_warns_of_a_path_that_nothing_reads(own_lab):
    space = own_lab.write("space.json", json.dumps({"length": LENGTHSCALE["lengthscale"]}))
    ran = score(own_lab, STARTER, "--benchmark", from_csv(own_lab), "--tune", space)
    assert ran.stderr.count('nothing read the parameter "length"') == 1


@pytest.mark.slow
def test_tuning_on_a_built_in_benchmark_tunes_the_baselines_too(own_lab):
    space = own_lab.write("space.json", json.dumps(LENGTHSCALE))
    assert "tuned_rq" not in names(score(own_lab, *BBO))
    table = kernel(own_lab, "score", STARTER, *BBO, "--tune", space, "--tune-budget", 2)
    assert "best of 2 trials" in table.stderr and "tuned_rq" in table.stdout
    assert "tuned_rq" in names(score(own_lab, *BBO))
