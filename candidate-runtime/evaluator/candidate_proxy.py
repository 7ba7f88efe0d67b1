"""The candidate, as a Python evaluator sees it: `handle(request)` asks the broker.

Evaluators load this file by path, under any name and often outside `sys.modules`. They call it
from threads, after `fork`, and under signal handlers that raise. So `handle` imports no sibling,
takes no lock, and never reuses a connection whose call did not finish.
"""

from __future__ import annotations

import atexit
import os
import socket
import sys
from types import SimpleNamespace

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import TracebackType
    from typing import Any, NoReturn

    from parlatory_process import Execution, Files, Process

__all__ = [
    "CandidateOperationTimeout",
    "CandidateRejected",
    "execute",
    "handle",
    "measure",
    "reject",
    "start",
]

_MAX_FRAME = 64 << 20
_HELPERS = "/helper-code"
_SOCKET_IN_JAIL = "/broker/candidate.sock"
# The pid of the process that a jail is started with.
_MAIN_PID = 2

# Keyed by process and path, so that a forked child never speaks on its parent's connection.
_idle: dict[tuple[int, str], list[socket.socket]] = {}
# The last reply, and every line that has asked for one, itself or through a helper.
_last: list[object] = []
_calls: set[tuple[str, int]] = set()
_CALLERS = 3
_OURS = (__file__, "/broker-code/", f"{_HELPERS}/")
# A connection carries one call at a time, so one id serves for all.
_OPENING = '{"jsonrpc":"2.0","id":1,'
_ANNOUNCEMENT = f'{_OPENING}"attachments":'.encode()
_RESULT = f'{_OPENING}"result":'


class CandidateOperationTimeout(TimeoutError):
    """The candidate ran out of time and was stopped. Calls fail until the next reset."""

    is_candidate_fault = True


class CandidateRejected(RuntimeError):
    """The evaluator cannot use a reply, and holds the candidate responsible."""

    is_candidate_fault = True


def handle(request: Any, *, timeout_seconds: float | None = None) -> Any:
    """Gives `request` to the candidate's `handle`, and returns what that returned.

    Raises:
        CandidateOperationTimeout: the candidate ran out of time in this episode.
        RuntimeError: it raised or failed in another way, or the broker refused the call.
        ValueError, TypeError: the call cannot be sent, and was not counted.
        OSError: the broker cannot be reached.
    """
    return _call("handle", request, timeout_seconds)[0]


def measure(request: Any, *, timeout_seconds: float | None = None) -> tuple[Any, SimpleNamespace]:
    """As `handle`, but also returns the call's `cpu_seconds` and `wall_seconds`.

    The supervisor measures them, so the candidate cannot forge them. The exception for a fault has
    them as its `usage`.
    """
    return _call("handle", request, timeout_seconds, measure=True)


def execute(
    stdin: str | bytes = "", args: Iterable[str] = (), files: Files = None, **options: Any
) -> Execution:
    """Runs the program as a whole process in a new jail. `parlatory_process` has the details."""
    done: Execution = _helper("parlatory_process").execute(_call, stdin, args, files, **options)
    return done


def start(args: Iterable[str] = (), files: Files = None, **options: Any) -> Process:
    """The same, but returns at once, so that the evaluator can talk to the process."""
    process: Process = _helper("parlatory_process").Process(_call, args, files, **options)
    return process


def _helper(name: str) -> Any:
    # An evaluator may give its subprocess an empty environment.
    if _HELPERS not in sys.path:
        sys.path.append(_HELPERS)
    return __import__(name)


_wire = _helper("parlatory_wire")


def _call(
    method: str, request: object, timeout_seconds: float | None, measure: bool = False
) -> tuple[Any, SimpleNamespace]:
    path = os.environ.get("AGENTIC_CANDIDATE_SOCKET")
    if not path:
        raise RuntimeError("candidate RPC socket is unavailable")
    if timeout_seconds is not None:
        _check_timeout(request, timeout_seconds)
    frame = _frame(method, request, timeout_seconds, measure)
    is_reset = _is_reset(request)
    line, attachments = _exchange(path, frame, is_reset)
    reply, usage = _unwrap(line, attachments)
    if not is_reset:
        _last[:] = [reply]
    return reply, usage


def reject(reason: str) -> NoReturn:
    """Raises `CandidateRejected`. Uncaught, it fails the run as the candidate's fault."""
    raise CandidateRejected(reason)


def _is_reset(request: object) -> bool:
    return isinstance(request, dict) and request.get("op") == "reset"


