"""Problems whose tests are Python code: HumanEval's `check`, and lists of assert statements."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from types import CodeType
from typing import Any

from grade_link import Case, Link, ProblemError, clip
from grade_remote import Remote, Sample, failure

_FILE = "<test>"
# Tests build and compare values with these, and leave it to the solution to import them.
_LIBRARY_NAMES = {
    **dict.fromkeys(["Counter", "OrderedDict", "defaultdict", "deque"], "collections"),
    **{"isclose": "math", "deepcopy": "copy", "Fraction": "fractions", "Decimal": "decimal"},
}


class _Names(dict[str, Any]):
    """The builtins of a test. A name that nothing trusted defines is the sample's."""

    def __init__(self, sample: Sample, text: str) -> None:
        super().__init__(vars(builtins))
        self._sample, self._text = sample, text

    def __missing__(self, name: str) -> Any:
        if name in _LIBRARY_NAMES:
            return getattr(import_module(_LIBRARY_NAMES[name]), name)
        if re.search(rf"(?<![\w.]){name}\s*\(", self._text):
            return Remote(self._sample, name, name)
        # Tests rely on a solution's `import math`, but its `math.isclose` could say anything.
        if name in sys.stdlib_module_names:
            return import_module(name)
        if name in ("np", "numpy"):
            return import_module("numpy")
        return self._sample.use(name, "itself")


def check(link: Link, problem: dict[str, Any], seconds: float) -> Iterator[Case]:
    """The whole test is one case, as in human-eval."""
    text, entry = problem["test"], problem["entry_point"]
    test, sample = _compile(text), Sample(link, seconds)
    names = {"__name__": "test", "__builtins__": _Names(sample, text)}
    # Helpers come from the trusted prompt, so that the sample cannot redefine them.
    exec(_prompt(problem.get("prompt") or "", entry), names)
    names[entry] = Remote(sample, entry, entry)
    # A test without `check` makes its assertions at the top level.
    last = compile(f"if 'check' in globals(): check({entry})", "<check>", "exec")
    case = sample.load("test")
    if case.passed:
        case = _run("test", sample, names, text, test, last)
    if entry == "check" and not case.passed and not sample.calls:
        case.detail += "; the test's `check` replaces the function of that name, as in human-eval"
    _require_calls(sample, case.passed)
    yield case


def asserts(link: Link, problem: dict[str, Any], seconds: float) -> Iterator[Case]:
    """Each snippet is a case, with a time limit of its own."""
    snippets = problem.get("test_list") or problem["assert_case"]
    setup = "\n".join([*(problem.get("test_imports") or []), problem.get("test_setup_code") or ""])
    tests, prepare = list(map(_compile, snippets)), _compile(setup)
    text, sample = "\n".join([setup, *snippets]), Sample(link, seconds)
    names: dict[str, Any] = {}
    ready = None
    for number, (snippet, test) in enumerate(zip(snippets, tests, strict=True), 1):
        if ready is None or ready.passed and sample.fault:
            names = {"__name__": "__main__", "__builtins__": _Names(sample, text)}
            names |= {name: Remote(sample, name, name) for name in _entry_points(problem, text)}
            sample.seconds = seconds
            ready = sample.load(str(number))
            if ready.passed:
                ready = _run(str(number), sample, names, setup, prepare)
        sample.seconds = seconds
        case = _run(str(number), sample, names, snippet, test) if ready.passed else ready
        if number == len(tests):
            _require_calls(sample, case.passed)
        yield case


def _entry_points(problem: dict[str, Any], text: str) -> list[str]:
    """The names that are the sample's even if they are builtins, as a function `sum` is."""
    if entry := problem.get("entry_point"):
        return [entry]
    if reference := problem.get("code"):
        return re.findall(r"^def\s+(\w+)", reference, re.MULTILINE)
    called = re.findall(r"(?<![\w.])(?!(?:assert|not|in|and|or|if)\b)([^\W\d]\w*)\s*\(", text)
    return called[:1] if all(name in vars(builtins) for name in called) else []


def _compile(text: str) -> CodeType:
    try:
        return compile(text, _FILE, "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError, TypeError) as error:
        raise ProblemError(f"its test is not Python: {error}") from None


def _prompt(text: str, entry: str) -> CodeType:
    """As much of it as is Python. It may end within the function that is asked for."""
    for part in (text, text.rpartition(f"def {entry}")[0]):
        try:
            return compile(part, "<prompt>", "exec", dont_inherit=True)
        except SyntaxError:
            continue
    return compile("", "<prompt>", "exec")


def _run(name: str, sample: Sample, names: dict[str, Any], text: str, *parts: CodeType) -> Case:
    sample.last_call = None
    try:
        for part in parts:
            exec(part, names)
        if sample.fault:
            raise sample.fault
    except ProblemError:
        raise
    except BaseException as error:
        # A test may end with `sys.exit(0)` or `unittest.main()`. The sample cannot raise this.
        if isinstance(error, SystemExit) and not error.code and not sample.fault:
            return Case(name)
        if isinstance(error, ImportError) and not hasattr(error, "in_sample"):
            raise ProblemError(f"its test cannot be run here: {error}; see --python") from None
        case = failure(name, sample.fault or error)
        case.notes = sample.notes()
        trace, lines = error.__traceback__, text.split("\n")
        while trace:
            if trace.tb_frame.f_code.co_filename == _FILE and 0 < trace.tb_lineno <= len(lines):
                case.notes["test"] = clip(lines[trace.tb_lineno - 1].strip())
            trace = trace.tb_next
        return case
    return Case(name)


def _require_calls(sample: Sample, passed: bool) -> None:
    if passed and not sample.calls:
        raise ProblemError("its test never calls the program; it needs `check(candidate)`")
