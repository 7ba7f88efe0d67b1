"""The program as a whole process: its streams, its files, its limits and its record."""

import subprocess
import textwrap

import pytest

from support.lab import results, source


def run(lab, script, program, *flags, **task):
    text = textwrap.dedent(program) if isinstance(program, str) else source(program) + "main()\n"
    return lab("run", lab.task(script, **task), lab.write("whole.py", text), "--json", *flags)


AS_UNDER_PYTHON = [
    "print(sum(map(int, open(0).read().split())))",
    "print(open('/dev/stdin').read(), file=open('/dev/stdout', 'w'))",
    "import os; os.write(1, os.read(0, os.fstat(0).st_size))",
    "import os; print('buffered'); os.write(1, b'first\\n')",
    "print(repr(input()))",
    "import atexit; atexit.register(print, 'last'); print('first')",
    "import threading, time; threading.Thread(target=lambda: [time.sleep(0.05), print(1)]).start()",
    "print(1); exit(3); print(2)",
    "import sys; sys.exit('why')",
    "import os; print(1); os._exit(4)",
    "import os, signal; os.kill(os.getpid(), signal.SIGTERM)",
    "out = open(1, 'w', closefd=False); out.write('never flushed')",
    "def f(): raise KeyError('x')\nf()",
    "x = (",
    "import sys; sys.exit(256 + 7)",
    "import sys; sys.exit(2**70)",
    "import signal\nclass A:\n def __del__(self): print('freed')\n"
    "a = A(); signal.signal(signal.SIGUSR1, lambda *_: a)",
    "import gc; out = open(1, 'w', closefd=False); out.write('frozen'); gc.freeze()",
    "class A:\n def __del__(self): print('freed', B)\na, B = A(), 1",
    "import os; os.held = open(1, 'w', closefd=False); os.held.write('held elsewhere')",
    "import ctypes; ctypes.CDLL(None).printf(b'from C')",
    "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('wrapped')",
    "import io, os, sys\n"
    "class Out(io.IOBase):\n text = ''\n def write(self, more): self.text += more\n"
    " def flush(self): os.write(1, self.text.encode()); self.text = ''\n"
    "sys.stdout = Out(); print('fast output')",
    "import sys; print(__name__, sys.argv[1:], sorted(globals()), sys.getrecursionlimit())",
    "import sys; print([(s.name, s.mode, s.line_buffering) for s in (sys.stdin, sys.stdout)])",
    "import os; print(len(os.listdir('/proc/self/fd')))",
    "def f(n):\n try: return f(n + 1)\n except RecursionError: return n\nprint(f(0))",
    "import sys; sys.setrecursionlimit(5000)\n"
    "def f(n):\n try: return f(n + 1)\n except RecursionError: return n\nprint(f(0))",
    "import multiprocessing as m\n"
    "def f(n): return n * n\n"
    "if __name__ == '__main__': print(m.get_context('spawn').Pool(1).map(f, [3]))",
]


@pytest.mark.each_user
def test_a_python_program_behaves_as_under_python(lab, start):
    def script(candidate):
        done = candidate.proxy.execute("1 2\r\n3\n", ["a b", ""], timeout_seconds=60)
        return [done.returncode, done.stdout, done.stderr]

    paths = [lab.write(f"{n}/program.py", text) for n, text in enumerate(AS_UNDER_PYTHON)]
    ran = lab("run", lab.task(script), *paths, "--json")
    stdin = lab.write("stdin", "1 2\r\n3\n")
    found = {record["program"]: results(record) for record in ran.records}
    for path in paths:
        with stdin.open() as given:
            command = [lab.python, path, "a b", ""]
            plain = subprocess.run(command, stdin=given, capture_output=True, env={})
        stderr = plain.stderr.decode().replace(str(path), "/program/src/program.py")
        assert found[str(path)] == [plain.returncode, plain.stdout.decode(), stderr], (
            path.read_text()
        )


