"""Keeps a list, dict, set or array the same in both jails, for as long as both hold it.

Each message has the sender's changes, then its values, and then the numbers of the objects that
it still holds. Both sides forget the others.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from wrap_changes import Snapshot
from wrap_codec import Codec, Seen


class Held:
    def __init__(self, codec: Codec) -> None:
        self.seen = codec.seen = Seen()
        self._snapshot: Snapshot | None = None

    def watch(self, codec: Codec) -> None:
        """A message has been read. `codec` is to encode what changes from here on."""
        self._snapshot = Snapshot(codec)

    def changes(self) -> list[object]:
        return self._snapshot.changes() if self._snapshot else []

    def encoded(self, encode: Callable[[], Any]) -> Any:
        """What fails half-way is never sent, and so must take no numbers."""
        count = len(self.seen.objects)
        try:
            return encode()
        except BaseException:
            self.keep(range(count))
            raise

    def release(self) -> list[int]:
        self._snapshot, objects, kept = None, self.seen.objects, []
        # A container comes after its items, and frees them as it goes.
        for number in reversed(range(len(objects))):
            # This list has one reference, and the argument is another.
            if sys.getrefcount(objects[number]) > 2:
                kept.append(number)
            else:
                objects[number] = None
        kept.reverse()
        self.keep(kept)
        return kept

    def keep(self, numbers: Iterable[int]) -> None:
        kept = [self.seen.objects[it] for it in numbers]
        self.seen.objects, self.seen.numbers = [], {}
        self.seen.add_all(kept)
