# A straight line: the features are 1 and then the inputs.
def feature_point(x: list[float], parameters: dict[str, float]) -> list[float]:
    return [1.0, *x]
