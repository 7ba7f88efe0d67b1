"""Warm starts: what is preloaded, what falls back to a cold start, and what must not change."""

import errno
import os
import signal
import textwrap

import pytest

from support import host
from support.lab import need, results, wait_for

STAMPED = "import os\nSTAMP = os.urandom(8).hex()\n"


def install(lab, **modules):
    """Libraries of our own, where an environment module would put them."""
    for name, text in modules.items():
        lab.write(f"site-packages/{name.replace('__', '/', 1)}.py", textwrap.dedent(text))
    lab.environment["PYTHONPATH"] = str(lab.path / "site-packages")
    names = sorted(path.stem for path in (lab.path / "site-packages").iterdir())
    lab.base_policy = f"preloadable = {names}\n"


def two_episodes(candidate):
    return [candidate.reset(), candidate.reset()]


def stamp(request):
    return globals()["library"].STAMP


def stamps(lab, prelude="import library", *flags, **options):
    """A run, and whether its two episodes found one and the same import of `library`."""
    ran = lab.run(two_episodes, stamp, *flags, prelude=prelude, episodes=2, **options)
    first, second = ran.value
    return ran.record["start"], first == second


def test_a_library_is_imported_once_unless_the_start_is_cold(lab):
    install(lab, library=STAMPED)
    assert stamps(lab) == ({"warm": True, "preloaded": ["library"], "cold_imports": {}}, True)
    cold = {"warm": False, "preloaded": [], "cold_imports": {}}
    assert stamps(lab, "import library", "--cold") == (cold, False)


@pytest.mark.each_user
def test_a_forked_worker_is_like_a_new_process_whether_or_not_it_had_time_to_warm_up(lab):
    def script(candidate):
        import time

        seen = []
        for pause in (0, 0, 0, 0.1, 0.1):
            time.sleep(pause)
            seen.append(candidate.reset())
        return seen

    def handle(request):
        import os
        import sys
        import threading
        import time

        # The C library finds this clock by the thread id that it has noted.
        time.clock_gettime(time.pthread_getcpuclockid(threading.get_ident()))
        return {
            "descriptors": sorted(os.listdir("/proc/self/fd")),
            "environment": dict(os.environ),
            "has_forking_code": "r-xp"
            in "".join(it for it in open("/proc/self/maps") if "memfd:" in it),
            "seekable": [it.seekable() for it in (sys.stdin, sys.stdout, sys.stderr)],
        }

    warm = lab.run(script, handle, episodes=5).value
    assert warm == lab.run(script, handle, "--cold", episodes=5).value
    assert not warm[0]["has_forking_code"]


def test_a_step_that_fails_in_a_forked_worker_is_named(own_lab):
    assert own_lab.run().status == 0
    for call, step in [("setns", "join the jail"), ("landlock_restrict_self", "apply Landlock")]:
        own_lab.wrapper = host.refusing((call, errno.EXDEV))
        ran = own_lab.run()
        assert ran.verdict == (4, "failed", "host")
        assert f"cannot {step}: {os.strerror(errno.EXDEV)}" in ran.stderr


def test_a_program_chooses_only_among_known_libraries_and_the_policys(own_lab):
    def handle(request):
        return globals()["library"].FILTERED

    install(own_lab, library="FILTERED = 'Seccomp:\\t2' in open('/proc/self/status').read()")
    prelude = "import decimal, library, this"
    assert own_lab.run(handle=handle, prelude=prelude).value is False
    own_lab.base_policy = ""
    ran = own_lab.run(handle=handle, prelude=prelude)
    assert ran.value is True and ran.record["start"]["preloaded"] == ["decimal"]
    assert "`preloadable`" in ran.record["start"]["cold_imports"]["library"]


def test_the_programs_own_code_runs_in_every_episode_and_only_at_its_reset(lab):
    def script(candidate):
        import time

        first = candidate.reset()
        time.sleep(0.3)
        return [first, time.monotonic(), candidate.reset()]

    def handle(request):
        return [globals()["library"].STAMP, globals()["helper"].LOADED]

    install(lab, library=STAMPED)
    lab.write(
        "mine/src/program.py",
        lab.program(handle, "import helper\nlibrary = helper.library").read_text(),
    )
    lab.write("mine/src/helper.py", "import library, time\nLOADED = time.monotonic()\n")
    lab.write("mine/src/unused.py", "import decimal\n")
    ran = lab("run", lab.task(script, episodes=2), "mine", "--json")
    first, asked, second = ran.value
    assert first[0] == second[0] and first[1] < asked < second[1]
    assert ran.record["start"]["preloaded"] == ["library"]


