"""Stops an evaluator that changes its copy of a value which the program holds too, and goes on.

That is an attribute which it has read or set, or an argument that it gave to a constructor. The
change is not passed on, since the evaluator may put its answers there.
"""

from __future__ import annotations

from collections import deque

import wrap_notes as notes
from wrap_changes import Snapshot
from wrap_remote import is_remote

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

    from wrap_codec import Codec
    from wrap_session import Call

_MAX_WATCHED, _MAX_OBJECTS = 8, 10_000
# So many items are compared before every call.
_FEW_ITEMS = 200
_USES = ("call", "run", "next", "getitem")


class _Copy:
    def __init__(self, codec: Codec, holder: int, name: str | None) -> None:
        self.snapshot, self.holder, self.name = Snapshot(codec, quick=True), holder, name
        self.size = sum(
            len(it) if type(it) is list else _FEW_ITEMS // 4 for _, it in self.snapshot.states
        )
        self.uses = 0


class Copies:
    def __init__(self) -> None:
        self.watched: deque[_Copy] = deque(maxlen=_MAX_WATCHED)
        # The program's object that the evaluator last took an attribute from.
        self.used: int | None = None
        # The program's modules. Any call may depend on what they hold.
        self.modules: set[int] = set()

    def watch(self, codec: Codec, holder: Any, name: str | None = None) -> None:
        """`codec` has just carried the value. Without a `name` it was a constructor's argument."""
        if codec.seen and 0 < len(codec.seen.objects) <= _MAX_OBJECTS:
            self.watched.append(_Copy(codec, holder.__number__, name))

    def before(self, call: Call) -> None:
        """A large value is compared at uses 1, 2, 4 and so on, so that many calls stay cheap."""
        if call.op == "getattr":
            self.used = call.args[0].__number__
        if not self.watched:
            return
        used = {it.__number__ for it in call.args if is_remote(it)}
        if call.op == "setattr":
            # What the program holds is replaced.
            stale = [it for it in self.watched if it.holder in used and it.name == call.args[1]]
            self.watched = deque((it for it in self.watched if it not in stale), _MAX_WATCHED)
        for it in list(self.watched) if call.op in _USES else ():
            if it.holder in used or it.holder == self.used or it.holder in self.modules:
                it.uses += 1
                is_due = it.size <= _FEW_ITEMS or not it.uses & (it.uses - 1)
                if is_due and it.snapshot.has_changed():
                    why = "the evaluator changed its copy of a value that the program holds too"
                    why += ", and the program would not see that; change a copy of your own, or"
                    notes.fail("stop", f"{why} assign the attribute again. {notes.ONE_JAIL}")
