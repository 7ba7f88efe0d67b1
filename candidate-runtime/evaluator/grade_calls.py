"""Problems that call one function on many inputs, with expected values or a reference."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import grade_evalplus
from grade_compare import as_json, is_equal
from grade_link import Case, Fault, Link, ProblemError, show
from grade_remote import Sample, failure

# So many inputs go in one call, if the reference takes less than this for them together.
_BATCH_INPUTS, _BATCH_SECONDS = 200, 0.02
# EvalPlus allows each input four times the reference's time, and a problem about a minute.
_FACTOR, _PROBLEM_SECONDS = 4, 60.0


@dataclass
class _Input:
    name: str
    form: object
    expected: object
    accepts: Callable[[Any], bool]
    seconds: float
    reference_seconds: float = 0.0


class _Caller:
    def __init__(self, link: Link, name: str, method: bool, seconds: float, budget: float) -> None:
        self.sample = Sample(link, seconds)
        self._request = {"op": "map", "name": name, "method": method}
        self._load_seconds, self._budget = seconds, budget
        self._loaded: Case | None = None

    def cases(self, inputs: Iterable[_Input]) -> Iterator[Case]:
        batch: list[_Input] = []
        seconds = 0.0
        for item in inputs:
            seconds += item.reference_seconds
            if len(batch) == _BATCH_INPUTS or batch and seconds > _BATCH_SECONDS:
                yield from self._run(batch)
                batch, seconds = [], item.reference_seconds
            batch.append(item)
        yield from self._run(batch)

    def _run(self, batch: list[_Input]) -> Iterator[Case]:
        """A batch that keeps to one input's limit shows that each did. If not, they go singly."""
        sample = self.sample
        if self._budget < 0:
            yield from (Case(it.name, "time_limit", "it used the problem's time") for it in batch)
            return
        if self._loaded is None or self._loaded.passed and sample.fault:
            sample.seconds = self._load_seconds
            self._loaded = sample.load(batch[0].name)
        if not self._loaded.passed:
            yield from (Case(it.name, self._loaded.verdict, self._loaded.detail) for it in batch)
            return
        limit = sample.seconds = min(it.seconds for it in batch)
        try:
            replies = sample.ask({**self._request, "inputs": [it.form for it in batch]})
            if not isinstance(replies, list) or len(replies) != len(batch):
                raise sample.refuse()
        except Fault as fault:
            if len(batch) > 1:
                for item in batch:
                    yield from self._run([item])
                return
            self._budget -= limit if fault.verdict == "time_limit" else 0
            yield self._with_input(failure(batch[0].name, fault), batch[0])
            return
        self._budget += _FACTOR * sum(it.reference_seconds for it in batch) - limit + sample.seconds
        yield from map(self._judge, batch, replies)

    def _judge(self, item: _Input, reply: object) -> Case:
        try:
            got = self.sample.unpack(reply)
        except (Fault, Exception) as error:
            return self._with_input(failure(item.name, error), item)
        try:
            if item.accepts(got):
                return Case(item.name)
        except (Fault, Exception):
            pass  # The value is of a type that cannot even be compared.
        notes = {"expected": show(item.expected), "got": show(got)}
        return self._with_input(Case(item.name, "wrong_answer", notes=notes), item)

    def _with_input(self, case: Case, item: _Input) -> Case:
        case.notes = {"input": show(self.sample.codec.decode(item.form))[1:-1], **case.notes}
        return case


def expected(link: Link, problem: dict[str, Any], seconds: float, compare: str) -> Iterator[Case]:
    """`inputs`, `outputs` and `fn_name`. A text holds JSON, and a list is already decoded."""
    caller = _Caller(link, problem["fn_name"], True, seconds, float("inf"))
    inputs, outputs = problem["inputs"], problem["outputs"]
    # verl prints a string without its quotes. Only then may the output `12` stand for "12".
    is_unquoted = any(isinstance(it, str) and not _is_json(it) for it in outputs)

    def read(number: int, given: Any, output: Any) -> _Input:
        wanted, text = output, None
        if isinstance(given, str):
            try:
                given = [json.loads(line) for line in given.split("\n") if line.strip()]
            except ValueError as error:
                raise ProblemError(f"input {number} is not a JSON value a line: {error}") from None
            text = output.rstrip("\n") if isinstance(output, str) else None
            try:
                wanted = output if text is None else json.loads(text)
            except ValueError:
                wanted = text
        elif not isinstance(given, list):
            raise ProblemError(f"input {number} is neither text nor a list of arguments")
        elif compare == "apps":
            given = list(map(_with_integer_keys, given))

        def accepts(got: Any) -> bool:
            plain = as_json(got)
            if is_equal(plain, wanted) or is_unquoted and type(got) is str and got == text:
                return True
            return compare == "apps" and is_equal([plain], wanted)

        return _Input(str(number), caller.sample.codec.encode(given), wanted, accepts, seconds)

    return caller.cases(map(read, range(1, len(inputs) + 1), inputs, outputs))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _with_integer_keys(value: Any) -> Any:
    if isinstance(value, dict) and all(key.removeprefix("-").isdecimal() for key in value):
        return {int(key): item for key, item in value.items()}
    return value


def reference(link: Link, problem: dict[str, Any], seconds: float) -> Iterator[Case]:
    """EvalPlus's inputs. The reference runs here, on its own copy of each."""
    entry = problem["entry_point"]
    caller = _Caller(link, entry, False, max(seconds, 3), _PROBLEM_SECONDS)
    codec = caller.sample.codec
    names: dict[str, Any] = {"__name__": "reference"}
    exec((problem.get("prompt") or "") + problem["canonical_solution"], names)
    rule = grade_evalplus.Rule(problem)

    def read(name: str, given: list[Any]) -> _Input:
        arguments = rule.arguments(given)
        form, began = codec.encode(arguments), time.process_time()
        try:
            wanted = names[entry](*arguments)
        except Exception as error:
            raise ProblemError(f"its reference fails on input {name}: {error!r}") from None
        # The sample's time includes sending its result.
        if isinstance(wanted, Sized) and len(wanted) > 1000:
            json.dumps(codec.encode(wanted), default=repr)
        took = time.process_time() - began

        def accepts(got: Any) -> bool:
            return rule.accepts(got, wanted, lambda: codec.decode(form))

        return _Input(name, form, wanted, accepts, max(seconds, _FACTOR * took), took)

    return caller.cases(
        read(f"{part} {number}", given)
        for part in ("base", "plus")
        for number, given in enumerate(problem.get(f"{part}_input") or [], 1)
    )
