"""Lets the evaluator's logging handlers and its `catch_warnings` hear the program.

`wrap_relays` is the other end. What it sends is hostile. It names no file here, since a warning
quotes its line.
"""

from __future__ import annotations

import sys
from functools import partial

import wrap_notes as notes

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wrap_errors import Classes

_STANDARD_FIELDS = {"name": str, "levelno": int, "lineno": int, "funcName": str, "exc_text": str}


def logging_state() -> list[object]:
    """The level that is disabled and the loggers that are set up, if any handler listens."""
    logging: Any = sys.modules["logging"]
    named = {"": logging.root, **logging.root.manager.loggerDict}
    loggers, is_listening = {}, False
    for name, it in named.items():
        if isinstance(it, logging.Logger) and (
            it.level or it.handlers or not name or not it.propagate
        ):
            handlers = [one for one in it.handlers if type(one) is not logging.NullHandler]
            loggers[name] = [it.level, bool(it.propagate), bool(handlers)]
            is_listening = is_listening or not all(map(_only_logs, handlers))
    return [logging.root.manager.disable, loggers] if is_listening else [0, {}]


def _only_logs(handler: Any) -> bool:
    """The program has a log of its own."""
    is_plain = type(handler) is sys.modules["logging"].StreamHandler and not handler.filters
    return is_plain and handler.stream in (sys.__stdout__, sys.__stderr__)


def action(event: object, errors: Classes) -> Callable[[], object]:
    """What lets the evaluator hear it. A malformed one raises ValueError."""
    notes.mark("returned")
    match event:
        case ["warning", list(classes), str(text), bool(is_own), int(line)]:
            if isinstance(warning := errors.instance(classes, [text], text), Warning):
                show = __import__("warnings").showwarning
                return partial(show, warning, errors.of(classes), _file(is_own), line)
        case ["record", str(logger), str(text), bool(is_own), dict(fields)]:
            if "logging" in sys.modules:
                return partial(_handle, logger, _record(text, is_own, fields))
    raise ValueError("not an event")


def _file(is_own: bool) -> str:
    return str(notes.SETTINGS["stand_in"]) if is_own else "<library>"


def _record(text: str, is_own: bool, fields: dict[str, Any]) -> Any:
    logging = sys.modules["logging"]
    name, level = str(fields.get("name")), int.__int__(fields["levelno"])
    record = logging.LogRecord(name, level, _file(is_own), 0, text, (), None)
    for key, value in fields.items():
        is_extra = key[:1] != "_" and not hasattr(record, key) and type(value) not in (list, dict)
        if is_extra or type(value) is _STANDARD_FIELDS.get(key):
            setattr(record, key, value)
    return record


def _handle(logger: str, record: Any) -> None:
    """The program's side has done the propagation."""
    root = sys.modules["logging"].root
    found = root.manager.loggerDict.get(logger) if logger else root
    for handler in [*getattr(found, "handlers", ())]:
        if record.levelno >= handler.level:
            handler.handle(record)
