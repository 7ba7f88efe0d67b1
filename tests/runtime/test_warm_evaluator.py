"""Evaluators that are forked from one server, and what the user's cache may remember."""

import os
import subprocess
import sys
import time

import pytest

from support.lab import ROOT, need, results, wait_for

EVALUATOR = (ROOT / "tests/fixtures/evaluate.py").read_text()


def batch(lab, task, count, *flags):
    programs = [lab.program(prelude=f"NUMBER = {number}") for number in range(count)]
    ran = lab("run", task, *programs, "--json", "--jobs", 1, *flags)
    assert ran.status == 0, ran.stderr
    assert [it["program"] for it in ran.records] == list(map(str, programs))
    return [results(record) for record in ran.records]


def test_runs_share_an_import_and_nothing_that_an_evaluator_does(lab):
    def script(candidate):
        import os
        import random

        import library

        candidate.reset()
        found = [hasattr(library, "MARK"), os.path.exists("/tmp/mark"), os.listdir("/broker")]
        library.MARK = open("/tmp/mark", "w").close()
        return library.STAMP, random.random(), found

    lab.write("site-packages/library.py", "import os\nSTAMP = os.urandom(8).hex()\n")
    lab.environment["PYTHONPATH"] = str(lab.path / "site-packages")
    lab.base_policy = 'preloadable = ["library"]\n'
    task = lab.task(script, files={"evaluate.py": f"import library\n{EVALUATOR}"})
    stamps, draws, found = zip(*batch(lab, task, 5), strict=True)
    assert len(set(stamps)) == 1 and len(set(draws)) == 5
    assert list(found) == [[False, False, ["candidate.sock"]]] * 5
    assert len({it[0] for it in batch(lab, task, 2, "--cold")}) == 2


def test_an_evaluators_own_module_wins_over_one_that_its_server_would_load(lab):
    def script(candidate):
        import fractions
        import numbers

        candidate.reset()
        return numbers.OWN, fractions.__name__

    text = "import runpy, sysconfig\nOWN = 1\n"
    text += "globals().update(runpy.run_path(sysconfig.get_path('stdlib') + '/numbers.py'))\n"
    files = {"numbers.py": text, "evaluate.py": f"import fractions\n{EVALUATOR}"}
    assert lab.run(script, files=files).value == [1, "fractions"]


def test_an_evaluators_own_package_wins_over_one_that_every_server_has(lab):
    def script(candidate):
        import ctypes

        candidate.reset()
        return ctypes.OWN

    assert lab.run(script, files={"ctypes/__init__.py": "OWN = 7"}).value == 7


def test_a_spawned_process_can_return_an_object_of_the_evaluators_own_class(lab):
    def script(candidate):
        import multiprocessing

        import __main__

        candidate.reset()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(__main__.Result).value

    text = "import multiprocessing, runpy\nclass Result:\n    value = 7\n"
    text += "if __name__ == '__main__':\n    exec(open('/task/usual.py').read())\n"
    assert lab.run(script, files={"evaluate.py": text, "usual.py": EVALUATOR}).value == 7


@pytest.mark.slow
def test_a_description_is_remembered_only_while_the_environment_is_unchanged(own_lab):
    lab, environment = own_lab, own_lab.path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    [site] = environment.glob("lib/*/site-packages")
    starts, more = lab.path / "starts", lab.path / "more/site-packages"
    counts = f"import os; os.access('{lab.path}', os.W_OK) and open('{starts}', 'a').write('.')\n"
    (site / "ours.pth").write_text(f"{counts}{more}\n")
    lab.python, settled = environment / "bin/python", time.time() + 3.1
    task, program = lab.task(), lab.program()

    def run():
        """Whether Python was started on the host, and the packages in the record."""
        starts.unlink(missing_ok=True)
        packages = lab("run", task, program, "--json").record["python"]["packages"]
        return starts.exists(), packages

    wait_for(lambda: time.time() > settled, "the files to settle")
    assert [run(), run()] == [(True, {}), (False, {})]
    lab.environment["ANYTHING"] = "1"
    assert [run(), run()] == [(True, {}), (False, {})]
    (more / "late-1.0.dist-info").mkdir(parents=True)
    assert run() == (True, {"late": "1.0"})
    os.rename(more / "late-1.0.dist-info", more / "late-2.0.dist-info")
    assert run() == (True, {"late": "2.0"})


def test_a_cache_that_others_could_change_is_not_used(own_lab):
    def script(candidate):
        import os

        candidate.reset()
        return os.path.isdir("/helper-code/__pycache__")

    cache = own_lab.path / "cache"
    cache.mkdir()
    own_lab.environment["XDG_CACHE_HOME"] = str(cache)
    cache.chmod(0o777)
    assert own_lab.run(script).value is False and not os.listdir(cache)
    cache.chmod(0o700)
    assert own_lab.run(script).value is True
    # Others could add an entry under the name that the next version will look for.
    (cache / "parlatory/bytecode").chmod(0o1777)
    assert own_lab.run(script).value is False


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_cache_that_a_shared_group_can_change_is_not_used(own_lab, is_shared):
    def script(candidate):
        import os

        candidate.reset()
        return os.path.isdir("/helper-code/__pycache__")

    need("root", os.geteuid() == 0)
    cache = own_lab.path / "cache"
    cache.mkdir()
    os.chown(cache, 0, 100 * is_shared)
    cache.chmod(0o770)
    own_lab.environment["XDG_CACHE_HOME"] = str(cache)
    assert own_lab.run(script).value is not is_shared
