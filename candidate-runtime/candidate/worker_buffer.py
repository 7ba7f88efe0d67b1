"""The memory that a worker shares with the broker: a half for a request's attachments, and a half
for its reply's.

Every copy that the worker makes counts in a call's time. So a form of `parlatory_attachments` may
point into this memory during a call, and gets a copy of its own only if it outlives the call.
In a measured call the broker also copies large arrays straight to and from the worker's own memory,
at addresses that are listed after the two halves.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from _weakref import ref

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_DESCRIPTOR = 4
_HALF = 64 << 20
_TABLE = 8 * 1024
# A smaller array is copied as quickly as its address is found.
_MIN_DIRECT = 64 << 10
# The process whose memory the broker reaches.
_WORKER_PID = 2


class SharedBuffer:
    def __init__(self) -> None:
        self._memory: memoryview | None = None
        # The process, and the thread while it is inside the program's `handle`.
        self.pid = 0
        self.caller: int | None = None
        # Whatever has a view of the memory as its `content`.
        self.holders: list[ref[Any]] = []
        # What has been put into the reply's half during this call: holder, offset and view.
        self._staged: list[tuple[ref[Any], int, memoryview]] = []
        # Whether the broker can read this call's reply where it lies, and the reply until it has.
        self.may_lend = False
        self.lent: list[tuple[Any, int]] = []
        # For each attachment of the coming request, an array that the broker is to fill, or None.
        self.room: list[Any] = []

    def make_room(self, lengths: list[int]) -> None:
        self.lent, numpy = [], sys.modules.get("numpy") if self.pid == _WORKER_PID else None
        try:
            self.room = [
                numpy.empty(it, "B") if numpy and it >= _MIN_DIRECT else None for it in lengths
            ]
        except Exception:
            # The call itself will say if memory is short, and numpy may be a stub.
            self.room = [None] * len(lengths)
        self._list([0 if it is None else _address(it) for it in self.room])

    def take_room(self) -> list[tuple[Any, bool]]:
        """Each array that the broker has filled, and whether it found only finite doubles there."""
        room, self.room = self.room, []
        return list(zip(room, map(bool, self._mapped()[2 * _HALF :]), strict=False))

    def request(self, lengths: list[int]) -> list[memoryview]:
        rest, views = self._mapped().toreadonly(), []
        for length in lengths:
            views.append(rest[:length])
            rest = rest[length:]
        return views

    def hold(self, holder: object) -> None:
        self.holders.append(ref(holder))

    def stage(self, holder: Any) -> bool:
        """Copies `holder.content` to where it will be if the reply has it next."""
        if self.caller != get_ident() or self.pid != os.getpid():
            return False
        while self._staged and self._staged[-1][0]() is None:
            self._staged.pop()
        start = self._staged[-1][1] + len(self._staged[-1][2]) if self._staged else _HALF
        if start + len(holder.content) > 2 * _HALF:
            return False
        view = self._mapped()[start : start + len(holder.content)]
        view[:], holder.content = holder.content, view
        self._staged.append((ref(holder), start, view))
        self.hold(holder)
        return True

    def release(self) -> None:
        """Gives each holder that is still alive a copy."""
        for it in self.holders[:]:
            if (holder := it()) is not None:
                holder.content = bytes(holder.content)

    def reply(self, attachments: list[Any]) -> None:
        """Ends the call, and leaves these end to end in the reply's half."""
        self.release()
        staged, self._staged, self.holders = self._staged, [], []
        # The broker says so if they are too long.
        if sum(map(len, attachments)) > _HALF:
            return
        offsets, start, moves = {id(view): at for _, at, view in staged}, _HALF, []
        addresses = [_lent_address(it) if self.may_lend else 0 for it in attachments]
        for it, address in zip(attachments, addresses, strict=True):
            if not address and (at := offsets.get(id(it))) != start:
                moves.append((start, it if at is None else bytes(it)))
            start += len(it)
        if self.may_lend and attachments:
            self._list(addresses)
            self.lent = list(zip(attachments, addresses, strict=True))
        for start, it in moves:
            self._mapped()[start : start + len(it)] = it

    def copy_lent(self) -> None:
        start = _HALF
        for it, address in self.lent:
            if address:
                self._mapped()[start : start + len(it)] = it
            start += len(it)

    def _list(self, addresses: list[int]) -> None:
        table = b"".join([it.to_bytes(8, "little") for it in addresses])
        self._mapped()[2 * _HALF : 2 * _HALF + len(table)] = table

    def _mapped(self) -> memoryview:
        if self._memory is None:
            from mmap import mmap

            self._memory = memoryview(mmap(_DESCRIPTOR, 2 * _HALF + _TABLE))
            os.register_at_fork(before=self.release)
        return self._memory


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


def _lent_address(attachment: Any) -> int:
    """Only a view of the whole of an array has one."""
    array: Any = getattr(attachment, "obj", None)
    if len(attachment) < _MIN_DIRECT or os.getpid() != _WORKER_PID:
        return 0
    is_array = type(array) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return _address(array) if is_array and array.nbytes == len(attachment) else 0


buffer = SharedBuffer()
