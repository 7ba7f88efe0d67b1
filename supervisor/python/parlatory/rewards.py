"""Reward functions for code: `compute_score` for verl, and `code_reward` for TRL.

A reward is the share of the cases that pass. A failure of the host is never a reward of 0.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

# verl may load this file by its path, outside the package.
from parlatory import Error, Pool
from parlatory._prompts import code_of, text_of

__all__ = ["code_reward", "compute_score"]

_INVALID = 2
_SETTINGS = ("compare", "time_limit", "memory_mib", "stop_early", "language", "form")
_COLUMNS = (
    "verification_info input_output ground_truth reward_model task_id language inputs outputs "
    "fn_name test_cases assert_case test_list test_setup_code test_imports code test entry_point "
    "canonical_solution base_input plus_input atol checker interactor solutions prompt"
).split()

_lock = threading.Lock()
_pools: list[Pool] = []


def compute_score(
    data_source: object = None,
    solution_str: str = "",
    ground_truth: Mapping[str, Any] | str | None = None,
    extra_info: object = None,
    *,
    invalid_problem_score: float | None = None,
    **settings: Any,
) -> float:
    """verl's custom reward. `reward_kwargs` may hold any of `Pool.grade`'s keywords.

    verl has no way to leave a sample out, so this raises `parlatory.Error` if the host fails twice.
    It does so for a broken problem too, unless `invalid_problem_score` is given.
    """
    # Any other text would be taken for a package's path.
    is_object = isinstance(ground_truth, Mapping) or str(ground_truth).lstrip().startswith("{")
    problem = ground_truth if is_object and ground_truth else {"ground_truth": ground_truth}
    solution_str = solution_str or ""
    try:
        try:
            return _pool().grade(solution_str, problem, **_keywords(settings)).score
        except Error as error:
            if error.status == _INVALID:
                raise
            return _pool().grade(solution_str, problem, **_keywords(settings)).score
    except Error as error:
        if error.status == _INVALID and invalid_problem_score is not None and _pools:
            warnings.warn(f"parlatory: {error}", stacklevel=2)
            return invalid_problem_score
        raise


def code_reward(completions: Sequence[Any], **columns: Any) -> list[float | None]:
    """TRL's reward function. The tests are in `verification_info`, or in columns of any shape.

    A sample that cannot be graded gets None, which TRL leaves out, and a warning says why.
    """
    lists = {key: it for key in _COLUMNS if isinstance(it := columns.get(key), list | tuple)}
    keywords = _keywords({key: it for key, it in columns.items() if key not in lists})
    pool, futures = _pool(), []
    try:
        for index, completion in enumerate(completions):
            text = text_of(completion[-1:] if isinstance(completion, list | tuple) else completion)
            problem = {key: column[index] for key, column in lists.items()}
            prompt = problem.pop("prompt", None)
            if entry := problem.get("entry_point"):
                prompt = prompt or columns.get("prompts") and columns["prompts"][index]
                problem["prompt"] = code_of(text_of(prompt), str(entry))
            futures.append(pool.submit_grade(text, problem, **keywords))
        errors = [error for it in futures if (error := it.exception())]
    finally:
        for future in futures:
            future.cancel()
    if errors:
        message = f"parlatory gave no reward to {len(errors)} of {len(futures)}: {errors[0]}"
        warnings.warn(message, stacklevel=2)
    return [None if it.exception() else it.result().score for it in futures]


def _keywords(settings: Mapping[str, Any]) -> dict[str, Any]:
    # A data set may have a column of one of these names.
    given = {key: it for key in _SETTINGS if not isinstance(it := settings.get(key, []), list)}
    return {"form": "response", **given}


def _pool() -> Pool:
    with _lock:
        if not _pools:
            jobs, policy = os.environ.get("PARLATORY_JOBS"), os.environ.get("PARLATORY_POLICY")
            count = int(jobs) if jobs else None
            _pools.append(Pool(count, policy=policy) if policy else Pool(count))
        return _pools[0]


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
