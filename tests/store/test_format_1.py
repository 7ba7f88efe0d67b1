"""What the first release wrote opens, verifies and takes new runs, and its attempts stay spent."""

import json
import re
import shutil
import subprocess

import pytest
from make_format_1 import FIXTURES, KEY

from support import verifier
from support.auditing import Unpacked, key, pem, public
from support.kernels import edit
from support.planes import AGAIN, DATA_EDITS, rewrite, rows, sealed

RUNS = [json.loads(line) for line in (FIXTURES / "runs.jsonl").read_text().splitlines()]
SIGNER = (FIXTURES / "public-key.txt").read_text().strip()


def known(records):
    return [{key: record[key] for key in RUNS[0]} for record in records]


def test_the_store(own_lab):
    def listed(*flags):
        partitions = [[], ["--sealed"]]
        return [
            it
            for partition in partitions
            for it in own_lab("audit", "list", "--json", *partition, *flags).records
        ]

    subprocess.run(["tar", "-xzf", FIXTURES / "store.tar.gz", "-C", own_lab.path], check=True)
    checked = [
        verifier.database(own_lab.store / f"{partition}.sqlite")
        for partition in ("audit", "sealed")
    ]
    assert known(record for record, _ in checked[0] + checked[1]) == RUNS
    assert known(listed()) == RUNS
    ran = own_lab("audit", "verify", "--key", SIGNER)
    assert ran.stdout.endswith(f"OK: {len(RUNS)} runs verified\n") and "absent" not in ran.stdout
    for run in RUNS:
        assert len(own_lab("audit", "export", run["run_id"]).records) == run["rpc_calls"]
        assert own_lab("audit", "report", run["run_id"]).status == 0
    assert own_lab("audit", "merge", own_lab.store, "--store", "new", "--key", SIGNER).status == 0
    assert known(listed("--store", "new")) == RUNS

    own_lab.write("store/signing-key.pem", pem(KEY))
    assert own_lab.run().status == own_lab("audit", "prune", "--older-than", "0").status == 0
    assert own_lab("audit", "verify").stdout.endswith(f"OK: {len(RUNS) + 1} runs verified\n")


def test_the_pack(own_lab):
    pack, attempts = shutil.copy(FIXTURES / "final.pack", own_lab.path), RUNS[-2:]
    assert known(record for record, _ in verifier.pack(pack)) == attempts
    ran = own_lab("audit", "verify", pack, "--key", SIGNER, "--json")
    heads = [line["transcript_head"] for line in ran.records]
    assert ran.status == 0 and heads == [run["transcript_head"] for run in attempts]
    assert known(own_lab("audit", "show", pack, "--json").records) == attempts[-1:]
    assert own_lab("audit", "export", pack).records[1]["request"]["answers"] == "final answers\n"
    assert own_lab("audit", "report", pack).status == 0


@pytest.fixture
def old(own_lab):
    """A lab with the store, the task, the policy and the benchmark of `make_workspace`."""
    subprocess.run(["tar", "-xzf", FIXTURES / "workspace.tar.gz", "-C", own_lab.path], check=True)
    own_lab.write("store/signing-key.pem", pem(KEY))
    return own_lab


def attempts(lab):
    """The task's, and the one that a merge brought from a store with another key."""
    return [record for record in sealed(lab) if record["attempt"]]


def test_another_signers_runs_verify_with_their_signer_named(old):
    ran = old("audit", "verify")
    assert ran.status == 0 and f"2 runs: signed by {public(key(2))}, which was not" in ran.stdout
    assert [it["publication"]["eligible"] for it in attempts(old)] == [True, False]
    old("audit", "trust", public(key(2)))
    assert [it["publication"]["eligible"] for it in attempts(old)] == [True, True]


def test_its_runs_rank_by_their_policies_beside_new_ones(old):
    def ranked(*flags):
        return [it["program"] for it in old("rank", "task", "--json", *flags).records]

    assert ranked() == ["chosen", "task/program_0"]
    assert ranked("--policy", "roomy.toml") == ["greedy.py"]
    # Apart from the Python, which is this host's, a new run has the same conditions.
    new = old("run", "task", "greedy.py", "--json").record
    notes = old("rank", "task").stdout
    assert re.search(r"2 under the conditions \w+ \((another Python, )?other packages\)", notes)
    assert new["schema_version"] == 2 and old("audit", "verify").status == 0


