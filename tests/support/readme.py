"""Runs the README's commands as they are written there."""

import math
import re
import shlex
import shutil

from support.lab import EXAMPLE, ROOT


def runs_the_readmes_commands(lab):
    """With a copy of `resources`, and the files that the README takes for the reader's own."""
    shutil.copytree(ROOT / "resources", lab.path / "resources")
    shutil.copy(EXAMPLE / "programs/seasonal/src/program.py", lab.path / "my_program.py")
    shutil.copy(ROOT / "resources/kernels/warp_and_radius.py", lab.path / "my_kernel.py")
    shutil.copy(ROOT / "resources/wrap/evaluate.py", lab.path)
    lab.write("model.toml", '[llm]\nprovider = "offline"\n')
    rows = [f"{it / 10},{math.sin(it / 10)}\n" for it in range(60)]
    lab.write("measurements.csv", "x,y\n" + "".join(rows))
    lab.write("visits.csv", "patient,x,y\n" + "".join(f"{n % 6},{it}" for n, it in enumerate(rows)))
    assert lab("init", "my-task").status == 0

    lines = re.findall(r"^parlatory .*", "".join(_blocks()), re.MULTILINE)
    commands = [shlex.split(it, comments=True) for line in lines for it in line.split(" && ")]
    assert {"grade", "wrap", "final", "audit", "kernel"} <= {it[1] for it in commands}
    for _, *arguments in commands:
        done = lab(*arguments)
        assert done.status == 0, (arguments, done.stdout, done.stderr)
    assert lab("audit", "verify").status == 0


def _blocks():
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
