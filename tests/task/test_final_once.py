"""No mistake gives a second first attempt, or an eligible result on data that are not held out."""

import shutil

import pytest

from support.auditing import Unpacked
from support.planes import (
    AGAIN,
    DATA_EDITS,
    code,
    edit_contract,
    program,
    rewrite,
    rows,
    sealed,
    task,
)

TABLE = "resources/final/table.csv"
FINAL = ("--plane", "final")


def searched(lab, files=None, **options):
    path = task(lab, files={TABLE: rows(1), **(files or {})}, **options)
    assert lab("run", path).status == 0
    return path


def attempt(lab, path, *flags):
    return lab("final", path, path / "program_0", "--json", *flags)


def findings(lab, path, name, *flags):
    return [it for it in lab("check", path, "--json", *flags).records if it["name"] == name]


@pytest.mark.parametrize("name", ["final.log", "output.txt"])
def test_output_that_is_redirected_into_the_task_spends_nothing_more(own_lab, name):
    lab, path = own_lab, searched(own_lab)
    first = attempt(lab, path).record
    with open(path / name, "w") as log:
        assert lab.finish(lab.start("final", path, stdout=log)).status == 0
    assert first["run_id"] in (path / name).read_text()
    assert lab("final", path).status == 0
    assert len(lab("rank", path, "--json").records) == 1
    assert sealed(lab) == [first]


def test_data_that_search_has_run_on_are_not_held_out(own_lab):
    lab, path = own_lab, searched(own_lab, {"resources/search/table.csv": rows(2)})
    rewrite(path, "resources/search/table.csv", rows(3))
    rewrite(path, TABLE, rows(2))
    assert lab("run", path).status == 0
    reasons = attempt(lab, path).record["publication"]["reasons"]
    assert reasons == ["the final data are a copy of the search data"]


@pytest.mark.parametrize("slip", DATA_EDITS)
def test_edited_data_need_a_reason_and_are_not_eligible(own_lab, slip):
    lab, path = own_lab, searched(own_lab)
    first = attempt(lab, path).record
    assert first["publication"]["eligible"]
    # Moved, reworded and with another evaluator, so that only the data connect the two.
    path = shutil.copytree(path, lab.path / "moved")
    (path / "task.md").write_text("In other words.\n")
    (path / "evaluate_final.py").write_text((path / "evaluate_final.py").read_text() + "# New.\n")
    DATA_EDITS[slip](path / TABLE)
    assert lab("sync", path).status == 0

    refused = attempt(lab, path)
    assert refused.status == 2 and first["run_id"] in refused.stderr and "--again" in refused.stderr
    assert sealed(lab) == [first]
    second = lab("final", path, "--json", *AGAIN).record
    assert second["attempt"]["earlier_on_same_data"] == [first["run_id"]]
    assert second["publication"]["reasons"] == [
        "it was attempt 2 on these data, not the first attempt"
    ]
    assert lab("audit", "pack", second["run_id"], "--out", "a.pack").status == 0
    packed = {run["run_id"] for run in Unpacked(lab.path / "a.pack").list["runs"]}
    assert packed == {first["run_id"], second["run_id"], second["attempt"]["search_run"]}


def test_really_new_data_need_a_reason_and_can_be_eligible(own_lab):
    training = {f"resources/{plane}/train.csv": rows(0, 400) for plane in ("search", "final")}
    lab, path = own_lab, searched(own_lab, training)
    first = attempt(lab, path).record
    rewrite(path, TABLE, rows(2))
    assert attempt(lab, path).status == 2
    second = attempt(lab, path, *AGAIN).record
    assert first["publication"]["eligible"] and second["publication"]["eligible"]
    assert second["attempt"]["earlier_attempts"] == [first["run_id"]]
    assert "2 of this task, and 1 on these data" in lab("audit", "show", second["run_id"]).stdout
    for run in first, second:
        assert lab("audit", "pack", run["run_id"], "--out", "a.pack", "--json").record["runs"] == 3
        assert lab("audit", "verify", "a.pack").status == 0


def test_unrelated_tasks_do_not_block_each_other(own_lab):
    licence = {"resources/final/LICENSE": rows(9, 200)}
    for seed in (1, 2):
        files = {"task.md": f"Task {seed}.\n", TABLE: rows(seed), **licence}
        record = attempt(own_lab, searched(own_lab, files)).record
        assert record["attempt"]["number"] == 1 and record["publication"]["eligible"]


