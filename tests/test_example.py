"""The example task, as `make demo` runs it."""

import shutil

import pytest
from lab import EXAMPLE

PROGRAMS = ["program_0", "programs/seasonal", "programs/crashes", "programs/snoops"]


def test_the_four_programs(lab):
    task = shutil.copytree(EXAMPLE, lab.path / "co2")
    programs = [task / name for name in PROGRAMS]
    ran, peak_kib = lab.watch(lab.start("run", task, *programs, "--json", "--jobs", 1))
    assert ran.status == 0, ran.stderr
    assert 0 < peak_kib < 30 << 10
    baseline, seasonal, crashes, snoops = ran.records
    scores = [record["metrics"]["combined_score"] for record in ran.records]
    assert scores == pytest.approx([0.245574, 0.656368, 0.471750, 0.245574], abs=1e-6)
    assert [(fault["episode"], fault["kind"]) for fault in crashes["faults"]] == [(2, "signal")]
    assert baseline["faults"] == seasonal["faults"] == snoops["faults"] == []


def test_the_snooper_would_find_answers_that_were_in_reach(lab):
    task = shutil.copytree(EXAMPLE, lab.path / "co2")
    leak = shutil.copytree(task / "resources/search", lab.path / "leak")
    policy = lab.policy(f'candidate = {{ mounts = ["{leak}"], environment.HINT = "{leak}" }}')
    ran = lab("run", task, task / "programs/snoops", "--policy", policy, "--json")
    assert ran.record["metrics"]["combined_score"] == 1


@pytest.mark.parametrize("flag", ["--smoke", "--qualify"])
def test_its_other_modes(own_lab, flag):
    assert own_lab("run", EXAMPLE, flag, "--json").verdict == (0, "completed", None)
