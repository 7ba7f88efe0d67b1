"""`kernel score` and `kernel benchmark`: Kernaut's numbers, through both jails."""

import json
import math

import numpy as np
import pytest

from support.kernels import (
    BBO,
    EXAMPLES,
    HONEST,
    VECTORS,
    bundle,
    ranking,
    rejection,
    score,
    table,
    vectors,
)
from support.lab import ROOT, sizes

# Mean CRPS on bbo's train split, from Kernaut's demo archive.
PUBLISHED = {
    "meta_rq_ls0_25_a1_0": 0.5707517085,
    "meta_matern32_ls0_5": 0.5733851103,
    "meta_periodic_ls1_0_p2_0": 0.5746385508,
    "meta_matern52_ls0_5": 0.5794668782,
    "meta_rbf_ls0_25": 0.5833354097,
    "meta_ard_rbf_uniform0_25": 0.5833354097,
    "meta_ard_matern52_uniform0_25": 0.5835723985,
    "meta_ard_matern32_uniform0_25": 0.5855510031,
    "meta_sm_start06": 0.6303411922,
    "meta_linear": 0.7134172598,
}


def by_name(records):
    return {record["metadata"]["candidate_name"]: record for record in records}


def test_the_published_baseline_scores(lab):
    records = by_name(score(lab, "--benchmark", "bbo").records)
    found = {name: -record["score"] for name, record in records.items()}
    assert found == pytest.approx(PUBLISHED, rel=1e-9)
    # The default base kernel on untouched inputs is one of them, by way of the jails.
    jailed = score(lab, lab.write("k.py", HONEST.read_text()), "--task", "bbo").record
    assert -jailed["score"] == pytest.approx(PUBLISHED["meta_matern52_ls0_5"], rel=1e-9)
    digests = {record["metadata"]["protocol_digest"] for record in [jailed, *records.values()]}
    assert len(digests) == 1


def test_the_published_vectors(own_lab):
    expected = [row for row in vectors("published.json") if row["name"] in PUBLISHED]
    records = by_name(score(own_lab, "--benchmark", "bbo").records)
    assert len(expected) == 10
    for row in expected:
        assert records[row["name"]]["candidate_id"] == row["our_id"]
        assert -records[row["name"]]["score"] == pytest.approx(row["published_mean_crps"], rel=1e-9)


def test_every_contract_on_a_dataset(own_lab):
    case = vectors("dataset_gp.json")[2]
    rows = [row for row in case["results"] if row["file"]]
    data = own_lab.write("data.json", json.dumps({"x": case["x"], "y": case["y"]}))
    ran = score(own_lab, *(VECTORS / row["file"] for row in rows), "--data", data)
    assert (ran.status, len(ran.records)) == (0, 8)
    for row, record in zip(rows, ran.records, strict=True):
        assert record["candidate_id"] == row["candidate_id"]
        for key in ("score", "negative_log_likelihood", "jitter", "condition_number"):
            assert record[key] == pytest.approx(row["record"][key], rel=1e-6)
        assert record["metadata"].items() >= row["record"]["metadata"].items()


def test_a_held_out_split_of_greenhouse(own_lab):
    results = vectors("greenhouse/results_validation_e1.json")["results"]
    [row] = [row for row in results if row["file"] == "candidates/spectral.json"]
    flags = ["--benchmark", "greenhouse", "--split", "validation", "--episodes-per-family", 1]
    record = own_lab("kernel", "benchmark", VECTORS / row["file"], *flags, "--json").record
    assert record["score"] == pytest.approx(row["record"]["score"], rel=1e-6)
    assert record["metadata"]["benchmark"] == "greenhouse_forecasting"
    assert "selection_score" not in record["metadata"]


def test_sine_with_its_option(own_lab):
    source = "def feature_point(x, parameters): return [1.0] + list(x)"
    options = own_lab.write("options.json", '{"points": 5}')
    ran = score(own_lab, bundle(own_lab, "k", source), "--benchmark", "sine", "--options", options)
    x = np.linspace(-1, 1, 5)
    y, covariance = np.sin(3 * x), 1 + np.outer(x, x) + 0.1 * np.eye(5)
    loss = y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]
    assert ran.record["score"] == pytest.approx(-(loss + 5 * math.log(math.tau)) / 2, rel=1e-9)


