"""`prepare` builds what the pins say, or changes nothing. A run insists on the pins."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import tarfile

import pytest

from support import wheels
from support.host import alive, descendants
from support.lab import wait_for
from support.wheels import wheel


@pytest.fixture
def index(own_lab):
    with wheels.serve(own_lab) as index:
        yield index


def versions(candidate):
    import alpha

    return [alpha.__version__, candidate.reset()]


def version(request):
    import beta

    return beta.__version__


def pinned(lab, *pins, **options):
    return lab.task(files={"requirements.txt": "\n".join(pins) + "\n"}, **options)


def chosen(ran):
    assert ran.status == 0, ran.stderr
    return [wheel["file"] for wheel in ran.record["wheels"]]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def environment(lab, path, *installed):
    """One that was made by hand, with these `name-version`s."""
    subprocess.run([lab.python, "-m", "venv", "--without-pip", path], check=True)
    [packages] = path.glob("lib/*/site-packages")
    for name in installed:
        (packages / f"{name}.dist-info").mkdir()
    return path


@pytest.mark.slow
def test_pins_become_the_environment_of_both_jails(own_lab, index):
    lab = own_lab
    alpha = index.add("alpha", "2.1+cpu", "beta>=1; extra == 'more'")
    index.add("alpha", "2.1+cu126")
    index.add("alpha", "3.0")
    beta = index.add("beta", "1.4")
    # As Notepad saves it.
    pins = "\ufeff# pins\r\n\r\nAlpha[more] == 2.1+cpu  # no GPU\r\n"
    task = lab.task(versions, files={"requirements.txt": pins}).rename(lab.path / "Ann's task")
    before = contents(task)
    # Settings for the user's own installs, and a module in the working directory.
    lab.environment.update(PIP_USER="1", PIP_NO_COMPILE="0", PIP_REQUIRE_VIRTUALENV="1")
    lab.write("json.py", "raise SystemExit('imported from the working directory')")

    ran = lab("prepare", task, "--json")
    assert chosen(ran) == [alpha.name, beta.name]
    assert ran.record["pins"] == ["Alpha[more]==2.1+cpu"]
    assert ran.record["wheels"] == [
        {"name": "alpha", "version": "2.1+cpu", "file": alpha.name, "sha256": sha256(alpha)},
        {"name": "beta", "version": "1.4", "file": beta.name, "sha256": sha256(beta)},
    ]
    venv = task / ".venv"
    assert json.loads((venv / "prepared.json").read_text()) == ran.record
    assert before == {k: v for k, v in contents(task).items() if not k.is_relative_to(venv)}
    assert len(list(venv.glob("lib/*/site-packages/__pycache__/*.pyc"))) == 2
    activated = ["bash", "-c", '. "$0/bin/activate" && alpha', venv]
    assert subprocess.check_output(activated, text=True) == "2.1+cpu\n"

    lab.python = None
    ran = lab("run", task, lab.program(version), "--json")
    assert ran.value == ["2.1+cpu", "1.4"]
    assert ran.record["python"]["packages"] == {"alpha": "2.1+cpu", "beta": "1.4"}


@pytest.mark.slow
def test_pips_configuration_file_names_the_index(own_lab, index):
    alpha = index.add("alpha")
    config = own_lab.write("pip.conf", f"[global]\nextra-index-url = {index.url}\n")
    own_lab.environment.update(PIP_CONFIG_FILE=str(config), PIP_INDEX_URL=f"{index.url}/empty")
    assert chosen(own_lab("prepare", pinned(own_lab, "alpha==1"), "--json")) == [alpha.name]


@pytest.mark.slow
def test_a_failure_leaves_the_old_environment_and_no_source_is_built(own_lab, index):
    lab, mark = own_lab, own_lab.path / "built"
    setup = lab.write("alpha-2.0/setup.py", f"open({str(mark)!r}, 'w')")
    alpha = index.add("alpha")
    with tarfile.open(alpha.with_name("alpha-2.0.tar.gz"), "w:gz") as archive:
        archive.add(setup.parent, "alpha-2.0")
    task = pinned(lab, "alpha==2.0")
    environment(lab, task / ".venv", "old-1.0")
    before = contents(task)
    ran = lab("prepare", task)
    assert ran.status == 1 and "alpha==2.0" in ran.stderr and "Nothing was changed" in ran.stderr
    assert contents(task) == before and not mark.exists()

    (task / "requirements.txt").write_text("alpha==1.0")
    assert lab("prepare", task).status == 0
    installed = task.glob(".venv/lib/*/site-packages/*.dist-info")
    assert [path.name for path in installed] == ["alpha-1.0.dist-info"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_prepare_that_is_stopped_loses_nothing(own_lab, index, number):
    lab = own_lab
    task = pinned(lab, "alpha==1.0")
    environment(lab, task / ".venv", "old-1.0")
    before = contents(task / ".venv")
    index.answering.clear()
    process = lab.start("prepare", task)
    wait_for(lambda: index.requests, "pip to ask")
    [pip] = alive(descendants(process.pid))
    second = lab("prepare", task)
    assert second.status == 2 and "in use by another `prepare`" in second.stderr

    process.send_signal(number)
    if number == signal.SIGKILL:
        os.kill(pip[0], number)
    assert lab.finish(process).status == (1 if number == signal.SIGTERM else -number)
    wait_for(lambda: not alive({pip}), "pip to end")
    assert contents(task / ".venv") == before
    assert (task / ".preparing").exists() == (number == signal.SIGKILL)
    (task / "requirements.txt").write_text("")
    assert lab("prepare", task).status == 0
    assert [path.name for path in task.glob(".*")] == [".venv"]


def test_only_pins_reach_pip_but_a_run_checks_other_lines(own_lab, index):
    lines = ["alpha>=1", "-e .", f"--index-url {index.url}", "alpha==1.*", "./alpha==1", "alpha"]
    task = pinned(own_lab, *lines, "alpha==1; os_name == 'nt'", "--target==1")
    ran = own_lab("prepare", task)
    assert ran.status == 2 and not index.requests and not list(task.glob(".*"))
    for number, line in enumerate(ran.stderr.splitlines(), 1):
        assert f"requirements.txt: line {number}: " in line and "write name==version" in line
    assert number == 8
    ran = own_lab("run", task)
    assert ran.status == 0 and "requires alpha>=1, alpha==1.*, alpha, but" in ran.stderr
    assert ran.stderr.count("cannot be checked") == 3


def test_a_run_stops_for_a_version_outside_a_range(own_lab):
    task = pinned(own_lab, "Old >= 2")
    environment(own_lab, task / ".venv", "old-1.0")
    own_lab.python = None
    ran = own_lab("run", task)
    assert ran.status == 2 and "requires Old>=2, but" in ran.stderr and "has old 1.0" in ran.stderr
    (task / "requirements.txt").write_text("old>=1,<2\n")
    ran = own_lab("run", task)
    assert ran.status == 0 and "requirements.txt" not in ran.stderr


def test_a_link_to_an_environment_is_replaced_and_not_followed(own_lab):
    task, shared = own_lab.task(), environment(own_lab, own_lab.path / "shared", "old-1.0")
    (task / ".venv").symlink_to(shared)
    before = contents(shared)
    own_lab.python = task / ".venv"
    assert "pins no package" in own_lab("prepare", task).stdout
    assert contents(shared) == before and not (task / ".venv").is_symlink()
    shutil.rmtree(shared)
    own_lab.python = None
    assert own_lab("run", task, "--json").record["python"]["packages"] == {}


@pytest.mark.slow
def test_wheels_are_downloaded_for_the_other_host(own_lab, index):
    lab = own_lab
    needs = ["old; python_version < '3.11'", "arm; platform_machine == 'riscv64'"]
    needs += ["new; python_version >= '3.11'", "intel; platform_machine != 'riscv64'"]
    # Older than the host's tag, which pip alone would not accept.
    alpha = index.add("alpha", "1.0", *needs, tag="cp310-cp310-manylinux2014_riscv64")
    index.add("alpha", tag="cp310-cp310-manylinux_2_34_riscv64")
    index.add("alpha", tag="cp311-cp311-manylinux_2_28_riscv64")
    arm = index.add("arm", tag="cp38-abi3-manylinux_2_24_riscv64")
    old, _, _ = map(index.add, ["old", "new", "intel"])
    task = pinned(lab, "alpha==1.0")
    target = ["--platform", "manylinux_2_28_riscv64", "--python-version", "3.10"]
    *files, pip = chosen(lab("prepare", task, "--download", "wheels", *target, "--json"))
    assert files == [alpha.name, arm.name, old.name] and pip.startswith("pip-")
    assert sorted(os.listdir(lab.path / "wheels")) == ["SHA256SUMS", *files, pip]
    assert not (task / ".venv").exists()

    ran = lab("prepare", task, "--wheels", "wheels")
    assert ran.status == 1 and "this host's --platform and --python-version" in ran.stderr


@pytest.mark.parametrize(("version", "abi"), [("3.14", "cp314"), ("3.14t", "cp314t")])
def test_wheels_are_downloaded_for_the_other_pythons_abi(own_lab, index, version, abi):
    for each in "cp314", "cp314t":
        index.add("alpha", tag=f"cp314-{each}-manylinux_2_28_riscv64")
    target = ["--platform", "manylinux_2_28_riscv64", "--python-version", version, "--json"]
    ran = own_lab("prepare", pinned(own_lab, "alpha==1.0"), "--download", "wheels", *target)
    assert chosen(ran)[0] == f"alpha-1.0-cp314-{abi}-manylinux_2_28_riscv64.whl"


@pytest.mark.slow
def test_a_folder_serves_several_tasks_and_only_with_checked_wheels(own_lab, index):
    lab, folder = own_lab, own_lab.path / "my wheels"
    alpha, beta = index.add("alpha", "1.0", "beta"), index.add("beta")
    # pip's own variable adds to where it looks, and is not displaced.
    lab.environment["PIP_FIND_LINKS"] = str(wheel(lab.path / "links", "gamma").parent)
    task = pinned(lab, "alpha==1.0")
    for each in [task, pinned(lab, "gamma==1.0")]:
        assert chosen(lab("prepare", each, "--download", folder, "--json"))
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=folder)
    assert checked.count(b": OK") == 4

    wheel(folder, "beta", "2.0")
    wheel(lab.path / "links", "beta", "3.0")
    index.requests.clear()
    sums = folder / "SHA256SUMS"
    sums.write_bytes(sums.read_bytes().replace(b"\n", b"\r\n").replace(b"  ", b" *./"))
    assert chosen(lab("prepare", task, "--wheels", folder, "--json")) == [alpha.name, beta.name]
    assert not index.requests

    before = contents(task)
    wheel(folder, "beta", "1.0", "another")
    (folder / alpha.name).unlink()
    ran = lab("prepare", task, "--wheels", folder)
    assert ran.status == 2 and contents(task) == before
    assert f"{alpha.name}: is missing" in ran.stderr
    assert f"{beta.name}: does not have the SHA-256 hash" in ran.stderr
    sums.write_text("\nhalf a li")
    assert "SHA256SUMS: line 2" in lab("prepare", task, "--wheels", folder).stderr
    assert "absent: does not exist" in lab("prepare", task, "--wheels", "absent").stderr


@pytest.mark.slow
def test_a_folder_made_by_hand_warns_and_cannot_call_out(own_lab, index):
    lab, folder = own_lab, own_lab.path / "wheels"
    alpha, beta = wheel(folder, "alpha"), index.add("beta")
    ran = lab("prepare", pinned(lab, "alpha==1.0"), "--wheels", folder, "--json")
    assert chosen(ran) == [alpha.name] and "no hash is checked" in ran.stderr

    wheel(folder, "alpha", "2.0", f"beta @ {index.url}/beta/{beta.name}")
    ran = lab("prepare", pinned(lab, "alpha==2.0"), "--wheels", folder)
    assert ran.status == 1 and "the network may not be used" in ran.stderr and not index.requests


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--download w --platform macosx_11_0_arm64", "write a Linux tag"),
        ("--download w --platform manylinux_2_28", "write a Linux tag"),
        ("--download w --python-version 3.9", "write 3.10 or a later"),
        ("--python-version 3.12", "--download"),
        ("--wheels w --python-version 3.12", "cannot be used with"),
        ("--download w --wheels w", "cannot be used with"),
    ],
)
def test_bad_usage(own_lab, flags, message):
    ran = own_lab("prepare", own_lab.task(), *flags.split())
    assert ran.status == 2 and message in ran.stderr


@pytest.mark.parametrize(
    ("pin", "installed", "found"),
    [
        ("Alpha.Beta[more]==2.1", "alpha_beta-2.1.0+cpu", None),
        ("alpha-beta==2.1RC1", "Alpha.Beta-2.1rc1", None),
        ("alpha==2.1+cpu", "alpha-2.1", "alpha 2.1"),
        ("alpha==2.1+cpu", "alpha-2.1+cu126", "alpha 2.1+cu126"),
        ("alpha==2.1", "alpha-2.10", "alpha 2.10"),
        ("alpha==2.1", "other-2.1", "no alpha"),
    ],
)
def test_a_run_refuses_what_contradicts_a_pin(own_lab, pin, installed, found):
    task = pinned(own_lab, pin)
    environment(own_lab, task / ".venv", installed)
    own_lab.python = None
    ran = own_lab("run", task)
    assert ran.status == (2 if found else 0), ran.stderr
    if found:
        assert f"pins {pin}, but {task}/.venv/bin/python has {found}; " in ran.stderr
        assert f"`parlatory prepare {task}`" in ran.stderr


def test_the_contracts_pins_bind_both_planes_unless_a_python_is_named(own_lab):
    def depend(contract):
        contract["provenance"]["dependencies"] = [{"name": "alpha", "version": "1.0"}]

    task = own_lab.task(edit=depend).rename(own_lab.path / "my task")
    ran = own_lab("run", task)
    assert ran.status == 0 and f"warning: {task}/task_contract.json: pins alpha==1.0" in ran.stderr
    own_lab.python = None
    for ran in [own_lab("run", task), own_lab("final", task, task / "program_0")]:
        assert (ran.status, ran.stdout) == (2, "") and f"`parlatory prepare '{task}'`" in ran.stderr


def test_requirements_that_cannot_be_read_do_not_lift_the_contracts_pins(own_lab):
    def depend(contract):
        contract["provenance"]["dependencies"] = [{"name": "alpha", "version": "1.0"}]

    # As Windows PowerShell saves the output of `pip freeze`.
    files = {"requirements.txt": "alpha==1.0\r\n".encode("utf-16")}
    task, own_lab.python = own_lab.task(edit=depend, files=files), None
    for command, words in [("run", "pins alpha==1.0"), ("prepare", "save the file as UTF-8")]:
        ran = own_lab(command, task)
        assert ran.status == 2 and words in ran.stderr


def test_a_module_that_shadows_the_environment_is_named(own_lab):
    task = pinned(own_lab, "alpha==1.0")
    environment(own_lab, task / ".venv", "alpha-1.0")
    shadow = own_lab.write("apps/site-packages/alpha-0.9.dist-info/METADATA", "").parents[1]
    own_lab.python, own_lab.environment["PYTHONPATH"] = None, str(shadow)
    assert "has alpha 0.9; unset PYTHONPATH" in own_lab("run", task).stderr


def test_upstreams_environment_is_recognised_and_rebuilt_on_request(lab):
    task = lab.task(files={".agentic_runtime.json": '{"schema_version": 1}'})
    lab.write(task / ".venv/pyvenv.cfg", "home = /usr/local/bin\nversion = 3.12.11\n")
    fails = "#!/bin/sh\necho 'libpython3.12.so.1.0: cannot open shared object' >&2; exit 127"
    lab.write(task / ".venv/bin/python", fails).chmod(0o755)
    base, lab.python = lab.python, None
    ran = lab("run", task)
    assert ran.status == 2 and "built inside the upstream harness's image" in ran.stderr
    assert "libpython3.12" in ran.stderr and f"`parlatory prepare {task}`" in ran.stderr
    assert "replaced the upstream" in lab("prepare", task, "--python", base).stderr
    assert lab("run", task).status == 0
    assert "upstream" not in lab("prepare", task, "--python", base).stderr
