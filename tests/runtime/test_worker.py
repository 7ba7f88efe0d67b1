"""The worker as a real process, with the test in the broker's place."""

import json
import os
import socket
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from support.lab import ROOT

WORKER = ROOT / "candidate-runtime/candidate/worker.py"
ECHO = "def handle(request): return request"


class Worker:
    def __init__(self, entrypoint: Path) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(60)
        self.channel = self.socket.makefile("rwb")
        with theirs:
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 </dev/null 4</dev/null', "sh"]
                + [sys.executable, "-B", str(WORKER), str(entrypoint)],
                env={"PATH": os.environ["PATH"], "PYTHONPATH": str(WORKER.parents[1] / "shared")},
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )

    def exchange(self, request: str) -> bytes:
        self.channel.write(b'{"id":7,"request":%b}\n' % request.encode())
        self.channel.flush()
        return self.channel.readline()

    def call(self, request: object = None) -> Any:
        return json.loads(self.exchange(json.dumps(request)))

    def finish(self) -> tuple[int, str, str]:
        """Closes the channel. Gives the exit status, stdout and stderr."""
        self.socket.shutdown(socket.SHUT_WR)
        assert self.channel.read() == b""
        stdout, stderr = self.process.communicate(timeout=60)
        return self.process.returncode, stdout, stderr


Start = Callable[[str], Worker]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    def start(source: str) -> Worker:
        entrypoint = tmp_path / "program.py"
        entrypoint.write_text(textwrap.dedent(source))
        worker = Worker(entrypoint)
        for resource in (worker.socket, worker.channel, worker.process):
            stack.enter_context(resource)
        stack.callback(worker.process.kill)
        return worker

    with ExitStack() as stack:
        yield start


def test_values_come_back_unchanged(start: Start) -> None:
    worker = start(ECHO)
    value = r'[-0.0,5e-324,0.1,18446744073709551617,"\ud800\u00e9\n",{"a":null}]'
    assert worker.exchange(value) == b'{"id":7,"result":%b}\n' % value.encode()
    assert worker.finish() == (0, "", "")


def test_long_integers_arrive_exactly_and_the_limit_stays(start: Start) -> None:
    worker = start("""
        import sys
        def handle(n): return [n == -(10**5000 + 7), sys.get_int_max_str_digits()]
    """)
    reply = worker.exchange("-1" + "0" * 4999 + "7")
    assert json.loads(reply)["result"] == [True, 4300]


def test_the_program_is_imported_as_upstream_does(start: Start, tmp_path: Path) -> None:
    worker = start("""
        import os, sys, threading
        def handle(_):
            return [
                __name__, sys.modules[__name__].handle is handle, sys.argv[1:], sys.path[:2],
                threading.current_thread() is threading.main_thread(), os.get_inheritable(3),
            ]
    """)
    argv, path = [str(tmp_path / "program.py")], [str(tmp_path), str(WORKER.parent)]
    assert worker.call()["result"] == ["frozen_candidate", True, argv, path, True, False]


def test_an_exception_is_reported_and_the_process_carries_on(start: Start) -> None:
    worker = start("def handle(n): return 1 // n")
    reply = worker.call(0)
    assert reply["error"].startswith("ZeroDivisionError: ")
    assert "program.py" in reply["traceback"]
    assert "worker.py" not in reply["traceback"]
    assert worker.call(1) == {"id": 7, "result": 1}


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return float('nan')", "ValueError: Out of range float"),
        ("return {1}", "TypeError: Object of type set"),
        ("return 10**5000", "ValueError: Exceeds the limit"),
        ("raise type('Mute', (Exception,), {'__str__': lambda _: 1 / 0})", "Mute: <exception"),
        ("raise ValueError('\\ud800' * 20_000_000)", "ValueError: \ud800"),
    ],
    ids=["nan", "set", "long integer", "failing str", "huge message"],
)
def test_what_cannot_be_sent_is_an_exception(start: Start, body: str, error: str) -> None:
    line = start(f"def handle(_): {body}").exchange("0")
    assert len(line) < 64 << 20
    assert json.loads(line)["error"].startswith(error)


def test_nesting_is_limited_to_what_the_broker_takes(start: Start) -> None:
    worker = start(r"""
        def handle(depth):
            value = ['[{' * 600, '\\', '"[', '']
            for _ in range(depth - 1):
                value = {']': value}
            return value
    """)
    assert "result" in worker.call(511)
    assert "nested more than 511" in worker.call(512)["error"]
    assert "error" in worker.call(10_000)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("import no_such_module", "ModuleNotFoundError"),
        ("def handle(:", "SyntaxError"),
        ("handle = 3", "must define a function handle"),
    ],
)
def test_a_failed_import_exits_with_its_traceback(
    start: Start, source: str, complaint: str
) -> None:
    status, _, stderr = start(source).finish()
    assert status == 1
    assert complaint in stderr
    assert "program.py" in stderr
    assert "worker.py" not in stderr
    assert "importlib" not in stderr


def test_exiting_in_a_call_ends_the_process(start: Start) -> None:
    worker = start("def handle(_): raise SystemExit(5)")
    assert worker.exchange("0") == b""
    assert worker.finish()[0] == 5


def test_output_stays_off_the_channel_and_survives_a_kill(start: Start) -> None:
    worker = start("""
        import os
        def handle(_):
            print('{"id":7,"result":"forged"}')
            os.write(1, b"raw ")
            print("unfinished", end="")
            return "real"
    """)
    assert worker.call()["result"] == "real"
    worker.process.kill()
    assert worker.finish()[1] == '{"id":7,"result":"forged"}\nraw unfinished'


def test_patching_json_and_closing_stdout_break_nothing(start: Start) -> None:
    worker = start("""
        import json, sys
        json.dumps = json.loads = None
        sys.stdout.close()
        sys.stderr = None
        def handle(request): return request
    """)
    assert worker.call([1])["result"] == [1]


def test_shadowing_the_traceback_module_still_gives_the_error(start: Start, tmp_path: Path) -> None:
    (tmp_path / "traceback.py").touch()
    assert start("def handle(_): raise KeyError(1)").call()["error"] == "KeyError: 1"


@pytest.mark.parametrize(("child", "status"), [("return 'child'", 0), ("raise KeyError", 1)])
def test_a_forked_child_does_not_answer(start: Start, child: str, status: int) -> None:
    worker = start(f"""
        import os
        def handle(_):
            if os.fork() == 0:
                {child}
            return os.waitstatus_to_exitcode(os.wait()[1])
    """)
    assert worker.call()["result"] == status
    assert worker.finish()[0] == 0


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_can_run_the_programs_functions(start: Start, method: str) -> None:
    worker = start("""
        import multiprocessing
        def square(n): return n * n
        def handle(method):
            with multiprocessing.get_context(method).Pool(2) as pool:
                return pool.map_async(square, [2, 3]).get(30)
    """)
    assert worker.call(method) == {"id": 7, "result": [4, 9]}
