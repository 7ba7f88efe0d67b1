"""Nothing outlives its episode or its supervisor, and nothing else is harmed when they end."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import host
from support.lab import sizes, wait_for

pytestmark = [pytest.mark.each_user, pytest.mark.usefixtures("start")]


def hang_with_a_sleeper(request):
    import subprocess
    import time

    if request["op"] == "call":
        subprocess.Popen(["sleep", "1000"], start_new_session=True)
        time.sleep(1000)


def sleeper_of(supervisor):
    """Waits until the candidate's sleeper is seen alive, and returns every process of the run."""

    def look():
        processes = host.descendants(supervisor.pid)
        return any(host.command_line(pid)[:1] == ["sleep"] for pid, _ in processes) and processes

    return wait_for(look, "the sleeper")


def start_hanging(lab, *flags):
    supervisor = lab.start("run", lab.task(), lab.program(hang_with_a_sleeper), "--json", *flags)
    return supervisor, sleeper_of(supervisor)


@pytest.mark.parametrize("op", ["return", "hang"])
def test_a_child_in_a_session_of_its_own_ends_with_the_episode(lab, op):
    def script(candidate):
        import os
        import time

        def await_file(name):
            while not os.path.exists(f"{os.environ['FLAGS']}/{name}"):
                time.sleep(0.01)

        candidate.reset()
        candidate.call("start")
        await_file("seen")
        candidate.attempt(os.environ["OP"], timeout_seconds=0.5)
        candidate.reset()
        print("next episode")
        await_file("checked")

    def handle(request):
        import subprocess
        import time

        if request["op"] == "start":
            subprocess.Popen(["sleep", "1000"], start_new_session=True)
        time.sleep(1000 * (request["op"] == "hang"))

    task, out = lab.task(script, episodes=2), lab.path / "out"
    flags = lab.write("flags/made", "").parent
    policy = lab.policy(f"""
        evaluator.mounts = ["{flags}"]
        evaluator.environment = {{ OP = "{op}", FLAGS = "{flags}" }}
    """)
    supervisor = lab.start("run", task, lab.program(handle), "--policy", policy, "--out", out)
    sleeper = {each for each in sleeper_of(supervisor) if "sleep" in host.command_line(each[0])}
    assert len(host.alive(sleeper)) == 1
    (flags / "seen").touch()
    wait_for((out / "evaluator.log").read_text, "the next episode")
    assert not host.alive(sleeper)
    (flags / "checked").touch()
    assert lab.finish(supervisor).status == 0


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_both_jails_and_the_batch(lab, name):
    program = lab.program(hang_with_a_sleeper)
    supervisor = lab.start("run", lab.task(), program, program, "--json", "--jobs", 1)
    processes = sleeper_of(supervisor)
    supervisor.send_signal(getattr(signal, name))
    ran = lab.finish(supervisor)
    assert (ran.verdict, ran.faults) == ((1, "interrupted", None), [])
    assert name in ran.record["reason"]
    assert not host.alive(processes) and not host.cgroups_of(supervisor.pid)
    assert lab("audit", "show", "last", "--json").record == ran.record


def test_ctrl_c_is_no_crash_of_the_candidate(lab):
    arguments = ["run", lab.task(), lab.program(hang_with_a_sleeper), "--json"]
    supervisor = lab.start(*arguments, start_new_session=True)
    sleeper_of(supervisor)
    os.killpg(supervisor.pid, signal.SIGINT)
    ran = lab.finish(supervisor)
    assert (ran.verdict, ran.faults) == ((1, "interrupted", None), [])


def test_nohup_is_respected(own_lab):
    own_lab.wrapper = ["nohup"]
    supervisor, _ = start_hanging(own_lab, "--policy", own_lab.policy("call_timeout_seconds = 2"))
    supervisor.send_signal(signal.SIGHUP)
    assert own_lab.finish(supervisor).verdict == (0, "completed", None)


def test_stopping_one_run_leaves_others_alone(lab):
    (first, _), (second, seconds) = start_hanging(lab), start_hanging(lab)
    with subprocess.Popen(
        [lab.python, "-c", "input()"], stdin=subprocess.PIPE, user=lab.uid
    ) as own:
        first.terminate()
        assert lab.finish(first).record["outcome"] == "interrupted"
        assert lab.run().status == 0
        assert host.alive(seconds) == seconds and own.poll() is None
        assert "running" in lab("audit", "list").stdout
        own.communicate(b"\n")
    assert second.poll() is None


def test_after_sigkill_nothing_is_left_and_the_run_is_marked(lab):
    supervisor, processes = start_hanging(lab)
    wait_for(lambda: lab("audit", "export", "last").stdout, "the reset to be stored")
    cgroups = host.cgroups_of(supervisor.pid)
    supervisor.kill()
    supervisor.wait()
    wait_for(lambda: not host.alive(processes), "the jails to end")

    record = lab("audit", "show", "last", "--json").record
    assert (record["outcome"], record["rpc_calls"], record["resets"]) == ("interrupted", 1, [0])
    assert json.loads(Path(record["directory"], "run.json").read_text()) == record
    later = lab.run()
    if cgroups:
        assert later.record["enforced"]["candidate"]["memory_bound"] != "best_effort"
    assert not host.cgroups_of(supervisor.pid) and not list((lab.store / "running").iterdir())


@pytest.mark.slow
@sizes("stride", 5, 1)
def test_sigkill_at_any_moment(lab, stride):
    """Orphans would come to the wrapper, a subreaper, which exits only when it has no child."""
    killer = [lab.python, "-S", host.ROOT / "tests/fixtures/kill_after.py"]
    task, program = lab.task(), lab.program(hang_with_a_sleeper)
    mounts = Path("/proc/self/mountinfo").read_text()

    def kill_after(delay):
        lab.wrapper = [*killer, str(delay)]
        assert lab("run", task, program).status == 128 + signal.SIGKILL
        lab.wrapper = []

    # Up to every millisecond of the first 50, and then the rest of this host's start-up.
    lab.wrapper, began = [*killer, "1000"], time.monotonic()
    assert lab("run", task).status == 0
    span = time.monotonic() - began
    delays = [*(ms / 1000 for ms in range(50)), *(span * step / 20 for step in range(3, 21))]
    for delay in delays[::-stride]:
        kill_after(delay)
    # The host may have slowed down since `span` was measured, so that no kill came late enough.
    for power in range(8):
        kill_after(span * 2**power)
        if len(lab("audit", "list", "--json").records) > 1:
            break
    else:
        pytest.fail("no killed run was recorded")

    assert lab.run().status == 0
    outcomes = [record["outcome"] for record in lab("audit", "list", "--json").records]
    assert set(outcomes[1:-1]) == {"interrupted"}
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert not list((lab.store / "running").iterdir())


def test_a_helper_that_the_host_kills_is_the_hosts_fault(lab):
    supervisor, processes = start_hanging(lab)
    host.kill_builder(supervisor.pid, "candidate")
    assert lab.finish(supervisor).verdict == (4, "failed", "host")
    wait_for(lambda: not host.alive(processes), "the jails to end")
