"""A task as `init` writes it, for the tests of `init`, `sync` and `check`."""

import json


def draft(lab, *flags, name="task"):
    ran = lab("init", name, *flags)
    assert ran.status == 0, ran.stderr
    return lab.path / name


def contract(task):
    return json.loads((task / "task_contract.json").read_text())


def contents(directory):
    """Each file's bytes, except what Python and `prepare` leave behind."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        str(path): (directory / path).read_bytes()
        for path in paths
        if not any(part.startswith(".") or part == "__pycache__" for part in path.parts)
    }


def replace(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1, old
    path.write_text(text.replace(old, new))
