"""Gives each Python that a wrapped evaluator starts the hooks that its first process has."""

import os
import sys
from importlib.machinery import PathFinder

import wrap_notes


def _prepare() -> None:
    # The host's own, which this one hides.
    others = [it for it in sys.path if it != os.path.dirname(__file__)]
    if (spec := PathFinder.find_spec(__name__, others)) and spec.loader:
        spec.loader.exec_module(type(sys)(__name__))
    # These two only relay a process of the program's.
    script = os.path.realpath(sys.argv[0])
    if script not in (wrap_notes.SETTINGS["stand_in"], "/broker-code/wrap_launcher.py"):
        __import__("wrap_hooks").install()


_prepare()
