"""docs/offline.md, from the download to the auditor."""

import os
import shutil

import pytest

from support import wheels
from support.authoring import draft
from support.lab import Lab, need
from support.wheels import command


@pytest.mark.slow
def test_a_task_is_carried_to_a_host_with_no_network(lab):
    task = draft(lab, "--example", "co2-forecast")
    lab.write(task / "requirements.txt", "alpha==1.0\n")
    assert lab("sync", task).status == 0
    with wheels.serve(lab) as index:
        index.add("alpha", "1.0", "beta")
        index.add("beta")
        downloaded = lab("prepare", task, "--download", "wheels")
        assert downloaded.status == 0, downloaded.stderr
    ours = shutil.copy(wheels.our_wheel(), lab.path / "wheels")

    # The other host has no route, no pip, no compiler and nothing in the user's home.
    python = wheels.bare_python(lab.python, lab.path / "python")
    (lab.path / "home").mkdir()
    lab.environment = {"HOME": str(lab.path / "home"), "PATH": str(python.parent)}
    unshare = [shutil.which("unshare"), "--net"]
    lab.wrapper = unshare if os.geteuid() == 0 else [*unshare, "--map-current-user"]
    looked = command(lab, shutil.which("cat"), "/proc/net/dev")
    need("user", looked.status == 0)
    assert "lo:" in looked.stdout
    assert len(command(lab, shutil.which("cat"), "/proc/net/route").stdout.splitlines()) <= 1

    def succeed(ran):
        assert ran.status == 0, ran
        return ran

    [pip] = lab.path.glob("wheels/pip-*.whl")
    succeed(command(lab, python, "-m", "venv", "--without-pip", "tool"))
    install = [pip / "pip", "install", "--no-index", "--no-deps", ours]
    succeed(command(lab, lab.path / "tool/bin/python", *install))
    lab.binary, lab.python = lab.path / "tool/bin/parlatory", None

    assert "parlatory prepare" in lab("run", task).stderr
    assert "parlatory prepare" in lab("check", task).stdout
    assert "neither pip nor ensurepip" in lab("prepare", task).stderr
    succeed(lab("prepare", task, "--wheels", "wheels"))
    assert "0 problem(s), 0 warning(s)" in succeed(lab("check", task)).stdout
    seasonal = (task / "programs/seasonal/src/program.py").read_text()
    program = lab.write("program.py", f"import alpha, beta\n{seasonal}")
    searched = succeed(lab("run", task, program, "--json")).record
    assert searched["metrics"]["combined_score"] == pytest.approx(0.656368, abs=1e-6)
    succeed(lab("freeze", task))
    final = succeed(lab("final", task, "--json")).record
    assert (final["plane"], final["correct"], final["faults"]) == ("final", True, [])
    assert final["digests"]["program"] == searched["digests"]["program"]
    succeed(lab("audit", "pack", final["run_id"], "--out", "final.pack"))
    key = succeed(lab("audit", "key")).stdout.strip()

    auditor = Lab(lab.path / "auditor", lab.binary, None, None)
    auditor.path.mkdir()
    shutil.move(lab.path / "final.pack", auditor.path)
    for gone in [task, lab.path / "home", lab.path / "python"]:
        gone.rename(gone.with_suffix(".gone"))
    assert (
        "not checked" not in succeed(auditor("audit", "verify", "final.pack", "--key", key)).stdout
    )
