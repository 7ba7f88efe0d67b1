"""Stops an evaluation that depends on a change to the evaluator's copy of a value that both hold.

That is an attribute which it has read or set, or an argument that the program has kept. The change
is not passed on, since the evaluator may put its answers there, unless it passes that value again.
The program's `wrap_stale` says whether it has read an argument that is out of date.
"""

from __future__ import annotations

import wrap_changes
import wrap_notes as notes
from wrap_changes import MAX_OBJECTS, MAX_WATCHED, Kept
from wrap_remote import is_remote

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from wrap_codec import Codec
    from wrap_session import Call, Message

_USES = ("call", "run", "next", "getitem", "iter", "len")
_MAX_OWNERS = 4


class _Copy:
    def __init__(self, codec: Codec, key: Any, holder: int | None = None) -> None:
        # The key is an attribute's name, or the program's number for a call's arguments.
        self.key, self.holder, self.snapshot = key, holder, Kept(codec)
        # For each argument, the outermost objects that can be changed.
        self.roots: list[list[object]] = []
        # The objects of which the program has an old copy.
        self.stale: set[int] = set()

    def stale_roots(self) -> set[int]:
        """The program learns which arguments have changed, and nothing of where."""
        numbers = self.snapshot.numbers
        keys = {id(self.snapshot.states[at][0]) for at in self.stale}
        roots = (it for its in self.roots if keys & wrap_changes.reachable(its) for it in its)
        return {numbers[id(it)] for it in roots if id(it) in numbers}

    def changed(self) -> set[int]:
        changed = self.snapshot.changed()
        if changed and self.snapshot.is_late:
            why = "the evaluator changed a value that the program holds too, and it is too large to"
            why += " compare at every call, so the program may have used the old one; change a copy"
            notes.fail("stop", f"{why} of your own. {notes.ONE_JAIL}")
        self.snapshot.is_late = False
        return changed

    def finish(self) -> None:
        if self.snapshot.is_late:
            self.changed()


class Copies:
    def __init__(self) -> None:
        self.watched: list[_Copy] = []
        self.kept: dict[int, _Copy] = {}
        # The program's modules. Any call may depend on what they hold.
        self.modules: set[int] = set()
        # Taking a method uses nothing, though a property would.
        self.methods: set[str] = set()

    def watch(self, codec: Codec, holder: Any, name: str | None = None) -> None:
        """`codec` has just carried the value. Without a `name` it was a constructor's argument."""
        if codec.seen and 0 < len(codec.seen.objects) <= MAX_OBJECTS:
            self.watched.append(_Copy(codec, name, holder.__number__))
            if len(self.watched) > MAX_WATCHED:
                self.watched.pop(0).finish()

    def called(self, call: Call, codec: Codec, value: Any) -> None:
        """`codec` has carried the arguments, and some of them can be changed."""
        if call.kept is not None:
            if old := self.kept.get(call.kept % MAX_WATCHED):
                old.finish()
            new = self.kept[call.kept % MAX_WATCHED] = _Copy(codec, call.kept)
            new.roots = [_roots(it) for it in (*call.args, *call.kwargs.values())]
        # The program's view of a tensor does not show that it has kept it.
        elif is_remote(value) and codec.seen:
            if any(type(it).__module__ == "torch" for it in codec.seen.objects):
                self.watch(codec, value)

    def returned(self, call: Call, value: Any) -> None:
        """Using a method, or anything else that came from an object, is a use of that object."""
        if call.copy:
            call.copy.finish()
        if is_remote(value) and call.args and is_remote(source := call.args[0]):
            owners = (*source.__owners__, source.__number__)[-_MAX_OWNERS:]
            object.__setattr__(value, "__owners__", owners)
            if call.op == "getattr" and callable(value):
                self.methods.add(call.args[1])

    def before(self, call: Call) -> Message:
        """The request's further members."""
        if call.op == "setattr":
            # What the program holds is replaced.
            place = call.args[0].__number__, call.args[1]
            self.watched = [it for it in self.watched if (it.holder, it.key) != place]
        if self.watched and call.op in _USES:
            remotes = [it for it in call.args if is_remote(it)]
            used = self.modules.union(*((it.__number__, *it.__owners__) for it in remotes))
            due = [it for it in self.watched if it.holder in used and it.snapshot.is_due()]
            if any(it.changed() for it in due):
                _stop("would not see that", "assign the attribute again")
        is_method = call.op == "getattr" and call.args[1] in self.methods
        return {} if is_method or not self.kept else self._compare_kept([call.args, call.kwargs])

    def calls_back(self, call: Call, codec: Codec) -> None:
        """A callback is about to run. `codec` has carried the call's arguments."""
        # The dict of keywords is always among them.
        if call.copy is None and codec.seen and 1 < len(codec.seen.objects) <= MAX_OBJECTS:
            call.copy = _Copy(codec, None)

    def called_back(self, call: Call) -> Message:
        """The further members of the request to resume."""
        if call.copy and call.copy.snapshot.is_due() and call.copy.changed():
            _stop("would not see that", "have the callback return what is new")
        return self._compare_kept([])

    def _compare_kept(self, arguments: list[object]) -> Message:
        """Only the changes that these would show the program anyway are sent."""
        members: Message = {}
        given = wrap_changes.reachable(arguments)
        for it in list(self.kept.values()):
            snapshot = it.snapshot
            passed = {snapshot.numbers[key] for key in snapshot.numbers.keys() & given}
            if not (passed or snapshot.is_due()):
                continue
            changed, known = it.changed(), it.stale
            if renewed := passed & changed:
                members.setdefault("renewed", []).append([it.key, snapshot.changes(renewed)])
                snapshot.renew(renewed)
            it.stale = changed - passed
            if it.stale != known or renewed and it.stale:
                roots = sorted(it.stale_roots() - passed) if it.stale else None
                members.setdefault("stale", []).append([it.key, roots, sorted(passed)])
            if passed:
                snapshot.uses = 0
        return members

    def take(self, call: Call, reply: Message) -> None:
        """What is wrong with the reply raises an error of a built-in class."""
        if "used_stale" in reply:
            _stop("has used the old one", "pass the value again")
        for number, parts in reply.get("exposed", ()):
            if (it := self._kept(number)) and it.stale.intersection(parts):
                _stop("may use the old one", "pass the value again")
        if "kept" in reply:
            call.kept = int.__int__(reply["kept"])
        for number in reply.get("released", ()):
            if self._kept(number):
                del self.kept[number % MAX_WATCHED]
        for number, changes in reply.get("renewed", ()):
            if not notes.SETTINGS["allow_in_place"]:
                raise ValueError("it is this side that decides")
            if it := self._kept(number):
                wrap_changes.apply(it.snapshot.codec, changes)
                it.snapshot.renew(changed for changed, _ in changes)

    def finish(self) -> None:
        """The evaluator will make no more calls."""
        for it in (*self.watched, *self.kept.values()):
            it.finish()

    def _kept(self, number: int) -> _Copy | None:
        it = self.kept.get(number % MAX_WATCHED)
        return it if it and it.key == number else None


def _roots(value: Any) -> list[object]:
    if not issubclass(type(value), tuple):
        return [value]
    return [root for it in value if type(it) not in wrap_changes.SCALARS for root in _roots(it)]


def _stop(effect: str, advice: str) -> NoReturn:
    why = "the evaluator changed its copy of a value that the program holds too, and the program"
    notes.fail("stop", f"{why} {effect}; change a copy of your own, or {advice}. {notes.ONE_JAIL}")
