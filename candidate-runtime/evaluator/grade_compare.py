"""The named ways of comparing output, and equality of plain values."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from grade_link import ProblemError

# Python's own parsers also take `nan`, `inf` and `1_0`.
_NUMBER = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_SPACE = re.compile(rb"\s+")

Same = Callable[[bytes, bytes], bool]


def is_equal(got: Any, wanted: Any) -> bool:
    """`==`, except that NaN is right where NaN is wanted."""
    if (got == wanted) is True:
        return True
    match wanted:
        case float():
            return isinstance(got, float) and bool(got == wanted or got != got and wanted != wanted)
        case list() | tuple() if type(got) is type(wanted):
            return len(got) == len(wanted) and all(map(is_equal, got, wanted))
        case dict() if isinstance(got, dict) and got.keys() == wanted.keys():
            return all(is_equal(got[key], item) for key, item in wanted.items())
    # numpy's scalars give a truth value of their own.
    return (
        type(got).__module__ == "numpy" and getattr(got, "shape", 0) == () and bool(got == wanted)
    )


def as_json(value: Any) -> Any:
    """JSON, in which expected values are written, has no tuples and only text for keys."""
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        plain = {str(key) if type(key) is int else key: as_json(it) for key, it in value.items()}
        return plain if len(plain) == len(value) else value
    return value.tolist() if type(value).__module__ == "numpy" else value


def output(name: str, flags: Sequence[str] = ()) -> Same:
    """A function of the output and the expected output."""
    return _kattis(flags) if name == "kattis" else _NAMED[name]


def _all(same: Same, got: list[bytes], wanted: list[bytes]) -> bool:
    return len(got) == len(wanted) and (got == wanted or all(map(same, got, wanted)))


def _lines(text: bytes) -> list[bytes]:
    return [line.strip() for line in text.strip().split(b"\n")]


def _by_tokens(same: Same) -> Same:
    """Line by line, and token by token."""

    def same_line(got: bytes, wanted: bytes) -> bool:
        return got == wanted or _all(same, got.split(), wanted.split())

    return lambda got, wanted: _all(same_line, _lines(got), _lines(wanted))


def _same_decimal(got: bytes, wanted: bytes) -> bool:
    try:
        is_numeric = _NUMBER.fullmatch(got) and _NUMBER.fullmatch(wanted)
        return bool(is_numeric) and Decimal(got.decode()) == Decimal(wanted.decode())
    except InvalidOperation:
        return False


def _within(absolute: float, relative: float, integers: bool = False) -> Same:
    """Unless `integers` says so, an expected integer gets no tolerance."""

    def same(got: bytes, wanted: bytes) -> bool:
        if got == wanted:
            return True
        if not (_NUMBER.fullmatch(got) and _NUMBER.fullmatch(wanted)):
            return False
        is_exact = not integers and got.lstrip(b"+-").isdigit() and wanted.lstrip(b"+-").isdigit()
        if is_exact or math.isinf(float(wanted)):
            return _same_decimal(got, wanted)
        return abs(float(got) - float(wanted)) <= max(absolute, relative * abs(float(wanted)))

    return same


def _kattis(flags: Sequence[str]) -> Same:
    switches, tolerances, words = set(), {}, iter(flags)
    for flag in words:
        if flag in ("case_sensitive", "space_change_sensitive"):
            switches.add(flag)
        elif kind := re.fullmatch("float_(absolute_|relative_|)tolerance", flag):
            if not _NUMBER.fullmatch((number := next(words, "")).encode()):
                raise ProblemError(f"its validator flag {flag} needs a number")
            tolerances[kind[1]] = float(number)
        else:
            raise ProblemError(f"the default validator has no flag {flag!r}")
    both = tolerances.get("", 0)
    within = _within(tolerances.get("absolute_", both), tolerances.get("relative_", both), True)

    def same(got: bytes, wanted: bytes) -> bool:
        if "case_sensitive" not in switches:
            got, wanted = got.lower(), wanted.lower()
        if "space_change_sensitive" in switches and _spaces(got) != _spaces(wanted):
            return False
        return _all(within if tolerances else bytes.__eq__, got.split(), wanted.split())

    return same


def _spaces(text: bytes) -> tuple[bool, list[bytes]]:
    return text[:1].isspace(), _SPACE.findall(text)


_NAMED: dict[str, Same] = {
    "exact": lambda got, wanted: got.rstrip(b"\n") == wanted.rstrip(b"\n"),
    "lines": lambda got, wanted: _lines(got) == _lines(wanted),
    "livecodebench": _by_tokens(_same_decimal),
    "apps": lambda got, wanted: _all(_within(1e-8, 1e-5), got.split(), wanted.split()),
    "codecontests": lambda got, wanted: _all(
        _within(1e-5, 0), got.lower().split(), wanted.lower().split()
    ),
}
