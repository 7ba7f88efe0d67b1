"""Runs a test as a script, and sees to it that what it defines is run and counts."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import CodeType, CoroutineType, FunctionType, ModuleType
from typing import Any

from grade_link import TEST_MODULES, ProblemError

# What `unittest` has caught, and the classes that it has run.
_errors: list[BaseException] = []
_started: set[type] = set()
# The grader's own `__main__` must outlive its place in `sys.modules`.
_replaced: list[object] = []


def main_module(builtins: dict[str, Any], text: str) -> dict[str, Any]:
    """The names of a new `__main__`, which is where `unittest.main()` looks for tests."""
    if not _replaced and "unittest" in text:
        _watch_unittest()
    _replaced.append(sys.modules.get("__main__"))
    module = ModuleType("__main__")
    sys.modules.update(dict.fromkeys(TEST_MODULES, module))
    vars(module)["__builtins__"] = builtins
    return vars(module)


def execute(code: CodeType, names: dict[str, Any]) -> None:
    """Raises the first failure, even if a runner has caught it."""
    _errors.clear()
    try:
        exec(code, names)
    except SystemExit as error:
        # The sample cannot raise this.
        if error.code and not _errors:
            raise
    _raise_caught()


def run_remaining(names: dict[str, Any], before: dict[str, Any], text: str) -> None:
    """Runs the tests that were defined since `before` and left for a runner to find."""
    # A comment or a message that names a test does not call it.
    text = re.sub(r"""#.*|"[^"\n{]*"|'[^'\n{]*'""", "", text)
    for name, value in list(names.items()):
        if value is before.get(name) or not isinstance(value, type | FunctionType):
            continue
        if value.__module__ not in TEST_MODULES:
            continue
        if is_test_case(value):
            if value not in _started and not (isinstance(value, type) and value.__subclasses__()):
                unittest = sys.modules["unittest"]
                unittest.defaultTestLoader.loadTestsFromTestCase(value).run(unittest.TestResult())
                _raise_caught()
        elif re.search(rf"(?<!def )(?<!class )\b{re.escape(name)}\b", text):
            continue  # The test calls it itself.
        elif isinstance(value, type) and name.startswith("Test"):
            for method in (it for it in dir(value) if it.startswith("test")):
                if any(hasattr(value, it) for it in ("setup", "setup_method", "setup_class")):
                    raise ProblemError(f"its test never runs `{name}`, which needs pytest")
                _call(method, getattr(value(), method))
        elif isinstance(value, FunctionType) and re.match(r"test(_|\d|$)|check$", name):
            _call(name, value)


def is_test_case(value: object) -> bool:
    unittest = sys.modules.get("unittest")
    return bool(unittest and isinstance(value, type) and issubclass(value, unittest.TestCase))


def _call(name: str, test: Callable[..., object]) -> None:
    import inspect

    try:
        inspect.signature(test).bind()
    except TypeError:
        raise ProblemError(f"its test never calls `{name}`, which needs arguments") from None
    if isinstance(result := test(), CoroutineType):
        import asyncio

        asyncio.run(result)


def _raise_caught() -> None:
    if _errors:
        raise next((it for it in _errors if isinstance(it, ProblemError)), _errors[0])


def _watch_unittest() -> None:
    from unittest import TestResult

    def watch(name: str, note: Callable[..., None]) -> None:
        original = getattr(TestResult, name)

        def method(self: TestResult, *arguments: Any) -> None:
            note(*arguments)
            original(self, *arguments)

        setattr(TestResult, name, method)

    watch("startTest", lambda test: _started.add(type(test)))
    for name in ("addError", "addFailure", "addSubTest"):
        watch(name, lambda *given: _errors.extend(given[-1][1:2] if given[-1] else ()))
