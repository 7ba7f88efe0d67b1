"""Turns Python values into the command's flags and files, and runs it."""

from __future__ import annotations

import csv
import functools
import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

StrPath: TypeAlias = str | os.PathLike[str]
# A file, or the object that a JSON bundle holds.
Bundle: TypeAlias = StrPath | Mapping[str, Any]
# A CSV file, named columns such as a DataFrame's, or an array with a row for each point.
Table: TypeAlias = "StrPath | Mapping[str, ArrayLike] | ArrayLike"


class Options(TypedDict, total=False):
    """The flags that all commands share."""

    store: StrPath
    policy: StrPath
    python: StrPath
    cold: bool


class Error(Exception):
    """The command gave no result. `status` is its exit status, and the message is its own."""

    def __init__(self, message: str, status: int) -> None:
        # Both are passed on, so that it can be pickled out of a process pool.
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


@functools.cache
def _binary() -> str:
    """The one that was installed with this module, though its directory is not on PATH."""
    files = [file for it in metadata.distributions(name="parlatory") for file in it.files or []]
    scripts = (str(file.locate()) for file in files if file.match("bin/parlatory"))
    return next(filter(os.path.exists, scripts), "parlatory")


class Command:
    """One call of the command, with a private directory for the files that it is handed."""

    def __init__(self, name: str, options: Options) -> None:
        for key in options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {key!r}")
        self._arguments = [_binary(), *name.split(), "--json"]
        self.flags(**options)

    def __enter__(self) -> Command:
        self._directory = tempfile.TemporaryDirectory(prefix="parlatory-")
        self.scratch = Path(self._directory.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def flags(self, **values: object) -> None:
        for name, value in values.items():
            flag = "--" + name.replace("_", "-")
            if value is not None and value is not False:
                text = os.fspath(value) if isinstance(value, os.PathLike) else value
                self._arguments.append(flag if value is True else f"{flag}={text}")

    def bundle(self, bundle: Bundle) -> StrPath:
        return self._json("bundle", bundle) if isinstance(bundle, Mapping) else bundle

    def document(self, name: str, value: Mapping[str, Any] | None) -> Path | None:
        return None if value is None else self._json(name, value)

    def _json(self, name: str, value: Mapping[str, Any]) -> Path:
        path = self.scratch / f"{name}.json"
        path.write_text(json.dumps(dict(value), allow_nan=False, default=_plain))
        return path

    def labelled(self, name: str, table: object) -> StrPath | None:
        """A table with a target, which may be the pair `(x, y)`."""
        if isinstance(table, tuple):
            x, y = map(_columns, table)
            if len(y) != 1:
                raise ValueError(f"the target of {name} has {len(y)} columns")
            table = {**x, "_target": y.popitem()[1]}
        return self.table(name, table)

    def table(self, name: str, table: object) -> StrPath | None:
        if table is None or isinstance(table, str | os.PathLike):
            return table
        columns = _columns(table)
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError(f"the columns of {name} differ in length")
        path = self.scratch / f"{name}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return path

    def call(self, *operands: StrPath) -> list[str]:
        """The lines that it prints. Its warnings become Python's."""
        done = subprocess.run(
            [*self._arguments, "--", *operands],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode != 0 and not done.stdout:
            message = done.stderr.strip() or f"parlatory ended with status {done.returncode}"
            raise Error(message, done.returncode)
        for line in done.stderr.splitlines():
            if line.startswith("warning: "):
                warnings.warn(line.removeprefix("warning: "), stacklevel=3)
        return done.stdout.splitlines()


def _plain(value: object) -> object:
    """numpy's arrays and numbers, as JSON can write them."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return value.tolist()


def _columns(table: Any) -> dict[str, list[object]]:
    """An array's columns are named x0, x1 and so on."""
    import numpy as np

    if hasattr(table, "columns") or isinstance(table, Mapping):
        # A first line of numbers, such as a DataFrame's default names, would be read as a row.
        names = {f"x{key}" if isinstance(key, int) else key: key for key in table}
        return {name: _cells(table[key]) for name, key in names.items()}
    array = np.asarray(table, float)
    if array.ndim not in (1, 2):
        raise ValueError(f"an array of points has 1 or 2 dimensions, and this has {array.ndim}")
    columns = np.atleast_2d(array.T).tolist()
    return {f"x{index}": column for index, column in enumerate(columns)}


def _cells(column: object) -> list[object]:
    import numpy as np

    array = np.asarray(column)
    # As a Python value, a time in nanoseconds would be an integer.
    return list((array.astype("datetime64[s]") if array.dtype.kind == "M" else array).tolist())