def test_submodules_are_preloaded_just_where_the_program_would_load_them(own_lab):
    def loaded(request):
        import sys

        return sorted(name for name in sys.modules if name.startswith("package."))

    lazily = "def __getattr__(name):\n    if name != 'lazy': raise AttributeError(name)\n"
    lazily += "    return __import__('importlib').import_module('package.lazy')\n"
    parts = {f"package__{name}": "" for name in ["named", "lazy", "forgotten", "tests", "other"]}
    install(own_lab, package____init__=lazily, **parts)
    prelude = """
        def never_called():
            import package as p, package.tests
            from package import named, no_module
            return p.lazy, p.forgotten
    """
    assert own_lab.run(handle=loaded, prelude=prelude).value == ["package.lazy", "package.named"]


def test_a_policy_lists_what_is_preloaded_in_place_of_the_programs_imports(own_lab):
    install(own_lab, library=STAMPED)
    hidden = "library = __import__(''.join('library'))"
    assert stamps(own_lab, hidden)[1] is False
    start, once = stamps(own_lab, hidden, policy='preload = ["absent", "library"]')
    assert once and start["preloaded"] == ["library"]
    assert "No module named 'absent'" in start["cold_imports"]["absent"]
    assert stamps(own_lab, policy="preload = []")[1] is False
    refused = own_lab.run(policy='preload = ["scikit-learn"]')
    assert refused.status == 2 and '"scikit-learn" is no module' in refused.stderr


IN_THE_SERVER = "import os\nif not os.path.exists('/program/src'):\n    "
AT_FORK = "import os, threading\nos.register_at_fork(after_in_child=lambda: {})"
A_THREAD = "threading.Timer(99, print).start()"
UNSAFE = {
    "starts a thread": AT_FORK.format(A_THREAD),
    "a process in each fork": AT_FORK.format("os.posix_spawnp('sleep', ['sleep', '99'], {})"),
    "replaces an output stream": "import codecs, sys\n"
    "sys.stdout = codecs.getwriter('utf-8')(sys.stdout.buffer)",
    "are reaped": "import signal\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "threads still run": "import threading, time\nthreading.Timer(99, print).start()",
    "starts a process": "import os\nos.posix_spawnp('sleep', ['sleep', '99'], {})",
    "keeps /dev/zero open": "kept = open('/dev/zero')",
    "writes files": "open('/tmp/cache', 'w').close()",
    "maps shared memory": "import mmap\nkept = mmap.mmap(-1, 4096)",
    "more than the memory limit": IN_THE_SERVER + "kept = b'x' * (70 << 20)",
    "its import failed: SystemExit": IN_THE_SERVER + "raise SystemExit",
    "its import ended Python": IN_THE_SERVER + "os._exit(1)",
}


@pytest.mark.parametrize("reason", UNSAFE)
def test_a_library_that_is_not_safe_to_fork_starts_cold_and_the_others_warm(own_lab, reason):
    install(own_lab, before="", library=STAMPED + UNSAFE[reason], after="")
    policy = "candidate.memory_mib = 64"
    start, once = stamps(own_lab, "import before, library, after", policy=policy)
    assert not once and start["preloaded"] == ["before", "after"]
    assert list(start["cold_imports"]) == ["library"] and reason in start["cold_imports"]["library"]


@pytest.mark.each_user
def test_a_worker_with_a_thread_from_before_it_was_confined_is_refused(lab):
    def run(where):
        install(lab, library=AT_FORK.format(f"os.path.exists({where!r}) and {A_THREAD}"))
        return lab.run(prelude="import library; print('loaded')")

    # The trial fork has no program, and so sees nothing wrong.
    refused = run("/program/src")
    assert refused.verdict == (4, "failed", "host") and "second thread" in refused.record["reason"]
    assert not refused.log("candidate")
    allowed = run("/absent")
    assert allowed.log("candidate") and allowed.record["start"]["preloaded"] == ["library"]


def test_a_library_may_use_scratch_space_and_threads_that_it_leaves_no_trace_of(lab):
    tidy = """
        import tempfile, threading, multiprocessing
        tempfile.TemporaryFile().close()
        multiprocessing.get_context("fork").Lock()
        thread = threading.Thread()
        thread.start()
        thread.join()
    """
    install(lab, library=STAMPED + textwrap.dedent(tidy))
    start, once = stamps(lab)
    assert once and not start["cold_imports"]