def test_of_two_edits_that_are_attempted_together_one_runs(own_lab):
    lab, paths = own_lab, [task(own_lab, files={TABLE: rows(1, 40 + more)}) for more in (0, 1)]
    started = [lab.start("final", path, path / "program_0") for path in paths]
    assert sorted(lab.finish(process).status for process in started) == [0, 2]
    assert len(sealed(lab)) == 1


def test_a_copy_of_the_search_data_fails_check_and_is_not_eligible(own_lab):
    lab = own_lab
    path = searched(lab, {"resources/search/dev.csv": rows(2)})
    assert [it["verdict"] for it in findings(lab, path, "held_out", *FINAL)] == ["passed"]
    rewrite(path, TABLE, rows(2).replace("\n", "\r\n") + "0.5,0.25\r\n")
    assert [it["verdict"] for it in findings(lab, path, "held_out", *FINAL)] == ["failed"]
    reasons = attempt(lab, path).record["publication"]["reasons"]
    assert reasons == ["the final data are a copy of the search data"]


@pytest.mark.slow
def test_a_sixth_program_gets_no_smoke_run_unless_the_user_insists(own_lab):
    lab, path = own_lab, searched(own_lab)
    programs = [path / "program_0"] + [program(lab, f"p{n}.py", n) for n in range(1, 6)]
    for one in programs[:5] + programs[:1]:
        assert lab("final", path, one, "--smoke").status == 0
    DATA_EDITS["row"](path / TABLE)
    lab("sync", path)
    refused = lab("final", path, programs[5], "--smoke")
    assert refused.status == 2 and "--again" in refused.stderr and len(sealed(lab)) == 6

    shutil.copytree(lab.store, lab.path / "five")
    within = attempt(lab, path, "--store", "five").record
    assert within["attempt"]["smoke_programs"] == 5 and within["publication"]["eligible"]

    baseline = path / "program_0/src/program.py"
    baseline.write_text(code(7))
    [finding] = [it for it in findings(lab, path, "runs", *FINAL) if it["plane"] == "final"]
    assert finding["verdict"] == "failed" and "5 different programs" in finding["detail"]
    baseline.write_text(code(0))

    insisted = lab("final", path, programs[5], "--smoke", "--json", *AGAIN).record
    assert insisted["smoke_reason"] == "a test"
    [reason] = attempt(lab, path).record["publication"]["reasons"]
    assert reason.startswith("6 different programs")


def many_calls(candidate):
    """One call in a smoke run's episode, and twenty in a real one."""
    import os
    import time

    is_final = os.environ["TASK_EVALUATION_PLANE"] == "final"
    is_smoke = "AGENTIC_TASK_DRAFT_SMOKE" in os.environ
    for _ in range(5 if is_final and not is_smoke else 1):
        candidate.proxy.handle({"op": "reset", "seed": 10**9 if is_final else 0})
        for _ in range(1 if is_smoke else 20):
            candidate.attempt()
            time.sleep(0.01)


def final_ceiling(calls):
    def edit(contract):
        contract["protocol"]["final_reset_sequence"] = [10**9] * 5
        contract["compute"]["final"]["max_candidate_rpc_calls"] = calls

    return edit


@pytest.mark.slow
def test_an_attempt_that_will_not_fit_is_not_spent(own_lab):
    lab, path = own_lab, task(own_lab, many_calls, edit=final_ceiling(104))

    def verdicts():
        return [it["verdict"] for it in findings(lab, path, "call_ceiling")]

    assert verdicts() == ["skipped", "skipped"]
    search = lab("run", path, "--json").record
    assert verdicts() == ["passed", "failed"]
    refused = attempt(lab, path)
    assert refused.status == 2 and "about 105 calls" in refused.stderr
    assert "$.compute.final.max_candidate_rpc_calls" in refused.stderr

    edit_contract(path, final_ceiling(105))
    assert lab("rank", path, "--json").record["run_id"] == search["run_id"]
    refused = attempt(lab, path, "--policy", lab.policy("wall_clock_seconds = 0.9"))
    assert refused.status == 2 and "the wall clock is 0.9 s" in refused.stderr
    assert not any(record["attempt"] for record in sealed(lab))
    record = attempt(lab, path).record
    assert record["rpc_calls"] == 105 and record["publication"]["eligible"]