def test_a_module_of_the_program_wins_over_one_of_ours(lab):
    def script(candidate):
        return candidate.proxy.execute().stdout

    lab.write("program/src/struct.py", "print('its own')")
    lab.write("program/src/program.py", "import struct")
    assert lab("run", lab.task(script), "program", "--json").value == "its own\n"


def test_megabytes_in_both_directions_never_deadlock(lab):
    def script(candidate):
        data = bytes(range(256)) * 12_000
        done = candidate.proxy.execute(data)
        with candidate.proxy.start(text=False) as process:
            process.write(data)
            talked = process.wait()
        return [done.stdout == data, talked.stdout == data, len(done.stderr), done.status]

    def main():
        import os

        while chunk := os.read(0, 4096):
            os.write(1, chunk)
            os.write(2, chunk)

    same, talked, stderr, status = run(lab, script, main).value
    assert (same, talked, status) == (True, True, "exited")
    assert 1 << 20 < stderr < (1 << 20) + 100


@pytest.mark.each_user
def test_a_limit_costs_that_execution_alone(lab):
    def script(candidate):
        candidate.reset()
        candidate.call()
        seen = []
        for what, seconds in [("hang", 0.3), ("print", 60), ("grow", 60), ("abort", 60), ("", 60)]:
            done = candidate.proxy.execute(what, timeout_seconds=seconds, max_output_bytes=10)
            seen.append([done.status, done.returncode, done.stdout])
        return seen, candidate.call(), done.peak_memory_bytes > 50 << 20, done.cpu_seconds >= 0.1

    program = """
        import os, sys, time
        calls = []
        def handle(request):
            calls.append(request)
            return len(calls)
        if __name__ == "__main__":
            what = sys.stdin.read()
            print("0123456789", end="", flush=True)
            if what == "hang": time.sleep(1000)
            while what == "print": print("more")
            if what == "abort": os.abort()
            held = b"x" * (400 << 20 if what == "grow" else 50 << 20)
            time.sleep(5 if what == "grow" else 0)
            began = time.process_time()
            while time.process_time() < began + 0.11: pass
    """
    policy = lab.policy("on_fault = 'void'\ncandidate.memory_mib = 128")
    ran = run(lab, script, program, "--policy", policy)
    statuses = [("timeout", -9), ("output_limit", -9), ("out_of_memory", -9), ("signal", -6)]
    expected = [[*status, "0123456789"] for status in [*statuses, ("exited", 0)]]
    assert ran.value == [expected, 3, True, True]
    assert (ran.faults, ran.record["rpc_calls"]) == ([], 8)
    assert ran.record["usage"]["candidate"]["cpu_seconds"] >= 0.1


def test_an_evaluator_that_gives_up_on_an_execution_can_go_on(lab):
    def script(candidate):
        import signal

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            candidate.proxy.execute("1000")
        except KeyboardInterrupt:
            return candidate.proxy.execute("0").stdout

    ran = run(lab, script, "import time; time.sleep(int(input())); print('done')")
    assert (ran.value, ran.faults) == ("done\n", [])
    assert lab("audit", "verify").status == 0
    assert lab("audit", "replay", "last").status == 0


@pytest.mark.each_user
def test_files_go_in_and_new_ones_come_back_without_links(lab):
    def script(candidate):
        files = {"in/a.txt": "one", "same": b"\0" * 5000, "changed": "old"}
        done = candidate.proxy.execute(files=files)
        named = candidate.proxy.execute(
            files=files, return_files=["in/a.txt", "no", "up/etc/hosts"]
        )
        seen = [{path: data.decode() for path, data in it.files.items()} for it in (done, named)]
        return seen, done.stderr, done.files_left_out, candidate.proxy.execute().returncode

    def main():
        import os

        open("in/b.txt", "w").write(open("in/a.txt").read() + " two")
        open("changed", "a").write("er")
        os.symlink("/", "up")
        os.symlink("/etc/passwd", "link")
        os.mkfifo("fifo")
        os.mkdir("closed", 0)
        open("huge", "w").truncate(100 << 20)

    seen, stderr, left_out, without_files = run(lab, script, main).value
    assert seen == [{"in/b.txt": "one two", "changed": "older"}, {"in/a.txt": "one"}], stderr
    assert [note.split(":")[0] for note in left_out] == [
        "./closed",
        "./fifo",
        "./link",
        "./up",
        "./huge",
    ]
    assert without_files == 1


