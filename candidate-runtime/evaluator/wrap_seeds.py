"""Seeds the program's global generators whenever the evaluator seeds its own.

The evaluator's hidden cases may come from its seed, so the program gets another. That is the same
for the same seed and different for a different one, so that trials repeat and vary as they would.
"""

from __future__ import annotations

import wrap_notes as notes
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
# Far from the seeds that people choose.
_FIRST_SEED = 0x9E3779B9

# Each seed that the evaluator has used, with the program's.
_seeds: dict[str, int] = {}
# What the program has yet to be told, by module.
_due: dict[str, int] = {}


def install() -> None:
    for module, name in _SEEDERS.items():
        when_imported(module, lambda it, name=name: setattr(it, name, _Seeder(it, name)))  # type: ignore[misc]


def take() -> dict[str, int]:
    return {module: _due.pop(module) for module in list(_due)}


class _Seeder:
    def __init__(self, module: Any, name: str) -> None:
        self.module, self.__wrapped__ = module.__name__, getattr(module, name)
        self.__name__ = name

    def __call__(self, *args: object, **kwargs: object) -> object:
        result = self.__wrapped__(*args, **kwargs)
        if (seed := next(iter([*args, *kwargs.values()]), None)) is not None:
            notes.mark("seeded")
            _due[self.module] = _seeds.setdefault(str(seed), _FIRST_SEED + _number(str(seed)))
        return result


def _number(seed: str) -> int:
    """Which seeds a worker process meets depends on timing, so their order cannot number them."""
    if notes.is_first_process():
        return len(_seeds)
    from hashlib import blake2s

    # The program has not seen the evaluator's files, and 16 bits could not tell it a long seed.
    keyed = f"{notes.SETTINGS['folder_digest']} {seed}".encode(errors="replace")
    return int(blake2s(keyed, digest_size=2).hexdigest(), 16)
