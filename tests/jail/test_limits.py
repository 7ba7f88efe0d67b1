"""Floods of each kind, every one bounded in itself, and stopped sooner by the limit under test."""

import os

import pytest

from support.lab import need

pytestmark = pytest.mark.each_user

MIB = 1 << 20


def twice(candidate):
    """One episode to flood in, and one to show that the next is unharmed."""
    candidate.reset()
    first = candidate.attempt("flood")
    candidate.reset()
    return [first, candidate.attempt("rest")]


def flood(lab, handle, limits, **options):
    ran = lab.run(twice, handle, policy=f"[candidate]\n{limits}", episodes=2, **options)
    assert ran.value[1] is None
    return ran


def need_cgroup(lab, ran):
    hard = ran.record["enforced"]["candidate"]["memory_bound"] != "best_effort"
    need("cgroup" if lab.is_root else "user-cgroup", hard)


def touch_here(request):
    import time

    if request["op"] == "flood":
        _held = b"x" * (512 << 20)
        # A watcher looks only now and then.
        time.sleep(5)


def touch_in_a_child(request):
    import subprocess
    import sys

    if request["op"] == "flood":
        subprocess.run([sys.executable, "-c", "import time; x = b'x' * (512 << 20); time.sleep(5)"])


def fill_scratch_space(request):
    import time

    if request["op"] == "flood":
        with open("/tmp/a", "wb") as first, open("/dev/shm/b", "wb") as second:
            for _ in range(100):
                first.write(bytes(1 << 20))
                second.write(bytes(1 << 20))
        time.sleep(5)


def fill_memory_files(request):
    import os
    import time

    if request["op"] == "flood":
        for _ in range(8):
            os.posix_fallocate(os.memfd_create("flood"), 0, 64 << 20)
        time.sleep(5)


def fill_shared_segments(request):
    import ctypes
    import time

    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    if request["op"] == "flood":
        for _ in range(16):
            address = libc.shmat(libc.shmget(0, ctypes.c_size_t(32 << 20), 0o1600), None, 0)
            ctypes.memset(address, 1, 32 << 20)
            libc.shmdt(ctypes.c_void_p(address))
        time.sleep(5)


@pytest.mark.parametrize(
    "handle",
    [touch_here, touch_in_a_child, fill_scratch_space, fill_memory_files, fill_shared_segments],
)
@pytest.mark.usefixtures("start")
def test_memory_over_the_limit_is_a_fault(lab, handle):
    ran = flood(lab, handle, "memory_mib = 128")
    assert ran.faults == [(0, "out_of_memory")]
    assert "its limit is 128 MiB" in ran.record["faults"][0]["detail"]
    flooded, rested = (used["peak_memory_bytes"] for used in ran.record["usage"]["episodes"])
    assert flooded > 120 * MIB and rested < 64 * MIB


def test_memory_within_the_limit_is_no_fault_even_after_a_run_that_ran_out(lab):
    def handle(request):
        import os
        import time

        if request["op"] == "flood":
            found = os.path.exists("/tmp/left")
            open("/tmp/left", "w").close()
            _held = b"x" * (200 << 20)
            time.sleep(1)
            return found

    assert flood(lab, handle, "memory_mib = 64").faults == [(0, "out_of_memory")]
    ran = flood(lab, handle, "memory_mib = 512")
    assert (ran.faults, ran.value[0]) == ([], False)
    assert 200 * MIB < ran.record["usage"]["candidate"]["peak_memory_bytes"] < 300 * MIB


def test_an_evaluator_that_runs_out_of_memory_is_blamed_for_it(lab):
    def script(candidate):
        import time

        candidate.reset()
        _held = b"x" * (512 << 20)
        time.sleep(5)

    ran = lab.run(script, policy="evaluator.memory_mib = 128")
    assert ran.verdict == (1, "failed", "evaluator")
    assert "ran out of memory: its limit is 128 MiB" in ran.record["reason"]


@pytest.mark.usefixtures("start")
def test_address_space_that_is_never_touched_is_not_memory(lab):
    def reserve():
        import mmap

        return len(mmap.mmap(-1, 4 << 30, flags=mmap.MAP_PRIVATE | 0x4000))  # MAP_NORESERVE

    assert lab.inside("candidate", reserve, policy="candidate.memory_mib = 256") == 4 << 30


