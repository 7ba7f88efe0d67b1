"""EvalPlus's comparison, and its rules for particular problems, as of its version 0.3.1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from grade_compare import is_equal

_ANY_ORDER = set(
    "similar_elements find_char_long common_in_nested_lists extract_singly larg_nnum "
    "intersection_array find_dissimilar Diff".split()
)
_MATCH_OR_NONE = {"check_str", "text_match_three", "text_starta_endb"}

# JSON has no tuples. For MBPP+'s problems by number: the arguments, and the depths within each,
# at which a list stands for one.
_ALL = range(99)
_TUPLES = [
    (_ALL, [0], "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726"),
    (_ALL, [0], "740 744 809"),
    (_ALL, [1], "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780"),
    (_ALL, [0, 1], "259 278 401 445"),
    (_ALL, _ALL, "580 615 791"),
    ([0], [0], "250 307 405 446 617 720 763 808"),
    ([0], [1], "75 413 444 722 753"),
    ([1], [0], "106 750"),
]
_OTHERS: dict[str, Callable[..., list[Any]]] = {
    "115": lambda items: [[set(it) if isinstance(it, list) and it else {} for it in items]],
    "124": lambda real, other: [float(real), complex(other)],
    "252": lambda number: [complex(number)],
}


class Rule:
    def __init__(self, problem: dict[str, Any]) -> None:
        family, _, number = str(problem.get("task_id", "")).rpartition("/")
        self._family, self._entry = family.lower(), problem["entry_point"]
        self._number = number if self._family == "mbpp" else ""
        self._tuples = [row[:2] for row in _TUPLES if self._number in row[2].split()]
        self._atol = float(problem.get("atol") or 0)

    def arguments(self, given: list[Any]) -> list[Any]:
        if self._number in _OTHERS:
            return _OTHERS[self._number](*given)
        for places, depths in self._tuples:
            return [_tuples(it, depths) if at in places else it for at, it in enumerate(given)]
        return list(given)

    def accepts(self, got: Any, wanted: Any, arguments: Callable[[], Any]) -> bool:
        if self._family == "mbpp" and self._entry in _MATCH_OR_NONE:
            found = [it if isinstance(it, bool) else it is not None for it in (got, wanted)]
            return found[0] == found[1]
        if is_equal(got, wanted) or self._is_also_right(got, wanted, arguments):
            return True
        numbers = wanted if isinstance(wanted, list | tuple) and wanted else [wanted]
        atol = self._atol or 1e-6 * all(isinstance(it, float) for it in numbers)
        return atol > 0 and type(got) is type(wanted) and _is_close(got, wanted, atol)

    def _is_also_right(self, got: Any, wanted: Any, arguments: Callable[[], Any]) -> Any:
        match self._family, self._entry:
            case "humaneval", "find_zero":
                terms = (it * math.pow(got, power) for power, it in enumerate(arguments()[0]))
                return abs(sum(terms)) <= self._atol
            case "mbpp", entry if entry in _ANY_ORDER:
                return set(got) == set(wanted)
            case "mbpp", "sum_div":
                return arguments() == [1] and got == 0
            case "mbpp", "surface_Area":
                edge, height = arguments()
                area = round(edge**2 + 2 * edge * math.sqrt((edge / 2) ** 2 + height**2))
                return abs(got - area) <= self._atol
            case "mbpp", "digit_distance_nums":
                width = max(len(str(it)) for it in arguments())
                digits = (map(int, str(it).zfill(width)) for it in arguments())
                return got == sum(abs(a - b) for a, b in zip(*digits, strict=True))
        return False


def _tuples(value: Any, depths: Any, depth: int = 0) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(item, depths, depth + 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_tuples(item, depths, depth + 1) for item in value]
    return tuple(items) if depth in depths else items


def _is_close(got: Any, wanted: Any, atol: float) -> bool:
    if isinstance(wanted, list | tuple):
        pairs = zip(got, wanted, strict=True)
        return isinstance(got, list | tuple) and all(_is_close(*pair, atol) for pair in pairs)
    return is_equal(got, wanted) or abs(got - wanted) <= atol + 1e-7 * abs(wanted) < math.inf
