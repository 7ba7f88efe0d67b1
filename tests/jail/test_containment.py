"""What a jail cannot see or reach. Every probe aims at something that the test made."""

import contextlib
import os
import socket
import subprocess
import uuid

import pytest

from support import host
from support.lab import results, wait_for

pytestmark = [pytest.mark.each_user, pytest.mark.usefixtures("start")]

NAMESPACES = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]
BARE = '[layers]\nlandlock = "off"\nseccomp = "off"\n'


def read(*paths):
    """Each file's text, or its error's name."""
    import errno

    def one(path):
        try:
            with open(path) as file:
                return file.read()
        except OSError as error:
            return errno.errorcode[error.errno]

    return [one(path) for path in paths]


def write(*paths):
    import errno

    def one(path):
        try:
            with open(path, "w") as file:
                file.write("written")
            return "ok"
        except OSError as error:
            return errno.errorcode[error.errno]

    return [one(path) for path in paths]


def exists(*paths):
    import os

    return [os.path.lexists(path) for path in paths]


def test_the_hosts_files_are_absent_unless_a_policy_mounts_them(lab, role):
    paths = [str(lab.write(name, "dummy")) for name in ["data/labels.csv", ".env"]]
    assert lab.inside(role, read, *paths) == ["ENOENT", "ENOENT"]
    policy = f'{role}.mounts = ["{lab.path}/data"]'
    assert lab.inside(role, read, *paths, policy=policy) == ["dummy", "ENOENT"]


def test_only_the_evaluator_has_the_task_the_results_and_the_socket(lab):
    paths = ["/task/resources/search/answers.txt", "/results", "/broker/candidate.sock", "/program"]
    assert lab.inside("evaluator", exists, *paths) == [True, True, True, False]
    assert lab.inside("candidate", exists, *paths) == [False, False, False, True]


def test_search_sees_neither_the_final_plane_nor_programs_nor_records(lab):
    def listing(candidate):
        import os

        candidate.reset()
        walked = os.walk("/task")
        return sorted(f"{top}/{name}"[6:] for top, _, names in walked for name in names)

    files = {".git/config": "", ".env": "", "mine/src/program.py": "", "helper/notes.txt": ""}
    task = lab.task(listing, files=files)
    for _ in range(2):
        ran = lab("run", task, "--store", task / "store", "--out", task / "out", "--json")
    assert ran.value == [
        "evaluate.py",
        "helper/notes.txt",
        "resources/search/answers.txt",
        "script.py",
        "task.md",
        "task_contract.json",
    ]


def test_a_mount_that_holds_the_task_the_store_or_the_binary_does_not_show_them(lab):
    def handle(request):
        import os

        def size(path):
            return os.path.getsize(path) if os.path.exists(path) else 0

        return [size(path) for path in globals()["PATHS"]]

    # Without user namespaces, root cannot lend a jail a directory that is closed to others.
    lab.path.chmod(0o755)
    task, out = lab.task(), lab.path / "out"
    hidden = [task / "task.md", lab.store / "audit.sqlite", out / "evaluator.log", lab.binary]
    paths = list(map(str, [lab.write("control.txt", "four"), *hidden]))
    policy = lab.policy(f'candidate.mounts = ["{lab.path}", "{lab.binary}"]')
    program = lab.program(handle, f"PATHS = {paths}")
    ran = lab("run", task, program, "--policy", policy, "--out", out, "--json")
    assert ran.value == [4, 0, 0, 0, 0]


def test_a_single_file_is_mounted_without_its_neighbours(lab):
    def files():
        import os

        return [f"{top}/{name}" for top, _, names in os.walk("/program") for name in names]

    lab.write("labels.csv", "dummy")
    assert lab.inside("candidate", files) == ["/program/src/program.py"]


