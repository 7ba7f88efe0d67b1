"""`-v` and `RUST_LOG` show the supervisor's steps on standard error."""

from support import planes
from support.lab import one_call

STEPS = ["recorded", "started a candidate's jail", "relayed a call"]


def shown(ran):
    assert ran.verdict == (0, "completed", None)
    return [step for step in STEPS if step in ran.stderr]


def test_each_v_shows_more(own_lab):
    command = ["run", own_lab.task(one_call), own_lab.program(), "--json"]
    for count, flags in enumerate([[], ["-v"], ["-vv"], ["--verbose", "-vv"]]):
        assert shown(own_lab(*command, *flags)) == STEPS[:count]


def test_rust_log_picks_levels_and_crates(own_lab):
    command = ["run", own_lab.task(one_call), own_lab.program(), "--json"]
    for value, count in [("debug", 2), ("parlatory_store=trace", 0), ("parlatory=loud", 0)]:
        own_lab.environment["RUST_LOG"] = value
        ran = own_lab(*command)
        assert shown(ran) == STEPS[:count]
    assert "warning: RUST_LOG is ignored" in ran.stderr


def test_a_final_smoke_run_shows_no_episode_or_call(own_lab):
    task, program = planes.task(own_lab), planes.program(own_lab, "program.py", 1)
    assert shown(own_lab("run", task, program, "--smoke", "--json", "-vvv")) == STEPS
    assert shown(own_lab("final", task, program, "--smoke", "--json", "-vvv")) == STEPS[:1]
