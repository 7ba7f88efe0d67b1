"""Tells the inside of a flower from the outside, by kernel ridge regression on the labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from parlatory_benchmark import Candidate, Dataset, Episode, EvaluationRecord, Executor, Split

FITTED, QUERIES = 64, 48


def episodes(split: Split) -> Iterator[Episode]:
    for petals in split.groups:
        for index in range(split.episodes_per_group):
            rng = split.rng(petals, index)
            x = rng.uniform(-1, 1, size=(FITTED + QUERIES, 2))
            angle = int(petals) * np.arctan2(x[:, 1], x[:, 0]) + rng.uniform(0, 2 * np.pi)
            y = np.where(np.hypot(x[:, 0], x[:, 1]) < 0.75 + 0.2 * np.cos(angle), 1.0, -1.0)
            yield Episode(petals, x[:FITTED], y[:FITTED], x[FITTED:], y[FITTED:])


class RidgeClassifier:
    def __init__(self, executor: Executor, options: dict[str, Any]) -> None:
        self.executor, self.ridges = executor, options["ridges"]

    def evaluate(self, candidate: Candidate, dataset: Dataset) -> EvaluationRecord:
        return dataset.record(candidate, lambda episode: self.measure(candidate, episode))

    def measure(self, candidate: Candidate, episode: Episode) -> dict[str, Any]:
        y, fitted = episode.fit_y, len(episode.fit_y)
        gram = self.executor.gram(candidate, np.vstack([episode.fit_x, episode.query_x]))
        inverses = {
            ridge: np.linalg.inv(gram[:fitted, :fitted] + ridge * np.eye(fitted))
            for ridge in self.ridges
        }

        def left_out_error(ridge: float) -> float:
            return float(np.mean((inverses[ridge] @ y / np.diag(inverses[ridge])) ** 2))

        ridge = min(self.ridges, key=left_out_error)
        predicted = gram[fitted:, :fitted] @ inverses[ridge] @ y
        # `kernel check` makes sure that no query target changes what is under "fit".
        fit = {"ridge": ridge, "mean_prediction": predicted.mean()}
        return {"loss": np.mean(predicted * episode.query_y <= 0), "fit": fit}
