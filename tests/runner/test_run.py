"""`parlatory run` as a user meets it: what it gives an evaluator, writes and refuses."""

import contextlib
import json
import os

import jsonschema
import pytest

from support.lab import ROOT, wait_for


def surroundings(candidate):
    import os
    import sys

    candidate.reset()
    candidate.files["qualification.json"] = (
        {"schema_version": 1, "feasible": True}
        if "AGENTIC_TASK_QUALIFICATION" in os.environ
        else None
    )
    return {"argv": sys.argv, "cwd": os.getcwd(), "stdin": sys.stdin.read(), **os.environ}


def test_the_evaluator_is_started_as_upstream_starts_it(lab):
    expected = {
        "argv": "/task/evaluate.py --program_path /broker-code/candidate_proxy.py".split()
        + ["--results_dir", "/results"],
        "cwd": "/workspace",
        "stdin": "",
        "AGENTIC_CANDIDATE_SOCKET": "/broker/candidate.sock",
        "AGENTIC_CANDIDATE_RPC_TIMEOUT": "150",
        "TASK_EVALUATION_PLANE": "search",
        "TASK_SOURCE_DIR": "/task",
        "HOME": "/tmp",
        "XDG_CACHE_HOME": "/tmp/.cache",
        "USER": "agent",
        "LOGNAME": "agent",
    }
    seen = lab.run(surroundings, wall_clock_seconds=150).value
    assert {name: seen[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "mode", "variables"),
    [
        ([], "production", []),
        (["--smoke"], "smoke", ["AGENTIC_TASK_DRAFT_SMOKE"]),
        (["--qualify"], "qualification", ["AGENTIC_TASK_QUALIFICATION"]),
    ],
)
def test_each_mode_has_its_variable(own_lab, flags, mode, variables):
    ran = own_lab("run", own_lab.task(surroundings), *flags, "--json")
    assert [name for name in ran.value if name.startswith("AGENTIC_TASK")] == variables
    assert ran.record["mode"] == mode


def test_records_fit_the_published_schema(lab):
    schema = json.loads((ROOT / "docs/schemas/run.schema.json").read_text())
    completed, failed = lab.run(), lab.run(prelude="raise SystemExit")
    for ran in (completed, failed):
        jsonschema.validate(ran.record, schema)
        assert json.loads((ran.directory / "run.json").read_text()) == ran.record
        names = sorted(path.name for path in ran.directory.iterdir())
        assert names == ["candidate.log", "evaluator.log", "results", "run.json"]
    assert failed.faults and completed.record["run_id"] != failed.record["run_id"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**completed.record, "extra": 1}, schema)


def test_each_digest_follows_what_it_covers(own_lab):
    task, program = own_lab.task(), own_lab.program()
    digests = own_lab("run", task, program, "--json").record["digests"]

    def changed(*flags):
        now = own_lab("run", task, program, "--json", *flags).record["digests"]
        names = {name for name in now if now[name] != digests[name]}
        digests.update(now)
        return names

    assert changed() == set()
    program.write_text(program.read_text() + "# edited\n")
    assert changed() == {"program"}
    (task / "helper.py").write_text("")
    assert changed() == {"evaluator"}
    (task / "evaluate_final.py").write_text("# edited\n")
    assert changed() == {"task"}
    assert changed("--policy", own_lab.policy("candidate.processes = 99")) == {"policy"}


@contextlib.contextmanager
def paused(lab, task, *programs):
    """Holds a batch between the two episodes of its first run."""
    flags, out = lab.write("flags/made", "").parent, lab.path / "out"
    policy = lab.policy(f'evaluator = {{ mounts = ["{flags}"], environment.GO = "{flags}/go" }}')
    options = ["--policy", policy, "--out", out, "--json", "--jobs", 1]
    supervisor = lab.start("run", task, *programs, *options)
    wait_for(lambda: any(log.read_text() for log in out.rglob("evaluator.log")), "the pause")
    yield supervisor
    (flags / "go").touch()


def pausing(candidate):
    import os
    import time

    first = candidate.reset()
    print("waiting")
    while not os.path.exists(os.environ["GO"]):
        time.sleep(0.01)
    return [first["seed"], candidate.reset()["seed"]]


def test_what_runs_is_the_snapshot(own_lab):
    task, program = own_lab.task(pausing, episodes=2), own_lab.program()
    with paused(own_lab, task, program) as supervisor:
        second = own_lab("run", task, program, "--out", "out")
        assert second.status == 2 and "in use by another run" in second.stderr
        program.write_text("raise SystemExit")
    assert own_lab.finish(supervisor).value == [0, 1]


@pytest.mark.each_user
def test_an_earlier_snapshot_never_runs_in_place_of_the_program(lab):
    def handle(request):
        import os

        return os.access("/program/tool", os.X_OK)

    task, tool = lab.task(), lab.write("mine/tool", "")
    lab.write("mine/src/program.py", lab.program(handle).read_text())
    assert lab("run", task, "mine", "--json").value is False
    tool.chmod(0o755)
    [stored] = lab.store.glob("programs/*/src/program.py")
    stored.write_text("")
    assert lab("run", task, "mine", "--json").value is True


@pytest.mark.parametrize("name", ["script.py", "resources/search/new.txt"])
def test_a_task_that_changes_under_a_batch_gives_no_score(own_lab, name):
    task, program = own_lab.task(pausing, episodes=2), own_lab.program()
    with paused(own_lab, task, program, program) as supervisor, open(task / name, "a") as file:
        print("# edited", file=file, flush=True)
    ran = own_lab.finish(supervisor)
    assert (ran.verdict, ran.record["metrics"]) == ((4, "failed", "host"), None)
    assert f"{name} changed" in ran.record["reason"]


