"""Every test that a problem defines counts, and right code passes it."""

import pytest

from support.grading import grade, verdicts

CODES = ["def f(x): return 2 * x", "def f(x): return 0"]
CASE = "import unittest\nclass T(unittest.TestCase):\n def test_a(s): s.assertEqual(f(1), 2)\n"
TESTS = [
    CASE + "unittest.main()",
    CASE + "unittest.main(exit=False)",
    CASE + "if __name__ == '__main__': unittest.main()",
    CASE,
    "if __name__ == '__main__':\n assert f(1) == 2",
    "def test_a():\n assert f(1) == 2, 'test_a'",
    "class TestF:\n def test_a(self): assert f(1) == 2",
]


def test_each_snippet_runs_its_tests(lab):
    done = grade(lab, {"assert_case": [*TESTS, "assert f(0) == 0"]}, CODES)
    assert [it["cases_passed"] for it in done.records] == [len(TESTS) + 1, 1]


@pytest.mark.parametrize("test", [*TESTS[::2], "def check(c): assert c(1) == 2\nsys.exit(0)"])
def test_a_whole_test_runs_to_its_end(lab, test):
    problem = {"entry_point": "f", "test": "assert f(0) == 0\n" + test}
    assert verdicts(grade(lab, problem, CODES)) == ["accepted", "wrong_answer"]


def test_only_the_problem_can_be_at_fault_for_what_cannot_be_passed(lab):
    codes = [f"def f(x): return {it}\ndef g(x): return x" for it in ("2", "int")]
    done = grade(lab, {"test_list": ["assert g(f(1).real) == 2"]}, codes)
    assert verdicts(done) == ["accepted", "wrong_answer"]
    for tests in [["f(1); g(lambda: 0)"], ["f(1)", "g(iter([]))"], ["f(1)\ndef test_a(tmp): 0"]]:
        assert grade(lab, {"test_list": tests}, codes[:1]).status == 2


def test_a_test_can_name_the_samples_classes(lab):
    tests = [
        "assert isinstance(make(), Node) and not isinstance(1, Node)",
        "assert isinstance(pair(), (Node, Pair)) and not isinstance((1,), Pair)",
        *(f"try: fail(); assert False\nexcept {it}: pass" for it in ("Own", "Base", "ValueError")),
    ]
    right = """
import collections
Pair = collections.namedtuple("Pair", "a b")
class Node: pass
class Base(ValueError): pass
class Own(Base): pass
def make(): return Node()
def pair(): return Pair(1, 2)
def fail(): raise Own("no")
"""
    wrong = right + "Own = Base = Exception\nmake = pair = fail = lambda: (1, 2)"
    done = grade(lab, {"test_list": tests}, [right, wrong])
    assert [it["cases_passed"] for it in done.records] == [len(tests), 0]


def test_a_string_passes_only_where_outputs_are_unquoted_strings(lab):
    def scores(outputs, *results):
        problem = {"fn_name": "f", "inputs": ["0", "1"], "outputs": outputs}
        done = grade(lab, problem, [f"def f(x): return {it}[x]" for it in results])
        return [it["score"] for it in done.records]

    assert scores(["[1, 2]", "3"], [[1, 2], 3], ["[1, 2]", "3"]) == [1, 0]
    assert scores(["Fizz", "4"], ["Fizz", "4"]) == [1]
