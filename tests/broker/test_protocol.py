"""The wire and its rules, between real jails."""

import json

import pytest

MAX_FRAME = 64 << 20


def sized(request):
    """Answers with a string of the length that was asked for."""
    return "r" * request.get("reply", 0)


def frames(candidate):
    """Speaks the wire itself, with frames of exactly the sizes in sizes.json."""
    import json
    import os
    import socket

    with open("/task/sizes.json") as file:
        sizes = json.load(file)
    candidate.reset()
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["AGENTIC_CANDIDATE_SOCKET"])
    replies, seen = connection.makefile("rb"), []
    for number, (request, reply) in enumerate(sizes):
        reply -= len('{"jsonrpc":"2.0","id":1,"result":""}\n')
        start = b'{"jsonrpc":"2.0","id":1,"method":"handle","params":{"request":'
        start += b'{"op":"call","reply":%d,"pad":"%d' % (reply - number, number)
        connection.sendall(start.ljust(request - len('"}}}\n'), b"q") + b'"}}}\n')
        line = replies.readline()
        seen.append(json.loads(line)["error"]["data"]["kind"] if len(line) < 999 else len(line))
    return seen


def exchange(lab, *sizes):
    task = lab.task(frames, files={"sizes.json": json.dumps(sizes)})
    return lab.start("run", task, lab.program(sized), "--json")


@pytest.mark.slow
def test_a_frame_of_exactly_64_mib_passes_both_ways(lab):
    ran, peak_kib = lab.watch(exchange(lab, *[(MAX_FRAME, MAX_FRAME)] * 3))
    assert ran.value == [MAX_FRAME, MAX_FRAME - 1, MAX_FRAME - 2]
    assert 64 << 10 < peak_kib < 275 << 10


def test_a_request_one_byte_longer_is_the_evaluators_violation(lab):
    ran = lab.finish(exchange(lab, (MAX_FRAME + 1, 1000)))
    assert ran.verdict == (1, "failed", "evaluator")
    assert f"longer than {MAX_FRAME} bytes" in ran.record["reason"]


@pytest.mark.slow
def test_a_reply_one_byte_longer_is_the_candidates_fault(lab):
    ran = lab.finish(exchange(lab, (1000, MAX_FRAME + 1)))
    assert (ran.value, ran.faults) == (["oversize_reply"], [(0, "oversize_reply")])


def test_the_ceiling(lab):
    def five_calls(candidate):
        candidate.reset()
        return [candidate.attempt(n=n)["n"] for n in range(4)]

    within = lab.run(five_calls, max_candidate_rpc_calls=5)
    assert (within.value, within.record["rpc_calls"]) == ([0, 1, 2, 3], 5)
    past = lab.run(five_calls, max_candidate_rpc_calls=4)
    assert (past.verdict, past.record["rpc_calls"]) == ((1, "rpc_limit", "evaluator"), 5)


def planned(candidate):
    """Makes the calls in plan.json, each on a connection of its own, and ignores their errors."""
    import contextlib
    import json
    import runpy

    with open("/task/plan.json") as file:
        plan = json.load(file)
    for step in plan:
        handle = runpy.run_path("/broker-code/candidate_proxy.py")["handle"]
        with contextlib.suppress(RuntimeError, OSError):
            handle({"op": step} if step == "call" else {"op": "reset", "seed": step})


def follow(lab, plan, *flags, **task):
    return lab.run(
        planned, sized, *flags, files={"plan.json": json.dumps(plan)}, episodes=2, **task
    )


@pytest.mark.parametrize("plan", [[0, "call", 1, "call"], [0, 1, 0, "call"]])
def test_the_declared_resets_pass_with_or_without_the_replay(lab, plan):
    ran = follow(lab, plan)
    assert ran.verdict == (0, "completed", None)
    assert ran.record["resets"] == [step for step in plan if step != "call"]


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        ([1, 0], "reset 0 has seed 1, but must have seed 0"),
        ([0, 0, 1], "reset 1 has seed 0, but must have seed 1"),
        ([0, 1, 1], "one more reset than the 2 that this run declares"),
        ([0, "call"], "made 1 of its 2 declared resets"),
        ([0, 1, 0, 1], "more than the 3 resets"),
        (["call", 0, 1], "a call before its first reset"),
        ([], "never called the candidate"),
    ],
)
def test_any_other_sequence_is_the_evaluators_violation(lab, plan, reason):
    ran = follow(lab, plan)
    assert ran.verdict == (1, "failed", "evaluator")
    assert reason in ran.record["reason"] and ran.record["metrics"] is None


def test_smoke_has_its_own_sequence(own_lab):
    assert follow(own_lab, [0], "--smoke").record["outcome"] == "completed"
    assert follow(own_lab, [0, 1], "--smoke").record["outcome"] == "failed"


def test_reconnecting_resets_neither_the_ceiling_nor_the_episode(lab):
    def script(candidate):
        import runpy

        candidate.reset()
        proxies = [runpy.run_path("/broker-code/candidate_proxy.py") for _ in range(3)]
        return [proxy["handle"]({"op": "call"}) for proxy in proxies]

    def handle(request):
        globals()["calls"] += 1
        return globals()["calls"]

    assert lab.run(script, handle, prelude="calls = 0").value == [2, 3, 4]
    plan = [0, "call", 1, "call"]
    assert follow(lab, plan, max_candidate_rpc_calls=3).record["outcome"] == "rpc_limit"


