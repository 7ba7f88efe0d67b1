"""SIGKILL under load leaves nothing behind, and loses no run whose verdict was answered."""

import contextlib
import http.client
import itertools
import os
import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import host, serving
from support.grading import ADD, DOUBLE, DOUBLER
from support.lab import ROOT, TIMEOUT, sizes, wait_for

pytestmark = [pytest.mark.each_user, pytest.mark.slow]

CLIENTS = 6
LEAVES_A_CHILD = """
import os, time
if not os.fork():
    os.setsid()
    time.sleep(1000)
time.sleep(0.05)
"""
# Code, its problem, and its score.
SAMPLES = [
    (LEAVES_A_CHILD + "def add(a, b): return a + b", ADD, 1),
    ("def add(a, b): return 3", ADD, 0),
    (LEAVES_A_CHILD + DOUBLER, DOUBLE, 1),
    ("print(2)", DOUBLE, 0.5),
]


@contextlib.contextmanager
def behind_a_pool(lab):
    def ask(number):
        if number % 5 == 4:
            return pool.run(task, program).run_id, 1
        code, problem, score = SAMPLES[number % 5]
        return pool.grade(code, problem, form="solution").run_id, score

    task, program = lab.task(), lab.program()
    with serving.pool(lab, jobs=3) as pool:
        yield pool.pid, ask


@contextlib.contextmanager
def behind_http(lab):
    def ask(number):
        code, problem, score = SAMPLES[number % 4]
        # The server's death ends a request in one of these.
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            answer = serving.post(f"{url}/grade", code=code, problem=problem, form="solution")
            return answer["run_id"], score

    process, url = serving.listen(lab, "--jobs", 3)
    yield process.pid, ask
    assert lab.finish(process).status == 128 + signal.SIGKILL


def kill_under_load(lab, front, moment, delay):
    """Gives the pid of the server that was killed, and the score of each run that was answered."""
    answered, numbers = {}, itertools.count()
    is_armed, is_killed, once = threading.Event(), threading.Event(), threading.Lock()

    def kill():
        if once.acquire(blocking=False):
            os.kill(server, signal.SIGKILL)
            is_killed.set()

    def client():
        while not is_killed.is_set() and (answer := ask(next(numbers))):
            if is_armed.is_set():
                kill()
            answered[answer[0]] = answer[1]

    # Orphans come to the wrapper, a subreaper, which exits only when it has no child.
    killer = lab.write("kill_after.py", (ROOT / "tests/fixtures/kill_after.py").read_text())
    lab.wrapper = [lab.python, "-S", killer, str(TIMEOUT)]
    with front(lab) as (wrapper, ask), ThreadPoolExecutor(CLIENTS) as threads:
        server = int(Path(f"/proc/{wrapper}/task/{wrapper}/children").read_text().split()[0])
        everything = {it for it in host.descendants(os.getpid()) if it[0] == wrapper}
        clients = [threads.submit(client) for _ in range(CLIENTS)]
        try:
            wait_for(lambda: len(answered) > 1 or any(it.done() for it in clients), "answers")
            time.sleep(delay)
            if moment == "at an answer":
                is_armed.set()
                assert is_killed.wait(TIMEOUT)
            elif moment == "while it cannot commit":
                # A verdict that is answered ahead of its commit is then lost for certain.
                path = lab.store / "audit.sqlite"
                with contextlib.closing(sqlite3.connect(path, TIMEOUT)) as database:
                    database.execute("BEGIN IMMEDIATE")
                    time.sleep(0.4)
                    kill()
                    wait_for(lambda: not host.alive(everything), "all that it started to end")
        finally:
            kill()
        wait_for(lambda: not host.alive(everything), "all that it started to end")
        for each in clients:
            each.result()
    lab.wrapper = []
    return server, answered


@pytest.mark.parametrize("front", [behind_a_pool, behind_http])
@sizes("kills", 3, 45)
def test_a_killed_server_leaves_nothing_and_loses_no_answered_run(lab, front, kills):
    chance, mounts = random.Random(kills), Path("/proc/self/mountinfo").read_text()
    moments = itertools.cycle(["at any time", "at an answer", "while it cannot commit"])
    servers, answered = [], {}
    for moment in itertools.islice(moments, kills):
        server, scores = kill_under_load(lab, front, moment, chance.uniform(0, 0.3))
        servers.append(server)
        answered |= scores

    assert lab.run().status == 0
    assert not [group for server in servers for group in host.cgroups_of(server)]
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert not list((lab.store / "running").iterdir())
    stored = {it["run_id"]: it for it in lab("audit", "list", "--json").records}
    assert {it["outcome"] for it in stored.values()} <= {"completed", "interrupted"}
    scores = {run: (stored.get(run, {}).get("metrics") or {}) for run in answered}
    assert {run: it.get("combined_score") for run, it in scores.items()} == answered
    verified = lab("audit", "verify")
    assert verified.status == 0, verified.stdout
