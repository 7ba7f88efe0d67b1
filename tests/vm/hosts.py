"""Hosts that fall short. These change the cgroups and settings of the guest that they run in."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest

from support.lab import wait_for

pytestmark = pytest.mark.each_user

assert "parlatory.scenario=hosts" in Path("/proc/cmdline").read_text(), "use tests/vm/run"

TOP = Path("/sys/fs/cgroup")
STRICT = 'layers.cgroup = "required"'
_numbers = itertools.count()

user_only = pytest.mark.parametrize("lab", ["user"], indirect=True)
root_only = pytest.mark.parametrize("lab", ["root"], indirect=True)


def given(lab, controllers="+memory +pids +cpu", delegated=True):
    """A new group, in which the lab's commands start."""
    parent = TOP / f"given-{next(_numbers)}"
    group = parent / "group"
    group.mkdir(parents=True)
    (parent / "cgroup.subtree_control").write_text(controllers)
    if delegated:
        for path in [group, group / "cgroup.procs", group / "cgroup.subtree_control"]:
            os.chown(path, lab.uid or 0, -1)
    lab.wrapper = ["sh", "-c", f'echo 0 >{group}/cgroup.procs && exec "$@"', "sh"]
    return group


def groups():
    return {path.parent for path in TOP.rglob("cgroup.procs")}


def members(group):
    return (group / "cgroup.procs").read_text().split()


def findings(ran):
    return {finding["layer"]: finding for finding in ran.records}


def hold(request):
    import time

    if request["op"] == "call":
        print("holding")
        time.sleep(600)


def start_holding(lab):
    out = lab.path / "out"
    supervisor = lab.start("run", lab.task(), lab.program(hold), "--out", out, "--json")
    log = out / "candidate.log"
    wait_for(lambda: log.exists() and log.read_text(), "the candidate")
    return supervisor


def test_jails_stay_beneath_the_given_group_which_is_left_as_it_was(lab):
    group = given(lab)
    before = groups()
    supervisor = start_holding(lab)
    made = groups() - before
    assert [path.parent for path in made] == [group] * 3
    limits = sorted((path / "memory.max").read_text().strip() for path in made if members(path))
    assert limits == [str(1 << 30), str(1 << 30), "max"]

    supervisor.terminate()
    assert lab.finish(supervisor).record["outcome"] == "interrupted"
    assert groups() == before
    assert (group / "cgroup.subtree_control").read_text().split() == []
    assert findings(lab("doctor", "--json"))["memory"]["detail"] == "cgroup v2, no swap"


@user_only
def test_the_given_groups_own_limit_still_binds(lab):
    def handle(request):
        if request["op"] == "call":
            return len(b"x" * (512 << 20))

    group = given(lab)
    (group / "memory.max").write_text(str(200 << 20))
    (group / "memory.swap.max").write_text("0")
    ran = lab.run(handle=handle)
    assert ran.faults == [(0, "out_of_memory")]
    assert ran.record["enforced"]["candidate"]["memory_bytes"] == 200 << 20


@root_only
def test_the_next_run_sweeps_the_groups_of_one_that_was_killed(lab):
    before = groups()
    supervisor = start_holding(lab)
    left = groups() - before
    assert [path.parent for path in left] == [TOP] * 2
    supervisor.kill()
    lab.finish(supervisor)
    wait_for(lambda: not any(map(members, left)), "the jails to end")
    assert groups() == before | left
    assert lab("doctor").status == 0
    assert groups() == before


@user_only
@pytest.mark.parametrize("controllers", ["+memory +pids", "+memory"])
def test_a_group_without_cpu_or_pids(lab, controllers):
    given(lab, controllers)
    ran = lab.run(policy=f"{STRICT}\ncandidate.processes = 16")
    assert ran.verdict == (0, "completed", None)
    enforced = ran.record["enforced"]["candidate"]
    assert (enforced["memory_bound"], enforced["cpu_cores"]) == ("cgroup_v2", None)
    assert enforced["processes"] == 16
    assert ran.record["usage"]["evaluator"]["cpu_seconds"] > 0
    cpu = findings(lab("doctor", "--json"))["cpu"]
    assert cpu["status"] == "missing" and "Delegate=cpu" in cpu["remedy"]


def not_ours(lab):
    given(lab, delegated=False)
    return "Permission denied"


def mounted_read_only(lab):
    given(lab)
    remount = f'mount -o remount,bind,ro {TOP} && exec "$@"'
    lab.wrapper += ["unshare", "--mount", "sh", "-c", remount, "sh"]
    return "Read-only file system"


def without_memory(lab):
    given(lab, "+pids +cpu")
    return "the memory controller is not delegated"


def with_another_process(lab):
    group = given(lab)
    lab.started.append(subprocess.Popen([*lab.wrapper, "sleep", "600"]))
    wait_for(lambda: members(group), "the other process")
    return "it holds other processes"


@user_only
@pytest.mark.parametrize(
    "make", [not_ours, mounted_read_only, without_memory, with_another_process]
)
def test_an_unusable_group_is_a_warning_or_a_refusal(lab, make):
    cause = make(lab)
    before = {group: members(group) for group in groups() - {TOP}}
    ran = lab.run()
    assert ran.verdict == (0, "completed", None)
    assert ran.record["enforced"]["candidate"]["memory_bound"] == "best_effort"
    assert ran.stderr.count("warning:") == 1 and cause in ran.stderr

    strict = lab.run(policy=STRICT)
    assert strict.verdict == (4, "failed", "host") and strict.record["rpc_calls"] == 0
    assert cause in strict.stderr and "Delegate=yes" in strict.stderr
    assert {group: members(group) for group in groups() - {TOP}} == before


@user_only
@pytest.mark.parametrize(
    ("setting", "remedy"),
    [("user.max_user_namespaces", "15000"), ("kernel.unprivileged_userns_clone", "1")],
)
def test_a_user_without_user_namespaces_is_told_what_to_ask_for(lab, setting, remedy):
    given(lab)
    path = Path("/proc/sys", *setting.split("."))
    was = path.read_text()
    try:
        path.write_text("0")
        ran, doctor = lab.run(), lab("doctor")
        path.write_text(remedy)
        assert lab("doctor").status == 0
    finally:
        path.write_text(was)
    assert ran.verdict == (4, "failed", "host") and ran.record["rpc_calls"] == 0
    assert f"sysctl {setting}={remedy}" in ran.stderr
    assert doctor.status == 4 and f"sysctl {setting}={remedy}" in doctor.stdout
