"""Decides whether text does no more than a formula may. It is imported when there is such text."""

from __future__ import annotations

import ast
import builtins
import json
import math
import re
import sys
import unicodedata
from functools import lru_cache
from types import CodeType
from typing import Any

import wrap_frames as frames
import wrap_notes as notes
import wrap_returned

_NAMES = frozenset(
    """abs all any bool complex dict divmod enumerate filter float frozenset int len list map max
    min pow print range reversed round set sorted str sum tuple zip math np numpy array mean where
    clip""".split()
    + [it for it in dir(math) if it[0] != "_"]
)
# Beside its ufuncs: those that reach no file, no memory by its address, and no code by its name.
_NUMPY = """allclose amax amin angle arange argmax argmin argsort around asarray atleast_1d
    atleast_2d average bincount broadcast_to column_stack concatenate convolve corrcoef correlate
    count_nonzero cov cross cumprod cumsum det diag diff digitize eig eigh eigvals eigvalsh einsum
    expand_dims eye fft fix flatten flip full full_like geomspace gradient hstack i0 identity ifft
    inner interp inv irfft isclose kron linalg linspace logspace lstsq matrix_power median meshgrid
    nan_to_num nanmax nanmean nanmedian nanmin nanstd nansum nanvar ndim newaxis nonzero norm ones
    ones_like outer pad percentile piecewise pinv poly poly1d polyadd polyder polydiv polyfit
    polyint polymul polysub polyval ptp quantile ravel repeat reshape rfft roll roots searchsorted
    select sinc size solve squeeze stack svd take tensordot tile trace transpose trapezoid trapz
    tril triu unique unwrap vander vdot vstack zeros zeros_like astype euler_gamma""".split()
_ATTRIBUTES = _NAMES.union(
    _NUMPY,
    """append count dot extend get imag index items join keys pop real shape sort split std T values
    var""".split(),
)
_MODULES = ("math", "numpy")
# What reaches files, processes or code, among the names that sympy provides for a formula.
_SYMPY_TOOLS = re.compile(r"sympy\.(utilities|printing|parsing|testing|plotting|interactive)")
_NUMPY_TOOLS = re.compile(r"load|save|from|map$|test|info|^set|^show|^get")
# What a template leaves open.
_HOLES = re.compile(r"\{[^{}]*\}|%\w|\n")
_UNBOUND = object()


def check(text: str | bytes, code: CodeType, spaces: list[Any], kind: str) -> None:
    """The `spaces` are the evaluator's "own" variables, "given" for the text, or a "library"'s."""
    text = text if isinstance(text, str) else text.decode(errors="replace")
    uses = _uses(text)
    if kind == "library" and uses.only_imports:
        return
    variables, space = frames.names(code), _Space(spaces, kind)
    words = {it for it in uses.read & variables if not space.may_read(it)}
    words |= {it for base, it in uses.attributes if not space.may_follow(base, it)}
    words |= {it for it in uses.bound & variables if kind == "own" and space.has(it)}
    if (words := words | uses.others) and not _are_evaluators(words, text):
        why = "the program has returned text, and the evaluator then runs text that is more than a"
        why += f" formula and is not in its own files: it uses {_describe(words)}"
        if kind == "own":
            why += ". Parse it, as ast.literal_eval does, or give eval a dict of the names it needs"
        elif kind == "given":
            why += ". To allow a function, put it in eval's dict, and call it by that name alone"
        notes.fail("stop", f"{why}. {notes.ONE_JAIL}")


def _describe(words: set[str]) -> str:
    """Once the program has had data, a word of its own choice could carry that to the model."""
    known = {*vars(builtins), *vars(sys.modules.get("numpy", math)), *sys.stdlib_module_names}
    words = words & known if notes.is_marked("told") else words
    return f"the name {min(words)[:80]}" if words else "a name that a formula may not"


