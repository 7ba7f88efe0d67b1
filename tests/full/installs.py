"""Each way to install parlatory, with a real build and a real index."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.lab import ROOT, need
from support.readme import runs_the_readmes_commands
from support.wheels import command, our_wheel, runs_the_example_and_scores_a_kernel

UV = Path(sys.executable).with_name("uv")
REWARD = """
from parlatory.rewards import compute_score
tests = {"inputs": ["21"], "outputs": ["42"]}
print(compute_score("apps", "```python\\nprint(2 * int(input()))\\n```", tests))
"""


@pytest.fixture
def static(own_lab):
    return shutil.copy(our_wheel().with_name("parlatory"), own_lab.path)


@pytest.mark.parametrize("source", ["--path", "--git"])
def test_cargo_install(own_lab, source):
    """The git URL gives the last commit, and so nothing that was never added."""
    where = [ROOT / "supervisor"] if source == "--path" else [ROOT.as_uri(), "parlatory"]
    install = ["cargo", "install", "--locked", "--debug", "--root", own_lab.path / "cargo"]
    builds = os.environ.get("CARGO_TARGET_DIR", ROOT / "target/full/install")
    if source == "--git":
        # cargo takes a git checkout for unchanging, and would reuse what other sources had built.
        builds = own_lab.path / "builds"
    subprocess.run([*install, "--target-dir", builds, source, *where], check=True)
    own_lab.binary = own_lab.path / "cargo/bin/parlatory"
    runs_the_example_and_scores_a_kernel(own_lab)
    runs_the_readmes_commands(own_lab)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_wheel_brings_numpy(own_lab, installer):
    tools = own_lab.path / "tools"
    if installer == "pip":
        subprocess.run([sys.executable, "-m", "venv", tools], check=True)
        subprocess.run([tools / "bin/pip", "install", our_wheel()], check=True)
    else:
        places = {"UV_TOOL_DIR": str(tools / "uv"), "UV_TOOL_BIN_DIR": str(tools / "bin")}
        install = [UV, "tool", "install", "--python", sys.executable, our_wheel()]
        subprocess.run(install, env=os.environ | places, check=True)
    own_lab.binary, own_lab.python = tools / "bin/parlatory", None
    own_lab.environment["PATH"] = "/nowhere"
    runs_the_example_and_scores_a_kernel(own_lab)
    runs_the_readmes_commands(own_lab)
    [python] = tools.glob("bin/python" if installer == "pip" else "uv/*/bin/python")
    rewarded = command(own_lab, python, "-c", REWARD)
    assert rewarded.stdout == "1.0\n", rewarded.stderr


def test_the_binary_starts_in_a_root_that_holds_nothing_else(own_lab, static):
    need("root", os.geteuid() == 0)
    assert command(own_lab, "chroot", own_lab.path, "/parlatory", "--version").status == 0
    shutil.copy("/bin/true", own_lab.path)
    assert command(own_lab, "chroot", own_lab.path, "/true").status == 127


def test_the_wheel_holds_that_binary_under_an_old_tag(static):
    assert "-py3-none-manylinux_2_17_" in our_wheel().name.replace(
        "manylinux2014", "manylinux_2_17"
    )
    with zipfile.ZipFile(our_wheel()) as wheel:
        [script] = [name for name in wheel.namelist() if name.endswith("/scripts/parlatory")]
        assert wheel.read(script) == Path(static).read_bytes()


def test_the_binary_loads_no_name_service_of_the_hosts(own_lab, static):
    """Without HOME it looks its user up. The module that glibc would try is a pipe, and hangs."""
    need("root", os.geteuid() == 0)
    own_lab.write("etc/nsswitch.conf", "passwd: other files\n")
    own_lab.write("etc/passwd", "root:x:0:0::/found:/bin/sh\n")
    (own_lab.path / "lib").mkdir()
    os.mkfifo(own_lab.path / "lib/libnss_other.so.2")
    chroot = [shutil.which("chroot"), own_lab.path, "/parlatory", "audit", "show", "last"]
    ran = subprocess.run(chroot, env={}, capture_output=True, text=True, timeout=30)
    assert "/found/.local/state/parlatory" in ran.stderr


def test_real_pins_are_carried_and_installed(own_lab):
    lab = own_lab
    lab.environment |= {k: v for k, v in os.environ.items() if k.startswith("PIP_")}
    assert lab("init", "digits", "--example", "digits").status == 0
    for step in ["--download", "--wheels"]:
        ran = lab("prepare", "digits", step, "wheels")
        assert ran.status == 0, ran.stderr
    lab.python = None
    assert lab("run", "digits", "--smoke", "--json").verdict == (0, "completed", None)
