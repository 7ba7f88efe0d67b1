"""Decides what a name means that a test uses and does not define.

Tests are written to run below the solution, in its module, so they lean on its imports. But a
helper or an expected value that came from the sample could make any result pass.
"""

from __future__ import annotations

import builtins
import keyword
import re
import sys
from importlib import import_module
from typing import Any

from grade_link import ProblemError
from grade_remote import Remote, Sample

_CALLED = re.compile(r"(?<![\w.])([^\W\d]\w*)\s*\(")
_CATCHES = r"(?:except[\w ,(]*|[Rr]aises\w*\()\b"
# No problem asks for these.
_LIBRARY_NAMES = {
    **dict.fromkeys(["Counter", "OrderedDict", "defaultdict", "deque"], "collections"),
    **{"isclose": "math", "deepcopy": "copy", "Fraction": "fractions", "Decimal": "decimal"},
}
# A problem may ask for one of their names, such as `gcd`.
_LIBRARIES = (
    "math collections itertools functools typing heapq bisect copy string datetime statistics"
).split()
_PACKAGES = {
    **{it: it for it in "numpy pandas scipy sympy networkx torch pytest".split()},
    **{"np": "numpy", "pd": "pandas", "nx": "networkx"},
}


class Names(dict[str, Any]):
    """The builtins of a test, whose `text` may use the `problem`'s entry points and more."""

    def __init__(self, sample: Sample, problem: dict[str, Any], text: str) -> None:
        super().__init__(vars(builtins))
        self._sample, self._problem, self._text = sample, problem, text

    def __missing__(self, name: str) -> Any:
        if name in _LIBRARY_NAMES:
            return getattr(import_module(_LIBRARY_NAMES[name]), name)
        is_called = re.search(rf"(?<![\w.]){name}\s*\(", self._text)
        if not is_called and (name in sys.stdlib_module_names or name in _PACKAGES):
            return import_module(_PACKAGES.get(name, name))
        if not self._is_asked_for(name):
            if module := _library_of(name):
                return getattr(module, name)
            raise ProblemError(
                f"its test uses `{name}`, which a sample could define so as to pass; define it in "
                "the test, or show it in the prompt if samples are to define it"
            )
        if is_called and not re.search(rf"{_CATCHES}{name}\b(?!\s*\()", self._text):
            return Remote(self._sample, name, name)
        return self._sample.use(name, "itself")

    def _is_asked_for(self, name: str) -> bool:
        def field(*keys: str) -> str:
            return "\n".join(it for it in map(self._problem.get, keys) if isinstance(it, str))

        if not field("entry_point", "code"):
            return self._stands_alone(name) or not _library_of(name)
        # An object of the test's own could not be passed to the sample, so its classes are used.
        if re.search(rf"\bclass {name}\b", field("code", "canonical_solution")):
            return True
        as_code = rf"`{name}\b|(?<![\w.]){name}\(|\bclass {name}\b|>>>.*(?<![\w.]){name}\b"
        is_shown = re.search(as_code, field("prompt", "text", "description"))
        return bool(is_shown) and not _library_of(name)

    def _stands_alone(self, name: str) -> bool:
        """Whether some line of the tests uses it, and calls nothing else that could be tested."""

        def may_be_tested(other: str) -> bool:
            if other == name or other in self or keyword.iskeyword(other):
                return False
            defined = rf"\b(def|class|import\b.*)\s{other}\b|\b{other}\s*=[^=]"
            return not re.search(defined, self._text) and not _library_of(other)

        lines = re.findall(rf"^.*(?<![\w.]){name}\b.*$", self._text, re.MULTILINE)
        return not all(any(map(may_be_tested, _CALLED.findall(line))) for line in lines)


def _library_of(name: str) -> object:
    for module in map(import_module, _LIBRARIES):
        if name in getattr(module, "__all__", vars(module)):
            return module
    return None