class _Uses:
    """The identifiers in some text."""

    def __init__(self, text: str) -> None:
        tree = ast.parse(text)
        self.read, self.bound, self.others = set[str](), set[str](), set[str]()
        # Each with the variable that it is taken from, if it is taken from one.
        self.attributes: set[tuple[str, str]] = set()
        self.only_imports = all(isinstance(it, ast.Import | ast.ImportFrom) for it in tree.body)
        for node in ast.walk(tree):
            match node:
                case ast.Name(name, ast.Load()):
                    self.read.add(name)
                case ast.Attribute(base, name, ast.Load()):
                    self.attributes.add((getattr(base, "id", ""), name))
                case ast.Attribute(_, name):
                    self.others.add(name)
                case ast.MatchClass(kwd_attrs=names):
                    self.others.update(names)
                case ast.Import(aliases):
                    self.others.update(it.name for it in aliases if it.name not in _MODULES)
                case ast.ImportFrom(module, aliases):
                    names = [it.name for it in aliases if (module, it.name) != ("math", "*")]
                    self.attributes.update(("", it) for it in names)
                    self.others.update([] if module in _MODULES else [module or "import"])
                case ast.alias(name, None) if name in _MODULES:
                    pass
                case _:
                    fields = (getattr(node, it, None) for it in ("id", "name", "asname", "rest"))
                    self.bound.update(it for it in fields if isinstance(it, str))


_uses = lru_cache(256)(_Uses)


class _Space:
    def __init__(self, spaces: list[Any], kind: str) -> None:
        self.spaces, self.kind = spaces[::-1], kind

    def has(self, name: str) -> bool:
        return self._value(name) is not _UNBOUND or hasattr(builtins, name)

    def may_read(self, name: str) -> bool:
        if (value := self._value(name)) is _UNBOUND or name[:2] == "__":
            return name in _NAMES or not self.has(name)
        if name in _NAMES or _is_programs(value) or _is_arithmetic(value):
            return True
        if self.kind == "library":
            return _is_symbolic(name, value)
        # Of the evaluator's own variables, a formula has those such as `x` and `x1`.
        return self.kind == "given" or len(name) <= 2

    def may_follow(self, base: str, name: str) -> bool:
        if name[0] == "_":
            return False
        if name in _ATTRIBUTES or _is_arithmetic(vars(sys.modules.get("numpy", math)).get(name)):
            return True
        if self.kind == "library":
            return any(
                hasattr(getattr(sys.modules["sympy"], it), name) for it in ("Expr", "Matrix")
            )
        return False if not base else _is_programs(self._value(base))

    def _value(self, name: str) -> Any:
        return next((it[name] for it in self.spaces if name in it), _UNBOUND)


def _is_programs(value: object) -> bool:
    return any(it.__module__ in ("wrap_remote", "wrap_module") for it in type(value).__mro__)


def _is_arithmetic(value: Any) -> bool:
    numpy: Any = sys.modules.get("numpy")
    is_scalar_type = numpy and type(value) is type and issubclass(value, numpy.number | numpy.bool_)
    return bool(is_scalar_type or (numpy and type(value) is numpy.ufunc))


def _is_symbolic(name: str, value: Any) -> bool:
    if not callable(value):
        return type(value) is not type(sys)
    module = str(getattr(value, "__module__", None) or type(value).__module__)
    package = module.partition(".")[0]
    if package in ("numpy", "scipy"):
        return not _NUMPY_TOOLS.search(name)
    if package == "sympy":
        return not _SYMPY_TOOLS.match(module)
    # The evaluator may have provided functions of its own.
    file = getattr(getattr(value, "__code__", None), "co_filename", "<frozen>")
    return package in ("math", "cmath", "mpmath", "_functools") or frames.is_own_file(file)


def _are_evaluators(words: set[str], text: str) -> bool:
    """Whether they occur only in pieces of code that the evaluator's literals or data hold."""
    lines = [it for it in text.splitlines() if not _is_in_data(it.strip())]
    rest = "\n".join(lines)
    for piece in _pieces(len(frames.own_code)):
        rest = rest.replace(piece, " ")
    found = set(re.findall(r"\w+|\*", unicodedata.normalize("NFKC", rest)))
    return found.isdisjoint(part for it in words for part in it.split("."))


def _is_in_data(line: str) -> bool:
    forms = (line, json.dumps(line)[1:-1], line.replace('"', '""'))
    return _is_code(line) and any(
        wrap_returned.is_in_data(it.encode(errors="replace")) for it in forms
    )


@lru_cache(1)
def _pieces(_files: int) -> list[str]:
    literals = {it for code in frames.own_code for it in frames.literals(code)}
    pieces = {it.strip() for text in literals for it in (*_HOLES.split(text), *text.splitlines())}
    return sorted(filter(_is_code, pieces), key=len, reverse=True)


def _is_code(piece: str) -> bool:
    """A bare word, such as a key, may also be the name of the variable that holds the answers."""
    return bool(re.search(r"\w\(|\w ?=|\w\[|\w\.\w|^(import|from|return|assert) ", piece))
