"""The baseline: a linear classifier on the means of 4 by 4 blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from parlatory_arrays import decode, encode
from sklearn.linear_model import RidgeClassifier  # type: ignore[import-untyped]

inputs: list[NDArray[Any]] = []
digits: list[NDArray[Any]] = []
model = RidgeClassifier()


def features(images: NDArray[Any]) -> Any:
    return images.reshape(-1, 8, 4, 8, 4).mean(axis=(2, 4)).reshape(-1, 64)


def handle(request: dict[str, Any]) -> object:
    match request["op"]:
        case "add":
            inputs.append(features(decode(request["x_train"])))
            digits.append(decode(request["y_train"]))
        case "fit":
            model.fit(np.concatenate(inputs), np.concatenate(digits))
        case "predict":
            return encode(model.predict(features(decode(request["x"]))))
    return {"ok": True}
