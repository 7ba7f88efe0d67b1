"""Checks JSON against the TypedDicts in which the providers' SDKs declare their requests.

Unlike pydantic, it refuses unknown keys, checks an `Iterable` at once, and resolves only the types
that a value reaches.
"""

import functools
import types
import typing
from collections.abc import Iterable
from typing import get_args, get_origin

from typing_extensions import Required, get_type_hints, is_typeddict


@functools.cache
def fields(kind):
    return get_type_hints(kind, include_extras=True)


def problem(value, kind, path="body"):
    """What makes `value` no `kind`, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, typing.Annotated):
        return problem(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        found = []
        for member in arguments:
            if not (why := problem(value, member, path)):
                return None
            found.append(why)
        return max(found, key=lambda why: len(why.split(":")[0]))
    if is_typeddict(kind) and isinstance(value, dict):
        known = fields(kind)
        for key, member in known.items():
            if get_origin(member) is Required and key not in value:
                return f"{path}: {key} is missing"
        if unknown := value.keys() - known.keys():
            return f"{path}: {unknown} is unknown"
        parts = [(item, known[key], f"{path}.{key}") for key, item in value.items()]
    elif origin is dict and isinstance(value, dict):
        parts = [(item, arguments[1], f"{path}.{key}") for key, item in value.items()]
    elif origin not in (dict, None) and is_list(origin) and isinstance(value, list):
        parts = [(item, arguments[0], f"{path}[{index}]") for index, item in enumerate(value)]
    else:
        return None if is_scalar(value, kind) else f"{path}: {value!r:.80} is no {kind!r:.80}"
    return next(filter(None, (problem(*part) for part in parts)), None)


def is_list(origin):
    return isinstance(origin, type) and issubclass(origin, Iterable)


def is_scalar(value, kind):
    if get_origin(kind) is typing.Literal:
        return any(value == one and type(value) is type(one) for one in get_args(kind))
    return kind in (object, type(value)) or (kind, type(value)) == (float, int)


def check(value, kind):
    assert not (why := problem(value, kind)), why
