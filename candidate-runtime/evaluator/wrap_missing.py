"""Notes each variable, file and module that the evaluator's own code looks for in vain.

It may well catch the error or use a default, and go on to a score that it would not give natively.
"""

from __future__ import annotations

import os
import sys

import wrap_frames as frames
import wrap_meters
import wrap_notes as notes
import wrap_returned

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_OURS = ("wrap_source", "wrap_hooks", __name__)
# These open a path that their caller names.
_READERS = (
    *"os posixpath genericpath pathlib glob shutil io codecs gzip bz2 lzma zipfile tarfile".split(),
    *"configparser sqlite3 numpy scipy pandas torch PIL h5py joblib".split(),
    *_OURS,
)
# What this process has opened for writing since the program made a file of that name.
_rewritten: set[str] = set()
# What the listing that comes next is matched against, if it is for `glob`.
_pattern = "*"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib", "/broker", "/results/")


def install() -> None:
    environment: Any = type(os.environ)
    ordinary = environment.__getitem__

    def __getitem__(self: Any, name: Any) -> Any:
        try:
            return ordinary(self, name)
        except KeyError:
            frame = sys._getframe(1)
            asker = frames.caller(frame, ("os", "collections", "_collections_abc"))
            # To give a variable a default is how an evaluator configures a library.
            if asker is not None and frames.is_own(asker) and frame.f_code.co_name != "setdefault":
                kind = "variable" if asker is frame else "optional_variable"
                notes.miss(kind, os.fsdecode(name))
            raise

    environment.__getitem__ = __getitem__
    sys.meta_path.append(_LastFinder)


def file(path: Any, frame: FrameType) -> None:
    if _is_asked_by_own(frame) and isinstance(path, str | bytes | os.PathLike):
        if not (path := os.path.abspath(os.fsdecode(path))).startswith(_SYSTEM):
            _check_made(path)
            notes.miss("file", path)


def glob(event: str, arguments: tuple[Any, ...]) -> None:
    global _pattern
    _pattern = os.path.basename(os.fsdecode(arguments[event != "glob.glob"]))


def _is_asked_by_own(frame: FrameType, *others: str) -> bool:
    asker = frames.caller(frame, (*_READERS, *others))
    return asker is not None and frames.is_own(asker)


def _check_made(path: str) -> None:
    if path not in _rewritten and any(f"{path}/".startswith(f"{it}/") for it in _made()):
        _stop_for_made("reads")


def _check_listing(path: str, frame: FrameType) -> None:
    from fnmatch import fnmatchcase

    asker = frames.caller(frame, _OURS)
    is_glob = (
        asker and frames.package(asker) in ("glob", "pathlib") and asker.f_code.co_name != "iterdir"
    )
    for it in _made():
        if os.path.dirname(it) == path and not os.access(it, os.F_OK):
            if not is_glob or fnmatchcase(os.path.basename(it), _pattern):
                _stop_for_made("lists a directory that lacks")


def _made() -> list[str]:
    return [os.path.join(notes.SETTINGS["working_directory"], it) for it in notes.lines("made")]


def _stop_for_made(what: str) -> None:
    why = f"the evaluator {what} a file that the program wrote in its own working directory or /tmp"
    notes.fail("stop", f"{why}; pass the file's path as an argument, and it comes back", OSError)


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    path, frame = "." if arguments[0] is None else arguments[0], sys._getframe(1)
    if not isinstance(path, str | bytes | os.PathLike) or not _is_asked_by_own(frame, "logging"):
        return
    if "\0" in (path := os.path.abspath(os.fsdecode(path))):
        return
    flags = arguments[2] if event == "open" else os.O_CREAT if event == "os.mkdir" else 0
    exists = os.access(path, os.F_OK)
    if event == "open" and not flags & os.O_WRONLY:
        wrap_returned.reads(path)
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        if event == "open":
            wrap_meters.opened(path)
        if not exists:
            file(path, frame)
        elif event == "open":
            wrap_returned.opened(path)
            _check_made(path)
        elif notes.is_marked("made"):
            _check_listing(path, frame)
        return
    if path.startswith(_SYSTEM):
        return
    if event == "open":
        notes.add("wrote", path)
        if flags & os.O_TRUNC and notes.is_marked("made"):
            _rewritten.add(path)
    place = path if exists else os.path.dirname(path)
    if not os.access(place, os.F_OK):
        notes.miss("file", place)
    elif not frames.is_writable(place) and not (exists and event == "os.mkdir"):
        notes.miss("read_only", path)


class _LastFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        libraries = ("importlib", "_frozen_importlib", "_frozen_importlib_external", "wrap_imports")
        asker = frames.caller(sys._getframe(1), libraries)
        if path is None and asker is not None and frames.is_own(asker):
            for entry in filter(frames.is_own_file, (f"{it or '.'}/" for it in sys.path)):
                for suffix in (".py", "/__init__.py"):
                    notes.miss("module", os.path.abspath(f"{entry}{name}{suffix}"))