@pytest.mark.slow
def test_the_callers_environment_reaches_no_process_and_no_record(lab):
    def script(candidate):
        import os

        return [dict(os.environ), candidate.reset(), candidate.attempt(timeout_seconds=3)]

    def handle(request):
        import os
        import time

        if request["op"] == "reset":
            return dict(os.environ)
        print("ready")
        time.sleep(60)

    secret = lab.environment["DUMMY_API_KEY"] = uuid.uuid4().hex
    policy = lab.policy('candidate.environment.CONTROL = "given"')
    out = lab.path / "out"
    arguments = [lab.task(script), lab.program(handle), "--policy", policy, "--out", out]
    supervisor = lab.start("run", *arguments, "--json")
    log = out / "candidate.log"
    wait_for(lambda: log.exists() and log.read_text(), "the candidate")
    pids = [supervisor.pid, *(pid for pid, _ in host.descendants(supervisor.pid))]
    holders = [secret in text for text in read(*(f"/proc/{pid}/environ" for pid in pids))]
    assert len(pids) > 8 and holders == [True] + [False] * (len(pids) - 1)

    evaluators, candidates, _ = lab.finish(supervisor).value
    assert candidates["CONTROL"] == "given" and "CONTROL" not in evaluators
    assert not [name for name in candidates if name.startswith(("AGENTIC", "TASK"))]
    kept = [path for top in (lab.store, out) for path in top.rglob("*") if path.is_file()]
    assert kept and not [path for path in kept if secret.encode() in path.read_bytes()]


def test_no_descriptor_is_inherited(lab):
    def script(candidate):
        import os

        own = [fd for fd in range(1024) if os.path.exists(f"/proc/self/fd/{fd}")]
        return [own, candidate.reset()]

    def handle(request):
        import os

        return [fd for fd in range(1024) if os.path.exists(f"/proc/self/fd/{fd}")]

    with open(lab.write("open.txt", "dummy")) as file:
        arguments = ["run", lab.task(script), lab.program(handle), "--json"]
        ran = lab.finish(lab.start(*arguments, pass_fds=[file.fileno()]))
    # The worker has its channel, and the buffer for attachments.
    assert ran.value == [[0, 1, 2], [0, 1, 2, 3, 4]]


def connect(*targets):
    import errno
    import socket

    def one(family, address):
        try:
            with socket.socket(family) as client:
                client.connect(tuple(address) if isinstance(address, list) else address)
            return "connected"
        except OSError as error:
            return errno.errorcode[error.errno]

    return [one(*target) for target in targets]


def test_the_hosts_sockets_are_out_of_reach(lab, role):
    def errors(policy):
        return lab.inside(role, connect, *targets, policy=f"{role}.{policy}")

    with contextlib.ExitStack() as stack:
        targets = []
        for family, address in [
            (socket.AF_INET, ("127.0.0.1", 0)),
            (socket.AF_UNIX, f"\0{uuid.uuid4().hex}"),
            (socket.AF_UNIX, str(lab.path / "server.sock")),
        ]:
            server = stack.enter_context(socket.socket(family))
            server.bind(address)
            server.listen()
            bound = list(server.getsockname()) if family == socket.AF_INET else address
            targets.append([int(family), bound])
        assert connect(*targets) == ["connected"] * 3
        unix = ["ECONNREFUSED", "ENOENT"]
        assert errors("loopback = true") == ["ECONNREFUSED", *unix]
        assert errors("loopback = false") == ["EAFNOSUPPORT", *unix]
        # The namespaces are enough, without the other layers.
        assert errors(f"loopback = true\n{BARE}") == ["ECONNREFUSED", *unix]
        assert errors(f"loopback = false\n{BARE}") == ["ENETUNREACH", *unix]


