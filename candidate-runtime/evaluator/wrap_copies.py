"""Notices when the evaluator changes its copy of a value that the program holds too.

That is an attribute which it has read or set, or an argument that it gave to a constructor. The
change is not passed on, since the evaluator may put its answers there.
"""

from __future__ import annotations

from collections import deque

import wrap_notes as notes
from wrap_changes import Snapshot

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from wrap_codec import Codec

_MAX_WATCHED, _MAX_OBJECTS = 8, 10_000


class Copies:
    def __init__(self) -> None:
        self.calls = 0
        # Each with the number of calls before it was taken.
        self.watched: deque[tuple[int, Snapshot]] = deque(maxlen=_MAX_WATCHED)

    def watch(self, codec: Codec) -> None:
        """`codec` has just carried the value."""
        if codec.seen and 0 < len(codec.seen.objects) <= _MAX_OBJECTS:
            self.watched.append((self.calls, Snapshot(codec, quick=True)))

    def before_call(self) -> None:
        """Looks after 1, 2, 4 and so on calls, so that the cost does not grow with their number."""
        self.calls += 1
        for since, snapshot in list(self.watched):
            age = self.calls - since
            if not age & (age - 1) and snapshot.has_changed():
                notes.mark("diverged")
