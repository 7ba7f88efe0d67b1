"""Notes each variable, file and module that the evaluator's own code looks for in vain.

It may well catch the error or use a default, and go on to a score that it would not give natively.
"""

from __future__ import annotations

import os
import sys

import wrap_frames as frames
import wrap_notes as notes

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
# These look before they open, and raise if they find nothing.
_LOADERS = ("numpy", "scipy", "pandas", "torch", "joblib")
# What this process has opened for writing since the program made a file of that name.
_rewritten: set[str] = set()
_PREFIXES = {"get": "optional_", "pop": "probed_", "__contains__": "probed_"}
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
                kind = _PREFIXES.get(frame.f_code.co_name, "") if asker is not frame else ""
                notes.miss(f"{kind}variable", os.fsdecode(name))
            raise

    environment.__getitem__ = __getitem__
    sys.meta_path.append(_LastFinder)


def file(path: Any, frame: FrameType, kind: str = "file") -> None:
    asker = frames.caller(frame, _READERS)
    if asker is not None and frames.is_own(asker) and isinstance(path, str | bytes | os.PathLike):
        if not (path := os.path.abspath(os.fsdecode(path))).startswith(_SYSTEM):
            _check_made(path)
            reader = frames.caller(frame, [it for it in _READERS if it not in _LOADERS])
            notes.miss(kind if reader is asker else "file", path)


def _check_made(path: str) -> None:
    name = os.path.relpath(path, notes.SETTINGS["working_directory"]).partition("/")[0]
    if path not in _rewritten and name in (notes.read("made") or "").split("\n"):
        why = "the evaluator reads a file that the program wrote in its own working directory"
        notes.fail(
            "stop", f"{why}; pass the file's path as an argument, and it comes back", OSError
        )


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    path = arguments[0]
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        return
    flags = arguments[2] if event == "open" else os.O_CREAT if event == "os.mkdir" else 0
    exists = os.access(path, os.F_OK)
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        if not exists:
            file(path, sys._getframe(1))
        elif event == "open" and notes.is_marked("made"):
            asker = frames.caller(sys._getframe(1), _READERS)
            if asker is not None and frames.is_own(asker):
                _check_made(os.path.abspath(os.fsdecode(path)))
        return
    path = os.path.abspath(os.fsdecode(path))
    if event == "open" and flags & os.O_TRUNC and notes.is_marked("made"):
        _rewritten.add(path)
    place = path if exists else os.path.dirname(path)
    asker = frames.caller(sys._getframe(1), (*_READERS, "logging"))
    if asker is None or not frames.is_own(asker) or path.startswith(_SYSTEM):
        return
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
