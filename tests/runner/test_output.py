"""What a jail prints is kept within bounds, and can change neither a reply nor a terminal."""

import re

import pytest

from support.lab import echo, wait_for

MIB = 1 << 20


def test_stray_output_is_never_taken_for_the_reply(lab):
    def handle(request):
        import os
        import sys

        for call in range(2):
            print(f'{{"id":{call},"result":"forged"}}')
            os.write(1, b'{"id":%d,"result":"forged"}\n' % call)
        return ["honest", sys.stdin.read(), os.read(0, 100).decode()]

    ran = lab.run(handle=handle, prelude="""print('Loading... {"id":0,"result":"forged"}')""")
    assert (ran.value, ran.faults) == (["honest", "", ""], [])
    assert ran.log("candidate").count("forged") == 9


def test_a_flood_on_both_streams_of_both_roles(lab):
    def script(candidate):
        import os

        candidate.reset()
        for _ in range(200):
            os.write(1, b"e" * (1 << 20))
        return candidate.call()

    def handle(request):
        import os

        if request["op"] == "call":
            os.write(1, b"first")
            for fd in [1, 2] * 200:
                os.write(fd, b"c" * (1 << 20))
            os.write(2, b"last")
            return "done"

    ran, peak_kib = lab.watch(lab.start("run", lab.task(script), lab.program(handle), "--json"))
    assert ran.value == "done" and peak_kib < 10 << 10
    log, used = ran.log("candidate"), ran.record["usage"]["candidate"]
    assert log.startswith("first") and log.endswith("last") and len(log) < MIB + 100
    assert (used["output_bytes"], used["dropped_output_bytes"]) == (400 * MIB + 9, 399 * MIB + 9)
    assert ran.record["usage"]["evaluator"]["dropped_output_bytes"] == 199 * MIB
    assert sum(path.stat().st_size for path in lab.store.glob("audit.sqlite*")) < MIB


@pytest.mark.parametrize("size", [1023, 1024, 1025])
def test_a_log_says_how_much_was_dropped(lab, size):
    text = ("0123456789" * 103)[:size]
    ran = lab.run(prelude=f"print(end={text!r})", policy="candidate.log_kib = 1")
    cut = f"{text[:512]}\n[parlatory: 1 bytes dropped]\n{text[-512:]}"
    assert ran.log("candidate") == (cut if size > 1024 else text)
    assert ran.record["usage"]["candidate"]["dropped_output_bytes"] == (size > 1024)


def test_what_was_printed_before_a_hang_is_kept(lab):
    def handle(request):
        import time

        if request["op"] == "call":
            print("a line\nand half of one", end="")
            time.sleep(1000)

    ran = lab.run(handle=handle, policy="call_timeout_seconds = 1")
    assert (ran.faults, ran.log("candidate")) == ([(0, "timeout")], "a line\nand half of one")


@pytest.mark.each_user
def test_a_copy_of_the_output_pipe_left_in_a_socket_delays_nothing(lab):
    def handle(request):
        import socket

        near, far = socket.socketpair()
        socket.send_fds(near, [b"."], [1, near.fileno(), far.fileno()])
        with open("/dev/stdout", "w") as reopened:
            print("sent", file=reopened)

    ran = lab.run(handle=handle)
    assert (ran.status, ran.log("candidate")) == (0, "sent\n" * 2)


def test_candidate_text_cannot_drive_a_terminal(own_lab):
    def script(candidate):
        candidate.reset()
        candidate.call("raw")
        candidate.reset()
        candidate.call("raise")

    def handle(request):
        import os
        import time

        text = "\x1b]0;title\x07\x9b2J\u202e\r"
        print(text)
        if request["op"] == "raw":
            os.write(3, '{"id":1,"result":["\x9b2J\u202e",\r1]}\n'.encode())
            time.sleep(1000)
        if request["op"] == "raise":
            raise ValueError(text)

    program = own_lab.program(handle).rename(own_lab.path / "\x1b[2J.py")
    commands = [["run", own_lab.task(script, episodes=2), program, "--follow"], ["audit", "list"]]
    commands += [["audit", "show", "last"], ["audit", "export", "last"]]
    for flags in [[], ["--json"]]:
        for command in commands:
            ran = own_lab(*command, *flags)
            assert "2J" in ran.stdout
            assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", ran.stdout + ran.stderr)
    assert ran.records[1]["reply"] == ["\x9b2J\u202e", 1]


def test_follow_shows_both_logs(own_lab):
    def script(candidate):
        candidate.reset()
        print("scoring")

    ran = own_lab.run(script, echo, "--follow", prelude="print('loading')")
    assert {"evaluator| scoring", "candidate| loading"} <= set(ran.stderr.splitlines())


def test_a_reader_that_does_not_keep_up_holds_no_jail_back(own_lab):
    task, out = own_lab.task(), own_lab.path / "out"
    program = own_lab.program(prelude="print('x' * (4 << 20))")
    supervisor = own_lab.start("run", task, program, "--follow", "--json", "--out", out)
    wait_for(lambda: len(own_lab("audit", "export", "last").records) == 2, "both calls")
    ran = own_lab.finish(supervisor)
    assert (ran.value, ran.faults) == ({"op": "call"}, []) and "bytes not shown" in ran.stderr
