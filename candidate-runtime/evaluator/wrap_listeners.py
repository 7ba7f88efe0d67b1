"""Lets the evaluator's logging handlers and its `catch_warnings` hear the program.

`wrap_relays` is the other end. What it sends is hostile. It names no file here, since a warning
quotes its line.
"""

from __future__ import annotations

import sys
from functools import partial

import wrap_notes as notes
import wrap_returned

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wrap_errors import Classes

_STANDARD_FIELDS = {"name": str, "levelno": int, "lineno": int, "funcName": str, "exc_text": str}

# By a logger's name, how often the evaluator has set its level again.
_settings: dict[str, int] = {}


class _Sent(int):
    """A level that has not been set since. To set the same one undoes the program's change."""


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
            if it.level and type(it.level) is not _Sent:
                it.level, _settings[name] = _Sent(it.level), _settings.get(name, -1) + 1
            level = [int(it.level), _settings.get(name, 0)]
            loggers[name] = [level, bool(it.propagate), bool(handlers)]
            is_listening = is_listening or not all(map(_only_logs, handlers))
    return [logging.root.manager.disable, loggers] if is_listening else [0, {}]


def _only_logs(handler: Any) -> bool:
    """The program has a log of its own."""
    is_plain = type(handler) is sys.modules["logging"].StreamHandler and not handler.filters
    return is_plain and handler.stream in (sys.__stdout__, sys.__stderr__)


def action(event: object, errors: Classes) -> Callable[[], object]:
    """What lets the evaluator hear it. A malformed one raises ValueError."""
    match event:
        case ["warning", list(classes), str(text), bool(is_own), int(line)]:
            if isinstance(warning := errors.instance(classes, [text], text), Warning):
                notes.mark("returned")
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
            _note_text(handler)
            handler.handle(record)


def _note_text(handler: Any) -> None:
    """The evaluator does not hold what goes to a log, unless it reads that."""
    is_file = type(handler) is sys.modules["logging"].FileHandler and not handler.filters
    if is_file and "+" not in handler.mode:
        wrap_returned.logged(handler.baseFilename)
    elif not _only_logs(handler):
        notes.mark("returned")
