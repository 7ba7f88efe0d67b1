"""CPython's and numpy's own tests, run inside a jail and outside, must differ only as explained.

Every difference is listed in target/full/differences, in a file for each suite.
"""

import importlib.util
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import apart
import pytest
from differences import EXPLAINED

from support.lab import ROOT, need, source

# Those that use the kernel, and some that only compute. None of them changes the host.
CPYTHON = """
    asyncio.test_subprocess asyncio.test_unix_events bz2 c_locale_coercion cmd_line_script
    concurrent_futures.test_process_pool concurrent_futures.test_thread_pool ctypes dbm_dumb decimal
    epoll fcntl file fileio fork1 getpass glob grp gzip hashlib import importlib json locale
    lzma mailbox math mimetypes mmap openpty os pathlib platform poll posix posixpath pty pwd queue
    random resource runpy select selectors shutil signal site sqlite3 stat subprocess sys sysconfig
    tarfile tempfile thread threading threadsignals time uuid wait3 wait4 zipimport zoneinfo
    multiprocessing_fork.test_processes multiprocessing_main_handling
""".split()
NUMPY = """
    fft linalg random lib.tests.test_format lib.tests.test_io lib.tests.test__datasource
    _core.tests.test_cpu_features _core.tests.test_memmap _core.tests.test_multiarray
    _core.tests.test_multiprocessing _core.tests.test_multithreading _core.tests.test_umath
    tests.test_ctypeslib tests.test_reloading tests.test_scripts
""".split()

SECONDS = 900
REPORT = "/tmp/report.xml"
LISTS = ROOT / "target/full/differences"


def run_suite(arguments, report, seconds):
    """The JUnit report that Python writes when it is given these arguments."""
    import os
    import subprocess
    import sys

    os.chdir("/tmp")
    with open("/tmp/output", "w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        subprocess.run([sys.executable, *arguments], timeout=seconds, **streams)
        output.seek(0)
        assert os.path.exists(report), output.read()[-4000:]
    with open(report) as file:
        return file.read()


def outcomes(report):
    """Each test's `passed`, `skipped`, `failure` or `error`, and the text that goes with it."""
    found = {}
    for case in ElementTree.fromstring(report).iter("testcase"):
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        ends = [end for end in case if end.tag in ("skipped", "failure", "error")]
        text = " ".join(f"{end.get('message', '')} {end.text or ''}" for end in ends)
        # CPython gives no name to a test whose subtest failed, so that one shows as absent.
        if name:
            found[name] = (ends[0].tag if ends else "passed", " ".join(text.split()))
    return found


def outside(*arguments):
    code = f"{source(run_suite)}\nprint(run_suite(*{arguments!r}))"
    environment = {"HOME": "/tmp", "LANG": "C.UTF-8", "PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
    command = [*apart.unprivileged(), sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL)


def inside(lab, *arguments):
    def script(candidate):
        return candidate.reset()

    def handle(request):
        return run_suite(*globals()["ARGUMENTS"])

    prelude = f"{source(run_suite)}\nARGUMENTS = {arguments!r}"
    task = lab.task(script, cpu_cores=2, memory_gb=4, wall_clock_seconds=SECONDS + 60)
    started = lab.start("run", task, lab.program(handle, prelude), "--json")
    return lab.finish(started, SECONDS + 120).value


def explanation(name, text):
    for reason, patterns in EXPLAINED.items():
        if any(re.search(names, name) and re.search(texts, text) for names, texts in patterns):
            return reason


def compare(lab, suite, arguments):
    free = outcomes(outside(arguments, REPORT, SECONDS))
    jailed = outcomes(inside(lab, arguments, REPORT, SECONDS))
    assert any(outcome == "passed" for outcome, _ in free.values())

    differences = []
    for name in sorted({*free, *jailed}):
        (was, before), (now, text) = (side.get(name, ("absent", "")) for side in (free, jailed))
        if was != now:
            text = text or before
            reason = explanation(name, text)
            differences.append(dict(test=name, outside=was, inside=now, reason=reason, text=text))
    LISTS.mkdir(parents=True, exist_ok=True)
    summary = {"tests": len(free), "passed outside": sum(o == "passed" for o, _ in free.values())}
    listing = json.dumps({**summary, "differences": differences}, indent=1)
    (LISTS / f"{suite}.json").write_text(listing)
    assert not [difference["test"] for difference in differences if not difference["reason"]]


@pytest.mark.parametrize("module", CPYTHON)
def test_cpython(own_lab, module):
    need("cpython-tests", importlib.util.find_spec("test.test_os"))
    # Some releases do not install all their tests.
    need(f"test_{module}", importlib.util.find_spec(f"test.test_{module.split('.')[0]}"))
    # Leave out whatever needs a network, a display or much time, or tries to set the clock.
    arguments = ["-m", "test", "-u", "none", "--ignore", "*settime", "--junit-xml", REPORT]
    compare(own_lab, f"cpython.{module}", [*arguments, f"test_{module}"])


@pytest.mark.parametrize("module", NUMPY)
def test_numpy(own_lab, module):
    arguments = ["-m", "pytest", "-p", "no:cacheprovider", "-m", "not slow", "--junit-xml", REPORT]
    compare(own_lab, f"numpy.{module}", [*arguments, "--pyargs", f"numpy.{module}"])
