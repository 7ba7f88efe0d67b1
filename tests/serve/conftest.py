import os

import pytest

from support import serving
from support.lab import ROOT


@pytest.fixture
def parlatory(own_lab, monkeypatch):
    """The module of this checkout, which finds the binary under test and the lab's store."""
    source = ROOT / "supervisor/python"
    monkeypatch.syspath_prepend(source)
    monkeypatch.setenv("PYTHONPATH", str(source))
    monkeypatch.setenv("PATH", f"{own_lab.binary.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PARLATORY_STORE", str(own_lab.store))
    monkeypatch.setenv("PARLATORY_JOBS", "2")
    return __import__("parlatory")


@pytest.fixture
def serve(lab, monkeypatch):
    """Starts a server on loopback, and gives its URL."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda *flags: serving.listen(lab, *flags)[1]
