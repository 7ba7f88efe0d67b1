"""Ways of comparing output: by name, by a package's validator, and by testlib's conventions."""

import json

import pytest

from support.grading import DOUBLE, DOUBLER, grade, verdicts
from support.lab import ROOT
from support.toolchains import need_toolchains

NAMES = ["exact", "lines", "livecodebench", "apps", "codecontests", "kattis"]


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "candidate-runtime/evaluator")
    return __import__("grade_compare")


@pytest.mark.parametrize(
    ("got", "wanted", "accepted_by"),
    [
        ("1 2\n\n", "1 2", NAMES),
        (" 1 2 \r\n3", "1 2\n3\n", NAMES[1:]),
        ("1.0  2", "1 2", NAMES[2:5]),
        ("1\n2", "1 2", NAMES[3:]),
        ("YES", "yes", NAMES[4:]),
        ("0.333333", "0.3333333", ["apps", "codecontests"]),
        # The holes of the graders that these are named for.
        ("1\n", "1\n2\n", []),
        ("", "1", []),
        ("2 1", "1 2", []),
        ("1000000001", "1000000000", []),
        ("nan", "1.5", []),
        ("1_0", "10", []),
        ("1e999", "2e999", []),
    ],
)
def test_each_comparison_accepts_what_it_should(compare, got, wanted, accepted_by):
    assert [it for it in NAMES if compare.output(it)(got.encode(), wanted.encode())] == accepted_by


def test_the_default_validators_flags(compare):
    def same(flags, got, wanted):
        return compare.output("kattis", flags.split())(got, wanted)

    assert same("float_tolerance 1e-3", b"1000.9", b"1000")
    assert not same("float_absolute_tolerance 1e-3", b"1000.9", b"1000")
    assert not same("float_tolerance 1", b"nan", b"1")
    assert not same("case_sensitive", b"A", b"a")
    assert not same("space_change_sensitive", b"a  b\n", b"a b\n")


def package(lab, settings, **files):
    cases = {"data/secret/1.in": "1\n", "data/secret/1.ans": "2\n"}
    cases |= {"data/secret/2.in": "21\n", "data/secret/2.ans": "42\n"}
    for name, text in {"problem.yaml": settings, **cases, **files}.items():
        lab.write(f"package/{name}", text)
    return lab.path / "package"


def submit(lab, path, *codes):
    files = [lab.write(f"{number}.py", code) for number, code in enumerate(codes)]
    return lab("grade", path, *files, "--json")


def test_a_custom_validator_decides_and_its_own_failure_is_an_error(lab):
    validator = """
import sys
got, wanted = int(input()), int(open(sys.argv[2]).read())
open(sys.argv[3] + "judgemessage.txt", "w").write("too far")
sys.exit(0 if got < 0 else 42 if abs(got - wanted) <= int(sys.argv[4]) else 43)
"""
    settings = "validation: custom\nvalidator_flags: 1\nlimits:\n  time_limit: 2"
    path = package(lab, settings, **{"output_validators/near/near.py": validator})
    done = submit(lab, path, "print(2 * int(input()) + 1)", "print(2)", "print(-1)")
    assert [(it["verdict"], it["score"]) for it in done.records] == [
        ("accepted", 1),
        ("wrong_answer", 0.5),
        (None, None),
    ]
    assert done.records[1]["failure"]["detail"] == "too far"
    assert done.status == 2 and "its checker ended with status 0" in done.stderr


def test_an_interactive_validator_is_heard_in_problemtools_order(lab):
    validator = """
import sys
print(open(sys.argv[1]).read(), end="", flush=True)
sys.exit(42 if sys.stdin.readline() == open(sys.argv[2]).read() else 43)
"""
    settings = "problem_format_version: 2025-09\ntype: interactive\nlimits: {time_limit: 0.5}"
    path = package(lab, settings, **{"output_validator/talk.py": validator})
    codes = {
        DOUBLER: "accepted",
        "print(0, flush=True)\nwhile True: pass": "wrong_answer",
        DOUBLER + "exit(1)": "runtime_error",
        "exit(1)": "runtime_error",
        "input(); input()": "time_limit",
    }
    assert verdicts(submit(lab, path, *codes)) == list(codes.values())


def test_groups_of_the_newer_format_are_scored_by_their_maximum(lab):
    files = {}
    for group, (number, settings) in {
        "a": (1, "max_score: 30"),
        "b": (5, "max_score: 20"),
        "c": (1, "max_score: 50\nrequire_pass: secret/b"),
    }.items():
        files[f"data/secret/{group}/test_group.yaml"] = settings
        files |= {
            f"data/secret/{group}/1.in": f"{number}",
            f"data/secret/{group}/1.ans": f"{2 * number}",
        }
    path = package(lab, "problem_format_version: 2025-09\ntype: scoring", **files)
    for loose in path.glob("data/secret/*.*"):
        loose.unlink()
    assert "give --time-limit" in submit(lab, path, DOUBLER).stderr
    lab.write("package/submissions/accepted/right.py", DOUBLER)
    done = submit(lab, path, DOUBLER, "print(2)")
    assert [(it["points"], it["score"]) for it in done.records] == [(100, 1), (30, 0.3)]


def test_a_compiled_testlib_checker_judges_programs_in_any_language(lab):
    need_toolchains(lab, "c", "shell")
    lab.write("judge/testlib.h", "enum { _ok, _wa, _pe, _fail };\n")
    checker = lab.write(
        "judge/check.c",
        """#include <stdio.h>
        #include "testlib.h"
        int main(int count, char **names) {
            int got, wanted;
            if (fscanf(fopen(names[2], "r"), "%d", &got) != 1) return _pe;
            if (fscanf(fopen(names[3], "r"), "%d", &wanted) != 1) return _fail;
            return got == wanted || got == -wanted ? _ok : _wa;
        }""",
    )
    samples = [
        {"language": "bash", "completion": "```sh\nread n; echo $((-2 * n))\n```"},
        {"language": "c", "completion": "int main() { return 0; }"},
        {"language": "c", "completion": "int main( {"},
    ]
    done = grade(lab, DOUBLE, samples, "--checker", checker)
    assert verdicts(done) == ["accepted", "wrong_answer", "build_error"]
    assert lab("audit", "replay", done.records[1]["run_id"]).status == 0


def test_a_problem_brings_its_own_testlib_interactor_and_checker(lab):
    interactor = """
import sys
print(open(sys.argv[1]).read(), end="", flush=True)
open(sys.argv[2], "w").write(input())
"""
    checker = "import sys; sys.exit(int(open(sys.argv[2]).read()) != int(open(sys.argv[3]).read()))"
    problem = {"input_output": json.dumps(DOUBLE), "interactor": interactor, "checker": checker}
    done = grade(lab, problem, [DOUBLER, "print(2)"])
    assert [it["score"] for it in done.records] == [1, 0.5]
