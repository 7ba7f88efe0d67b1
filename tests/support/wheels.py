"""Tiny wheels, an index of them on loopback, and our own wheel installed as a user would."""

import contextlib
import functools
import http.server
import os
import shutil
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest

from support.kernels import EXAMPLES
from support.lab import ROOT, need


def wheel(folder, name, version="1.0", *requires, tag="py3-none-any"):
    """Its module and its command are called `name`, and give its version."""
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more"]
    files = {
        f"{name}.py": f"__version__ = {version!r}\ndef main():\n    print(__version__)\n",
        f"{info}/METADATA": "\nRequires-Dist: ".join([*metadata, *requires]) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for entry, text in files.items():
            archive.writestr(entry, text)
    return path


class Index:
    """A directory's listing is a valid page of a simple index."""

    def __init__(self, path):
        self.path, self.requests = path, []
        # A test clears it to make pip wait.
        self.answering = threading.Event()
        self.answering.set()

    def add(self, name, *arguments, **options):
        return wheel(self.path / name.lower().replace("_", "-"), name, *arguments, **options)


@contextlib.contextmanager
def serve(lab):
    """Makes a new index the only one that the lab's pip knows."""
    index = Index(lab.path / "index")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            index.requests.append(self.path)
            index.answering.wait()
            with contextlib.suppress(ConnectionError):
                super().do_GET()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=index.path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        index.url = f"http://127.0.0.1:{server.server_port}"
        lab.environment.update(PIP_INDEX_URL=index.url, PIP_CONFIG_FILE=os.devnull)
        try:
            yield index
        finally:
            index.answering.set()
            server.shutdown()


def our_wheel():
    """The one that `make test` has built, unless PARLATORY_WHEELS names another directory."""
    folder = Path(os.environ.get("PARLATORY_WHEELS", ROOT / "target/wheels"))
    found = list(folder.glob("parlatory-*.whl"))
    need("wheel", len(found) == 1)
    return found[0]


def bare_python(python, prefix):
    """A copy of `python` with neither pip nor ensurepip, as on a minimal Debian."""
    ask = "import os, sysconfig; print(os.path.dirname(os.__file__), end='')"
    library = Path(subprocess.check_output([python, "-c", ask], text=True))
    left_out = ["ensurepip", "*-packages", "test", "config-*", "idlelib", "*.opt-?.pyc"]
    shutil.copytree(
        library,
        prefix / library.parent.name / library.name,
        ignore=shutil.ignore_patterns(*left_out),
        ignore_dangling_symlinks=True,
    )
    (prefix / "bin").mkdir()
    copy = shutil.copy(python, prefix / "bin/python3")
    for module in ["pip", "ensurepip"]:
        tried = subprocess.run([copy, "-I", "-c", f"import {module}"], capture_output=True)
        assert b"ModuleNotFoundError" in tried.stderr
    return copy


def command(lab, program, *arguments):
    """Runs another program than parlatory as the lab does: as its user, and behind its wrapper."""
    ours = lab.binary, lab.python
    lab.binary, lab.python = program, None
    try:
        return lab(*arguments)
    finally:
        lab.binary, lab.python = ours


def runs_the_example_and_scores_a_kernel(lab):
    assert lab("init", "co2", "--example", "co2-forecast").status == 0
    ran = lab("run", "co2", "--json")
    assert ran.record["metrics"]["combined_score"] == pytest.approx(0.245574, abs=1e-6)
    kernel = shutil.copy(EXAMPLES / "warp_and_radius.py", lab.path)
    ran = lab("kernel", "score", kernel, "--benchmark", "bbo", "--json")
    assert ran.record["score"] == pytest.approx(-0.521153, abs=1e-6)
