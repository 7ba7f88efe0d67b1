"""The archive: Kernaut's schema, one protocol at a time, and nothing but train."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from support.kernels import BBO, HONEST, bundle, query, score, table
from support.lab import ROOT

COLUMNS = {
    "candidates": "candidate_id name contract",
    "evidence": "id candidate_id tier accepted",
    "evaluations": "id candidate_id score runtime_seconds",
    "runs": "run_id",
    "events": "id run_id sequence",
    "formulations": "formulation_id",
    "candidate_drafts": "draft_id",
    "parameter_trials": "trial_id draft_id score",
}
HELD_OUT = re.compile(
    rb'seed-[12]\d{4}|"validation"|"test"|/validation|/test\b'
    rb"|bukin|dropwave|griewank|holdertable|rosenbrock|rastrigin"
)


def listing(lab, *flags):
    return lab("kernel", "archive", *flags, "--json").records


def kernauts_archive(lab):
    path = lab.path / "kernaut.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript((ROOT / "tests/fixtures/kernaut_archive.sql").read_text())
    return path


def test_the_archive_has_kernauts_tables_and_payloads(own_lab):
    path = own_lab.path / "new/archive.sqlite"
    parameters = {"z": 10**30, "a": 1.0}
    kernel = bundle(own_lab, "k", parameters=parameters, rationale="why", unknown=1)
    record = score(own_lab, kernel, "--benchmark", "sine", "--archive", path).record
    for name, leading in COLUMNS.items():
        columns = [row[1] for row in query(path, f"PRAGMA table_info({name})")]
        assert columns == [*leading.split(), "payload", "created_at"]

    [(candidate_id, _, _, payload, created_at)] = query(path, "SELECT * FROM candidates")
    stored = json.loads(payload)
    assert candidate_id == record["candidate_id"] and len(stored) == 22
    assert json.dumps(stored["parameters"]) == json.dumps(parameters)
    assert (stored["rationale"], stored["origin"]) == ("why", "discovered")
    assert datetime.fromisoformat(created_at).isoformat(timespec="microseconds") == created_at
    [(payload,)] = query(path, "SELECT payload FROM evaluations")
    assert json.loads(payload) == record
    assert query(path, "SELECT tier, accepted FROM evidence") == [(2, 1)]


def test_an_archive_from_kernaut_is_listed_by_its_latest_rows(own_lab):
    path = kernauts_archive(own_lab)
    rows = listing(own_lab, "--archive", path)
    assert [(row["candidate_id"], row["origin"], row["tier"], row["score"]) for row in rows] == [
        ("aaaa", "discovered", 2, -0.5),
        ("bbbb", "discovered", 1, -0.1),
        ("cccc", "discovered", None, None),
    ]
    assert listing(own_lab, "--archive", path, "--frontier") == rows[:1]
    assert "slow\\u{1b}" in own_lab("kernel", "archive", "--archive", path).stdout


@pytest.mark.slow
def test_its_discoveries_count_for_novelty_and_its_scores_stay_apart(own_lab):
    path = kernauts_archive(own_lab)
    before = query(path, "SELECT * FROM evaluations")
    twin = own_lab.write("twin.py", "def transform_point(x, parameters):\n    return x**2\n")
    for _ in range(2):
        metadata = score(own_lab, twin, *BBO, "--archive", path).record["metadata"]
        assert (metadata["nearest_reference_name"], metadata["novelty_passed"]) == ("theirs", False)
    # Their candidate was probed once, and the baselines archived once.
    assert len(own_lab("audit", "list", "--json").records) == 3
    after = query(path, "SELECT * FROM evaluations")
    assert after[:3] == before and len(after) == 3 + 10 + 2
    assert query(path, "PRAGMA journal_mode") == [("wal",)]
    tables = own_lab("kernel", "archive", "--archive", path).stdout
    assert tables.count("Scored by Kernaut") == tables.count("bbo, train, protocol") == 1


def test_scores_of_different_protocols_are_never_compared(own_lab):
    path = own_lab.path / "archive.sqlite"
    first, second = table(own_lab, 10, "a.csv"), table(own_lab, 20, "b.csv")
    scores = {
        score(own_lab, HONEST, "--data", d, "--archive", path).record["score"]
        for d in (first, second)
    }
    assert {row["score"] for row in listing(own_lab, "--archive", path, "--frontier")} == scores
    assert len(scores) == 2 and len(listing(own_lab, "--archive", path, "--data", first)) == 1


def test_the_frontier_trades_score_for_time(own_lab):
    path = own_lab.path / "archive.sqlite"
    score(own_lab, "--benchmark", "sine", "--archive", path)
    names = [row["name"] for row in listing(own_lab, "--archive", path)]
    owned = "candidate_id IN (SELECT candidate_id FROM candidates WHERE name = ?)"
    for name, seconds in zip(names, [5, 6, 3, 3, 4, 1, 2, 9], strict=True):
        query(path, f"UPDATE evaluations SET runtime_seconds = ? WHERE {owned}", seconds, name)
    frontier = [row["name"] for row in listing(own_lab, "--archive", path, "--frontier")]
    assert frontier == [names[0], names[2], names[5]]


def test_baselines_are_cached_and_a_damaged_cache_is_made_again(own_lab):
    first = score(own_lab, *BBO).records
    assert score(own_lab, *BBO).records == first
    [cache] = own_lab.store.glob("kernels/*/baselines.json")
    cache.write_text("[{")
    again = score(own_lab, *BBO).records
    assert [r["score"] for r in again] == [r["score"] for r in first] and again != first


@pytest.mark.slow
def test_nothing_of_validation_or_test_reaches_search(own_lab):
    options = own_lab.write("options.json", '{"episodes_per_family": 1}')
    flags = ["--benchmark", "bbo", "--options", options]
    kernel = own_lab.write(
        "k.py", "def transform_point(x, parameters):\n    print(x[0])\n    return x\n"
    )
    train = score(own_lab, kernel, bundle(own_lab, "rejected", "import os"), *flags).records[0]
    [archive] = own_lab.store.glob("kernels/*/archive.sqlite")
    before = archive.read_bytes()

    # With no bundle named, it takes the archive's accepted candidate and the ten winners.
    test = own_lab("kernel", "benchmark", *flags, "--split", "test", "--json").records
    assert [r["metadata"]["origin"] for r in test] == ["discovered"] + ["baseline"] * 10
    chosen = ["--candidate-id", train["candidate_id"][:8], "--episodes-per-family", 2]
    validation = own_lab("kernel", "benchmark", *flags, *chosen, "--split", "validation", "--json")
    assert validation.record["metadata"]["task_count"] == 10
    assert archive.read_bytes() == before

    said = own_lab("kernel", "score", kernel, *flags, "--follow")
    outputs = [said.stdout, said.stderr, score(own_lab, *flags).stdout, str(listing(own_lab))]
    outputs.append(own_lab("audit", "list", "--json").stdout)
    sides = {True: b"", False: "".join(outputs).encode()}
    for path in filter(lambda path: path.is_file(), own_lab.store.rglob("*")):
        sides[path.relative_to(own_lab.store).parts[0].startswith("sealed")] += path.read_bytes()

    # The sealed side is the control: each trace is one that can be found.
    assert HELD_OUT.search(sides[True]) and not HELD_OUT.search(sides[False])
    for record in (test[0], validation.record):
        run_id = record["metadata"]["run_id"]
        log = (own_lab.store / "sealed" / run_id / "candidate.log").read_text()
        for trace in (run_id, repr(record["score"]), log.split()[-40]):
            assert trace.encode() in sides[True] and trace.encode() not in sides[False]


def test_looking_for_what_is_absent_makes_nothing(own_lab):
    ran = own_lab("kernel", "archive", "--benchmark", "bbo", "--secret", "typo")
    assert ran.status == 2 and "typo: cannot be read" in ran.stderr
    for flags in (["archive", "--archive", "typo"], ["score", *BBO, "--candidate-id", "0d"]):
        ran = own_lab("kernel", *flags)
        assert ran.status == 2 and "there is no such archive" in ran.stderr
    assert not (own_lab.path / "typo").exists()
