"""Runs a candidate's `handle` for the broker, inside the candidate's jail.

Nothing here is trusted: it shares a process with the candidate, and the broker checks every line.
Its job is to report an honest program's mistakes accurately. It imports little, because a
cold start pays for every import at every reset.

As a script, `python worker.py ENTRYPOINT` serves the channel on descriptor 3. Descriptor 4 is the
buffer that holds the attachments of a request and of its reply.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from io import TextIOWrapper
from itertools import accumulate

import parlatory_wire as wire
from worker_buffer import buffer

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any, BinaryIO

_MODULE = "frozen_candidate"
_CHANNEL, _BUFFER = 3, 4
# The broker allows 512 levels, and the envelope is one of them.
_MAX_DEPTH = 511
# Far more of an error than the broker keeps, and far less than a frame.
_MAX_ERROR = 1 << 20

# How a reset starts if the evaluator wants the program's objects, and not its `handle`.
_ADAPTER = b',"request":{"$adapter":'
# Taken before the candidate is imported, which may replace it.
_write = os.writev


def serve(entrypoint: str) -> None:
    """Imports the entrypoint, then answers calls until the broker closes the channel."""
    prepare(entrypoint)
    for fd in (_CHANNEL, _BUFFER):
        os.set_inheritable(fd, False)
    os.set_blocking(_CHANNEL, True)
    pid = buffer.pid = os.getpid()
    # The channel closes only with the process, so the broker never has to wait for the cause.
    with open(_CHANNEL, "rb", buffering=1 << 16, closefd=False) as requests:
        channel = Channel(requests)
        if _ADAPTER in requests.peek():  # type: ignore[attr-defined]
            __import__("wrap_adapter").serve(channel, entrypoint, channel.receive()["$adapter"])
            return
        handle = _load(entrypoint)
        _end_if_forked(pid)
        while line := channel.read():
            try:
                text, attachments = _encode(_call(handle, line))
                _end_if_forked(pid)
                members = _result_members(text, attachments)
            except Exception as error:
                _end_if_forked(pid, error)
                members = _error_members(_message(error), _traceback(error))
            # They may be large, and count against the candidate's memory.
            line, text, attachments = b"", b"", []
            flush_output()
            _end_if_forked(pid)
            channel.send(*members)
            del members


def _call(handle: Callable[[object], object], line: bytes) -> object:
    buffer.caller = get_ident()
    try:
        return handle(_decode(line))
    finally:
        buffer.caller = None


class Channel:
    """The broker. `wrap_adapter` does not always reply from where it got the request."""

    def __init__(self, requests: BinaryIO) -> None:
        self.requests = requests

    def read(self) -> bytes:
        """The next request. On the way it answers what the broker asks about attachments."""
        while True:
            line = self.requests.readline()
            self.call_id = line[: (start := line.find(b",") + 1)]
            if line.startswith(b'"room":', start):
                buffer.make_room(wire.loads(line.decode(), line.index(b"[")))
            elif line.startswith(b'"copy":', start):
                buffer.copy_lent()
            else:
                buffer.may_lend, buffer.lent = line.startswith(b'"direct":', start), []
                return line
            self.send(b'"result":', b"null")

    def send(self, key: bytes, text: bytes) -> None:
        # A reply without attachments has not yet ended the call in the buffer.
        if buffer.holders:
            buffer.reply([])
        parts: list[Any] = [self.call_id, key, text, b"}\n"]
        sent = _write(_CHANNEL, parts)
        # A signal can cut a write short.
        if sent < len(self.call_id) + len(key) + len(text) + 2:
            rest = memoryview(b"".join(parts))[sent:]
            while rest:
                rest = rest[_write(_CHANNEL, [rest]) :]

    def receive(self) -> Any:
        return _decode(line, copies=True) if (line := self.read()) else None

    def reply(self, value: object) -> None:
        self.send(*_result_members(*_encode(value)))

    def fail(self, message: str, trace: str) -> None:
        self.send(*_error_members(message, trace))


def warm_up() -> None:
    """Runs the steps of a reset with a program of our own.

    A fork faults in each page as it first uses it, which is most of what loading a program costs.
    """
    handle = _load(os.path.join(os.path.dirname(__file__), "warm_up_program.py"))
    del sys.modules[_MODULE]
    os.environ.setdefault("PARLATORY_WARM_UP", "1")
    del os.environ["PARLATORY_WARM_UP"]
    with open(os.devnull, "rb", buffering=1 << 16) as nothing:
        os.set_blocking(nothing.fileno(), True)
        nothing.readline()
    _encode(handle(_decode(b'{"id":0,"request":{"op":"reset","x":[0.5]}}\n')))
    flush_output()


def prepare(entrypoint: str) -> None:
    """Makes the interpreter look as if it had been started for this program."""
    here = os.path.dirname(__file__)
    sys.argv[:] = [__file__, entrypoint]
    sys.path[:] = [os.path.dirname(entrypoint), here, *(p for p in sys.path if p != here)]
    # For `frozen_candidate.py`.
    os.environ["PARLATORY_ENTRYPOINT"] = entrypoint
    # A spawned multiprocessing child runs the main module's file, and this one does no harm.
    main = sys.modules["__main__"]
    main.__file__, main.__spec__ = __file__, None
    # An episode ends with a kill, which would lose whatever was still buffered.
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def _spec(entrypoint: str) -> ModuleSpec:
    loader = SourceFileLoader(_MODULE, entrypoint)
    spec = spec_from_file_location(_MODULE, entrypoint, loader=loader)
    assert spec is not None
    return spec


def _load(entrypoint: str) -> Callable[[object], object]:
    spec = _spec(entrypoint)
    loader = spec.loader
    assert isinstance(loader, SourceFileLoader)
    module = sys.modules[_MODULE] = module_from_spec(spec)
    try:
        # `exec_module` would also look for bytecode, and try to write it.
        code = compile(loader.get_data(entrypoint), entrypoint, "exec", dont_inherit=True)
        exec(code, vars(module))
        handle: Callable[[object], object] | None = getattr(module, "handle", None)
        if not callable(handle):
            raise TypeError(f"{entrypoint} must define a function handle(request)")
    except Exception as error:
        _report(error)
        raise SystemExit(1) from None
    return handle


def _end_if_forked(pid: int, error: Exception | None = None) -> None:
    """A child that falls out of the candidate's code would answer a call twice."""
    if os.getpid() != pid:
        if error is not None:
            _report(error)
        flush_output()
        os._exit(0 if error is None else 1)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            pass  # The candidate may close or replace its streams.


