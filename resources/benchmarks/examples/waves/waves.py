"""Damped waves on a slope. A group is a frequency, and each episode has a phase of its own."""

from collections.abc import Iterator

import numpy as np
from parlatory_benchmark import Episode, Split


def episodes(split: Split) -> Iterator[Episode]:
    fitted = split.options["points"]
    for group in split.groups:
        for index in range(split.episodes_per_group):
            rng = split.rng(group, index)
            x = rng.uniform(size=(fitted + 16, 2))
            wave = np.sin(2 * np.pi * (float(group) * x[:, 0] + rng.uniform()))
            y = wave * np.exp(-x[:, 0]) + 0.5 * x[:, 1] + rng.normal(scale=0.05, size=len(x))
            yield Episode(group, x[:fitted], y[:fitted], x[fitted:], y[fitted:])
