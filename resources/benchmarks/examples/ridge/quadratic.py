# The benchmark's own baseline: a boundary that is a conic.
import numpy as np
from numpy.typing import NDArray


def feature_point(x: NDArray[np.float64], parameters: dict[str, object]) -> NDArray[np.float64]:
    return np.concatenate([np.ones(1), x, np.outer(x, x).ravel()])