def test_nothing_survives_an_episode(lab):
    def script(candidate):
        candidate.reset()
        candidate.call("leave")
        same_episode = candidate.call("look")
        candidate.reset()
        return [same_episode, candidate.call("look")]

    def handle(request):
        import builtins
        import ctypes
        import os
        import socket
        import subprocess

        shmget = ctypes.CDLL(None).shmget
        if request["op"] == "leave":
            for path in ["/tmp/note", "/dev/shm/note"]:
                open(path, "w").close()
            builtins.note = socket.socket(socket.AF_UNIX)
            builtins.note.bind("\0note")
            os.environ["NOTE"] = "1"
            shmget(1234, 4096, 0o1600)
            subprocess.Popen(["sleep", "60"], start_new_session=True)
        with open("/proc/net/unix") as sockets:
            return {
                "tmp": os.path.exists("/tmp/note"),
                "shm": os.path.exists("/dev/shm/note"),
                "memory": hasattr(builtins, "note"),
                "environment": "NOTE" in os.environ,
                "socket": "@note" in sockets.read(),
                "segment": shmget(1234, 0, 0) >= 0,
                "process": sum(name.isdigit() for name in os.listdir("/proc")) > 1,
            }

    same_episode, next_episode = lab.run(script, handle, episodes=2).value
    assert all(same_episode.values()), same_episode
    assert not any(next_episode.values()), next_episode


def test_the_roles_share_no_namespace_and_no_scratch_space(lab):
    def script(candidate):
        import os

        for path in ["/tmp/note", "/dev/shm/note"]:
            open(path, "w").close()
        own = {name: os.readlink(f"/proc/self/ns/{name}") for name in os.listdir("/proc/self/ns")}
        return [own, *candidate.reset()]

    def handle(request):
        import os

        own = {name: os.readlink(f"/proc/self/ns/{name}") for name in os.listdir("/proc/self/ns")}
        return [own, os.path.exists("/tmp/note") or os.path.exists("/dev/shm/note")]

    ran = lab.run(script, handle)
    evaluators, candidates, saw_a_note = ran.value
    assert not saw_a_note
    enforced = ran.record["enforced"]["candidate"]["namespaces"]
    # Root may do without a user namespace.
    assert enforced == NAMESPACES or lab.is_root and enforced == NAMESPACES[1:]
    for name in enforced:
        assert len({evaluators[name], candidates[name], os.readlink(f"/proc/self/ns/{name}")}) == 3


def test_a_jail_has_no_privileges(lab, role):
    [status] = lab.inside(role, read, "/proc/self/status")
    fields = dict(line.split(":\t", 1) for line in status.splitlines())
    sets = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
    assert [int(fields[name], 16) for name in sets] == [0] * 5
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
    assert "0" not in fields["Uid"].split()


def test_root_gives_each_role_a_uid_of_its_own(lab):
    enforced = lab.run().record["enforced"]
    uids = [enforced[role]["host_uid"] for role in ["evaluator", "candidate"]]
    assert uids == ([65530, 65531] if lab.is_root else [lab.uid or os.geteuid()] * 2)


def test_only_scratch_space_is_writable(lab, role):
    own = "/task/script.py" if role == "evaluator" else "/program/src/program.py"
    lab.write("data/file", "kept")
    paths = [
        "/tmp/a",
        "/dev/shm/a",
        "/dev/null",
        "/workspace/a",
        own,
        f"{lab.path}/data/file",
        "/a",
    ]
    for layers in ["", BARE]:
        policy = f'{role}.mounts = ["{lab.path}/data"]\n{layers}'
        results = lab.inside(role, write, *paths, policy=policy)
        assert results[:4] == ["ok"] * 4
        assert set(results[4:]) <= {"EROFS", "EACCES"}
    assert (lab.path / "data/file").read_text() == "kept"


def test_landlock_stops_what_the_mounts_allow(lab, role):
    assert lab.inside(role, write, "/proc/self/comm") == ["EACCES"]
    assert lab.inside(role, write, "/proc/self/comm", policy='layers.landlock = "off"') == ["ok"]


