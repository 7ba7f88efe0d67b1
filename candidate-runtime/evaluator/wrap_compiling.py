"""Keeps the program's text from running in the evaluator's jail, once the evaluator holds it.

Edited text cannot be recognised. So from then on, all that the evaluator's own files compile from
strings or from writable files runs in the program's jail. A library's own generated code, such as a
dataclass's methods, still runs here.
"""

from __future__ import annotations

import builtins
import os
import re
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType
from weakref import WeakKeyDictionary

import wrap_frames as frames
import wrap_notes as notes
import wrap_patches
import wrap_returned
import wrap_source as source
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, NoReturn

# Of `from __future__ import annotations`, which `compile` and `exec` inherit from their caller.
_ANNOTATIONS = 0x1000000
_ONLY_AST = 0x400
# These run whatever text they are given.
_RUNNERS = ("doctest", "code", "codeop", "bdb", "pdb")
# What multiprocessing unpickles comes from the evaluator's other processes.
_OWN_PICKLES = ("multiprocessing", "concurrent", "joblib")

_compile, _get_code = compile, SourceFileLoader.get_code
# Code that may not run here: its text, mode and flags, or None for code that is inside such code.
_foreign: WeakKeyDictionary[CodeType, tuple[Any, str, int] | None] = WeakKeyDictionary()
_landmarks: list[str] = []
# The text of code that the evaluator has compiled since the program returned some.
_texts: WeakKeyDictionary[CodeType, str | bytes] = WeakKeyDictionary()


def install() -> None:
    # Importing stays as it is, without a frame of ours.
    real = {"exec": exec, "compile": compile}
    for name in ("_frozen_importlib", "_frozen_importlib_external", "runpy"):
        when_imported(name, lambda it: it.__dict__.update(real))
    builtins.exec, builtins.eval = _Runner(exec), _Runner(eval)
    builtins.compile = _Compiler()
    setattr(SourceFileLoader, "get_code", _code_for_loader)  # noqa: B010
    when_imported("runpy", _patch_runpy)
    when_imported("timeit", lambda it: _watch_text(it.Timer, "__init__", "timeit"))
    when_imported("trace", lambda it: _watch_text(it.Trace, "runctx", "trace"))
    for name in ("cProfile", "profile"):
        when_imported(name, lambda it: _watch_text(it.Profile, "runctx", it.__name__))


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Stops the ways to run code that cannot be redirected."""
    if event == "exec":
        _read_if_own(arguments[0])
    if event == "pickle.find_class" and _unpickler(sys._getframe(2)) not in _OWN_PICKLES:
        if notes.is_marked("file") or wrap_returned.may_be_unpickling():
            why = "the evaluator unpickles after a file or text has come from the program"
            notes.fail("stop", f"{why}, which could run the program's code. {notes.ONE_JAIL}")
    if event == "pickle.find_class" or not notes.is_marked("text"):
        return
    first = arguments[0]
    if event in ("exec", "function.__new__"):
        name = first.co_filename
        is_stand_in = "wrap_module" in first.co_consts and not frames.inner(first)
        is_copy = not is_stand_in and (name == source.STAND_IN or frames.is_writable(name))
        if first in _foreign or (is_copy and event == "exec"):
            _stop("runs compiled code")
    elif frames.is_writable(str(arguments[1] if event == "import" else first)):
        _stop("loads a shared library from a writable file")


def _read_if_own(code: Any) -> None:
    path = getattr(code, "co_filename", "<")
    if path[:1] != "<" and frames.is_own_file(path) and path != source.STAND_IN:
        if code not in frames.own_code and os.path.isfile(path):
            frames.own_code.append(code)
            wrap_patches.read(code)


def _unpickler(frame: FrameType) -> str:
    return frames.package(frames.caller(frame, ["wrap_returned"]) or frame)


def _stop(what: str) -> NoReturn:
    why = f"the evaluator holds text from the program, and then {what}"
    notes.fail("stop", f"{why}, which cannot be moved to the program's jail. {notes.ONE_JAIL}")


class _Compiler:
    __name__ = "compile"

    def __call__(
        self,
        source: Any,
        filename: Any,
        mode: str,
        flags: int = 0,
        dont_inherit: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        frame = sys._getframe(1)
        flags |= 0 if dont_inherit else frame.f_code.co_flags & _ANNOTATIONS
        code = _compile(source, filename, mode, flags, True, *args, **kwargs)
        if type(code) is CodeType and notes.is_marked("text"):
            text = source if isinstance(source, str | bytes) else _text_of(source)
            if frames.is_writable(code.co_filename) or _must_leave(text, frame):
                _mark(code, (text, mode, flags & _ANNOTATIONS))
        elif type(code) is CodeType and _may_be_returned(source, frame):
            _texts[code] = source if isinstance(source, str | bytes) else _text_of(source)
        return code


class _Runner:
    """`exec` or `eval`."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__

    def __call__(self, code: Any, /, globals: Any = None, locals: Any = None, **more: Any) -> Any:
        frame = sys._getframe(1)
        is_given = globals is not None
        if not is_given:
            globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
        if isinstance(code, str | bytes | bytearray):
            text = whole = code if isinstance(code, str) else bytes(code)
            if self.__name__ == "eval":
                text = text.lstrip(" \t") if isinstance(text, str) else text.lstrip(b" \t")
            flags = frame.f_code.co_flags & _ANNOTATIONS
            code = _compile(text, "<string>", self.__name__, flags, True)
            if notes.is_marked("text") and _must_leave(text, frame):
                _mark(code, (text, self.__name__, flags))
            elif _may_be_returned(whole, frame):
                _texts[code] = text
        spaces = [globals] if locals is None or locals is globals else [globals, locals]
        if type(code) is CodeType and code in _texts and code not in _foreign:
            kind = "given" if is_given and "__spec__" not in globals else "own"
            kind = kind if frames.is_own(frame) else "library"
            __import__("wrap_formulas").check(_texts[code], code, spaces, kind)
        if type(code) is not CodeType or (foreign := _foreign.get(code)) is None:
            return self.__wrapped__(code, globals, locals, **more)
        if frames.package(frame) in ("timeit", *_RUNNERS):
            _stop(f"gives text to {frames.package(frame)}")
        import wrap_module

        value = wrap_module.run_text(code, *foreign, spaces, frame, is_given)
        return value if self.__name__ == "eval" else None


