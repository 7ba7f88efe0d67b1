"""`sync` brings a contract in line with the disk, and touches nothing else."""

import hashlib
import json
import shutil

import pytest

from support.authoring import contents, contract, draft
from support.planes import edit_contract

SEARCH, FINAL = "resources/search/points.csv", "resources/final/points.csv"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def sync(lab, task, *flags, status=0):
    ran = lab("sync", task, "--json", *flags)
    assert ran.status == status, ran.stderr
    return [(it["action"], it["part"], it["name"]) for it in ran.records]


LAYOUTS = {
    "two spaces": lambda it: json.dumps(it, indent=2) + "\n",
    "tabs and CRLF": lambda it: json.dumps(it, indent="\t").replace("\n", "\r\n"),
    "four spaces, unescaped": lambda it: json.dumps(it, indent=4, ensure_ascii=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_change_is_made_in_the_files_own_layout(own_lab, layout):
    lab, task, dump = own_lab, draft(own_lab), LAYOUTS[layout]
    file, expected = task / "task_contract.json", contract(task)
    expected["method"]["description"] = "Größe"
    expected["protocol"]["search_seeds"][0] = 10**30
    file.write_bytes(dump(expected).encode())
    file.chmod(0o640)
    (task / "task.md").write_text("New words.\n")
    (task / SEARCH).unlink()
    (task / FINAL).write_text("x,y\n")
    new = [lab.write("task/lib/__init__.py", ""), lab.write("task/resources/search/a/b.txt", "b")]
    (task / "requirements.txt").write_text("torch==2.11.0+cpu\n")

    before = contents(task)
    due = sync(lab, task, "--check", status=1)
    assert contents(task) == before
    assert due == [
        ("update", "statement", "task.md"),
        ("remove", "artifact", SEARCH),
        ("update", "artifact", FINAL),
        ("add", "artifact", "lib/__init__.py"),
        ("add", "artifact", "resources/search/a/b.txt"),
        ("add", "dependency", "torch"),
    ]
    assert sync(lab, task) == due

    expected["canonical_task"]["sha256"] = sha256(task / "task.md")
    artifacts = expected["provenance"]["artifacts"]
    artifacts[:] = [{**artifacts[1], "sha256": sha256(task / FINAL)}]
    for role, path in zip(["evaluator_helper", "search_data"], new, strict=True):
        name, source = str(path.relative_to(task)), "Supplied with this task"
        artifacts.append({"role": role, "path": name, "sha256": sha256(path), "source": source})
    expected["provenance"]["dependencies"] = [{"name": "torch", "version": "2.11.0+cpu"}]
    assert contents(task) == {**before, "task_contract.json": dump(expected).encode()}
    assert file.stat().st_mode & 0o777 == 0o640
    assert sync(lab, task, "--check") == []


def test_it_says_what_it_changed(lab):
    task = draft(lab)
    (task / "task.md").write_text("New words.\n")
    assert lab("run", task).status == 2
    assert lab("sync", task).stdout.splitlines()[0] == "update  the hash of task.md"
    assert lab("run", task).status == 0
    assert lab("sync", task).stdout == "The contract agrees with the files.\n"


def test_a_renamed_file_keeps_its_role_and_source_within_its_plane(own_lab):
    lab, task = own_lab, draft(own_lab)
    before = contract(task)["provenance"]["artifacts"][0]
    (task / SEARCH).rename(task / "resources/search/new.csv")
    (task / FINAL).rename(task / "resources/search/was-final.csv")
    assert [action for action, *_ in sync(lab, task)] == ["move", "remove", "add"]
    moved, added = contract(task)["provenance"]["artifacts"]
    assert moved == {**before, "path": "resources/search/new.csv"}
    assert added["role"] == "search_data"


def test_a_hash_that_is_missing_or_a_placeholder_is_filled_in(own_lab):
    lab, task = own_lab, draft(own_lab)
    expected = contract(task)

    def spoil(contract):
        contract["canonical_task"]["sha256"] = "TODO"
        first, second = contract["provenance"]["artifacts"]
        del first["sha256"]
        second["sha256"] = second["sha256"].upper()

    edit_contract(task, spoil)
    assert [name for *_, name in sync(lab, task)] == ["task.md", SEARCH]
    second = expected["provenance"]["artifacts"][1]
    second["sha256"] = second["sha256"].upper()
    assert contract(task) == expected


def test_pins_are_compared_as_pip_compares_them(own_lab):
    lab, task = own_lab, draft(own_lab)
    old = [("Scikit_Learn", "1.9.1"), ("numpy", "1.0"), ("gone", "1")]
    listed = [{"name": name, "version": version} for name, version in old]
    edit_contract(task, lambda it: it["provenance"].update(dependencies=listed))
    saved = "\ufeff# pins\r\n\r\n scikit-learn==1.9.1 \r\nnumpy==2.4.6\r\njax[cpu,ci]==0.4\r\n"
    (task / "requirements.txt").write_bytes(saved.encode())
    assert [action for action, *_ in sync(lab, task)] == ["update", "remove", "add"]
    now = [tuple(it.values()) for it in contract(task)["provenance"]["dependencies"]]
    assert now == [("Scikit_Learn", "1.9.1"), ("numpy", "2.4.6"), ("jax", "0.4")]


def test_what_is_not_the_evaluators_is_not_declared(own_lab):
    lab, task = own_lab, draft(own_lab)
    assert lab("run", task, "--store", task / "store", "--out", task / "out").status == 0
    names = "README.md .git/config __pycache__/a.pyc env/pyvenv.cfg mine/src/program.py"
    for name in [*names.split(), "resources/search/.agentic_resource_manifest.json"]:
        lab.write(f"task/{name}", "")
    assert sync(lab, task) == []


def test_a_task_without_its_final_plane_keeps_those_hashes(own_lab):
    task = draft(own_lab)
    shutil.rmtree(task / "resources/final")
    (task / "evaluate_final.py").unlink()
    assert sync(own_lab, task) == []


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("requirements.txt", "numpy>=2\n", 'line 1: "numpy>=2" is not an exact pin'),
        ("resources/search/my data.csv", "", "my data.csv: has a path that a contract cannot"),
        ("resources/search/link", None, "link: is a symbolic link"),
        ("helper.py", None, "helper.py: is a symbolic link"),
        ("task_contract.json", '{"a": 1,}', "has a trailing comma"),
        ("task_contract.json", "[]", "must be an object"),
        ("task_contract.json", '{"canonical_task": {}}', "$.provenance: is missing"),
    ],
)
def test_after_a_refusal_nothing_has_changed(own_lab, name, text, words):
    lab, task = own_lab, draft(own_lab)
    (task / "task.md").write_text("New words.\n")
    if text is None:
        (task / name).symlink_to(task / "task.md")
    else:
        (task / name).write_text(text)
    before = contents(task)
    ran = lab("sync", task)
    assert ran.status == 2 and words in ran.stderr
    assert contents(task) == before


def test_it_writes_no_contract_that_is_too_large_to_read(own_lab):
    lab, task = own_lab, draft(own_lab)
    edit_contract(task, lambda it: it["method"].update(description="a" * ((2 << 20) - 5000)))
    assert sync(lab, task) == []
    for number in range(50):
        lab.write(f"task/resources/search/{number}", "")
    before = contents(task)
    ran = lab("sync", task)
    assert ran.status == 2 and "would pass 2 MiB" in ran.stderr and contents(task) == before