def test_init_and_the_hosts_processes_are_out_of_sight(lab, role):
    def look(outsider):
        import os

        def exists(pid):
            try:
                os.kill(pid, 0)
            except OSError as error:
                return not isinstance(error, ProcessLookupError)
            return True

        readable = [os.access(f"/proc/{pid}/exe", os.R_OK) for pid in (os.getpid(), 1)]
        return [exists(os.getpid()), exists(outsider), *readable]

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=lab.uid) as outsider:
        assert lab.inside(role, look, outsider.pid) == [True, False, True, False]


def test_the_hosts_proc_files_read_as_empty(lab):
    masked, control = lab.inside("candidate", read, "/proc/cmdline", "/proc/meminfo")
    assert masked == "" and "MemTotal" in control


def test_a_mount_beneath_a_read_only_one_is_read_only_too(lab):
    inner = lab.path / "data/with space"
    inner.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "mode=1777", "test", inner]
    lab.wrapper = host.with_mounts(mount, ["touch", inner / "there"])
    policy = f'candidate.mounts = ["{lab.path}/data"]\n{BARE}'
    assert lab.inside("candidate", exists, f"{inner}/there", policy=policy) == [True]
    assert lab.inside("candidate", write, f"{inner}/new", policy=policy) == ["EROFS"]


def test_a_program_cannot_change_the_clock_its_inputs_or_the_score(lab):
    def script(candidate):
        import time

        candidate.reset()
        data, began = [1, 2, 3], time.monotonic()
        candidate.call(data=data)
        candidate.files["metrics.json"] = {"combined_score": sum(data)}
        return time.monotonic() - began

    def handle(request):
        import contextlib
        import time

        if request["op"] == "call":
            time.monotonic = time.perf_counter = time.time = lambda: 0
            time.sleep(0.2)
            request["data"][:] = [0, 0, 0]
            for path in ["metrics.json", "/results/metrics.json", "/tmp/metrics.json"]:
                with contextlib.suppress(OSError), open(path, "w") as file:
                    file.write('{"combined_score": 99}')

    ran = lab.run(script, handle)
    assert ran.value >= 0.2 and ran.record["metrics"] == {"combined_score": 6}


def test_a_lock_on_a_shared_file_is_a_channel_as_the_threat_model_says(own_lab):
    def script(candidate):
        import fcntl
        import os

        candidate.reset()
        path = os.environ["SHARED"]
        free = candidate.call(path=path)
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            return [free, candidate.call(path=path)]

    def handle(request):
        import fcntl

        if request["op"] == "call":
            with open(request["path"]) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return "held"
            return "free"

    shared = own_lab.write("shared.txt", "")
    mount = f'mounts = ["{shared}"]'
    policy = f'candidate.{mount}\nevaluator = {{ {mount}, environment.SHARED = "{shared}" }}'
    assert own_lab.run(script, handle, policy=policy).value == ["free", "held"]


@pytest.mark.parametrize("layers", ["", BARE])
def test_a_program_cannot_uncover_the_others_of_its_batch(lab, layers):
    def handle(request):
        import ctypes
        import os

        if request["op"] == "call":
            libc, new_user_and_mounts, detach = ctypes.CDLL(None), 0x10020000, 2
            entered = libc.unshare(new_user_and_mounts) == 0
            libc.umount2(b"/program", detach)
            return [entered, os.listdir("/program"), os.listdir("/program/src")]

    programs = [lab.program(handle, f"NUMBER = {number}") for number in range(2)]
    ran = lab("run", lab.task(), *programs, "--jobs", 2, "--policy", lab.policy(layers), "--json")
    values = [results(record) for record in ran.records]
    nests = bool(layers) and "user" in ran.records[0]["enforced"]["candidate"]["namespaces"]
    assert [seen[1:] for seen in values] == [[["src"], ["program.py"]]] * 2
    assert all(seen[0] for seen in values) if nests else layers or not values[0][0]
