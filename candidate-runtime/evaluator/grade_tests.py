"""Problems whose tests are Python code: HumanEval's `check`, and lists of assert statements."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Callable, Iterator
from itertools import accumulate
from types import CodeType
from typing import Any

import grade_collect
from grade_held import Held
from grade_link import Case, Link, ProblemError, clip, end_if_hosts
from grade_names import Names, described, told
from grade_objects import Remote
from grade_remote import Sample, failure
from grade_usage import FILE, PROMPT_FILE

_PROSE = re.compile(
    r"""#.*|("{3}|'{3})(?s:\\.|[^\\])*?\1|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
)
# Most tests pass literals and compare the result at once. They pay for neither of these.
_MAY_HOLD = re.compile(
    r"(?<![=!<>])(?<!METADATA )=(?!=)|\b(for|as|lambda|import \*|def (?!check\b))\b"
    r"|\bis (?!(not )?(None|True|False)\b)"
)
_MAY_SET_UP = re.compile(
    r"\b(environ|setattr|builtins)\b[.(]|std(in|out|err)\b|patch|seed\(|\w\.\w+ *=(?!=)"
)
_FILE_CALL = re.compile(
    r"\b(open|Path)[.(]|\.(save\w*|load\w*|dump|to_\w+|read_\w+|(to|from)file|\w*memmap|genfromtxt)\("
)
_IMPORT = re.compile(r"(?m)(?:^|[;:])[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))")
# Any other module may read or write a file. These do so only by the calls above.
_NO_FILES = frozenset(
    "__future__ abc array bisect cmath collections copy dataclasses datetime decimal enum fractions"
    " functools hashlib heapq io itertools json math numbers numpy operator pytest queue random"
    " re solution sortedcontainers statistics string sys time typing unittest".split()
)
# What stays in the sample's process, or in the test's.
_OUT_OF_REACH = re.compile(
    r"\b(assertWarns\w*|assert(No)?Logs|pytest\.warns|catch_warnings(?=\(record)|random\.set_?state"
    r"|tracemalloc\.start|inspect\.getsource|chmod|os\.symlink|symlink_to|get[mc]time)(?=\()"
    r"|\bos\.utime(?=\((?![\w.]+(, *None)?\)))|\bst_([mc]time|mode)\b|\bsys\.argv(?= *=[^=])"
    r"""|\bpatch[.\w]*\(\s*(f?["'](__main__|\{__name__|solution|sys\.(argv|modules))|__name__|sys\.modules)"""
)
# Given what a sample has returned or written, these would run its code beside the test.
_RUNS_CODE = re.compile(
    r"(?<![\w.])(eval|exec)(?=\()|\b(\w*pickle|dill|joblib|torch|marshal)\.(loads?|Unpickler)\b"
    r"|\b(read_pickle|shelve\.open|allow_pickle *= *True)\b|\bfrom (\w*pickle|dill|joblib) import\b"
)
_SURPRISE = "the program changed an input from which the test computes what it expects"
_OTHER_SEED = "the program got another seed than the test's, since the test may draw from that too"


def check(link: Link, problem: dict[str, Any], seconds: float) -> Iterator[Case]:
    """The whole test is one case, as in human-eval."""
    sample = Sample(link, seconds, problem["test"], described(problem), told(problem))
    return _confirmed(lambda: _check(sample, problem, seconds), sample, True)


def asserts(
    link: Link, problem: dict[str, Any], seconds: float, stop_early: bool
) -> Iterator[Case]:
    """Each snippet is a case, with a time limit of its own."""
    setup = "\n".join([*(problem.get("test_imports") or []), problem.get("test_setup_code") or ""])
    parts = [setup, *(problem.get("test_list") or problem["assert_case"])]
    sample = Sample(link, seconds, "\n".join(parts), described(problem), told(problem))
    # Each keeps the line numbers that it has in the whole text.
    starts = accumulate((it.count("\n") + 1 for it in parts), initial=0)
    tests = [(it, _compile("\n" * start + it)) for it, start in zip(parts, starts, strict=False)]
    return _confirmed(lambda: _asserts(sample, problem, seconds, tests), sample, stop_early)


def _confirmed(run: Callable[[], Iterator[Case]], sample: Sample, stops: bool) -> Iterator[Case]:
    """A sample that has changed an input unasked must also pass where the test keeps its own."""
    cases = []
    for case in run():
        cases.append(case)
        if not case.passed and (stops or case.verdict == "build_error"):
            break
    if sample.has_surprised and any(it.passed for it in cases):
        sample.hides_surprises = True
        if sample.context:
            sample.context.restore()
        for at, again in zip(range(len(cases)), run(), strict=False):
            if cases[at].passed and not again.passed:
                again.detail += f"; {_SURPRISE}"
                cases[at] = again
    return iter(cases)


def _load(sample: Sample, name: str, seconds: float, tests: list[CodeType], more: str = "") -> Case:
    """`more` is other text that may make an argument."""
    code = _PROSE.sub("", sample.text)
    uses_files = _may_use_files(code, more)
    sample.seconds, sets_up = seconds, uses_files or _MAY_SET_UP.search(code)
    case = sample.load(name)
    if sets_up or _MAY_HOLD.search(code) or re.search(r"(?m)^\w+ *=", more):
        sample.held = Held(sample.codec)
    if sets_up:
        from grade_context import Context

        sample.context = Context(sample, tests, uses_files)
    return case


