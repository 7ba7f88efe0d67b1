"""An evaluator gets the program's real text, which never runs in the evaluator's jail."""

import pytest

from support.wrapping import agrees, load, stops, wrap

WHERE = "import socket\ndef where():\n    return socket.gethostname()\n"
START = """
import ast, doctest, inspect, os, pickle, runpy, shutil, subprocess, sys, tempfile, timeit, types
def written(text):
    with open(name := os.path.join(tempfile.mkdtemp(), "edited.py"), "w") as file:
        file.write(text)
    return name
def python(*words, **options):
    return subprocess.check_output([sys.executable, *words], text=True, **options).strip()
def run(code):
    exec(code, space := {})
    return space["where"]()
def evaluate(path):
    text = open(path).read().replace("socket.gethostname", "(socket.gethostname)")
    script = text + "print(where())"
    try:
"""
END = """
    except Exception:
        found = [__import__("traceback").format_exc()]
    return {"combined_score": 1, "found": found}
"""


def test_each_way_to_read_it_gives_the_real_text(own_lab):
    def evaluate(path):
        import inspect
        import linecache
        import os
        import pathlib
        import subprocess
        import sys

        program = load(path)
        child = [sys.executable, "-I", "-c", "import sys; print(open(sys.argv[1]).read())", path]
        return {
            "combined_score": os.path.getsize(path),
            "child": subprocess.check_output(child, text=True, env={}),
            "pathlib": pathlib.Path(path).read_text(),
            "os": os.read(os.open(path, os.O_RDONLY), 999).decode(),
            "function": inspect.getsource(program.where),
            "module": inspect.getsource(program),
            "line": linecache.getline(path, 2),
            "loader": program.__loader__.get_source("program"),
        }

    assert agrees(own_lab, evaluate, WHERE)["pathlib"] == WHERE


def test_text_that_the_evaluator_runs_runs_in_the_programs_jail(own_lab):
    ways = """        found = [
            run(text),
            run(compile(ast.parse(text), "edited", "exec")),
            eval("__import__('socket').gethostname()"),
            load(written(text)).where(),
            load(shutil.copy(path, "/tmp/copy.py")).where(),
            runpy.run_path(written(text))["where"](),
            python(written(script)),
            python("-I", "-c", script, env={}),
        ]"""
    ran = wrap(own_lab, START + ways + END, WHERE, "--follow")
    assert ran.metrics.get("found") == ["candidate"] * 8, ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "way",
    [
        "os.system(f'{sys.executable} {written(script)}')",
        "subprocess.run(['sh', written(script)])",
        "python('-', input=script)",
        'python(written(script + \'\\nopen("/tmp/result", "w")\'))',
        "types.FunctionType(compile(script, 'x', 'exec'), {})()",
        "doctest.run_docstring_examples('>>> ' + script.splitlines()[0], {})",
        "timeit.timeit(open(path).read().split('\\n', 1)[0], open(path).read(), number=1)",
    ],
)
def test_what_cannot_be_moved_there_stops_the_run(own_lab, way):
    ran = wrap(own_lab, f"{START}        found = {way}{END}", WHERE + "print(where())\n", "--json")
    stops(ran, "--one-jail")


def test_a_command_that_would_get_the_stand_in_stops_the_run(own_lab):
    evaluator = """
        import subprocess, sys
        def evaluate(path):
            ran = subprocess.run(f"echo | {sys.executable} {path} > /dev/null", shell=True)
            if len(sys.argv) > 1:
                subprocess.run(f"grep socket {path}", shell=True)
            return {"combined_score": ran.returncode}
    """
    assert wrap(own_lab, evaluator, "raise SystemExit(7)").score == 7
    stops(wrap(own_lab, evaluator, WHERE, "--json", "grep"), "gives the program to grep")


def test_the_evaluators_own_code_and_a_librarys_stay_where_they_are(own_lab):
    def evaluate(path):
        import collections
        import dataclasses
        import socket
        import timeit

        before = eval("socket.gethostname()")
        open(path).read()
        point = dataclasses.make_dataclass("Point", ["x"])(1)
        assert collections.namedtuple("Pair", "a b")(1, 2).b == 2 and timeit.timeit(int, number=1)
        return {"combined_score": point.x, "where": [before, socket.gethostname()]}

    assert wrap(own_lab, evaluate, WHERE).metrics.get("where") == ["evaluator"] * 2


@pytest.mark.parametrize("space", ["globals()", "dict(globals())", "dict(locals())"])
def test_text_gets_a_namespace_made_for_it_and_none_of_the_evaluators_variables(own_lab, space):
    evaluator = f"""
        import math
        ANSWER = 42
        def evaluate(path):
            text, ANSWER = open(path).read(), 42
            exec(text, given := {{"math": math, "ANSWER": 9}})
            assert given["guess"]() == 3 and eval("guess() + 1", given) == 4
            exec("import math\\n" + text, space := {space})
            return {{"combined_score": space["guess"]()}}
    """
    ran = wrap(own_lab, evaluator, "def guess():\n    return math.sqrt(ANSWER)\n", "--json")
    stops(ran, "uses the evaluator's variable ANSWER")


def test_a_file_from_the_program_is_never_unpickled_or_imported_here(own_lab):
    def evaluate(path):
        import pickle

        program = load(path)
        program.write("/tmp/made.py", "/tmp/result.pkl")
        assert load("/tmp/made.py").where == "candidate"
        with open("/tmp/result.pkl", "rb") as file:
            return {"combined_score": pickle.load(file)}

    program = """
        import os, pickle
        class Call:
            def __reduce__(self): return os.getpid, ()
        def write(module, result):
            open(module, "w").write("import socket; where = socket.gethostname()")
            open(result, "wb").write(pickle.dumps(Call()))
    """
    stops(wrap(own_lab, evaluate, program, "--json"), "unpickles")
