"""Takes the frames that are not the user's out of a traceback."""

from __future__ import annotations

_NOT_THE_USERS = ("/broker-code/", "/helper-code/", "<frozen importlib", "<frozen runpy")


def is_users(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_USERS) and not filename.endswith("/runpy.py")


def prune(error: BaseException) -> BaseException:
    """Changes `error` and its causes in place."""
    errors = [error]
    for it in errors:
        steps, step = [], it.__traceback__
        while step is not None:
            steps += [step] if is_users(step.tb_frame.f_code.co_filename) else []
            step = step.tb_next
        for kept in reversed(steps):
            kept.tb_next, step = step, kept
        it.__traceback__ = step
        for cause in (it.__cause__, it.__context__):
            if cause is not None and all(cause is not other for other in errors):
                errors.append(cause)
    return error
