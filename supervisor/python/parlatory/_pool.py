"""`Pool`: many requests to one resident child, from threads or from asyncio."""

from __future__ import annotations

import asyncio
import json
import os
import tempfile
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from ._child import Child
from ._command import Command, Options, StrPath, _plain
from ._records import Grade, Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class _Request(Generic[T]):
    method: str
    params: object
    read: Callable[[Any], T]

    def text(self) -> str:
        # A lone surrogate in a model's output is replaced when this is encoded.
        return json.dumps(self.params, ensure_ascii=False, allow_nan=False)


def _grade(
    code: str,
    problem: Mapping[str, Any] | StrPath,
    language: str | None = None,
    *,
    compare: str | None = None,
    time_limit: float | None = None,
    memory_mib: int | None = None,
    stop_early: bool = False,
    form: Literal["completion", "solution", "response"] = "completion",
) -> _Request[Grade]:
    """Grades code against a problem: a dict in any shape, its JSON, or the path of a package.

    A failure of the host or of the problem's own code raises `Error`, and is never a verdict.
    """
    if isinstance(problem, Mapping):
        source = {"problem": json.dumps(dict(problem), default=_plain)}
    elif isinstance(problem, str) and problem.lstrip().startswith("{"):
        source = {"problem": problem}
    else:
        source = {"package": os.path.abspath(problem)}
    limits = {"time_limit": time_limit, "memory_mib": memory_mib, "stop_early": stop_early}
    params = {"code": code, "language": language, "form": form, "compare": compare}
    return _Request("grade", {**params, **limits, **source}, Grade.read)


def _run(
    task: StrPath,
    program: StrPath | None = None,
    *,
    smoke: bool = False,
    qualify: bool = False,
    out: StrPath | None = None,
) -> _Request[Run]:
    """Scores a program on a task's search plane, as `parlatory.run` does."""
    command = Command("run", {})
    command.flags(smoke=smoke, qualify=qualify, out=out and os.path.abspath(out))
    paths = [os.path.abspath(it) for it in (task, program) if it is not None]
    return _Request("command", [*command.words(), *paths], Run.read)


def _wrap(
    evaluator: StrPath,
    program: StrPath,
    *,
    results_dir: StrPath | None = None,
    share: Sequence[StrPath] = (),
    mount: Sequence[StrPath] = (),
    env: Sequence[str] = (),
    arguments: Sequence[str] = (),
    **flags: object,
) -> _Request[Run]:
    """Scores a program with an evaluator that expects to import it. Keywords are `wrap`'s flags."""
    scratch = None if results_dir else tempfile.TemporaryDirectory(prefix="parlatory-")
    results = os.path.abspath(scratch.name if scratch else results_dir or "")
    command = Command("wrap", {})
    command.flags(**flags)
    words = [*command.words(), os.path.abspath(evaluator), f"--results_dir={results}"]
    words += [f"--program_path={os.path.abspath(program)}", *(f"--env={it}" for it in env)]
    for flag, paths in (("share", share), ("mount", mount)):
        words += [f"--{flag}={os.path.abspath(it)}" for it in paths]

    def read(answer: Any) -> Run:
        if scratch:
            scratch.cleanup()
        return Run.read(answer["record"])

    return _Request("command", [*words, "--", *arguments], read)


def _submitting(make: Callable[P, _Request[T]]) -> Callable[Concatenate[Pool, P], Future[T]]:
    def submit(self: Pool, /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        request = make(*args, **kwargs)
        text = request.text()
        self._child.room.acquire()
        return self._child.send(request.method, text, request.read)

    return _documented(submit, make)


def _blocking(make: Callable[P, _Request[T]]) -> Callable[Concatenate[Pool, P], T]:
    submit = _submitting(make)

    def call(self: Pool, /, *args: P.args, **kwargs: P.kwargs) -> T:
        future = submit(self, *args, **kwargs)
        try:
            return future.result()
        finally:
            future.cancel()

    return _documented(call, make)


def _awaitable(
    make: Callable[P, _Request[T]],
) -> Callable[Concatenate[Pool, P], Coroutine[Any, Any, T]]:
    async def call(self: Pool, /, *args: P.args, **kwargs: P.kwargs) -> T:
        request = make(*args, **kwargs)
        # The loop's tasks line up here, so that only the first of them polls for room.
        async with self._turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            text = request.text()
            while not self._child.room.acquire(blocking=False):
                await asyncio.sleep(0.002)
            future: Future[T] = self._child.send(request.method, text, request.read)
        return await asyncio.wrap_future(future)

    return _documented(call, make)


def _documented(method: T, make: Callable[..., object]) -> T:
    method.__doc__ = make.__doc__
    return method


class Pool:
    """Keeps one `parlatory serve` running, with warm interpreters, until it is closed.

    Each method blocks. Its `submit_` form gives a future that can be cancelled, and its `_async`
    form is for asyncio. At most `queue` requests are under way, and any more wait in the caller.
    """

    def __init__(
        self, jobs: int | None = None, *, queue: int = 1024, **options: Unpack[Options]
    ) -> None:
        # The child may be started again from another working directory.
        if options.get("store"):
            options["store"] = os.path.abspath(options["store"])
        if options.get("policy"):
            options["policy"] = os.path.abspath(options["policy"])
        command = Command("serve", options)
        command.flags(jobs=jobs, queue=queue)
        self._child = Child(command.arguments, queue)
        self._turns: weakref.WeakKeyDictionary[object, asyncio.Lock] = weakref.WeakKeyDictionary()
        self._finalizer = weakref.finalize(self, self._child.close)

    @property
    def pid(self) -> int | None:
        """That of the resident child, while there is one."""
        return self._child.pid

    def close(self) -> None:
        """Cancels what is under way, and ends the child."""
        self._finalizer()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    grade, submit_grade, grade_async = _blocking(_grade), _submitting(_grade), _awaitable(_grade)
    run, submit_run, run_async = _blocking(_run), _submitting(_run), _awaitable(_run)
    wrap, submit_wrap, wrap_async = _blocking(_wrap), _submitting(_wrap), _awaitable(_wrap)