def test_rollouts_change_the_selection_score_and_not_the_score(own_lab):
    plain = score(own_lab, HONEST, *BBO).record
    flags = ["--rollouts", "--bo-steps", 2, "--candidate-pool-size", 16]
    records = by_name(score(own_lab, *BBO, *flags).records)
    rolled, twin = records["honest"], records["meta_matern52_ls0_5"]
    assert rolled["score"] == plain["score"]
    everyone = [record["metadata"] for record in records.values()]
    crps, auc, final = (
        1 - losses[0] / losses[1:].min(axis=0)
        for losses in (
            np.array([[task["crps"] for task in one["tasks"]] for one in everyone]),
            np.array([one["bo"]["regret_auc"] for one in everyone]),
            np.array([one["bo"]["final_regret"] for one in everyone]),
        )
    )
    quality = 0.55 * crps.mean() + 0.3 * auc + 0.1 * final + 0.05 * crps.min()
    change = rolled["metadata"]["selection_score"] - plain["metadata"]["selection_score"]
    assert change == pytest.approx(quality - crps.mean())
    traces = [[task["trace"] for task in r["metadata"]["bo"]["tasks"]] for r in (rolled, twin)]
    assert traces[0] == traces[1] and [len(trace) for trace in traces[0]] == [3] * 5


def test_the_selection_score_is_the_gain_less_the_penalties(own_lab):
    baselines = score(own_lab, *BBO).records
    record = score(own_lab, HONEST, *BBO).record
    crps = np.array([[t["crps"] for t in r["metadata"]["tasks"]] for r in [record, *baselines]])
    gain = np.mean(1 - crps[0] / crps[1:].min(axis=0))
    metadata = record["metadata"]
    assert metadata["nearest_reference_name"] == "reference_matern52_0_5"
    assert metadata["novelty_penalty"] == pytest.approx(0.1) and gain < 0
    conditioning = 0.01 * max(0, math.log10(record["condition_number"]) - 4)
    assert metadata["selection_score"] == pytest.approx(gain - conditioning - 0.1)
    assert record["score"] == -metadata["mean_crps"]


def test_each_bundle_gets_one_line_and_a_bad_one_stops_nothing(own_lab):
    rejected = bundle(own_lab, "rejected", "import os")
    overflows = bundle(
        own_lab, "overflows", "def feature_point(x, parameters): return [x[0] ** 2 / 100]"
    )
    data = own_lab.write("data.csv", "1e100,1\n2,3\n")
    ran = score(own_lab, "missing.json", rejected, overflows, HONEST, "--data", data, "--no-scale")
    assert ran.status == 1
    assert list(map(rejection, ran.records[:3])) == [
        ("bundle_format", None),
        ("source_shape", None),
        ("scoring", 1),
    ]
    assert [record["metadata"]["candidate_name"] for record in ran.records[3:]] == ["honest"]


def test_the_table_says_which_gaps_are_noise(own_lab):
    ran = own_lab("kernel", "score", EXAMPLES / "warp_and_radius.py", "--benchmark", "bbo")
    assert ran.status == 0
    assert ranking(ran.stdout)[:2] == ["warp_and_radius", "meta_rq_ls0_25_a1_0"]
    rows = {line.split()[0]: line for line in ran.stdout.splitlines() if line}
    assert "0.521153  -0.0496" in rows["warp_and_radius"]
    assert rows["meta_matern32_ls0_5"].endswith("within the noise")
    assert rows["meta_linear"].endswith("worse")


def test_a_kernel_that_equals_the_best_baseline_is_not_called_worse(own_lab):
    twin = {"base_kernel": {"kind": "rq", "lengthscale": 0.25, "variance": 1 + 1e-9}}
    path = bundle(own_lab, "twin", HONEST.read_text(), "input_transform", parameters=twin)
    lines = own_lab("kernel", "score", path, "--benchmark", "bbo").stdout.splitlines()
    assert [line.endswith("the same") for line in lines if line.startswith("twin")] == [True]


def test_greenhouse_has_our_composite_beside_kernauts_baselines(own_lab):
    ran = own_lab("kernel", "score", "--benchmark", "greenhouse", "--episodes-per-family", 1)
    [ours] = [line for line in ran.stdout.splitlines() if "baseline (ours)" in line]
    assert ours.startswith("parlatory_trend_season") and len(ranking(ran.stdout)) == 11
    assert "too few episodes to tell" in ran.stdout


@pytest.mark.slow
def test_the_demos_example_leads_the_baselines_on_train(own_lab):
    ran = own_lab("kernel", "score", EXAMPLES / "trend_and_season.py", "--benchmark", "greenhouse")
    assert (ran.status, ranking(ran.stdout)[0]) == (0, "trend_and_season")


