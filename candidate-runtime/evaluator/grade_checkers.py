"""Runs a problem's own checker or interactor, by the conventions of Kattis or of testlib."""

from __future__ import annotations

import fcntl
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grade_link import Case, ProblemError, clip, host_failed
from grade_programs import ending
from parlatory_process import Process

_WORK = Path("/tmp/case")
_INPUT, _OUTPUT, _ANSWER, _LOG, _FEEDBACK = (
    _WORK / name for name in ("input", "output", "answer", "log", "feedback")
)
_SECONDS = 60
_TESTLIB_REJECTS, _TESTLIB_POINTS = (1, 2, 4, 8), 7


def check(
    case: Case, checker: Any, given: bytes, got: bytes, wanted: bytes, flags: Sequence[str]
) -> None:
    _stage(given, got, wanted)
    with _OUTPUT.open("rb") as output:
        child = _start(checker, flags, stdin=output, stdout=subprocess.DEVNULL)
    _judge(case, checker, child)


def interact(
    name: str,
    process: Process,
    settings: dict[str, Any],
    given: bytes,
    wanted: bytes,
    flags: Sequence[str],
) -> Case:
    """Decides as problemtools does: a rejection that comes first stands, whatever follows."""
    _stage(given, b"", wanted)
    interactor, judged = settings["interactor"], Case(name)
    child = _start(interactor, flags, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    with process:
        was_first = _Relay(child, process).run()
        _judge(judged, interactor, child)
        if was_first and not judged.passed:
            return judged
        case = ending(name, process.wait())
    if not case.passed:
        return case
    judged.seconds = case.seconds
    if judged.passed and settings["checker"]:
        check(judged, settings["checker"], given, _OUTPUT.read_bytes(), wanted, flags)
    return judged


class _Relay:
    """Passes turns between the two. The interactor's turn lasts until it waits for input."""

    def __init__(self, child: subprocess.Popen[bytes], process: Process) -> None:
        assert child.stdin and child.stdout
        self._child, self._process = child, process
        self._stdin, self._stdout = child.stdin, child.stdout
        self._unwritten, self._is_open = b"", True
        os.set_blocking(self._stdin.fileno(), False)

    def run(self) -> bool:
        """Whether the interactor ended before the sample's output did."""
        patience = 0.1
        while True:
            said = self._turn()
            if self._child.poll() is not None:
                self._process.write(said + self._stdout.read())
                self._stdin.close()
                return self._process.result is None
            if self._process.result is not None:
                self._stdin.close()
                # It may still print, and nothing reads that any more.
                while self._is_open and select.select([self._stdout], [], [], _SECONDS)[0]:
                    self._is_open = bool(self._stdout.read(1 << 16))
                return False
            line = self._unwritten = self._process.readline(said, wait_seconds=patience)
            # A program that ends its turns without a newline must not wait long for each.
            if not line.endswith(b"\n"):
                patience = 0.001 if line else min(2 * patience, 0.5)

    def _turn(self) -> bytes:
        said, deadline, pause = bytearray(), time.monotonic() + _SECONDS, 0.00005
        while self._child.poll() is None:
            if time.monotonic() > deadline:
                raise ProblemError(f"its interactor took more than {_SECONDS} s for one turn")
            if self._unwritten:
                try:
                    self._unwritten = self._unwritten[self._stdin.write(self._unwritten) or 0 :]
                except BrokenPipeError:
                    self._unwritten = b""
            # Asked first, so that all that it printed before it slept is read below.
            is_waiting = not self._unwritten and self._is_waiting()
            readers = [self._stdout] * self._is_open
            if select.select(readers, [], [], 0 if is_waiting else pause)[0]:
                said += (chunk := self._stdout.read(1 << 16))
                self._is_open = bool(chunk)
            elif is_waiting:
                break
            pause = min(2 * pause, 0.005)
        return bytes(said)

    def _is_waiting(self) -> bool:
        if any(fcntl.ioctl(self._stdin, termios.FIONREAD, bytes(4))):
            return False
        tasks = Path("/proc").glob("[0-9]*/task/*/stat")
        try:
            states = [it.read_text() for it in tasks if int(it.parts[2]) >= self._child.pid]
        except OSError:
            return False
        return all(it.rpartition(")")[2].split()[0] == "S" for it in states)


def _stage(given: bytes, got: bytes, wanted: bytes) -> None:
    shutil.rmtree(_WORK, ignore_errors=True)
    _FEEDBACK.mkdir(parents=True)
    for path, content in ((_INPUT, given), (_OUTPUT, got), (_ANSWER, wanted)):
        path.write_bytes(content)


def _start(checker: Any, flags: Sequence[str], **streams: Any) -> subprocess.Popen[bytes]:
    command = [sys.executable] * checker["is_python"] + checker["command"]
    if checker["protocol"] == "kattis":
        command += [_INPUT, _ANSWER, f"{_FEEDBACK}/", *flags]
    else:
        command += [_INPUT, _OUTPUT, _ANSWER]
    environment = {**os.environ, **checker["environment"]}
    if "PATH" in checker["environment"]:
        environment["PATH"] += ":" + os.environ["PATH"]
    with _LOG.open("wb") as log:
        return subprocess.Popen(command, stderr=log, env=environment, cwd=_WORK, **streams)


def _judge(case: Case, checker: Any, child: subprocess.Popen[bytes]) -> None:
    try:
        status = child.wait(_SECONDS)
    except subprocess.TimeoutExpired:
        raise ProblemError(f"its checker took more than {_SECONDS} s on {case.name}") from None
    if -status in (signal.SIGKILL, signal.SIGTERM):
        host_failed(f"the checker was killed by signal {-status}")
    message = _text(_FEEDBACK / "judgemessage.txt") or _text(_LOG)
    match checker["protocol"], status:
        case "kattis", 42:
            if (_FEEDBACK / "nextpass.in").exists():
                raise ProblemError("it asks for another pass, which is not supported")
            if points := _text(_FEEDBACK / "score.txt"):
                case.points = _number(points, -math.inf, math.inf)
            if share := _text(_FEEDBACK / "score_multiplier.txt"):
                case.share = _number(share, 0, 1)
        case "testlib", 0:
            pass
        case "testlib", status if status == _TESTLIB_POINTS:
            case.share = _number(message.removeprefix("points"), 0, 1)
            case.verdict = "accepted" if case.share == 1 else "wrong_answer"
        case protocol, status if status in ((43,) if protocol == "kattis" else _TESTLIB_REJECTS):
            case.verdict = "wrong_answer"
        case _:
            said = clip(f"{message}\n{_text(_LOG)}".strip()[-300:])
            raise ProblemError(f"its checker ended with status {status} on {case.name}: {said}")
    case.detail = clip(message.rpartition("\n")[2])


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""


def _number(text: str, lowest: float, highest: float) -> float:
    try:
        number = float(text.split()[0])
    except (ValueError, IndexError):
        number = math.nan
    if not (math.isfinite(number) and lowest <= number <= highest):
        raise ProblemError(f"its checker gave the score {clip(text)!r}, which is out of range")
    return number
