"""Which role gets which GPU, with stand-ins: device nodes of our own that act as /dev/null."""

import os
import stat

import pytest

from support import host
from support.lab import gpu_grant, wait_for

# In bus order, each with its minor number.
GPUS = {"GPU-aaaa": 2, "GPU-bbbb": 0, "GPU-cccc": 1}


@pytest.fixture
def driver(lab):
    """A policy that points at a stand-in driver. Its nodes are on a tmpfs that allows devices."""
    root = lab.path / "driver"
    for bus, (uuid, minor) in enumerate(GPUS.items()):
        information = f"Model: \t\t Stand-in\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
        lab.write(f"driver/proc/driver/nvidia/gpus/0000:0{bus}:00.0/information", information)
    with host.file_system(lab, root / "dev", "tmpfs", "mode=755") as dev:
        for name in ["nvidia0", "nvidia1", "nvidia2", "nvidiactl", "nvidia-uvm"]:
            os.mknod(dev / name, stat.S_IFCHR, os.stat(os.devnull).st_rdev)
            (dev / name).chmod(0o666)
        lab.dev = dev
        yield f'nvidia_root = "{root}"\n'


def devices():
    import glob
    import os

    nodes = sorted(glob.glob("/dev/nvidia*"))
    for node in nodes:
        os.close(os.open(node, os.O_RDWR))
    return [[node[5:] for node in nodes], os.environ.get("CUDA_VISIBLE_DEVICES")]


@pytest.mark.each_user
def test_each_role_sees_only_its_own_devices(lab, driver):
    def seen(role, *counts):
        return lab.inside(role, devices, policy=driver, **gpu_grant(*counts))

    assert seen("evaluator", 1, 2) == [["nvidia-uvm", "nvidia2", "nvidiactl"], "GPU-aaaa"]
    assert seen("candidate", 1, 2) == [
        ["nvidia-uvm", "nvidia0", "nvidia1", "nvidiactl"],
        "GPU-bbbb,GPU-cccc",
    ]
    assert seen("evaluator", 0, 1) == seen("candidate", 1, 0) == [[], None]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("AGENT_CONTAINER_GPUS", '"device=GPU-cccc,gpu-AAAA"'), ("CUDA_VISIBLE_DEVICES", "2,0")],
)
def test_the_caller_can_choose_the_devices(lab, driver, variable, value):
    lab.environment[variable] = value
    granted = lab.run(policy=driver, **gpu_grant(1, 1)).record["granted"]
    assert [role["gpus"] for role in granted.values()] == [["GPU-cccc"], ["GPU-aaaa"]]
    assert lab.run(policy=driver, **gpu_grant(1, 2)).verdict == (4, "failed", "host")


@pytest.mark.each_user
def test_leases_keep_runs_apart(lab, driver):
    def hang(request):
        import time

        time.sleep(1000)

    def start(count, handle=None, policy=""):
        task = lab.task(**gpu_grant(0, count))
        program = lab.program(handle) if handle else lab.program()
        return lab.start("run", task, program, "--policy", lab.policy(driver + policy), "--json")

    holder = start(2, hang)
    wait_for(lambda: "running" in lab("audit", "list").stdout, "the first run")
    assert lab.finish(start(1)).record["granted"]["candidate"]["gpus"] == ["GPU-cccc"]
    impatient = lab.finish(start(2, policy="wall_clock_seconds = 0.5"))
    assert impatient.verdict == (4, "failed", "host") and "other runs" in impatient.stderr

    patient = start(3)
    holder.kill()
    assert lab.finish(patient).record["granted"]["candidate"]["gpus"] == list(GPUS)


def test_a_gpu_contract_on_a_host_without_one(lab):
    policy = f'nvidia_root = "{lab.path}"'
    ran = lab.run(policy=policy, prelude="print('ran')", **gpu_grant(0, 1))
    assert ran.verdict == (4, "failed", "host") and "only 0 can be used" in ran.stderr
    assert ran.log("candidate") == ""
    assert lab.run(policy=policy).status == 0


@pytest.mark.parametrize("statement", ["pass", "kept = open('/dev/nvidiactl')"])
def test_a_library_that_opens_a_gpu_at_import_starts_cold(lab, driver, statement):
    lab.environment["PYTHONPATH"] = str(lab.write("site-packages/library.py", statement).parent)
    lab.base_policy = "preloadable = ['library']\n"
    start = lab.run(prelude="import library", policy=driver, **gpu_grant(0, 1)).record["start"]
    expected = {} if statement == "pass" else {"library": "it opens a GPU at import"}
    assert start["cold_imports"] == expected


@pytest.mark.parametrize("flaw", ["nvidia-uvm is missing", "mode 0660", "MIG", "UUID"])
@pytest.mark.each_user
def test_a_gpu_that_cannot_be_used_is_found_before_the_run(lab, driver, flaw):
    root, lab.environment["CUDA_VISIBLE_DEVICES"] = lab.path / "driver", "1"
    command = ("run", lab.task(**gpu_grant(0, 1)), "--json", "--policy", lab.policy(driver))
    assert lab(*command).status == 0
    if flaw == "MIG":
        lab.write("driver/proc/driver/nvidia/capabilities/gpu0/mig/gi1/access", "")
    elif flaw == "UUID":
        path = root / "proc/driver/nvidia/gpus/0000:01:00.0/information"
        path.write_text(path.read_text().replace("bbbb", "????"))
    elif flaw == "mode 0660":
        (lab.dev / "nvidia0").chmod(0o660)
    else:
        (lab.dev / "nvidia-uvm").unlink()
    ran = lab(*command)
    assert ran.verdict == (4, "failed", "host") and flaw in ran.stderr
    assert ran.record["rpc_calls"] == 0 and flaw in lab("doctor", *command[-2:]).stdout


def test_a_lease_holds_between_containers_that_share_a_store(lab, driver):
    def hang(request):
        import time

        time.sleep(1000)

    task, policy = lab.task(**gpu_grant(0, 1)), lab.policy(driver)
    lab.start("run", task, lab.program(hang), "--policy", policy)
    wait_for(lambda: "running" in lab("audit", "list").stdout, "the first run")
    # Another container has a node of its own for the same device.
    node = lab.dev / "nvidia2"
    os.mknod(own := node.with_name("own"), stat.S_IFCHR, node.stat().st_rdev)
    own.chmod(0o666)
    own.rename(node)
    granted = lab("run", task, "--policy", policy, "--json").record["granted"]
    assert granted["candidate"]["gpus"] == ["GPU-bbbb"]
