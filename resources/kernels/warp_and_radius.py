# An input transform: the default Matern kernel sees each coordinate with the edges of the unit cube
# stretched, and the distance from the centre beside them, since many objectives are bowls.
import numpy as np
from numpy.typing import NDArray


def transform_point(x: NDArray[np.float64], parameters: dict[str, object]) -> NDArray[np.float64]:
    centred = 2.0 * x - 1.0
    warped = centred + 0.3 * centred**3
    radius = np.sqrt(np.mean(centred**2))
    return np.append(0.45 * warped / len(x) ** 0.25, 1.2 * radius)
