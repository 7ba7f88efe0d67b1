"""Everyday evaluators, each of which once got a wrong score. They are in `fixtures/wrap`."""

import shutil

import pytest

from support.lab import ROOT, need
from support.wrapping import WORST, wrap_files


def case(lab, name, *flags, program="program.py"):
    shutil.copytree(ROOT / "tests/fixtures/wrap" / name, lab.path / name, dirs_exist_ok=True)
    return wrap_files(lab, f"{name}/evaluator.py", f"{name}/{program}", "--follow", *flags)


@pytest.mark.parametrize(
    "name, program, right",
    [
        ("source-check", "program.py", 0),
        ("evaluator-pool", "program.py", 93.51537730411177),
        ("in-place", "program.py", 1),
        ("standard-values", "program.py", 1),
        pytest.param("dataframe-result", "program.py", 1, marks=pytest.mark.slow),
        pytest.param("dataframe-argument", "program.py", 42, marks=pytest.mark.slow),
        ("foreign-scalar", "program_decimal.py", 3),
        *(
            pytest.param("stdin-judge", f"{name}.py", 1, marks=pytest.mark.slow)
            for name in ("open0", "osread", "at_exit", "thread", "state")
        ),
        ("stdin-judge", "plain.py", 1),
        pytest.param("stdin-judge", "tle_one.py", 0.75, marks=pytest.mark.slow),
        ("patched-stdin", "program.py", 1),
        ("callback", "program.py", 0),
        ("prelude", "program.py", 42),
        ("file-handed-back", "program.py", 42),
        ("evaluator-writes", "program.py", 42),
        ("loopback", "program.py", 42),
    ],
)
def test_a_case_gets_its_native_score(own_lab, name, program, right):
    ran = case(own_lab, name, program=program)
    assert (ran.status, ran.correct, ran.score) == (0, True, right), ran.stdout + ran.stderr
    assert not list(own_lab.path.glob("**/scores.log"))


def test_a_scalar_of_jax_is_a_number(own_lab):
    need("jax", __import__("importlib.util").util.find_spec("jax"))
    assert case(own_lab, "foreign-scalar").score == 3


def test_a_seeded_evaluator_gives_the_same_score_in_every_run(own_lab):
    first, second = (case(own_lab, "evaluator-seeds").score for _ in range(2))
    # This is what the evaluator's own seed gives.
    assert 0 < first == second != 0.8444218515250481 + 0.5488135039273248


def test_infinity_needs_its_flag(own_lab):
    ran = case(own_lab, "infinity")
    assert ran.score == WORST and "--allow-non-finite" in ran.feedback
    assert case(own_lab, "infinity", "--allow-non-finite").score == 1


def test_a_sibling_module_needs_its_flag(own_lab):
    ran = case(own_lab, "sibling-module", "--json")
    assert "--share sibling-module/rules.py" in ran.feedback and ran.record["blame"] == "evaluator"
    assert case(own_lab, "sibling-module", "--share", "sibling-module/rules.py").score == 3


def test_a_variable_and_its_file_need_their_flags(own_lab):
    lab, files = own_lab, ["missing-variable/evaluator.py", "missing-variable/program.py"]
    assert "--env ANSWER_FILE=VALUE" in case(lab, "missing-variable").feedback
    answer = lab.environment["ANSWER_FILE"] = str(lab.write("elsewhere/answer.txt", "42"))
    checked = lab("wrap", files[0], "--program_path", files[1], "--check")
    assert checked.status == 1 and "add --env ANSWER_FILE" in checked.stdout
    assert f"--mount {answer}" in case(lab, "missing-variable", "--env", "ANSWER_FILE").feedback
    flags = ["--env", "ANSWER_FILE", "--mount", "elsewhere/answer.txt"]
    assert case(lab, "missing-variable", *flags).score == 1
    checked = lab("wrap", files[0], "--program_path", files[1], "--check", *flags)
    assert checked.status == 0 and "the same" in checked.stdout and "one jail" in checked.stderr


@pytest.mark.slow
def test_another_language_needs_one_jail_and_everything_says_so(own_lab):
    lab = own_lab
    need("cpp", shutil.which("g++"))
    ran = case(lab, "other-language", program="program.cpp")
    assert ran.status == 2 and "--one-jail" in ran.stderr
    ran = case(lab, "other-language", "--one-jail", program="program.cpp")
    assert ran.score == 1 and "not protected" in ran.stdout
    assert lab("audit", "show", "last", "--json").record["separated"] is False
    assert "not protected" in lab("audit", "show", "last").stdout
    assert "one jail" in lab("audit", "list").stdout and lab("audit", "verify").status == 0
