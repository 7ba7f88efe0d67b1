"""A time limit counts the time that the candidate had."""

import os
import signal
import time
from pathlib import Path

import pytest

from support import host
from support.lab import wait_for
from support.load import NO_CGROUP, busy, calls, case, on_one_core

# Each of these loads one and the same core, so they must not run together.
pytestmark = pytest.mark.xdist_group("load")


def start(lab, program, policy, *flags, **task):
    flags += ("--json", "--policy", lab.policy(policy))
    return lab.start("run", lab.task(**task), program, *flags)


def run(lab, *arguments, **task):
    return lab.finish(start(lab, *arguments, **task))


@pytest.mark.slow
def test_waiting_for_a_core_counts_against_neither_limit(lab):
    limits = "call_timeout_seconds = 0.5\nwall_clock_seconds = 1.5"
    with busy(10, on_one_core(lab)):
        ran = run(lab, case(lab, "needs_little_cpu"), NO_CGROUP + limits)
    assert ran.value == 1
    call = calls(lab, ran.record)[1]
    assert 0.19 <= call["cpu_seconds"] < 0.5 and 0.15 <= call["wall_seconds"] < 0.5


@pytest.mark.parametrize("work", ["time.sleep(1000)", "while True: pass"])
def test_a_program_that_never_answers_times_out_on_a_busy_host(lab, work):
    text = f"import time\ndef handle(request):\n  if request['op'] == 'call':\n    {work}\n"
    with busy(3, on_one_core(lab)):
        ran = run(lab, lab.write("late.py", text), NO_CGROUP + "call_timeout_seconds = 0.3")
    assert ran.faults == [(0, "timeout")]
    assert calls(lab, ran.record)[1]["wall_seconds"] >= 0.29


@pytest.mark.parametrize(
    "cause",
    [
        "[os.fork() or spin(60) for _ in range(30)]",
        "os.nice(1); [os.fork() or spin(60) for _ in range(30)]",
        "os.sched_setaffinity(0, {CORE}); [os.fork() or spin(60) for _ in range(30)]",
    ],
    ids=["processes", "priority", "affinity"],
)
def test_waiting_that_a_jail_causes_itself_counts(lab, cause):
    if "affinity" not in cause:
        on_one_core(lab)
    text = f"""
import os, time
CORE = min(os.sched_getaffinity(0))
def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
def handle(request):
    if request["op"] == "call":
        {cause}
        spin(0.2)
        return 1
"""
    ran = run(lab, lab.write("crowd.py", text), NO_CGROUP + "call_timeout_seconds = 1")
    assert (ran.status, ran.faults) == (0, [(0, "timeout")])


@pytest.mark.slow
def test_a_host_that_gives_next_to_no_time_is_blamed_and_the_run_is_made_again(own_lab):
    def handle(request):
        import time

        if request["op"] == "call":
            print("working", flush=True)
            end = time.process_time() + 0.2
            while time.process_time() < end:
                pass
        return 1

    lab, cores = own_lab, on_one_core(own_lab)
    policy = lab.policy(NO_CGROUP + "call_timeout_seconds = 0.3")
    command = ("run", lab.task(), lab.program(handle), "--json", "--policy", policy, "--resume")
    with busy(50, cores, stopped=True) as hogs:
        process = lab.start(*command)
        wait_for_output(lab)
        for hog in hogs:
            hog.send_signal(signal.SIGCONT)
        ran = lab.finish(process)
    assert ran.verdict == (4, "failed", "host") and "too busy" in ran.stderr and not ran.faults
    assert lab(*command).value == 1


def wait_for_output(lab):
    wait_for(lambda: any(it.read_text() for it in lab.store.glob("runs/*/candidate.log")), "work")


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGSTOP, signal.SIGTSTP])
@pytest.mark.each_user
def test_stopping_the_supervisor_stops_the_jails_and_the_clocks(lab, stop):
    def handle(request):
        import time

        if request["op"] == "call":
            print("working", flush=True)
            end = time.process_time() + 0.7
            while time.process_time() < end:
                pass
        return 1

    policy = lab.policy("call_timeout_seconds = 1.5\nwall_clock_seconds = 2.5")
    arguments = ("run", lab.task(), lab.program(handle), "--json", "--policy", policy)
    # SIGTSTP does nothing to a group that has no parent in its session.
    process = lab.start(*arguments, preexec_fn=os.setpgrp)
    wait_for_output(lab)
    process.send_signal(stop)
    jailed = [
        pid
        for pid, _ in host.descendants(process.pid)
        if "/broker-code/" in str(host.command_line(pid))
    ]
    assert len(jailed) >= 2
    wait_for(lambda: all(state(pid) == "T" for pid in jailed), "the jails to stop")
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    assert lab.finish(process).value == 1


@pytest.mark.slow
@pytest.mark.each_user
def test_work_between_calls_is_charged_to_the_next_call(lab):
    def script(candidate):
        import time

        answers = []
        for seconds in 0, 0.6:
            candidate.reset()
            candidate.call(seconds=seconds)
            time.sleep(2)
            answers.append(candidate.attempt(seconds=0, timeout_seconds=0.3))
        return answers

    def handle(request):
        import os
        import signal
        import time

        # Nobody waits for the child, so the kernel adds its time to nobody's.
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if request.get("seconds") and os.fork() == 0:
            while time.process_time() < request["seconds"]:
                pass
            os._exit(0)
        return 1

    ran = run(lab, lab.program(handle), NO_CGROUP, script=script, episodes=2)
    assert ran.value[0] == 1 and ran.faults == [(1, "timeout")]
    assert "work between calls" in ran.record["faults"][0]["detail"]
    assert ran.record["usage"]["episodes"][1]["cpu_seconds"] > 0.3


def test_an_idle_blas_pool_is_not_work_between_calls(own_lab):
    def script(candidate):
        import time

        candidate.reset()
        candidate.call(size=500)
        time.sleep(0.5)
        return candidate.attempt(size=0, timeout_seconds=0.05)

    def handle(request):
        import numpy as np

        square = np.ones([request.get("size", 0)] * 2)
        return (square @ square).size

    assert own_lab.run(script, handle, policy="candidate.cpu_cores = 2").value == 0


def test_the_evaluator_is_not_blamed_for_the_time_that_a_candidate_took_from_it(lab):
    def script(candidate):
        import time

        candidate.reset()
        candidate.call()
        end = time.process_time() + 1
        while time.process_time() < end:
            pass
        return candidate.call()

    on_one_core(lab)
    ran = run(
        lab, case(lab, "works_between_calls"), NO_CGROUP + "wall_clock_seconds = 1.8", script=script
    )
    assert ran.verdict in [(0, "completed", None), (1, "timeout", "candidate")]
