"""The functions and random generators that the evaluator has handed to the program."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import wrap_adapter as adapter
import wrap_changes
import wrap_errors
import wrap_lacks
import wrap_settings
from wrap_codec import Seen

_stubs: dict[int, object] = {}
_classes = wrap_errors.Classes(adapter.codec.shared)


def of(reference: Any) -> object:
    """A reference is a number, a kind, and for a generator the methods that draw."""
    number, kind, methods = reference
    if number not in _stubs:
        stub = _stubs[number] = _Callback() if kind == "callback" else _generator(kind, methods)
        vars(stub)["_handed"] = [number]
    return _stubs[number]


def _call(stub: Any, method: str, args: object, kwargs: object) -> Any:
    codec = adapter.codec.but(seen=Seen())
    message = {"callback": [*stub._handed, method, codec.encode((args, kwargs))]}
    answer = adapter.call_back(message)
    wrap_changes.apply(codec, answer.get("changes", ()))
    if "raised" not in answer:
        return codec.decode(answer["value"])
    text = _Message("raised by the evaluator's function")
    error = _classes.instance(answer["raised"], [text], text)
    vars(error)["_callback_token"] = answer["token"]
    if wrap_settings.home and __import__("wrap_handlers").examines(error, sys._getframe()):
        wrap_lacks.lack("message")
    raise error


class _Message(str):
    """It takes the place of an exception's message. The program may print it, but not test it."""

    def __str__(self) -> str:
        return self

    __hash__ = str.__hash__


def _examining(name: str) -> Any:
    def method(self: str, /, *args: object, **kwargs: object) -> object:
        if wrap_lacks.is_programs(sys._getframe(1)):
            wrap_lacks.lack("message")
        return getattr(str, name)(self, *args, **kwargs)

    return method


for _name in "__contains__ __eq__ __ne__ startswith endswith find lower upper casefold".split():
    setattr(_Message, _name, _examining(_name))


class _Callback:
    _parlatory_stub = True
    _handed: list[int]
    __name__ = "callback"

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return _call(self, "", args, kwargs)

    def __getattr__(self, name: str) -> NoReturn:
        # Only the evaluator knows whether the real function has it.
        if not name.startswith("_"):
            probe, probed = [*self._handed, name], wrap_settings.due.setdefault("probed", [])
            probed += [] if probe in probed else [probe]
        raise _NoAttribute("attribute", f"the evaluator's function has no attribute {name!r} here")

    def __deepcopy__(self, _: object) -> _Callback:
        return self

    def __reduce__(self) -> NoReturn:
        raise adapter.Unsupported("process", "a callback works only in the process that got it")


class _NoAttribute(adapter.Unsupported, AttributeError):
    pass


def _no_state(*_: object, **__: object) -> NoReturn:
    raise adapter.Unsupported("state", "the state of the evaluator's generator cannot be reached")


def _draw(name: str) -> Any:
    return lambda self, /, *args, **kwargs: _call(self, name, args, kwargs)


def _shuffle(self: Any, items: Any, *args: object, **kwargs: object) -> None:
    """A list's items need not be data, so it is their places that are shuffled."""
    if type(items) is not list:
        _call(self, "shuffle", (items, *args), kwargs)
        return
    places = list(range(len(items)))
    _call(self, "shuffle", (places, *args), kwargs)
    items[:] = [items[at] for at in places]


def _generator(kind: str, methods: list[str]) -> object:
    """It is a real one by its class, since libraries check that."""
    members: dict[str, object] = {name: _draw(name) for name in methods}
    members |= dict.fromkeys(("__reduce__", "__reduce_ex__", "__getstate__"), _no_state)
    members["_parlatory_stub"] = True
    if kind == "Random":
        import random

        members |= dict.fromkeys(("seed", "getstate", "setstate"), _no_state)
        return random.Random.__new__(type(kind, (random.Random,), members))
    import numpy as np

    stub_class = type(kind, (getattr(np.random, kind),), {**members, "shuffle": _shuffle})
    stub = stub_class(np.random.MT19937(0))
    for name in ("seed", "get_state", "set_state") if kind == "RandomState" else ():
        setattr(stub_class, name, _no_state)
    for name in ("bit_generator", "_bit_generator"):
        setattr(stub_class, name, property(_no_state))
    return stub
