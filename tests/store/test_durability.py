"""What a verdict names is on the disk before it, and damage from a kill or a fault is repaired."""

import fcntl
import re
import shutil

import pytest

from support.grading import ADD, grade
from support.lab import need, wait_for


def test_files_are_synced_before_the_verdict_and_the_verdict_before_it_is_printed(own_lab):
    need("strace", shutil.which("strace"))
    lab, trace = own_lab, own_lab.path / "trace"
    # Without -f, only the main thread is traced, which is the one that ends a run.
    lab.wrapper = ["strace", "-y", "-o", trace, "-e", "trace=fsync,fdatasync,write"]
    record = lab.run(prelude="print('something for the log')").record
    events = re.findall(r"^(?:f\w*sync\(\d+<([^>]+)>|write\(1<)", trace.read_text(), re.MULTILINE)
    printed = events.index("")

    def place(end):
        return next(at for at, path in enumerate(events) if path.endswith(end))

    verdict = max(at for at in range(place(".run.json.partial")) if "audit.sqlite" in events[at])
    named = ["copy/src/program.py", "store/programs", "store/runs", record["run_id"]]
    named += ["partial/metrics.json", "partial/correct.json", "candidate.log"]
    assert max(map(place, named)) < verdict < place(".run.json.partial") < printed
    assert any(path.endswith(record["run_id"]) for path in events[verdict:printed])


def test_a_grade_is_synced_before_it_is_printed(own_lab):
    need("strace", shutil.which("strace"))
    lab, trace = own_lab, own_lab.path / "trace"
    calls = "trace=fsync,fdatasync,write,pwrite64"
    lab.wrapper = ["strace", "-f", "--detach-on=execve", "-y", "-o", trace, "-e", calls]
    assert grade(lab, ADD, ["    return a + b"]).record["passed"]
    before, _ = re.split(r'write\(1<[^>]*>, "{\\"task_id', trace.read_text())
    events = re.findall(r"(\w+)\(\d+<[^>]*/audit\.sqlite(?:-wal)?>", before)
    assert "pwrite64" in events and events[-1].endswith("sync")


@pytest.mark.parametrize("damage", ["truncated", "removed", "added"])
@pytest.mark.parametrize("remedy", ["run", "merge"])
def test_a_damaged_snapshot_is_repaired(own_lab, damage, remedy):
    lab, command = own_lab, ["run", own_lab.task(), own_lab.program()]
    assert lab(*command).status == lab("audit", "pack", "last", "--out", "a.pack").status == 0
    [file] = lab.store.glob("programs/*/src/program.py")
    {
        "truncated": lambda: file.write_text(""),
        "removed": file.unlink,
        "added": lambda: file.with_name("link").symlink_to("/"),
    }[damage]()
    assert lab("audit", "verify").status == 1
    assert lab(*(command if remedy == "run" else ["audit", "merge", "a.pack"])).status == 0
    assert lab("audit", "verify").status == 0


def test_the_directory_of_a_run_that_never_began_is_removed_once_its_supervisor_is_dead(own_lab):
    lab, kept = own_lab, own_lab.run().directory
    # A run waits for its GPU between making its directory and storing its header.
    lab.write("driver/proc/driver/nvidia/gpus/0/information", "GPU UUID: GPU-0\nDevice Minor: 0\n")
    gpu = {"accelerator": "gpu", "accelerator_model": "any", "gpu_count": 1}
    task = lab.task(candidate_gpu_count=1, **gpu)
    policy = lab.policy(f"nvidia_root = '{lab.path}/driver'")

    def waiting():
        before = directories()
        process = lab.start("run", task, "--policy", policy)
        return process, wait_for(lambda: directories() - before, "the run's directory")

    def directories():
        return {log.parent for log in lab.store.glob("runs/*/candidate.log")}

    for name in "nvidia0", "nvidiactl", "nvidia-uvm":
        lab.write(f"driver/dev/{name}", "").chmod(0o666)
    with open(lab.path / "driver/dev/nvidia0") as node:
        fcntl.flock(node, fcntl.LOCK_EX)
        (first, _), (second, of_second) = waiting(), waiting()
        for process, left in [(first, of_second), (second, set())]:
            process.kill()
            lab.finish(process)
            assert lab("audit", "list").status == 0
            assert set((lab.store / "runs").iterdir()) == {kept} | left
