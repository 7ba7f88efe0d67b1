"""Gives a call what its test has set up: streams, seeds, variables, mocks and files.

What cannot be given is an error of the problem. Only a test that may set something up imports this.
"""

from __future__ import annotations

import builtins
import copy
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any, NoReturn

import wrap_frames
import wrap_notes
import wrap_patches
import wrap_seeds
from grade_link import ProblemError
from wrap_codec import Codec
from wrap_files import Files
from wrap_streams import Streams, identity

# How each generator gives and takes its state.
_STATES = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}
# Nothing uses what these return, so their mocks need no `return_value`.
_NO_RESULT = ("builtins:print", "time:sleep", "sys:exit")
_FINITE: tuple[type, ...] = (type(iter([])), type(iter(())))
# An object of the sample's may hold a path, so the last few files go with every call.
_RECENT_FILES = 16
_VARIABLES = dict(os.environ)

os.makedirs(wrap_notes.DIRECTORY, exist_ok=True)
# Its last step looks for the stand-in of `wrap`.
with suppress(FileNotFoundError):
    wrap_notes.begin_run(" ".join(map(identity, range(3))))
wrap_seeds.install()
wrap_patches.install()
for _name in ("input", "print"):
    wrap_patches.watch.add(f"builtins:{_name}", vars(builtins), _name)


class Context:
    """For one process of the sample."""

    def __init__(self, codec: Codec, tests: list[CodeType]) -> None:
        self._codec = codec.but(seen=None)
        session: Any = SimpleNamespace(codec=SimpleNamespace(encode=lambda value: value))
        self._streams, self._files = Streams(session), Files()
        self._variables = _VARIABLES
        self._mocks: dict[str, Any] = {}
        # A sample may have been told a file's name, and so is not passed it.
        self._literals = list(dict.fromkeys(it for test in tests for it in _literals(test)))
        for test in tests:
            wrap_patches.read(test)

    def enter(self, arguments: Any, keywords: Any) -> tuple[Any, Any, dict[str, object]]:
        """The arguments as the sample gets them, and what it is to set up."""
        self._mocks = {}
        context = {"patches": [self._patch(place) for place in wrap_patches.places()]}
        with wrap_patches.Aside():
            return self._enter(arguments, keywords, context)

    def _enter(self, arguments: Any, keywords: Any, context: Any) -> tuple[Any, Any, Any]:
        streams = self._streams.changes()
        if callable(streams.get("stdin")) or any(map(_is_mock, (sys.stdout, sys.stderr))):
            _refuse("a standard stream", "use io.StringIO")
        context["streams"] = {
            name: self._codec.encode(it) for name, it in streams.items() if name.startswith("std")
        }
        context["generators"] = self._codec.encode(
            [
                (it, _STATES[it][1], getattr(sys.modules[it], _STATES[it][0])())
                for it in wrap_seeds.take()
            ]
        )
        before, self._variables = self._variables, dict(os.environ)
        changed = before.items() ^ self._variables.items()
        context["variables"] = {name: os.environ.get(name) for name, _ in sorted(changed)}
        # A file goes before its directory, which would take it for a new one.
        beneath = [path for it in (*arguments, *keywords.values()) for path in _beneath(it)]
        recent = [Path(it) for it, (_, kind) in self._files.passed.items() if kind == "file"]
        offers = self._files.offer([*self._literals, *recent[-_RECENT_FILES:], *beneath], {})[2]
        arguments, keywords, passed = self._files.offer(arguments, keywords)
        context["files"] = offers + passed
        return arguments, keywords, context

    def _patch(self, place: str) -> object:
        space, name, _ = wrap_patches.watch.first[place]
        value, kind = space.get(name, self), "value"
        if _is_mock(value) and callable(value) and getattr(value, "_mock_wraps", None) is None:
            mock = self._mocks[place] = value
            if type(mock.side_effect) in _FINITE:
                kind, value = "each", list(copy.copy(mock.side_effect))
            elif mock.side_effect is None:
                kind, value = "always", None if place in _NO_RESULT else mock.return_value
        advice = "give a mock a `return_value`, or a list as `side_effect`, of plain data"
        codec = self._codec.but(refer=lambda _: _refuse(place.replace(":", "."), advice))
        return codec.encode([place, kind, value])

    def overwritten(self, report: Any) -> set[str]:
        """The test's own files that a call has changed or removed."""
        names = [it[0] for it in report.get("files", ())] + report["removed"]
        paths = {self._files.passed[it][0] for it in names} - self._files.brought
        with wrap_patches.Aside():
            return {it for it in paths if os.path.isfile(it) and os.path.getsize(it)}

    def leave(self, report: Any, value: object, spared: set[str]) -> None:
        """The `report` may be hostile. The `spared` files stay as they are."""
        passed = self._files.passed
        for place, arguments, keywords in self._codec.decode(report["mocked"]):
            with suppress(StopIteration):
                self._mocks[place](*arguments, **keywords)
        with wrap_patches.Aside():
            self._streams.write(report.get("printed", {}))
            for path in {passed[it][0] for it in report["removed"]} - spared:
                Path(path).unlink(missing_ok=True)
            for name in report["directories"]:
                os.makedirs(passed[name][0], exist_ok=True)
                passed[name] = passed[name][0], "directory"
            files = [it for it in report.get("files", ()) if passed[it[0]][0] not in spared]
            self._files.take({"files": files, "value": value})


def _literals(test: CodeType) -> Iterator[str]:
    return (it for it in wrap_frames.literals(test) if "." in it or it.startswith("/tmp/"))


def _beneath(value: object) -> list[Path]:
    """What is at or beneath a path in scratch space, files first."""
    if not issubclass(type(value), str | Path) or not os.path.exists(text := str(value)):
        return []
    if text in (".", "/tmp") or not wrap_frames.is_writable(text) or not os.access(text, os.W_OK):
        return []
    if os.path.realpath(text).startswith(("/dev", "/proc", "/results")):
        return []
    return sorted([Path(text), *Path(text).rglob("*")], key=Path.is_dir)


def _is_mock(value: object) -> bool:
    return type(value).__module__ == "unittest.mock"


def _refuse(what: str, advice: str) -> NoReturn:
    raise ProblemError(f"its test replaces {what} by what cannot reach the program; {advice}")
