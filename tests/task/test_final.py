"""`final`: one attempt, its files, and whether it may be published."""

import contextlib
import hashlib
import json
import re
import shutil
import signal
import sqlite3
import time

import jsonschema
import pytest

from support import host
from support.lab import EXAMPLE, ROOT, sizes, wait_for
from support.planes import AGAIN, edit_contract, program, rewrite, sealed, task

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00"


def tree_digest(root, paths=None):
    """The upstream harness's digest, written from its description."""
    digest = hashlib.sha256()
    for path in paths or paths_under(root, root):
        if (root / path).is_dir():
            digest.update(f"dir\0{path}\0".encode())
        else:
            content = (root / path).read_bytes()
            digest.update(f"file\0{path}\0{len(content)}\0".encode() + content)
    return "sha256:" + digest.hexdigest()


def paths_under(root, directory):
    return sorted(str(path.relative_to(root)) for path in directory.rglob("*"))


def upstream_file(path):
    text = path.read_text()
    assert text == json.dumps(json.loads(text), indent=2, sort_keys=True) + "\n"
    assert path.stat().st_mode & 0o777 == 0o444
    return json.loads(text)


@pytest.mark.each_user
def test_the_example_from_search_to_the_files_that_upstream_verifies(lab):
    path, out = shutil.copytree(EXAMPLE, lab.path / "co2"), lab.path / "out"
    lab("run", path, path / "program_0", path / "programs/seasonal", path / "programs/crashes")
    assert "seasonal" in lab("freeze", path).stdout
    assert lab("final", path, "--smoke", "--json").verdict == (0, "completed", None)
    generous = lab.policy("wall_clock_seconds = 9999")
    ran = lab("final", path, "--out", out, "--json", "--policy", generous)
    record = ran.record
    assert ran.status == 0 and record["publication"] == {"eligible": True, "reasons": []}
    assert (record["plane"], record["attempt"]["smoke_runs"]) == ("final", 1)
    assert record["resets"] == [2014, 2021, 2016, 2023, 2012, 2022]
    assert json.loads((out / "run.json").read_text()) == record
    jsonschema.validate(record, json.loads((ROOT / "docs/schemas/run.schema.json").read_text()))

    def sha256(file):
        return "sha256:" + hashlib.sha256(file.read_bytes()).hexdigest()

    paths = ["task_contract.json", "task.md", "evaluate.py", "evaluate_final.py"]
    for root in ["resources/search", "resources/final"]:
        paths += [root, *paths_under(path, path / root)]
    invocation = upstream_file(out / "invocation.json")
    manifest = upstream_file(out / "final_manifest.json")
    assert re.fullmatch(TIME, invocation["started_at"])
    assert invocation == {
        "schema_version": 1,
        "status": "started",
        "started_at": invocation["started_at"],
        "task_tree_sha256": tree_digest(path, paths),
        "evaluator_sha256": sha256(path / "evaluate_final.py"),
        "program_tree_sha256": tree_digest(path / "programs/seasonal"),
    }
    assert re.fullmatch(TIME, manifest.pop("completed_at"))
    assert manifest["compute_usage"].pop("elapsed_seconds") > 0
    assert manifest == {
        **invocation,
        "schema_version": 3,
        "status": "completed",
        "correct": True,
        "outcome": "qualified",
        "metrics": json.loads((out / "results/metrics.json").read_text()),
        "declared_final_metrics": ["combined_score", "worst_episode_score", "failed_episodes"],
        "results_tree_sha256": tree_digest(out / "results"),
        "evaluation_evidence": {
            "status": "available",
            "sha256": sha256(out / "results/evaluation_evidence.json"),
            "episode_count": 6,
            "candidate_diagnostics_trust": "unverified",
        },
        "compute_usage": {
            "wall_clock_limit_seconds": 120,
            "max_rpc_calls": 20,
            "rpc_calls": 12,
            "objective_counts": "advisory",
            "outcome": "completed",
        },
    }
    modes = [part.stat().st_mode & 0o777 for part in [out, out / "results", *out.glob("results/*")]]
    assert modes == [0o700, 0o555, 0o444, 0o444, 0o444]


