"""Looks at each command that the evaluator starts.

A Python gets our hooks. Once the evaluator holds the program's text, a script that it has written
runs in the program's jail, and any command that could run that text here stops the evaluation.
"""

from __future__ import annotations

import json
import os
import re
import sys

import wrap_frames as frames
import wrap_notes as notes
import wrap_source as source
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any, NoReturn

LAUNCHER = "/broker-code/wrap_launcher.py"
# The names of the variables that the evaluator has set for this very process.
PASSED = "PARLATORY_PASSED"
_OUR_PATHS = ("/broker-code", "/helper-code")

_PYTHON = re.compile(r"python[\d.]*t?")
_SHELLS = ("sh", "bash", "dash")
# These run the command that follows their options.
_PREFIXES = ("timeout", "nice", "time", "stdbuf", "taskset", "prlimit", "exec", "env", "nohup")
# These run nothing.
_HARMLESS = ("cat", "echo", "printf", "cd", "ulimit", "true", "mkdir", "rm", "nproc", "uname")
# These read the files beneath their working directory, if they are given none.
_SEARCHERS = ("rg", "ag", "ack", "git", "find", "du", "ruff", "flake8", "make")
# These start commands of their own, to learn about the host.
_PROBERS = ("platform", "ctypes", "uuid", "matplotlib", "numpy", "joblib", "sklearn", "torch")
_STARTERS = ("subprocess", "asyncio", "os", "pty", __name__, "wrap_hooks")


def install() -> None:
    when_imported("subprocess", _patch)


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    """For the ways to start a command that cannot be rewritten."""
    if frames.package(sys._getframe(2)) != "subprocess":
        is_shell = event == "os.system"
        words = ["sh", "-c", arguments[0]] if is_shell else [arguments[0], *arguments[1][1:]]
        _check(list(map(os.fsdecode, words)), ".", may_rewrite=False)


def _patch(subprocess: Any) -> None:
    ordinary = subprocess.Popen._execute_child

    def _execute_child(self: Any, args: Any, executable: Any, *rest: Any) -> Any:
        preexec, close, keep, cwd, env, info, flags, shell, *streams = rest
        given = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
        words = [os.fsdecode(it) for it in given]
        directory = os.fsdecode(cwd or ".")
        if shell or executable:
            start = [os.fsdecode(executable or "sh"), *(["-c"] if shell else [])]
            _check([*start, *words[0 if shell else 1 :]], directory, may_rewrite=False)
        else:
            args = _check(words, directory, may_rewrite=True)
        rest = preexec, close, keep, cwd, _environment(env), info, flags, shell, *streams
        return ordinary(self, args, executable, *rest)

    subprocess.Popen._execute_child = _execute_child


def _environment(given: Any) -> dict[str, str]:
    own = dict(os.environ)
    variables = own if given is None else {os.fsdecode(k): os.fsdecode(given[k]) for k in given}
    passed = [name for name, value in variables.items() if own.get(name) != value]
    paths = [it for it in variables.get("PYTHONPATH", "").split(":") if it and it not in _OUR_PATHS]
    ours = [_OUR_PATHS[0], *paths, _OUR_PATHS[1]]
    return {**variables, "PYTHONPATH": ":".join(ours), PASSED: json.dumps(passed)}


def _check(words: list[str], directory: str, may_rewrite: bool) -> list[str]:
    """The command to run in its place."""
    names = [os.path.basename(it) for it in words]
    if not words:
        return words
    for at, name in enumerate(names):
        # Until the evaluator holds the text, it does not matter what starts the Python.
        is_plain = all(map(_is_option, names[:at])) and not {"-i", "-", "-u"} & set(words[:at])
        if _PYTHON.fullmatch(name) and (is_plain or not notes.is_marked("text")):
            return [*words[:at], *_check_python(words[at:], directory, may_rewrite and is_plain)]
    if names[0] in _SHELLS and len(words) > 2 and words[1] in ("-c", "-ec", "-lc"):
        for command in _commands(words[2]):
            directory = os.path.join(directory, *command[1:2] * (command[:1] == ["cd"]))
            _check(command, directory, may_rewrite=False)
        return words
    if any(source.STAND_IN in it or _is_program(it, directory) for it in words):
        why = f"the evaluator gives the program to {_name(words[0])}, which would get the stand-in"
        notes.fail("stop", f"{why}. {notes.ONE_JAIL}", OSError)
    is_harmless = words[0] in _HARMLESS
    if (not is_harmless or words[0] == "cat") and _finds_program(words, directory):
        why = (
            f"the evaluator lets {_name(words[0])} find the program, and it would get the stand-in"
        )
        notes.fail("stop", f"{why}; read the program with open(). {notes.ONE_JAIL}", OSError)
    starter = frames.caller(sys._getframe(), _STARTERS)
    is_probe = starter and frames.package(starter) in _PROBERS and not frames.is_own(starter)
    if notes.is_marked("text") and not is_harmless and not is_probe:
        _stop(_name(words[0]))
    return words


