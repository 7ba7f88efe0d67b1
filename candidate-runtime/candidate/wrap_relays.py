"""Collects the warnings and the log records for which the evaluator listens.

`wrap_listeners` is the other end.
"""

from __future__ import annotations

import functools
import warnings

import wrap_errors
import wrap_operations as operations
from wrap_context import relayed

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from logging import Handler, LogRecord
    from typing import Any

_showwarning = warnings.showwarning
# By name: the evaluator's level and how often it has set that again, whether it propagates, and
# whether it has handlers.
_loggers: dict[str, list[Any]] = {}


def relay_warnings(is_on: bool) -> None:
    warnings.showwarning = _relay_warning if is_on else _showwarning


def _relay_warning(
    message: Any, category: Any, filename: str, lineno: int, *_: Any, **__: Any
) -> None:
    classes = wrap_errors.ancestry(category, operations.shared, operations.number)
    relayed.append(["warning", classes, str(message), filename == operations.entrypoint, lineno])


def relay_logging(disabled: int, loggers: dict[str, list[Any]]) -> None:
    """A logger that is as it was keeps what the program has done to it."""
    import logging

    logging.disable(disabled)
    for name in _loggers.keys() | loggers.keys():
        default = [[0 if name else logging.WARNING, 0], True, False]
        before, now = _loggers.get(name, default), loggers.get(name, default)
        logger = logging.getLogger(name)
        if now[:2] != before[:2]:
            logger.setLevel(now[0][0])
            logger.propagate = now[1]
        (logger.addHandler if now[2] else logger.removeHandler)(_handler(name))
    _loggers.clear()
    _loggers.update(loggers)


@functools.cache
def _handler(name: str) -> Handler:
    import logging

    class Relay(logging.Handler):
        def emit(self, record: LogRecord) -> None:
            try:
                # It fills in the record's message, and the text of its exception.
                self.format(record)
            except Exception:
                return self.handleError(record)
            fields = {key: it for key, it in vars(record).items() if _is_plain(it)}
            is_own = record.pathname == operations.entrypoint
            relayed.append(["record", name, record.message, is_own, _without_times(fields)])

    return Relay()


def _is_plain(value: Any) -> bool:
    if type(value) is int or isinstance(value, float):
        return bool(abs(value) < 1 << 63)
    return type(value) in (bool, str)


def _without_times(fields: dict[str, object]) -> dict[str, object]:
    """A replay must give the same reply."""
    varying = ("created", "msecs", "relativeCreated", "asctime", "thread", "threadName", "process")
    return {key: it for key, it in fields.items() if key not in varying}
