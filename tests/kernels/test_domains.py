"""`enzyme` and `glucose`. Kernaut has no figures for them, so numpy works them out again."""

import hashlib
import json
import math
import re

import numpy as np
import pytest

from support.kernels import HONEST, READS_NOTHING, bundle, ranking, score, verdicts
from support.lab import ROOT

PATIENTS = ROOT / "resources/benchmarks/glucose/patients.json"
NOTE = "not comparable with Kernaut's"
MEASURES = ["crps", "nlpd", "rmse", "train_nll", "amplitude", "noise"]

CONSTANTS = {
    "kcat": (2, 20),
    "Km": (0.3, 3),
    "Ki": (3, 20),
    "KmB": (0.3, 3),
    "Kp": (1, 8),
    "Ksi": (5, 30),
    "KiA": (1, 10),
    "Ea": (20e3, 40e3),
    "pKa1": (5, 6.5),
    "pKa2": (7.5, 9),
    "n": (1.5, 3.5),
    "back": (0.1, 0.5),
    "tight": (2, 8),
    "beta": (2, 5),
    "g": (0.3, 0.7),
}
# As textbooks write them.
LAWS = {
    "c0_michaelis_menten": "V*A / (Km + A)",
    "c1_competitive_inhibition": "V*A / (Km*(1 + I/Ki) + A)",
    "c2_product_inhibition": "V*A / (Km*(1 + P/Kp) + A)",
    "c3_arrhenius_temperature": "V*A / (Km + A) * np.exp(-Ea/8.314 * (1/T - 1/310))",
    "c4_ph_activity": "V*A / (Km + A) / (1 + 10**(pKa1 - pH) + 10**(pH - pKa2))",
    "c5_pingpong_bisubstrate": "V*A*B / (Km*B + KmB*A + A*B)",
    "c6_uncompetitive_inhibition": "V*A / (Km + A*(1 + I/Ki))",
    "c7_substrate_inhibition": "V*A / (Km + A + A**2/Ksi)",
    "c8_hill_cooperativity": "V * A**n / (Km**n + A**n)",
    "c9_noncompetitive_inhibition": "V*A / (Km + A) / (1 + I/Ki)",
    "c65_ordered_bi_bi": "V*A*B / (KiA*KmB + KmB*A + Km*B + A*B)",
    "c66_reversible_mm": "(V*A/Km - back*V*P/Kp) / (1 + A/Km + P/Kp)",
    "c67_allosteric_act": "V*A*(1 + beta*tight*I/Ki) / (Km*(1 + I/Ki) + A*(1 + tight*I/Ki))",
    "c69_fractal_kinetics": "V * (A/Km)**g",
    "c73_metal_activation": "V*A / (Km + A) * B / (KmB + B)",
}


def measure(x, y, tuned, fitted):
    """The first `tuned` rows choose from the grid, and the first `fitted` predict the rest."""
    # The kernel of HONEST.
    r = math.sqrt(5) * np.linalg.norm(x[:, None] - x, axis=2) / 0.5
    gram = (1 + r + r * r / 3) * np.exp(-r)

    def covariance(rows, amplitude, noise):
        return amplitude * gram[:rows, :rows] + noise * np.eye(rows)

    def loss(choice):
        matrix = covariance(tuned, *choice)
        fit = y[:tuned] @ np.linalg.solve(matrix, y[:tuned]) + np.linalg.slogdet(matrix)[1]
        return (fit + tuned * math.log(math.tau)) / 2

    best = min(((a, n) for a in (0.1, 0.3, 1, 3) for n in (1e-4, 1e-3, 0.01, 0.1)), key=loss)
    cross = best[0] * gram[:fitted, fitted:]
    weights = np.linalg.solve(covariance(fitted, *best), cross)
    error, sigma = y[fitted:] - y[:fitted] @ weights, np.sqrt(sum(best) - (weights * cross).sum(0))
    z = error / sigma
    erf = np.vectorize(math.erf)(z / math.sqrt(2))
    crps = sigma * (z * erf + (math.sqrt(2) * np.exp(-z * z / 2) - 1) / math.sqrt(math.pi))
    nlpd = (np.log(math.tau * sigma**2) + z * z) / 2
    found = crps.mean(), nlpd.mean(), math.sqrt((error**2).mean()), loss(best), *best
    return dict(zip(MEASURES, found, strict=True))


