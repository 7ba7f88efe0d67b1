"""Copies to a sample the files that its test passes it, and brings back what it does to them."""

from __future__ import annotations

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import wrap_frames
from parlatory_attachments import content
from wrap_files import PATH, Files

_NAME = re.compile(r"(?<![\w./-])(/tmp/[\w./-]*\w|[\w./-]+\.[A-Za-z]\w{0,9})(?![\w(/]|\.\w)")
_MAX_NAMES = 32
# Linux allows no longer name.
_MAX_NAME_BYTES = 255
# An object of the sample's may hold a path, so the last few files go with every call.
_RECENT_FILES = 16
_COMPILED = (".so", ".pyc", ".pth")

_START = os.getcwd()
_SCRATCH = {it for it in (_START, "/tmp") if wrap_frames.is_writable(it)}
_ENTRIES = {it for top in _SCRATCH for it in Path(top).iterdir()}


def restore() -> None:
    """Removes what a run of the test has left in scratch space."""
    os.chdir(_START)
    for it in {it for top in _SCRATCH for it in Path(top).iterdir()} - _ENTRIES:
        if it.is_dir() and not it.is_symlink():
            shutil.rmtree(it, ignore_errors=True)
        else:
            it.unlink()


class _Files(Files):
    """Also takes a path whose parent is missing for a place that may be filled."""

    def _offer(self, given: str, is_path: bool, offers: list[Any]) -> str | None:
        if not (is_path or len(given) <= 1000 and PATH.fullmatch(given)):
            return None
        if max(map(len, given.encode(errors="replace").split(b"/"))) > _MAX_NAME_BYTES:
            return None
        if os.path.lexists(given) or given in self.from_program:
            return super()._offer(given, True, offers)
        top = given
        while not os.path.lexists(os.path.dirname(top) or "."):
            top = os.path.dirname(top)
        count, is_known = len(offers), top in self.passed
        theirs = super()._offer(top, True, offers)
        if len(offers) > count and not is_known and top != given:
            offers[-1][1] = "absent"
        return theirs and theirs + given[len(top) :]


