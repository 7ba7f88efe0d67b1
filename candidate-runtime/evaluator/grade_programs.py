"""Problems for programs that read standard input. Each case gets a new jail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import grade_compare
import parlatory_process
from grade_link import Case, Link, clip, verdict_of
from parlatory_process import Execution

MAX_OUTPUT_BYTES = 32 << 20


class Judge:
    def __init__(self, link: Link, settings: dict[str, Any]) -> None:
        self.link, self.settings = link, settings

    def case(self, name: str, given: bytes, wanted: bytes, flags: Sequence[str] = ()) -> Case:
        settings = self.settings
        room = settings["output_bytes"] or 2 * len(wanted) + (8 << 20)
        options = {
            "timeout_seconds": settings["time_limit"],
            "max_output_bytes": min(room, MAX_OUTPUT_BYTES),
            "return_files": [],
            "text": False,
        }
        # Most problems have no checker, and `subprocess` would make every fork slower.
        if settings["interactor"]:
            from grade_checkers import interact

            process = parlatory_process.Process(self.link.call, (), None, **options)
            case = interact(name, process, settings, given, wanted, flags)
            return _with_notes(case, input=given)
        stdin = given.decode() if given.isascii() else given
        done = parlatory_process.execute(self.link.call, stdin, (), None, **options)
        case = ending(name, done)
        if case.passed and settings["checker"]:
            from grade_checkers import check

            check(case, settings["checker"], given, done.stdout, wanted, flags)
        elif case.passed and not grade_compare.output(settings["compare"], flags)(
            done.stdout, wanted
        ):
            case.verdict = "wrong_answer"
        return _with_notes(case, input=given, expected=wanted, got=done.stdout)


def ending(name: str, done: Execution) -> Case:
    """The case as far as the end of its process decides it."""
    case = Case(name, seconds=max(done.wall_seconds, done.cpu_seconds))
    if done.returncode == 0:
        return case
    case.verdict = verdict_of(done.status)
    if case.verdict == "runtime_error":
        last = done.stderr.strip().rpartition(b"\n")[2]
        how = f"status {done.returncode}" if done.returncode > 0 else f"signal {-done.returncode}"
        case.detail = f"it ended with {how}: {clip(last)}".removesuffix(": ")
        if last == b"MemoryError" or b"java.lang.OutOfMemoryError" in done.stderr[:200]:
            case.verdict = "memory_limit"
        # Python prints no traceback for a file that it cannot compile.
        elif done.stderr.startswith(b'  File "/program/') and b"Error: " in last:
            case.verdict = "build_error"
    return case


def _with_notes(case: Case, **notes: bytes) -> Case:
    if not case.passed:
        case.notes = {name: clip(text) for name, text in notes.items()}
    return case


def listed(judge: Judge, problem: dict[str, Any]) -> Iterator[Case]:
    if problem.get("inputs"):
        pairs = list(zip(problem["inputs"], problem["outputs"], strict=True))
    else:
        pairs = [(it["input"], it["output"]) for it in problem["test_cases"]]
    for number, (given, wanted) in enumerate(pairs, 1):
        yield judge.case(str(number), _bytes(given), _bytes(wanted))


def _bytes(text: object) -> bytes:
    """APPS gives some texts as lists of lines."""
    if isinstance(text, list):
        text = "".join(f"{line}\n" for line in text)
    return ("" if text is None else str(text)).encode(errors="surrogatepass")


class Package:
    """Walks the groups of a problem package, and adds up their points."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._failed: set[str] = set()
        self.points = 0.0

    def cases(self, top: dict[str, Any]) -> Iterator[Case]:
        scores: list[float] = []
        yield from self._group(top, scores)
        [self.points] = scores

    def _group(self, group: dict[str, Any], into: list[float]) -> Iterator[Case]:
        scores: list[float] = []
        is_barred = bool(self._failed.intersection(group["requires"]))
        if is_barred:
            self._failed.add(group["name"])
        for item in [] if is_barred else group["items"]:
            if "items" in item:
                yield from self._group(item, scores)
                passed = item["name"] not in self._failed
            else:
                given, wanted = (_read(item[part]) for part in ("input", "answer"))
                case = self._judge.case(item["name"], given, wanted, item["flags"])
                points = group["accept_score"] * case.share if case.points is None else case.points
                scores.append(points if (passed := case.passed) else group["reject_score"])
                yield case
            if not passed:
                self._failed.add(group["name"])
                if group["stops"]:
                    break
        aggregate = _AGGREGATES[group["aggregate"]]
        into.append(aggregate(scores) if scores else 0.0)


_AGGREGATES: dict[str, Any] = {
    "sum": sum,
    "min": min,
    "max": max,
    "avg": lambda scores: sum(scores) / len(scores),
}


def _read(path: str | None) -> bytes:
    if path is None:
        return b""
    with open(path, "rb") as file:
        return file.read()
