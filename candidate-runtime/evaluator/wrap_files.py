"""Brings back the files that the program writes at a path which the evaluator has passed it.

Only a path in the evaluator's scratch space counts. A file that the evaluator has made there goes
to the program too. A directory's files do not, and none of them is ever replaced.
"""

from __future__ import annotations

import os
import re

import wrap_notes as notes
from parlatory_attachments import attach, content
from wrap_notes import SETTINGS

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

PATH = re.compile(r"/[^\0\n]{1,1000}|[\w./-]{1,1000}\.[A-Za-z]\w{0,9}")
_MAX_ITEMS = 64
# Where the program has a path that is not in its own scratch space.
_ELSEWHERE = "/tmp/.parlatory-evaluator"
# Whole scratch spaces, and the evaluator's verdict.
_NEVER = {"/tmp", "/workspace", "/results", *SETTINGS["writable"]}
_NEVER |= {f"/results/{it}" for it in ("report.json", "analysis/metrics.json")}
_NEVER |= {"/results/analysis/correct.json", "/results/analysis/artifacts.json"}
# The forms whose strings are the codec's own, and the one such string that an array has.
_NO_TEXT = {"object", "float", "int", "packed", "type"}
_DTYPE = re.compile(r"[<>|=][biufc]\d+|(float|u?int|complex)\d+|bool")
# Python would run these without compiling them.
_COMPILED = (".so", ".pyc", ".pth", ".zip", ".egg")


class Files:
    def __init__(self) -> None:
        # By the program's name for it: each path that has been passed, and its kind.
        self.passed: dict[str, tuple[str, str]] = {}
        self.brought: set[str] = set()
        # Paths that have been passed, and whose files stay here.
        self.withheld: set[str] = set()
        # The evaluator may pass one reply on to the next call. That must not pick a file.
        self.from_program: set[str] = set()

    def offer(self, args: Any, kwargs: Any) -> tuple[Any, Any, list[object]]:
        """The arguments as the program gets them, and the paths among them."""
        offers: list[object] = []

        def visit(value: Any) -> Any:
            kind = type(value)
            if kind is str or hasattr(kind, "__fspath__") and kind.__module__.startswith("pathlib"):
                theirs = self._offer(os.fspath(value), kind is not str, offers)
                return value if theirs is None else kind(theirs)
            return value

        def visit_all(value: Any) -> Any:
            if type(value) not in (list, tuple, dict) or len(value) > _MAX_ITEMS:
                return visit(value)
            items = list(value.values() if type(value) is dict else value)
            changed = list(map(visit, items))
            if all(new is old for new, old in zip(changed, items, strict=True)):
                return value
            is_dict = type(value) is dict
            return dict(zip(value, changed, strict=True)) if is_dict else type(value)(changed)

        args = tuple(map(visit_all, args))
        return args, {name: visit_all(it) for name, it in kwargs.items()}, offers

    def take(self, reply: dict[str, Any]) -> None:
        for theirs, relative, form in reply.get("files", ()):
            path, kind = self.passed[theirs]
            if kind == "directory":
                target = os.path.realpath(os.path.join(path, relative))
                if not target.startswith(f"{path}/") or target in _NEVER:
                    raise ValueError("outside the directory")
                is_new = target in self.brought or not os.path.lexists(target)
                if not is_new or target.endswith(_COMPILED):
                    why = "the program wrote compiled code, or over one of the evaluator's files"
                    notes.fail("fault", f"{why}, in a directory that it was passed", OSError)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                path = target
            notes.mark("text")
            notes.mark("file")
            self.brought.add(path)
            with open(path, "wb") as file:
                file.write(content(form))
        for name in reply.get("made", ()):
            notes.add("made", name)
        if type(value := reply.get("value")) is str and value.startswith(f"{_ELSEWHERE}/"):
            is_passed = any(f"{value}/".startswith(f"{it}/") for it in self.passed)
            reply["value"] = value.removeprefix(_ELSEWHERE) if is_passed else value
        self._note_paths([reply.get(it) for it in ("value", "changes", "callback", "raised")])

    def check_sought(self, theirs: str, is_listing: bool) -> None:
        """The program has listed this directory, or has not found this path."""
        path = os.path.realpath(
            os.path.join(SETTINGS["working_directory"], theirs.removeprefix(_ELSEWHERE))
        )
        offered = {it for it, kind in self.passed.values() if kind == "file"} - self.withheld
        written = set(notes.lines("wrote")) if notes.is_marked("wrote") else set()
        if any(f"{path}/".startswith(f"{it}/") for it in self.withheld):
            files = (f"{top}/{name}" for top, _, names in os.walk(path) for name in names)
            found = [path] if os.path.isfile(path) else files
            why = "the program looks for files in a path that it was passed, and they do not cross"
            why += "; pass each file's path, or name the user's own files with --share"
        else:
            found = (it for it in written if path == (os.path.dirname(it) if is_listing else it))
            why = "the program looks for a file that the evaluator wrote; pass the file's path"
        if any(it not in self.brought and it not in offered and os.path.exists(it) for it in found):
            notes.fail("stop", why)

    def _offer(self, given: str, is_path: bool, offers: list[object]) -> str | None:
        """The program's name for it, if that is another."""
        if not is_path and (len(given) > 1000 or not PATH.fullmatch(given)) or "\0" in given:
            return None
        if given in self.from_program and given not in self.passed:
            return None
        path = os.path.realpath(given)
        for shared, copy in SETTINGS["shared_paths"].items():
            if f"{path}/".startswith(f"{shared}/"):
                return None if os.path.dirname(given) == "" else copy + path[len(shared) :]
        place = path if os.path.lexists(path) else os.path.dirname(path)
        if path in _NEVER or path.startswith(("/dev/", "/proc/")) or not os.access(place, os.W_OK):
            self.withheld |= {path} if place == path and path not in ("/", "/tmp") else set()
            return None
        kind = "directory" if os.path.isdir(path) else "file"
        data: object = None
        # The copies of the user's own files are no more the program's than the originals.
        is_users = any(f"{path}/".startswith(f"{it}/") for it in SETTINGS["copied"])
        if os.path.isfile(path) and (not is_users or path in self.brought):
            with open(path, "rb") as file:
                data = attach(file.read())
        elif place == path:
            self.withheld.add(path)
        is_same = given.startswith("/tmp/") or not given.startswith(("/", ".."))
        theirs = given if is_same else _ELSEWHERE + path
        self.passed[theirs] = path, kind
        offers.append([theirs, kind, data])
        return None if is_same else theirs

    def _note_paths(self, forms: list[Any]) -> None:
        for form in forms:
            if type(form) is str:
                if len(form) <= 1001 and ("/" in form or "." in form):
                    self.from_program.add(form)
                if not _DTYPE.fullmatch(form):
                    notes.mark("returned")
            elif type(form) is list:
                forms += form
            elif type(form) is dict:
                for kind, body in form.items():
                    if kind == "dict" and type(body) is dict:
                        forms += [*body, *body.values()]
                    elif kind not in _NO_TEXT:
                        forms.append(body)
