"""The example tasks. `make demo` runs the first."""

import shutil

import pytest

from support.authoring import draft, replace
from support.lab import EXAMPLE

PROGRAMS = ["program_0", "programs/seasonal", "programs/crashes", "programs/snoops"]


def test_the_four_programs(lab):
    task = shutil.copytree(EXAMPLE, lab.path / "co2")
    programs = [task / name for name in PROGRAMS]
    ran, peak_kib = lab.watch(lab.start("run", task, *programs, "--json", "--jobs", 1))
    assert ran.status == 0, ran.stderr
    assert 0 < peak_kib < 10 << 10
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


def test_its_final_evaluator_reads_a_file_as_an_editor_saves_it(own_lab):
    task = shutil.copytree(EXAMPLE, own_lab.path / "co2")
    data = task / "resources/final/ch4.csv"
    data.write_bytes(b"\xef\xbb\xbf" + data.read_bytes().replace(b"\n", b"\r\n") + b"\r\n \r\n")
    assert own_lab("sync", task).status == 0
    assert own_lab("final", task, task / "program_0", "--json").verdict == (0, "completed", None)


@pytest.mark.parametrize("flag", ["--smoke", "--qualify"])
def test_its_other_modes(own_lab, flag):
    assert own_lab("run", EXAMPLE, flag, "--json").verdict == (0, "completed", None)


@pytest.mark.slow
def test_the_digits_example_works_end_to_end(own_lab):
    lab, task = own_lab, draft(own_lab, "--example", "digits")
    ran = lab("run", task, "--json")
    record, metrics = ran.record, ran.record["metrics"]
    assert ran.verdict == (0, "completed", None) and ran.faults == []
    assert record["resets"] == [11, 11, 23, 23]
    weighted = 0.4 * metrics["light_noise"] + 0.6 * metrics["heavy_noise"]
    assert 0.3 < metrics["combined_score"] == pytest.approx(weighted)
    sizes = [len(line) for line in lab("audit", "export", "last").stdout.splitlines()]
    assert sum(sizes) > 30 << 20 and max(sizes) < 2 << 20

    assert lab("freeze", task).status == 0
    final = lab("final", task, "--json")
    assert final.status == 0, final.stderr
    assert final.record["publication"]["eligible"] and len(final.record["resets"]) == 6


@pytest.mark.slow
def test_its_alarm_costs_a_hung_program_one_episode(own_lab):
    lab, task = own_lab, draft(own_lab, "--example", "digits")
    replace(task / "episodes.py", "EPISODE_SECONDS = 30", "EPISODE_SECONDS = 3")
    assert lab("sync", task).status == 0

    def handle(request):
        import time

        from parlatory_arrays import decode, encode

        if request["op"] == "fit" and handle.noise < 0.5:
            time.sleep(60)
        elif request["op"] == "add":
            handle.noise = decode(request["x_train"]).std()
        elif request["op"] == "predict":
            return encode([7] * request["x"]["shape"][0])

    ran = lab("run", task, lab.program(handle), "--smoke", "--json")
    assert ran.verdict == (0, "completed", None) and ran.faults == [(0, "timeout")]
    expected = {"combined_score": 0.06, "light_noise": 0, "heavy_noise": 0.1, "failed_episodes": 1}
    assert ran.record["metrics"] == pytest.approx(expected)