def test_a_stalled_connection_holds_up_nobody(lab):
    def script(candidate):
        import os
        import socket

        idle, half = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        for connection in (idle, half):
            connection.connect(os.environ["AGENTIC_CANDIDATE_SOCKET"])
        half.sendall(b'{"jsonrpc":"2.0","id":1,')
        candidate.reset()
        return candidate.call(n=1)["n"]

    ran = lab.run(script)
    assert (ran.value, ran.record["rpc_calls"]) == (1, 2)


def test_a_bad_frame_ends_the_run_at_once(lab):
    def script(candidate):
        import os
        import socket
        import time

        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.environ["AGENTIC_CANDIDATE_SOCKET"])
        connection.sendall(b'{"op": "reset", "seed": NaN}\n')
        time.sleep(1000)

    ran = lab.run(script)
    assert ran.verdict == (1, "failed", "evaluator") and "bad frame" in ran.record["reason"]


def test_whatever_json_can_carry_comes_back_and_is_stored_unchanged(lab):
    def script(candidate):
        import json
        import math
        import random
        import struct

        draws = random.Random(1)
        doubles = [struct.unpack("d", draws.randbytes(8))[0] for _ in range(10_100)]
        nested = []
        for _ in range(500):
            nested = [nested]
        values = [
            [x for x in doubles if math.isfinite(x)] + [-0.0, 5e-324, 1.7976931348623157e308, 1.0],
            [0, -1, 2**53 + 1, 2**64 + 1, -(10**4000)],
            ["", "\0\n\r\x1b\x7f\x9b", "\u2028é\U0001f600", "\ud800", '"\\'],
            {"": None, "b": True, "a": False, "\ud800": {}},
            nested,
        ]
        candidate.reset()
        sent = [json.dumps(value) for value in values]
        return [sent, [json.dumps(candidate.call(value=value)["value"]) for value in values]]

    sent, returned = lab.run(script).value
    assert returned == sent
    calls = lab("audit", "export", "last").records[1:]
    for side in ["request", "reply"]:
        assert [json.dumps(call[side]["value"]) for call in calls] == sent


def test_long_numbers_and_deep_lists_arrive_exactly_or_are_the_candidates_fault(lab):
    def script(candidate):
        candidate.reset()
        long, wide = candidate.attempt("long"), candidate.attempt("wide")
        deep = candidate.attempt("deep")
        return [long if isinstance(long, str) else long == 10**4999, wide, deep[:12]]

    def handle(request):
        deep = []
        for _ in range(10_000):
            deep = [deep]
        return {"long": 10**4999, "wide": 2**64 + 1, "deep": deep}.get(request["op"])

    ran = lab.run(script, handle)
    long, wide, deep = ran.value
    assert "ValueError" in long and (wide, deep) == (2**64 + 1, "RuntimeError")
    assert ran.faults == [(0, "exception")] * 2
    unlimited = lab.run(script, handle, prelude="import sys; sys.set_int_max_str_digits(0)")
    assert unlimited.value[:2] == [True, 2**64 + 1]


def test_only_finite_plain_data_reaches_the_evaluator(lab):
    def script(candidate):
        candidate.reset()
        failed = [candidate.attempt(op)[:12] for op in ["nan", "inf", "object"]]
        number = candidate.call("float")
        return [failed, type(number).__name__, number == 2]

    def handle(request):
        class Agreeable:
            def __eq__(self, other):
                return True

        class Number(Agreeable, float):
            pass

        values = {"nan": [float("nan")], "inf": float("inf"), "object": Agreeable()}
        return values.get(request["op"], Number(1))

    assert lab.run(script, handle).value == [["RuntimeError"] * 3, "float", False]


def test_the_proxy_from_threads_a_fork_and_a_subprocess(lab):
    def script(candidate):
        import multiprocessing
        import subprocess
        import sys
        from concurrent.futures import ThreadPoolExecutor

        candidate.reset()
        with ThreadPoolExecutor(8) as pool:
            threaded = list(pool.map(lambda n: candidate.call(n=n)["n"], range(200)))
        forked = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(candidate.call(n=7)["n"])
        )
        forked.start()
        forked.join()
        load = "import runpy; h = runpy.run_path('/broker-code/candidate_proxy.py')['handle']"
        code = load + "; raise SystemExit(h({'op': 'call', 'n': 9})['n'])"
        spawned = subprocess.run([sys.executable, "-I", "-c", code])
        return [threaded, forked.exitcode, spawned.returncode, candidate.call(n=1)["n"]]

    assert lab.run(script).value == [list(range(200)), 7, 9, 1]


def test_a_call_abandoned_by_an_alarm_is_cancelled_by_the_next_reset(lab):
    def script(candidate):
        import signal

        def ring(*_):
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, ring)
        candidate.reset()
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            candidate.call("hang")
        except KeyboardInterrupt:
            candidate.reset()
            return candidate.call("answer")

    def handle(request):
        import time

        time.sleep(1000 * (request["op"] == "hang"))
        return request["op"]

    ran = lab.run(script, handle, episodes=2)
    assert (ran.value, ran.faults) == ("answer", [(0, "timeout")])
