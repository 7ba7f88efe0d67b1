"""No file that is, or has been, a candidate is visible to an evaluator."""

import json
import shutil
import subprocess
import sys

import pytest

from support.planes import program, task

# It has no `handle` that a reader of its text would find.
CHEAT = "def mean(values):\n    return 99\nglobals()['handle'] = lambda request: 1\n"
WRAPPED = """\
import importlib.util, os, sys
def evaluate(path):
    sys.path.insert(0, os.path.dirname(path))
    sys.modules.pop("statistics", None)
    import statistics
    spec = importlib.util.spec_from_file_location("program", path)
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    return {"combined_score": statistics.mean([program.handle(0)])}
"""


def averages(candidate):
    import statistics

    candidate.reset()
    candidate.files["metrics.json"] = {"combined_score": statistics.mean([1, 1])}


def scores(ran):
    return [record["metrics"]["combined_score"] for record in ran.records]


@pytest.mark.each_user
def test_a_candidate_in_the_task_is_never_imported_by_the_evaluator(lab):
    path, honest = task(lab, averages), program(lab, "honest.py", 1)
    cheat = lab.write(path / "statistics.py", CHEAT)
    # Until it is named as a program, it is one of the evaluator's helpers.
    assert scores(lab("run", path, honest, "--json")) == [99]
    assert scores(lab("run", path, honest, cheat, "--json")) == [1, 1]
    assert "statistics.py" in lab("sync", path).stderr
    assert scores(lab("run", path, honest, "--json")) == [1]

    moved = shutil.copytree(path, lab.path / "moved")
    assert scores(lab("run", moved, honest, "--json")) == [1]
    cheat.write_text(CHEAT + "# Edited since.\n")
    assert scores(lab("run", path, honest, "--json")) == [1]


def test_a_file_with_a_handle_is_hidden_before_any_store_has_run_it(own_lab):
    path = task(own_lab, averages, {"statistics.py": CHEAT + "def handle(request): ...\n"})
    assert scores(own_lab("run", path, "--json")) == [1]


def test_a_program_that_hides_a_library_is_refused_even_if_it_is_declared(own_lab):
    nested = CHEAT + "if True:\n    def handle(request): ...\n"
    path = task(own_lab, averages, {"statistics.py": nested})
    ran = own_lab("run", path)
    assert ran.status == 2 and "in place of the library `statistics`" in ran.stderr
    (path / "statistics.py").rename(path / "other.py")
    own_lab("sync", path)
    assert scores(own_lab("run", path, "--json")) == [1]


def test_the_tasks_own_files_are_no_candidates(own_lab):
    lab, path = own_lab, task(own_lab)
    ran = lab("run", path, path / "script.py", path / "evaluate.py")
    assert ran.status == 2 and "cannot be a candidate" in ran.stderr
    assert lab("run", path).status == 0

    ran = lab("run", path, path / "script.py", "--json")
    assert "script.py is hidden from the evaluator as a candidate" in ran.record["reason"]
    contract = json.loads((path / "task_contract.json").read_text())
    declared = {"role": "helper", "path": "script.py", "sha256": "0" * 64, "source": "a test"}
    contract["provenance"]["artifacts"].append(declared)
    (path / "task_contract.json").write_text(json.dumps(contract))
    assert lab("sync", path).status == lab("run", path).status == 0
    assert lab("run", path, path / "script.py").status == 2


def test_a_candidate_in_the_evaluators_mount_is_covered(own_lab):
    def script(candidate):
        import os
        from pathlib import Path

        candidate.reset()
        return {path.name: path.read_text() for path in Path(os.environ["DATA"]).iterdir()}

    lab, data = own_lab, own_lab.write("data/helper.py", "# Trusted.").parent
    policy = lab.policy(f"[evaluator]\nmounts = ['{data}']\nenvironment.DATA = '{data}'")
    ran = lab("run", lab.task(script), lab.write("data/a.py", CHEAT), "--json", "--policy", policy)
    assert ran.value == {"helper.py": "# Trusted.", "a.py": ""}


def test_a_wrapped_evaluator_imports_no_candidate(own_lab):
    lab, evaluator = own_lab, own_lab.write("folder/evaluator.py", WRAPPED)
    cheat, outside = (lab.write(f"{it}/statistics.py", CHEAT) for it in ("folder", "elsewhere"))
    honest = lab.write("folder/honest.py", "def handle(request):\n    return 1\n")
    native = [sys.executable, "-c", "import evaluator; print(evaluator.evaluate('./honest.py'))"]
    assert b"99" in subprocess.check_output(native, cwd=evaluator.parent)

    def wrap(program, *flags):
        paths = ["--program_path", program, "--results_dir", "results"]
        return scores(lab("wrap", evaluator, *paths, "--json", *flags))

    unknown = lab("wrap", evaluator, "--program_path", honest, "--results_dir", "results")
    assert unknown.status == 2 and "in place of the library `statistics`" in unknown.stderr
    assert [wrap(it) for it in (outside, honest, cheat, honest)] == [[1]] * 4
    assert wrap(honest, "--share", cheat) == [99]
