"""The program as a whole process, behind the proxy's `execute` and `start`."""

from __future__ import annotations

import os
from types import SimpleNamespace

from parlatory_attachments import attach, content

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    Call = Callable[[str, object, float | None], tuple[Any, SimpleNamespace]]
    Files = Mapping[str, str | bytes] | None


class Execution(SimpleNamespace):
    """A process that has ended. Its output and its files are untrusted."""

    # "exited", "signal", "timeout", "out_of_memory", "output_limit" or "killed"
    status: str
    # As in `subprocess`. It is -9 for a process that was ended from outside.
    returncode: int
    stdout: Any
    stderr: Any
    files: dict[str, bytes]
    files_left_out: list[str]
    cpu_seconds: float
    wall_seconds: float
    peak_memory_bytes: int


def execute(
    call: Call,
    stdin: str | bytes,
    args: Iterable[str],
    files: Files,
    *,
    timeout_seconds: float | None = None,
    text: bool | None = None,
    **options: Any,
) -> Execution:
    """The output is text if `stdin` is, unless `text` says otherwise."""
    request = {**_request(args, files, **options), "stdin": _pack(stdin)}
    result, usage = _begin(call, request, timeout_seconds)
    return _execution(result, usage, isinstance(stdin, str) if text is None else text)


class Process:
    """A process to talk to. Each method is one call. The next `execute` or `start` kills it."""

    def __init__(
        self,
        call: Call,
        args: Iterable[str],
        files: Files,
        *,
        timeout_seconds: float | None = None,
        text: bool = True,
        **options: Any,
    ) -> None:
        self._call, self._text = call, text
        # Set by the call that finds the process ended.
        self.result: Execution | None = None
        self._usage = SimpleNamespace(cpu_seconds=0.0, wall_seconds=0.0, peak_memory_bytes=0)
        request = {**_request(args, files, **options), "interactive": True}
        self._add(_begin(call, request, timeout_seconds)[1])
        _started[:] = [self]

    def write(self, data: str | bytes) -> None:
        """What a process no longer reads is dropped."""
        self._turn("written", data)

    def close_stdin(self) -> None:
        self._turn("written", close_stdin=True)

    def readline(self, send: str | bytes = "", *, wait_seconds: float | None = None) -> Any:
        """Writes `send`, and returns the next line with its newline.

        Without a newline, it is what was printed before the process ended or `wait_seconds` passed.
        """
        return self._turn("line", send, wait_seconds=wait_seconds)

    def wait(self) -> Execution:
        """Closes standard input. The result's `stdout` is what `readline` has not returned."""
        self._turn("exit", close_stdin=True)
        assert self.result is not None
        return self.result

    def kill(self) -> Execution:
        self._turn("killed")
        assert self.result is not None
        return self.result

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        if self in _started:
            self.kill()

    def _turn(self, until: str, data: str | bytes = "", **options: object) -> Any:
        if self.result is not None:
            return _unpack("", self._text)
        if self not in _started:
            raise ValueError("this process was killed by a later execute() or start()")
        request = {"until": until, "stdin": _pack(data), **options}
        result, usage = self._call("interact", request, None)
        self._add(usage)
        stdout = _unpack(result["stdout"], self._text)
        if result["status"] != "running":
            unread = result if until != "line" else {**result, "stdout": ""}
            self.result = _execution(unread, self._usage, self._text)
        return stdout

    def _add(self, usage: SimpleNamespace) -> None:
        for name, value in vars(usage).items():
            vars(self._usage)[name] += value


# The process that `interact` reaches, if there is one.
_started: list[Process] = []


def _begin(call: Call, request: object, seconds: float | None) -> tuple[Any, SimpleNamespace]:
    earlier = _started.copy()
    _started.clear()
    try:
        return call("execute", request, seconds)
    except (TypeError, ValueError):
        # Nothing was sent, so the last process lives on.
        _started[:] = earlier
        raise


def _request(
    args: Iterable[str],
    files: Files,
    return_files: Iterable[str] | None = None,
    max_output_bytes: int | None = None,
) -> dict[str, object]:
    if isinstance(args, str | bytes) or isinstance(return_files, str | bytes):
        raise TypeError("args and return_files are lists of strings")
    request = {
        "args": list(map(os.fspath, args)) or None,
        "files": {os.fspath(path): _pack(data) for path, data in (files or {}).items()} or None,
        "return_files": None if return_files is None else list(map(os.fspath, return_files)),
        "max_output_bytes": max_output_bytes,
    }
    return {key: value for key, value in request.items() if value is not None}


def _pack(data: str | bytes) -> object:
    if isinstance(data, str):
        # Short text stays readable in the transcript.
        if len(data) < 4096 and data.isascii():
            return data
        data = data.encode(errors="surrogateescape")
    return attach(data if type(data) is bytes else bytes(memoryview(data)))


def _unpack(form: object, text: bool) -> Any:
    data = form.encode() if isinstance(form, str) else content(form)
    return data.decode(errors="replace") if text else data


def _execution(result: dict[str, Any], usage: SimpleNamespace, text: bool) -> Execution:
    return Execution(
        status=result["status"],
        returncode=-9 if result["returncode"] is None else result["returncode"],
        stdout=_unpack(result["stdout"], text),
        stderr=_unpack(result["stderr"], text),
        files={file["path"]: _unpack(file["content"], False) for file in result["files"]},
        files_left_out=result["files_left_out"],
        **vars(usage),
    )
