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
# A column's name, which in a DataFrame may be a number.
Column: TypeAlias = str | float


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
    """One call of the command, with a private directory for the files that it is given."""

    def __init__(self, name: str, options: Options, benchmark: StrPath | None = None) -> None:
        for key in options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {key!r}")
        self.arguments = [_binary(), *name.split(), "--json"]
        self.flags(benchmark=benchmark, **options)
        self._has_manifest = benchmark is not None and os.path.isdir(benchmark)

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
                self.arguments.append(flag if value is True else f"{flag}={text}")

    def words(self) -> list[str]:
        """The command for a resident pool, which is without the binary and `--json`."""
        return [self.arguments[1], *self.arguments[3:]]

    def bundle(self, bundle: Bundle) -> StrPath:
        return self._json("bundle", bundle) if isinstance(bundle, Mapping) else bundle

    def document(self, name: str, value: Mapping[str, Any] | None) -> Path | None:
        return None if value is None else self._json(name, value)

    def _json(self, name: str, value: Mapping[str, Any]) -> Path:
        path = self.scratch / f"{name}.json"
        path.write_text(json.dumps(dict(value), allow_nan=False, default=_plain))
        return path

    def labelled(self, flag: str, table: object, target: Column | None) -> None:
        """Passes a table with a target, which may be the pair `(x, y)`."""
        # A list could be mistaken for an array of two points.
        if isinstance(table, tuple) or isinstance(table, list) and len(table) == 2:
            if isinstance(table, list) or len(table) != 2:
                raise ValueError(f"to give {flag} as inputs and a target, write the tuple (x, y)")
            x, y = map(_columns, table)
            if len(y) != 1:
                raise ValueError(f"the target of {flag} has {len(y)} columns")
            table = {**x, "_target": y.popitem()[1]}
        self.table(flag, table, target)

    def table(self, flag: str, table: object, target: Column | None = None) -> None:
        """Passes a table, as a CSV file."""
        if table is None or isinstance(table, str | os.PathLike):
            self.flags(**{flag: table}, target=target)
            return
        columns = _columns(table)
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError(f"the columns of {flag} differ in length")
        path = self.scratch / f"{flag}.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file).writerows([map(self._name, columns), *rows])
        self.flags(**{flag: path}, target=None if target is None else self._name(target))

    def _name(self, key: object) -> str:
        """A first line of numbers would be read as a row, unless a manifest has those names."""
        is_plain = isinstance(key, str) and (self._has_manifest or any(map(str.isalpha, key)))
        return str(key) if is_plain else f"x{key}"

    def call(self, *operands: StrPath) -> list[str]:
        """The lines that it prints. Its warnings become Python's."""
        done = subprocess.run(
            [*self.arguments, "--", *operands],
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


def _columns(table: Any) -> dict[Any, list[object]]:
    """An array's columns are named x0, x1 and so on."""
    import numpy as np

    if hasattr(table, "columns") or isinstance(table, Mapping):
        return {key: _cells(key, table[key]) for key in getattr(table, "columns", table)}
    array = np.ma.asarray(table)
    if array.ndim not in (1, 2):
        raise ValueError(f"an array of points has 1 or 2 dimensions, and this has {array.ndim}")
    columns = array.T if array.ndim == 2 else [array]
    return {f"x{index}": _cells(index, column) for index, column in enumerate(columns)}


def _cells(key: object, column: Any) -> list[object]:
    import numpy as np

    array = np.ma.asarray(column)
    if array.ndim == 0 or array.size != len(array):
        raise ValueError(f"the column {key!r} has the shape {array.shape}; give one value a row")
    # As Python values, times in nanoseconds would be integers, and truth values are words.
    kinds = {"M": "datetime64[us]", "m": "timedelta64[us]", "b": "int8"}
    cells = array.astype(kinds.get(array.dtype.kind, array.dtype)).ravel().tolist()
    # The command counts or refuses a missing value, but would skip a row that is all blank.
    return ["nan" if it is None or isinstance(it, str) and not it.strip() else it for it in cells]
