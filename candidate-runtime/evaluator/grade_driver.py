"""Grades one sample, in a new jail. The fork server has imported this, and has seen no problem.

Standard input has a line of settings, and then the problem. The result goes to `grade.json`.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import grade_calls
import grade_programs
import grade_tests
from grade_link import Case, Link, ProblemError, clip, end_if_hosts

# Expected values may be of any length. The broker bounds the sample's.
if hasattr(sys, "set_int_max_str_digits"):
    sys.set_int_max_str_digits(0)


def main() -> None:
    settings, link = json.loads(sys.stdin.buffer.readline()), Link()
    try:
        result = _grade(link, settings, json.loads(sys.stdin.buffer.read()))
    except ProblemError as error:
        result = {"error": clip(str(error))}
    except Exception as error:
        end_if_hosts(error)
        sys.excepthook(type(error), error, error.__traceback__)
        result = {"error": clip(f"it cannot be graded: {type(error).__name__}: {error}")}
    # The supervisor reads no result of an evaluator that has made no call.
    if not link.was_used:
        sys.exit(result["error"])
    with open("/results/grade.json", "wb", buffering=0) as file:
        file.write(json.dumps(result, separators=(",", ":")).encode())
    sys.stdout.flush()
    # Taking the interpreter apart would cost more than most tests do.
    os._exit(0)


def _grade(link: Link, settings: dict[str, Any], problem: dict[str, Any]) -> dict[str, Any]:
    seconds, judge = settings["time_limit"], grade_programs.Judge(link, settings)
    package = grade_programs.Package(judge)
    match settings["shape"]:
        case "check":
            cases = grade_tests.check(link, problem, seconds)
        case "asserts":
            cases = grade_tests.asserts(link, problem, seconds, settings["stop_early"])
        case "reference":
            cases = grade_calls.reference(link, problem, seconds)
        case "calls":
            cases = grade_calls.expected(link, problem, seconds, settings["compare"])
        case "stdin":
            cases = grade_programs.listed(judge, problem)
        case "package":
            cases = package.cases(problem["data"])
        case _:
            # The supervisor reads the reply as it passes.
            link.call("execute", problem, seconds)
            cases = iter([Case("run")])
    result = _count(cases, settings)
    if problem.get("is_scored") and settings["shape"] == "package" and not settings["stop_early"]:
        result["points"] = package.points
        if most := problem["max_points"]:
            result["score"] = max(0.0, min(1.0, package.points / most))
    return result


def _count(cases: Iterator[Case], settings: dict[str, Any]) -> dict[str, Any]:
    passed, credit, slowest = 0, 0.0, 0.0
    first: Case | None = None
    for case in cases:
        passed += case.passed
        credit += case.share if case.passed or case.share < 1 else 0
        slowest = max(slowest, case.seconds)
        if not case.passed:
            first = first or case
            if settings["stop_early"] or case.verdict == "build_error":
                break
    result: dict[str, Any] = {
        "verdict": first.verdict if first else "accepted",
        "score": 0.0 if first and settings["stop_early"] else credit / settings["cases"],
        "cases_passed": passed,
    }
    if first:
        result["failure"] = {"case": first.name, "detail": first.detail, **first.notes}
    # Without a time, equal results are stored once, and replay alike.
    if settings["is_timed"]:
        result["slowest_seconds"] = slowest
    return result
