"""From a real login, the supervisor asks systemd for a cgroup. These run in the guest alone."""

import subprocess
from pathlib import Path

import pytest

from support.lab import wait_for

pytestmark = pytest.mark.each_user

assert "parlatory.scenario=systemd" in Path("/proc/cmdline").read_text(), "use tests/vm/run"

TOP = Path("/sys/fs/cgroup")

user_only = pytest.mark.parametrize("lab", ["user"], indirect=True)


@pytest.fixture(autouse=True)
def logged_out():
    """No test may lean on the session of another, and no run may keep one open."""
    yield
    events = TOP / "user.slice/cgroup.events"
    wait_for(lambda: "populated 0" in events.read_text(), "every login to end")


def log_in(lab, script='"$@"; exit'):
    """Has the lab's commands started by a shell, in a session that PAM registers with logind."""
    lab.hand_over()
    name, lab.uid = "root" if lab.is_root else "tester", None
    script = f"export PARLATORY_STORE={lab.store}; cd {lab.path}; {script}"
    lab.wrapper = ["runuser", "--login", "--shell=/bin/sh", "-c", script, "--", name, "sh"]


def memory_bound(ran):
    assert ran.verdict == (0, "completed", None), ran.stderr
    return ran.record["enforced"]["candidate"]["memory_bound"]


def supervisors():
    return list(TOP.rglob("parlatory-*-supervisor"))


def sessions(uid):
    return list(TOP.glob(f"user.slice/user-{uid}.slice/session-*.scope"))


def wait_for_go(request):
    import os
    import time

    if request["op"] == "call":
        print("waiting")
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.2)


@pytest.mark.parametrize("script", ['"$@"; exit', 'nohup "$@" &'])
def test_a_run_gets_a_scope_that_survives_a_reload_and_a_logout(lab, script):
    uid, go = lab.uid or 0, lab.write("signals/README", "").with_name("go")
    policy = lab.policy(f'candidate = {{ mounts = ["{go.parent}"], environment.GO = "{go}" }}')
    # Some versions of systemd-run expand such names unless they are told not to.
    out = lab.path / "$HOME ${HOME} %h"
    log = out / "candidate.log"
    log_in(lab, script)
    arguments = [lab.task(), lab.program(wait_for_go), "--policy", policy, "--out", out, "--json"]
    login = lab.start("run", *arguments)
    wait_for(lambda: sessions(uid), "the login")
    # When a user's last session ends, systemd stops their manager and all its scopes.
    wait_for(lambda: not sessions(uid) or log.exists() and log.read_text(), "the call")
    try:
        [supervisor] = supervisors()
        scope = supervisor.parent
        assert scope.is_relative_to(TOP / f"user.slice/user-{uid}.slice")
        # This takes the controllers from the groups beneath a unit that is not delegated.
        subprocess.run(["systemctl", "daemon-reload"], check=True)
        subprocess.run(["systemctl", "is-active", "dbus"], check=True)
        limits = sorted(path.read_text().strip() for path in scope.glob("*/memory.max"))
        assert limits == [str(1 << 30), str(1 << 30), "max"]
    finally:
        go.touch()
        ran = lab.finish(login)
    assert (ran.record["outcome"], ran.stderr) == ("completed", "")
    enforced = ran.record["enforced"]["candidate"]
    assert (enforced["memory_bound"], enforced["cpu_cores"]) == ("cgroup_v2", 1)
    wait_for(lambda: not scope.exists(), "the scope to go")


@user_only
def test_the_exit_status_and_the_output_pass_through(lab):
    def script(candidate):
        raise SystemExit(3)

    log_in(lab)
    ran = lab.run(script)
    assert ran.verdict == (1, "failed", "evaluator")
    assert ran.record["enforced"]["evaluator"]["memory_bound"] == "cgroup_v2"


@user_only
@pytest.mark.parametrize(
    ("setting", "bound"),
    [
        ("Description=unlimited", "cgroup_v2"),
        ("MemoryMax=2G", "best_effort"),
        ("CPUQuota=200%", "best_effort"),
    ],
)
def test_a_scope_with_limits_of_its_own_is_never_left(lab, setting, bound):
    log_in(lab, f"""systemd-run --user --scope --quiet -p {setting} sh -c '"$@"; exit' sh "$@" """)
    assert memory_bound(lab.run()) == bound


@user_only
def test_the_advice_that_doctor_gives_works(lab):
    log_in(lab, 'SLURM_JOB_ID=1 "$@"; exit')
    doctor = lab("doctor")
    advice = "systemd-run --user --scope -p Delegate=yes"
    assert advice in doctor.stdout
    lab.wrapper[4] = lab.wrapper[4].replace('"$@"', f'{advice} "$@"')
    assert memory_bound(lab.run()) == "cgroup_v2"
