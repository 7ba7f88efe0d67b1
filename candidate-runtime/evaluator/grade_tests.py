"""Problems whose tests are Python code: HumanEval's `check`, and lists of assert statements."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

import grade_collect
from grade_link import Case, Link, ProblemError, clip, end_if_hosts
from grade_names import Names
from grade_remote import Remote, Sample, failure

_FILE = "<test>"


def check(link: Link, problem: dict[str, Any], seconds: float) -> Iterator[Case]:
    """The whole test is one case, as in human-eval."""
    text, entry = problem["test"], problem["entry_point"]
    test, sample = _compile(text), Sample(link, seconds)
    prompt = problem.get("prompt") or ""
    names = grade_collect.main_module(Names(sample, problem, text), prompt + text)
    # Helpers come from the trusted prompt, so that the sample cannot redefine them.
    names["__name__"] = "prompt"
    exec(_prompt(prompt, entry), names)
    names |= {"__name__": "__main__", entry: Remote(sample, entry, entry)}
    # A test without `check` makes its assertions at the top level.
    last = compile(f"if 'check' in globals(): check({entry})", "<check>", "exec")
    case = sample.load("test")
    if case.passed:
        case = _run("test", sample, names, text, test, last, whole=f"{text}\ncheck")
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
            names = grade_collect.main_module(Names(sample, problem, text), text)
            names |= {name: Remote(sample, name, name) for name in _entry_points(problem, text)}
            sample.seconds = seconds
            ready = sample.load(str(number))
            if ready.passed:
                ready = _run(str(number), sample, names, setup, prepare)
        sample.seconds = seconds
        # What the sample has returned before can reach this snippet only through a variable.
        used = (names[it] for it in re.findall(r"\w+", snippet) if it in names)
        sample.has_answered = sample.calls > 0 and any(type(it) is not Remote for it in used)
        before, case = dict(names), ready
        if ready.passed:
            case = _run(str(number), sample, names, snippet, test, whole=text)
        if not problem.get("test_list"):
            # verl's snippets are separate programs, so `unittest.main()` finds only its own.
            for name in names.keys() - before.keys():
                if grade_collect.is_test_case(names[name]):
                    del names[name]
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


def _run(
    name: str, sample: Sample, names: dict[str, Any], text: str, *parts: CodeType, whole: str = ""
) -> Case:
    """With the `whole` text of the problem's tests, it also runs those that nothing calls."""
    sample.last_call, before = None, dict(names)
    try:
        for part in parts:
            grade_collect.execute(part, names)
        if whole:
            grade_collect.run_remaining(names, before, whole)
        if sample.fault:
            raise sample.fault
    except ProblemError:
        raise
    except BaseException as error:
        end_if_hosts(error)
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