def _note_callers() -> None:
    frame = sys._getframe(1).f_back
    while frame and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    for _ in range(_CALLERS):
        if frame is None:
            return
        _calls.add((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back


def _check_timeout(request: object, seconds: object) -> None:
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 < seconds <= sys.float_info.max
    ):
        raise ValueError("operation timeout must be positive and finite")
    if _is_reset(request):
        raise ValueError("operation timeout does not apply to reset")


def _frame(method: str, request: object, seconds: float | None, measure: bool) -> list[bytes]:
    """The line, and then its attachments."""
    text, attachments = _wire.dumps(request)
    options = ',"measure":true' if measure else ""
    if seconds is not None:
        options += f',"timeout_seconds":{_wire.encode(seconds)}'
    lengths = list(map(len, attachments))
    line = (
        f'{_OPENING}"method":"{method}","attachments":{lengths},'
        f'"params":{{"request":{text},"packed":true{options}}}}}\n'
    ).encode()
    if len(line) + sum(lengths) > _MAX_FRAME:
        raise ValueError("candidate RPC request exceeds 64 MiB")
    return [line, *attachments]


def _exchange(path: str, frame: list[bytes], is_reset: bool) -> tuple[bytes, list[memoryview]]:
    # `setdefault`, `pop` and `append` are atomic, which is all the locking that the pool needs.
    idle = _idle.setdefault((os.getpid(), path), [])
    try:
        connection, connected = idle.pop(), True
    except IndexError:
        connection, connected = socket.socket(socket.AF_UNIX), False
    try:
        if not connected:
            # Only the broker knows how much time the candidate has had, so it keeps every limit.
            connection.settimeout(None)
            connection.connect(path)
        for part in frame:
            connection.sendall(part)
        # This costs nothing while the call is on its way.
        _last.clear()
        if not is_reset:
            _note_callers()
        reply = _receive(connection)
    except BaseException:
        connection.close()
        raise
    idle.append(connection)
    return reply


def _receive(connection: socket.socket) -> tuple[bytes, list[memoryview]]:
    chunks, size, newline = [], 0, b""
    while not newline:
        chunk = connection.recv(1 << 16)
        if not chunk:
            raise RuntimeError("candidate RPC response ended early")
        chunk, newline, ahead = chunk.partition(b"\n")
        chunks.append(chunk)
        if (size := size + len(chunk)) >= _MAX_FRAME:
            raise RuntimeError("candidate RPC response exceeds 64 MiB")
    line = b"".join(chunks)
    if not line.startswith(_ANNOUNCEMENT):
        return line, []
    lengths = _wire.loads(line[len(_ANNOUNCEMENT) : line.index(b"]") + 1].decode())
    rest, filled = memoryview(bytearray(sum(lengths))), len(ahead)
    rest[:filled] = ahead
    while filled < len(rest):
        if not (count := connection.recv_into(rest[filled:])):
            raise RuntimeError("candidate RPC response ended early")
        filled += count
    attachments = []
    for length in lengths:
        attachments.append(rest[:length])
        rest = rest[length:]
    return line, attachments


def _unwrap(line: bytes, attachments: list[memoryview]) -> tuple[Any, SimpleNamespace]:
    text = line.decode()
    try:
        if text.startswith(_RESULT):
            return _wire.loads(text, len(_RESULT)), SimpleNamespace()
        reply = _wire.loads(text, 0, _wire.object_hook(attachments) if attachments else None)
    except RecursionError:
        raise RuntimeError("candidate RPC response is nested too deeply") from None
    fault: Exception
    match reply:
        case {"result": result}:
            return result, SimpleNamespace(**reply.get("usage", {}))
        case {"error": {"data": {"kind": "timeout"}}}:
            fault = CandidateOperationTimeout("candidate operation canceled; reset required")
        case {"error": {"message": str(message), "data": {"kind": str(kind)}}}:
            fault = RuntimeError(message)
            vars(fault).update(is_candidate_fault=True, kind=kind)
        case {"error": {"message": str(message)}}:
            raise RuntimeError(message)
        case _:
            raise RuntimeError("invalid candidate RPC response")
    if "usage" in reply:
        vars(fault)["usage"] = SimpleNamespace(**reply["usage"])
    raise fault


def _note_blame(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Tells the supervisor which role is to blame for the evaluator's uncaught exception."""
    try:
        if os.getpid() == _MAIN_PID:
            from runpy import run_path

            judge = run_path("/broker-code/proxy_blame.py")["is_candidates"]
            role = "candidate" if judge(error, _last, _calls) else "evaluator"
            open(f"/tmp/.blame-{role}", "w").close()
        trace = _helper("parlatory_tracebacks").prune(error).__traceback__
    except Exception:
        pass  # The supervisor then goes by how the last call ended.
    _earlier_hook(kind, error, trace)


def _close_idle() -> None:
    """With no socket left to finalize, a warm evaluator need not take its interpreter apart."""
    for idle in list(_idle.values()):
        while idle:
            idle.pop().close()


atexit.register(_close_idle)
_earlier_hook = sys.excepthook
if os.environ.get("AGENTIC_CANDIDATE_SOCKET") == _SOCKET_IN_JAIL:
    sys.excepthook = _note_blame