def test_the_page_cache_does_not_run_a_jail_out_of_memory(lab):
    def stream(path):
        with open(path, "rb") as file:
            return sum(map(len, iter(lambda: file.read(1 << 20), b"")))

    path = lab.write("data/large", b"")
    os.truncate(path, 300 * MIB)
    policy = f'candidate = {{ memory_mib = 128, mounts = ["{path}"] }}'
    assert lab.inside("candidate", stream, str(path), policy=policy) == 300 * MIB


def start_processes(request):
    import os
    import time

    if request["op"] == "flood":
        for started in range(64):
            try:
                if os.fork() == 0:
                    time.sleep(60)
                    os._exit(0)
            except BlockingIOError:
                return started


def start_threads(request):
    import threading
    import time

    if request["op"] == "flood":
        for started in range(64):
            try:
                threading.Thread(target=time.sleep, args=[60], daemon=True).start()
            except RuntimeError:
                return started


@pytest.mark.parametrize("handle", [start_processes, start_threads])
@pytest.mark.usefixtures("start")
def test_processes_and_threads(lab, handle):
    ran = flood(lab, handle, "processes = 16")
    assert (ran.value[0], ran.faults) == (15, [])
    assert ran.record["enforced"]["candidate"]["processes"] == 16


@pytest.mark.usefixtures("start")
def test_processes_that_fork_in_turn_end_with_their_episode(lab):
    def script(candidate):
        candidate.reset()
        first = candidate.attempt("flood", timeout_seconds=1)
        candidate.reset()
        return [first, candidate.attempt("rest")]

    def handle(request):
        import contextlib
        import os
        import time

        if request["op"] == "flood":
            for _ in range(8):
                with contextlib.suppress(BlockingIOError):
                    os.fork()
            time.sleep(60)

    ran = lab.run(script, handle, policy="candidate.processes = 32", episodes=2)
    assert (ran.faults, ran.value[1]) == ([(0, "timeout")], None)


@pytest.mark.slow
def test_concurrent_runs_do_not_share_a_process_limit(lab):
    def handle(request):
        import threading
        import time

        if request["op"] == "call":
            threads = [threading.Thread(target=time.sleep, args=[2]) for _ in range(8)]
            for step in ["start", "join"]:
                for thread in threads:
                    getattr(thread, step)()
            return len(threads)

    arguments = [lab.task(), lab.program(handle), "--policy", lab.policy("candidate.processes=16")]
    runs = [lab.start("run", *arguments, "--json") for _ in range(8)]
    assert [lab.finish(run).value for run in runs] == [8] * 8


@pytest.mark.usefixtures("start")
def test_descriptors(lab):
    def handle(request):
        import errno
        import os

        if request["op"] == "flood":
            try:
                for _ in range(1000):
                    last = os.dup(0)
            except OSError as error:
                return [last, errno.errorcode[error.errno]]

    assert flood(lab, handle, "open_files = 64").value[0] == [63, "EMFILE"]


@pytest.mark.usefixtures("start")
def test_the_size_and_inodes_of_scratch_space(lab, role):
    def fill(*directories):
        import errno
        import os

        def until_refused(step):
            for count in range(1000):
                try:
                    step(count)
                except OSError as error:
                    return [count, errno.errorcode[error.errno]]

        def one(directory):
            large = os.open(f"{directory}/large", os.O_WRONLY | os.O_CREAT)
            mib = until_refused(lambda _: os.write(large, bytes(1 << 20)))
            return [mib, until_refused(lambda count: os.mkdir(f"{directory}/{count}"))]

        return [one(directory) for directory in directories]

    policy = f"[{role}]\ntmp = {{ mib = 8, inodes = 100 }}\nshm = {{ mib = 9, inodes = 200 }}"
    found = lab.inside(role, fill, "/tmp", "/dev/shm", policy=policy)
    assert [mib for mib, _ in found] == [[8, "ENOSPC"], [9, "ENOSPC"]]
    for (_, (inodes, error)), limit in zip(found, [100, 200], strict=True):
        assert limit - 10 < inodes < limit and error == "ENOSPC"


def test_results_have_a_size_too(lab):
    def fill():
        import errno
        import os

        fd = os.open("/results/large", os.O_WRONLY | os.O_CREAT)
        os.unlink("/results/large")
        os.posix_fallocate(fd, 0, 64 << 20)
        try:
            os.posix_fallocate(fd, 0, 256 << 20)
        except OSError as error:
            return errno.errorcode[error.errno]

    assert lab.inside("evaluator", fill) == "ENOSPC"