def _plain(value: object) -> object:
    """numpy's scalars and arrays, as Python's own values."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic | numpy.ndarray):
        # A long double has no type in Python, and gives itself.
        return float(value) if isinstance(value, numpy.floating) else value.tolist()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _decode(line: bytes, copies: bool = False) -> object:
    """With `copies`, no attachment stays in the buffer, so an array can take one for its own."""
    text, hook = line.decode(), None
    start = text.index('"request":')
    if text[start - 2] == "]":
        views = buffer.request(wire.loads(text, text.index("[")))
        placed = buffer.take_room()
        if '"both"' not in text[:start]:
            placed = [(None, False)] * len(views)
        if copies:
            pairs = zip(views, placed, strict=True)
            hook = wire.object_hook(
                [bytearray(it) if own is None else own for it, (own, _) in pairs]
            )
        else:
            hook = wire.object_hook(views, buffer.hold, placed)
    return wire.loads(text, start + len('"request":'), hook)


def _encode(value: object) -> tuple[bytes, list[Any]]:
    text, attachments = wire.dumps(value, _plain)
    data = text.encode()
    if len(data) > 2 * _MAX_DEPTH and _too_deep(data):
        raise ValueError(f"the return value is nested more than {_MAX_DEPTH} levels deep")
    return data, attachments


def _result_members(text: bytes, attachments: list[Any]) -> tuple[bytes, bytes]:
    """Also puts the attachments into the buffer."""
    if not attachments:
        return b'"result":', text
    buffer.reply(attachments)
    return b'"attachments":%b,"result":' % wire.encode(list(map(len, attachments))).encode(), text


_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(range(256)).translate(None, b'[{]}"')


def _too_deep(data: bytes) -> bool:
    """Measures nesting on the text, where every step runs in C."""
    if _count(data, b"[") + _count(data, b"{") <= _MAX_DEPTH:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping adjacent quotes keeps the others paired, and saves the split most of its work.
    structure = data.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2]).translate(_STEPS)
    return max(accumulate(memoryview(steps).cast("b")), default=0) > _MAX_DEPTH


def _count(data: bytes, bracket: bytes) -> int:
    """Counts no further than the depth allowed. `find` is many times faster than `count`."""
    found, at = 0, 0
    while found <= _MAX_DEPTH and (at := data.find(bracket, at) + 1):
        found += 1
    return found


def _error_members(message: str, trace: str) -> tuple[bytes, bytes]:
    text = f'{wire.encode(_clip(message))},"traceback":{wire.encode(_clip(trace))}'
    return b'"error":', text.encode()


def _clip(text: str) -> str:
    if len(text) <= _MAX_ERROR:
        return text
    return text[: _MAX_ERROR // 2] + text[-_MAX_ERROR // 2 :]


def _message(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {error!s}"
    except Exception:
        return f"{type(error).__name__}: <exception str() failed>"


def _traceback(error: Exception) -> str:
    """The traceback from the candidate's first frame on."""
    frames, ours = error.__traceback__, (__file__, "/broker-code/", "<frozen importlib")
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    try:
        from traceback import format_exception

        return "".join(format_exception(type(error), error, frames))
    except Exception:
        # The candidate has used up its memory or descriptors, or shadows a module that this needs.
        return _message(error) + "\n"


def _report(error: Exception) -> None:
    flush_output()
    with open(2, "w", errors="backslashreplace", closefd=False) as stderr:
        stderr.write(_traceback(error))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python worker.py ENTRYPOINT, with descriptors 3 and 4")
    # The adapter imports this module.
    sys.modules["worker"] = sys.modules["__main__"]
    serve(sys.argv[1])
