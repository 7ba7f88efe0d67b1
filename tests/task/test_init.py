"""`init`, and the evaluators that it writes."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from support.authoring import contents, contract, draft, replace
from support.host import alive, descendants
from support.lab import ROOT, wait_for
from support.planes import edit_contract

SMOKE = {"AGENTIC_TASK_DRAFT_SMOKE": "1"}
PROXY = "/broker-code/candidate_proxy.py"
EXAMPLES = {path.name for path in (ROOT / "resources/tasks").iterdir()} - {"template", "simple"}


def test_a_new_task_works_end_to_end(lab):
    task = draft(lab)
    assert lab("sync", task, "--check").status == 0
    search = lab("run", task, "--json").record
    assert search["correct"] and search["resets"] == [1, 2, 3]
    metrics = search["metrics"]
    weighted = 0.8 * metrics["mean_skill"] + 0.2 * metrics["worst_point_skill"]
    assert 0.5 < metrics["combined_score"] == pytest.approx(weighted)
    assert lab("run", task, "--qualify", "--json").record["feasible"]
    assert lab("freeze", task).status == 0
    final = lab("final", task, "--json").record
    assert final["publication"]["eligible"] and final["metrics"] != metrics


def test_a_failed_episode_counts_at_the_worst_value(own_lab):
    lab, task = own_lab, draft(own_lab)
    whole = lab("run", task, "--json").record["metrics"]["combined_score"]
    anchor = '    if request["op"] == "observe":'
    fault = f'    assert request.get("seed") != 2\n{anchor}'
    replace(task / "program_0/src/program.py", anchor, fault)
    record = lab("run", task, "--json").record
    assert (record["correct"], record["metrics"]["failure_rate"]) == (False, pytest.approx(1 / 3))
    assert record["metrics"]["combined_score"] == pytest.approx(whole * 2 / 3, rel=0.1)


def test_the_evaluators_follow_the_contracts_defaults(own_lab):
    lab, task = own_lab, draft(own_lab)
    optional = [
        "search_reset_sequence",
        "search_smoke_reset_sequence",
        "final_smoke_reset_sequence",
    ]
    edit_contract(task, lambda it: [it["protocol"].pop(key) for key in optional])
    assert lab("run", task, "--json").record["resets"] == [1, 2, 3]
    assert lab("run", task, "--smoke", "--json").record["resets"] == [1]
    assert lab("final", task, "--smoke").status == 0


def test_the_evaluators_take_an_authors_own_points(own_lab):
    lab, task = own_lab, draft(own_lab)

    def run(start, between, end):
        rows = [("x", "y"), *((x, x * x) for x in range(80))]
        text = start + "".join(f"{x}{between}{y}{end}" for x, y in rows)
        (task / "resources/search/points.csv").write_bytes(text.encode())
        assert lab("sync", task).status == 0
        return lab("run", task, "--json").record

    clean = run("", ",", "\n")
    assert clean["correct"] and clean["metrics"]["combined_score"] > 0
    assert run("\ufeff", ", ", "\r\n")["metrics"] == clean["metrics"]
    assert "use commas" in run("", ";", "\n")["reason"]


@pytest.mark.slow
def test_the_commands_that_are_suggested_can_be_pasted(own_lab):
    told = own_lab("init", "Ann's task").stdout
    for command in [["check", "Ann's task"], ["run", "Ann's task", "--qualify"]]:
        assert shlex.split(told.split("`")[-2]) == ["parlatory", *command]
        ran = own_lab(*command)
        assert ran.status == 0, ran
        told = ran.stdout


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_an_example_comes_out_whole(own_lab, name):
    task = draft(own_lab, "--example", name)
    assert contents(task) == contents(ROOT / "resources/tasks" / name)


def test_an_unknown_example_is_refused_with_the_names(own_lab):
    ran = own_lab("init", "task", "--example", "nothing")
    assert ran.status == 2 and all(name in ran.stderr for name in EXAMPLES)
    assert not (own_lab.path / "task").exists()


def test_files_that_are_there_are_kept_and_declared(own_lab):
    lab, task = own_lab, own_lab.path / "task"
    mine = {
        "task.md": b"Mine.\r\n",
        "requirements.txt": b"numpy==2.4.6\n",
        "helper.py": b"",
        "resources/final/more/b.txt": b"b",
    }
    for name, content in mine.items():
        lab.write(f"task/{name}", content)
    told = lab("init", task, "--json").record
    assert told["kept"] == ["task.md", "requirements.txt"]
    assert contents(task).items() >= mine.items()
    assert contents(task).keys() == {*mine, *told["created"]}
    assert lab("sync", task, "--check").status == 0
    assert contract(task)["provenance"]["dependencies"] == [{"name": "numpy", "version": "2.4.6"}]

    before = contents(task)
    assert lab("init", task, "--json").record["created"] == []
    assert contents(task) == before


def test_a_contract_that_is_there_is_not_contradicted(own_lab):
    lab, task = own_lab, draft(own_lab, "--example", "co2-forecast")
    pin = {"name": "numpy", "version": "2.4.6"}
    edit_contract(task, lambda it: it["provenance"]["dependencies"].append(pin))
    (task / "capture.py").unlink()
    (task / "requirements.txt").unlink()
    assert set(lab("init", task, "--json").record["created"]) == {"capture.py", "requirements.txt"}
    assert lab("sync", task, "--check").status == 0


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_final_plane_that_was_withheld_is_not_made_up(own_lab, is_ours):
    lab, task = own_lab, draft(own_lab)
    if not is_ours:
        (task / "resources/final/points.csv").write_text("x,y\n")
        assert lab("sync", task).status == 0
    shutil.rmtree(task / "resources/final")
    (task / "evaluate_final.py").unlink()
    restored = ["evaluate_final.py", "resources/final/points.csv"] if is_ours else []
    assert lab("init", task, "--json").record["created"] == restored
    assert lab("sync", task, "--check").status == lab("run", task, "--smoke").status == 0


def test_nothing_is_written_through_a_link_or_over_a_file(own_lab):
    lab = own_lab
    (lab.path / "task").mkdir()
    (lab.path / "task/evaluate.py").symlink_to(lab.path / "elsewhere.py")
    assert lab("init", "task", "--json").record["kept"] == ["evaluate.py"]
    assert not (lab.path / "elsewhere.py").exists()

    file = lab.write("file", "mine")
    ran = lab("init", file)
    assert ran.status == 2 and "cannot be made" in ran.stderr and file.read_text() == "mine"


def native(task, evaluator="evaluate.py", program="program_0/src/program.py", environment=SMOKE):
    """Starts an evaluator as the upstream harness does where it has no broker."""
    command = [sys.executable, "-B", evaluator, "--program_path", task / program]
    command += ["--results_dir", task.parent / "results"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=task, env=environment, **pipes)


def native_metrics(process, task):
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 0, stderr
    return json.loads((task.parent / "results/metrics.json").read_text())


def test_native_smoke_scores_as_the_jails_do(own_lab):
    task = draft(own_lab)
    jailed = own_lab("run", task, "--smoke", "--json").record["metrics"]
    assert native_metrics(native(task), task) == jailed
    assert native_metrics(native(task, "evaluate_final.py"), task)["failure_rate"] == 0


@pytest.mark.parametrize("fault", ["1 / 0", "os.abort()", "return [float('nan')] * 100"])
def test_native_smoke_survives_a_bad_program(own_lab, fault):
    task = draft(own_lab)
    text = f"import os\ndef handle(request):\n    if request['op'] == 'predict': {fault}\n"
    metrics = native_metrics(native(task, program=own_lab.write("bad.py", text)), task)
    assert (metrics["combined_score"], metrics["failure_rate"]) == (0, 1)


def test_native_smoke_kills_a_hung_program_with_its_child(own_lab):
    task = draft(own_lab)
    replace(task / "evaluate.py", "CALL_SECONDS = 5", "CALL_SECONDS = 2")
    text = "import os\ndef handle(request):\n    if 'points' in request: os.system('sleep 30')\n"
    process = native(task, program=own_lab.write("hangs.py", text))
    family = wait_for(lambda: len(it := descendants(process.pid)) > 1 and it, "the sleeper")
    assert native_metrics(process, task)["failure_rate"] == 1
    assert not alive(family)


@pytest.mark.parametrize(
    ("program", "environment"),
    [
        ("program_0/src/program.py", {}),
        ("program_0/src/program.py", {**SMOKE, "AGENTIC_CANDIDATE_SOCKET": "absent.sock"}),
        (PROXY, SMOKE),
    ],
)
def test_any_other_way_to_a_program_is_refused_in_one_line(own_lab, program, environment):
    process = native(draft(own_lab), program=program, environment=environment)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 1
    assert stderr == f"ValueError: --program_path must be {PROXY}, with a broker behind it\n"
