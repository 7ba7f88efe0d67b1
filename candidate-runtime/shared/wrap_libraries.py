"""The settings that libraries keep for themselves, and that can change a result.

Each side tells the other what it has changed. The program is heard only when it asks for more
precision, since less could make the evaluator's checks pass.
"""

from __future__ import annotations

import sys
from _thread import _local  # type: ignore[attr-defined,unused-ignore]

from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_MAX_PRECISION = 1 << 24
_DECIMAL_WORDS = ("Decimal", "getcontext", "setcontext", "localcontext")
_TORCH_DTYPES = ("bfloat16", "float16", "float32", "float64")

# What the other side was last told of each setting, or has told this one.
_for_all: dict[str, object] = {}
_here = _local()


class Setting:
    """It is followed if the evaluator's code has one of the `words`, by default the module's name.

    The program's changes are heard if there is a `most`, to which it may raise the setting.
    """

    def __init__(
        self,
        module: str,
        get: Callable[[Any], Any],
        put: Callable[[Any, Any], object],
        words: tuple[str, ...] = (),
        most: int | None = None,
        per_thread: bool = False,
    ) -> None:
        self.module, self.get, self.put, self.words = module, get, put, words or (module,)
        self.most, self.per_thread = most, per_thread

    def known(self) -> dict[str, object]:
        return vars(_here) if self.per_thread else _for_all


def _mpmath(context: str, name: str, most: int | None = None) -> Setting:
    return Setting(
        "mpmath",
        lambda it: getattr(getattr(it, context), name),
        lambda it, value: setattr(getattr(it, context), name, value),
        most=most,
    )


def _get_decimal(decimal: Any) -> object:
    it = decimal.getcontext()
    return [it.rounding, it.Emin, it.Emax, sorted(k.__name__ for k, on in it.traps.items() if on)]


def _put_decimal(decimal: Any, value: Any) -> None:
    it = decimal.getcontext()
    it.rounding, it.Emin, it.Emax, traps = value
    for signal in it.traps:
        it.traps[signal] = signal.__name__ in traps


def _plain(options: dict[str, object]) -> object:
    return {name: it for name, it in options.items() if type(it) in (bool, int, str)}


SETTINGS = {
    "the precision of mpmath": _mpmath("mp", "prec", _MAX_PRECISION),
    "the precision of mpmath.iv": _mpmath("iv", "prec", _MAX_PRECISION),
    "mpmath's trap_complex": _mpmath("mp", "trap_complex", 0),
    "mpmath's pretty": _mpmath("mp", "pretty"),
    "the precision of decimal": Setting(
        "decimal",
        lambda it: it.getcontext().prec,
        lambda it, value: setattr(it.getcontext(), "prec", value),
        _DECIMAL_WORDS,
        most=_MAX_PRECISION,
        per_thread=True,
    ),
    "the context of decimal": Setting(
        "decimal", _get_decimal, _put_decimal, _DECIMAL_WORDS, most=0, per_thread=True
    ),
    "torch's default dtype": Setting(
        "torch",
        lambda it: _TORCH_DTYPES.index(str(it.get_default_dtype()).removeprefix("torch.")),
        lambda it, value: it.set_default_dtype(getattr(it, _TORCH_DTYPES[value])),
        most=len(_TORCH_DTYPES) - 1,
    ),
    "torch's gradient mode": Setting(
        "torch",
        lambda it: it.is_grad_enabled(),
        lambda it, value: it.set_grad_enabled(value),
        per_thread=True,
    ),
    "jax_enable_x64": Setting(
        "jax",
        lambda it: int(it.config.jax_enable_x64),
        lambda it, value: it.config.update("jax_enable_x64", bool(value)),
        most=1,
    ),
    "numpy's print options": Setting(
        "numpy",
        lambda it: _plain(it.get_printoptions()),
        lambda it, value: it.set_printoptions(**value),
        words=("set_printoptions", "printoptions"),
        per_thread=True,
    ),
    "scikit-learn's configuration": Setting(
        "sklearn",
        lambda it: _plain(it.get_config()),
        lambda it, value: it.set_config(**value),
        words=("set_config", "config_context"),
        per_thread=True,
    ),
    "the digits of an integer's text": Setting(
        "sys",
        lambda it: it.get_int_max_str_digits(),
        lambda it, value: it.set_int_max_str_digits(value),
        words=("set_int_max_str_digits",),
    ),
}


def changes(names: Iterable[str]) -> dict[str, object]:
    """Those of these that the other side does not know. One whose library is not in use is None."""
    found = {}
    for name in names:
        setting = SETTINGS[name]
        try:
            value = setting.get(sys.modules.get(setting.module))
        except AttributeError:
            value = None
        if (known := setting.known()).get(name, known) != value:
            known[name] = found[name] = value
    return found


def put(name: str, value: object, accepts: Callable[[Any], bool] = lambda _: True) -> None:
    """Takes the other side's value, if `accepts` does, given this side's. None is no change."""
    setting = SETTINGS[name]

    def now(module: Any) -> None:
        own = setting.get(module)
        is_taken = value is not None and accepts(own)
        if is_taken and value != own:
            setting.put(module, value)
        setting.known()[name] = value if is_taken else own

    setting.known().setdefault(name, None)
    when_imported(setting.module, now)
