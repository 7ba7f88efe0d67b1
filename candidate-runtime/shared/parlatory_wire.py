"""JSON as the proxy and the worker write and read it.

Python takes half a microsecond to print or parse a float. So a long list of numbers goes as an
attachment, and comes out as the list that JSON would have given. docs/protocol.md has the form.
"""

from __future__ import annotations

import _struct
import json
import sys
from itertools import chain

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_REFERENCE = "$attachment"
_MAX_ATTACHMENTS = 1024
# A frame, less more than any envelope. A packed list counts as the longest text that it could be.
_ROOM = (64 << 20) - (16 << 10)
# The code of each type in `struct`, and the longest text of such a number with its comma.
_TYPES = {"float64": ("d", 25), "int32": ("i", 12), "int64": ("q", 21)}
# Fewer are not worth an entry of their own in the transcript.
_MIN_FLOATS, _MIN_INTEGERS = 128, 512
_MAX_DIMENSIONS = 8
# Searching is slower than printing. It gives up this deep, after this many containers with nothing
# to pack, and in one container after this many items in a row.
_MAX_DEPTH, _MAX_MISSES, _MAX_ITEMS_MISSED = 8, 256, 8
_SCALARS = frozenset((str, int, float, bool, type(None)))
_SEQUENCES = frozenset((list, tuple))
_CONTAINERS = _SEQUENCES | {dict}

# Taken before a candidate is imported, so that its patches to the `json` module miss them.
_make_encoder = json.encoder.c_make_encoder  # type: ignore[attr-defined]
_quote = json.encoder.encode_basestring_ascii
_Decoder = json.JSONDecoder
_scan = _Decoder().scan_once  # type: ignore[attr-defined]
_refuse = json.JSONEncoder().default


def encode(value: object, default: Callable[[Any], object] = _refuse) -> str:
    """Compact and strict, and with no list packed."""
    return "".join(
        _make_encoder({}, default, _quote, None, ":", ",", False, False, False)(value, 0)
    )


def dumps(value: object, default: Callable[[Any], object] = _refuse) -> tuple[str, list[Any]]:
    """The text of `value`, and the attachments that it refers to."""
    if _SCALARS.issuperset(map(type, value.values() if type(value) is dict else [value])):
        return encode(value, default), []
    # Whoever has not imported it has no bytes to attach.
    helper, packer = sys.modules.get("parlatory_attachments"), _Packer()
    found, packed = packer.attachments, packer.search(value, 0)

    def write(it: object) -> str:
        return encode(it, lambda other: packer.search(default(other), 0))

    text = helper.collect(write, packed, found) if helper else write(packed)
    if not found:
        return text, found
    # The value may use that word itself.
    if text.count(f'"{_REFERENCE}"') == len(found):
        if not packer.growth or len(text) + sum(map(len, found)) + packer.growth <= _ROOM:
            return text, found
    if helper:
        return helper.dumps(lambda it: encode(it, default), value)  # type: ignore[no-any-return]
    return encode(value, default), []


class _Packer:
    def __init__(self) -> None:
        self.attachments: list[Any] = []
        # How much longer than its attachments the text of the packed lists could be.
        self.growth = self.misses = 0

    def search(self, value: Any, depth: int) -> Any:
        """`value` itself, or a copy that has references in place of lists."""
        kind = type(value)
        if kind not in _CONTAINERS or depth == _MAX_DEPTH or self.misses >= _MAX_MISSES:
            return value
        if kind is not dict and (reference := self._pack(value)):
            self.misses = 0
            return reference
        self.misses += 1
        if kind is dict and _CONTAINERS.isdisjoint(map(type, value.values())):
            return value
        copy, missed = None, 0
        for key, item in list(value.items()) if kind is dict else enumerate(value):
            if type(item) in _CONTAINERS and (new := self.search(item, depth + 1)) is not item:
                copy = copy or (value.copy() if kind is dict else list(value))
                copy[key], missed = new, 0
            # A dict's members are often unlike each other.
            elif (missed := missed + 1) == (_MAX_MISSES if kind is dict else _MAX_ITEMS_MISSED):
                break
        return copy or value

    def _pack(self, value: Any) -> dict[str, list[object]] | None:
        shape: list[int] = []
        first, count, lists = value, 1, 0
        while type(first) in _SEQUENCES and first and len(shape) < _MAX_DIMENSIONS:
            shape.append(len(first))
            first, count, lists = first[0], count * len(first), lists + count
        is_float = issubclass(type(first), float)
        if not (is_float or type(first) is int) or len(self.attachments) == _MAX_ATTACHMENTS:
            return None
        if count < (_MIN_FLOATS if is_float else _MIN_INTEGERS):
            return None
        names = ("float64",) if is_float else ("int32", "int64")
        if count * _TYPES[names[0]][1] + self.growth > _ROOM:
            return None
        for length in shape[1:]:
            if not _SEQUENCES.issuperset(map(type, value)) or set(map(len, value)) != {length}:
                return None
            value = list(chain.from_iterable(value))
        kinds = set(map(type, value))
        if not (all(issubclass(it, float) for it in kinds) if is_float else kinds == {int}):
            return None
        for name in names:
            code, width = _TYPES[name]
            try:
                data = _struct.Struct(f"{count}{code}").pack(*value)
            except _struct.error:  # type: ignore[attr-defined,unused-ignore]
                continue
            # NaN and infinity have such a top byte, and it is for JSON to refuse them.
            if is_float and (0x7F in (top := data[7::8]) or 0xFF in top):
                return None
            self.attachments.append(data)
            self.growth += count * width + 2 * lists - len(data)
            return {_REFERENCE: [len(self.attachments) - 1, name, *shape]}
        return None


def loads(text: str, start: int = 0, hook: Callable[[dict[str, Any]], object] | None = None) -> Any:
    """The value that begins at `start`, in a text that the broker has checked."""
    try:
        return (_Decoder(object_hook=hook).scan_once if hook else _scan)(text, start)[0]  # type: ignore[attr-defined]
    except ValueError as error:
        # The limit on digits has no class of its own, and a signal handler's error must get out.
        if "integer string conversion" not in str(error):
            raise
    return _Decoder(object_hook=hook, parse_int=_parse_int).raw_decode(text, start)[0]


def object_hook(attachments: list[Any], *options: Any) -> Callable[[dict[str, Any]], object]:
    """Puts attachments where a text refers to them. Whoever cannot use bytes raw gets base64."""
    helper = sys.modules.get("parlatory_attachments")
    others = helper.object_hook(attachments, *options) if helper else None

    def hook(members: dict[str, Any]) -> object:
        reference = members.get(_REFERENCE)
        if type(reference) is list:
            index, name, *shape = reference
            return memoryview(attachments[index]).cast(_TYPES[name][0], shape).tolist()  # type: ignore[call-overload]
        if others or reference is None:
            return others(members) if others else members
        from binascii import b2a_base64

        return b2a_base64(attachments[reference], newline=False).decode()

    return hook


def _parse_int(digits: str) -> int:
    """`int`, without the interpreter's limit on digits, which is never below 640."""
    if len(digits) <= 640:
        return int(digits)
    if digits[0] == "-":
        return -_parse_int(digits[1:])
    half = len(digits) // 2
    scale: int = 10**half
    return _parse_int(digits[:-half]) * scale + _parse_int(digits[-half:])