@pytest.mark.each_user
def test_the_final_evaluator_sees_only_its_own_plane(lab):
    def script(candidate):
        import os

        candidate.proxy.handle({"op": "reset", "seed": 10**9})
        print(*sorted(f"{top}/{name}" for top, _, names in os.walk("/task") for name in names))

    def edit(contract):
        helper = {"role": "search_helper", "path": "helper.py", "source": "a test"}
        contract["provenance"]["artifacts"] += [{**helper, "sha256": hashlib.sha256().hexdigest()}]

    path = task(lab, script, {"helper.py": ""}, edit)
    seen = lab("final", path, path / "program_0", "--out", path / "out", "--json").log("evaluator")
    assert seen.replace("/task/", "").split() == [
        "evaluate_final.py",
        "resources/final/answers.txt",
        "script.py",
        "task.md",
        "task_contract.json",
    ]


def test_it_runs_once_whatever_the_out_the_copy_or_the_wording(lab):
    path, chosen = task(lab), program(lab, "a.py", 1)
    first = lab("final", path, chosen, "--out", path / "out", "--json").record
    copy = shutil.copytree(path, lab.path / "copy")
    rewrite(copy, "task.md", "In other words.\n")
    rewrite(copy, "resources/search/answers.txt", "Search is no part of it.\n")
    edit_contract(copy, lambda contract: contract["compute"]["final"].update(memory_gb=2))
    for arguments in [(path, "--out", path / "out"), (path, chosen, "--out", "new"), (copy,)]:
        ran = lab("final", *arguments, "--json")
        assert (ran.status, ran.record) == (0, first) and "already spent" in ran.stderr
    shutil.rmtree(lab.store / "frozen")
    for refused in [(program(lab, "b.py", 2),), ("--again", "--reason", "a better score")]:
        assert lab("final", copy, *refused).status == 2
    assert "never replaced" in lab("run", path, "--out", path / "out").stderr
    assert sealed(lab) == [first] and not (lab.path / "new").exists()


def test_of_several_started_together_one_runs(lab):
    path, chosen = task(lab), program(lab, "a.py", 1, in_final="time.sleep(0.5)")
    started = [lab.start("final", path, chosen, "--out", f"out{n}", "--json") for n in range(3)]
    records = [lab.finish(process).record for process in started]
    assert records == sealed(lab) * 3 and len(list(lab.path.glob("out?"))) == 1


def test_another_evaluator_may_use_the_data_and_lists_the_earlier_attempts(own_lab):
    lab, path = own_lab, task(own_lab)
    lab("run", path)
    first = lab("final", path, path / "program_0", "--json").record
    (path / "notes.txt").write_text("The plane sees this.")
    refused = lab("final", path)
    assert refused.status == 2 and "differs in notes.txt" in refused.stderr
    ran = lab("final", path, "--json", *AGAIN)
    attempt = ran.record["attempt"]
    assert (attempt["number"], attempt["earlier_attempts"]) == (2, [first["run_id"]])
    [reason] = ran.record["publication"]["reasons"]
    assert "not the first attempt" in reason


def test_other_resources_are_other_data_and_other_seeds_or_public_artifacts_are_not(own_lab):
    lab = own_lab
    path = task(lab, edit=lambda it: it["resources"].update(public_artifact_bundle="weights"))
    weights = lab.write("assets/weights/w.txt", "one")
    lab.environment["AGENTIC_PUBLIC_ASSETS_DIR"] = str(lab.path / "assets")

    def reweigh(text):
        weights.chmod(0o644)
        weights.write_text(text)
        for part, mode in [(weights, 0o444), (weights.parent, 0o555), (weights.parents[1], 0o755)]:
            part.chmod(mode)

    seeds = {"final_seeds": [7], "final_reset_sequence": [7]}
    reweigh("one")
    assert lab("final", path, path / "program_0").status == 0
    for change in [
        lambda: reweigh("two"),
        lambda: rewrite(path, "resources/final/answers.txt", "new answers"),
        lambda: edit_contract(path, lambda contract: contract["protocol"].update(seeds)),
    ]:
        change()
        assert lab("final", path, path / "program_0", *AGAIN).status == 0
    same = [len(record["attempt"]["earlier_on_same_data"]) for record in sealed(lab)]
    assert same == [0, 1, 0, 1]


