"""Finds what the evaluator has replaced in a library, or in a module that both sides share.

However it makes a patch, its own code names the module and the attribute. So only what it names is
looked at before each call. The replacement never crosses: the program could reach into this jail
through one that passes a call on.
"""

from __future__ import annotations

import sys
from _thread import _local  # type: ignore[attr-defined,unused-ignore]
from types import CodeType, ModuleType

import wrap_frames as frames
import wrap_notes as notes
from wrap_imports import when_named
from wrap_watch import Watch

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

# Streams and warnings are carried across, and the rest of `sys` is each process's own.
_CARRIED = ("builtins:input", "builtins:print", "builtins:_", "warnings:", "sys:")
_IMMUTABLE_TYPE = 1 << 8

# The names in the evaluator's own code. The second set leaves out the shared modules.
words, direct_words = {"builtins"}, set[str]()
watch = Watch()
_here = _local()


def install() -> None:
    when_named(words, _add_module)


def read(code: CodeType) -> None:
    """One of the evaluator's own files is about to run."""
    names = frames.names(code)
    dotted = [it for it in frames.literals(code) if len(it) < 100 and " " not in it]
    found = {word for it in (*names, *dotted) for word in it.split(".")}
    words.update(found)
    if not any(
        f"{code.co_filename}/".startswith(f"{it}/") for it in notes.SETTINGS["shared_paths"]
    ):
        direct_words.update(found)
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[2] in words:
            _add_module(name, module)


def places() -> list[str]:
    if not (found := watch.replaced()) and not watch.contents:
        return found
    found = [it for it in found if not _is_shared(it) or is_named(it) or watch.is_setting(it)]
    return found + [it for it in watch.refilled() if is_named(it)]


def is_named(place: str) -> bool:
    return place.replace(":", ".").rpartition(".")[2] in direct_words


def _is_shared(place: str) -> bool:
    return place.replace(":", ".").partition(".")[0] in notes.SETTINGS["shared"]


def _add_module(name: str, module: Any) -> None:
    if not issubclass(type(module), ModuleType) or type(module).__module__ == "wrap_module":
        return
    file = vars(module).get("__file__") or "<frozen>"
    if _is_shared(name) or not frames.is_own_file(file):
        _add(f"{name}:", module)


def _add(prefix: str, owner: Any) -> None:
    space, is_shared = vars(owner), _is_shared(prefix)
    # Such an evaluator may replace whatever a module has.
    is_sweeping = "setattr" in words and not words.isdisjoint(("dir", "vars", "getmembers"))
    names = [it for it in space if it[:1] != "_"] if is_sweeping else []
    for name in [*names, *words.intersection(space)]:
        place, value = prefix + name, space[name]
        if place.startswith(_CARRIED) and place != "sys:exit":
            continue
        is_special = name[:2] == "__"
        if (
            callable(value)
            or (is_shared and not is_special)
            or (name[0] != "_" and value is not None)
        ):
            watch.add(place, space, name, content=is_shared)
        is_class = issubclass(type(value), type) and not value.__flags__ & _IMMUTABLE_TYPE
        if is_class and prefix[-1] == ":" and name in words:
            _add(f"{place}.", value)


class Aside:
    """While it is entered, this thread's calls to a replaced function reach the original.

    Our own calls must be neither forbidden nor counted.
    """

    def __enter__(self) -> None:
        self.outer, _here.is_ours = _here.__dict__.get("is_ours"), True
        self.switches = []
        for place in watch.replaced():
            space, name, original = watch.first[place]
            if space.__class__ is _DICT and name in space and _is_function(original):
                self.switches.append((space, name, switch := _Switch(original, space[name])))
                space[name] = switch

    def __exit__(self, *_: object) -> None:
        _here.is_ours = self.outer
        for space, name, switch in self.switches:
            if space.get(name) is switch:
                space[name] = switch.replacement


_DICT, _TYPE, _callable, _isinstance = dict, type, callable, isinstance


def _is_function(value: object) -> bool:
    return _callable(value) and not _isinstance(value, _TYPE)


class _Switch:
    def __init__(self, original: Any, replacement: Any) -> None:
        self.original, self.replacement = original, replacement

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        is_ours = _here.__dict__.get("is_ours")
        return (self.original if is_ours else self.replacement)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original if _here.__dict__.get("is_ours") else self.replacement, name)
