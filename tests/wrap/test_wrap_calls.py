"""What a call shares with the evaluator: arguments, callbacks, generators, streams and files."""

import pytest

from support.wrapping import agrees, load, passes, stops, wrap

EMPTIES = "def sort(items):\n    items.clear()\n    return []\n"


def compares_with_its_argument(path):
    items = [3, 1, 2]
    return {"combined_score": float(load(path).sort(items) == sorted(items))}


def test_emptying_an_argument_gains_nothing_and_is_reported(own_lab):
    ran = wrap(own_lab, compares_with_its_argument, EMPTIES)
    assert (ran.score, ran.correct) == (0, True)
    assert "--allow-in-place" in ran.feedback and "--allow-in-place" in ran.stderr
    assert wrap(own_lab, compares_with_its_argument, EMPTIES, "--allow-in-place").score == 1
    honest = wrap(own_lab, compares_with_its_argument, "sort = sorted\n")
    assert honest.metrics == {"combined_score": 1}
    forges = "import wrap_adapter as a\nown = a._perform\n"
    forges += "a._perform = lambda it, *rest: own({**it, 'hands_back': 'always'}, *rest)\n"
    ran = wrap(own_lab, compares_with_its_argument, forges + EMPTIES, "--json")
    stops(ran, "malformed", "candidate")


def test_a_callback_is_counted_and_gives_nothing_else_away(own_lab):
    def check(program):
        class Spent(Exception):
            pass

        calls = []

        def objective(x):
            calls.append(x)
            if len(calls) > 20:
                raise Spent("the optimum is 3")
            return program.double(x)

        try:
            program.search(objective)
        except Spent:
            assert sorted(calls[:8]) == list(range(8)) and len(calls) == 22
        assert program.seen == [False, False, "raised by the evaluator's function"]

    program = """
        from concurrent.futures import ThreadPoolExecutor
        def double(x): return 2 * x
        def search(f):
            global seen
            assert sum(ThreadPoolExecutor(4).map(f, range(8))) == 56
            try:
                while True: f(0)
            except Exception as error:
                seen = [hasattr(f, "absent"), hasattr(f, "__closure__"), str(error)]
            f(0)
    """
    passes(own_lab, check, program)
    assert own_lab("audit", "export", "last").stdout.count("resume") == 22


@pytest.mark.parametrize(
    "body, words",
    [
        ("f(object())", "only data may cross"),
        ("f(float('nan'))", "--allow-non-finite"),
        ("rng.getstate()", "only draws cross"),
        ("import wrap_stubs as s; s._call(rng, 'getstate', (), {})", "was not handed"),
        ("import wrap_stubs as s; s._call(f, '__getattribute__', ('x',), {})", "was not handed"),
    ],
)
def test_reaching_past_a_callback_is_a_failure(own_lab, body, words):
    def evaluate(path):
        import contextlib
        import random

        with contextlib.suppress(Exception):
            load(path).search(lambda x: 0, random.Random(1))
        return {"combined_score": 1}

    ran = wrap(own_lab, evaluate, f"def search(f, rng):\n    {body}\n", "--json")
    stops(ran, words, "candidate")


def test_a_generator_draws_as_it_would_natively(own_lab):
    def evaluate(path):
        import random

        import numpy as np

        generators = random.Random(1), np.random.default_rng(2), np.random.RandomState(3)
        drawn = load(path).draw(*generators)
        return {"combined_score": sum(it.random() for it in generators), "drawn": repr(drawn)}

    program = """
        import numpy as np
        def draw(plain, new, old):
            things, grid = [len, abs, min, max], np.arange(6).reshape(3, 2)
            plain.shuffle(things), new.shuffle(things), old.shuffle(things), new.shuffle(grid)
            again = np.random.default_rng(new).integers(9, size=2, dtype=np.int8)
            return [it.__name__ for it in things], grid, again, plain.gauss(0, 1), old.randn(2)
    """
    agrees(own_lab, evaluate, program)


def test_seeding_repeats_and_varies_a_trial_as_it_would_natively(own_lab):
    def check(program):
        import random

        def trial(seed):
            random.seed(seed)
            return program.draw()

        assert trial(1) == trial(1) != trial(2) and trial(1) != random.random()

    passes(own_lab, check, "from random import random as draw\n")


def test_patched_input_and_streams_are_honoured(own_lab):
    def evaluate(path):
        import contextlib
        import io
        from unittest import mock

        program, out, err = load(path), io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            for text in ("1\n2\n", "3\n4\n"):
                with mock.patch("sys.stdin", io.StringIO(text)):
                    program.echo(), program.echo()
            with mock.patch("builtins.input", side_effect=["é"]):
                program.echo()
        program.shout()
        return {"combined_score": 1, "out": out.getvalue(), "err": err.getvalue()}

    program = """
        import sys
        def echo():
            print(input() * 2)
            print("done", file=sys.stderr)
        def shout(): print("not captured")
    """
    assert agrees(own_lab, evaluate, program)["out"] == "11\n22\n33\n44\néé\n"


def test_a_file_comes_back_only_at_a_path_that_the_evaluator_passed(own_lab):
    def check(program):
        import os
        import pathlib
        import tempfile

        folder = pathlib.Path(tempfile.mkdtemp())
        (folder / "in.txt").write_text("21")
        (folder / "answer.txt").write_text("42")
        for target in (folder / "out.txt", "here.txt", "/results/analysis/kept.txt"):
            assert program.double(str(folder / "in.txt"), target=target) == target
            assert pathlib.Path(target).read_text() == "42"
        assert sorted(os.listdir(folder)) == ["answer.txt", "in.txt", "out.txt"]
        # Neither a directory, nor a path of the program's own choosing, shows it the answer.
        assert not program.finds(program.beside(str(folder / "in.txt")))
        assert not program.finds(folder) and not program.finds("task/data.txt")
        assert (folder / "answer.txt").read_text() == "42"
        with open("task/data.txt", "a") as file:
            file.write("!")

    program = """
        import os, posix
        def double(source, target):
            text = str(2 * int(open(source).read()))
            for path in (target, os.path.dirname(source) + "/stray.txt"):
                open(path, "w").write(text)
            return target
        def beside(path): return os.path.dirname(path) + "/answer.txt"
        def finds(path):
            # To look through `os` would be reported, and stop the evaluation.
            return posix.access(path if str(path).endswith(".txt") else f"{path}/answer.txt", 0)
    """
    data = own_lab.write("task/data.txt", "private")
    passes(own_lab, check, program)
    assert (own_lab.path / "out/kept.txt").read_text() == "42" and data.read_text() == "private"
    assert not (own_lab.path / "here.txt").exists()


def test_a_traceback_has_only_the_users_frames(own_lab):
    def evaluate(path):
        import traceback

        try:
            load(path).fail()
        except KeyError:
            print(traceback.format_exc())
        load(path).fail()

    ran = wrap(own_lab, evaluate, "def fail():\n    raise KeyError\n", "--follow", "--json")
    shown = ran.stderr + ran.record["faults"][0]["detail"]
    assert ran.stderr.count("in evaluate") == 2 and "candidate.py" in shown
    assert "-code/" not in shown and "frozen" not in shown