def test_its_attempt_is_found_and_packed_with_its_search_run(old):
    first, _ = attempts(old)
    assert old("final", "task", "--json").record == first
    listed = old("audit", "pack", first["run_id"], "--out", "a.pack").stdout
    assert f"search run {first['attempt']['search_run']}" in listed and "program/.env" in listed
    assert old("audit", "verify", "a.pack").status == old("audit", "replay", "a.pack").status == 0
    old("audit", "report", "a.pack", "--out", "a.html")
    assert "not-a-real-one" not in (old.path / "a.html").read_text()


def read_anything(task):
    script = task / "script.py"
    script.write_text(script.read_text().replace("resources/{plane}/answers.txt", "task.md"))


@pytest.mark.parametrize("slip", DATA_EDITS)
def test_its_attempt_stays_spent_after_a_data_edit(old, slip):
    (first, _), task = attempts(old), old.path / "task"
    read_anything(task)
    DATA_EDITS[slip](task / "resources/final/answers.txt")
    old("sync", task)
    assert old("final", task).status == 2
    second = old("final", task, "--json", *AGAIN).record
    assert second["digests"]["program"] == first["digests"]["program"]
    assert second["attempt"]["earlier_on_same_data"] == [first["run_id"]]
    assert second["attempt"]["smoke_programs"] == 1 and not second["publication"]["eligible"]


def test_new_data_can_follow_its_attempt(old):
    (first, _), task = attempts(old), old.path / "task"
    rewrite(task, "resources/final/answers.txt", rows(1))
    assert old("freeze", task).status == 0 and old("final", task).status == 2
    second = old("final", task, "--json", *AGAIN).record
    assert second["attempt"]["earlier_attempts"] == [first["run_id"]]
    assert second["publication"]["eligible"]
    assert old("audit", "pack", second["run_id"], "--out", "a.pack").status == 0
    assert len(Unpacked(old.path / "a.pack").list["runs"]) == 3
    assert len(verifier.pack(old.path / "a.pack")) == 3


def test_its_archive_opens_and_its_benchmarks_test_stays_used(old):
    at = ["--benchmark", "visits"]
    test = ["kernel", "benchmark", "--split", "test", *at]
    [archive] = old.store.glob("kernels/visits-*/archive.sqlite")
    assert "linear" in old("kernel", "archive", "--archive", archive).stdout
    listed = old("kernel", "archive", *at).stdout
    assert "linear" in listed and "an earlier way of scoring" in listed
    # Its candidates are scored again under the corrected protocol, and its selection stands.
    assert old("kernel", "score", *at).status == 0
    found = old("kernel", "archive", *at, "--json").records
    assert len({it["protocol_digest"] for it in found if it["name"] == "linear"}) == 2
    new = old.write("new.csv", f"dose,age\n{2 / 9},{2 / 3}\n")
    assert old("kernel", "predict", *at, "--at", new, "--json").record["mean"] > 0.8
    assert old("kernel", "select", *at).status == 2
    edit(old.path / "visits/benchmark.toml", "seed = 0", "seed = 1")
    assert old("kernel", "select", *at).status == 0
    assert (old(*test).status, old(*test, *AGAIN).status) == (2, 0)
    [earlier] = sealed(old)[-1]["selection"]["earlier_tests"]
    assert earlier["same_data"] is True


def test_its_wrapped_run_verifies_packs_and_replays(own_lab):
    subprocess.run(["tar", "-xzf", FIXTURES / "wrapped.tar.gz", "-C", own_lab.path], check=True)
    own_lab.write("store/signing-key.pem", pem(KEY))
    record = own_lab("audit", "show", "last", "--json").record
    assert record["metrics"]["combined_score"] == 3
    assert own_lab("audit", "pack", "last", "--out", "a.pack").status == 0
    assert own_lab("audit", "verify", "a.pack").status == 0
    replayed = own_lab("audit", "replay", "last", "--json").record
    assert replayed["same"] and replayed["calls_compared"] == record["rpc_calls"] > 1