def _may_use_files(code: str, prompt: str) -> bool:
    # A test may use a standard module without importing it.
    modules = set(re.findall(r"(?<![\w.])([a-z]\w*)\.", code)) & sys.stdlib_module_names
    for owner, names in _IMPORT.findall(f"{code}\n{prompt}"):
        modules.update(re.findall(r"(?:^|,) *(\w+)", owner or names))
    return bool(modules - _NO_FILES or _FILE_CALL.search(code))


def _check(sample: Sample, problem: dict[str, Any], seconds: float) -> Iterator[Case]:
    text, entry, prompt = sample.text, problem["entry_point"], problem.get("prompt") or ""
    test = _compile(text)
    names = grade_collect.main_module(Names(sample, problem), prompt + text)
    # Helpers come from the trusted prompt, so that the sample cannot redefine them.
    names["__name__"] = "prompt"
    exec(_prompt(prompt, entry), names)
    classes = (it for it in names.values() if isinstance(it, type) and it.__module__ == "prompt")
    sample.prompt_classes = {it.__name__: it for it in classes}
    names |= {"__name__": "__main__", _root(entry): sample.named(_root(entry))}
    # A test without `check` makes its assertions at the top level.
    last = compile(f"if 'check' in globals(): check({entry})", "<check>", "exec")
    case = _load(sample, "test", seconds, [test], prompt)
    if case.passed:
        case = _run("test", sample, names, test, last, whole=f"{text}\ncheck")
    if entry == "check" and not case.passed and not sample.calls:
        case.detail += "; the test's `check` replaces the function of that name, as in human-eval"
    _require_calls(sample, case.passed)
    yield case


def _asserts(
    sample: Sample, problem: dict[str, Any], seconds: float, parts: list[tuple[str, CodeType]]
) -> Iterator[Case]:
    ((_, prepare), *tests), text = parts, sample.text
    names: dict[str, Any] = {}
    ready = None
    for number, (snippet, test) in enumerate(tests, 1):
        if ready is None or ready.passed and sample.fault:
            names = grade_collect.main_module(Names(sample, problem), text)
            names |= {name: sample.named(name) for name in _entry_points(problem, text)}
            ready = _load(sample, str(number), seconds, [code for _, code in parts])
            if ready.passed:
                ready = _run(str(number), sample, names, prepare)
        sample.seconds = seconds
        # What the sample has returned before can reach this snippet only through a variable.
        used = (names[it] for it in re.findall(r"\w+", snippet) if it in names)
        sample.has_answered = sample.calls > 0 and any(type(it) is not Remote for it in used)
        before, case = dict(names), ready
        if ready.passed:
            case = _run(str(number), sample, names, test, whole=text)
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
        return [_root(entry)]
    if reference := problem.get("code"):
        return re.findall(r"^def\s+(\w+)", reference, re.MULTILINE)
    called = re.findall(r"(?<![\w.])(?!(?:assert|not|in|and|or|if)\b)([^\W\d]\w*)\s*\(", text)
    return called[:1] if all(name in vars(builtins) for name in called) else []


def _root(entry: str) -> str:
    """The sample's name in an entry point such as `Solution().twoSum`."""
    return re.split(r"[.(]", entry)[0]


def _compile(text: str) -> CodeType:
    for pattern, why in [
        (_OUT_OF_REACH, "cannot reach the program's process"),
        (_RUNS_CODE, "could let a program forge its verdict; use ast.literal_eval or JSON"),
    ]:
        for found in pattern.finditer(text):
            if not any(it.start() < found.start() < it.end() for it in _PROSE.finditer(text)):
                raise ProblemError(f"its test uses `{found[0]}`, which {why}")
    try:
        return compile(text, FILE, "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError, TypeError) as error:
        raise ProblemError(f"its test is not Python: {error}") from None


def _prompt(text: str, entry: str) -> CodeType:
    """As much of it as is Python. It may end within the function that is asked for."""
    start = f"def {entry}" if entry == _root(entry) else f"class {_root(entry)}"
    for part in (text, text.rpartition(start)[0]):
        try:
            return compile(part, PROMPT_FILE, "exec", dont_inherit=True)
        except SyntaxError:
            continue
    return compile("", PROMPT_FILE, "exec")


def _run(
    name: str, sample: Sample, names: dict[str, Any], *parts: CodeType, whole: str = ""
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
        sample.is_busy = True
        case = failure(name, sample.fault or error)
        case.notes, sample.is_busy = sample.notes(), False
        if case.verdict == "wrong_answer" and sample.context and sample.context.has_other_seed:
            case.detail += f"; {_OTHER_SEED}"
        trace, lines = error.__traceback__, sample.text.split("\n")
        while trace:
            if trace.tb_frame.f_code.co_filename == FILE and 0 < trace.tb_lineno <= len(lines):
                case.notes["test"] = clip(lines[trace.tb_lineno - 1].strip())
            trace = trace.tb_next
        return case
    return Case(name)


def _require_calls(sample: Sample, passed: bool) -> None:
    if passed and not sample.calls:
        raise ProblemError("its test never calls the program; it needs `check(candidate)`")
