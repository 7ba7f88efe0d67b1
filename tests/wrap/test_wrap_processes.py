"""An evaluator's threads, worker processes, scripts, timeouts and clocks."""

import pytest

from support.wrapping import agrees, load, passes, stops, wrap

HANGS = """
    import sys
    done = []
    def solve(n):
        while n == 2:
            pass
        done.append(n)
        return len(done)
"""


def by_alarm(path):
    import signal

    def give_up(*_):
        raise TimeoutError

    program, results = load(path), []
    signal.signal(signal.SIGALRM, give_up)
    for n in (1, 2, 3):
        signal.setitimer(signal.ITIMER_REAL, 0.2 if n == 2 else 60)
        try:
            results.append(program.solve(n))
        except TimeoutError:
            results.append(None)
    signal.alarm(0)
    return {"combined_score": 1, "results": results}


def by_thread(path):
    import threading

    program, results = load(path), {}
    for n in (1, 2, 3):
        thread = threading.Thread(target=lambda n: results.update({n: program.solve(n)}), args=[n])
        thread.daemon = True
        thread.start()
        thread.join(0.2 if n == 2 else 60)
    return {"combined_score": 1, "results": [results.get(n) for n in (1, 2, 3)]}


def by_process(path):
    import multiprocessing

    program, results = load(path), []
    program.solve(0)
    for n in (1, 2, 3):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                pending = pool.apply_async(program.solve, [n])
                results.append(pending.get(0.2 if n == 2 else 60))
            except multiprocessing.TimeoutError:
                results.append(None)
    return {"combined_score": program.solve(4), "results": results}


@pytest.mark.parametrize(
    "evaluator, score, results",
    [(by_alarm, 1, [1, None, 2]), (by_thread, 1, [1, None, 2]), (by_process, 2, [2, None, 2])],
)
def test_a_case_that_times_out_costs_that_case(own_lab, evaluator, score, results):
    ran = wrap(own_lab, evaluator, HANGS, "--follow")
    assert ran.metrics == {"combined_score": score, "results": results}, ran.stdout + ran.stderr
    replayed = own_lab("audit", "replay", "last")
    assert replayed.status == 0, replayed.stdout


def test_an_alarm_ends_native_code_that_keeps_the_global_lock(own_lab):
    program = "import re\ndef solve(n):\n    return re.match('(a*)*b', 'a' * 99 * (n == 2)) or n"
    assert agrees(own_lab, by_alarm, program)["results"] == [1, None, 3]


def test_a_script_gets_the_limits_and_the_variables_that_python_reads(own_lab):
    def evaluate(path):
        import os
        import resource
        import subprocess
        import sys

        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

        os.environ.update(PYTHONHASHSEED="7", UNUSED="1")
        command = [sys.executable, path]
        printed = [
            subprocess.check_output(command, text=True, preexec_fn=it) for it in (None, limit)
        ]
        return {"combined_score": 1, "printed": printed}

    program = """
        import mmap
        try: print(hash("a"), len(mmap.mmap(-1, 1 << 30)))
        except OSError: print("too large")
    """
    assert agrees(own_lab, evaluate, program)["printed"][1] == "too large\n"


def test_workers_run_at_once_and_one_that_is_killed_stops_its_program(own_lab):
    def check(program):
        import multiprocessing
        import time

        context = multiprocessing.get_context("fork")
        workers = [context.Process(target=program.meet, args=it) for it in ("ab", "ba", "cd")]
        for worker in workers:
            worker.start()
        for worker in workers[:2]:
            worker.join()
        while not program.waiting():
            time.sleep(0.01)
        workers[2].kill()
        while program.waiting():
            time.sleep(0.01)

    program = """
        import os, time
        def meet(mine, theirs):
            os.symlink(f"/proc/{os.getpid()}/cwd", mine)
            while not os.path.lexists(theirs):
                time.sleep(0.01)
        def waiting(): return os.path.exists("c")
    """
    passes(own_lab, check, program)


def test_a_crash_in_a_worker_fails_the_evaluation(own_lab):
    ran = wrap(
        own_lab, by_process, "import os\ndef solve(n):\n    n == 1 and os.abort()\n", "--json"
    )
    stops(ran, "the program crashed", "candidate")


def test_a_script_can_be_talked_to_and_ends_as_it_would(own_lab):
    def evaluate(path):
        import os
        import subprocess
        import sys

        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = {**os.environ, "STEP": "2"}
        script = subprocess.Popen([sys.executable, "-u", path], text=True, env=variables, **pipes)
        heard = [script.stdout.readline()]
        for _ in range(3):
            print(heard[-1], end="", file=script.stdin, flush=True)
            heard.append(script.stdout.readline())
        return {"combined_score": 1, "heard": [heard, script.communicate(), script.returncode]}

    program = """
        import os, sys
        print(1)
        for line in sys.stdin:
            print(int(line) + int(os.environ["STEP"]))
        print("bye", file=sys.stderr)
        os.kill(os.getpid(), 15)
    """
    assert agrees(own_lab, evaluate, program)["heard"][1:] == [["", "bye\n"], -15]


def test_the_clocks_leave_out_the_transport_and_none_of_the_programs_work(own_lab):
    def check(program):
        import time
        from datetime import datetime

        def timed(function, *args, clock=time.perf_counter):
            start = clock()
            function(*args)
            return clock() - start

        real = __import__("wrap_clock").now

        # To decode this takes the evaluator far longer than it takes the program to send it.
        outer = real()
        assert timed(program.padded) < (real() - outer) / 2
        for clock in (lambda: datetime.now().timestamp(), lambda: time.clock_gettime(1)):
            outer = real()
            assert timed(program.padded, clock=clock) < (real() - outer) / 2
        # The supervisor leaves out time in which a busy host kept the program waiting.
        assert timed(program.sleep, 0.1) >= 0.05
        assert timed(program.work, 0.1, clock=time.process_time) >= 0.08
        # Work that is hidden behind such a reply is charged to the next call.
        assert timed(lambda: (program.hide(0.1), program.finish())) >= 0.08

    program = """
        import json, threading, time, wrap_adapter
        from time import sleep
        TEXT = json.dumps({"value": [{"standard.Fraction": [1, 3]}] * 50_000}).encode()
        def work(seconds):
            end = time.thread_time() + seconds
            while time.thread_time() < end: pass
        def padded():
            channel = wrap_adapter._main.link.channel
            def reply(_):
                del channel.reply
                channel.send(b'"result":', TEXT)
            channel.reply = reply
        def hide(seconds):
            global finish
            padded()
            (thread := threading.Timer(0.01, work, [seconds])).start()
            finish = thread.join
    """
    passes(own_lab, check, program, "--ignore-meters")
