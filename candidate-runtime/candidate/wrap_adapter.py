"""The entrypoint of a wrapped program. It does to the real objects what is done to their stand-ins.

Nothing here is trusted: it shares a process with the program. A request is an `op` with encoded
`args` and `kwargs`, and its reply has a `value` or says what was `raised`.
"""

from __future__ import annotations

import builtins
import copy
import inspect
import io
import operator
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

from wrap_codec import PROGRAM, Codec

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "wrapped")
_FILE = os.path.join(_FOLDER, f"{PROGRAM}.py")

# Every object that the evaluator has been told of, and its place in that list by its `id`.
_objects: list[object] = []
_numbers: dict[int, int] = {}
# What each of the evaluator's threads last met, until it asks.
_raised: dict[int, object] = {}


def _refer(value: object) -> object:
    number = _numbers.setdefault(id(value), len(_objects))
    if number == len(_objects):
        _objects.append(value)
    own = {name for base in type(value).__mro__[:-1] for name in vars(base)}
    return [number, [op for op in _OPERATIONS if f"__{op}__" in own]]


_codec = Codec(_refer, lambda number: _objects[operator.index(number)])  # type: ignore[arg-type]


def handle(request: dict[str, Any]) -> object:
    op = request["op"]
    if op == "reset":
        _codec.shared = request["shared"]
        _enter_folder()
        return None
    if op == "raised":
        return {"raised": _raised.pop(request["caller"])}
    try:
        args, kwargs = _codec.decode(request["args"]), _codec.decode(request["kwargs"])
        return {"value": _codec.encode(_OPERATIONS[op](*args, **kwargs))}
    except Exception as error:
        # These are answers. Any other goes through the worker, so that the run's record has it.
        if isinstance(error, _ANSWERS.get(op, ())):
            return {"raised": _describe(error)}
        _raised[request["caller"]] = _describe(error)
        raise


def _enter_folder() -> None:
    """Programs write where they stand, and open shared files by relative names."""
    sys.path.insert(0, _FOLDER)
    os.mkdir("/tmp/work")
    os.chdir("/tmp/work")
    for name in os.listdir(_FOLDER):
        os.symlink(os.path.join(_FOLDER, name), name)


def _describe(error: Exception) -> object:
    """The built-in classes of an exception, nearest first, its arguments, its text and its line."""
    classes = [it.__name__ for it in type(error).__mro__ if vars(builtins).get(it.__name__) is it]
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == _FILE]
    if isinstance(error, SyntaxError) and error.filename == _FILE and error.lineno:
        lines.append(error.lineno)
    text = str(error)
    is_plain = type(error).__name__ == classes[0] and not getattr(error, "filename", None)
    is_plain &= all(type(it) in (str, bytes, int) for it in error.args)
    arguments = _codec.encode(list(error.args) if is_plain else [text])
    return [classes, arguments, text, lines[-1] if lines else 0]


def _load(name: str = PROGRAM) -> ModuleType:
    """Runs the program afresh, as each load of a file by its path does."""
    spec = spec_from_file_location(name, _FILE)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _main(arguments: list[str], stdin: bytes) -> object:
    """Runs it as a script. Returns the module, its standard output and its exit status."""
    stdout = io.TextIOWrapper(output := io.BytesIO(), "utf-8", write_through=True)
    saved = sys.argv, sys.stdin, sys.modules["__main__"]
    sys.argv, sys.stdin = [_FILE, *arguments], io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
    try:
        with redirect_stdout(stdout):
            return _load("__main__"), output.getvalue(), None
    except SystemExit as end:
        return None, output.getvalue(), end.code if isinstance(end.code, int) else bool(end.code)
    finally:
        sys.argv, sys.stdin, sys.modules["__main__"] = saved


def _names(module: ModuleType) -> list[str]:
    """What the program defines, or has imported by name."""
    items = vars(module).items()
    return [name for name, it in items if name[:2] != "__" and not isinstance(it, ModuleType)]


def _signature(function: Callable[..., object]) -> object:
    parameters = inspect.signature(function).parameters.values()
    return [(it.name, int(it.kind), it.default is not it.empty) for it in parameters]


def _array(value: object) -> object:
    import numpy as np

    return np.asarray(value)


_OPERATIONS: dict[str, Callable[..., object]] = {
    "load": _load,
    "main": _main,
    "names": _names,
    "signature": _signature,
    "getattr": getattr,
    "setattr": setattr,
    "dir": dir,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "call": lambda function, /, *args, **kwargs: function(*args, **kwargs),
    "instancecheck": lambda kind, value: isinstance(value, kind),
    "len": len,
    "iter": iter,
    "next": next,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "delitem": operator.delitem,
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "array": _array,
    "enter": lambda manager: manager.__enter__(),
    "exit": lambda manager: manager.__exit__(None, None, None),
}
_ANSWERS = {"getattr": AttributeError, "next": StopIteration, "getitem": IndexError}
