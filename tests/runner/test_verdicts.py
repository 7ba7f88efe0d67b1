"""Every failure gets its right name and its right blame."""

import json

import pytest

from support.lab import echo


def two_episodes(candidate):
    candidate.reset()
    first = [candidate.attempt("fail"), candidate.attempt("after")]
    candidate.reset()
    return [*first, candidate.attempt("after")]


def failing(request):
    """Does what the prelude's FAILURE says, when it is told to fail."""
    if request["op"] == "fail":
        exec("import ctypes, os, signal, sys, time\n" + globals()["FAILURE"])
    return "fine"


@pytest.mark.parametrize(
    ("failure", "kind", "detail"),
    [
        ("sys.exit(0)", "exited", "exited with status 0"),
        ("os._exit(125)", "exited", "exited with status 125"),
        ("os._exit(137)", "exited", "exited with status 137"),
        ("raise KeyboardInterrupt", "signal", "KeyboardInterrupt"),
        ("os.execv('/bin/true', ['true'])", "exited", "exited with status 0"),
        ("os.abort()", "signal", "killed by SIGABRT"),
        ("ctypes.string_at(0)", "signal", "killed by SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "signal", "killed by SIGKILL"),
        ("os.killpg(0, signal.SIGTERM)", "signal", "killed by SIGTERM"),
        ("print('error: cannot make namespaces'); os._exit(4)", "exited", "cannot make namespaces"),
        ("os.write(3, b'garbage\\n'); time.sleep(60)", "invalid_reply", "invalid"),
        ('os.write(3, b\'{"id":9,"result":1}\\n\'); time.sleep(60)', "invalid_reply", "invalid"),
        ('os.write(3, b\'{"id":1,"result":NaN}\\n\'); time.sleep(60)', "invalid_reply", "invalid"),
        ("os.close(3); time.sleep(60)", "invalid_reply", "closed the channel"),
    ],
)
def test_a_fault_costs_its_episode_and_no_more(lab, failure, kind, detail):
    ran = lab.run(two_episodes, failing, prelude=f"FAILURE = {failure!r}", episodes=2)
    failed, later, next_episode = ran.value
    assert failed.startswith("RuntimeError") and "reset required" in later
    assert next_episode == "fine"
    [fault] = ran.record["faults"]
    assert (fault["episode"], fault["seed"], fault["kind"]) == (0, 0, kind)
    assert detail in fault["detail"]


def test_an_exception_is_recorded_and_the_process_carries_on(lab):
    ran = lab.run(two_episodes, failing, prelude="FAILURE = '1 / 0'", episodes=2)
    assert ran.value == ["RuntimeError: ZeroDivisionError: division by zero", "fine", "fine"]
    assert ran.faults == [(0, "exception")]
    assert 'File "/program/src/program.py"' in ran.record["faults"][0]["detail"]


@pytest.mark.each_user
def test_signalling_everything_in_reach_harms_nothing_else(lab):
    # A child is the control: it is in reach. Pid 1 is the jail's init.
    failure = """
child = os.fork() or time.sleep(60)
for number in range(1, 32):
    try:
        os.kill(1, number)
    except PermissionError:
        pass
os.kill(child, signal.SIGKILL)
assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""
    ran = lab.run(two_episodes, failing, prelude=f"FAILURE = {failure!r}", episodes=2)
    assert (ran.value, ran.faults) == (["fine"] * 3, [])


@pytest.mark.parametrize(
    ("prelude", "detail"),
    [
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_a_failed_import_is_a_fault_with_its_traceback(lab, prelude, detail):
    def script(candidate):
        return candidate.attempt("reset")

    ran = lab.run(script, prelude=prelude)
    assert (ran.status, ran.faults) == (0, [(0, "exited")])
    assert detail in ran.record["faults"][0]["detail"]
    assert 'program.py", line 1' in ran.record["faults"][0]["detail"]


@pytest.mark.parametrize(
    "hang",
    [
        "while True: pass",
        "time.sleep(1000)",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\nwhile True: pass",
        "os.kill(os.getpid(), signal.SIGSTOP)",
    ],
)
def test_a_call_that_hangs_is_stopped(lab, hang):
    options = {"prelude": f"FAILURE = {hang!r}", "policy": "call_timeout_seconds = 1"}
    ran = lab.run(two_episodes, failing, episodes=2, **options)
    assert [reply.split(":")[0] for reply in ran.value] == ["CandidateOperationTimeout"] * 2 + [
        "fine"
    ]
    assert ran.faults == [(0, "timeout")]


def test_an_import_that_hangs_is_stopped_and_the_next_program_runs(lab):
    def script(candidate):
        return candidate.attempt("reset")

    programs = [lab.program(prelude="while True: pass"), lab.program()]
    policy = lab.policy("reset_timeout_seconds = 1")
    hung, honest = lab(
        "run", lab.task(script), *programs, "--policy", policy, "--json", "--jobs", 1
    ).records
    assert [fault["kind"] for fault in hung["faults"]] == ["timeout"] and honest["faults"] == []


@pytest.mark.slow
def test_a_hang_that_nobody_times_meets_the_wall_clock_and_is_the_candidates(lab):
    options = {"prelude": "FAILURE = 'time.sleep(1000)'", "policy": "wall_clock_seconds = 3"}
    ran = lab.run(two_episodes, failing, episodes=2, **options)
    assert (ran.verdict, ran.faults) == ((1, "timeout", "candidate"), [(0, "timeout")])


@pytest.mark.slow
def test_a_candidate_that_is_slow_in_every_call_is_blamed_for_the_wall_clock(lab):
    def script(candidate):
        candidate.reset()
        while True:
            candidate.call("fail")

    ran = lab.run(
        script, failing, prelude="FAILURE='time.sleep(0.05)'", policy="wall_clock_seconds=3"
    )
    assert ran.verdict == (1, "timeout", "candidate")


def test_an_evaluator_that_hangs_is_blamed_for_the_wall_clock(lab):
    def script(candidate):
        import time

        candidate.reset()
        time.sleep(1000)

    assert lab.run(script, policy="wall_clock_seconds = 2").verdict == (1, "timeout", "evaluator")


def test_void_fails_the_run_at_a_fault_but_not_at_an_exception(lab):
    def run(failure):
        options = {"prelude": f"FAILURE = {failure!r}", "policy": 'on_fault = "void"'}
        return lab.run(two_episodes, failing, episodes=2, **options)

    crashed = run("os.abort()")
    assert (crashed.verdict, crashed.record["metrics"]) == ((1, "failed", "candidate"), None)
    assert run("1 / 0").verdict == (0, "completed", None)


def test_an_evaluator_that_fails_on_a_reply_shows_the_call_and_the_reply(lab):
    def script(candidate):
        candidate.reset()
        return candidate.call("predict")["y"]

    ran = lab.run(script)
    assert ran.verdict == (1, "failed", "candidate")
    for part in ["KeyError: 'y'", 'last call was {"op":"predict"}', 'reply was {"op":"predict"}']:
        assert part in ran.record["reason"]


@pytest.mark.parametrize("failure", ["os.abort()", "1 / 0"])
def test_the_first_cause_wins_when_the_evaluator_does_not_catch_a_fault(lab, failure):
    def script(candidate):
        candidate.reset()
        candidate.call("fail")

    ran = lab.run(script, failing, prelude=f"FAILURE = {failure!r}")
    assert ran.verdict == (1, "failed", "candidate")


def test_crashes_in_a_batch_leave_the_rest_scored(lab):
    def script(candidate):
        candidate.reset()
        candidate.files["metrics.json"] = {
            "combined_score": int(candidate.attempt("fail") == "fine")
        }

    failures = ["pass"] * 10
    failures[2], failures[6] = "os.abort()", "os._exit(0)"
    programs = [lab.program(failing, f"FAILURE = {failure!r}") for failure in failures]
    records = lab("run", lab.task(script), *programs, "--json", "--jobs", 1).records
    assert [run["metrics"]["combined_score"] for run in records] == [f == "pass" for f in failures]
    assert [fault["kind"] for run in records for fault in run["faults"]] == ["signal", "exited"]


def leave(lab, files, *flags):
    """Runs an evaluator that leaves these result files."""

    def script(candidate):
        import json

        candidate.reset()
        with open("/task/files.json") as file:
            candidate.files.update(json.load(file))

    return lab.run(script, echo, *flags, files={"files.json": json.dumps(files)})


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"metrics.json": {"combined_score": 1, "extra": 2}}, "extra"),
        ({"metrics.json": {"combined_score": float("nan")}}, "NaN"),
        ({"metrics.json": {"combined_score": float("inf")}}, "Infinity"),
        ({"metrics.json": None}, "metrics.json"),
        ({"correct.json": {"correct": 1}}, "correct.json"),
        ({"evaluation_evidence.json": {"schema_version": 1, "episodes": []}}, "episodes"),
        ({"qualification.json": {"schema_version": 1, "feasible": True}}, "qualification.json"),
    ],
)
def test_invalid_results_fail_the_run_and_are_not_kept(lab, files, reason):
    ran = leave(lab, files)
    assert ran.verdict == (1, "failed", "evaluator") and reason in ran.record["reason"]
    assert ran.record["metrics"] is None and not list((ran.directory / "results").iterdir())


def test_an_incorrect_program_is_a_completed_run(lab):
    ran = leave(lab, {"correct.json": {"correct": False}, "metrics.json": {"combined_score": -0.3}})
    assert (ran.verdict, ran.record["correct"]) == ((0, "completed", None), False)
    assert ran.record["metrics"] == {"combined_score": -0.3}


@pytest.mark.parametrize(("feasible", "status"), [(True, 0), (False, 1)])
def test_qualification_passes_only_if_feasible(own_lab, feasible, status):
    files = {"qualification.json": {"schema_version": 1, "feasible": feasible}}
    ran = leave(own_lab, files, "--qualify")
    assert (ran.status, ran.record["feasible"]) == (status, feasible)


@pytest.mark.each_user
def test_no_link_in_the_results_is_followed(lab):
    def script(candidate):
        import os

        candidate.reset()
        candidate.files["metrics.json"] = None
        os.symlink(os.environ["TARGET"], "/results/metrics.json")

    target = lab.write("outside.json", '{"combined_score": 1}')
    ran = lab.run(script, policy=f'evaluator.environment.TARGET = "{target}"')
    assert ran.verdict == (1, "failed", "evaluator") and "symbolic link" in ran.record["reason"]
