"""Scores are ranked and resumed only under the same conditions."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.kernels import HONEST, bundle, score, table
from support.lab import wait_for
from support.planes import edit_contract, program, rewrite, task


def ranked(lab, path, *flags):
    return [Path(it["program"]).name for it in lab("rank", path, "--json", *flags).records]


def test_rank_and_freeze_keep_to_one_set_of_conditions(own_lab):
    lab, path = own_lab, task(own_lab)
    roomy = lab.policy("candidate.memory_mib = 2048")
    lab("run", path, program(lab, "a.py", 9), program(lab, "b.py", 8), "--policy", roomy)
    assert ranked(lab, path) == ["a.py", "b.py"]
    assert "candidate.memory_mib = 2048" in lab("rank", path).stdout

    lab("run", path, program(lab, "c.py", 1))
    assert ranked(lab, path) == ["c.py"]
    frozen = lab("freeze", path)
    assert "c.py" in frozen.stdout and "candidate.memory_mib = 2048" in frozen.stderr
    notes = lab("rank", path).stdout
    assert "1 ranked, 2 left out" in notes
    [other] = re.findall(r"2 under the conditions (\w+)", notes)
    for choice in (["--conditions", other], ["--policy", roomy]):
        assert ranked(lab, path, *choice) == ["a.py", "b.py"]
        assert "a.py" in lab("freeze", path, *choice).stdout
    assert lab("rank", path, "--conditions", "none").status == 2


def test_what_cannot_change_a_score_is_no_condition(own_lab):
    lab, path = own_lab, task(own_lab)
    first = lab("run", path, "--json").record
    policy = lab.policy("# The contract's own.\ncandidate.memory_mib = 1024\npayloads.run_mib = 9")

    def edit(contract):
        contract["compute"]["final"]["max_candidate_rpc_calls"] += 1
        contract["protocol"].update(final_seeds=[7], final_reset_sequence=[7])

    edit_contract(path, edit)
    rewrite(path, "resources/final/answers.txt", "other answers")
    contract = path / "task_contract.json"
    contract.write_text(json.dumps(json.loads(contract.read_text()), sort_keys=True, indent=8))
    lab.write(path / "run.log", "What a command printed.")
    program(lab, path / "next.py", 1)
    assert lab("run", path, "--json", "--resume", "--policy", policy).record == first
    assert ranked(lab, path) == ["program_0"]

    edit_contract(path, lambda it: it["compute"]["search"].update(memory_gb=2))
    assert ranked(lab, path) == []


def reads_a_file(candidate):
    import time

    candidate.reset()
    with open("/task/where.txt") as where, open(where.read()) as file:
        candidate.files["metrics.json"] = {"combined_score": int(file.read()[-1])}
    print("read")
    time.sleep(candidate.call()["score"])


def in_the_task(lab):
    return lambda path: path / "factor.json", "/task/factor.json", None


def in_a_mount(lab):
    file = lab.write("data/deep/factor.txt", "")
    lab.flags += ["--policy", lab.policy(f"evaluator.mounts = ['{lab.path}/data']")]
    return lambda path: file, file, None


def in_an_editable_package(lab):
    file = lab.write("project/package/__init__.py", "")
    subprocess.run([lab.python, "-m", "venv", "--without-pip", lab.path / "venv"], check=True)
    [packages] = lab.path.glob("venv/lib/*/site-packages")
    (packages / "project.pth").write_text(f"{lab.path}/project\n")
    lab.python = lab.path / "venv/bin/python"
    return lambda path: file, file, None


def in_the_public_artifacts(lab):
    file = lab.write("assets/weights/factor.txt", "")
    file.parent.chmod(0o555)
    file.parents[1].chmod(0o755)
    lab.environment["AGENTIC_PUBLIC_ASSETS_DIR"] = str(lab.path / "assets")

    def edit(contract):
        contract["resources"]["public_artifact_bundle"] = "weights"

    return lambda path: file, "/public-artifacts/weights/factor.txt", edit


def set_factor(file, factor):
    if file.exists():
        file.chmod(0o644)
    file.write_text(f"FACTOR = {factor}")
    file.chmod(0o444)


@pytest.mark.slow
@pytest.mark.parametrize(
    "place", [in_the_task, in_a_mount, in_an_editable_package, in_the_public_artifacts]
)
def test_a_changed_file_is_noticed_by_resume_and_by_a_batch(own_lab, place):
    lab = own_lab
    on_host, in_jail, edit = place(lab)
    path = task(lab, reads_a_file, {"where.txt": str(in_jail)}, edit)
    file = on_host(path)

    def resume():
        return lab("run", path, "--resume", "--json").record

    set_factor(file, 1)
    first = resume()
    os.utime(file, (1, 1))
    assert resume() == first
    set_factor(file, 2)
    second = resume()
    assert (first["metrics"], second["metrics"]) == ({"combined_score": 1}, {"combined_score": 2})
    assert [it["run_id"] for it in lab("rank", path, "--json").records] == [second["run_id"]]

    batch = lab.start("run", path, program(lab, "slow.py", 2), "--json", "--out", "out")
    log = lab.path / "out/evaluator.log"
    wait_for(lambda: log.exists() and "read" in log.read_text(), "the evaluator")
    set_factor(file, 3)
    ran = lab.finish(batch)
    assert ran.verdict == (4, "failed", "host") and file.name in ran.record["reason"]


def test_a_file_too_large_to_hash_counts_by_its_times(own_lab):
    lab, huge = own_lab, own_lab.write("data/huge", "")
    os.truncate(huge, 5 << 30)
    lab.flags += ["--policy", lab.policy(f"candidate.mounts = ['{huge.parent}']")]
    command = ["run", task(lab), "--resume", "--json"]
    first = lab(*command).record
    assert lab(*command).record == first
    before = huge.stat()
    with open(huge, "r+") as file:
        file.write("other")
    os.utime(huge, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = lab(*command).record
    assert second["run_id"] != first["run_id"]
    ranked = lab("rank", command[1], "--json").records
    assert [it["run_id"] for it in ranked] == [second["run_id"]]


def test_a_file_that_tee_fills_does_not_fail_the_batch(own_lab):
    lab, path = own_lab, task(own_lab)
    with open(path / "results.txt", "w") as results:
        programs = [program(lab, f"p{n}.py", n) for n in range(3)]
        batch = lab.start("run", path, *programs, "--jobs", 1)
        for line in batch.stdout:
            print(line, file=results, flush=True)
    assert batch.wait() == 0


def test_a_kernel_is_resumed_only_under_its_conditions(own_lab):
    lab = own_lab
    rejected = bundle(lab, "broken", "def feature_point(x, parameters):\n    return 1 / 0\n")
    command = [HONEST, rejected, "--data", table(lab), "--resume"]

    def runs_after(*flags):
        score(lab, *command, *flags)
        return len(lab("audit", "list", "--json").records)

    policy = lab.policy("candidate.memory_mib = 2048")
    assert [runs_after(), runs_after(), runs_after("--policy", policy)] == [2, 2, 4]
