"""Final attempts, as verify, pack and merge see them."""

import json
import shutil

import pytest

from support import planes
from support.auditing import Unpacked, copy, key, public, sql


@pytest.fixture
def task(own_lab):
    return planes.task(own_lab)


def attempt(lab, task, *flags):
    ran = lab("final", task, task / "program_0", "--json", *flags)
    assert ran.status == 0, ran
    return ran.record["run_id"]


@pytest.mark.slow
def test_a_pack_holds_every_attempt_and_a_search_pack_none(own_lab, task):
    search = own_lab("run", task, "--json").record["run_id"]
    own_lab("final", task, "--smoke")
    first = attempt(own_lab, task)
    (task / "helper.py").write_text("")
    second = attempt(own_lab, task, *planes.AGAIN)
    assert own_lab("audit", "pack", first, "--out", task / "a.pack").status == 2

    for run in first, second:
        assert own_lab("audit", "pack", run, "--out", "a.pack").status == 0
        ran = own_lab("audit", "verify", "a.pack", "--json")
        assert ran.status == 0
        assert [line["run_id"] for line in ran.records] == [search, first, second]
    assert own_lab("audit", "report", "a.pack", "-o", "a.html", "--store", "none").status == 0
    assert first in (own_lab.path / "a.html").read_text()

    unpacked = Unpacked(own_lab.path / "a.pack")
    unpacked.files = {name: it for name, it in unpacked.files.items() if first not in name}
    del unpacked.list["runs"][1]
    ran = own_lab("audit", "verify", unpacked.relist(key(1)).write(own_lab.path / "b.pack"))
    assert ran.status == 1 and f"the earlier attempt {first} is missing" in ran.stdout

    own_lab("audit", "pack", "last", "--out", "search.pack")
    content = (own_lab.path / "search.pack").read_bytes()
    assert b"search answers" in content and b"final answers" not in content
    for flags in [[], ["--json"]]:
        ran = own_lab("audit", "verify", *flags)
        assert ran.status == 0 and first not in ran.stdout + ran.stderr

    own_lab("audit", "prune", "--older-than", "0")
    assert own_lab("audit", "export", first).records[1]["request"]["answers"] == "final answers\n"


def test_an_attempts_files_and_its_deletion_are_checked(own_lab, task):
    run = attempt(own_lab, task)
    for name in ["invocation.json", "final_manifest.json"]:
        store = copy(own_lab)
        (store / "sealed" / run / name).unlink()
        ran = own_lab("audit", "verify", run, "--store", store)
        assert ran.status == 1 and f"{name}: is missing" in ran.stdout

    sql(own_lab.store, "DELETE FROM entries WHERE position = 1", partition="sealed.sqlite")
    ran = own_lab("final", task)
    assert ran.status == 1 and "(call 0) is missing" in ran.stderr
    (own_lab.store / "sealed.sqlite").unlink()
    ran = own_lab("audit", "verify")
    assert ran.status == 1 and "sealed.sqlite: has been deleted" in ran.stdout


@pytest.mark.slow
def test_merge_reports_two_attempts_on_the_same_data(own_lab, task):
    other = planes.task(
        own_lab, files={"task.md": "Another.\n", "resources/final/answers.txt": "other data\n"}
    )
    own_lab.trust("a", "b")
    first = attempt(own_lab, task, "--store", "a")
    attempt(own_lab, other, "--store", "a")
    second = attempt(own_lab, task, "--store", "b")
    assert "same data" not in own_lab("audit", "merge", "a").stdout
    assert attempt(own_lab, task) == first
    ran = own_lab("audit", "merge", "b")
    assert ran.status == 0 and "2 final attempts on the same data" in ran.stdout
    *_, rivals = own_lab("audit", "merge", "a", "b", "--json").records
    assert rivals == {"attempts_on_the_same_data": [first, second]}
    assert own_lab("audit", "verify").status == 0


@pytest.mark.slow
def test_an_earlier_attempt_of_another_store_ends_eligibility_wherever_it_is_shown(own_lab, task):
    lab = own_lab
    crashes = planes.program(lab, "crashes.py", 1, in_final="os.abort()")
    first = lab("final", task, crashes, "--store", "other", "--json").record["run_id"]
    lab("run", task)
    second = attempt(lab, task)

    def verdicts():
        assert lab("audit", "pack", second, "--out", "a.pack").status == 0
        commands = [["final", task]]
        commands += [
            ["audit", verb, run] for verb in ["show", "verify"] for run in [second, "a.pack"]
        ]
        lines = [lab(*command).stdout.splitlines() for command in commands]
        return {[it for it in each if "publish" in it][-1].split(None, 1)[1] for each in lines}

    [verdict] = verdicts()
    assert verdict.startswith("eligible")
    lab.trust("other")
    assert lab("audit", "merge", "other").status == 0
    reason = f"run {first}, of another store, was an earlier attempt on the same data"
    assert verdicts() == {f"NOT eligible: {reason}"}
    assert reason in lab("final", task, "--json").stderr
    publication = lab("audit", "verify", second, "--json").record["publication"]
    assert publication == {"eligible": False, "reasons": [reason]}