def test_unrelated_tasks_that_share_only_seeds_each_have_a_first_attempt(own_lab):
    def script(candidate):
        candidate.proxy.handle({"op": "reset", "seed": 10**9})

    def edit(contract):
        contract["provenance"]["artifacts"].pop()

    for name in "ab":
        path = task(own_lab, script, {"task.md": name, "name.txt": name}, edit)
        (path / "resources/final/answers.txt").unlink()
        ran = own_lab("final", path, program(own_lab, "a.py", repr(name)), "--json")
        assert ran.record["attempt"]["number"] == 1


def test_a_merge_brings_the_search_run_and_takes_the_attempt_along(own_lab):
    lab, path = own_lab, task(own_lab)
    lab("run", path, "--store", "search")
    assert lab("audit", "merge", "search", "--key", lab.key_of("search")).status == 0
    first = lab("final", path, path / "program_0", "--json").record
    assert first["publication"]["eligible"]

    signer = ["--key", lab.key_of(lab.store)]
    assert lab("audit", "merge", lab.store, "--store", "search", *signer).status == 0
    assert lab("final", path, "--store", "search", "--json").record == first


@pytest.mark.parametrize(
    "statements",
    [
        None,
        "DELETE FROM entries; DELETE FROM runs",
        "DELETE FROM entries; DELETE FROM runs; DELETE FROM ledger",
        """UPDATE entries SET entry = replace(entry, 'rolled_back":false', 'rolled_back":true')""",
    ],
)
def test_an_attempt_cannot_be_undone_by_editing_the_store(own_lab, statements):
    lab, path = own_lab, task(own_lab)
    assert lab("final", path, path / "program_0", "--out", "first").status == 0
    if statements:
        with contextlib.closing(sqlite3.connect(lab.store / "sealed.sqlite")) as database:
            database.executescript(statements)
    else:
        for file in lab.store.glob("sealed.sqlite*"):
            file.unlink()
    ran = lab("final", path)
    assert (ran.status, ran.stdout) == (1, "") and "cannot be counted" in ran.stderr


def test_each_reason_against_publication_is_given(own_lab):
    lab, path = own_lab, task(own_lab)
    wrong = program(lab, "wrong.py", 1, False)
    lab("run", path, wrong, path / "program_0")
    ran = lab("final", path, wrong, "--out", "out")
    assert ran.status == 0 and "would not be eligible" in ran.stderr
    assert "NOT eligible: `correct` is false; the program had no correct production" in ran.stdout
    assert upstream_file(lab.path / "out/final_manifest.json")["outcome"] == "not_qualified"


def test_a_smoke_run_in_search_does_not_make_a_program_eligible(own_lab):
    path = task(own_lab)
    assert own_lab("run", path, "--smoke", "--json").record["correct"]
    ran = own_lab("final", path, path / "program_0", "--json")
    assert ran.record["correct"] and not ran.record["publication"]["eligible"]