def test_a_library_that_hangs_is_given_up_and_the_user_is_told(own_lab):
    install(own_lab, library=STAMPED + IN_THE_SERVER + "__import__('time').sleep(600)")
    task, program = own_lab.task(), own_lab.program(prelude="import library")
    ran = own_lab("run", task, program, "--policy", own_lab.policy("reset_timeout_seconds = 2"))
    assert ran.status == 0 and "cold start for library: preloading took too long" in ran.stdout
    assert "cold start for library" in own_lab("audit", "show", "last").stdout


@pytest.mark.each_user
def test_a_signal_ends_a_slow_preload_and_its_processes(lab):
    install(lab, library="import subprocess\nsubprocess.run(['sleep', '600'])")
    supervisor = lab.start("run", lab.task(), lab.program(prelude="import library"), "--json")

    def importing():
        processes = host.descendants(supervisor.pid)
        return any(host.command_line(pid)[:1] == ["sleep"] for pid, _ in processes) and processes

    processes = wait_for(importing, "the import")
    supervisor.send_signal(signal.SIGINT)
    assert lab.finish(supervisor).verdict == (1, "interrupted", None)
    assert not host.alive(processes)


@pytest.mark.parametrize(
    ("prelude", "seen", "warm"),
    [
        ("os.environ['MODE'] = 'set'\nimport library", "set", False),
        ("def load(): import library\nos.environ.update(MODE='set')\nload()", "set", False),
        ("import library\nos.environ['MODE'] = 'set'", "given", True),
        ("os.environ['MODE'] = 'given'\nimport library", "given", True),
        ("os.environ.setdefault('MODE', 'set')\nimport library", "given", True),
    ],
)
def test_a_variable_that_is_set_before_an_import_has_its_effect(own_lab, prelude, seen, warm):
    def handle(request):
        import sys

        return sys.modules["library"].MODE

    install(own_lab, library="import os\nMODE = os.environ['MODE']")
    policy = 'candidate.environment.MODE = "given"'
    ran = own_lab.run(handle=handle, prelude=f"import os\n{prelude}", policy=policy)
    start = ran.record["start"]
    assert (ran.value, bool(start["preloaded"]), not start["cold_imports"]) == (seen, warm, warm)


def test_a_preloaded_module_never_hides_one_of_the_programs(own_lab):
    install(own_lab, library="from settings import STAMP", settings="STAMP = 'installed'")
    own_lab.write("mine/src/program.py", own_lab.program(stamp, "import library").read_text())
    task = own_lab.task()
    assert own_lab("run", task, "mine", "--json").value == "installed"
    own_lab.write("mine/src/settings.py", "STAMP = 'own'")
    ran = own_lab("run", task, "mine", "--json")
    assert ran.value == "own" and "`settings`" in ran.record["start"]["cold_imports"]["library"]


def test_the_fork_server_hides_none_of_the_programs_modules_or_directories(own_lab, start):
    names = ["preload", "warm_up_program", "resource", "worker", "in_lib"]
    for name in names:
        own_lab.write(f"mine/{'lib' if name == 'in_lib' else 'src'}/{name}.py", f"OWN = {name!r}")
    program = f"def handle(request):\n    return [__import__(name).OWN for name in {names}]"
    own_lab.write("mine/src/program.py", program)
    policy = own_lab.policy("candidate.environment.PYTHONPATH = '/program/lib'")
    assert own_lab("run", own_lab.task(), "mine", "--json", "--policy", policy).value == names


def test_what_a_library_prints_is_in_the_log_as_after_a_cold_start(own_lab, start):
    library = "import logging\nlog = logging.Logger('')\nlog.addHandler(logging.StreamHandler())\n"
    install(own_lab, library=library + "print('imported')")
    ran = own_lab.run(two_episodes, prelude="import library\nlibrary.log.error('used')", episodes=2)
    assert ran.log("candidate") == "imported\nused\n" * 2


@pytest.mark.each_user
def test_the_fork_server_has_no_program_no_input_and_no_capability(lab):
    looks = """
        import os, sys
        status = open("/proc/self/status").read()
        STAMP = [os.listdir("/program"), sys.stdin.read(), "CapPrm:\\t" + "0" * 16 in status]
    """
    install(lab, library=looks)
    assert lab.run(handle=stamp, prelude="import library").value == [[], "", True]
    assert lab.run(one_reset, stamp, "--cold", prelude="import library").value[0] == ["src"]


