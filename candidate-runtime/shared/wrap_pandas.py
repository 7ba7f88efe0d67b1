"""pandas's frames, series, indexes, arrays and scalars, for `wrap_codec`."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from wrap_codec import attribute_names, exactly

if TYPE_CHECKING:
    from wrap_codec import Parts

_NONE = type(None)
_MASKED = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
_MASKED |= dict.fromkeys("iu", pd.arrays.IntegerArray)


def take_apart(value: Any) -> Parts:
    if value is pd.NA or value is pd.NaT:
        return "missing", [value is pd.NA]
    if isinstance(value, pd.DataFrame):
        columns = [_values(column) for _, column in value.items()]
        return _if_known("DataFrame", [value.index, value.columns, *columns])
    if isinstance(value, pd.Series):
        return _if_known("Series", [_values(value), value.index, value.name])
    if isinstance(value, pd.RangeIndex):
        return "RangeIndex", [range(value.start, value.stop, value.step), value.name]
    if isinstance(value, pd.MultiIndex):
        codes = [np.asarray(it) for it in value.codes]
        return "MultiIndex", [list(value.levels), codes, list(value.names)]
    if isinstance(value, pd.Index):
        step = value.freqstr if isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex) else None
        return _if_known("Index", [_values(value), value.name, step])
    if isinstance(value, pd.Timestamp):
        return "Timestamp", [value.to_datetime64(), _zone(value.tz)]
    if isinstance(value, pd.Timedelta):
        return "Timedelta", [value.to_timedelta64()]
    if isinstance(value, pd.Period):
        return "Period", [int(value.ordinal), value.freqstr]
    if isinstance(value, pd.Interval):
        return "Interval", [value.left, value.right, value.closed]
    return _take_array_apart(value)


def _take_array_apart(value: Any) -> Parts:
    if isinstance(value, pd.Categorical):
        return "Categorical", [np.asarray(value.codes), value.categories, bool(value.ordered)]
    if isinstance(value, pd.arrays.DatetimeArray):
        plain = value if value.tz is None else value.tz_convert(None)
        return "times", [np.asarray(plain), _zone(value.tz)]
    if isinstance(value, pd.arrays.TimedeltaArray):
        return "times", [np.asarray(value), None]
    if isinstance(value, pd.arrays.PeriodArray):
        return "periods", [np.asarray(value.asi8), value.freqstr]
    if isinstance(value, pd.arrays.IntervalArray):
        return "intervals", [value.left, value.right, value.closed]
    if type(value) in _MASKED.values():
        dtype = value.dtype.numpy_dtype
        return "masked", [value.to_numpy(dtype, na_value=dtype.type(0)), value.isna()]
    dtype = value.dtype if isinstance(value, pd.api.extensions.ExtensionArray) else None
    if isinstance(dtype, pd.StringDtype):
        items = value.to_numpy(object, na_value=None).tolist()
        return "strings", [dtype.storage, dtype.na_value is pd.NA, items]
    return None


def is_finite(value: Any) -> bool:
    """A missing value passes a comparison as NaN does. A frame's parts have been checked."""
    if isinstance(value, pd.MultiIndex):
        return not any((codes < 0).any() for codes in value.codes)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return not value.isna().any()
    return value is not pd.NA and value is not pd.NaT


def _values(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _if_known(kind: str, parts: list[Any]) -> Parts:
    arrays = [it for it in parts if isinstance(it, pd.api.extensions.ExtensionArray)]
    return (kind, parts) if all(_take_array_apart(it) for it in arrays) else None


def _zone(zone: Any) -> object:
    """pandas 2 has pytz's zones, which it also knows by name."""
    return getattr(zone, "zone", zone)


def _array(values: Any) -> Any:
    if type(values) is np.ndarray and values.ndim == 1:
        return values
    if issubclass(type(values), pd.api.extensions.ExtensionArray):
        return values
    raise ValueError("not a column")


def _indexes(*parts: Any) -> tuple[Any, ...]:
    if not all(issubclass(type(it), pd.Index) for it in parts):
        raise ValueError("not an index")
    return parts


def _series(values: Any, index: Any, name: object) -> Any:
    return pd.Series(_array(values), *_indexes(index), dtype=values.dtype, name=name)


def _frame(index: Any, names: Any, *columns: Any) -> Any:
    _indexes(index, names)
    numbered = {at: _series(it, pd.RangeIndex(len(index)), None) for at, it in enumerate(columns)}
    frame = pd.DataFrame(numbered, pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, names
    return frame


def _index(values: Any, name: object, step: object) -> Any:
    index = pd.Index(_array(values), dtype=values.dtype, name=name, tupleize_cols=False)
    # A label is an attribute of its series.
    attribute_names(index if index.dtype.kind in "OU" else ())
    return index if step is None else type(index)(index, freq=exactly(str, step)[0])


def _multi_index(levels: Any, codes: Any, names: Any) -> Any:
    exactly(list, levels, codes, names)
    if any(it.dtype.kind != "i" or it.ndim != 1 for it in exactly(np.ndarray, *codes)):
        raise ValueError("not codes")
    return pd.MultiIndex(_indexes(*levels), codes, names=names, verify_integrity=True)


def _in_zone(moment: Any, zone: object) -> Any:
    if zone is None:
        return moment
    if not issubclass(type(zone), datetime.tzinfo):
        # As a name, "dateutil/..." would open any file.
        zone = __import__("zoneinfo").ZoneInfo(*exactly(str, zone))
    return moment.tz_localize("UTC").tz_convert(zone)


def _times(values: Any, zone: object) -> Any:
    if _array(values).dtype.kind not in "Mm":
        raise ValueError("not times")
    return _in_zone(pd.array(values), zone)


def _periods(ordinals: Any, step: str) -> Any:
    dtype = pd.PeriodDtype(*exactly(str, step))
    return pd.arrays.PeriodArray(_array(*exactly(np.ndarray, ordinals)), dtype=dtype)


def _masked(values: Any, mask: Any) -> Any:
    return _MASKED[values.dtype.kind](*map(_array, exactly(np.ndarray, values, mask)))


def _strings(storage: str, is_na: object, items: list[Any]) -> Any:
    exactly((str, _NONE), storage, *exactly(list, items)[0])
    dtype = pd.StringDtype(storage) if is_na is True else pd.StringDtype(storage, na_value=np.nan)
    return pd.array(items, dtype)


BUILDERS: dict[str, Any] = {
    "missing": lambda is_na: pd.NA if is_na is True else pd.NaT,
    "DataFrame": _frame,
    "Series": _series,
    "RangeIndex": lambda span, name: pd.RangeIndex.from_range(*exactly(range, span), name=name),
    "MultiIndex": _multi_index,
    "Index": _index,
    "Timestamp": lambda at, zone: _in_zone(pd.Timestamp(*exactly(np.datetime64, at)), zone),
    "Timedelta": lambda span: pd.Timedelta(*exactly(np.timedelta64, span)),
    "Period": lambda at, step: pd.Period(ordinal=exactly(int, at)[0], freq=exactly(str, step)[0]),
    "Interval": pd.Interval,
    "Categorical": lambda codes, names, is_ordered: pd.Categorical.from_codes(
        _array(codes), *_indexes(names), ordered=is_ordered is True
    ),
    "times": _times,
    "periods": _periods,
    "intervals": lambda left, right, closed: pd.arrays.IntervalArray.from_arrays(
        *_indexes(left, right), *exactly(str, closed)
    ),
    "masked": _masked,
    "strings": _strings,
}