class SharedFiles:
    def __init__(self, prompt: str) -> None:
        self._files = _Files()
        # The sample has been told these, and so is not passed them. The test's own literals would
        # tell it what is expected.
        names = sorted(_NAME.finditer(prompt), key=lambda it: prompt[it.start() - 1] not in "'\"`")
        self._named = list(dict.fromkeys(it[0] for it in names))[:_MAX_NAMES]
        # What the sample has made at other paths: by its name for each, the path here.
        self._made: dict[str, str] = {}
        # The time and size of each file that has come back, which any write by the test changes.
        self._stamps: dict[str, tuple[int, int]] = {}
        # The text that the test has passed, which may name a directory to fill.
        self._words: set[str] = set()

    def gone(self) -> list[str]:
        """The sample's names for what it has made, and the test has removed or taken over since."""
        for path, stamp in list(self._stamps.items()):
            now = _stamp(path) if os.path.isfile(path) else None
            if now != stamp:
                del self._stamps[path]
                self._files.brought.discard(path)
        names = [
            name
            for name, path in self._made.items()
            if os.path.realpath(name) != path or not (path in self._stamps or os.path.isdir(path))
        ]
        for name in names:
            del self._made[name]
        return names

    def offer(self, arguments: Any, keywords: Any) -> tuple[Any, Any, list[object]]:
        words = {it for it in (*arguments, *keywords.values()) if _may_be_name(it)}
        self._words |= words - self._files.from_program
        # A file goes before its directory, which would take it for a new one.
        beneath = [path for it in (*arguments, *keywords.values()) for path in self._beneath(it)]
        recent = [Path(it) for it, (_, kind) in self._files.passed.items() if kind == "file"]
        offers = self._files.offer([*self._named, *recent[-_RECENT_FILES:], *beneath], {})[2]
        arguments, keywords, passed = self._files.offer(arguments, keywords)
        return arguments, keywords, offers + passed

    def written(self, report: Any) -> set[str]:
        """The files that a call has written at or beneath the paths that it was passed."""
        return {self._path(name, relative) for name, relative, _ in report.get("files", ())}

    def overwritten(self, report: Any) -> set[str]:
        """The test's own files that a call has changed or removed."""
        paths = self.written(report) | set(map(self._path, report["removed"]))
        return {
            it for it in paths - self._files.brought if os.path.isfile(it) and os.path.getsize(it)
        }

    def take(self, reply: Any, spared: set[str]) -> None:
        """The `reply` may be hostile. The `spared` files stay as they are."""
        report, shared = reply["context"], self._shared()
        for path in sorted(set(map(self._path, report["removed"])) - spared, reverse=True):
            # A directory stays if it has files that the sample was not given.
            with suppress(OSError):
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)
        for name, relative in report["directories"]:
            os.makedirs(self._path(name, relative), exist_ok=True)
        for name, relative, form in report.get("files", ()):
            path = self._path(name, relative)
            is_own = os.path.lexists(path) and path not in self._files.brought
            if path not in shared and (is_own or path.endswith(_COMPILED)):
                raise ValueError("it wrote compiled code, or over a file that it was not given")
            if path not in spared:
                self._write(path, content(form))
        for name in sorted(self._made.keys() & report.get("gone", ()), reverse=True):
            with suppress(OSError):
                path = self._made.pop(name)
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)
        for name, form in report.get("written", ()):
            self._take_new(name, form)
        self._note_strings([reply.get(it) for it in ("value", "changes", "text")])

    def _take_new(self, name: str, form: object) -> None:
        """It changes nothing of the test's, and is nothing that Python would load unasked."""
        path = os.path.realpath(name)
        top = next((it for it in _SCRATCH if path.startswith(f"{it}/")), None)
        if top is None or path.startswith(f"{top}/.") or path.endswith(_COMPILED):
            return
        first = Path(path).relative_to(top).parts[0]
        if path.endswith(".py") and first not in self._words:
            return
        # A test may compute what it expects from all that one of its directories holds.
        shared = self._shared()
        known = {top, os.getcwd(), *self._made.values(), *shared, *map(os.path.dirname, shared)}
        if next(it for it in map(str, Path(path).parents) if os.path.lexists(it)) not in known:
            return
        # A test empties a log before each case.
        is_empty = os.path.isfile(path) and not os.path.getsize(path)
        if os.path.lexists(path) and self._made.get(name) != path and not is_empty:
            return
        # The test may have put a file where the sample has a directory, or the reverse.
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
            os.makedirs(path, exist_ok=True) if form is None else self._write(path, content(form))
            self._made[name] = path

    def _write(self, path: str, data: bytes) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(data)
        # A file's clock is coarse, so the test's next write could leave the same time.
        os.utime(path, (earlier := time.time() - 1, earlier))
        self._files.brought.add(path)
        self._stamps[path] = _stamp(path)

    def _note_strings(self, forms: list[Any]) -> None:
        """The test may pass one of them back, which must not pick a file."""
        for form in forms:
            if type(form) is str:
                self._files.from_program.add(form)
            elif type(form) is list:
                forms += form
            elif type(form) is dict:
                forms += [*form, *form.values()] if len(form) > 1 else _contents(form)

    def _shared(self) -> set[str]:
        return {path for path, _ in self._files.passed.values()}

    def _path(self, name: str, relative: str = ".") -> str:
        top = self._files.passed[name][0]
        path = os.path.realpath(os.path.join(top, relative))
        if not f"{path}/".startswith(f"{top}/"):
            raise ValueError("a path is outside its directory")
        return path

    def _beneath(self, value: object) -> list[Path]:
        """What is at or beneath a path in scratch space, files first."""
        if not issubclass(type(value), str | Path):
            return []
        if not os.path.exists(text := str(value)):
            # A pattern with no directory may be plain text.
            directory, pattern = os.path.split(text)
            if "*" not in pattern or text in self._files.from_program:
                return []
            return [it for it in self._beneath(directory) if it.match(pattern)]
        path = os.path.realpath(text)
        if text in self._files.from_program and path not in self._shared():
            return []
        if os.path.normpath(text) == "." or path == "/tmp" or not wrap_frames.is_writable(text):
            return []
        if not os.access(text, os.W_OK) or path.startswith(("/dev", "/proc", "/results")):
            return []
        return sorted([Path(text), *Path(text).rglob("*")], key=Path.is_dir)


def _contents(form: dict[str, Any]) -> list[Any]:
    """The one key of a form names its kind, and the keys of a dict's body are data."""
    body = form.get("dict")
    return [*body, *body.values()] if type(body) is dict else list(form.values())


def _may_be_name(value: object) -> bool:
    return type(value) is str and len(value) <= _MAX_NAME_BYTES


def _stamp(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_mtime_ns, found.st_size
