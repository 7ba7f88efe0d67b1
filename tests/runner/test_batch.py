"""Several programs or bundles in one command: --jobs, --resume, and the counts at the end."""

import json
import mmap
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.kernels import BBO, HONEST, IDENTITY, bundle, score
from support.lab import need, wait_for


def crashes(request):
    import os

    os.abort()


def raises(request):
    if request["op"] == "call":
        raise ValueError("no")


def hangs(request):
    import time

    print("hanging", flush=True)
    time.sleep(600)


def attempts(candidate):
    return [candidate.attempt("reset"), candidate.attempt()]


def distinct(lab, count):
    return [lab.program(prelude=f"NUMBER = {number}") for number in range(count)]


def ids(ran):
    return {record["program"]: record["run_id"] for record in ran.records}


def hanging(lab):
    return [log for log in lab.store.glob("runs/*/candidate.log") if log.read_text()]


def test_a_batch_ends_with_counts_by_outcome_and_fault(own_lab):
    lab = own_lab
    programs = [lab.program(), lab.program(crashes), lab.program(raises), "absent.py"]
    ran = lab("run", lab.task(attempts), *programs, "--json")
    assert ran.status == 2 and len(ran.records) == 3
    assert ran.stderr.endswith(
        "4 programs: 3 completed, 1 invalid\nfaults: 1 exception, 1 signal\n"
    )


def test_a_result_comes_out_while_an_earlier_program_still_runs(lab):
    slow, quick = lab.program(hangs), lab.program()
    process = lab.start("run", lab.task(), slow, quick, "--json", "--jobs", 2)
    first = json.loads(process.stdout.readline())
    assert (first["program"], first["outcome"]) == (str(quick), "completed")
    process.send_signal(signal.SIGINT)
    ran = lab.finish(process)
    assert ran.verdict == (1, "interrupted", None)


def test_no_more_run_at_once_than_jobs_says(own_lab):
    lab = own_lab
    programs = [lab.program(hangs) for _ in range(5)]
    process = lab.start("run", lab.task(), *programs, "--json", "--jobs", 3)
    wait_for(lambda: len(hanging(lab)) >= 3, "three candidates")
    process.send_signal(signal.SIGTERM)
    ran = lab.finish(process)
    assert [record["outcome"] for record in ran.records] == ["interrupted"] * 3
    assert ran.status == 1 and "interrupted; 2 of the programs were not run" in ran.stderr


def overlap(ran):
    first, second = sorted(ran.records, key=lambda record: record["started_at"])
    return second["started_at"] < first["finished_at"]


@pytest.mark.slow
def test_the_default_number_of_jobs_follows_the_grant(own_lab):
    lab, cores = own_lab, len(os.sched_getaffinity(0))
    need("two-cores", cores > 1)

    def batch(**grant):
        programs = [lab.program(prelude="import time; time.sleep(0.3)") for _ in range(2)]
        return lab("run", lab.task(**{"memory_gb": 1, **grant}), *programs, "--json")

    assert overlap(batch(cpu_cores=1))
    assert not overlap(batch(cpu_cores=cores))
    assert not overlap(batch(cpu_cores=1, memory_gb=1 << 14))


def test_resume_runs_only_what_has_not_finished(lab):
    task, out = lab.task(), lab.path / "out"
    good, failing, late = lab.program(), lab.program(crashes), lab.program(prelude="LATE = 1")
    held = lab.program(prelude="import time; print('x', flush=True); time.sleep(1)")
    command = ("run", task, good, failing, held, late, "--json", "--jobs", 1, "--out", out)
    process = lab.start(*command)
    log = out / held.stem / "candidate.log"
    wait_for(lambda: log.exists() and log.read_text(), "the third program")
    process.send_signal(signal.SIGINT)
    first = lab.finish(process)
    assert [r["outcome"] for r in first.records] == ["completed", "failed", "interrupted"]

    second = lab(*command, "--resume")
    assert second.records[:2] == first.records[:2]
    assert [r["outcome"] for r in second.records[2:]] == ["completed"] * 2
    assert second.status == 1 and "(2 had finished earlier)" in second.stderr
    assert lab(*command, "--resume").records == second.records
    assert len(lab("audit", "list", "--json").records) == 5


def test_resume_goes_by_digests_and_not_by_names(own_lab):
    lab = own_lab
    task, program = lab.task(), lab.program()

    def run_id(*flags, program=program):
        return lab("run", task, program, "--json", "--resume", *flags).record["run_id"]

    first = run_id()
    assert run_id(program=lab.write("moved.py", program.read_text())) == first
    others = [run_id("--smoke"), run_id("--policy", lab.policy("call_timeout_seconds = 9"))]
    (task / "helper.py").write_text("")
    others.append(run_id())
    program.write_text(program.read_text() + "\n")
    others.append(run_id())
    assert len({first, *others}) == 5
    assert run_id("--cold") == others[-1]


def test_the_row_of_a_resumed_copy_has_the_name_that_was_given(own_lab):
    lab = own_lab
    task, program = lab.task(), lab.program()
    lab.write("copy.py", program.read_text())
    assert "it ran as" not in lab("run", task, program.name).stdout
    _, row, note, *_ = lab("run", task, "copy.py", "--resume").stdout.splitlines()
    assert row.startswith("copy.py ") and note == f"    it ran as {program.name}"