def assert_rows(record, expected):
    rows = record["metadata"]["tasks"]
    assert [row["task"] for row in rows] == list(expected)
    for row, wanted in zip(rows, expected.values(), strict=True):
        assert {key: row[key] for key in wanted} == pytest.approx(wanted, rel=1e-6), row["task"]


def held_out(lab, split, *arguments):
    return lab("kernel", "benchmark", *arguments, "--split", split, "--json")


def with_options(lab, benchmark, options, name="options.json"):
    return "--benchmark", benchmark, "--options", lab.write(name, json.dumps(options, indent=2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prefix", "counts"),
    [("enzyme", "chem_", (10, 10, 5)), ("glucose", "glucose_", (60, 60, 60))],
)
def test_a_domain_passes_check_and_says_whose_data_it_has(own_lab, name, prefix, counts):
    checked = own_lab("kernel", "check", name, "--json")
    assert (checked.status, set(verdicts(checked).values())) == (0, {"passed"})
    assert "{} train, {} validation and {} test".format(*counts) in checked.stdout

    ran = own_lab("kernel", "score", HONEST, "--benchmark", name)
    baselines = [kernel for kernel in ranking(ran.stdout) if kernel.startswith(prefix)]
    assert (ran.status, len(baselines)) == (0, 10)
    assert "failed episodes" not in ran.stdout and NOTE in ran.stdout
    assert NOTE in own_lab("kernel", "archive").stdout
    choice = own_lab("kernel", "select", "--benchmark", name, "--json").record
    assert NOTE in choice["protocol_note"]
    assert {row["failed_tasks"] for row in choice["candidates"]} == {0}
    metadata = held_out(own_lab, "test", HONEST, "--benchmark", name).record["metadata"]
    assert (metadata["successful_tasks"], metadata["failed_tasks"]) == (counts[2], 0)
    assert NOTE in metadata["protocol_note"]


def generator(label):
    return np.random.default_rng(int.from_bytes(hashlib.sha256(label.encode()).digest()[:8], "big"))


def assay(law, seed, fitted=20, queries=20, noise=0.01):
    draw = generator(f"{law}|v{seed % 1000 % 3}").random
    names = {key: low * (high / low) ** draw() for key, (low, high) in CONSTANTS.items()}
    x = np.random.default_rng(seed).random((fitted + queries, 7))
    low, high = np.array([[-2, 0, -2, 0, -2, 278, 4], [2, 50, 2, 20, 1, 368, 10]])
    inputs = dict(zip("A I B P E T pH".split(), (low + x * (high - low)).T, strict=True))
    names |= inputs | {key: 10 ** inputs[key] for key in "ABE"}
    y = eval(LAWS[law], {"np": np, "V": names["kcat"] * names["E"], **names})
    y *= 1 + noise * generator(f"{law}:seed-{seed}|noise").standard_normal(len(y))
    centre = y[:fitted].mean()
    y = (y - centre) / max(y[:fitted].std(), 0.1 * abs(centre), 1e-6)
    return measure(x, y, fitted, fitted)


def assays(laws, first, each=1, **settings):
    seeds = [(law, first + 1000 * place) for place, law in enumerate(laws)]
    seeds = [(law, seed + index) for law, seed in seeds for index in range(each)]
    return {f"{law}:seed-{seed}": assay(law, seed, **settings) for law, seed in seeds}


@pytest.mark.slow
def test_each_law_has_its_textbook_form(own_lab):
    train, test = list(LAWS)[:10], list(LAWS)[10:]
    record = score(own_lab, HONEST, "--benchmark", "enzyme").record
    assert_rows(record, assays(train, 0))
    assert record["score"] == -record["metadata"]["mean_crps"]
    assert record["metadata"]["benchmark"] == "chembench_rate_surrogate"
    flags = ["--benchmark", "enzyme", "--episodes-per-family", 4]
    assert_rows(held_out(own_lab, "test", HONEST, *flags).record, assays(test, 20_000, each=4))


@pytest.mark.slow
def test_the_options_of_enzyme(own_lab):
    # One fit row has no deviation, so the floor sets the scale.
    options = {"train_points": 1, "test_points": 7, "noise_level": 0.2, "worst_domain_weight": 3}
    flags = with_options(own_lab, "enzyme", options)
    record = held_out(own_lab, "validation", HONEST, *flags).record
    expected = assays(list(LAWS)[:10], 10_000, fitted=1, queries=7, noise=0.2)
    assert_rows(record, expected)
    crps = np.array([row["crps"] for row in expected.values()])
    assert record["metadata"]["worst_domain_crps"] == pytest.approx(crps.max())
    assert record["score"] == pytest.approx(-(crps.mean() + 3 * crps.max()))
    assert "plus 3 times the worst" in own_lab("kernel", "score", *flags).stdout

    def digest(*flags):
        return score(own_lab, *flags).records[0]["metadata"]["protocol_digest"]

    plain = digest("--benchmark", "enzyme")
    assert digest(*with_options(own_lab, "enzyme", {"worst_domain_weight": 0})) == plain
    assert digest(*with_options(own_lab, "enzyme", {"noise_level": 0})) != plain


def exported(names):
    """As Kernaut's exporter writes it, with a row of inputs for every minute."""
    errors = generator(str(names))

    def trial(meal, meal_minute, bolus, bolus_minute):
        inputs = np.zeros((360, 4))
        inputs[:, 0], inputs[:, 2] = range(360), 0.01
        inputs[meal_minute : meal_minute + 4, 1], inputs[bolus_minute, 3] = meal / 4, bolus
        times = np.arange(0, 361, 45)
        readings = 140 + meal * np.sin(times / 120) - bolus * times / 9
        readings += errors.normal(size=len(times))
        return {
            "times_min": times.tolist(),
            "cgm_mg_dl": readings.tolist(),
            "minute_inputs": inputs.tolist(),
        }

    actions = [(0, 0, 0, 0), (40, 30, 0, 0), (60, 60, 1.5, 75)]
    return {
        name: {"actions": [None, None, "a7"], "training": [trial(*one) for one in actions]}
        for name in names
    }


def points(trial):
    minute, meal, _, bolus = np.array(trial["minute_inputs"]).T
    meal_minute = next(iter(minute[meal > 0]), 0)
    bolus_minute = next(iter(minute[bolus > 0]), meal_minute)
    rest = [meal.sum() / 60, meal_minute / 360, bolus.sum() / 1.5, bolus_minute / 360]
    return [[time / 360, *rest] for time in trial["times_min"]]


def folds(patients):
    expected = {}
    for name, patient in patients.items():
        trials = patient["training"]
        reference = max(np.var(trials[0]["cgm_mg_dl"] + trials[1]["cgm_mg_dl"]), 1)
        for index, held in enumerate(trials):
            order = [*trials[:index], *trials[index + 1 :], held]
            x = np.concatenate([points(trial) for trial in order])
            y = np.concatenate([trial["cgm_mg_dl"] for trial in order])
            tuned = len(y) - len(held["times_min"])
            fitted = tuned + sum(time <= 45 for time in held["times_min"])
            scale = y[:tuned].std()
            row = measure(x, (y - y[:tuned].mean()) / scale, tuned, fitted)
            row |= {"nlpd": row["nlpd"] + math.log(scale), "rmse": row["rmse"] * scale}
            expected[f"{name}:loto-{index}"] = row | {"nmse": row["rmse"] ** 2 / reference}
    return expected


def test_each_trial_is_predicted_from_its_start_and_the_others(own_lab):
    patients = json.loads(PATIENTS.read_text())
    expected = folds({name: one for name, one in patients.items() if name.startswith("adult")})
    record = held_out(own_lab, "test", HONEST, "--benchmark", "glucose").record
    assert_rows(record, expected)
    assert record["score"] == pytest.approx(-np.mean([row["crps"] for row in expected.values()]))
    nmse = np.reshape([row["nmse"] for row in expected.values()], (10, 6)).mean(axis=1)
    assert record["metadata"]["geomean_cgm_nmse"] == pytest.approx(np.exp(np.log(nmse).mean()))
    # One jail for each patient, one to verify and one to recheck.
    run = own_lab("audit", "show", record["metadata"]["run_id"], "--json").record
    assert len(run["resets"]) == 12


@pytest.mark.slow
def test_the_options_can_be_the_exporters_file_or_name_it(own_lab):
    children = exported(["child#001", "child#004"])
    patients = children | exported(["adolescent#001"])
    direct = with_options(own_lab, "glucose", patients, "data/exported.json")
    record = score(own_lab, HONEST, *direct).record
    assert_rows(record, folds(children))
    assert "protocol_note" not in record["metadata"]

    saved = json.dumps(dict(reversed(patients.items())), indent=1).replace("\n", "\r\n")
    own_lab.write("data/saved.json", "\ufeff" + saved)
    named = with_options(own_lab, "glucose", {"data": "saved.json"}, "data/options.json")
    again = score(own_lab, HONEST, *named).record
    assert again["metadata"]["protocol_digest"] == record["metadata"]["protocol_digest"]

    # Six folds, but only two patients.
    assert "too few patients to tell" in own_lab("kernel", "score", *named).stdout
    refused = held_out(own_lab, "test", HONEST, *named)
    assert refused.status == 2 and "no patient of test" in refused.stderr
    checked = own_lab("kernel", "check", *named[1:])
    assert checked.status == 0 and "3 validation and 0 test" in checked.stdout


def test_our_data_are_ours_under_any_name(own_lab):
    def stamp(*flags):
        metadata = held_out(own_lab, "test", HONEST, "--benchmark", "glucose", *flags).record
        return [metadata["metadata"][key] for key in ("protocol_digest", "protocol_note")]

    assert stamp("--options", own_lab.write("copy.json", PATIENTS.read_text())) == stamp()


def test_a_failure_costs_all_of_one_patients_folds(own_lab):
    patients = exported(["child#001", "child#002"])
    patients["child#002"]["training"][2]["times_min"][-1] = 3600
    source = "def feature_point(x, parameters):\n    assert x[0] != 10\n    return x\n"
    ran = score(own_lab, bundle(own_lab, "k", source), *with_options(own_lab, "glucose", patients))
    metadata = ran.record["metadata"]
    assert [row["task"] for row in metadata["failures"]] == [
        f"child#002:loto-{i}" for i in range(3)
    ]
    crps, nmse = ([row[key] for row in metadata["tasks"]] for key in ("crps", "nmse"))
    assert ran.record["score"] == pytest.approx(-np.mean(crps + [2] * 3))
    assert metadata["geomean_cgm_nmse"] == pytest.approx(math.sqrt(np.mean(nmse) * 2))
    # These two are in mg/dL, where a plain 2 would beat every real forecast.
    readings = [trial["cgm_mg_dl"] for trial in patients["child#002"]["training"]]
    scales = np.array([np.delete(readings, held, axis=0).std() for held in range(3)])
    for key, penalties in [("rmse", 2 * scales), ("nlpd", 2 + np.log(scales))]:
        scored = [row[key] for row in metadata["tasks"]]
        assert metadata[f"mean_{key}"] == pytest.approx(np.mean([*scored, *penalties]))


def test_held_out_patients_reach_no_train_jail(lab):
    held = exported(["adolescent#001", "adult#001"])
    for patient in held.values():
        # The kernel sees this as 0.987654.
        patient["training"][0]["times_min"][-1] = 0.987654 * 360
    flags = with_options(lab, "glucose", exported(["child#001"]) | held, "shown/exported.json")
    data, shown = flags[-1], lab.write("shown/file", "text")
    seeker, control = (
        bundle(lab, f"k{number}", READS_NOTHING, parameters={"path": str(path)})
        for number, path in enumerate([data, shown])
    )
    flags += ("--policy", lab.policy(f'candidate.mounts = ["{shown.parent}"]'))
    for split in ("validation", "test"):
        assert held_out(lab, split, seeker, *flags).record["metadata"]["failed_tasks"] == 0
    ran = score(lab, seeker, control, *flags)
    assert ["score" in record for record in ran.records] == [True, False]

    # The search side keeps every file that a train jail was given, and every request.
    sides = {True: b"", False: (ran.stdout + ran.stderr).encode()}
    for path in filter(lambda path: path.is_file(), lab.store.rglob("*")):
        sides[path.relative_to(lab.store).parts[0].startswith("sealed")] += path.read_bytes()
    marker = re.compile(rb"adolescent#|adult#|0\.987654")
    assert not marker.search(sides[False])
    assert b'"query_y"' in sides[False] and b"child#001" in sides[False]
    assert set(marker.findall(sides[True])) == {b"adolescent#", b"adult#", b"0.987654"}


def child(count=2, name="child#001", **changes):
    trial = {"times_min": [0, 60], "cgm_mg_dl": [90, 120], "minute_inputs": [], **changes}
    return {name: {"training": [trial] * count}}


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ("enzyme", {"difficulty": "hard"}, 'no option "difficulty"; this benchmark has episodes'),
        ("enzyme", {"noise_level": "0.1"}, 'noise_level must be from 0 to 1, not "0.1"'),
        ("enzyme", {"worst_domain_weight": -1}, "worst_domain_weight must be from 0 to 100"),
        ("enzyme", {"train_points": 0}, "train_points must be from 1 to 2000"),
        ("enzyme --episodes-per-family 999", {"test_points": 99}, "more than 100000 points"),
        ("enzyme --rollouts", {}, "--rollouts does not apply to enzyme"),
        ("glucose --secret key", {}, "--secret does not apply to glucose"),
        ("glucose --episodes-per-family 2", {}, "episodes_per_family does not apply to glucose"),
        ("glucose", {"path": "a.json"}, 'no option "path"; this benchmark has data'),
        ("glucose", {"data": 3}, "options.json: data: must be a path"),
        ("glucose", {"data": "absent.json"}, "absent.json: cannot read it"),
        ("glucose", child(name="Child#1"), '"Child#1" is no patient'),
        ("glucose", child(name="adult#001"), "it has no child"),
        ("glucose", {"child#001": {}}, "child#001.training: is missing"),
        ("glucose", child(1), "child#001.training: must have 2 to 20 episodes, not 1"),
        ("glucose", child(cgm_mg_dl=[90]), "training[0].cgm_mg_dl: has length 1, but times_min"),
        ("glucose", child(cgm_mg_dl=[90, None]), "cgm_mg_dl[1]: must be a finite number"),
        ("glucose", child(cgm_mg_dl=[90, math.nan]), "[0].cgm_mg_dl[1]: must be a finite number"),
        ("enzyme", {"noise_level": math.inf}, "noise_level: must be a finite number, not Inf"),
        ("glucose", child(cgm_mg_dl=[90, 1e300]), "cgm_mg_dl[1]: must be at most a million"),
        ("glucose", child(times_min=[0, 45]), "times_min: has nothing after minute 45"),
        ("glucose", child(minute_inputs=[[0, 1, 2]]), "minute_inputs[0]: must have the minute"),
        ("glucose", child(times_min=[50] * 1001, cgm_mg_dl=[9] * 1001), "at most 2000 readings"),
    ],
    ids=range(23),
)
def test_bad_options_name_the_cause(own_lab, arguments, options, expected):
    name, *flags = arguments.split()
    ran = score(own_lab, HONEST, *with_options(own_lab, name, options), *flags)
    assert (ran.status, ran.stdout) == (2, "")
    assert expected in ran.stderr
