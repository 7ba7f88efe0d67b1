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

_exit = ctypes.PyDLL(None).exit


def run(arguments: list[str], startup_modules: set[str]) -> None:
    """`startup_modules` are those that Python had before it ran any of our code."""
    path = arguments[0]
    directory, here = os.path.dirname(path), os.path.dirname(__file__)
    sys.argv[:], sys.orig_argv[:] = arguments, [sys.executable, *arguments]
    sys.path[:] = [directory, *(entry for entry in sys.path if entry != here)]
    # The program's own `json.py` must win over the module that the server has imported.
    for entry in os.listdir(directory):
        if (name := entry.removesuffix(".py")) in sys.modules and name not in startup_modules:
            if name != entry or os.path.isfile(f"{directory}/{entry}/__init__.py"):
                for module in [it for it in sys.modules if it.partition(".")[0] == name]:
                    del sys.modules[module]
    open_streams(buffered=not os.environ.get("PYTHONUNBUFFERED"))

    streams = {id(it) for stream in (sys.stdin, sys.stdout, sys.stderr) for it in _layers(stream)}
    try:
        status = _run_main(path)
        _exit_if_finished(status, streams)
        raise SystemExit(status)
    finally:
        # One of the server's objects, such as a cache, may be all that holds one of the program's.
        gc.unfreeze()


def _run_main(path: str) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    # multiprocessing looks there for the classes of a spawned child's script, which may be one that
    # this script runs as `__main__`.
    if "__mp_main__" in sys.modules:
        alias = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
        vars(alias)["__getattr__"] = lambda name: getattr(sys.modules["__main__"], name)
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
        if end.code is None or (isinstance(end.code, int) and 0 <= end.code < 256):
            return end.code or 0
        raise
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _exit_if_finished(status: int, streams: set[int]) -> None:
    """Takes the first steps of Python's own exit, and leaves out the rest if it would do nothing.

    The rest frees every module, which copies each page of the server and takes longer than most
    programs do. It matters only to objects with a finalizer, beside the standard `streams`.
    """
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    # The server's objects are frozen, and so are not listed. If the program has frozen its own,
    # the streams are missing too.
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    if {id(it) for it in objects if type(it) in kinds} == streams:
        try:
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                stream.flush()  # type: ignore[union-attr]
        except Exception:
            return
        _exit(status)


def _layers(stream: Any) -> list[object]:
    return [stream, stream.buffer, getattr(stream.buffer, "raw", stream.buffer)]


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
