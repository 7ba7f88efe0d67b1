"""`rank` and `freeze`."""

import csv
import io
import shutil

from support.planes import program, rewrite, task


def ranked(lab, path):
    return [row["program"] for row in lab("rank", path, "--json").records]


def test_correct_runs_come_first_and_the_rest_are_accounted_for(own_lab):
    lab, path = own_lab, task(own_lab)
    assert "No completed production runs" in lab("rank", path).stdout
    for name, *result in [("low", -2), ("wrong", 9, False), ("high", -0.5), ("tie", "-.5")]:
        program(lab, f"{name}.py", *result)
    program(lab, "fails.py", "1 / 0")
    lab("run", path, "low.py", "wrong.py", "high.py", "tie.py", "fails.py", "--jobs", 1)
    lab("run", path, "--smoke")
    lab.run(files={"task.md": "Another task.\n"})

    assert ranked(lab, path) == ["high.py", "tie.py", "low.py", "wrong.py"]
    shown = lab("rank", path).stdout
    assert shown.splitlines()[1].split()[:3] == ["1", "-0.500000", "yes"]
    for words in [
        "4 ranked, 3 left out",
        "1 of other tasks",
        "1 in smoke mode",
        "1 that did not complete",
        "Promotion rule: Promote the correct program with the highest",
        "Search is only a proxy",
    ]:
        assert words in shown and words in lab("rank", path, "--csv").stderr


def test_only_runs_of_the_present_task_and_evaluator_are_ranked(own_lab):
    lab, path = own_lab, task(own_lab)
    shipped = shutil.copytree(path, lab.path / "shipped")
    shutil.rmtree(shipped / "resources/final")
    (shipped / "evaluate_final.py").unlink()
    lab("run", shipped, program(lab, "a.py", 1).name)
    assert ranked(lab, path) == ranked(lab, shipped) == ["a.py"]

    with open(path / "script.py", "a") as helper:
        helper.write("# A change.\n")
    assert ranked(lab, path) == []
    assert "its evaluator (the last differs in script.py)" in lab("rank", path).stdout
    rewrite(shipped, "resources/search/answers.txt", "other answers")
    assert ranked(lab, shipped) == []


def test_csv_has_every_metric_and_a_name_stays_text(own_lab):
    def script(candidate):
        candidate.reset()
        candidate.files["metrics.json"] = {"correct": 0.25, "combined_score": 0.1 + 0.2}

    def edit(contract):
        metrics = contract["metrics"]["search"]
        metrics.append({**metrics[0], "name": "correct"})

    path = task(own_lab, script, edit=edit)
    own_lab("run", path, program(own_lab, '=a,"b"\x1b.py', 1).name)
    [row] = csv.DictReader(io.StringIO(own_lab("rank", path, "--csv").stdout))
    assert row["program"] == '\'=a,"b"\\u{1b}.py'
    assert (row["rank"], row["correct"], row["metrics.correct"]) == ("1", "true", "0.25")
    assert float(row["combined_score"]) == 0.1 + 0.2
    assert "\x1b" not in own_lab("rank", path).stdout


def test_freeze_takes_the_best_correct_snapshot_and_not_the_file(lab):
    path = task(lab)
    lab("run", path, program(lab, "wrong.py", 9, False))
    refused = lab("freeze", path)
    assert refused.status == 2 and "no correct production run" in refused.stderr

    best = lab("run", path, program(lab, "a.py", 2), "--json").record
    lab("run", path, program(lab, "a.py", 1))
    frozen = lab("freeze", path, "--json")
    assert frozen.record["program_digest"] == best["digests"]["program"]
    assert frozen.record["search_run"] == best["run_id"] and "eligible" not in frozen.stderr
    (lab.path / "a.py").unlink()
    assert lab("final", path, "--json").record["metrics"] == {"combined_score": 2}


def test_a_freeze_can_be_changed_until_the_attempt_is_spent(own_lab):
    lab, path = own_lab, task(own_lab)
    first, second = program(lab, "first.py", 1), program(lab, "second.py", 2)
    run = lab("run", path, second, "--json").record["run_id"]
    frozen = lab("freeze", path, first)
    assert frozen.status == 0 and "would not be eligible" in frozen.stderr
    assert lab("freeze", path, "--run", run[:10]).status == 0

    refused = lab("final", path, first)
    assert refused.status == 2 and "second.py" in refused.stderr and "frozen" in refused.stderr
    assert lab("final", path, "--json").record["metrics"] == {"combined_score": 2}
    refused = lab("freeze", path, first)
    assert refused.status == 2 and "has spent its final attempt" in refused.stderr
    assert lab("freeze", path, second).status == 0


def test_a_task_can_be_frozen_before_its_final_plane_arrives(own_lab):
    lab, path = own_lab, task(own_lab)
    shipped = shutil.copytree(path, lab.path / "shipped")
    shutil.rmtree(shipped / "resources/final")
    (shipped / "evaluate_final.py").unlink()
    lab("run", shipped)
    assert lab("freeze", shipped).status == 0
    refused = lab("final", shipped)
    assert refused.status == 2 and "evaluate_final.py" in refused.stderr
    assert lab("final", path, "--json").record["publication"]["eligible"]
