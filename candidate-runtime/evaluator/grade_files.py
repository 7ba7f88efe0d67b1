"""Copies to a sample the files that its test passes it, and brings back what it does to them."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import wrap_frames
from parlatory_attachments import content
from wrap_files import PATH, Files

_NAME = re.compile(r"(?<![\w./-])(/tmp/[\w./-]*\w|[\w./-]+\.[A-Za-z]\w{0,9})(?![\w(/]|\.\w)")
_MAX_NAMES = 32
# Text that may be a relative path, or may be no path at all.
_WORD = re.compile(r"(?!\.\.)[\w.][\w./ -]{0,199}")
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
    """Also takes a word, or a path whose parent is missing, for a place that may be filled."""

    def __init__(self, takes_words: bool) -> None:
        super().__init__()
        self._takes_words = takes_words
        self._guessed: set[str] = set()

    def _offer(self, given: str, is_path: bool, offers: list[Any]) -> str | None:
        is_path = is_path or len(given) <= 1000 and bool(PATH.fullmatch(given))
        is_word = self._takes_words and _WORD.fullmatch(given)
        if not (is_path or is_word) or os.path.lexists(given) or given in self.from_program:
            return super()._offer(given, is_path, offers)
        top = given
        while not os.path.lexists(os.path.dirname(top) or "."):
            top = os.path.dirname(top)
        count, is_known = len(offers), top in self.passed and top not in self._guessed
        theirs = super()._offer(top, True, offers)
        if len(offers) > count and not is_known and (top != given or not is_path):
            offers[-1][1] = "absent" if is_path else "guess"
            self._guessed |= set() if is_path else {top}
        return theirs and theirs + given[len(top) :]

    def forget_guesses(self) -> None:
        """Words that have turned out to be no paths would crowd out those that are."""
        for it in self._guessed:
            if it in self.passed and not os.path.lexists(self.passed[it][0]):
                del self.passed[it]
        self._guessed = set()


class SharedFiles:
    def __init__(self, prompt: str, uses_files: bool) -> None:
        self._files = _Files(uses_files)
        # The sample has been told these, and so is not passed them. The test's own literals would
        # tell it what is expected.
        names = sorted(_NAME.finditer(prompt), key=lambda it: prompt[it.start() - 1] not in "'\"`")
        self._named = list(dict.fromkeys(it[0] for it in names))[:_MAX_NAMES]
        # What was stored at each path that the sample has returned.
        self._returned: dict[str, bytes] = {}

    def offer(self, arguments: Any, keywords: Any) -> tuple[Any, Any, list[object]]:
        # A file goes before its directory, which would take it for a new one.
        beneath = [path for it in (*arguments, *keywords.values()) for path in self._beneath(it)]
        recent = [Path(it) for it, (_, kind) in self._files.passed.items() if kind == "file"]
        offers = self._files.offer([*self._named, *recent[-_RECENT_FILES:], *beneath], {})[2]
        arguments, keywords, passed = self._files.offer(arguments, keywords)
        return arguments, keywords, offers + passed

    def overwritten(self, report: Any) -> set[str]:
        """The test's own files that a call has changed or removed."""
        paths = {self._path(name, relative) for name, relative, _ in report.get("files", ())}
        paths |= set(map(self._path, report["removed"]))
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
                self._files.brought.add(path)
                _write(path, content(form))
        for name, form in report.get("returned", ()):
            self._take_returned(os.path.realpath(name), content(form))
        self._files.forget_guesses()
        self._note_strings([reply.get(it) for it in ("value", "changes", "text")])

    def _take_returned(self, path: str, data: bytes) -> None:
        """It replaces nothing of the test's, and is nothing that Python would load unasked."""
        is_scratch = any(path.startswith(f"{it}/") for it in _SCRATCH)
        if not is_scratch or "/." in path or path.endswith((".py", *_COMPILED)):
            return
        if os.path.lexists(path):
            if not os.path.isfile(path) or Path(path).read_bytes() != self._returned.get(path):
                return
        self._returned[path] = data
        _write(path, data)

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
        if not issubclass(type(value), str | Path) or not os.path.exists(text := str(value)):
            return []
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


def _write(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Path(path).write_bytes(data)
