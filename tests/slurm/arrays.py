"""--slurm against a real Slurm. `make test-slurm` runs these."""

import fcntl
import json
import os
import pwd
import shutil
import signal
from pathlib import Path

import pytest
from cluster import running

from support.grading import ADD, grade, verdicts
from support.kernels import BBO, EXAMPLES, HONEST, IDENTITY, bundle, example, query, score
from support.lab import echo, gpu_grant, need, one_call, results, wait_for
from support.toolchains import answering, need_toolchains

pytestmark = pytest.mark.each_user


@pytest.fixture(scope="session")
def cluster(top):
    need("root", os.geteuid() == 0)
    (top / "slurm").mkdir()
    with running(top / "slurm") as cluster:
        yield cluster


@pytest.fixture
def lab(lab, cluster):
    if lab.uid is not None:
        # Slurm runs jobs only for an account.
        lab.uid = pwd.getpwnam("nobody").pw_uid
    (lab.path / "node").mkdir()
    lab.environment.update(cluster.environment, TMPDIR=str(lab.path / "node"))
    yield lab
    cluster.empty()


def waits(request):
    import fcntl

    print("waiting", flush=True)
    with open(globals()["GATE"]) as gate:
        fcntl.flock(gate, fcntl.LOCK_SH)


class Gated:
    """A batch in which some programs wait until the test opens a gate."""

    def __init__(self, lab, count, waiting):
        # A lock, since a change to a mounted file would make `--resume` run everything again.
        path = lab.write("gate", "")
        self.lab, self.gate = lab, open(path)
        fcntl.flock(self.gate, fcntl.LOCK_EX)
        policy = lab.policy(f"candidate.mounts = ['{path}']")
        self.programs = [
            lab.program(waits, f"GATE = '{path}'  # {number}")
            if number in waiting
            else lab.program(prelude=f"NUMBER = {number}")
            for number in range(count)
        ]
        task = lab.task(cpu_cores=1)
        self.command = ["run", task, *self.programs, "--json", "--slurm", "--policy", policy]

    def is_waiting(self):
        return any(log.read_text() for log in self.lab.store.glob("runs/*/candidate.log"))

    def start(self, *flags):
        """Returns once a program waits."""
        process = self.lab.start(*self.command, *flags)
        wait_for(lambda: process.poll() or self.is_waiting(), "a job")
        assert process.poll() is None, process.stderr.read()
        return process

    def resume(self):
        return self.lab.start(*self.command, "--resume")

    def assert_whole(self, ran):
        """Each program has one run, the store verifies under its own key, and nothing is left."""
        lab = self.lab
        assert ran.status == 0, ran.stderr
        stored = lab("audit", "list", "--json").records
        for records in [ran.records, stored]:
            assert sorted(it["program"] for it in records) == sorted(map(str, self.programs))
            assert all(it["outcome"] == "completed" and not it["faults"] for it in records)
        key = lab("audit", "key").stdout.strip()
        verified = lab("audit", "verify", "--key", key)
        assert verified.status == 0, verified
        for record in stored:
            assert json.loads(Path(record["directory"], "run.json").read_text()) == record
        assert not list((lab.store / "slurm").iterdir())


def test_twenty_programs_with_a_job_cancelled_midway(lab, cluster):
    batch = Gated(lab, 20, waiting=[7])
    process = batch.start()
    [job] = [job for job in cluster.jobs() if job.endswith("_1")]
    assert f"{job} 1 15:00" in cluster.jobs("%i %C %l")
    cluster("scancel", job)
    first = lab.finish(process)
    assert first.status == 4 and len(first.records) == 17
    assert "4 job(s), of up to 5 run(s) each" in first.stderr
    assert first.stderr.endswith("20 programs: 17 completed, 3 failed by the host\n")
    for program in batch.programs[7:10]:
        assert f"cannot run {program}: job {job} was lost (CANCELLED)" in first.stderr

    batch.gate.close()
    second = lab.finish(batch.resume())
    assert second.stderr.endswith("20 programs: 20 completed (17 had finished earlier)\n")
    batch.assert_whole(second)
    wait_for(lambda: not list((lab.path / "node").iterdir()), "the jobs' stores to go")


def test_a_simple_task_runs_as_a_job(lab, cluster):
    lab("init", "simple", "--simple")
    here, there = (lab("run", "simple", "--json", *flags) for flags in ([], ["--slurm"]))
    assert there.status == 0, there.stderr
    assert there.record["metrics"] == here.record["metrics"]


