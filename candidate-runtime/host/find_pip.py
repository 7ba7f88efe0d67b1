"""Prints, as one JSON line, the places from which this interpreter could import pip."""

import json
import sysconfig
from importlib.util import find_spec
from pathlib import Path


def _directory(package: str) -> Path | None:
    spec = find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def _bundled() -> Path | None:
    """The wheel that ensurepip would install. Distributions keep it in a directory of their own."""
    ensurepip = _directory("ensurepip")
    if not ensurepip:
        return None
    places = filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR"), ensurepip / "_bundled"])
    return next((wheel for place in places for wheel in Path(place).glob("pip-*.whl")), None)


def main() -> None:
    pip = _directory("pip")
    found = {"installed": pip and pip.parent, "bundled": _bundled()}
    print("\n" + json.dumps(found, default=str))


if __name__ == "__main__":
    main()