def test_repeating_final_says_what_it_could_not_check(own_lab, task):
    attempt(own_lab, task, "--store", "other", "--out", "out")
    assert "note" not in own_lab("final", task, "--store", "other").stderr
    signer = own_lab("audit", "key", "--store", "other").stdout.strip()
    own_lab.trust("other")
    own_lab("audit", "merge", "other")
    (own_lab.path / "out").rename(own_lab.path / "moved")
    ran = own_lab("final", task)
    assert ran.status == 0 and "directory is absent" in ran.stderr
    assert f"signed by {signer}, which the store trusts" in ran.stderr


def test_an_attempts_directory_cannot_pass_for_a_later_runs(own_lab, task):
    run, out = attempt(own_lab, task, "--out", "out"), own_lab.path / "out"
    stray = own_lab.write("out/evaluation_failure.json", "{}")
    assert "is not from this run" in own_lab("audit", "verify", run).stdout
    stray.unlink()
    assert "by the `run_id`" in own_lab("audit", "verify", "out").stderr

    later = {"run_id": "0" * 32, "transcript_head": None, "started_at": "9000-01-01T00:00:00Z"}
    (out / "run.json").write_text(json.dumps(json.loads((out / "run.json").read_text()) | later))
    ran = own_lab("audit", "verify", run)
    assert ran.status == 1 and "run.json: is not the record" in ran.stdout

    (out / "results").chmod(0o755)
    shutil.rmtree(out)
    assert own_lab("run", task, "--out", out, "--store", "other").status == 0
    assert own_lab("audit", "verify", run, "--json").record["notes"] == ["replaced"]


def test_a_further_attempt_leaves_no_failure_of_the_one_before(own_lab, task):
    lab, out = own_lab, own_lab.path / "out"
    moody = planes.program(lab, "a.py", 1, in_final="os.environ.get('DIE') and os.abort()")
    die = lab.policy("candidate.environment.DIE = 'yes'")
    assert lab("final", task, moody, "--out", out, "--policy", die).status == 1
    (out / "invocation.json").unlink()
    assert lab("final", task, "--out", out, "--again", "--reason", "a slip").status == 0
    assert not (out / "evaluation_failure.json").exists()
    assert lab("audit", "verify").status == 0


def test_a_signed_attempt_that_contradicts_itself_is_caught(own_lab, task):
    run, path = attempt(own_lab, task), own_lab.path / "a.pack"
    own_lab("audit", "pack", run, "--out", path)

    own_lab("audit", "trust", public(key(1)))

    def verify(unpacked):
        return own_lab("audit", "verify", unpacked.write(own_lab.path / "b.pack"))

    def with_both(change):
        def edit(entries):
            change(entries[0]["header"])
            change(entries[-1]["verdict"]["record"])

        return Unpacked(path).forge(key(1), edit)

    def give_back(entries):
        entries[-1]["verdict"]["record"]["rolled_back"] = True

    def drop_payloads(entries):
        for entry in entries[1:-1]:
            entry["call"]["request"]["kept"] = entry["call"]["reply"]["kept"] = False
        entries[-1]["verdict"]["record"]["dropped_payloads"] = 2 * (len(entries) - 2)

    dropped, pruned = Unpacked(path).forge(key(1), drop_payloads), Unpacked(path)
    dropped["payloads.jsonl"] = pruned["payloads.jsonl"] = b""
    pruned.list["runs"][0]["pruned"] = True

    assert verify(with_both(lambda it: None)).status == 0
    for unpacked, message in [
        (with_both(lambda it: it["attempt"].update(earlier_attempts=[run])), "contradicts itself"),
        (with_both(lambda it: it.update(attempt=None)), "contradicts itself"),
        (Unpacked(path).forge(key(1), give_back), "`rolled_back` contradicts"),
        (dropped, "a sealed run keeps them all"),
        (pruned.relist(key(1)), "a sealed run keeps them all"),
    ]:
        ran = verify(unpacked)
        assert ran.status == 1 and message in ran.stdout, ran