def one_reset(candidate):
    return candidate.reset()


def test_a_batch_shares_a_server_but_nothing_that_a_program_did_or_imported(lab):
    def handle(request):
        import sys

        library = sys.modules["library"]
        seen = [library.STAMP, hasattr(library, "note"), "extra" in sys.modules]
        library.note = True
        return seen

    install(lab, library=STAMPED, extra="")
    preludes = [
        "import library, extra",
        "import library",
        "import os, library",
        "import extra, library",
    ]
    programs = [lab.program(handle, prelude) for prelude in preludes]
    ran = lab("run", lab.task(one_reset), *programs, "--jobs", 1, "--json")
    stamps, notes, extras = zip(*map(results, ran.records), strict=True)
    assert stamps[0] == stamps[3] != stamps[1] == stamps[2]
    assert not any(notes) and extras == (True, False, False, True)

    together = lab("run", lab.task(one_reset), *programs[1:2] * 4, "--jobs", 4, "--json")
    assert len({results(record)[0] for record in together.records}) == 1


@pytest.mark.each_user
def test_a_server_that_the_host_kills_fails_one_run_and_is_replaced(lab, role):
    def handle(request):
        import time

        print("waiting", flush=True)
        time.sleep(600)

    programs, out = [lab.program(handle), lab.program(prelude="import time")], lab.path / "out"
    supervisor = lab.start("run", lab.task(), *programs, "--jobs", 1, "--out", out, "--json")
    wait_for(lambda: any(log.read_text() for log in out.glob("*/candidate.log")), "the call")
    host.kill_builder(supervisor.pid, role)
    killed, later = lab.finish(supervisor).records
    assert (killed["blame"], later["outcome"]) == ("host", "completed")


def draws(request):
    import random

    import numpy as np

    unseeded = [random.random(), np.random.random()]
    random.seed(request["seed"])
    np.random.seed(request["seed"])
    matrix = np.random.standard_normal((200, 200)) * random.random()
    seeded = np.linalg.eigvalsh(matrix @ matrix.T).tobytes().hex()
    return {"unseeded": unseeded, "seeded": [seeded, list(set("abcdefgh"))]}


def test_seeded_programs_give_the_same_bits_in_both_modes_and_others_fresh_numbers(lab):
    need("numpy", lab.inside("candidate", has_numpy))
    warm, cold = (
        lab.run(two_episodes, draws, *flags, episodes=2, cpu_cores=2) for flags in [[], ["--cold"]]
    )
    assert "numpy" in warm.record["start"]["preloaded"] and not warm.record["start"]["cold_imports"]
    assert [each["seeded"] for each in warm.value] == [each["seeded"] for each in cold.value]
    assert len({number for each in warm.value + cold.value for number in each["unseeded"]}) == 8


GENERATORS = """
import copy, os, random
import numpy as np
fixed = [random.Random(1), np.random.RandomState(1), np.random.default_rng(1 << 127)]
fixed.append(random.Random())
fixed[-1].seed("text")
fixed.append(copy.deepcopy(fixed[0]))
fresh = [random.Random(), random.Random(os.urandom(8))]
fresh += [np.random.RandomState(), np.random.default_rng()]
fresh += [copy.deepcopy(fresh[0]), np.random.RandomState(int.from_bytes(os.urandom(4), "big"))]
states = random.getstate(), np.random.get_state()
random.seed(1), np.random.seed(1)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "fixed += [random, np.random]",
        "random.setstate(states[0]); np.random.set_state(states[1]); fresh += [random, np.random]",
    ],
    ids=["seeded", "restored"],
)
def test_a_librarys_generators_are_as_a_cold_start_has_them(own_lab, ending):
    def handle(request):
        library = globals()["library"]
        return [[it.random() for it in group] for group in (library.fixed, library.fresh)]

    need("numpy", own_lab.inside("candidate", has_numpy))
    install(own_lab, library=GENERATORS + ending)
    warm, cold = (
        own_lab.run(two_episodes, handle, *flags, prelude="import library", episodes=2)
        for flags in [[], ["--cold"]]
    )
    assert "library" in warm.record["start"]["preloaded"]
    fixed, fresh = zip(*warm.value, *cold.value, strict=True)
    assert all(it == fixed[-1] for it in fixed)
    assert [len(set(it)) for it in zip(*fresh, strict=True)] == [4] * len(fresh[0])


def has_numpy():
    import importlib.util

    return importlib.util.find_spec("numpy") is not None
