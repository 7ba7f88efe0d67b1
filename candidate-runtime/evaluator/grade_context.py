"""Gives a call what its test has set up: streams, seeds, variables, mocks and files.

What cannot be given is an error of the problem. Only a test that may set something up imports this.
"""

from __future__ import annotations

import builtins
import copy
import os
import sys
import zlib
from contextlib import suppress
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import grade_draws
import grade_files
import wrap_notes
import wrap_patches
import wrap_seeds
from grade_link import ProblemError
from wrap_streams import Streams, identity

if TYPE_CHECKING:
    from grade_remote import Sample

# How each generator gives and takes its state, and takes a seed.
_STATES = {
    "random": ("getstate", "setstate", "seed"),
    "numpy.random": ("get_state", "set_state", "seed"),
    "torch": ("get_rng_state", "set_rng_state", "manual_seed"),
}
# Nothing uses what these return, so their mocks need no `return_value`.
_NO_RESULT = ("builtins:print", "time:sleep", "sys:exit")
_FINITE: tuple[type, ...] = (type(iter([])), type(iter(())))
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

    def __init__(self, sample: Sample, tests: list[CodeType], uses_files: bool) -> None:
        self._sample, self._codec = sample, sample.codec.but(seen=None)
        session: Any = SimpleNamespace(codec=SimpleNamespace(encode=lambda value: value))
        self._streams = Streams(session)
        self._files = grade_files.SharedFiles(sample.told)
        self._uses_files = uses_files
        # Whether a seed has been replaced by another.
        self.has_other_seed = False
        self._variables = _VARIABLES
        self._mocks: dict[str, Any] = {}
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
            raise ProblemError(_refusal("a standard stream", "use io.StringIO"))
        context["streams"] = {
            name: self._codec.encode(it) for name, it in streams.items() if name.startswith("std")
        }
        seeds = wrap_seeds.take().items()
        context["generators"] = self._codec.encode([self._generator(*it) for it in seeds])
        before, self._variables = self._variables, dict(os.environ)
        changed = before.items() ^ self._variables.items()
        context["variables"] = {name: os.environ.get(name) for name, _ in sorted(changed)}
        context |= {"uses_files": self._uses_files, "gone": self._files.gone()}
        arguments, keywords, context["files"] = self._files.offer(arguments, keywords)
        return arguments, keywords, context

    def _generator(self, module: str, other_seed: int) -> tuple[str, str, object]:
        get_state, set_state, seed = _STATES[module]
        texts = self._sample.text, self._sample.told, self._sample.names()
        if not grade_draws.may_share(module, *texts):
            self.has_other_seed = True
            return module, seed, other_seed
        state = getattr(sys.modules[module], get_state)()
        if grade_draws.draws(module, *texts):
            # What another test method draws without seeding must not follow from that state.
            getattr(sys.modules[module], seed).__wrapped__(zlib.crc32(ascii(texts[0]).encode()))
        return module, set_state, state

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
        message = _refusal(place.replace(":", "."), advice)
        codec = self._codec.but(refer=lambda it: self._sample.refer(it, message))
        return codec.encode([place, kind, value])

    def overwritten(self, report: Any) -> set[str]:
        """The test's own files that a call has changed or removed."""
        with wrap_patches.Aside():
            return self._files.overwritten(report)

    def written(self, report: Any) -> set[str]:
        with wrap_patches.Aside():
            return self._files.written(report)

    def leave(self, reply: Any, spared: set[str]) -> None:
        """The `reply` may be hostile. The `spared` files stay as they are."""
        for place, arguments, keywords in self._codec.decode(reply["context"]["mocked"]):
            with suppress(StopIteration):
                self._mocks[place](*arguments, **keywords)
        with wrap_patches.Aside():
            self._streams.write(reply["context"].get("printed", {}))
            self._files.take(reply, spared)

    @staticmethod
    def restore() -> None:
        """Undoes what a run of the test has left, so that it can run again."""
        with wrap_patches.Aside():
            grade_files.restore()
            os.environ.clear()
            os.environ.update(_VARIABLES)


def _is_mock(value: object) -> bool:
    return type(value).__module__ == "unittest.mock"


def _refusal(what: str, advice: str) -> str:
    return f"its test replaces {what} by what cannot reach the program; {advice}"
