"""What a benchmark's own Python is given, and what it returns. It runs in the evaluator's jail."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class CandidateError(RuntimeError):
    """The candidate gave no matrix. Its episode has failed."""


@dataclass(frozen=True)
class Split:
    name: str
    seed: int
    groups: list[str]
    episodes_per_group: int
    options: dict[str, Any]

    def rng(self, *labels: object) -> np.random.Generator:
        """Random numbers that depend only on the seed, this split and the labels."""
        key = json.dumps([self.seed, self.name, *map(str, labels)]).encode()
        return np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest(), "big"))


@dataclass
class Episode:
    """Rows to fit and rows to predict. An `x` has one row for each `y`."""

    group: str
    fit_x: Floats
    fit_y: Floats
    query_x: Floats
    query_y: Floats
    # Set by the time an evaluator gets it.
    name: str = ""
    weight: float = 1.0


@dataclass(frozen=True)
class Candidate:
    candidate_id: str
    name: str
    contract: str
    source: str
    parameters: dict[str, Any]
    parents: list[str]


class Executor(Protocol):
    def gram(self, candidate: Candidate, x: Floats) -> Floats:
        """The kernel's matrix on the rows of `x`. It raises `CandidateError` if there is none."""


@dataclass
class EvaluationRecord:
    candidate_id: str
    score: float
    negative_log_likelihood: float = 0.0
    # Our own clock replaces it.
    runtime_seconds: float = 0.0
    jitter: float = 0.0
    condition_number: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    split: str
    episodes: list[Episode]
    failure_penalty: float
    protocol_version: int

    def record(
        self, candidate: Candidate, measure: Callable[[Episode], dict[str, Any]]
    ) -> EvaluationRecord:
        """Scores each episode by `measure`, which returns its `loss` and anything else of note.

        An episode fails, and counts at the penalty, if the candidate gives no matrix, if that
        cannot be factorised, or if the loss is not finite.
        """
        tasks, failures, total = [], [], 0.0
        for episode in self.episodes:
            try:
                row = measure(episode)
                if not np.isfinite(loss := row["loss"]):
                    raise CandidateError("the loss is not finite")
                tasks.append({**row, "task": episode.name})
            except (CandidateError, np.linalg.LinAlgError) as error:
                failures.append({"task": episode.name, "error": str(error)})
                loss = self.failure_penalty
            total += episode.weight * float(loss)
        raw_loss = total / sum(episode.weight for episode in self.episodes)
        metadata = {
            "raw_loss": raw_loss,
            "split": self.split,
            "protocol_version": self.protocol_version,
            "task_count": len(self.episodes),
            "successful_tasks": len(tasks),
            "failed_tasks": len(failures),
            "tasks": tasks,
            "failures": failures,
        }
        return EvaluationRecord(candidate.candidate_id, -raw_loss, metadata=metadata)
