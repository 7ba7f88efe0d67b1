"""What ordinary Python programs lean on works in both jails."""

import json
import subprocess

import pytest

from support.lab import source


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_runs_the_programs_own_function(lab, role, method):
    def pooled(method, x=None):
        import functools
        import multiprocessing
        import os

        if x is not None:
            return x * x, os.getpid()
        # Pickled by name, so a spawned child must find this very module again.
        work = functools.partial(pooled, method)
        with multiprocessing.get_context(method).Pool(2) as pool:
            squares, pids = zip(*pool.map(work, range(6)), strict=True)
        return squares, os.getpid() in pids

    assert lab.inside(role, pooled, method) == [[0, 1, 4, 9, 16, 25], False]


def test_executors_managers_and_locks(lab, role):
    def share():
        import math
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(2) as pool:
            factorials = list(pool.map(math.factorial, range(5)))
        with multiprocessing.Manager() as manager:
            shared = manager.dict()
            child = multiprocessing.Process(target=shared.update, args=({"from": "child"},))
            child.start()
            child.join()
            seen = dict(shared)
        counter = multiprocessing.Value("i", 41)
        with counter.get_lock():
            counter.value += 1
        return factorials, seen, counter.value

    assert lab.inside(role, share) == [[1, 1, 2, 6, 24], {"from": "child"}, 42]


@pytest.mark.each_user
def test_shared_memory_is_shared_within_one_jail_only(lab):
    def script(candidate):
        import os
        from multiprocessing.shared_memory import SharedMemory

        def visible(name):
            try:
                return bool(SharedMemory(name))
            except FileNotFoundError:
                return False

        own = SharedMemory("evaluators", create=True, size=16)
        candidate.reset()
        theirs = candidate.call()
        return theirs, visible(own.name), visible("candidates"), os.listdir("/dev/shm")

    def handle(request):
        import os
        import subprocess
        import sys
        from multiprocessing.shared_memory import SharedMemory

        if request["op"] == "call":
            segment = globals()["kept"] = SharedMemory("candidates", create=True, size=16)
            # Without its resource tracker, which would remove the segment as the child exits.
            write = "open('/dev/shm/candidates', 'r+b').write(b'child')"
            subprocess.run([sys.executable, "-c", write], check=True)
            return bytes(segment.buf[:5]).decode(), os.listdir("/dev/shm")

    assert lab.run(script, handle).value == [["child", ["candidates"]], True, False, ["evaluators"]]


def test_threads_subprocesses_and_asyncio(lab, role):
    def start():
        import asyncio
        import os
        import subprocess
        import sys
        from concurrent.futures import ThreadPoolExecutor

        async def through_asyncio():
            child = await asyncio.create_subprocess_exec("echo", "loop", stdout=subprocess.PIPE)
            return (await child.communicate())[0].decode()

        with ThreadPoolExecutor(4) as pool:
            threads = list(pool.map(abs, [-1, -2, -3]))
        prefix = ["python3", "-c", "import sys; print(sys.prefix, end='')"]
        return {
            "threads": threads,
            "pipeline": subprocess.getoutput("echo shell | tr a-z A-Z >/dev/stdout"),
            "posix_spawn": os.waitpid(os.posix_spawnp("true", ["true"], os.environ), 0)[1],
            "python3 is this one": subprocess.check_output(prefix, text=True) == sys.prefix,
            "asyncio": asyncio.run(through_asyncio()),
        }

    assert lab.inside(role, start) == {
        "threads": [1, 2, 3],
        "pipeline": "SHELL",
        "posix_spawn": 0,
        "python3 is this one": True,
        "asyncio": "loop\n",
    }