def test_resume_runs_again_what_the_host_failed_and_a_batch_stops_at_three(own_lab):
    lab = own_lab
    gpu = {"accelerator": "gpu", "accelerator_model": "any", "gpu_count": 1}
    task = lab.task(**gpu, evaluator_gpu_count=0, candidate_gpu_count=1)
    programs = distinct(lab, 5)
    policy = lab.policy(f"nvidia_root = '{lab.path}'")
    command = ("run", task, *programs, "--json", "--policy", policy, "--resume")
    first, second = lab(*command), lab(*command)
    for ran in (first, second):
        assert [record["blame"] for record in ran.records] == ["host"] * 3
        assert ran.status == 4
        assert "the host failed 3 times in a row; 2 of the programs were not run" in ran.stderr
    assert not set(ids(first).values()) & set(ids(second).values())


def test_a_terminal_gets_a_bar_and_a_pipe_does_not(own_lab):
    lab = own_lab
    lab.environment["TERM"] = "xterm"
    command = ("run", lab.task(), *distinct(lab, 3), "--json")
    reader, terminal = pty.openpty()
    assert len(lab.start(*command, stderr=terminal).communicate()[0].splitlines()) == 3
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader), os.close(terminal)
    assert "scoring" in shown and "2/3" in shown
    assert "scoring" not in lab(*command).stderr


def scaled(lab, count):
    source = "def feature_point(x, parameters):\n    return x ** {}\n"
    return [bundle(lab, f"power-{n}", source.format(n + 1)) for n in range(count)]


def figures(record):
    return record["candidate_id"], record["score"], record["metadata"]["functional_novelty"]


def test_bundles_get_the_same_records_in_the_same_order_with_any_number_of_jobs(own_lab):
    lab = own_lab
    bundles = scaled(lab, 4)
    one = score(lab, *bundles, *BBO, "--jobs", 1, "--archive", "one.sqlite")
    three = score(lab, *bundles, *BBO, "--jobs", 3, "--archive", "three.sqlite")
    assert list(map(figures, one.records)) == list(map(figures, three.records))
    assert len(one.records) == 4 and "4 bundles: 4 scored" in three.stderr


def test_bundles_of_one_name_are_told_apart_by_their_files(own_lab):
    lab, files = own_lab, ["a/k.py", "b/k.py"]
    for number, file in enumerate(files):
        lab.write(file, f"{IDENTITY}# {number}\n")
    ran = lab("kernel", "score", *files, *BBO)
    stored = score(lab, *files, *BBO, "--resume")
    for file, record in zip(files, stored.records, strict=True):
        told = f"{file}: id {record['candidate_id'][:8]}, score {record['score']:.6f}\n"
        assert told in ran.stderr and told not in stored.stderr


def test_resume_takes_scored_and_rejected_bundles_from_the_archive(own_lab):
    lab = own_lab
    bad = bundle(lab, "bad", "import os\n" + IDENTITY)
    first = score(lab, HONEST, bad, *BBO)
    second = score(lab, HONEST, bad, bundle(lab, "new"), *BBO, "--resume")
    assert second.status == 1 and second.records[:2] == first.records
    assert "3 bundles: 1 rejected, 2 scored (2 had finished earlier)" in second.stderr
    assert len(lab("audit", "list", "--json").records) == 3
    rolled = score(lab, HONEST, *BBO, "--resume", "--rollouts", "--bo-steps", 1)
    assert "bo" in rolled.record["metadata"]


@pytest.mark.slow
def test_a_large_resource_is_read_once_while_it_is_unchanged(own_lab):
    lab, size = own_lab, 32 << 20
    task = lab.task(files={"resources/search/large.bin": bytes(size)})
    large = task / "resources/search/large.bin"
    # A file that has only just been written is never remembered.
    wait_for(lambda: time.time() > large.stat().st_ctime + 3.1, "the file to age")

    def run(*flags):
        process = lab.start("run", task, "--json", *flags)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        read = int(Path(f"/proc/{process.pid}/io").read_text().split()[1])
        return lab.finish(process).record["digests"], read > size

    digests, read = run()
    assert read and run() == (digests, False)
    (task / "evaluate_final.py").write_text("# edited")
    digests, read = run()
    assert read and run() == (digests, False) and run("--store", "other") == (digests, True)

    times = large.stat().st_atime_ns, large.stat().st_mtime_ns
    with open(large, "r+b") as file:
        file.write(b"x")
    os.utime(large, ns=times)
    assert "is not the SHA-256 of resources/search/large.bin" in lab("run", task).stderr


@pytest.mark.slow
def test_a_large_resource_that_is_written_through_a_mapping_is_read_again(own_lab):
    lab = own_lab
    need("a-disk", subprocess.check_output(["stat", "-f", "-c%T", lab.path]) != b"tmpfs\n")
    task = lab.task(files={"resources/search/large.bin": bytes(2 << 20)})
    large = task / "resources/search/large.bin"
    with open(large, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[0] = 0
        wait_for(lambda: time.time() > large.stat().st_ctime + 3.1, "the file to age")
        assert lab("run", task).status == 0 and any((lab.store / "hashes").iterdir())
        mapping[0] = 1
        assert "is not the SHA-256 of resources/search/large.bin" in lab("run", task).stderr
