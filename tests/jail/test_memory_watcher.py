"""Without a cgroup, a program under its memory limit lives, and one over it does not."""

import pytest

from support.lab import one_call, sizes, source
from support.load import NO_CGROUP, busy, case

POLICY = NO_CGROUP + "candidate.memory_mib = 256\n"


def run(lab, program, script=one_call, episodes=1, policy=POLICY):
    return lab("run", lab.task(script, episodes), program, "--json", "--policy", lab.policy(policy))


@pytest.mark.slow
@pytest.mark.xdist_group("load")
@sizes("load", 1, 2)
def test_children_that_borrow_their_parents_memory_do_not_count_twice(lab, load):
    def script(candidate):
        return [(candidate.reset(), candidate.attempt())[1] for _ in range(5)]

    with busy(load):
        assert run(lab, case(lab, "starts_children"), script, 5).value == [150] * 5


@pytest.mark.slow
@pytest.mark.xdist_group("load")
@sizes("load", 1, 2)
def test_forks_that_come_and_go_do_not_count_twice(lab, load):
    def handle(request):
        import os

        held = b"x" * (200 << 20)
        for _ in range(20):
            children = [os.fork() or os._exit(0) for _ in range(3)]
            assert all(os.waitpid(child, 0) for child in children)
        return len(held) >> 20

    with busy(load):
        assert run(lab, lab.program(handle)).value == 200


@pytest.mark.parametrize("name", ["shared_buffer", "file_and_mapping", "many_descriptors"])
@pytest.mark.each_user
def test_a_program_over_its_limit_runs_out_of_memory(lab, name):
    assert run(lab, case(lab, name)).faults == [(0, "out_of_memory")]


def sockets(mib, kind):
    import socket

    server, held = socket.create_server(("localhost", 0)), []
    total, listener = 0, socket.create_server("listener", family=socket.AF_UNIX, backlog=4096)
    while total < mib << 20:
        if kind == "tcp":
            sender, receiver = socket.create_connection(server.getsockname()), server.accept()[0]
        elif kind == "unaccepted":
            sender, receiver = socket.socket(socket.AF_UNIX), None
            sender.connect("listener")
        else:
            sender, receiver = socket.socketpair(type=1 + (kind == "datagrams"))
        sender.setblocking(False)
        try:
            while total < mib << 20:
                total += sender.send(bytes(1 << 16))
        except BlockingIOError:
            pass
        held.append(receiver)
        held.append(sender if kind in ("tcp", "unix") else sender.close())
    return held, listener


def closed_memory_files(mib):
    import ctypes
    import os

    map_file, word = ctypes.CDLL(None).mmap, ctypes.c_long
    for _ in range(mib // 10):
        file = os.memfd_create("held")
        os.write(file, bytes(10 << 20))
        map_file(None, word(10 << 20), 1, 1, file, word(0))
        os.close(file)


def twins(mib):
    import os
    import time

    for _ in range(5):
        if os.fork() == 0:
            _held = b"x" * (mib // 5 << 20)
            time.sleep(60)


@pytest.mark.parametrize(
    ("hold", "arguments"),
    [
        (sockets, ["unix"]),
        (sockets, ["closed"]),
        (sockets, ["tcp"]),
        (sockets, ["datagrams"]),
        (sockets, ["unaccepted"]),
        (closed_memory_files, []),
        (twins, []),
    ],
    ids=["unix", "closed", "tcp", "datagrams", "unaccepted", "memory_files", "twins"],
)
@pytest.mark.each_user
def test_memory_counts_wherever_it_is_held(lab, hold, arguments):
    def script(candidate):
        candidate.reset()
        candidate.attempt(mib=20, timeout_seconds=0.5)
        candidate.reset()
        candidate.attempt(mib=100, timeout_seconds=10)

    text = f"""{source(hold)}
import time
def handle(request):
    if request["op"] == "call":
        held = {hold.__name__}(request["mib"], *{arguments})
        time.sleep(100)
"""
    ran = run(lab, lab.write("holder.py", text), script, 2, NO_CGROUP + "candidate.memory_mib = 64")
    assert ran.faults == [(0, "timeout"), (1, "out_of_memory")]


@pytest.mark.parametrize("policy", [NO_CGROUP, "", "on_fault = 'void'\n"])
@pytest.mark.parametrize("episodes", [1, 2])
@pytest.mark.each_user
def test_memory_that_is_taken_after_the_last_call_is_a_fault(lab, policy, episodes):
    def script(candidate):
        import json
        import time

        with open("/task/task_contract.json") as file:
            seeds = json.load(file)["protocol"]["search_seeds"]
        candidate.reset()
        answer = candidate.call()
        time.sleep(2)
        for _ in seeds[1:]:
            candidate.reset()
        return answer

    def handle(request):
        import threading
        import time

        def hold():
            _held = b"x" * (200 << 20)
            time.sleep(60)

        if request["op"] == "call":
            threading.Timer(0.1, hold).start()
        return "answered"

    ran = run(lab, lab.program(handle), script, episodes, policy + "candidate.memory_mib = 64")
    assert ran.faults == [(0, "out_of_memory")]
    assert ran.verdict == (
        (1, "failed", "candidate") if "void" in policy else (0, "completed", None)
    )
    assert lab("audit", "verify", ran.record["run_id"]).status == 0