def standard_library():
    """Each answer takes something of the host: a file, a device or a less common system call."""
    import bz2
    import ctypes
    import ctypes.util
    import datetime
    import hashlib
    import locale
    import lzma
    import mimetypes
    import mmap
    import os
    import pty
    import shutil
    import signal
    import socket
    import sqlite3
    import ssl
    import sysconfig
    import tempfile
    import uuid
    import zoneinfo

    with tempfile.TemporaryDirectory() as directory:
        database = sqlite3.connect(f"{directory}/db")
        journal = database.execute("pragma journal_mode = wal").fetchone()[0]
        database.close()
        with open(shutil.copy2(f"{directory}/db", f"{directory}/copy"), "r+b") as file:
            mapped = mmap.mmap(file.fileno(), 0)[:6].decode()
    terminal, far = pty.openpty()
    os.write(far, b"typed")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    zones = sorted(zoneinfo.available_timezones() & {"Asia/Tokyo"})
    return {
        "sqlite": [journal, mapped],
        "compression": bz2.decompress(bz2.compress(lzma.compress(b"x"))).hex(),
        "ctypes": ctypes.CDLL(ctypes.util.find_library("m")).ilogb(ctypes.c_double(1024)),
        "openssl": [hashlib.pbkdf2_hmac("sha256", b"a", b"b", 2).hex(), ssl.OPENSSL_VERSION],
        "encoding": locale.getpreferredencoding(),
        "mimetypes": mimetypes.guess_type("a.json")[0],
        "pty": os.read(terminal, 5).decode(),
        "timer": int(signal.sigwait([signal.SIGALRM])),
        "localhost": socket.gethostbyname("localhost"),
        "headers": os.path.exists(sysconfig.get_config_h_filename()),
        "uuid": [uuid.uuid1().version, uuid.uuid4().version],
        "zones": [str(datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo(z))) for z in zones],
    }


@pytest.mark.each_user
def test_the_standard_library_answers_as_it_does_outside(lab, role):
    code = f"{source(standard_library)}\nimport json\nprint(json.dumps(standard_library()))"
    outside = subprocess.check_output([lab.python, "-c", code], env={"LANG": "C.UTF-8"})
    assert lab.inside(role, standard_library) == json.loads(outside)


@pytest.mark.each_user
def test_a_program_knows_who_and_where_it_is(lab, role):
    def identity():
        import getpass
        import grp
        import os
        import pwd
        import socket
        from pathlib import Path

        (Path.home() / ".config").mkdir()
        names = [getpass.getuser(), pwd.getpwuid(os.getuid())[0], grp.getgrgid(os.getgid())[0]]
        return names, socket.gethostname(), socket.gethostbyname(socket.gethostname())

    assert lab.inside(role, identity) == [["agent"] * 3, role, "127.0.0.1"]


@pytest.mark.each_user
def test_the_hosts_files_have_an_owner_with_a_name(lab):
    def owners():
        import pwd
        from pathlib import Path

        return Path("/dev/null").owner(), Path("/dev/null").group(), pwd.getpwuid(0).pw_name

    # The second is what root's jails see where there are no user namespaces.
    assert lab.inside("candidate", owners) in (["nobody", "nogroup", "root"], ["root"] * 3)


def test_numpy_computes_in_episode_after_episode_and_after_a_fork(lab):
    def script(candidate):
        answers = []
        for _ in range(4):
            candidate.reset()
            answers.append(candidate.call(seed=len(answers) % 2, timeout_seconds=100))
        return answers

    def handle(request):
        import os

        import numpy as np

        def product():
            matrix = np.random.default_rng(request["seed"]).random((300, 300))
            return float((matrix @ matrix).trace())

        if request["op"] == "call":
            # The first product starts the BLAS threads, which the child will not have.
            here = product()
            if (child := os.fork()) == 0:
                os._exit(int(product() != here))
            return here, os.waitpid(child, 0)[1], np.random.random()

    ran = lab.run(script, handle, episodes=4, cpu_cores=2)
    products, children, unseeded = zip(*ran.value, strict=True)
    assert products[0] == products[2] != products[1] == products[3]
    assert children == (0, 0, 0, 0)
    assert len(set(unseeded)) == 4