def test_a_lost_run_leaves_no_record_in_its_directory(lab, cluster):
    batch = Gated(lab, 2, waiting=[1])
    kept, lost = (lab.path / "out" / program.stem for program in batch.programs)
    process = lab.start(*batch.command, "--out", "out")
    wait_for(lambda: any(log.read_text() for log in lost.glob("candidate.log")), "the job")
    cluster("scancel", *cluster.jobs())
    assert lab.finish(process).status == 4
    assert (kept / "run.json").exists() and not (lost / "run.json").exists()


def test_ctrl_c_cancels_our_jobs_and_no_other(lab, cluster):
    other = cluster("sbatch", "--parsable", "--hold", "--wrap", "true").strip()
    batch = Gated(lab, 8, waiting=[1, 3])
    process = batch.start("--jobs", 2, "--per-job", 2)
    assert sorted(cluster.jobs("%T")) == ["PENDING"] * 3 + ["RUNNING"] * 2
    process.send_signal(signal.SIGINT)
    ran = lab.finish(process)
    assert ran.status == 1 and "Cancelled the jobs" in ran.stderr
    wait_for(lambda: cluster.jobs() == [other], "the jobs to end")
    batch.gate.close()
    batch.assert_whole(lab.finish(batch.resume()))


@pytest.mark.parametrize("end", [signal.SIGHUP, signal.SIGKILL])
def test_jobs_outlive_the_command_and_are_picked_up(lab, cluster, end):
    batch = Gated(lab, 4, waiting=[0, 2])
    process = batch.start()
    rival = lab.finish(batch.resume())
    assert rival.status == 4 and "another command is watching" in rival.stderr
    process.send_signal(end)
    assert ("The jobs go on" in lab.finish(process).stderr) == (end == signal.SIGHUP)
    assert len(cluster.jobs()) == 2
    arrays = set(cluster.jobs("%F", "all"))

    # Filters that would hide our jobs.
    lab.environment.update(SQUEUE_PARTITION="other", SQUEUE_STATES="FAILED")
    process = batch.resume()
    assert "Picked up 4 run(s) from earlier jobs.\n" in process.stderr
    batch.gate.close()
    ran = lab.finish(process)
    batch.assert_whole(ran)
    assert set(cluster.jobs("%F", "all")) == arrays


@pytest.mark.parametrize("kind", ["program", "bundle"])
def test_a_job_that_is_picked_up_comes_before_an_older_result(lab, cluster, kind):
    def run_id(ran):
        assert ran.status == 0, ran.stderr
        return ran.record.get("metadata", ran.record)["run_id"]

    command = ["run", lab.task()] if kind == "program" else ["kernel", "score", HONEST, *BBO]
    command += ["--json", "--slurm"]
    older = run_id(lab(*command))
    wait_for(lambda: not cluster.jobs(), "the job to end")
    process = lab.start(*command, "--sbatch=--hold")
    [job] = wait_for(cluster.jobs, "the job")
    process.kill()
    process.wait()
    cluster("scontrol", "release", job)
    newer = run_id(lab(*command, "--resume"))
    assert newer != older and not list((lab.store / "slurm").iterdir())
    assert run_id(lab(*command, "--resume")) == newer


