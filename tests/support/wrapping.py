"""Runs `parlatory wrap` on an evaluator and a program that a test writes."""

import json
import subprocess
import sys
import textwrap

from support.lab import source

WORST = -1e30
SQUARE = "def square(x):\n    return x * x\n"
LOAD = """
import importlib.util

def load(path):
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
"""


def read(lab, name):
    return json.loads((lab.path / "out" / name).read_text())


def wrap(lab, evaluator, program, *flags, name="gen_1/main.py"):
    """`evaluator` is source text, or a function to use as `evaluate`. It may call `load`."""
    if callable(evaluator):
        evaluator = f"{source(evaluator)}\nevaluate = {evaluator.__name__}\n"
    lab.write("task/evaluate.py", LOAD + textwrap.dedent(evaluator))
    lab.write(name, textwrap.dedent(program))
    return wrap_files(lab, "task/evaluate.py", name, *flags)


def wrap_files(lab, evaluator, program, *flags):
    ran = lab("wrap", evaluator, "--program_path", program, "--results_dir", "out", *flags)
    ran.metrics, ran.correct = read(lab, "metrics.json"), read(lab, "correct.json")["correct"]
    ran.score, ran.feedback = ran.metrics["combined_score"], ran.metrics.get("text_feedback")
    return ran


def passes(lab, check, program, *flags):
    """Runs `check(program)` in the evaluator, which may assert what it likes."""
    evaluator = f"""{source(check)}
def evaluate(path):
    {check.__name__}(load(path))
    return {{"combined_score": 1}}
"""
    ran = wrap(lab, evaluator, program, "--follow", *flags)
    assert (ran.status, ran.correct, ran.score) == (0, True, 1), ran.stdout + ran.stderr
    return ran


def load(path):
    """Each evaluator has its own, from `LOAD`."""
    raise NotImplementedError


def native(lab, evaluator="task/evaluate.py", program="gen_1/main.py"):
    """The metrics that the evaluator gives in plain Python, with no jail."""
    folder, _, name = evaluator.removesuffix(".py").rpartition("/")
    code = f"import json, sys; sys.path[:0] = [{folder!r}]; from {name} import evaluate; "
    code += f"print('\\n' + json.dumps(evaluate({str(lab.path / program)!r})))"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=lab.path)
    return json.loads(printed.splitlines()[-1])


def agrees(lab, evaluator, program, *flags):
    """Asserts that wrapping changes none of the metrics, and gives them."""
    ran = wrap(lab, evaluator, program, "--follow", *flags)
    assert ran.metrics == native(lab), ran.stdout + ran.stderr
    return ran.metrics


def caught(body):
    """An evaluator that runs `body` with the program's `f`, and scores 1 whatever that raises."""
    head = "import ast, os, pickle, sys, tempfile, time\nfrom unittest import mock\n"
    head += "def evaluate(path):\n    try:\n        f = load(path).f\n"
    tail = "\n    except Exception:\n        pass\n    return {'combined_score': 1}\n"
    return head + textwrap.indent(body, " " * 8) + tail


def stops(ran, words, blame="evaluator"):
    assert (ran.status, ran.correct, ran.score) == (1, False, WORST), ran.stdout + ran.stderr
    assert words in ran.feedback, ran.feedback
    assert ran.record["blame"] == blame
