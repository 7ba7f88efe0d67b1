"""Bad input gets a quick, short refusal with exit status 2."""

import os
import shutil

import pytest

ODD = os.fsdecode(b"odd\xff")


def refusal(ran):
    assert ran.status == 2 and len(ran.stderr) < 3000, ran.stderr[:3000]
    return ran.stderr


def test_a_fifo_as_the_signing_key(own_lab):
    os.mkfifo(key := own_lab.path / "key.pem")
    assert "not an Ed25519 private key" in refusal(own_lab.run(policy=f"signing_key = '{key}'"))


def test_a_python_that_never_stops_printing(own_lab):
    own_lab.python = shutil.which("yes")
    assert "does not answer as Python does" in refusal(own_lab.run())


def test_a_huge_key(own_lab):
    key = "k" * 900_000
    assert "kkk...kkk" in refusal(own_lab.run(policy=f"{key} = 1"))
    assert "kkk" in refusal(own_lab.run(**{key: 1}))


@pytest.mark.parametrize("what", ["task", "file", "--out", "--store"])
def test_a_path_that_is_not_utf_8(own_lab, what):
    lab, task = own_lab, own_lab.task()
    if what == "task":
        task = task.rename(lab.path / ODD)
    elif what == "file":
        (task / ODD).write_text("x")
    flags = [what, ODD] if what.startswith("--") else []
    assert "not UTF-8" in refusal(lab("run", task, *flags))


def test_more_memory_than_there_can_be(own_lab):
    assert "memory_gb" in refusal(own_lab.run(memory_gb=10**30))
    assert own_lab.run(memory_gb=1 << 20).status == 0
