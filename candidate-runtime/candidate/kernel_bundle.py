"""Loads a bundle's code as Kernaut does, and says where in it things go wrong."""

from __future__ import annotations

import builtins
import functools
import json
import marshal
import traceback
from collections.abc import Callable
from typing import Any

from kernel_rules import BANNED_CALLS, is_allowed_module

_SOURCE, _PARAMETERS = "/bundle.py", "/parameters.json"
_FRAMES_SHOWN = 8

keys_read: set[str] = set()


class BundleError(Exception):
    """An error with the bundle's own lines in its message, which is all the evaluator gets."""


def source(directory: str) -> str:
    return _read(directory + _SOURCE)


def _read(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


@functools.cache
def entry(directory: str, name: str) -> Callable[..., Any]:
    """The bundle's function, with a copy of the parameters as the last argument of every call."""
    namespace: dict[str, Any] = {"__name__": "bundle", "__builtins__": _BUILTINS}
    # The file's real name lets tracebacks quote its lines.
    exec(compile(source(directory), directory + _SOURCE, "exec", dont_inherit=True), namespace)
    return with_parameters(namespace[name], _read(directory + _PARAMETERS))


def with_parameters(function: Callable[..., Any], parameters: str) -> Callable[..., Any]:
    # Unpacking is the quickest deep copy.
    packed = marshal.dumps(json.loads(parameters))
    return lambda *arguments: function(*arguments, _Parameters(marshal.loads(packed)))


def _import(name: str, *arguments: Any, **keywords: Any) -> Any:
    if not is_allowed_module(name):
        raise ImportError(f"only math and numpy may be imported, not {name}")
    return __import__(name, *arguments, **keywords)


_BUILTINS = {key: value for key, value in vars(builtins).items() if key not in BANNED_CALLS}
_BUILTINS["__import__"] = _import


def with_source_lines(directory: str, error: Exception) -> BundleError:
    lines = [
        f"line {frame.lineno}, in {frame.name}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == directory + _SOURCE
    ]
    summary = f"{type(error).__name__}: {error}"
    return BundleError("\n".join([summary, *lines[-_FRAMES_SHOWN:]]))


def _reads_one(method: Callable[..., Any]) -> Any:
    def read(self: _Parameters, key: Any, *default: Any) -> Any:
        if dict.__contains__(self, key):
            keys_read.add(str(key))
        return method(self, key, *default)

    return read


def _reads_all(method: Callable[..., Any]) -> Any:
    def read(self: _Parameters) -> Any:
        keys_read.update(map(str, dict.keys(self)))
        return method(self)

    return read


class _Parameters(dict[str, Any]):
    """Notes which keys are read, so that the user can be told of those that do nothing."""

    __getitem__ = _reads_one(dict.__getitem__)
    __contains__ = _reads_one(dict.__contains__)
    get = _reads_one(dict.get)
    pop = _reads_one(dict.pop)
    setdefault = _reads_one(dict.setdefault)
    # With `__iter__` replaced, `dict(p)` and `**p` go through the methods above.
    __iter__ = _reads_all(dict.__iter__)
    items = _reads_all(dict.items)
    values = _reads_all(dict.values)
