"""Predicts a noisy curve between the points at which it was observed."""


# EVOLVE-BLOCK-START
def predict(observed: list[tuple[float, float]], xs: list[float]) -> list[float]:
    mean = sum(y for _, y in observed) / len(observed)
    return [mean for _ in xs]


# EVOLVE-BLOCK-END
