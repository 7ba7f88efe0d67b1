"""The program's objects, as the evaluator holds them.

An operation is forwarded, or fails as it would natively, or stops the evaluation. It never gives an
answer that the real object might not.
"""

from __future__ import annotations

import sys
import types

from wrap_codec import DATA_CLASSES

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wrap_session import Session

# No other special name is ever looked up in the program. numpy would take its
# `__array_interface__`, for one, as an address in this process.
_DESCRIPTIONS = frozenset(
    f"__{name}__"
    for name in """name qualname version annotations code defaults kwdefaults func self
    members wrapped type_params text_signature isabstractmethod author file""".split()
)
# Libraries look for these in every module, and do as well without.
_BOOKKEEPING = ("__warningregistry__", "__builtins__", "__cached__")
_FORWARDED = """call len iter next reversed enter getitem setitem delitem bool int float index
    complex round neg pos abs invert repr format""".split()
_KINDS = {
    it.__name__: it
    for it in (type, types.FunctionType, types.MethodType, types.GeneratorType, types.ModuleType)
}
_ADVICE = "It must return plain data, or a dataclass or enum of a module that both sides share"


class Remote:
    """An object in the program's jail."""

    __slots__ = ("__number__", "__owners__", "__weakref__")
    __number__: int
    # The numbers of the last few objects through which the evaluator reached it.
    __owners__: tuple[int, ...]
    # Each class that the program describes has a subclass, with these.
    __session__: Session
    __ancestry__: list[Any]

    def __getattr__(self, name: str) -> Any:
        if name == "__dict__":
            members = dict(self.__session__.ask("getattr", self, name))
            return {key: it for key, it in members.items() if not is_special(key)}
        if name == "__bases__" and self.__class__ is type:
            return (_local_base(self, self.__session__.ask("bases", self)) or object,)
        if is_special(name) and name not in _DESCRIPTIONS:
            # Without these, numpy falls back on `__array__`, which is forwarded.
            is_array = name.startswith("__array_") and hasattr(type(self), "__array__")
            if name not in _BOOKKEEPING and not is_array:
                self.__session__.refuse_special(self, name)
            raise AttributeError(f"{name} is not forwarded to the program")
        return self.__session__.ask("getattr", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self.__session__.ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        self.__session__.ask("delattr", self, name)

    def __dir__(self) -> Any:
        return self.__session__.ask("dir", self)

    def __repr__(self) -> str:
        return f"<object {self.__number__} of the program>"

    def __str__(self) -> Any:
        return self.__session__.ask("str", self)

    def __copy__(self) -> Any:
        return self.__session__.ask("copy", self)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__session__.ask("deepcopy", self)

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__session__.reduce(self)

    def __mro_entries__(self, bases: object) -> Any:
        self.__session__.stop("the evaluator subclasses a class of the program, in the other jail")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this when the real type does not match."""
        kind = type(self)
        for module, name in kind.__ancestry__:
            if module == "builtins" and name in _KINDS:
                return _KINDS[name]
        if "__local__" not in vars(kind):
            base = _local_base(self, kind.__ancestry__)
            # It answers `isinstance`, and cannot be made.
            members = {"__new__": None, "__module__": __name__}
            kind.__local__ = base and type(base)(kind.__name__, (base,), members)  # type: ignore[attr-defined]
        return vars(kind)["__local__"] or kind

    @property
    def __signature__(self) -> Any:
        """A default value shows as `...`."""
        inspect = __import__("inspect")
        parameter = inspect.Parameter
        return inspect.Signature(
            [
                parameter(name, kind, default=... if has_default else parameter.empty)
                for name, kind, has_default in self.__session__.ask("signature", self)
            ]
        )


def is_remote(value: object) -> bool:
    return issubclass(type(value), Remote)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def class_for(session: Session, description: dict[str, Any]) -> type[Remote]:
    """It has the special methods that the program says its own class has."""
    name, has, fields = description["name"], description["has"], description["fields"]
    ancestry = [(module, base) for module, base in description["bases"]]
    words = [name, *has, *fields, *(word for entry in ancestry for word in entry)]
    if any(type(word) is not str for word in words):
        raise ValueError("not a description")
    members: dict[str, object] = {
        f"__{op}__": _SPECIAL.get(op) or _unfaithful(op) for op in has if op in _OPERATIONS
    }
    members |= {"__slots__": (), "__session__": session, "__ancestry__": ancestry}
    members["__doc__"] = property(lambda self: session.ask("getattr", self, "__doc__"))
    # Python's own callables compare by identity, although they have the method.
    if any(it in ancestry for it in (("builtins", "method"), ("builtins", "code"))):
        members = {key: it for key, it in members.items() if key not in ("__eq__", "__ne__")}
    elif "eq" in has:
        members["__hash__"] = _unfaithful("hash")
    if fields:
        members["__dataclass_fields__"] = {it: _field(it) for it in fields if not is_special(it)}
    return type(name if name.isidentifier() else "Remote", (Remote,), members)


def _field(name: str) -> object:
    dataclasses = __import__("dataclasses")
    field = dataclasses.field()
    field.name, field._field_type = name, dataclasses._FIELD
    return field


def _local_base(remote: Remote, ancestry: Any) -> Any:
    """The nearest of these classes that the evaluator has imported, beyond the standard library."""
    session = remote.__session__
    found = [getattr(sys.modules.get(it), "__dict__", {}).get(name) for it, name in ancestry]
    classes: list[Any] = [it for it in found if issubclass(type(it), type)]
    if any(base.__name__ in DATA_CLASSES for it in classes for base in it.__mro__):
        why = "the evaluator checks the type of a container that stays in the program's jail"
        session.fault(f"{why}. {_ADVICE}", TypeError)
    ignored = (*sys.stdlib_module_names, "__main__", "evaluation_module", __name__)
    return next((it for it in classes if it.__module__.partition(".")[0] not in ignored), None)


def _forward(op: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: self.__session__.ask(op, self, *args, **kwargs)


def _unfaithful(op: str) -> Callable[..., Any]:
    """To forward it would show the program the other operand, and let it choose the result."""

    def method(self: Remote, *_: object) -> None:
        why = f"the program's own __{op}__ would decide the result for one of its objects"
        self.__session__.fault(f"{why}. {_ADVICE}", TypeError)

    return method


def _exit(self: Remote, *_: object) -> None:
    """The program learns nothing of the evaluator's exception, and cannot swallow it."""
    self.__session__.ask("exit", self)


def _array(self: Remote, dtype: object = None, copy: object = None) -> Any:
    return self.__session__.ask("array", self)


def _instancecheck(self: Remote, value: Any) -> bool:
    if is_remote(value):
        return self.__session__.ask("instancecheck", self, value) is True
    bases = [name for _, name in self.__session__.ask("bases", self)]
    if "tuple" in bases and isinstance(value, tuple) and hasattr(self, "_fields"):
        return bool(getattr(value, "_fields", None) == tuple(self._fields))
    if any(it.__name__ in bases for it in type(value).__mro__):
        why = "the evaluator asks for the class of a value, which arrived as plain data without it"
        self.__session__.stop(f"{why}. Define the class in a module that both sides share")
    return False


def _subclasscheck(self: Remote, other: object) -> bool:
    return is_remote(other) and self.__session__.ask("subclasscheck", self, other) is True


_SPECIAL: dict[str, Callable[..., Any]] = {
    **{op: _forward(op) for op in _FORWARDED},
    "exit": _exit,
    "array": _array,
    "instancecheck": _instancecheck,
    "subclasscheck": _subclasscheck,
}
_OPERATIONS = {*_SPECIAL, *"contains eq ne lt le gt ge await".split()} | {
    side + name
    for side in ("", "r", "i")
    for name in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
}
