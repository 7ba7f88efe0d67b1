"""Stops the evaluator from running text or unpickling bytes that the program has returned.

It knows them by their content, so it catches a plain mistake and no more. The text is not moved to
the program's jail: a program could then compute the evaluator's own expression by repeating it.
"""

from __future__ import annotations

import math
import sys
from contextlib import suppress
from types import CodeType

import wrap_notes as notes

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Collection

_MAX_KEPT, _MAX_BYTES, _MIN_LENGTH = 10_000, 64 << 20, 6
_ARITHMETIC = frozenset(
    """abs all any bool complex divmod enumerate float int len list max min pow range reversed round
    sorted sum tuple zip math np numpy array mean where clip""".split()
    + [it for it in dir(math) if it[0] != "_"]
)

# Oldest first.
_kept: dict[str | bytes, None] = {}
_size = 0


def keep(value: str | bytes) -> None:
    global _size
    if len(value) >= _MIN_LENGTH and value not in _kept:
        _kept[value] = None
        _size += len(value)
        while len(_kept) > _MAX_KEPT or _size > _MAX_BYTES:
            forget(next(iter(_kept)))


def forget(value: str | bytes) -> None:
    global _size
    if _kept.pop(value, 0) is None:
        _size -= len(value)


def has_any() -> bool:
    return bool(_kept)


def check_text(text: str | bytes, code: CodeType, given: Collection[str]) -> None:
    """A formula may run. `given` are the names that the evaluator has provided for it."""
    numpy = sys.modules.get("numpy")
    others = _names(code) - _ARITHMETIC - set(given)
    if all(numpy and type(vars(numpy).get(it)) is numpy.ufunc for it in others):
        return
    text = (text if isinstance(text, str) else text.decode(errors="replace")).strip()
    for it in list(_kept):
        it = (it if isinstance(it, str) else it.decode(errors="replace")).strip()
        if min(len(it), len(text)) >= _MIN_LENGTH and (it in text or text in it):
            why = "the evaluator runs text that the program returned, and it is more than a formula"
            notes.fail("stop", f"{why}; parse it, as ast.literal_eval does. {notes.ONE_JAIL}")


def holds_pickle() -> bool:
    """Whether any of the bytes are a pickle that names something to call."""
    for data in [it for it in _kept if isinstance(it, bytes)]:
        with suppress(ValueError):
            for opcode, _, _ in __import__("pickletools").genops(data):
                if opcode.name in ("GLOBAL", "STACK_GLOBAL", "INST"):
                    return True
    return False


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(it) for it in code.co_consts if type(it) is CodeType))