def _may_be_returned(text: object, frame: FrameType) -> bool:
    return wrap_returned.is_checked(frame) and all(text is not it for it in frame.f_code.co_consts)


def _text_of(tree: Any) -> str | bytes:
    ast = __import__("ast")
    return ast.unparse(tree) if isinstance(tree, ast.AST) else bytes(tree)


def _must_leave(text: str | bytes, frame: FrameType) -> bool:
    if frames.is_own(frame) or frames.package(frame) in _RUNNERS:
        return True
    # A library that was given the program itself.
    if not _landmarks:
        program = source.text().decode(errors="replace")
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            program += "\n" + _text_of(_compile(source.text(), "", "exec", _ONLY_AST, True))  # type: ignore[operator]
        lines = [it.rstrip() for it in program.splitlines()]
        heads = [it for it in lines if it.startswith(("def ", "class ", "async def "))]
        others = [it for it in lines if len(it) >= 8 and not it.startswith(("import ", "from "))]
        _landmarks.extend(heads or others or ["\0"])
    text = text if isinstance(text, str) else text.decode(errors="replace")
    return any(it in text for it in _landmarks)


def _watch_text(owner: Any, method: str, name: str) -> None:
    """These run text here to measure it. It may hold only words of the evaluator's own literals."""
    ordinary = getattr(owner, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        texts = [it for it in (*args, *kwargs.values()) if isinstance(it, str)]
        if texts and notes.is_marked("text"):
            literals = (it for code in frames.own_code for it in frames.literals(code))
            if _words_in(" ".join(texts)) - _words_in(" ".join(literals)) - {"pass"}:
                _stop(f"gives text to {name}")
        return ordinary(*args, **kwargs)

    setattr(owner, method, watched)


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"\b[^\W\d]\w*", text))


def _mark(code: CodeType, origin: tuple[Any, str, int] | None) -> None:
    _foreign[code] = origin
    for inner in frames.inner(code):
        _mark(inner, None)


def _stand_in_for(path: str) -> CodeType | None:
    """The code that takes the place of a writable file's."""
    if not notes.is_marked("text") or not frames.is_writable(path):
        return None
    return _compile(f"__import__('wrap_module').stand_in({path!r})", path, "exec", 0, True)


def _code_for_loader(loader: SourceFileLoader, name: str) -> CodeType | None:
    return _stand_in_for(loader.get_filename(name)) or _get_code(loader, name)


def _patch_runpy(runpy: Any) -> None:
    ordinary = runpy._get_code_from_file

    def _get_code_from_file(*arguments: Any) -> Any:
        """Before Python 3.12 it takes a name too, and gives the path too."""
        if (code := _stand_in_for(path := arguments[-1])) is None:
            return ordinary(*arguments)
        return (code, path) if len(arguments) == 2 else code

    runpy._get_code_from_file = _get_code_from_file