def test_after_a_crash_only_again_with_a_reason_makes_a_further_attempt(lab):
    path, out = task(lab), lab.path / "out"
    slow = program(lab, "slow.py", 1, in_final="time.sleep(float(os.environ.get('NAP', 0)))")
    assert "has not spent" in lab("final", path, slow, "--again", "--reason", "none").stderr
    nap = lab.policy("candidate.environment.NAP = '600'")
    process = lab.start("final", path, slow, "--out", out, "--policy", nap)
    wait_for((out / "invocation.json").exists, "the attempt to be spent")
    assert "being attempted" in lab("freeze", path, slow).stderr
    process.kill()
    lab.finish(process)

    stored = lab("final", path, "--json")
    assert stored.verdict == (1, "interrupted", None) and "--again" in stored.stderr
    assert upstream_file(out / "evaluation_failure.json")["outcome"] == "failed"
    again = ["--again", "--reason", "the host lost power"]
    other = program(lab, "other.py", 2)
    for refused in [
        ["--again"],
        ["--again", "--reason", " "],
        [other, *again],
        ["--out", out, *again],
    ]:
        assert lab("final", path, *refused).status == 2

    second = lab("final", path, *again, "--json").record
    assert second["outcome"] == "completed" and not second["publication"]["eligible"]
    assert second["attempt"]["reason"] == "the host lost power"
    assert second["attempt"]["earlier_attempts"] == [stored.record["run_id"]]
    assert sealed(lab) == [stored.record, second]
    shown = lab("final", path).stdout
    assert lab("audit", "verify").status == 0
    assert "the host lost power" in shown and stored.record["run_id"][:10] in shown


def test_a_failed_attempt_is_spent(own_lab):
    path = task(own_lab)
    ran = own_lab("final", path, program(own_lab, "a.py", 1, in_final="os.abort()"), "--json")
    assert ran.verdict == (1, "failed", "candidate")
    assert not (ran.directory / "final_manifest.json").exists()
    assert upstream_file(ran.directory / "evaluation_failure.json")["rpc_calls"] == 2
    repeated = own_lab("final", path, "--json")
    assert (repeated.status, repeated.record) == (1, ran.record)


def test_a_task_that_changes_during_the_attempt_gives_no_result(own_lab):
    lab, path = own_lab, task(own_lab)
    process = lab.start("final", path, program(lab, "a.py", 1, in_final="time.sleep(1)"), "--json")
    wait_for(lambda: list(lab.store.glob("sealed/*/invocation.json")), "the attempt to be spent")
    rewrite(path, "task.md", "In other words.\n")
    ran = lab.finish(process)
    assert ran.verdict == (4, "failed", "host") and ran.record["metrics"] is None


def test_what_can_be_checked_first_spends_nothing(lab):
    path = task(lab)
    command = ["final", path, path / "program_0"]

    def refused(status, words, *flags):
        ran = lab(*command, *flags)
        assert ran.status == status and words in ran.stderr, ran.stderr

    script = (path / "script.py").read_text()
    for line, words in [
        ("def broken(:", "script.py is not valid Python"),
        ("import no_such_package.part", "imports no_such_package at line 1"),
        ("from evaluate import Candidate", "the final plane cannot see"),
    ]:
        (path / "script.py").write_text(f"{line}\n{script}")
        refused(2, words)
    lab.write(path / "vendor/elsewhere.py", "")
    moved = "import sys\nsys.path.append('/task/vendor')\nimport elsewhere\n"
    (path / "script.py").write_text(moved + script)

    lab.write("open/file", "").parent.chmod(0o777)
    refused(2, "writable by others", "--out", "open")
    (path / "vendor").chmod(0o755)
    refused(2, "holds files of the task", "--out", path / "vendor")
    lab.wrapper = host.refusing(("landlock_create_ruleset", 38))
    refused(4, "Landlock", "--out", "out")
    lab.wrapper = []
    assert sealed(lab) == [] and not (lab.path / "out").exists()
    assert lab(*command, "--json").verdict == (0, "completed", None)


def test_a_disk_that_the_transcript_might_fill_spends_nothing(lab):
    def script(candidate):
        import os

        final = os.environ["TASK_EVALUATION_PLANE"] == "final"
        for _ in range(10 if final else 1):
            candidate.proxy.handle({"op": "reset", "seed": 10**9 if final else 0})
            candidate.call(data="" if final else "x" * (1 << 20))

    path = task(
        lab, script, edit=lambda it: it["protocol"].update(final_reset_sequence=[10**9] * 10)
    )
    with host.file_system(lab, lab.store, "tmpfs", "size=80m,mode=700"):
        lab("run", path)
        ran = lab("final", path, path / "program_0")
        assert ran.status == 4 and "free disk space" in ran.stderr and sealed(lab) == []
        # Without a search run to go by, the same disk is enough.
        assert lab("freeze", path, program(lab, "other.py", 1)).status == 0
        assert lab("final", path).status == 0


