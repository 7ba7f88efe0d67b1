"""Hosts that refuse a layer. A seccomp filter or a private mount makes this one refuse the same."""

import os
import shutil
from errno import EINVAL, ENOSYS, EOPNOTSUPP, EPERM

import pytest

from support import host
from support.lab import need

pytestmark = pytest.mark.each_user

WORD = 0xFFFF_FFFF
NO_LANDLOCK = [("landlock_create_ruleset", ENOSYS)]
NO_SECCOMP = [("seccomp", EINVAL), ("prctl", EINVAL, 0, WORD, 22)]
LAYERS = ["namespaces", "mounts", "privileges", "landlock", "seccomp", "memory", "cpu", "processes"]


def refused(lab, policy=None):
    """Checks that a run is refused before any code runs, and returns what the user is told."""
    ran = lab.run(prelude="print('ran')", policy=policy, files={"script.py": "print('ran')"})
    assert ran.verdict == (4, "failed", "host")
    assert ran.log("candidate") == ran.log("evaluator") == ""
    assert ran.record["enforced"] == {"evaluator": None, "candidate": None}
    assert lab("audit", "show", "last", "--json").record == ran.record
    return ran.stderr


def diagnosis(lab, *flags):
    ran = lab("doctor", "--json", *flags)
    assert [finding["layer"] for finding in ran.records] == LAYERS
    return ran.status, {finding["layer"]: finding for finding in ran.records}


def test_doctor_agrees_with_what_a_run_enforces(lab):
    status, found = diagnosis(lab)
    hard = lab.run().record["enforced"]["candidate"]["memory_bound"] != "best_effort"
    assert status == 0 and (found["memory"]["status"] == "enforced") == hard
    assert hard or "Delegate=yes" in found["memory"]["remedy"]
    assert all(finding["status"] == "enforced" for finding in found.values() if finding["required"])
    assert "This host can run candidates." in lab("doctor").stdout
    memory = diagnosis(lab, "--policy", lab.policy('layers.cgroup = "off"'))[1]["memory"]
    assert memory["status"] == "off" and "best effort" in memory["detail"]


@pytest.mark.parametrize(
    ("layer", "key", "rules"),
    [("landlock", "landlock_abi", NO_LANDLOCK), ("seccomp", "seccomp", NO_SECCOMP)],
)
def test_a_missing_layer_stops_everything_until_a_policy_waives_it(lab, layer, key, rules):
    waiver = f'[layers]\n{layer} = "optional"'
    assert all(role[key] for role in lab.run(policy=waiver).record["enforced"].values())

    lab.wrapper = host.refusing(*rules)
    assert f'{layer} = "optional"' in refused(lab)
    status, found = diagnosis(lab)
    assert (status, found[layer]["status"], found["mounts"]["status"]) == (4, "missing", "enforced")
    assert f'{layer} = "optional"' in found[layer]["remedy"]

    waived = lab.run(policy=waiver)
    assert waived.status == 0 and not any(role[key] for role in waived.record["enforced"].values())
    assert diagnosis(lab, "--policy", lab.policy(waiver))[0] == 0


@pytest.mark.parametrize(
    "rule",
    [
        ("unshare", EPERM),
        ("mount", EPERM),
        # The write of "1000 65531 1", or the like, to uid_map.
        ("write", EPERM, 2, WORD, len("1000 65531 1")),
        ("pivot_root", EPERM),
        ("sethostname", EPERM),
    ],
    ids=lambda rule: rule[0],
)
def test_apparmors_refusals_get_a_profile(lab, rule):
    need("root", lab.is_root or lab.uid or rule[0] != "write")
    lab.wrapper = host.refusing(rule)
    profile = f'profile parlatory "{lab.binary}" flags=(unconfined)'
    assert profile in refused(lab, 'layers.cgroup = "off"')
    doctor = lab("doctor", "--policy", lab.policy('layers.cgroup = "off"'))
    assert doctor.status == 4 and profile in doctor.stdout


def test_without_user_namespaces_root_still_builds_both_jails(lab):
    def handle(request):
        import os

        with open("/proc/self/status") as status:
            return [os.getuid(), os.getgroups(), "CapBnd:\t0000000000000000" in status.read()]

    lab.wrapper = host.refusing(*host.NO_USER_NAMESPACES)
    if not lab.is_root:
        assert "sysctl user" in refused(lab)
        return
    ran = lab.run(handle=handle)
    assert ran.value == [65531, [], True]
    for enforced, uid in zip(ran.record["enforced"].values(), [65530, 65531], strict=True):
        assert enforced["namespaces"] == ["mnt", "pid", "net", "ipc", "uts", "cgroup"]
        assert (enforced["host_uid"], enforced["seccomp"]) == (uid, True)


def test_a_runtime_that_has_no_clone3(lab):
    lab.wrapper = host.refusing(("clone3", ENOSYS))
    assert lab.run().value == {"op": "call"}


def test_a_covered_proc_file_is_explained_and_the_outer_proc_never_shown(lab):
    def processes():
        import os

        return [name for name in os.listdir("/proc") if name.isdigit()]

    lab.wrapper = host.with_mounts(["mount", "--bind", "/dev/null", "/proc/loadavg"])
    if lab.is_root:
        assert lab.inside("candidate", processes) == ["2"]
    else:
        assert "systempaths=unconfined" in refused(lab)


def test_home_tmp_and_the_task_on_a_locked_down_file_system(lab):
    def handle(request):
        import shutil
        import subprocess

        return subprocess.run([shutil.copy("/bin/true", "/tmp")]).returncode

    home = lab.path / "home"
    home.mkdir()
    task, program = lab.task(), lab.program(handle)
    lab.wrapper = host.with_mounts(
        ["mount", "-t", "tmpfs", "-o", "noexec,nosuid,nodev,noatime", "test", home],
        ["cp", "-a", task, program, home],
    )
    lab.environment = {"PATH": lab.environment["PATH"], "HOME": str(home), "TMPDIR": str(home)}
    ran = lab("run", home / task.name, home / program.name, "--out", "out", "--json")
    assert ran.value == 0


@pytest.mark.parametrize(
    ("errno", "remedy"), [(ENOSYS, "RHEL has it from 9.6"), (EOPNOTSUPP, "`lsm=`")]
)
def test_the_remedy_for_landlock_follows_the_cause(own_lab, errno, remedy):
    own_lab.wrapper = host.refusing(("landlock_create_ruleset", errno))
    assert remedy in own_lab("doctor").stdout


def test_a_kernel_that_rejects_a_part_of_its_landlock_abi_gets_a_lower_one(own_lab):
    lab = own_lab
    need("strace", shutil.which("strace"))
    need("landlock-6", lab.run().record["enforced"]["candidate"]["landlock_abi"] == 6)
    # Each init asks for the ABI twice, and its third call makes the ruleset.
    call = "landlock_create_ruleset"
    lab.wrapper = [
        "strace",
        "-fo",
        os.devnull,
        "-e",
        call,
        "-e",
        f"inject={call}:error=EINVAL:when=3",
    ]
    ran = lab.run()
    assert (ran.status, ran.record["enforced"]["candidate"]["landlock_abi"]) == (0, 5)
