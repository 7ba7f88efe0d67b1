"""What ordinary programs expect of the place that they run in."""

import os
import socket
import subprocess
import sys

import pytest

from support.lab import need
from support.load import case


@pytest.mark.each_user
def test_the_working_directory_is_scratch_space(lab, role, start):
    def look():
        import os

        before = os.listdir()
        with open("notes.txt", "w") as file:
            file.write("x")
        return [before, os.listdir()]

    assert lab.inside(role, look) == [[], ["notes.txt"]]


def connect(port):
    import socket

    try:
        with socket.create_server(("localhost", 0)) as server:
            socket.create_connection((socket.gethostname(), server.getsockname()[1])).sendall(b"hi")
            said = server.accept()[0].recv(2).decode()
    except OSError as error:
        return error.strerror
    try:
        socket.create_connection(("localhost", port))
    except ConnectionRefusedError:
        return [said, [name for _, name in socket.if_nameindex() if name == "lo"]]


@pytest.mark.each_user
def test_a_jail_has_a_loopback_of_its_own(lab, role, start):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        socket.create_connection(("127.0.0.1", port)).close()
        assert lab.inside(role, connect, port) == ["hi", ["lo"]]
        assert "not supported" in lab.inside(role, connect, port, policy=f"{role}.loopback = false")


def test_joblib_runs_the_programs_own_functions(own_lab, start):
    assert own_lab("run", own_lab.task(), case(own_lab, "joblib_workers"), "--json").value == 42


@pytest.mark.slow
def test_joblib_runs_the_programs_own_estimators(own_lab):
    def handle(request):
        from sklearn.model_selection import cross_val_score

        if request["op"] == "call":
            return cross_val_score(globals()["Own"](), [[0]] * 4, [0] * 4, cv=2, n_jobs=2)

    prelude = """
        from sklearn.base import BaseEstimator
        class Own(BaseEstimator):
            def fit(self, x, y): return self
            def score(self, x, y): return 7
        """
    assert own_lab.run(handle=handle, prelude=prelude).value == [7, 7]


POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
def double(number):
    return 2 * number
def handle(request):
    if request["op"] == "call":
        context = multiprocessing.get_context(METHOD)
        with context.Pool(2) as pool, ProcessPoolExecutor(2, context) as executor:
            return pool.map(double, [1, 2]) + list(executor.map(double, [3]))
"""


@pytest.mark.parametrize("method", [None, "spawn", "forkserver"])
def test_a_pool_works_with_any_start_method(lab, start, method):
    program = lab.write("pool.py", POOL.replace("METHOD", repr(method)))
    assert lab("run", lab.task(), program, "--json").value == [2, 4, 6]


def test_a_pool_works_on_python_3_14(own_lab, start):
    need("python3.14", python := os.environ.get("PARLATORY_PYTHON_314"))
    own_lab.python = python
    program = own_lab.write("pool.py", POOL.replace("METHOD", "None"))
    ran = own_lab("run", own_lab.task(), program, "--json")
    assert ran.value == [2, 4, 6] and ran.record["python"]["version"].startswith("3.14")
    assert start == "cold" or not ran.record["start"]["cold_imports"]


def test_handle_may_return_numpys_values(own_lab):
    def script(candidate):
        candidate.reset()
        return [candidate.attempt(index=index) for index in range(3)]

    def handle(request):
        import numpy as np

        values = [
            np.int64(3),
            np.float32(0.5),
            np.bool_(1),
            np.longdouble(2),
            np.eye(2),
            np.array(4),
        ]
        return [values, np.array([np.nan]), np.complex64(1)][request.get("index", 0)]

    values, not_finite, complex_ = own_lab.run(script, handle).value
    assert values == [3, 0.5, True, 2, [[1, 0], [0, 1]], 4]
    assert "Out of range float" in not_finite and "complex is not JSON" in complex_


def test_packages_that_are_links_into_a_cache_are_there_and_the_rest_of_it_is_not(own_lab, role):
    def look(cache):
        import os

        from linked import ANSWER

        return [ANSWER, os.listdir(cache)]

    lab = own_lab
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.path / "env"], check=True)
    [packages] = lab.path.glob("env/lib/*/site-packages")
    lab.write("cache/other/secret.py", "")
    for name, text in {
        "linked/__init__.py": "ANSWER = 42",
        "linked-1.dist-info/METADATA": "",
    }.items():
        (packages / name).parent.mkdir()
        (packages / name).symlink_to(lab.write(f"cache/wheel/{name}", text))
    lab.python = lab.path / "env/bin/python"
    assert lab.inside(role, look, str(lab.path / "cache")) == [42, ["wheel"]]
