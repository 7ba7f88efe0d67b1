"""Changes a module once it has been imported, without importing it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

_waiting: dict[str, list[Callable[[Any], object]]] = {}
_listeners: list[tuple[Container[str], Callable[[str, Any], object]]] = []


def when_imported(name: str, action: Callable[[Any], object]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    _install()


def when_named(words: Container[str], action: Callable[[str, Any], object]) -> None:
    """For each later import of a module whose own name is among the `words` by then."""
    _listeners.append((words, action))
    _install()


def replace_in_os(name: str, replacement: Any) -> None:
    for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if getattr(os, name) in supporting:
            supporting.add(replacement)
    setattr(os, name, replacement)


def _listening(name: str) -> list[Callable[[str, Any], object]]:
    return [action for words, action in _listeners if name.rpartition(".")[2] in words]


def _install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting and not _listening(name):
            return None
        others = (it for it in sys.meta_path if it is not _Finder and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        for action in _waiting.pop(name, ()):
            action(module)
        for listener in _listening(name):
            listener(name, module)
