"""Stops an evaluator that changes its copy of a value which the program holds too, and goes on.

That is an attribute which it has read or set, or an argument that the program has kept. The change
is not passed on, since the evaluator may put its answers there, unless it passes that value again.
Where the program may only have a leftover from an earlier call, it is a warning.
"""

from __future__ import annotations

from collections import deque

import wrap_changes
import wrap_notes as notes
from wrap_changes import MAX_OBJECTS, MAX_WATCHED, Kept, Watched
from wrap_remote import is_remote

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from wrap_codec import Codec
    from wrap_session import Call, Message

_USES = ("call", "run", "next", "getitem", "iter", "len")
# Comparing this many items takes a few tens of milliseconds.
_BUDGET = 1_000_000
_STALE = (
    "the evaluator changed a value that the program had kept from an earlier call, and the program"
    " has the old one; if it reads that, pass the value again"
)


class _Copy:
    def __init__(self, codec: Codec, holders: set[int | None], key: Any) -> None:
        # The key is an attribute's name.
        self.holders, self.key, self.snapshot = holders, key, Watched(codec)


class _Arguments:
    def __init__(self, codec: Codec, holders: set[int | None], key: int) -> None:
        # The key is the program's number for them.
        self.codec, self.holders, self.key, self.snapshot = codec, holders, key, Kept(codec)
        # The function's number and name, if it seems to have been called only to be given them.
        self.taker: set[object] = set()
        # The same, whatever it returned.
        self.receiver: set[object] = set()
        self.is_warned = False


class Copies:
    def __init__(self) -> None:
        self.watched: deque[_Copy] = deque(maxlen=MAX_WATCHED)
        self.kept: dict[int, _Arguments] = {}
        # The program's object that the evaluator last took an attribute from.
        self.used: int | None = None
        self.attribute: object = None
        # Whether the last call passed something that the program had kept.
        self.has_repeated = False
        # The program's modules. Any call may depend on what they hold.
        self.modules: set[int] = set()

    def watch(self, codec: Codec, holder: Any, name: str | None = None) -> None:
        """`codec` has just carried the value. Without a `name` it was a constructor's argument."""
        if codec.seen and 0 < len(codec.seen.objects) <= MAX_OBJECTS:
            self.watched.append(_Copy(codec, {holder.__number__}, name))

    def called(self, call: Call, codec: Codec, value: Any) -> None:
        """`codec` has carried the arguments, and some of them can be changed."""
        if call.kept is not None:
            holders = _numbers([value]) or {self.used, *_numbers(call.args)}
            it = self.kept[call.kept % MAX_WATCHED] = _Arguments(codec, holders, call.kept)
            if not self.has_repeated:
                it.receiver = self._function(call)
                it.taker = it.receiver if value is None or is_remote(value) else set()
        # The program's view of a tensor does not show that it has kept it.
        elif is_remote(value) and codec.seen:
            if any(type(it).__module__ == "torch" for it in codec.seen.objects):
                self.watch(codec, value)

    def before(self, call: Call) -> Message:
        """The request's further members."""
        if call.op == "getattr":
            self.used, self.attribute = call.args[0].__number__, call.args[1]
        self.has_repeated = False
        if call.op == "setattr":
            # What the program holds is replaced.
            place = _numbers(call.args[:1]), call.args[1]
            others = [it for it in self.watched if (it.holders, it.key) != place]
            self.watched = deque(others, MAX_WATCHED)
        if call.op not in _USES or not (self.watched or self.kept):
            return {}
        if any(it.snapshot.has_changed() for it in self._due(call, self.watched)):
            _stop("assign the attribute again")
        return {"renewed": renewed} if (renewed := self.check_kept(call)) else {}

    def check_kept(self, call: Call) -> list[object]:
        """Gives the changes that this call would show the program anyway."""
        renewed: list[object] = []
        given = wrap_changes.reachable([call.args, call.kwargs]) if self.kept else set()
        due = self._due(call, self.kept.values())
        for it in list(self.kept.values()):
            passed = {it.snapshot.numbers[key] for key in it.snapshot.numbers.keys() & given}
            is_open = not it.is_warned or self._can_only_read(call, it)
            if it in due and is_open and (others := it.snapshot.changed_but(passed)):
                held = call.args[0].__session__.ask("wrap_kept.holds", it.key)
                if type(held) is not list or any(number in held for number in others):
                    self._stop_or_warn(call, it)
                elif not held:
                    self._release(it.key)
                    continue
                else:
                    it.snapshot.renew(others)
            if changed := it.snapshot.changed_among(passed):
                renewed.append([it.key, it.snapshot.changes(changed)])
                it.snapshot.renew(changed)
                # This evaluator passes what it wants the program to see.
                it.taker, it.receiver, self.has_repeated = set(), set(), True
        return renewed

    def _function(self, call: Call) -> set[object]:
        """A method has a new number each time that it is taken."""
        return {*_numbers(call.args[:1]), self.attribute}

    def _can_only_read(self, call: Call, kept: _Arguments) -> bool:
        """Whether this is another function, which has no input but what was kept."""
        is_bare = len(call.args) == 1 and not call.kwargs
        return is_bare and bool(kept.receiver) and not kept.receiver & self._function(call)

    def _stop_or_warn(self, call: Call, kept: _Arguments) -> None:
        is_replaced = len(call.args) + len(call.kwargs) > 1 and kept.taker & self._function(call)
        if kept.taker and not is_replaced or self._can_only_read(call, kept):
            _stop("pass the value again")
        kept.is_warned = not kept.taker
        notes.add("warnings", _STALE)

    def take(self, call: Call, reply: Message) -> None:
        """What is wrong with the reply raises an error of a built-in class."""
        if "kept" in reply:
            call.kept = int.__int__(reply["kept"])
        for number in reply.get("released", ()):
            self._release(number)
        for number, changes in reply.get("renewed", ()):
            if not notes.SETTINGS["allow_in_place"]:
                raise ValueError("it is this side that decides")
            if (it := self.kept.get(number % MAX_WATCHED)) and it.key == number:
                wrap_changes.apply(it.codec, changes)
                it.snapshot = Kept(it.codec)

    def _release(self, number: int) -> None:
        if (it := self.kept.get(number % MAX_WATCHED)) and it.key == number:
            del self.kept[number % MAX_WATCHED]

    def _due(self, call: Call, copies: Any) -> list[Any]:
        used = {self.used, *_numbers(call.args), *self.modules}
        return [it for it in list(copies) if it.holders & used and it.snapshot.is_due(_BUDGET)]


def _numbers(values: Any) -> set[int | None]:
    return {it.__number__ for it in values if is_remote(it)}


def _stop(advice: str) -> NoReturn:
    why = "the evaluator changed its copy of a value that the program holds too, and the program"
    why += f" would not see that; change a copy of your own, or {advice}"
    notes.fail("stop", f"{why}. {notes.ONE_JAIL}")
