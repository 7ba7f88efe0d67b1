"""Runs a benchmark's Python for the kernel evaluator, whose child it is.

Each order is a line of JSON, and so is each answer. A matrix follows its line as raw doubles.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import math
import os
import sys
import traceback
from typing import Any

import numpy as np
from parlatory_benchmark import Candidate, CandidateError, Dataset, Episode, Floats, Split

Json = dict[str, Any]

_FRAMES_SHOWN = 8


class Channel:
    """Our parent's pipes, moved to where the benchmark's own printing cannot reach them."""

    def __init__(self) -> None:
        self.orders, self.answers = open(os.dup(0), "rb"), open(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, kind: str, value: object) -> None:
        print(json.dumps({kind: value}), file=self.answers, flush=True)

    def gram(self, candidate: Candidate, x: Floats) -> Floats:
        self.send("gram", _rows("the x of executor.gram", x))
        reply = json.loads(self.orders.readline())
        if "failure" in reply:
            raise CandidateError(reply["failure"])
        rows = reply["rows"]
        return np.frombuffer(self.orders.read(8 * rows * rows), "<f8").reshape(rows, rows).copy()


def _numbers(what: str, values: object, axes: int) -> Any:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != axes or array.size == 0:
        raise ValueError(f"{what} has the shape {array.shape}; it needs {axes} axes, none empty")
    if not np.isfinite(array).all():
        raise ValueError(f"{what} has a value that is missing or not finite")
    return array.tolist()


def _rows(what: str, x: Floats) -> Any:
    return _numbers(what, np.reshape(x, (-1, 1)) if np.ndim(x) == 1 else x, 2)


def _plain(value: Any) -> object:
    """As JSON can hold it. A number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@functools.cache
def _entry(file: str, name: str) -> Any:
    spec = importlib.util.spec_from_file_location("benchmark", os.path.abspath(file))
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def _episodes(function: Any, script: Json) -> list[Json]:
    keys = ("split", "seed", "groups", "episodes_per_group", "options")
    return [
        {
            "group": str(episode.group),
            "fit_x": _rows(f"fit_x of episode {index}", episode.fit_x),
            "fit_y": _numbers(f"fit_y of episode {index}", episode.fit_y, 1),
            "query_x": _rows(f"query_x of episode {index}", episode.query_x),
            "query_y": _numbers(f"query_y of episode {index}", episode.query_y, 1),
        }
        for index, episode in enumerate(function(Split(*(script[key] for key in keys))))
    ]


def _evaluate(evaluator: Any, order: Json) -> object:
    scoring = order["scoring"]

    def episode(sent: Json) -> Episode:
        name, x, fitted = sent["name"], np.array(sent["x"]), len(sent["fit_y"])
        fit, query = (x[:fitted], np.array(sent["fit_y"])), (x[fitted:], np.array(sent["query_y"]))
        return Episode(name.rpartition(":")[0], *fit, *query, name, scoring["weights"][name])

    dataset = Dataset(
        order["script"]["split"],
        list(map(episode, order["episodes"])),
        scoring["failure_penalty"],
        order["protocol_version"],
    )
    candidate = Candidate(order["candidate_id"], **json.loads(order["bundle"]))
    record = evaluator.evaluate(candidate, dataset)
    if not hasattr(record, "metadata"):
        raise TypeError(f"evaluate must return an EvaluationRecord, not {type(record).__name__}")
    keys = ("candidate_id", "score", "negative_log_likelihood", "jitter", "condition_number")
    return _plain({key: getattr(record, key, None) for key in (*keys, "metadata")})


def _located(error: BaseException, directory: str) -> str:
    lines = [
        f"at {os.path.relpath(frame.filename, directory)}, line {frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(directory + os.sep)
    ]
    if isinstance(error, FileNotFoundError | ModuleNotFoundError):
        lines.append("its jail has only the files in [python], and the packages of --python")
    return "; ".join([f"{type(error).__name__}: {error}", *lines[-_FRAMES_SHOWN:]])


def main() -> None:
    channel, directory = Channel(), os.getcwd()
    sys.path.append(directory)
    for line in channel.orders:
        order = json.loads(line)
        script = order["script"]
        try:
            entry = _entry(script["module"], script["entry"])
            if "bundle" in order:
                channel.send("record", _evaluate(entry(channel, script["options"]), order))
            else:
                channel.send("episodes", _episodes(entry, script))
        except CandidateError as error:
            channel.send("escaped", str(error))
        except Exception as error:
            channel.send("error", _located(error, directory))


if __name__ == "__main__":
    main()
