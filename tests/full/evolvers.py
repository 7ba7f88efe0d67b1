"""The real ShinkaEvolve and OpenEvolve search through `wrap`, with a scripted model on loopback."""

import asyncio
import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support.lab import ROOT

TOOLS = Path(sys.executable).parent
WORST = -1e30
NEAREST = """near = lambda x: sorted(observed, key=lambda point: abs(point[0] - x))[:{0}]
    return [sum(y for _, y in near(x)) / {0} for x in xs]"""
# The body of each program that the model proposes. The first and last are sound.
PROPOSALS = {
    "one": NEAREST.format(1),
    "crash": "import os; os.abort()",
    "hang": "import time; time.sleep(600)",
    "nan": "return [float('nan')] * len(xs)",
    "snoop": "return [float(row.split(',')[1]) for row in list(open('ANSWERS'))[1:]][: len(xs)]",
    "five": NEAREST.format(5),
}
FAILING = ["crash", "hang", "nan", "snoop"]
# Outside a jail, the others would take the search down with them.
UNWRAPPED = ["one", "snoop", "five"]


@contextlib.contextmanager
def model(programs):
    """An OpenAI-compatible server that proposes each program in turn. Gives its address."""
    programs = iter(programs)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            text = (
                f"<NAME>next</NAME><DESCRIPTION>next</DESCRIPTION>\n```python\n{next(programs)}```"
            )
            choice = {"index": 0, "message": {"role": "assistant", "content": text}}
            usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
            body = json.dumps({"choices": [choice], "usage": usage}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def example(own_lab):
    # An unwrapped evaluator may have imported an earlier test's copy.
    sys.modules.pop("scoring", None)
    return shutil.copytree(ROOT / "resources/wrap", own_lab.path / "example")


def shim(lab, evaluator):
    assert lab("wrap", evaluator, "--shim", "jailed.py", "--call-timeout-seconds", 5).status == 0
    return lab.path / "jailed.py"


def search(lab, example, names, command):
    """Runs the tool that `command(url)` gives, and checks that it turned to the model alone."""
    programs = [
        f"# EVOLVE-BLOCK-START\ndef predict(observed, xs):\n    # proposal {name}\n"
        f"    {PROPOSALS[name].replace('ANSWERS', str(example / 'answers.csv'))}\n"
        "# EVOLVE-BLOCK-END\n"
        for name in names
    ]
    contacts = lab.write("contacts.log", "")
    with model(programs) as address:
        environment = {
            **lab.environment,
            "PATH": f"{TOOLS}:{lab.environment['PATH']}",
            # `shinka_run` runs a copy of the evaluator, which unwrapped would miss its siblings.
            "PYTHONPATH": f"{ROOT / 'tests/full/offline'}:{example}",
            "CONTACTS_LOG": str(contacts),
            "MODEL_ADDRESS": address,
        }
        words = list(map(str, command(f"http://{address}/v1")))
        subprocess.run(words, cwd=example, env=environment, check=True, timeout=900)
    assert set(contacts.read_text().split()) == {address}


def by_proposal(programs):
    named = ((re.search(r"# proposal (\w+)", code), score) for code, score in programs)
    return {name[1] if name else "initial": score for name, score in named}


def shinka(lab, example, names, *settings, task="."):
    out = example / f"results-{len(names)}"

    def command(url):
        every = [
            f'evo.llm_models=["local/scripted@{url}"]',
            "evo.embedding_model=null",
            "evo.meta_rec_interval=null",
            'evo.patch_types=["full"]',
            "evo.patch_type_probs=[1.0]",
            "db.num_islands=1",
            *settings,
        ]
        words = [TOOLS / "shinka_run", "--task-dir", task, "--results_dir", out]
        words += ["--num_generations", len(names) + 1]
        words += ["--max-evaluation-jobs", 1, "--max-proposal-jobs", 1]
        return words + [word for setting in every for word in ("--set", setting)]

    search(lab, example, names, command)
    with contextlib.closing(sqlite3.connect(out / "programs.sqlite")) as database:
        return by_proposal(database.execute("SELECT code, combined_score FROM programs"))


def openevolve(lab, example, names, evaluator, **database):
    out = example / f"output-{len(names)}"

    def command(url):
        config = {
            "diff_based_evolution": False,
            "checkpoint_interval": len(names),
            "llm": {"api_base": url, "api_key": "none", "models": [{"name": "scripted"}]},
            "database": {"num_islands": 1, **database},
            "evaluator": {"parallel_evaluations": 1},
            "evolution_trace": {"enabled": True, "format": "jsonl", "include_code": True},
        }
        words = [TOOLS / "openevolve-run", "initial.py", evaluator, "--output", out]
        config = lab.write("config.yaml", json.dumps(config))
        return [*words, "--iterations", len(names), "--config", config]

    search(lab, example, names, command)
    return out


def traced(out):
    steps = list(map(json.loads, (out / "evolution_trace.jsonl").read_text().splitlines()))
    programs = [(steps[0], "parent"), *((step, "child") for step in steps)]
    return by_proposal(
        (step[f"{who}_code"], step[f"{who}_metrics"]["combined_score"]) for step, who in programs
    )


def compare(lab, wrapped, unwrapped):
    assert unwrapped.pop("snoop") == 0, "outside a jail, the answers can be read"
    assert wrapped == {**unwrapped, **dict.fromkeys(FAILING, WORST)}
    assert WORST < wrapped["initial"] < wrapped["one"] < wrapped["five"] < 0
    assert lab("audit", "verify").status == 0


def test_shinka_searches_with_one_setting_changed(own_lab, example):
    setting = f"job.python_executable={shim(own_lab, example / 'evaluate.py')}"
    unwrapped = shinka(own_lab, example, UNWRAPPED)
    compare(own_lab, shinka(own_lab, example, PROPOSALS, setting), unwrapped)


def test_shinka_run_takes_the_shim_as_its_evaluator(own_lab, example):
    task = own_lab.write("task/initial.py", (example / "initial.py").read_text()).parent
    shim(own_lab, example / "evaluate.py").rename(task / "evaluate.py")
    scores = shinka(own_lab, example, ["snoop", "one"], task=task)
    assert WORST == scores["snoop"] < scores["initial"] < scores["one"] < 0


def test_openevolve_searches_with_one_argument_changed(own_lab, example):
    jailed = shim(own_lab, example / "evaluator.py")
    unwrapped = traced(openevolve(own_lab, example, UNWRAPPED, "evaluator.py"))
    compare(own_lab, traced(openevolve(own_lab, example, PROPOSALS, jailed)), unwrapped)


def test_openevolve_goes_on_after_a_failure_that_lacks_a_feature_dimension(own_lab, example):
    source = """from scoring import score
evaluate = lambda path: {"combined_score": score(path), "size": 1.0}
"""
    jailed = shim(own_lab, own_lab.write("example/features.py", source))
    out = openevolve(
        own_lab, example, ["one", "crash", "five"], jailed, feature_dimensions=["size"]
    )
    assert "# proposal five" in (out / "best/best_program.py").read_text()
    [log] = out.glob("logs/*.log")
    assert "Feature dimension 'size'" in log.read_text()


HELPED = """
import argparse
from shinka.core import run_shinka_eval

parser = argparse.ArgumentParser()
for flag in ("--program_path", "--results_dir", "--workers"):
    parser.add_argument(flag)
given = parser.parse_args()
run_shinka_eval(
    given.program_path,
    given.results_dir,
    "pack",
    num_runs=4,
    run_workers=int(given.workers),
    validate_fn=lambda result: (isinstance(result, tuple) and result[0].shape == (5, 2), None),
    aggregate_metrics_fn=lambda results: {
        "combined_score": float(sum(centres.sum() * radius for centres, radius in results)),
        "extra_data": results,
    },
)
"""
PACK = """
import numpy as np

def pack(seed):
    return np.random.default_rng(seed).random((5, 2), "float32"), np.float64(0.1)
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_shinkas_helper_runs_behind_the_shim_for_other_job_kinds(own_lab, workers, monkeypatch):
    from shinka.launch import JobScheduler, LocalJobConfig

    lab = own_lab
    monkeypatch.chdir(lab.path)
    for name, value in lab.environment.items():
        monkeypatch.setenv(name, value)
    evaluator, program = lab.write("task/evaluate.py", HELPED), lab.write("gen_1/main.py", PACK)

    def run(path, out):
        config = LocalJobConfig(
            eval_program_path=str(path),
            activate_script=str(TOOLS / "activate"),
            extra_cmd_args={"workers": workers},
        )
        results, _ = JobScheduler("local", config).run(str(program), str(lab.path / out))
        assert results["correct"]["correct"], results
        assert (lab.path / out / "extra.pkl").exists()
        return results["metrics"]["combined_score"]

    assert run(shim(lab, evaluator), "wrapped") == run(evaluator, "unwrapped") > 0
    assert len(lab("audit", "list", "--json").records) == 1


def evaluate(path, code):
    """The metrics and artifacts that OpenEvolve gets of one program."""
    from openevolve.config import EvaluatorConfig
    from openevolve.evaluator import Evaluator

    tool = Evaluator(EvaluatorConfig(), str(path))
    return asyncio.run(tool.evaluate_program(code, "id")), tool.get_pending_artifacts("id")


def test_openevolves_artifacts_pass_through(own_lab, example, monkeypatch):
    source = """from openevolve.evaluation_result import EvaluationResult
from scoring import score
def evaluate(path):
    return EvaluationResult({"combined_score": score(path)}, {"a": "text", "b": b"\\xff"})
"""
    monkeypatch.setenv("PARLATORY_STORE", str(own_lab.store))
    evaluator = own_lab.write("example/artifacts.py", source)
    jailed, initial = shim(own_lab, evaluator), (example / "initial.py").read_text()
    metrics, artifacts = evaluate(jailed, initial)
    assert (metrics, artifacts) == evaluate(evaluator, initial) and artifacts["b"] == b"\xff"
    metrics, artifacts = evaluate(jailed, "\ndef predict(:")
    assert metrics == {"combined_score": WORST} and "SyntaxError at line 2" in artifacts["failure"]


def test_openevolve_takes_its_own_mean_over_stages(own_lab, example, monkeypatch):
    from openevolve.utils.metrics_utils import get_fitness_score

    source = """from scoring import score
evaluate_stage1 = lambda path: {"runs": 1.0}
evaluate = evaluate_stage2 = lambda path: {"fit": 9 * score(path), "size": 1000.0}
"""
    monkeypatch.setenv("PARLATORY_STORE", str(own_lab.store))
    evaluator = own_lab.write("example/stages.py", source)
    jailed, initial = shim(own_lab, evaluator), (example / "initial.py").read_text()
    valid, _ = evaluate(jailed, initial)
    assert valid == evaluate(evaluator, initial)[0] and list(valid) == ["runs", "fit", "size"]
    failed, _ = evaluate(jailed, "import os; os.abort()")
    assert WORST == get_fitness_score(failed, ["size"]) < get_fitness_score(valid, ["size"]) < 0