def test_the_number_of_returned_files_is_bounded(lab):
    def script(candidate):
        runs = [candidate.proxy.execute(str(count)) for count in (1000, 1001, 5000)]
        return [[len(it.files), len(it.files_left_out)] for it in runs]

    program = "for n in range(int(input())): open(str(n), 'w').close()"
    assert run(lab, script, program).value == [[1000, 0], [1000, 1], [0, 1]]


def guessing(candidate):
    with candidate.proxy.start(["100"], timeout_seconds=60) as process:
        guesses = [int(process.readline())]
        while guesses[-1] != 37:
            guesses.append(int(process.readline("lower\n" if guesses[-1] > 37 else "higher\n")))
        process.write("correct\n")
        rest = [process.readline() for _ in range(3)]
    done = process.result
    candidate.files["metrics.json"] = {"combined_score": done.cpu_seconds + done.wall_seconds}
    return guesses, rest, done.status, done.returncode, done.stderr


def guesser():
    import sys

    low, high = 1, int(sys.argv[1])
    while (answer := input(f"{(low + high) // 2}\n")) != "correct":
        middle = (low + high) // 2
        low, high = (low, middle - 1) if answer == "lower" else (middle + 1, high)
    print("one\ntwo", end="")
    sys.exit("bye")


def test_a_dialogue_goes_line_by_line_and_is_audited_like_any_run(lab):
    ran = run(lab, guessing, source(guesser) + "guesser()")
    assert ran.value == [[50, 25, 37], ["one\n", "two", ""], "exited", 1, "bye\n"]

    calls = lab("audit", "export", "last").records
    assert [call["method"] for call in calls] == ["execute"] + ["interact"] * 6
    assert [calls[2]["request"]["stdin"], calls[2]["reply"]["stdout"]] == ["lower\n", "25\n"]
    assert lab("audit", "pack", "last", "--out", "run.pack").status == 0
    for command in (["verify"], ["verify", "run.pack"], ["lint", "last"], ["replay", "run.pack"]):
        assert lab("audit", *command).status == 0, command
    # The score is made of times, which the replay takes from the record.
    assert lab("audit", "replay", "last", "--evaluator").status == 0


def test_a_dialogue_has_one_time_limit_and_a_wait_ends_nothing(lab):
    def script(candidate):
        process = candidate.proxy.start(timeout_seconds=1.5)
        try:
            candidate.proxy.execute(timeout_seconds=-1)
        except ValueError:
            process.readline()
        prompt = process.readline(wait_seconds=0.1)
        lines = iter(lambda: process.readline("go\n"), "")
        turns = len(list(lines))
        killed = candidate.proxy.start().kill()
        return prompt, 0 < turns < 5, process.result.status, killed.status

    program = """
        import time
        print("ready\\nname? ", end="", flush=True)
        while input():
            time.sleep(0.3)
            print("again", flush=True)
    """
    assert run(lab, script, program).value == ["name? ", True, "timeout", "killed"]


def test_output_that_the_evaluator_cannot_parse_is_the_candidates_fault(lab):
    def script(candidate):
        done = candidate.proxy.execute()
        return int(done.stdout)

    assert run(lab, script, "print(1)").value == 1
    assert run(lab, script, "print('one')").verdict == (1, "failed", "candidate")


def test_lint_reads_what_a_process_is_given(lab):
    def script(candidate):
        rows = "\n".join(f"{n**0.5:.6f}" for n in range(2, 1000))
        candidate.proxy.execute(args=["in.csv"], files={"in.csv": rows})

    run(lab, script, "")
    assert lab("audit", "lint", "last").status == 0
    private = lab.write("private.csv", "\n".join(f"{n**0.5:.6f}" for n in range(500, 540)))
    found = lab("audit", "lint", "last", "--private", private)
    assert found.status == 1 and "private.csv" in found.stdout
