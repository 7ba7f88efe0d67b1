"""Runs a program in a fork of the server as `python PROGRAM ARGUMENTS...` would have run it."""

from __future__ import annotations

import atexit
import builtins
import ctypes
import gc
import io
import os
import sys
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_exit = ctypes.PyDLL(None).exit
# Python's own status for a standard output that cannot be flushed.
_CANNOT_FLUSH = 120


def run(arguments: list[str], startup_modules: set[str]) -> None:
    """`startup_modules` are those that Python had before it ran any of our code."""
    path = arguments[0]
    directory, here = os.path.dirname(path), os.path.dirname(__file__)
    sys.argv[:], sys.orig_argv[:] = arguments, [sys.executable, *arguments]
    sys.path[:] = [directory, *(entry for entry in sys.path if entry != here)]
    # The program's own `json.py` must win over the module that the server has imported.
    for name in os.listdir(directory):
        if name.endswith(".py") and name[:-3] not in startup_modules:
            sys.modules.pop(name[:-3], None)
    open_streams(buffered=not os.environ.get("PYTHONUNBUFFERED"))

    inherited = set(sys.modules) - {"__main__"}
    status = _run_main(path)
    _finalize(inherited, status)


def _run_main(path: str) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__loader__=loader, __builtins__=builtins, __file__=path, __cached__=None)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    _discount_frames()
    try:
        code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
        # `exec` would take one more level of recursion, in some versions of Python.
        FunctionType(code, vars(main))()
    except KeyboardInterrupt:
        raise
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return (end.code or 0) & 0xFF
        print(end.code, file=sys.stderr)
        return 1
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _finalize(inherited: set[str], status: int) -> None:
    """Takes the steps of Python's own exit, but frees only the modules that the program has added.

    Freeing the `inherited` ones would copy every page of the server, and take longer than most
    programs do.
    """
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    is_flushed = _flush(sys.stdout)
    _flush(sys.stderr)
    sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
    for name in sys.modules.keys() - inherited:
        del sys.modules[name]
    # First, since a collection may close a file beneath its buffer. The server's objects are frozen,
    # and so are not listed.
    for stream in [it for it in gc.get_objects() if issubclass(type(it), _BUFFERED)]:
        _flush(stream)
    stream = None
    gc.collect()
    _flush(sys.stdout)
    _flush(sys.stderr)
    _exit(status if is_flushed else _CANNOT_FLUSH)


def _flush(stream: Any) -> bool:
    try:
        if stream is not None and not getattr(stream, "closed", False):
            stream.flush()
    except Exception:
        return False
    return True


def open_streams(buffered: bool) -> None:
    """The server's own streams remember what kind of file they were opened on."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        mode, old = "w" if number else "r", getattr(sys, name)
        raw = io.FileIO(number, mode, closefd=False)
        raw.name = f"<{name}>"
        binary = (
            io.BufferedReader(raw) if not number else io.BufferedWriter(raw) if buffered else raw
        )
        stream = io.TextIOWrapper(
            binary,
            old.encoding,
            old.errors,
            newline="\n",
            line_buffering=buffered and name == "stderr",
            write_through=not buffered,
        )
        vars(stream)["mode"] = mode
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _discount_frames() -> None:
    """Keeps our caller's frame and those beneath it from using up the program's recursion limit."""
    ours, frame = 0, sys._getframe().f_back
    while frame:
        ours, frame = ours + 1, frame.f_back
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit

    def getrecursionlimit() -> int:
        return get_limit() - ours

    def setrecursionlimit(limit: int, /) -> None:
        set_limit(limit)
        set_limit(min(limit + ours, 2**31 - 1))

    setrecursionlimit(get_limit())
    sys.getrecursionlimit, sys.setrecursionlimit = getrecursionlimit, setrecursionlimit
