"""Stands for a function or an object that stays with the sample."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Generator, Iterator
from types import CoroutineType, FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any

from grade_link import TEST_MODULES
from wrap_codec import DATA_CLASSES

if TYPE_CHECKING:
    from grade_remote import Sample

# So many items of an iterator are fetched one by one, and the rest in batches that grow.
_LAZY_ITEMS = 256
# The repr of a regular expression shows no more of it.
_PATTERN_REPR = 200
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor".split()
# The built-in classes that have no name of their own, and how a test asks for each.
_KINDS = {
    "generator": (GeneratorType, "Generator|isgenerator"),
    "coroutine": (CoroutineType, "Coroutine|iscoroutine|asyncio"),
    "function": (FunctionType, "FunctionType|LambdaType|isfunction"),
}
_NEVER = DATA_CLASSES - {"PandasObject"} | {"NDFrame", "Index", "type", "BaseException"}


class Remote:
    """The sample decides how it compares with its other objects, and never with the test's."""

    _sample: Sample
    _target: str | int
    _label: str
    # The class of that name which the prompt defines, or a library's that the test asks about.
    _class: type | None = None
    # The module and the name of its class, as the sample gives them.
    _class_name = ("", "")
    # Whether its class defines `==`, and its hash if so.
    _has_equality, _hash = False, 0
    # Whether it is a list, dict or set that has stayed behind for the sake of its methods.
    _is_container = False

    def __init__(self, sample: Sample, target: str | int, label: str) -> None:
        vars(self).update(_sample=sample, _target=target, _label=label, __name__=label)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So the prompt's own `__eq__` can compare it, attribute by attribute."""
        return self._class or Remote

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        return self._sample.call(self._target, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        # Libraries look for such names to compare, convert or copy an object.
        if name.startswith("__") or name[0] == "_" and f".{name}" not in self._sample.text:
            raise AttributeError(name)
        return self._use("getattr", name)

    def __setattr__(self, name: str, value: object) -> None:
        self._use("setattr", name, value)

    def __instancecheck__(self, value: object) -> bool:
        if known := self._sample.classes.get(id(value)):
            return self.__subclasscheck__(known[1])
        return not self._sample.is_the_tests(value) and self._use("isinstance", value) is True

    def __subclasscheck__(self, kind: object) -> bool:
        return self._use("issubclass", kind) is True

    def __eq__(self, other: object) -> bool:
        if type(other) is not Remote:
            if self._sample.is_busy:
                return NotImplemented
            if self._is_container:
                return self._use("content") == other  # type: ignore[no-any-return]
            text = _full_repr(other, self._class_name)
            return self._use("repr") == text if text else NotImplemented
        if self._sample.is_busy or not (self._has_equality or other._has_equality):
            return self is other
        return self._use("eq", other) is True

    def __hash__(self) -> int:
        return self._hash if self._has_equality else hash(self._target)

    def __contains__(self, item: object) -> bool:
        if type(item) is Remote or "__contains__" in self._sample.asked_for:
            return self._use("contains", item) is True
        return item in iter(self)

    def __bool__(self) -> bool:
        return self._use("bool") is True

    def __iter__(self) -> Iterator[Any]:
        return _items(self._use("iter"))

    def __next__(self) -> Any:
        # This is how an event loop starts it.
        if self._class is CoroutineType:
            raise StopIteration(self._use("await"))
        return next(iter(list.copy(self._use("take", 1))))

    def __await__(self) -> Generator[None, None, Any]:
        yield from ()
        return self._use("await")

    def __exit__(self, kind: type | None, *_: object) -> None:
        """The sample may not swallow an exception, which would skip the test's assertions."""
        bases = (it.__name__ for it in kind.__mro__ if it.__module__ == "builtins") if kind else ()
        self._use("exit", *bases)

    def __str__(self) -> str:
        return repr(self) if self._sample.is_busy else self._use("str")

    def __repr__(self) -> str:
        is_asked = "repr(" in self._sample.text or "!r" in self._sample.text
        is_asked = is_asked and not self._sample.is_busy
        return self._use("repr") if is_asked else f"<{self._label}>"

    def _use(self, how: str, *arguments: object) -> Any:
        if self._sample.is_busy:
            raise TypeError("the sample cannot be asked now")
        return self._sample.use(self._target, how, *arguments)


def library_class(ancestry: Any, test: str) -> type | None:
    """The nearest of these classes that the test has imported, preferring one that it names.

    It is never a class of plain data, which a library would take at its word.
    """
    if (nearest := ancestry[0])[0] == "builtins" and nearest[1] in _KINDS:
        kind, mention = _KINDS[nearest[1]]
        return kind if re.search(mention, test) else None
    if not re.search("(?i)instance", test):
        return None
    found = [getattr(sys.modules.get(it), "__dict__", {}).get(name) for it, name in ancestry]
    classes: list[Any] = [it for it in found if issubclass(type(it), type) and it is not object]
    classes = [it for it in classes if it.__module__ not in TEST_MODULES]
    names = [{base.__name__ for base in it.__mro__[:-1]} for it in classes]
    if not classes or any(it & _NEVER for it in names):
        return None
    words = {*re.findall(r"\w+", test)}
    return next((it for it, its in zip(classes, names, strict=True) if its & words), classes[0])  # type: ignore[no-any-return]


def forward_dataclass_functions(problem: str) -> None:
    """They look at an object's real type, which only the sample has."""

    def forwarding(name: str, function: Any) -> Callable[..., Any]:
        def call(*arguments: object, **keywords: object) -> Any:
            if len(arguments) == 1 and type(value := arguments[0]) is Remote:
                return value._use("dataclasses", name, keywords)
            return function(*arguments, **keywords)

        return call

    if re.search(r"\bdataclasses\b", problem):
        functions = vars(__import__("dataclasses"))
        # The sample's MISSING is not the test's, so every field would seem to have a default.
        fields = [] if "MISSING" in problem else ["fields"]
        for name in ("asdict", "astuple", "is_dataclass", "replace", *fields):
            functions[name] = forwarding(name, functions[name])


def _full_repr(value: object, class_name: tuple[str, str]) -> str | None:
    """If it is a value of that class of the standard library, whose repr leaves nothing out."""
    kind: Any = type(value)
    if (kind.__module__, kind.__name__) != class_name or kind.__eq__ is object.__eq__:
        return None
    if kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
        return None
    text = repr(value)
    if kind is re.Pattern:
        is_partial = len(text) >= _PATTERN_REPR
    else:
        is_partial = bool(re.search(r"<[\w.]+[ >]", text))
    return None if is_partial or "..." in text else text


def _items(iterator: object) -> Iterator[Any]:
    if type(iterator) is not Remote:
        raise TypeError("iter() returned no iterator")
    count = 0
    while items := list.copy(iterator._use("take", 1 if count < _LAZY_ITEMS else count)):
        count += len(items)
        yield from items


def _method(how: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._use(how, *arguments)


def _operator(name: str) -> Callable[..., Any]:
    def operate(self: Remote, other: object) -> Any:
        # An object whose difference from anything is 0 would pass `abs(f(x) - 2.5) < 1e-9`.
        is_fair = type(other) is Remote or f"__{name}__" in self._sample.asked_for
        if is_fair and self._sample.text:
            return self._use("operate", name, other)
        return NotImplemented

    return operate


for _name in "getitem setitem delitem len int float neg abs enter".split():
    setattr(Remote, f"__{_name}__", _method(_name))
for _name in [*_OPERATORS, *(f"r{it}" for it in _OPERATORS), "lt", "le", "gt", "ge"]:
    setattr(Remote, f"__{_name}__", _operator(_name))