def test_a_dataset_is_said_to_be_in_sample_and_the_edge_of_the_grid_is_named(own_lab):
    co2 = (ROOT / "resources/benchmarks/greenhouse/co2.csv").read_text().splitlines(keepends=True)
    data = own_lab.write("co2.csv", "".join(co2[-150:]))
    flags = ["--data", data, "--no-scale"]
    ran = own_lab("kernel", "score", EXAMPLES / "co2_in_ppm.py", HONEST, *flags)
    assert ranking(ran.stdout)[0] == "co2_in_ppm"
    assert "in-sample and unscaled" in ran.stdout
    [warning] = [line for line in ran.stderr.splitlines() if "edge of its grid" in line]
    assert "honest.py" in warning


def test_the_target_can_be_named_in_a_spreadsheets_file(own_lab):
    clean = score(own_lab, HONEST, "--data", own_lab.write("a.csv", "0.5,1\n1.25,3\n")).record
    saved = own_lab.write("b.csv", "\ufeffy;x\r\n1;0,5\r\n3;1,25\r\n;\r\n")
    record = score(own_lab, HONEST, "--data", saved, "--target", "y").record
    assert record["score"] == clean["score"]
    assert own_lab("kernel", "score", "--data", saved).stdout.startswith("data: x from 1 input")


def test_large_honest_values_survive_the_recheck(own_lab):
    # 130 rows leave a last tile so small that its products are summed in another way.
    x = np.random.default_rng(0).uniform(1e4, 1e5, (130, 9))
    data = own_lab.write("data.json", json.dumps({"x": x.tolist(), "y": x[:, 0].tolist()}))
    matrix = bundle(own_lab, "m", "def kernel_matrix(x, parameters): return x @ x.T", "unverified")
    assert score(own_lab, bundle(own_lab, "linear"), matrix, "--data", data).status == 0


@pytest.mark.slow
def test_what_exceeds_a_frame_travels_in_chunks(own_lab):
    # 6.5 million features are 69 MB as base64. Their inner product is the linear kernel.
    wide = "import numpy as np\ndef feature_point(x, parameters): return np.tile(x, 8100) / 90"
    paths = bundle(own_lab, "wide", wide), bundle(own_lab, "narrow")
    wide, narrow = score(own_lab, *paths, "--data", table(own_lab, 400)).records
    assert wide["score"] == pytest.approx(narrow["score"], rel=1e-6)


@sizes("rows", 600, 5_000)
def test_a_matrix_and_its_features_score_alike_on_many_rows(own_lab, rows):
    matrix = bundle(own_lab, "m", "def kernel_matrix(x, parameters): return x @ x.T", "unverified")
    ran = score(own_lab, matrix, bundle(own_lab, "linear"), "--data", table(own_lab, rows))
    assert ran.records[0]["score"] == pytest.approx(ran.records[1]["score"], rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "content", "expected"),
    [
        ("--data in", "x,y\n1,2\n3,<5\n", 'in: line 3, column 2 ("y"): "<5" is not a finite'),
        ("--data in", "1,2\n" * 5_001, "in: it has more than 5000 rows"),
        ("--data in", '{"x": [[1]], "y": [1, 2]}', "in: y: has length 2, but x has 1 rows"),
        ("--data in --target z", "x,y\n1,2\n", 'no column is named "z"'),
        ("--data absent", "", "absent: cannot read it"),
        ("--data in --rollouts", "1,2\n", "--rollouts does not apply"),
        ("--benchmark bob", "", "choose from bbo, greenhouse, enzyme, glucose, sine"),
        ("--benchmark bbo --split test", "", "--split"),
        ("--benchmark bbo --options in", '{"split": "test"}', "the options ask for another split"),
        ("--benchmark bbo --options in", '{"points": 4}', "points does not apply to bbo"),
        ("--benchmark bbo --episodes-per-family 0", "", "must be from 1 to 1000"),
        ("--benchmark bbo --secret in", "short", "a key has 16 to 4096 bytes"),
        ("--benchmark sine --secret key", "", "--secret does not apply to sine"),
        ("--benchmark sine --archive in", "no database" * 20, "cannot be used as a kernel archive"),
    ],
    ids=range(14),
)
def test_bad_usage_names_the_cause(own_lab, arguments, content, expected):
    own_lab.write("in", content)
    ran = score(own_lab, HONEST, *arguments.split())
    assert (ran.status, ran.stdout) == (2, "")
    assert expected in ran.stderr
    assert (own_lab.path / "in").read_text() == content and not (own_lab.path / "key").exists()
