"""What --slurm refuses before it needs a Slurm. `make test-slurm` tests the rest."""

import pytest

from support.kernels import BBO, HONEST


def test_a_missing_sbatch_is_named_before_any_work(own_lab):
    lab = own_lab
    lab.environment["PATH"] = str(lab.path)
    for command in [("run", lab.task()), ("kernel", "score", HONEST, *BBO)]:
        ran = lab(*command, "--slurm")
        assert (ran.status, ran.stdout) == (4, "")
        assert "cannot find sbatch: it is not on PATH" in ran.stderr
    assert not lab.store.exists()


def test_a_refused_submission_is_not_called_an_interruption(own_lab):
    lab = own_lab
    lab.write("bin/sbatch", "#!/bin/sh\necho no such partition >&2\nexit 1\n").chmod(0o755)
    lab.environment["PATH"] = str(lab.path / "bin")
    programs = ("run", lab.task(), lab.program(), lab.program())
    other = lab.write("other.py", "def transform_point(x, parameters):\n    return 2 * x\n")
    for command in [programs, ("kernel", "score", HONEST, other, "--benchmark", "sine")]:
        ran = lab(*command, "--slurm")
        assert ran.status == 4 and "no such partition" in ran.stderr
        assert "interrupted" not in ran.stderr and "no result yet" not in ran.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sbatch", "-p short"], "--slurm"),
        (["--per-job", 2], "--slurm"),
        (["--slurm", "--per-job", 0], "--per-job"),
        (["--slurm", "--follow"], "--follow cannot"),
        (["--slurm", "--sbatch", "--comment 'open"], "a quote is not closed"),
        (["--slurm", "--sbatch", "-p short --array=0-9"], "cannot pass --array=0-9"),
        (["--slurm", "--sbatch=-Jmine"], "cannot pass -Jmine"),
        (["--slurm", "--sbatch=--test"], "cannot pass --test,"),
        (["--slurm", "--sbatch=--cluster=other"], "cannot pass --cluster=other"),
        (["--slurm", "--sbatch", "header.sh"], "and header.sh is none"),
        (["--slurm", "--sbatch", "-p short header.sh"], "and header.sh is none"),
        (["--slurm", "--sbatch", "--time=5 header.sh"], "and header.sh is none"),
    ],
)
def test_flags_that_cannot_work_are_refused(own_lab, flags, message):
    ran = own_lab("run", own_lab.task(), *flags)
    assert ran.status == 2 and message in ran.stderr


def test_a_variable_that_sends_the_jobs_to_another_cluster_is_refused(own_lab):
    own_lab.environment["SBATCH_CLUSTERS"] = "other"
    ran = own_lab("run", own_lab.task(), "--slurm")
    assert ran.status == 2 and "SBATCH_CLUSTERS is set" in ran.stderr


@pytest.mark.parametrize(
    "command", [["benchmark", "--split", "test"], ["score", "--tune", "space.json"]]
)
def test_held_out_splits_and_tuning_stay_on_this_host(own_lab, command):
    ran = own_lab("kernel", *command, HONEST, *BBO, "--slurm")
    assert ran.status == 2 and "cannot be used with" in ran.stderr
