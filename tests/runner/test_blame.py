"""Who is blamed for an evaluator's exception, and for what the host is short of."""

import fcntl
import signal
import sqlite3

import pytest

from support.lab import need
from support.load import NO_CGROUP, case


def handle(request):
    if request["op"] == "raise":
        raise ValueError("no")
    return request.get("value")


CAUGHT = "try:\n    candidate.call('raise')\nexcept RuntimeError as error:\n    "


@pytest.mark.parametrize(
    ("body", "blame"),
    [
        ("candidate.call()['y']", "candidate"),
        ("reply = candidate.call()\nreply['y']", "candidate"),
        ("rows = candidate.call(value={'y': [1]})['y']\na, b = rows", "candidate"),
        ("candidate.call()\ncandidate.proxy.reject('it is no number')", "candidate"),
        ("candidate.call('raise')", "candidate"),
        (CAUGHT + "raise OSError('it failed')", "candidate"),
        (CAUGHT + "kept = error\ncandidate.call()\nraise OSError from kept", "candidate"),
        (CAUGHT + "pass\nraise SystemExit(1)", "candidate"),
        ("r = candidate.call()\nfloat(\n    r['y']\n)", "candidate"),
        ("y = candidate.call(value={'y': None})['y']\nlen(y)", "candidate"),
        ("candidate.kept = candidate.call()\ncandidate.kept['y']", "candidate"),
        ("kept = []\nkept.append(candidate.call())\nfor it in kept:\n    it['y']", "candidate"),
        ("def score(reply):\n    reply['y']\nscore(candidate.call())", "candidate"),
        (CAUGHT + "import statistics; statistics.mean([])", "evaluator"),
        ("best = None\ncandidate.call()\nbest['score'] = 1", "evaluator"),
        ("y = candidate.call(value=[1])\n{}['own']  # y", "evaluator"),
        (CAUGHT + "pass\n1 / 0", "evaluator"),
        (CAUGHT + "misspelt()", "evaluator"),
        (CAUGHT + "pass\n{}['own']", "evaluator"),
        ("reply = candidate.call(value=[1])\nsettings = {}\nsettings['own']", "evaluator"),
        ("reply = candidate.call(value=[1])\nmisspelt(reply)", "evaluator"),
    ],
)
def test_an_evaluators_exception_is_blamed_by_what_was_raised(own_lab, body, blame):
    lines = ["def main(candidate):", "candidate.reset()", *body.splitlines()]
    ran = own_lab.run(handle=handle, files={"script.py": "\n    ".join(lines)})
    assert ran.verdict == (1, "failed", blame), ran.record["reason"]


@pytest.mark.slow
@pytest.mark.each_user
def test_leaked_threads_harm_no_neighbour(lab):
    # The limit counts all of a user's processes, so it needs one who has no others.
    need("user", lab.uid is not None or lab.is_root)
    lab.uid = lab.uid and lab.uid + 1

    def starts_a_child(request):
        import subprocess
        import time

        time.sleep(0.3)
        return subprocess.run(["true"]).returncode

    sound = [lab.program(starts_a_child, f"NUMBER = {number}") for number in range(4)]
    command = ("run", lab.task(), case(lab, "leaks_threads"), *sound, "--json")
    command += ("--policy", lab.policy(NO_CGROUP))
    lab.wrapper = ["prlimit", "--nproc=120"]
    ran = lab(*command, "--jobs", 2)
    assert [(it["outcome"], it["faults"]) for it in ran.records] == [("completed", [])] * 5
    assert "`ulimit -u` leaves each jail" in ran.stderr

    refused = lab(*command, "--jobs", 5)
    assert refused.status == 4 and "lower --jobs" in refused.stderr and not refused.stdout


@pytest.mark.parametrize("ending", ["unlock", "interrupt"])
@pytest.mark.parametrize("locked", ["store.lock", "database"])
def test_a_locked_store_is_announced_and_obeys_a_signal(own_lab, locked, ending):
    lab, task = own_lab, own_lab.task()
    assert lab("run", task).status == 0
    with open(lab.store / "store.lock") as file:
        [path] = lab.store.glob("*.sqlite")
        database = sqlite3.connect(path, isolation_level=None)
        if locked == "database":
            database.execute("BEGIN IMMEDIATE")
        else:
            fcntl.flock(file, fcntl.LOCK_EX)
        process = lab.start("run", task, "--policy", lab.policy(NO_CGROUP))
        assert "has the store locked" in process.stderr.readline()
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
            assert lab.finish(process, timeout=60).status != 0
        database.close()
    if ending == "unlock":
        assert lab.finish(process).status == 0


@pytest.mark.parametrize("blocks", [1 << 10, 200 << 10])
def test_a_file_size_limit_is_the_hosts_failure(own_lab, blocks):
    def script(candidate):
        candidate.reset()
        candidate.call(text="x" * (1 << 20))

    own_lab.wrapper = ["prlimit", f"--fsize={blocks}"]
    ran = own_lab.run(script)
    assert ran.status == 4 and "`ulimit -f`" in ran.stderr
