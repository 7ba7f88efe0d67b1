"""Each shell, set up as docs/offline.md says, completes commands, flags, values and paths."""

import os
import pty
import shutil
import subprocess

import pytest

from support.lab import TIMEOUT, need

SETUP = {
    "bash": "source <(parlatory completions bash)",
    "zsh": "autoload -U compinit; compinit -Du; source <(parlatory completions zsh)",
    "fish": "parlatory completions fish | source",
}
# What is typed, and what its last word becomes. `kernel-evaluator` is hidden, and so is no rival.
LINES = {
    "ker": "kernel",
    "prepare --w": "--wheels",
    "kernel score --sto": "--store",
    "init task --example d": "digits",
    "run task my_": "my_program.py",
}


def by_typing(command, setup, **options):
    """Types each line and a tab at a terminal. A function of that name keeps the result."""
    keep = 'parlatory() { echo "${@: -1}" >> completed; }'
    keys = "\n".join([setup, keep, *(f"parlatory {line}\t" for line in LINES), "exit\n"])
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", buffering=0) as keyboard, open(terminal) as terminal:
        keyboard.write(keys.encode())
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
        subprocess.run(command, start_new_session=True, **streams, **options)
    return [word.rstrip("=") for word in (options["cwd"] / "completed").read_text().split()]


def by_asking(setup, **options):
    script = "\n".join([setup, *(f"complete -C 'parlatory {line}'" for line in LINES)])
    offered = subprocess.check_output(["fish", "--no-config", "-c", script], text=True, **options)
    return [line.split("\t")[0] for line in offered.splitlines()]


@pytest.mark.parametrize("shell", SETUP)
def test_a_shell_completes(own_lab, shell):
    need(shell, shutil.which(shell))
    own_lab.write("my_program.py", "")
    path = f"{os.path.dirname(own_lab.binary)}:{os.environ['PATH']}"
    environment = {**own_lab.environment, "PATH": path, "TERM": "dumb"}
    options = {"cwd": own_lab.path, "env": environment, "timeout": TIMEOUT}
    if shell == "fish":
        completed = by_asking(SETUP[shell], **options)
    else:
        completed = by_typing(
            [shell, "--norc" if shell == "bash" else "-f"], SETUP[shell], **options
        )
    assert completed == list(LINES.values())
