"""Runs a pip that need not be installed. One argument of JSON settings goes before pip's own."""

import json
import platform
import runpy
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _load(place: str) -> None:
    """Imports pip and nothing else from its directory, which it would treat as installed."""
    spec = PathFinder.find_spec("pip", [place])
    if not spec or not spec.loader:
        sys.exit(f"{place} does not hold pip")
    sys.modules["pip"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def _override_platform(python_version: str | None, machine: str | None) -> None:
    """pip chooses wheels for the target, but evaluates their markers for the host that it is on.

    So it would leave out `tomli; python_version < "3.11"`. PEP 508 defines the markers by these.
    """
    if python_version:
        parts = tuple(python_version.split("."))
        vars(platform).update(
            python_version=lambda: python_version, python_version_tuple=lambda: parts
        )
    if machine:
        vars(platform).update(machine=lambda: machine)


def _refuse_network(event: str, arguments: tuple[object, ...]) -> None:
    """--no-index does not stop a wheel from naming a dependency by its URL."""
    if event == "socket.getaddrinfo":
        sys.exit(f"a wheel asks for a file from {arguments[0]!r}, and the network may not be used")


def main() -> None:
    settings = json.loads(sys.argv.pop(1))
    _load(settings["pip"])
    _override_platform(settings["python_version"], settings["machine"])
    if settings["offline"]:
        sys.addaudithook(_refuse_network)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