def test_an_attempt_whose_evaluator_never_started_is_given_back(lab):
    path, out = task(lab), lab.path / "out"
    # In the way of invocation.json, which is written once the store has the attempt.
    (out / ".partial").mkdir(parents=True)
    out.chmod(0o700)
    ran = lab("final", path, path / "program_0", "--out", out, "--json")
    assert ran.verdict == (4, "failed", "host") and ran.record["rolled_back"]
    (out / ".partial").rmdir()
    ran = lab("final", path, "--out", out, "--json")
    assert ran.status == 0 and ran.record["attempt"]["number"] == 1
    assert lab("audit", "verify").status == 0


@pytest.mark.parametrize("name", ["final_manifest.json", "invocation.json", "results/metrics.json"])
def test_repeating_the_command_notices_a_changed_file(own_lab, name):
    path = task(own_lab)
    file = own_lab("final", path, path / "program_0", "--json").directory / name
    file.chmod(0o644)
    file.write_text(file.read_text().replace("0", "1"))
    ran = own_lab("final", path)
    assert (ran.status, ran.stdout) == (1, "") and name.split("/")[-1] in ran.stderr


def test_repeating_the_command_writes_what_a_kill_after_the_verdict_left_out(own_lab):
    path = task(own_lab)
    out = own_lab("final", path, path / "program_0", "--json").directory
    texts = {name: (out / name).read_text() for name in ["run.json", "final_manifest.json"]}
    for name in texts:
        (out / name).unlink()
    assert own_lab("final", path).status == 0
    assert {name: (out / name).read_text() for name in texts} == texts


@pytest.mark.slow
@sizes("kills", 12, 40)
def test_killed_at_any_moment_the_attempt_is_unspent_or_visibly_spent(own_lab, kills):
    lab = own_lab
    path, chosen = task(lab), program(lab, "a.py", 1)
    killer = [lab.python, "-S", ROOT / "tests/fixtures/kill_after.py"]

    def final(number, *flags):
        return lab("final", path, chosen, "--store", f"store{number}", "--json", *flags)

    began = time.monotonic()
    assert final("").status == 0
    span, seen = time.monotonic() - began, set()

    # The delay climbs until a run gets through, then hovers about the end, where most is written.
    delay, step = 0, 1.6 * span / kills
    expected = {(False, "completed"), (True, "interrupted")}
    for number in range(40):
        if number >= kills and expected <= seen:
            break
        out = lab.path / f"out{number}"
        lab.wrapper = [*killer, str(delay)]
        killed = final(number, "--out", out)
        lab.wrapper = []
        assert killed.status in (0, 128 + signal.SIGKILL)
        delay = max(0, delay + (step if killed.status else -3.5 * step))

        # Whatever has its proper name is whole.
        for file in [*out.glob("[!.]*.json"), *out.glob("results/*")]:
            json.loads(file.read_text())
        assert len(list(out.glob("results/*"))) in (0, 3)
        announced = (out / "invocation.json").exists()
        assert announced or not any(log.stat().st_size for log in out.glob("*.log"))

        repeated = final(number, "--out", out)
        [record] = lab("audit", "list", "--sealed", "--json", "--store", f"store{number}").records
        assert repeated.record == record and record["attempt"]["number"] == 1
        spent = "already spent" in repeated.stderr
        assert spent or not announced
        assert (out / "final_manifest.json").exists() == (record["outcome"] == "completed")
        assert lab("audit", "verify", "--store", f"store{number}").status == 0
        seen.add((spent, record["outcome"]))
    assert expected <= seen
