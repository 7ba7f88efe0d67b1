"""Prints, as one JSON line, what a jail needs to know to run this interpreter.

It runs on the host, so it must never import from the working directory, where a candidate's
files may be. The supervisor feeds it in as /dev/stdin, which keeps that directory off the path.
"""

import json
import os
import site
import sys
from importlib.machinery import all_suffixes


def _libraries() -> list[str]:
    """The shared objects that the fork server needs. A cluster keeps them far from the prefix."""
    import ctypes  # noqa: F401

    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].rstrip("\n") for line in maps}
    return sorted(path for path in paths if path.startswith("/") and ".so" in path)


def _editable_packages() -> list[str]:
    """setuptools reaches these through a finder, and leaves no trace of them on the path."""
    finders = (m for name, m in list(sys.modules.items()) if name.startswith("__editable__"))
    paths = (path for finder in finders for path in getattr(finder, "MAPPING", {}).values())
    return [path + suffix for path in paths for suffix in ("", ".py")]


def _packages(directories: list[str]) -> dict[str, str]:
    """Versions from the names of metadata directories, which is far quicker than reading them."""
    packages: dict[str, str] = {}
    for directory in filter(os.path.isdir, directories):
        for entry in sorted(os.listdir(directory)):
            stem, kind = os.path.splitext(entry)
            if kind in (".dist-info", ".egg-info") and "-" in stem:
                name, version = stem.split("-")[:2]
                packages.setdefault(name.lower().replace("_", "-"), version)
    return packages


def _linked_packages(directories: list[str]) -> list[str]:
    """uv's symlink mode leaves each file in its cache, which has a directory for each wheel."""
    linked = []
    for directory in filter(os.path.isdir, directories):
        for entry in os.listdir(directory):
            path = os.path.join(directory, entry)
            metadata = os.path.join(path, "METADATA")
            if entry.endswith(".dist-info") and os.path.islink(metadata):
                source = os.path.dirname(os.path.join(path, os.readlink(metadata)))
                if os.path.basename(source) == entry:
                    linked.append(os.path.dirname(source))
            elif directory.endswith("-packages") and os.path.islink(path):
                linked.append(os.path.join(directory, os.readlink(path)))
    return linked


def _directories(variable: str) -> list[str]:
    """A search path as this process has it, which a wrapper script may have added to."""
    entries = os.environ.get(variable, "").split(":")
    return [entry for entry in entries if os.path.isabs(entry) and os.path.isdir(entry)]


def _start_up_files() -> list[str]:
    """What decides the path, and what would if it existed."""
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    places = (sys.prefix, os.path.dirname(sys.executable))
    files = [*sites, *(os.path.join(place, "pyvenv.cfg") for place in places)]
    for directory in filter(os.path.isdir, {*sites, *sys.path[1:]}):
        for name in os.listdir(directory):
            if name.endswith(".pth") and os.path.isfile(file := os.path.join(directory, name)):
                with open(file, errors="replace") as lines:
                    added = [it.strip() for it in lines if not it.startswith(("#", "import"))]
                files += [file, *(os.path.join(directory, it) for it in added if "\0" not in it)]
    # Start-up code has imported these.
    names = [it for it in sys.modules if it.partition(".")[0] not in sys.stdlib_module_names]
    loaded = (getattr(sys.modules[it], "__file__", None) for it in names if it != "__main__")
    return files + [it for it in loaded if it]


def main() -> None:
    path = [os.path.abspath(entry) for entry in sys.path[1:] if os.path.exists(entry)]
    description = {
        "executable": sys.executable,
        "version": sys.version.split()[0],
        "prefixes": [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
        "home": getattr(sys, "_home", None),
        "path": path,
        "editable": list(filter(os.path.exists, _editable_packages())),
        "linked": _linked_packages(path),
        "suffixes": all_suffixes(),
        "libraries": (libraries := _libraries()),
        "site_path": _directories("PYTHONPATH"),
        "library_path": _directories("LD_LIBRARY_PATH"),
        "python_home": _directories("PYTHONHOME"),
        "user_base": site.USER_BASE if site.USER_SITE in path else None,
        "packages": _packages(path),
        "binary": os.readlink("/proc/self/exe"),
        "depends_on": [
            *(sys.executable, "/etc/ld.so.cache", *sys.path[1:], *libraries),
            *(*_editable_packages(), *_start_up_files()),
        ],
    }
    # Start-up files and wrapper scripts may have printed a part of a line already.
    print("\n" + json.dumps(description))


if __name__ == "__main__":
    main()
