"""The time that the supervisor reports for a call is never less than the program's work."""

import pytest

WORK = 0.05
PRELUDE = f"""
import mmap, os, signal, sys, threading, time
import numpy as np
import parlatory_arrays

def work(seconds={WORK}, clock=time.thread_time):
    began = clock()
    while clock() < began + seconds:
        pass

def honest(request):
    work()

def patches_clocks(request):
    time.time = time.monotonic = time.perf_counter = time.process_time = lambda: 0
    work()

def pads_its_reply(request):
    thread = threading.Thread(target=work)
    thread.start()
    padding = parlatory_arrays.encode(np.zeros(6_000_000))
    thread.join()
    return padding

def finishes_while_its_reply_is_copied(request):
    # The reply is announced first, and its last byte written after the work.
    size = 60 << 20
    buffer = mmap.mmap(4, size, offset=64 << 20)
    result = '{{"data":{{"$attachment":0}}}}'
    os.write(3, b'{{"id":1,"attachments":[%d],"result":%b}}\\n' % (size, result.encode()))
    work(0.005)
    buffer[size - 1] = 1
    time.sleep(1000)

def finishes_while_its_own_memory_is_read(request):
    late = np.zeros(60 << 20, "B")
    mmap.mmap(4, 8, offset=128 << 20)[:] = late.ctypes.data.to_bytes(8, "little")
    result = '{{"data":{{"$attachment":0}}}}'
    os.write(3, b'{{"id":1,"attachments":[%d],"result":%b}}\\n' % (late.size, result.encode()))
    work(0.005)
    late[-1] = 1
    time.sleep(1000)

def works_while_it_makes_room(request):
    buffer = sys.modules["worker_buffer"].buffer
    if request["op"] == "fit":
        ordinary = buffer.make_room
        buffer.make_room = lambda lengths: (work(), ordinary(lengths))

def sleeps_while_it_makes_room(request):
    buffer = sys.modules["worker_buffer"].buffer
    ordinary = buffer.make_room
    buffer.make_room = lambda lengths: (time.sleep(0.1), ordinary(lengths))

def names_memory_that_it_lacks(request):
    sys.modules["worker_buffer"].buffer._list = lambda addresses: None
    mmap.mmap(4, 8, offset=128 << 20)[:] = request["address"].to_bytes(8, "little")
    return parlatory_arrays.encode(np.ones(100_000))

def works_between_calls(request):
    global thread
    if request["op"] == "fit":
        thread = threading.Timer(0.02, work)
        thread.start()
    else:
        thread.join()

def works_in_brief_children_between_calls(request):
    def fork_many():
        for _ in range(25):
            if not os.fork():
                work({WORK} / 25)
                os._exit(0)
            time.sleep(0.004)

    global thread
    if request["op"] == "fit":
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        thread = threading.Timer(0.02, fork_many)
        thread.start()
    else:
        thread.join()

def works_in_brief_children(request):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for _ in range(25):
        done = mmap.mmap(-1, 1)
        if not os.fork():
            work({WORK} / 25)
            done[0] = 1
            os._exit(0)
        while not done[0]:
            time.sleep(0.0002)

def sleeps(request):
    time.sleep(0.1)

def raises(request):
    work()
    raise KeyError
"""


def dispatch(request):
    if request["op"] != "reset":
        return globals()[request["how"]](request)


def measured(lab, *ways):
    """The CPU and wall time of a `fit` and a `predict`, for each way of answering them."""

    def script(candidate):
        import json
        import time

        import numpy as np
        import parlatory_arrays

        x, totals = parlatory_arrays.encode(np.ones(200_000)), {}
        for how in json.load(open("/task/ways.json")):
            candidate.reset()
            totals[how] = []
            for op in ("fit", "predict"):
                try:
                    _, usage = candidate.proxy.measure({"op": op, "how": how, "x": x})
                except RuntimeError as error:
                    usage = error.usage
                totals[how].append([usage.cpu_seconds, usage.wall_seconds])
                time.sleep(0.4 if "between" in how and op == "fit" else 0)
        return totals

    files = {"ways.json": str(list(ways)).replace("'", '"')}
    return lab.run(script, dispatch, prelude=PRELUDE, episodes=len(ways), files=files).value


@pytest.mark.each_user
def test_no_way_of_answering_hides_work(lab):
    each_call = ["honest", "patches_clocks", "pads_its_reply", "works_in_brief_children", "raises"]
    between = ["works_between_calls", "works_in_brief_children_between_calls"]
    between += ["works_while_it_makes_room"]
    found = measured(lab, *each_call, *between, "sleeps", "sleeps_while_it_makes_room")
    for how in each_call:
        assert min(min(times) for times in found[how]) >= WORK, (how, found)
    for how in between:
        assert min(map(sum, zip(*found[how], strict=True))) >= WORK, (how, found)
    assert found["sleeps_while_it_makes_room"][1][1] > WORK, found
    # The control: time that is not work is told apart from it.
    assert all(cpu < WORK and wall > cpu + WORK for cpu, wall in found["sleeps"]), found


@pytest.mark.parametrize("place", ["reply_is_copied", "own_memory_is_read"])
def test_a_reply_that_is_finished_late_is_wrong_or_pays_for_it(lab, place):
    def script(candidate):
        import base64

        import parlatory_attachments  # noqa: F401

        candidate.reset()
        reply, usage = candidate.proxy.measure({"op": "a", "how": open("/task/how").read()})
        return base64.b64decode(reply["data"][-4:])[-1], usage.wall_seconds

    files = {"how": f"finishes_while_its_{place}"}
    last_byte, wall = lab.run(script, dispatch, prelude=PRELUDE, files=files).value
    assert last_byte == 0 or wall >= 0.005


def test_an_address_that_cannot_be_reached_leaves_the_copying_to_the_worker(lab):
    def script(candidate):
        import numpy as np
        from parlatory_arrays import decode, encode

        candidate.reset()
        request = {"op": "a", "how": "names_memory_that_it_lacks", "x": encode(np.ones(200_000))}
        calls = [
            candidate.proxy.measure({**request, "address": it}) for it in (1, 2**64 - 1, 2**63)
        ]
        return [decode(reply).sum() for reply, _ in calls]

    assert lab.run(script, dispatch, prelude=PRELUDE).value == [100_000] * 3


def test_the_transcript_has_the_times_that_the_evaluator_was_given(lab):
    told = measured(lab, "honest")["honest"]
    calls = lab("audit", "export", "last").records[1:]
    assert [[call["cpu_seconds"], call["wall_seconds"]] for call in calls] == told