def _check_python(words: list[str], directory: str, may_rewrite: bool) -> list[str]:
    python, *rest = words
    flags: list[str] = []
    while rest and rest[0].startswith("-") and rest[0] != "-":
        flag = rest.pop(0)
        if found := re.fullmatch(r"-([bBdEiIOPqRsSuv]*)([cmWX])(.*)", flag, re.DOTALL):
            letters, kind, value = found.groups()
            flags += [f"-{letters}"] if letters else []
            rest[:0] = [f"-{kind}", *([value] if value else [])]
            if kind in "cm":
                break
            flags, rest = flags + rest[:2], rest[2:]
        else:
            flags.append(flag)
    if {"-V", "--version"} & set(flags) or (rest and _is_program(rest[0], directory)):
        return words
    holds_text = notes.is_marked("text")
    # With these, Python would not load our hooks.
    kept = [re.sub("[EIS]", "", it) if re.fullmatch(r"-[A-Za-z]+", it) else it for it in flags]
    if kept != flags and not may_rewrite and (holds_text or source.STAND_IN in " ".join(rest)):
        _stop("an isolated Python")
    start = [python, *(it for it in (kept if may_rewrite else flags) if it != "-")]
    script = os.path.join(directory, rest[0]) if rest else ""
    if not holds_text or rest[:1] == ["-m"]:
        return [*start, *rest] if may_rewrite else words
    if os.path.isfile(script) and not frames.is_writable(script):
        return [*start, *rest]
    if not may_rewrite or not rest or rest[0] == "-":
        _stop("Python through a shell, or on its standard input")
    return [*start, LAUNCHER, *rest]


def _commands(line: str) -> list[list[str]]:
    """The simple commands of a shell's line. One that is too hard to read is kept whole."""
    lexer = __import__("shlex").shlex(line.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if ("`" in word or "$" in word) and notes.is_marked("text"):
                raise ValueError("a substitution")
            if word.strip(";&|()"):
                is_assignment = not commands[-1] and re.match(r"(?!PYTHONPATH)\w+=", word)
                commands[-1] += [] if is_assignment else [word]
            else:
                commands.append([])
    except ValueError:
        return [["sh", line]]
    return commands


def _is_option(word: str) -> bool:
    return word in _PREFIXES or bool(re.fullmatch(r"-.*|[\d.,-]+[smh]?|(?!PYTHONPATH)\w+=.*", word))


def _is_program(word: str, directory: str) -> bool:
    return source.is_stand_in(os.path.join(directory, word))


def _finds_program(words: list[str], directory: str) -> bool:
    """Whether the command gets a pattern that matches it, or a directory that holds it."""
    name, given = os.path.basename(words[0]), [it.rpartition("=")[2] for it in words[1:]]
    paths = [os.path.join(directory, it) for it in given if it and "\0" not in it]
    is_recursive = any(re.fullmatch(r"-[a-zA-Z]*[rR][a-zA-Z]*|--recursive", it) for it in words)
    if name in _SEARCHERS or (name.endswith("grep") and is_recursive):
        paths += [] if any(os.access(it, os.F_OK) for it in paths) else [directory]
    from fnmatch import fnmatchcase

    return any(
        fnmatchcase(source.STAND_IN, p)
        for it in map(os.path.realpath, paths)
        for p in (it, f"{it}/*")
    )


def _name(command: str) -> str:
    """A file in scratch space may have a name that the program chose."""
    is_system = "/" not in command or command.startswith(("/usr/", "/bin/"))
    name = os.path.basename(command)
    return name if is_system and re.fullmatch(r"[\w+.-]{1,30}", name) else "a command"


def _stop(what: str) -> NoReturn:
    why = f"the evaluator holds text from the program, and then starts {what}, which could run it"
    notes.fail("stop", f"{why} in the evaluator's jail. {notes.ONE_JAIL}", OSError)