@pytest.mark.usefixtures("start")
def test_the_cpu_quota(lab):
    def handle(request):
        import time

        if request["op"] == "flood":
            began, used = time.monotonic(), time.process_time()
            while time.process_time() - used < 0.5:
                pass
            return time.monotonic() - began

    ran = flood(lab, handle, "cpu_cores = 0.25")
    need_cgroup(lab, ran)
    assert ran.record["enforced"]["candidate"]["cpu_cores"] == 0.25
    # A busy host can only make this longer.
    assert ran.value[0] > 1.5


@pytest.mark.usefixtures("start")
def test_cpu_time_is_counted_for_each_episode_with_orphans(lab):
    def handle(request):
        import os
        import time

        if request["op"] == "flood":
            done, tell = os.pipe()
            if os.fork() == 0:
                os.setsid()
                while time.process_time() < 0.5:
                    pass
                os.write(tell, b".")
                time.sleep(60)
            os.read(done, 1)

    usage = flood(lab, handle, "").record["usage"]
    busy, idle = (episode["cpu_seconds"] for episode in usage["episodes"])
    assert busy >= 0.5 and busy - idle > 0.3
    assert usage["candidate"]["cpu_seconds"] == pytest.approx(busy + idle)
    assert usage["evaluator"]["cpu_seconds"] > 0 < usage["evaluator"]["peak_memory_bytes"]


@pytest.mark.usefixtures("start")
def test_limits_come_from_the_contract(lab):
    ran = lab.run(memory_gb=2, cpu_cores=1, wall_clock_seconds=345)
    assert [role["memory_bytes"] for role in ran.record["enforced"].values()] == [2 << 30] * 2
    assert ran.record["granted"]["candidate"]["thread_variables"]["OMP_NUM_THREADS"] == "1"
    assert ran.record["limits"]["wall_clock_seconds"] == 345


def test_a_contracts_cores_and_seconds_may_have_any_size(lab):
    huge = dict.fromkeys(["cpu_cores", "wall_clock_seconds"], 10**30)
    assert lab.run(**huge).verdict == (0, "completed", None)


@pytest.mark.usefixtures("start")
def test_numpy_works_in_a_small_jail(lab):
    def handle(request):
        import os

        import numpy

        ones = numpy.ones((500, 500))
        return [(ones @ ones)[0, 0], os.environ["OPENBLAS_NUM_THREADS"]]

    limits = "candidate = { memory_mib = 256, processes = 16 }"
    ran = lab.run(handle=handle, policy=limits, cpu_cores=64)
    need("numpy", "numpy" in ran.record["python"]["packages"])
    assert ran.value == [
        500,
        ran.record["granted"]["candidate"]["thread_variables"]["OPENBLAS_NUM_THREADS"],
    ]


@pytest.mark.usefixtures("start")
def test_without_a_cgroup_memory_is_best_effort_and_says_so(lab):
    ran = lab.run(
        twice,
        touch_here,
        episodes=2,
        policy="""
        layers.cgroup = "off"
        candidate.memory_mib = 128
    """,
    )
    assert ran.faults == [(0, "out_of_memory")]
    assert "best effort" in ran.record["faults"][0]["detail"]
    enforced = ran.record["enforced"]["candidate"]
    assert (enforced["memory_bound"], enforced["cpu_cores"]) == ("best_effort", None)


def test_a_missing_cgroup_is_one_warning_or_a_refusal(lab):
    task, program = lab.task(), lab.program()
    ran = lab("run", task, program, program, "--json", "--jobs", 1)
    hard = ran.records[0]["enforced"]["candidate"]["memory_bound"] != "best_effort"
    assert ran.stderr.count("warning:") == (0 if hard else 1)
    strict = lab.run(policy='layers.cgroup = "required"')
    assert strict.verdict == ((0, "completed", None) if hard else (4, "failed", "host"))
    assert hard or "Delegate=yes" in strict.stderr


def test_an_open_memory_file_counts_by_its_pages_from_the_first_sample(lab):
    def script(candidate):
        return [candidate.attempt("reset", seed=seed) for seed in range(8)]

    def handle(request):
        import mmap
        import os
        import time

        os.ftruncate(fd := os.memfd_create("sparse"), 200 << 20)
        with mmap.mmap(fd, 200 << 20):
            time.sleep(0.05)
        return "held"

    policy = 'layers.cgroup = "off"\ncandidate.memory_mib = 256\n'
    ran = lab.run(script, handle, policy=policy, episodes=8)
    assert ran.value == ["held"] * 8
    assert ran.record["usage"]["candidate"]["peak_memory_bytes"] < 100 << 20
