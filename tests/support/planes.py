"""A task with both planes, for the tests of `rank`, `freeze` and `final`."""

import hashlib
import json
import random

from support.lab import ROOT

EVALUATOR = (ROOT / "tests/fixtures/evaluate.py").read_text()


def play(candidate):
    """Sends the plane's answers, and takes the candidate's word for its score."""
    import os

    plane = os.environ["TASK_EVALUATION_PLANE"]
    with open(f"/task/resources/{plane}/answers.txt") as file:
        answers = file.read()
    print("evaluator read", answers)
    with open("/task/task_contract.json") as file:
        import json

        [seed] = json.load(file)["protocol"][f"{plane}_seeds"]
    candidate.proxy.handle({"op": "reset", "seed": seed})
    reply = candidate.call(plane, answers=answers)
    candidate.files["metrics.json"] = {"combined_score": reply["score"]}
    candidate.files["correct.json"] = {"correct": reply["correct"]}
    episode = {
        "seed": seed,
        "score": 1,
        "correct": True,
        "duration_seconds": 0,
        "solution": answers,
    }
    candidate.files["evaluation_evidence.json"] = {"schema_version": 1, "episodes": [episode]}


def task(lab, script=play, files=None, edit=None):
    def both(contract):
        del contract["metrics"]["final"][1:]
        contract["compute"]["final"] = contract["compute"]["search"].copy()
        if edit:
            edit(contract)

    files = {
        "evaluate_final.py": EVALUATOR.replace('candidate.files["_results.json"] = ', ""),
        "program_0/src/program.py": code(0),
        **(files or {}),
    }
    return lab.task(script, files=files, edit=both)


def code(score, correct=True, in_final="pass"):
    """A program that prints what it is sent. `in_final` runs at its call on the final plane."""
    return (
        "import os, time\n"
        "def handle(request):\n"
        "    print(request)\n"
        f"    if request['op'] == 'final': {in_final}\n"
        f"    return {{'score': {score}, 'correct': {correct}, 'seen': request}}\n"
    )


def program(lab, name, *arguments, **options):
    return lab.write(name, code(*arguments, **options))


def edit_contract(task, edit):
    path = task / "task_contract.json"
    contract = json.loads(path.read_text())
    edit(contract)
    path.write_text(json.dumps(contract))


def rewrite(task, name, text):
    """Changes `task.md` or a resource, with its hash in the contract."""

    def edit(contract):
        for entry in [contract["canonical_task"], *contract["provenance"]["artifacts"]]:
            if entry["path"] == name:
                entry["sha256"] = hashlib.sha256(text.encode()).hexdigest()

    (task / name).write_text(text)
    edit_contract(task, edit)


def rows(seed, count=40):
    """A table whose rows no other seed gives."""
    draw = random.Random(seed).random
    return "x,y\n" + "".join(f"{draw():.5f},{draw():.5f}\n" for _ in range(count))


def rename(path):
    path.rename(path.with_name("renamed.txt"))


# Everyday changes to a data file, after which the data are the same.
DATA_EDITS = {
    "renamed": rename,
    "crlf": lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n")),
    "note": lambda path: path.with_name("about.txt").write_text("Collected in May.\n"),
    "row": lambda path: path.write_text(path.read_text() + "0.5,0.25\n"),
}
AGAIN = ("--again", "--reason", "a test")


def sealed(lab):
    return lab("audit", "list", "--sealed", "--json").records