def test_a_requeued_job_goes_on_where_it_was(lab, cluster):
    batch = Gated(lab, 3, waiting=[1])
    process = batch.start("--per-job", 3)
    [job] = cluster.jobs()
    cluster("scontrol", "requeue", job)
    wait_for(lambda: cluster.jobs("%T") == ["PENDING"], "the job to be requeued")
    batch.gate.close()
    # Slurm would hold it back for two minutes, as long as its first credential is valid. It refuses
    # a new one that is from the second in which the first was revoked.
    cluster("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    batch.assert_whole(lab.finish(process))
    assert len(list(lab.store.glob("runs/*"))) == 3, "the directory of the killed run is removed"


def test_a_controller_that_is_down_loses_nothing(lab, cluster):
    batch = Gated(lab, 1, waiting=[0])
    process = batch.start()
    cluster.stop("slurmctld")
    try:
        assert any("warning: cannot read Slurm's queue" in line for line in process.stderr)
        batch.gate.close()
        batch.assert_whole(lab.finish(process))
    finally:
        cluster.start("slurmctld", "-D")


def test_file_names_stay_text(lab):
    names = ["$(touch hit)", "a b;touch hit", "it's \"%j`touch hit`", "two\nlines\\"]
    text = lab.program().read_text()
    programs = [lab.write(f"{name}.py", text).name for name in names]
    lab.environment["PARLATORY_STORE"] = str(lab.path / "".join(names))
    ran = lab("run", lab.task(), *programs, "absent.py", "--slurm", "--json", "--out", "$(out)")
    assert ran.stderr.endswith("5 programs: 4 completed, 1 invalid\n") and ran.status == 2
    assert sorted(record["program"] for record in ran.records) == sorted(programs)
    assert all((lab.path / "$(out)" / name / "run.json").exists() for name in names)
    assert not list(lab.path.rglob("hit")) and not list(lab.path.glob("slurm-*"))
    assert lab("audit", "verify").status == 0


def test_a_candidate_sees_neither_store(lab):
    def looks(request):
        import glob

        return [glob.glob(pattern) for pattern in globals()["PATTERNS"]]

    patterns = [f"{lab.path}/{name}" for name in ["open.txt", "store/*", "node/*/*"]]
    lab.write("open.txt", "")
    lab.path.chmod(0o755)
    policy = f"candidate.mounts = ['{lab.path}']"
    options = {"policy": policy, "prelude": f"PATTERNS = {patterns}"}
    ran = lab.run(one_call, looks, "--slurm", **options)
    assert ran.value == [patterns[:1], [], []]


def test_sbatch_arguments_overrule_the_grant(lab, cluster):
    command = ["run", lab.task(), "--slurm", "--sbatch"]
    refused = lab(*command, "--partition absent")
    assert refused.status == 4 and "invalid partition" in refused.stderr
    assert "1 job(s) for a grant of 1 core(s), 2560 MiB, 0 GPU(s) and " in refused.stderr
    idle = lab(*command, "--version")
    assert idle.status == 4 and "sbatch gave no job id" in idle.stderr
    assert not list((lab.store / "slurm").iterdir())

    process = lab.start(*command, "-t 2-0 --comment 'two words'", "--sbatch=--mem-per-cpu=70")
    assert "The jobs are waiting (PartitionTimeLimit).\n" in process.stderr
    assert cluster.jobs("%l %m %k") == ["2-00:00:00 70M two words"]


def test_sbatch_variables_overrule_the_grant(lab, cluster):
    lab.environment.update(SBATCH_TIMELIMIT="9", SBATCH_MEM_PER_CPU="70")
    lab.start("run", lab.task(), "--slurm", "--sbatch=--hold")
    assert wait_for(lambda: cluster.jobs("%l %m"), "the job") == ["9:00 70M"]


def test_jails_get_only_the_jobs_gpus(lab, cluster):
    def run(*flags):
        policy = f"nvidia_root = '{cluster.driver}'"
        return lab.run(one_call, echo, "--slurm", *flags, policy=policy, **gpu_grant(0, 1))

    cluster("sbatch", "--gres=gpu:1", "--mem=10", "--output=/dev/null", "--wrap", "sleep 600")
    wait_for(lambda: cluster.jobs("%T") == ["RUNNING"], "another job to take GPU-0")
    lab.environment.update(AGENT_CONTAINER_GPUS="device=GPU-0", CUDA_VISIBLE_DEVICES="0")
    for flags in [[], ["--sbatch=--gpus=1 --cpus-per-gpu=1"]]:
        assert run(*flags).record["granted"]["candidate"]["gpus"] == ["GPU-1"]
    without = run("--sbatch=--gres=none")
    assert without.status == 4 and "only 0 can be used here" in without.stderr


def test_jobs_without_a_cgroup_are_warned_of_once(lab):
    def warnings(*flags):
        ran = lab("run", lab.task(), lab.program(), lab.program(), "--json", "--slurm", *flags)
        [bound] = {record["enforced"]["candidate"]["memory_bound"] for record in ran.records}
        return ran.stderr.count("a job could make no cgroup"), bound == "best_effort"

    assert warnings() in [(1, True), (0, False)]
    assert warnings("--policy", lab.policy("layers.cgroup = 'off'")) == (0, True)


def test_a_job_refuses_a_task_that_has_changed(lab, cluster):
    task = lab.task()
    process = lab.start("run", task, "--slurm", "--sbatch=--hold")
    [job] = wait_for(cluster.jobs, "the job")
    with open(task / "script.py", "a") as script:
        script.write("# changed\n")
    cluster("scontrol", "release", job)
    ran = lab.finish(process)
    assert ran.status == 4 and f"job {job} was lost (FAILED)" in ran.stderr
    assert "the task changed after the batch was submitted" in ran.stderr


def test_an_array_that_sbatch_submitted_while_reporting_a_failure_is_followed(lab):
    sbatch = shutil.which("sbatch", path=lab.environment["PATH"])
    script = f'#!/bin/sh\n"{sbatch}" "$@" >/dev/null\necho "Socket timed out" >&2\nexit 1\n'
    lab.write("bin/sbatch", script).chmod(0o755)
    lab.environment["PATH"] = f"{lab.path}/bin:{lab.environment['PATH']}"
    assert lab("run", lab.task(), "--slurm", "--json").verdict == (0, "completed", None)


def archived(path):
    rows = query(path, "SELECT payload FROM evaluations ORDER BY id")
    records = [json.loads(payload) for (payload,) in rows]
    keys = ["selection_score", "functional_novelty", "nearest_reference_name"]
    evidence = query(path, "SELECT candidate_id, tier, accepted FROM evidence ORDER BY id")
    scores = [(it["candidate_id"], it["score"], *map(it["metadata"].get, keys)) for it in records]
    return evidence, scores


@pytest.mark.parametrize("benchmark", ["bbo", "ridge"])
def test_kernels_reach_the_archive_as_they_do_on_one_host(lab, benchmark):
    flags = BBO if benchmark == "bbo" else ("--benchmark", example(lab, benchmark))
    texts = [HONEST.read_text(), (EXAMPLES / "warp_and_radius.py").read_text()]
    bundles = [lab.write(f"kernel-{number}.py", text) for number, text in enumerate(texts)]
    bundles += [bundle(lab, "bad", "import os\n" + IDENTITY), "absent.json"]
    bundles += [bundle(lab, "one"), bundle(lab, "twin", IDENTITY + "# again\n")]
    here = score(lab, *bundles, *flags, "--archive", "here.sqlite")
    there = score(lab, *bundles, *flags, "--archive", "there.sqlite", "--slurm")
    assert there.status == here.status == 1
    assert there.stderr.endswith("6 bundles: 2 rejected, 4 scored\n"), there.stderr
    ids = [[record["candidate_id"] for record in ran.records] for ran in [here, there]]
    assert ids[0] == ids[1]
    evidence, scores = archived(lab.path / "here.sqlite")
    # Each run shuffles its rows, which moves the last digits.
    assert archived(lab.path / "there.sqlite") == (evidence, list(map(pytest.approx, scores)))
    assert lab("audit", "replay", there.records[0]["metadata"]["run_id"]).status == 0
    assert lab("audit", "verify").status == 0


def test_bundles_that_finished_with_nobody_watching_are_archived_on_resume(lab, cluster):
    bundles = [bundle(lab, f"b{number}", f"{IDENTITY}# {number}\n") for number in range(3)]
    command = ["kernel", "score", *bundles, *BBO, "--json", "--archive", "a.sqlite", "--slurm"]
    process = lab.start(*command, "--sbatch=--hold")
    lost, kept = sorted(wait_for(cluster.jobs, "the jobs"))
    process.kill()
    cluster("scancel", lost)
    cluster("scontrol", "release", kept)
    wait_for(lambda: not cluster.jobs(), "the jobs to end")
    assert lab("kernel", "verify", HONEST).status == lab("audit", "verify").status == 0

    ran = lab(*command, "--resume")
    assert ran.status == 0 and "Picked up 1 run(s)" in ran.stderr
    assert [record["metadata"]["candidate_name"] for record in ran.records] == ["b0", "b1", "b2"]
    names = query(lab.path / "a.sqlite", "SELECT name FROM candidates WHERE name GLOB 'b?'")
    assert sorted(names) == [("b0",), ("b1",), ("b2",)]
    assert len(lab("audit", "list", "--json").records) == 1 + 3
    again = lab(*command, "--resume")
    assert again.records == ran.records and "Submitted" not in again.stderr
    assert not list((lab.store / "slurm").iterdir())


def test_a_job_builds_its_program(lab):
    need_toolchains(lab, "c")
    programs = [lab.write("good.c", answering('"7"')), lab.write("broken.c", "nonsense")]
    command = ["run", lab.task(cpu_cores=1), *programs, "--json", "--slurm", "--resume"]
    good, broken = records = sorted(lab(*command).records, key=lambda it: it["outcome"])
    assert results(good) == 7 and "error" in broken["runtimes"]["candidate"]["build_error"]
    assert sorted(lab(*command).records, key=lambda it: it["outcome"]) == records


def test_samples_are_graded_in_order_and_resumed(lab, cluster):
    codes = ["    return a + b", "    return 3", "    return 1 / 0"]
    first = grade(lab, ADD, codes, "--slurm", "--per-job", 2)
    assert verdicts(first) == ["accepted", "wrong_answer", "runtime_error"]
    assert grade(lab, ADD, codes, "--slurm", "--resume").records == first.records
    assert lab("audit", "verify").status == 0
