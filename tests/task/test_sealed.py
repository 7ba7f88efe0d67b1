"""Nothing of the final plane reaches search, and nothing of a smoke run reaches anyone."""

import pytest

from support.planes import program, sealed, task

MARKER = "f1nal-0nly-marker"
SCORE = 7654321
FILES = {"resources/final/answers.txt": MARKER}


def holders(*roots):
    files = [file for root in roots for file in root.rglob("*") if file.is_file()]
    return [file.name for file in files if MARKER.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("in_final", "verdict"),
    [
        ("pass", (0, "completed", None)),
        ("raise ValueError(request)", (1, "failed", "candidate")),
        ("return {'score': request['answers'], 'correct': True}", (1, "failed", "evaluator")),
    ],
)
def test_a_smoke_run_keeps_and_shows_only_its_outcome(lab, in_final, verdict):
    path, out = task(lab, files=FILES), lab.path / "out"
    telltale = program(lab, "telltale.py", 1, in_final=in_final)
    ran = lab("final", path, telltale, "--smoke", "--follow", "--out", out, "--json")
    record = ran.record
    assert ran.verdict == verdict and record["digests"]["results"] is None
    assert (record["metrics"], record["correct"], record["faults"]) == (None, None, [])
    assert (record["rpc_calls"], record["usage"]["candidate"]["output_bytes"]) == (0, 0)
    assert [file.name for file in out.rglob("*") if file.is_file() and file.stat().st_size] == [
        "run.json"
    ]

    shown = [ran, lab("final", path, telltale, "--smoke")]
    shown += [lab("audit", verb, record["run_id"]) for verb in ["show", "export"]]
    assert [it.status for it in shown[2:]] == [0, 0] and shown[-1].stdout == ""
    assert not any(MARKER in it.stdout + it.stderr for it in shown)
    assert lab("audit", "verify").status == 0
    assert holders(lab.store, out) == []

    # The attempt is still there, nothing is frozen, and a real run does keep the marker.
    ran = lab("final", path, path / "program_0", "--json")
    assert (ran.record["attempt"]["number"], ran.record["attempt"]["smoke_runs"]) == (1, 2)
    assert {"evaluator.log", "candidate.log"} < set(holders(lab.store))


def test_the_evaluators_error_is_shown_for_program_0_alone(own_lab):
    def script(candidate):
        candidate.proxy.handle({"op": "reset", "seed": 10**9})
        with open("/task/resources/final/answers.txt") as file:
            print(candidate.call(answers=file.read()))
        raise KeyError("a slip" + " in the evaluator")

    lab, path = own_lab, task(own_lab, script, FILES)
    ran = lab("final", path, "--smoke")
    assert ran.status == 1 and "a slip in the evaluator" in ran.stderr
    assert MARKER not in ran.stdout + ran.stderr
    assert "a slip" not in str(sealed(lab)) and holders(lab.store) == []

    impostor = program(lab, "program_0/src/program.py", 1).parents[1]
    ran = lab("final", path, impostor, "--smoke")
    assert ran.status == 1 and "a slip" not in ran.stdout + ran.stderr


def test_search_shows_nothing_of_an_attempt(lab):
    path = task(lab, files=FILES)
    chosen = program(lab, "a.py", f"{SCORE} if request['op'] == 'final' else 1")
    lab("run", path, chosen)
    commands = [["audit", "list"], ["audit", "show", "last"], ["audit", "export", "last"]]
    commands += [["rank", path], ["rank", path, "--csv"]]
    commands += [[*command, "--json"] for command in commands[:-1]]
    before = [lab(*command) for command in commands]
    assert all(ran.status == 0 and ran.stdout for ran in before)

    final = lab("final", path, chosen, "--out", path / "out", "--json").record
    assert [lab(*command) for command in commands] == before
    resumed = lab("run", path, chosen, "--resume", "--json").record
    assert resumed["metrics"] == {"combined_score": 1}
    assert lab("run", path, chosen, "--json").record["digests"] == resumed["digests"]
    assert set(holders(lab.store)) <= {"sealed.sqlite", "sealed.sqlite-wal"}

    assert lab("audit", "report", "--out", "store.html").status == 0
    page = (lab.path / "store.html").read_text()
    assert final["run_id"][:10] not in page and resumed["run_id"][:10] in page

    assert sealed(lab) == [final]
    assert MARKER in lab("audit", "export", final["run_id"][:10]).stdout
    assert str(SCORE) in lab("audit", "show", final["run_id"]).stdout
    assert str(SCORE) not in lab("audit", "show", final["run_id"][:2]).stdout


def test_nothing_sealed_is_written_where_a_candidate_would_read_it(own_lab):
    lab, path = own_lab, task(own_lab, files=FILES)
    chosen = program(lab, "chosen/src/program.py", 1).parents[1]
    (lab.path / "link").symlink_to(chosen / "src")
    assert lab("freeze", path, chosen).status == 0
    for out in [chosen, chosen / "new/final", "link/final", path / "program_0/final"]:
        ran = lab("final", path, "--out", out)
        assert ran.status == 2 and "among the files of the program" in ran.stderr

    run = lab("final", path, "--out", "beside", "--json").record
    assert run["attempt"]["number"] == 1
    for command in ["pack", "report"]:
        ran = lab("audit", command, run["run_id"], "--out", chosen / "kept")
        assert ran.status == 2 and "among the files of the program" in ran.stderr
        assert lab("audit", command, run["run_id"], "--out", command).status == 0
    assert sorted(file.name for file in chosen.rglob("*")) == ["program.py", "src"]
