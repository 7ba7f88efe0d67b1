"""The time that the supervisor reports for a call is never less than the program's work."""

import pytest

WORK = 0.05
PRELUDE = f"""
import mmap, os, signal, threading, time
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
    buffer = mmap.mmap(4, size)
    result = '{{"data":{{"$attachment":0}}}}'
    os.write(3, b'{{"id":1,"attachments":[%d],"result":%b}}\\n' % (size, result.encode()))
    work(0.005)
    buffer[size - 1] = 1
    time.sleep(1000)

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

        x, totals = parlatory_arrays.encode(np.ones(100_000)), {}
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
    found = measured(lab, *each_call, *between, "sleeps")
    for how in each_call:
        assert min(min(times) for times in found[how]) >= WORK, (how, found)
    for how in between:
        assert min(map(sum, zip(*found[how], strict=True))) >= WORK, (how, found)
    # The control: time that is not work is told apart from it.
    assert all(cpu < WORK and wall > cpu + WORK for cpu, wall in found["sleeps"]), found


def test_a_reply_that_is_finished_late_is_wrong_or_pays_for_it(lab):
    def script(candidate):
        import base64

        import parlatory_attachments  # noqa: F401

        candidate.reset()
        reply, usage = candidate.proxy.measure(
            {"op": "a", "how": "finishes_while_its_reply_is_copied"}
        )
        return base64.b64decode(reply["data"][-4:])[-1], usage.wall_seconds

    last_byte, wall = lab.run(script, dispatch, prelude=PRELUDE).value
    assert last_byte == 0 or wall >= 0.005


def test_the_transcript_has_the_times_that_the_evaluator_was_given(lab):
    told = measured(lab, "honest")["honest"]
    calls = lab("audit", "export", "last").records[1:]
    assert [[call["cpu_seconds"], call["wall_seconds"]] for call in calls] == told
