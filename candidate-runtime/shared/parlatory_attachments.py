"""Bytes in a JSON value, which cross between the jails raw and are base64 to everyone else.

A form is a dict whose `data` is base64 text. `attach` makes one that holds the bytes themselves,
until something other than `content` or `dumps` looks at them.
"""

from __future__ import annotations

import sys
from _thread import _local
from binascii import b2a_base64

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

__all__ = ["attach", "content"]

_REFERENCE = "$attachment"
_MAX_ATTACHMENTS = 1024
# Less than this is not worth an entry of its own in the transcript.
_MIN_BYTES = 1 << 10
# glibc adapts to no larger block.
_MAX_REUSED_BYTES = 31 << 20

# Has `attachments` while this thread is in `collect`.
_writing = _local()
_reused_bytes = 0


class _Raw:
    """No JSON library can write this, so one that reads a dict's memory fails and loses nothing."""

    __slots__ = ("__weakref__", "content", "is_finite", "spares")

    def __init__(self, content: Any, spare: Any = None, is_finite: bool = False) -> None:
        self.is_finite = is_finite
        # A spare is a copy that was made in advance, for whoever first wants one.
        self.content, self.spares = content, [] if spare is None else [spare]

    def read(self, copy: Callable[[Any], Any]) -> Any:
        """The worker replaces a view of its buffer before it reuses that, whoever is reading."""
        try:
            return copy(self.spares.pop())
        except IndexError:
            pass
        while True:
            copied = copy(content := self.content)
            if self.content is content:
                return copied


def _with_text(name: str) -> Any:
    method = getattr(dict, name)

    def call(*args: Any) -> Any:
        for form in args:
            if isinstance(form, _Attached):
                form._encode()
        return method(*args)

    return call


class _Attached(dict):  # type: ignore[type-arg]
    __slots__ = ()

    def _encode(self) -> None:
        if type(raw := dict.get(self, "data")) is _Raw:
            self["data"] = raw.read(_text)

    def __getitem__(self, key: object) -> Any:
        if key == "data":
            self._encode()
        return dict.__getitem__(self, key)

    def get(self, key: object, default: object = None, /) -> Any:
        return self[key] if key in self else default

    def items(self) -> Any:
        found, raw = getattr(_writing, "attachments", None), dict.get(self, "data")
        if found is None or type(raw) is not _Raw or len(found) == _MAX_ATTACHMENTS:
            self._encode()
            return dict.items(self)
        found.append(raw.content)
        return {**dict(dict.items(self)), "data": {_REFERENCE: len(found) - 1}}.items()

    def __iter__(self) -> Iterator[Any]:
        # Having this makes `dict(form)` and `{**form}` ask for each value.
        return dict.__iter__(self)

    def __reduce_ex__(self, _: object) -> Any:
        return dict, (dict(self),)

    values, copy, pop = map(_with_text, ("values", "copy", "pop"))
    popitem, setdefault, __repr__ = map(_with_text, ("popitem", "setdefault", "__repr__"))
    __eq__, __ne__, __or__, __ror__ = map(_with_text, ("__eq__", "__ne__", "__or__", "__ror__"))


def attach(data: bytes | memoryview, **members: object) -> dict[str, Any]:
    """The form `{**members, "encoding": "base64", "data": ...}` of `data`."""
    if len(data) < _MIN_BYTES:
        return {**members, "encoding": "base64", "data": _text(data)}
    _reuse_memory(len(data))
    raw, worker = _Raw(data), sys.modules.get("worker_buffer")
    if type(data) is not bytes:
        raw.content = memoryview(data)
        is_flat = raw.content.format == "B" and raw.content.ndim == 1
        if not (is_flat and worker and worker.buffer.stage(raw)):
            raw.content = bytes(data)
    return _Attached(members, encoding="base64", data=raw)


def lend(data: memoryview, **members: object) -> dict[str, Any]:
    """The same without a copy, if `data` cannot change before the form is sent."""
    if len(data) < _MIN_BYTES:
        return attach(bytes(data), **members)
    _reuse_memory(len(data))
    return _Attached(members, encoding="base64", data=_Raw(data))


def content(form: object) -> bytes:
    """The bytes of a form. It may come from a hostile candidate: any fault raises ValueError."""
    return read(form, bytes)  # type: ignore[no-any-return]


def read(form: object, copy: Callable[[Any], Any]) -> Any:
    """What `copy` makes of those bytes. It may keep them, unless they are bytes or a memoryview."""
    if not isinstance(form, dict) or form.get("encoding") != "base64":
        raise ValueError('bytes need data and the encoding "base64"')
    data = dict.get(form, "data")
    if type(data) is _Raw:
        return data.read(copy)
    if not isinstance(data, str):
        raise ValueError("data must be base64 text")
    from base64 import b64decode

    return copy(b64decode(data, validate=True))


def has_finite_doubles(form: Any) -> bool:
    """Whether the broker has already found that."""
    return type(data := dict.get(form, "data")) is _Raw and data.is_finite


def dumps(encode: Callable[[Any], str], value: object) -> tuple[str, list[bytes | memoryview]]:
    """The text that a JSON encoder makes of `value`, and the attachments that it refers to."""
    found: list[bytes | memoryview] = []
    text = collect(encode, value, found)
    if not found or text.count(f'"{_REFERENCE}"') == len(found):
        return text, found
    # The value uses that word itself.
    return collect(encode, value, None), []


def collect(encode: Callable[[Any], str], value: object, found: list[Any] | None) -> str:
    """Encodes `value`, and adds its attachments to `found`. Without that list they are base64."""
    # A signal handler may make a call in the middle of another.
    outer = getattr(_writing, "attachments", None)
    _writing.attachments = found
    try:
        return encode(value)
    finally:
        _writing.attachments = outer


def object_hook(
    attachments: list[Any], hold: Callable[[object], object] = id, placed: list[Any] | None = None
) -> Callable[[dict[str, Any]], object]:
    """For a JSON decoder, to put `attachments` where the text refers to them.

    `hold` is shown each object that has one as its `content`. `placed` has what the worker knows
    of each besides: a spare copy, and whether it holds finite doubles.
    """
    _reuse_memory(sum(map(len, attachments)))

    def hook(members: dict[str, Any]) -> object:
        if _REFERENCE in members:
            index = members[_REFERENCE]
            hold(raw := _Raw(attachments[index], *placed[index] if placed else ()))
            return raw
        return _Attached(members) if type(members.get("data")) is _Raw else members

    return hook


def _text(data: bytes | memoryview) -> str:
    return b2a_base64(data, newline=False).decode("ascii")


def _reuse_memory(size: int) -> None:
    """Faulting pages in costs ten times as much as copying them, so keep the freed ones.

    glibc keeps twice the largest block that was freed. This one is never touched.
    """
    global _reused_bytes
    if (wanted := min(4 * size, _MAX_REUSED_BYTES)) > _reused_bytes:
        _reused_bytes = len(bytes(min(2 * wanted, _MAX_REUSED_BYTES)))
