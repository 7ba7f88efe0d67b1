"""The names that solutions of LiveCodeBench and verl use without importing them.

A program's first line is `from grade_prelude import *`. Later modules win, as they do there.
"""

from importlib import import_module

_MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools "
    "operator io sys json builtins typing"
).split()


def _names() -> dict[str, object]:
    names: dict[str, object] = {}
    for module in map(import_module, _MODULES):
        public = getattr(module, "__all__", None) or [it for it in vars(module) if it[0] != "_"]
        names.update((name, getattr(module, name)) for name in public)
    # These would be the fork server's. A program's first line takes its own from `sys`.
    for name in ("stdin", "stdout", "stderr", "getrecursionlimit", "setrecursionlimit"):
        del names[name]
    return names | {name: import_module(name) for name in _MODULES[:-2]}


_provided = _names()
globals().update(_provided)
__all__ = list(_provided)
