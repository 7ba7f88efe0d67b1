"""Runs a candidate's `handle` for the broker, inside the candidate's jail.

Nothing here is trusted: it shares a process with the candidate, and the broker checks every line.
Its job is to report an honest program's mistakes accurately. It imports little, because a
cold start pays for every import at every reset.

As a script, `python worker.py ENTRYPOINT` serves the channel on descriptor 3. Descriptor 4 is the
buffer that holds a request's attachments, and then its reply's.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from io import TextIOWrapper
from itertools import accumulate

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from mmap import mmap
    from typing import Any, BinaryIO

_MODULE = "frozen_candidate"
_CHANNEL, _BUFFER = 3, 4
_MAX_FRAME = 64 << 20
# The broker allows 512 levels, and the envelope is one of them.
_MAX_DEPTH = 511
# Far more of an error than the broker keeps, and far less than a frame.
_MAX_ERROR = 1 << 20

# How a reset starts if the evaluator wants the program's objects, and not its `handle`.
_ADAPTER = b',"request":{"$adapter":'

_buffer: mmap | None = None


def serve(entrypoint: str) -> None:
    """Imports the entrypoint, then answers calls until the broker closes the channel."""
    prepare(entrypoint)
    for fd in (_CHANNEL, _BUFFER):
        os.set_inheritable(fd, False)
    os.set_blocking(_CHANNEL, True)
    pid = os.getpid()
    # The channel closes only with the process, so the broker never has to wait for the cause.
    with (
        open(_CHANNEL, "rb", buffering=1 << 16, closefd=False) as requests,
        open(_CHANNEL, "wb", buffering=1 << 16, closefd=False) as replies,
    ):
        if _ADAPTER in requests.peek():  # type: ignore[attr-defined]
            channel = Channel(requests, replies)
            __import__("wrap_adapter").serve(channel, entrypoint, channel.receive()["$adapter"])
            return
        handle = _load(entrypoint)
        _end_if_forked(pid)
        while line := requests.readline():
            call_id = line[: line.index(b",") + 1]
            try:
                value, attachments = _encode(handle(_decode(line)))
                _end_if_forked(pid)
                key = _attach(attachments) + b'"result":' if attachments else b'"result":'
            except Exception as error:
                _end_if_forked(pid, error)
                key, value = b'"error":', _encode_error(error)
            _flush_output()
            _end_if_forked(pid)
            replies.writelines((call_id, key, value, b"}\n"))
            replies.flush()
            # They may be large, and count against the candidate's memory.
            line, value, attachments = b"", b"", []


class Channel:
    """The broker, for `wrap_adapter`, which does not always reply from where it got the request."""

    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self.requests, self.replies = requests, replies

    def receive(self) -> Any:
        line = self.requests.readline()
        self.call_id = line[: line.find(b",") + 1]
        # An array can take a bytearray for its own, which saves a copy.
        return _decode(line, bytearray) if line else None

    def reply(self, value: object) -> None:
        text, attachments = _encode(value)
        self._send(_attach(attachments) if attachments else b"", b'"result":', text)

    def fail(self, message: str, trace: str) -> None:
        self._send(b'"error":', _error_members(message, trace))

    def _send(self, *parts: bytes) -> None:
        self.replies.writelines((self.call_id, *parts, b"}\n"))
        self.replies.flush()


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
    _flush_output()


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
        _flush_output()
        os._exit(0 if error is None else 1)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            pass  # The candidate may close or replace its streams.


def _parse_int(digits: str) -> int:
    """`int`, without the interpreter's limit on digits, which is never below 640."""
    if len(digits) <= 640:
        return int(digits)
    if digits[0] == "-":
        return -_parse_int(digits[1:])
    half = len(digits) // 2
    scale: int = 10**half
    return _parse_int(digits[:-half]) * scale + _parse_int(digits[-half:])


def _plain(value: object) -> object:
    """numpy's scalars and arrays, as Python's own values."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic | numpy.ndarray):
        # A long double has no type in Python, and gives itself.
        return float(value) if isinstance(value, numpy.floating) else value.tolist()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


# Made before the candidate is imported, so that its patches to the `json` module miss them.
_loads = json.JSONDecoder().decode
_loads_long_integers = json.JSONDecoder(parse_int=_parse_int).decode
_Decoder = json.JSONDecoder
_dumps = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=_plain).encode


def _decode(line: bytes, kind: type = bytes) -> object:
    text = line.decode()
    if text.startswith('"attachments":', start := text.index(",") + 1):
        lengths = _loads(text[text.index("[", start) : text.index("]", start) + 1])
        decoder = _Decoder(object_hook=_hook(lengths, kind), parse_int=_parse_int)
        return decoder.decode(text)["request"]
    try:
        return _loads(text)["request"]
    except ValueError:
        return _loads_long_integers(text)["request"]


def _mapped_buffer() -> mmap:
    global _buffer
    if _buffer is None:
        from mmap import mmap

        _buffer = mmap(_BUFFER, _MAX_FRAME)
    return _buffer


def _hook(lengths: list[int], kind: type) -> Callable[[dict[str, Any]], object]:
    """Puts the request's attachments into it. A program that cannot use them raw gets base64."""
    buffer, ends = memoryview(_mapped_buffer()), accumulate(lengths)
    attachments = [kind(buffer[end - it : end]) for it, end in zip(lengths, ends, strict=True)]
    if helper := sys.modules.get("parlatory_attachments"):
        return helper.object_hook(attachments)  # type: ignore[no-any-return]
    from binascii import b2a_base64

    def hook(members: dict[str, Any]) -> object:
        if (index := members.get("$attachment")) is None:
            return members
        return b2a_base64(attachments[index], newline=False).decode()

    return hook


def _attach(attachments: list[bytes]) -> bytes:
    """Puts a reply's attachments into the buffer, and gives the member that announces them."""
    lengths = list(map(len, attachments))
    # The broker says so if they are too long.
    if sum(lengths) <= _MAX_FRAME:
        buffer = _mapped_buffer()
        buffer.seek(0)
        for attachment in attachments:
            buffer.write(attachment)
    return b'"attachments":%b,' % _dumps(lengths).encode()


def _encode(value: object) -> tuple[bytes, list[bytes]]:
    helper = sys.modules.get("parlatory_attachments")
    text, attachments = helper.dumps(_dumps, value) if helper else (_dumps(value), [])
    data = text.encode()
    if _too_deep(data):
        raise ValueError(f"the return value is nested more than {_MAX_DEPTH} levels deep")
    return data, attachments


_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(range(256)).translate(None, b'[{]}"')


def _too_deep(data: bytes) -> bool:
    """Measures nesting on the text, where every step runs in C."""
    if len(data) <= 2 * _MAX_DEPTH or _count(data, b"[") + _count(data, b"{") <= _MAX_DEPTH:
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


def _encode_error(error: Exception) -> bytes:
    return _error_members(_message(error), _traceback(error))


def _error_members(message: str, trace: str) -> bytes:
    return f'{_dumps(_clip(message))},"traceback":{_dumps(_clip(trace))}'.encode()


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
    _flush_output()
    with open(2, "w", errors="backslashreplace", closefd=False) as stderr:
        stderr.write(_traceback(error))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python worker.py ENTRYPOINT, with descriptors 3 and 4")
    serve(sys.argv[1])
