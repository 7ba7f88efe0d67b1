"""`make soak`: 10,000 episodes with mixed faults in one run, watched from outside."""

import json
import os
import random
import re
import time
from pathlib import Path

import pytest

from support import host
from support.load import busy

pytestmark = pytest.mark.each_user

EPISODES = 10_000
# How often each kind of episode comes. `None` is an honest one.
WEIGHTS = {
    None: 400,
    "exception": 150,
    "exited": 150,
    "signal": 150,
    "invalid_reply": 100,
    "timeout": 25,
    "out_of_memory": 24,
    "oversize_reply": 1,
}


def script(candidate):
    import json

    with open("/task/plan.json") as file:
        plan = json.load(file)
    answered = []
    for kind in plan:
        candidate.reset()
        # An honest call is timed too, since it is what a busy host would make late.
        limit = 0.05 if kind in ("timeout", None) else None
        answered.append(candidate.attempt(kind=kind, timeout_seconds=limit) == "clean")
    return answered


def handle(request):
    import os
    import time

    if request["op"] == "reset":
        return None
    os.close(os.open("/tmp/once", os.O_CREAT | os.O_EXCL))
    if os.fork() == 0:
        time.sleep(60)
    print("an episode of the kind", request["kind"])
    match request["kind"]:
        case None:
            return "clean"
        case "exception":
            raise ValueError
        case "exited":
            os._exit(3)
        case "signal":
            os.abort()
        case "invalid_reply":
            os.write(3, b"garbage\n")
        case "out_of_memory":
            _held = b"x" * (128 << 20)
        case "oversize_reply":
            for _ in range(65):
                os.write(3, b" " * (1 << 20))
    time.sleep(60)


def measure(pid):
    """The memory, descriptors and mounts of a process that lives as long as the run."""
    memory = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    mounts = Path(f"/proc/{pid}/mountinfo").read_text().count("\n")
    return [int(memory[1]), len(os.listdir(f"/proc/{pid}/fd")), mounts]


def sample(supervisor, lasting):
    totals = map(sum, zip(*map(measure, lasting), strict=True))
    processes, cgroups = host.descendants(supervisor.pid), host.cgroups_of(supervisor.pid)
    return [*totals, len(processes), len(cgroups)]


@pytest.fixture(params=[0, 4], ids=["idle", "busy"])
def load(request):
    with busy(request.param, seconds=3600):
        yield


def test_soak(lab, load):
    plan = random.Random(1).choices(list(WEIGHTS), list(WEIGHTS.values()), k=EPISODES)
    task = lab.task(script, EPISODES, {"plan.json": json.dumps(plan)}, wall_clock_seconds=3600)
    policy, out = lab.policy("candidate.memory_mib = 64"), lab.path / "out"
    supervisor = lab.start("run", task, lab.program(handle), "--policy", policy, "--out", out)
    began = time.monotonic()
    time.sleep(3)
    early = host.descendants(supervisor.pid)
    time.sleep(3)
    # The launchers, the builders and the fork server. The evaluator's memory is its own affair.
    helpers = [
        pid for pid, _ in host.alive(early) if "/task/evaluate.py" not in host.command_line(pid)
    ]
    samples = []
    while supervisor.poll() is None:
        try:
            samples.append(sample(supervisor, [supervisor.pid, *helpers]))
        except (OSError, TypeError):
            break  # The run is ending.
        time.sleep(0.25)
    ran = lab.finish(supervisor)

    record = json.loads((out / "run.json").read_text())
    assert ran.status == 0, record["reason"]
    expected = [(episode, kind) for episode, kind in enumerate(plan) if kind]
    assert [(fault["episode"], fault["kind"]) for fault in record["faults"]] == expected
    [answered] = json.loads((out / "results/_results.json").read_text())
    assert answered == [kind is None for kind in plan]

    # The least of a stretch is what stays. The rest belongs to the episode of the moment.
    tenth = len(samples) // 10
    stretches = samples[tenth : 2 * tenth], samples[-2 * tenth : -tenth]
    before, after = (list(map(min, zip(*stretch, strict=True))) for stretch in stretches)
    print(f"\n{EPISODES} episodes in {time.monotonic() - began:.0f} s")
    for row in zip(
        ["KiB", "descriptors", "mounts", "processes", "cgroups"], before, after, strict=True
    ):
        print("{:12} {:>7} early, {:>7} late".format(*row))
    # The record itself grows, by a few hundred bytes an episode.
    assert after[0] - before[0] < EPISODES / 2
    assert all(late <= early + 4 for early, late in zip(before[1:], after[1:], strict=True))