def test_output_may_go_to_a_file_in_the_task(own_lab):
    task, program = own_lab.task(), own_lab.program()
    with open(task / "log.txt", "w") as log:
        assert own_lab.finish(own_lab.start("run", task, program, program, stdout=log)).status == 0


def test_a_safe_path_is_no_obstacle(own_lab):
    assert own_lab.run(policy='candidate.environment.PYTHONSAFEPATH = "1"').value == {"op": "call"}


def test_search_works_without_the_final_plane(own_lab):
    task = own_lab.task()
    for path in ["evaluate_final.py", "resources/final/answers.txt"]:
        (task / path).unlink()
    (task / "resources/final").rmdir()
    assert own_lab("run", task).status == 0


@pytest.mark.each_user
def test_private_files_and_odd_names_work(lab):
    task = lab.task().rename(lab.path / "a task, é $HOME")
    program = lab.program().rename(lab.path / "my program.py")
    for path in [program, task, *task.rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)
    umask = {"preexec_fn": lambda: os.umask(0o077)}
    ran = lab.finish(lab.start("run", f"{task.name}/", program.name, "--json", **umask))
    assert (ran.value, ran.record["program"]) == ({"op": "call"}, "my program.py")


def test_programs_with_one_name_get_a_directory_each(own_lab):
    text = own_lab.program().read_text()
    programs = [own_lab.write(name, text) for name in ["a/p.py", "b/p.py", "a/p.py"]]
    programs = [path.relative_to(own_lab.path) for path in programs]
    records = own_lab("run", own_lab.task(), *programs, "--out", "out", "--json").records
    assert sorted(os.path.basename(run["directory"]) for run in records) == ["a-p", "a-p-2", "b-p"]


def test_out_replaces_an_earlier_run_and_nothing_else(own_lab):
    task, notes = own_lab.task(), own_lab.write("out/notes.txt", "mine")
    for _ in range(2):
        ran = own_lab("run", task, "--out", "out", "--json")
        assert json.loads((own_lab.path / "out/run.json").read_text()) == ran.record
    mine = own_lab.write("other/results/table.csv", "mine")
    refused = own_lab("run", task, "--out", "other")
    assert refused.status == 2 and "other/results: is in the way" in refused.stderr
    assert own_lab("run", task, "--out", task / "resources/search").status == 2
    assert own_lab("run", task).status == 0
    assert notes.read_text() == mine.read_text() == "mine"


def test_a_broken_contract_gets_every_error_with_its_path(lab):
    def edit(contract):
        contract["compute"]["search"]["cpu_cores"] = 0
        contract["protocol"]["search_seeds"] = [1, 1]
        contract["metrcs"] = contract.pop("metrics")

    ran = lab("run", lab.task(edit=edit))
    assert (ran.status, ran.stdout) == (2, "")
    for place in ["compute.search.cpu_cores", "protocol.search_seeds", "metrcs"]:
        assert any(
            "task_contract.json" in line and place in line for line in ran.stderr.splitlines()
        )


def test_a_bad_program_is_refused_and_the_rest_still_run(own_lab):
    task = own_lab.task()
    own_lab.write("src/program.py", "")
    own_lab.write("holds/src/program.py", "")
    bad = {".": "contains the task", "holds": "contains the store", "nothing.py": "does not exist"}
    bad[own_lab.write("notes.txt", "").name] = "is not a program"
    options = ["--store", "holds/store", "--json", "--jobs", 1]
    ran = own_lab("run", task, *bad, own_lab.program(), *options)
    assert ran.verdict == (2, "completed", None)
    for line, (name, problem) in zip(ran.stderr.splitlines()[-5:-1], bad.items(), strict=True):
        assert line.startswith(f"error: {name}: {problem}")


def test_a_bad_policy_is_refused_before_anything_runs(own_lab):
    ran = own_lab.run(policy="candidate.memory_mb = 64")
    assert ran.status == 2 and "did you mean candidate.memory_mib?" in ran.stderr
    assert not own_lab.store.exists()


@pytest.mark.each_user
def test_a_public_artifact_bundle_is_the_evaluators_alone(lab):
    def script(candidate):
        import os

        with open(os.environ["AGENTIC_PUBLIC_ASSETS_DIR"] + "/weights/w.txt") as file:
            return [file.read(), os.listdir("/public-artifacts"), candidate.reset()]

    def handle(request):
        import os

        return os.path.exists("/public-artifacts")

    def run():
        def edit(contract):
            contract["resources"]["public_artifact_bundle"] = "weights"

        return lab.run(script, handle, edit=edit)

    file = lab.write("assets/weights/w.txt", "public")
    lab.write("assets/other/x.txt", "")
    (lab.path / "assets").chmod(0o755)
    assert "set AGENTIC_PUBLIC_ASSETS_DIR" in run().stderr
    lab.environment["AGENTIC_PUBLIC_ASSETS_DIR"] = str(lab.path / "assets")
    assert "is writable" in run().stderr
    file.chmod(0o444)
    file.parent.chmod(0o555)
    assert run().value == ["public", ["weights"], False]


def test_the_table_for_people(own_lab):
    programs = [own_lab.program(), own_lab.program(prelude="raise ValueError('one\\ntwo')")]
    ran = own_lab("run", own_lab.task(), *programs, "--jobs", 1)
    heading, good, bad, *why = ran.stdout.splitlines()
    assert heading.split() == ["program", "score", "correct", "outcome", "calls", "faults", "run"]
    assert good.split()[1:-1] == ["1.000000", "yes", "completed", "2", "0"]
    assert bad.split()[1:-1] == ["-", "-", "failed", "1", "1"]
    assert "blame candidate" in why[0] and why[1].endswith("ValueError: one")
