"""What the command prints, as objects. Text in them may quote a candidate, so do not trust it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

T = TypeVar("T", "Fault", "Run", "Check", "Evidence", "Evaluation", "Grade")


def _build(kind: type[T], record: dict[str, Any], **converted: object) -> T:
    values = {**record, "record": record, **converted}
    return kind(**{it.name: values[it.name] for it in fields(kind)})


@dataclass(frozen=True)
class Fault:
    """Something that the candidate did wrong in one episode."""

    episode: int
    seed: int
    kind: str
    detail: str


@dataclass(frozen=True)
class Run:
    """The main keys of `run.json`. `record` is all of it."""

    run_id: str
    outcome: Literal["completed", "failed", "timeout", "rpc_limit", "interrupted"]
    blame: Literal["candidate", "evaluator", "host"] | None
    reason: str | None
    metrics: dict[str, float] | None
    correct: bool | None
    feasible: bool | None
    rpc_calls: int
    resets: list[int]
    faults: list[Fault]
    directory: str
    record: dict[str, Any] = field(repr=False)

    @property
    def score(self) -> float | None:
        """`combined_score`, or None if the run left no valid results."""
        return self.metrics["combined_score"] if self.metrics else None

    @staticmethod
    def read(record: dict[str, Any]) -> Run:
        return _build(Run, record, faults=[_build(Fault, it) for it in record["faults"]])


@dataclass(frozen=True)
class Grade:
    """A sample's verdict. `score` is the share of the cases that passed."""

    passed: bool
    score: float
    verdict: Literal[
        "accepted",
        "wrong_answer",
        "time_limit",
        "memory_limit",
        "output_limit",
        "runtime_error",
        "build_error",
    ]
    run_id: str
    # The first case that failed.
    failure: dict[str, str] | None
    record: dict[str, Any] = field(repr=False)

    @staticmethod
    def read(record: dict[str, Any]) -> Grade:
        return _build(Grade, record)


@dataclass(frozen=True)
class Check:
    """One step of a kernel's verification."""

    name: str
    passed: bool
    detail: str
    metrics: dict[str, Any]


@dataclass(frozen=True)
class Evidence:
    """An EvidenceRecord: the checks of a kernel that was not scored. The last one failed."""

    candidate_id: str | None
    tier: int | None
    accepted: bool
    checks: list[Check]
    record: dict[str, Any] = field(repr=False)

    @staticmethod
    def read(record: dict[str, Any]) -> Evidence:
        return _build(Evidence, record, checks=[_build(Check, it) for it in record["checks"]])


@dataclass(frozen=True)
class Evaluation:
    """An EvaluationRecord: a kernel's score. Higher is better."""

    candidate_id: str
    score: float
    negative_log_likelihood: float
    runtime_seconds: float
    jitter: float
    condition_number: float | None
    metadata: dict[str, Any] = field(repr=False)
    record: dict[str, Any] = field(repr=False)

    @staticmethod
    def read(record: dict[str, Any]) -> Evaluation:
        return _build(Evaluation, record)


@dataclass(frozen=True, eq=False)
class Prediction:
    """For each row, the mean and the 95% interval of a new observation."""

    mean: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
