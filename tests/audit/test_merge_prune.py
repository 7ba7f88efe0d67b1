"""`audit merge` loses and repeats nothing, and `audit prune` takes only what no run still needs."""

import shutil

import pytest

from support import verifier
from support.auditing import run, sql
from support.lab import wait_for


def salted(candidate):
    """One payload that all runs share, and megabytes that the policy's SALT makes its own."""
    import os

    candidate.reset()
    candidate.call(shared=True)
    for number in range(3):
        candidate.call(data=f"{os.environ['SALT']}{number}".ljust(1_500_000))


def silent(request):
    return None


def salt(lab, text, *flags):
    return lab.run(salted, silent, *flags, policy=f'evaluator.environment.SALT = "{text}"').record


def counts(ran):
    return [(line["added"], line["present"]) for line in ran.records]


@pytest.mark.slow
def test_merging_can_be_repeated_and_needs_its_sources_no_more(lab):
    records = [run(lab, "--store", name) for name in ["a", "b", "a"]]
    records.append(salt(lab, "own"))
    calls = lab("audit", "export", "last", "--store", "b").stdout
    signers = [lab("audit", "key", "--store", name).stdout.strip() for name in "aab"]
    lab("audit", "pack", "last", "--store", "b", "--out", "b.pack")
    lab.trust("a", "b")

    assert counts(lab("audit", "merge", "a", "b.pack", "--json")) == [(2, 0), (1, 0)]
    again = lab("audit", "merge", "a", "b", "b.pack", lab.store, "--json")
    assert again.status == 0 and counts(again) == [(0, 2), (0, 1), (0, 1), (0, 4)]
    for name in "ab":
        shutil.rmtree(lab.path / name)

    assert lab("audit", "list", "--json").records == records
    assert lab("audit", "export", records[1]["run_id"]).stdout == calls
    ran = lab("audit", "verify", "--json")
    assert ran.status == 0 and [line["notes"] for line in ran.records] == [[]] * 4
    assert [line["signer_is"] for line in ran.records] == ["trusted"] * 3 + ["store"]
    assert [signer for _, signer in verifier.database(lab.store / "audit.sqlite")][1:] == signers

    lab("audit", "pack", records[0]["run_id"], "--out", "a.pack")
    packed = lab("audit", "verify", "a.pack", "--key", signers[0], "--json")
    assert packed.status == 0 and packed.record["notes"] == ["other_packer"]


def test_merges_at_once_add_each_run_once(own_lab):
    own_lab("run", own_lab.task(), *[own_lab.program()] * 6, "--store", "a")
    own_lab.trust("a")
    merges = [own_lab.start("audit", "merge", "a", "--json") for _ in range(4)]
    assert sum(own_lab.finish(merge).record["added"] for merge in merges) == 6
    assert own_lab("audit", "verify").stdout.endswith("OK: 6 runs verified\n")


def test_a_bad_run_or_source_blocks_no_other(own_lab):
    bad, good = run(own_lab, "--store", "a"), run(own_lab, "--store", "a")
    sql(own_lab.path / "a", "DELETE FROM entries WHERE run = 0 AND position = 2")
    own_lab.trust("a")
    ran = own_lab("audit", "merge", "a")
    assert ran.status == 1 and f"run {bad['run_id']} was left out" in ran.stderr
    assert own_lab("audit", "list", "--json").records == [good]
    assert own_lab("audit", "verify").status == 0

    ran = own_lab(
        "audit",
        "merge",
        own_lab.task(),
        "absent",
        own_lab.store,
        "--store",
        "b",
        "--key",
        own_lab.key_of("a"),
    )
    assert ran.status == 2 and "is not a store" in ran.stderr and "does not exist" in ran.stderr
    assert "1 run added" in ran.stdout


def test_a_live_run_waits_for_the_next_merge_and_a_killed_one_comes(own_lab):
    program = own_lab.program(prelude="import time; time.sleep(999)")
    supervisor = own_lab.start("run", own_lab.task(), program, "--store", "a")
    wait_for(lambda: "running" in own_lab("audit", "list", "--store", "a").stdout, "the run")
    own_lab.trust("a")
    assert "1 still running" in own_lab("audit", "merge", "a").stdout
    supervisor.kill()
    supervisor.wait()
    assert counts(own_lab("audit", "merge", "a", "--json")) == [(1, 0)]
    assert own_lab("audit", "list", "--json").record["outcome"] == "interrupted"


@pytest.mark.slow
def test_pruning_frees_old_payloads_and_leaves_the_chains_verifiable(lab):
    def prune(*flags):
        return lab("audit", "prune", "--json", *flags).record

    def requests(record, *flags):
        return [it["request"] for it in lab("audit", "export", record["run_id"], *flags).records]

    old = salt(lab, "old")
    size = (lab.store / "audit.sqlite").stat().st_size
    assert prune() == prune("--older-than", "2h") == {"runs": 0, "payload_bytes": 0}
    planned = prune("--older-than", "0", "--dry-run")
    assert planned["runs"] == 1 and planned["payload_bytes"] > 4_500_000 and all(requests(old))
    assert prune("--older-than", "0d") == planned
    assert (lab.store / "audit.sqlite").stat().st_size < size - 4_400_000
    assert prune("--older-than", "0") == {"runs": 0, "payload_bytes": 0}
    assert requests(old) == [None] * 5 and "pruned" in lab("audit", "show", "last").stdout

    # A new run takes the same payloads up again, and the sweep must leave them.
    new = salt(lab, "old")
    assert prune() == {"runs": 0, "payload_bytes": 0} and all(requests(new))
    lab("audit", "pack", old["run_id"], "--out", "old.pack")
    lab("audit", "merge", lab.store, "--store", "merged", "--key", lab.key_of(lab.store))
    for flags in [[], ["--store", "merged"]]:
        ran = lab("audit", "verify", "--json", *flags)
        assert ran.status == 0 and [line["notes"] for line in ran.records] == [["pruned"], []]
    assert lab("audit", "verify", "old.pack", "--json").record["notes"] == ["pruned"]
    assert [record for record, _ in verifier.database(lab.store / "audit.sqlite")] == [old, new]
    assert lab("audit", "prune", "--older-than", "soon").status == 2


@pytest.mark.slow
def test_pruning_spares_what_a_live_run_shares(own_lab):
    def script(candidate):
        import time

        candidate.reset()
        for number in range(150):
            candidate.call(number=number)
            time.sleep(0.005)

    task = own_lab.task(script)
    own_lab("run", task)
    live = own_lab.start("run", task)
    wait_for(lambda: 1 < len(own_lab("audit", "export", "last").records) < 150, "its first calls")
    assert own_lab("audit", "prune", "--older-than", "0", "--json").record["runs"] >= 1
    while live.poll() is None:
        assert own_lab("audit", "prune").status == 0
    assert own_lab("audit", "verify").status == 0
