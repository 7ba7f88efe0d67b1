"""`check`: each rule is broken in turn, and gets its own message."""

import shutil

import pytest

from support.authoring import contents, draft, replace
from support.lab import EXAMPLE, wait_for
from support.planes import edit_contract, sealed

MARKER = "f1nal-0nly-marker"
CONTRACT, PROGRAM = "task_contract.json", "program_0/src/program.py"
SEARCH, FINAL = "evaluate.py", "evaluate_final.py"
FAULT_CHECKS = ["candidate_raises", "candidate_crashes", "candidate_hangs"]

# Places in the template.
START = "    protocol = json.loads("
EPISODES = "    episodes = [play("
PREDICT = '{"op": "predict", '
CATCH = "except (RuntimeError, TimeoutError, ValueError) as"
FAILURE = "dict.fromkeys(WEIGHTS, WORST)"
CORRECT = '    correct = metrics["failure_rate"] == 0'


def write(name, text):
    return lambda task: (task / name).write_text(text)


def remove(name):
    return lambda task: (task / name).unlink()


def swap(name, old, new):
    return lambda task: replace(task / name, old, new)


def before(name, place, line):
    return swap(name, place, f"    {line}\n{place}")


def put(path, value):
    """Sets a value of the contract. `...` removes it."""

    def edit(node):
        *parents, last = path.split(".")
        for key in parents:
            node = node[key]
        node[last] = value
        if value is ...:
            del node[last]

    return lambda task: edit_contract(task, edit)


def both(*edits):
    return lambda task: [edit(task) for edit in edits]


def findings(ran, verdict):
    return [finding for finding in ran.records if finding["verdict"] == verdict]


def names(ran, verdict):
    return [finding["name"] for finding in findings(ran, verdict)]


def told(task, finding):
    file = finding["file"].removeprefix(f"{task}/")
    return f"{finding['name']} {file} {finding['place']} {finding['detail']}"


@pytest.mark.slow
def test_a_new_task_passes_and_nothing_is_spent(lab):
    task = draft(lab)
    files = contents(task)
    ran = lab("check", task, "--json")
    assert ran.status == 0, ran.stdout + ran.stderr
    on_files = "contract draft_limits pins support_files reserved_names capture baseline".split()
    on_each = ["smoke", "lint"]
    assert names(ran, "passed") == [
        *on_files,
        *[*on_each, "smoke_repeats", *FAULT_CHECKS, "production_entry"],
        *["held_out", *on_each, "production_entry"],
    ]
    *ceilings, note = findings(ran, "skipped")
    assert [it["name"] for it in ceilings] == ["call_ceiling"] * 2
    assert "does not prove that the task is feasible" in note["detail"]
    assert "--qualify" in note["detail"] and contents(task) == files

    runs = {run["run_id"]: run for run in lab("audit", "list", "--json").records}
    run_of = {it["name"]: runs[it["run_id"]] for it in ran.records if it["plane"] == "search"}
    kinds = [run_of[name]["faults"][0]["kind"] for name in FAULT_CHECKS]
    assert kinds == ["exception", "signal", "timeout"]
    assert run_of["smoke"]["limits"]["wall_clock_seconds"] == 120
    assert run_of["production_entry"]["rpc_calls"] == 1
    assert lab("audit", "verify").status == 0
    assert lab("rank", task, "--json").records == []

    attempt = lab("final", task, task / "program_0", "--json").record["attempt"]
    assert (attempt["number"], attempt["smoke_runs"]) == (1, 2)


@pytest.mark.parametrize("name", ["co2-forecast", "digits"])
@pytest.mark.slow
def test_the_examples_pass(own_lab, name):
    ran = own_lab("check", draft(own_lab, "--example", name))
    assert ran.status == 0 and ran.stdout.endswith("0 problem(s), 0 warning(s).\n"), ran.stdout


NUMPY = [{"name": "numpy", "version": "1.0"}]
MANY = [{"name": f"p{index}", "version": "1"} for index in range(257)]
PINS = "requirements.txt"
# An edit, and the starts and words of the one problem that it causes.
ON_FILES = [
    (put("method.class", ""), f"contract {CONTRACT} $.method.class", "non-empty"),
    (write("task.md", "New."), f"contract {CONTRACT} $.canonical_task.sha256", "parlatory sync"),
    (write("resources/final/b", ""), f"contract {CONTRACT} $.provenance", "does not declare"),
    (write("resources/search/.DS_Store", ""), "contract resources/search/.DS", "cannot declare"),
    (remove(FINAL), f"contract {FINAL}", "is missing"),
    (
        put("compute.final.max_candidate_rpc_calls", ...),
        f"draft_limits {CONTRACT} $.compute.final.max_candidate_rpc_calls",
        "left to its default",
    ),
    (
        put("protocol.baselines", [str(number) for number in range(65)]),
        f"draft_limits {CONTRACT} $.protocol.baselines",
        "has 65 items, and may have 64",
    ),
    (
        both(
            put("provenance.dependencies", MANY),
            write(PINS, "".join(f"{pin['name']}==1\n" for pin in MANY)),
        ),
        f"draft_limits {CONTRACT} $.provenance.dependencies",
        "has 257 items, and may have 256",
    ),
    (remove(PINS), f"pins {PINS}", "is missing"),
    *(
        (write(PINS, f"# pins\n{line}\n"), f"pins {PINS} line 2", "not an exact pin")
        for line in ["a", "a>=1", "a==1.*", "a==1 # b", "a==1; os_name=='posix'", "-r b.txt"]
    ),
    (write(PINS, "a==latest"), f"pins {PINS} line 1", "not an exact pin"),
    (write(PINS, "a-b==1\nA_B==2\n"), f"pins {PINS} line 2", "second version"),
    (write(PINS, "numpy==2.0"), f"pins {CONTRACT} $.provenance.dependencies", "lacks numpy==2.0"),
    (put("provenance.dependencies", NUMPY), f"pins {CONTRACT}", "has numpy more often"),
    (
        both(put("provenance.dependencies", NUMPY), write(PINS, "NumPy==2.0")),
        f"pins {CONTRACT}",
        "has numpy 1.0, but requirements.txt pins 2.0",
    ),
    (write("helper.py", ""), "support_files helper.py", "parlatory sync"),
    (write("resources/both.csv", ""), "support_files resources/both.csv", "parlatory sync"),
    (write("_helper.py", ""), "support_files _helper.py", "cannot declare"),
    (write(SEARCH, "\nx = EXCHANGE_DIR"), f"reserved_names {SEARCH} line 2, column 5", "in calls"),
    (write(PROGRAM, "'AGENTIC_CANDIDATE_EXCHANGE'"), f"reserved_names {PROGRAM}", "in calls"),
    (write(FINAL, "'AGENTIC_HARNESS_ROOT'"), f"reserved_names {FINAL}", "AGENTIC_HARNESS_ROOT"),
    (remove("capture.py"), "capture capture.py", "is missing"),
    (write("capture.py", "# class OutputCapture:"), "capture capture.py", "does not define"),
    (remove("program_0/program_spec.toml"), "baseline program_0/program_spec.toml", "is missing"),
    (remove(PROGRAM), "baseline program_0/program_spec.toml entrypoint.path", "does not exist"),
]


def without_runs(lab, task):
    """No Python is found, and so nothing runs."""
    lab.python = lab.path / "no-python"
    ran = lab("check", task, "--json")
    assert ran.status == 2
    return [told(task, it) for it in findings(ran, "failed") if it["name"] != "python"]


@pytest.mark.parametrize(("edit", "start", "words"), ON_FILES, ids=[row[1] for row in ON_FILES])
def test_each_rule_on_files(own_lab, edit, start, words):
    edit(task := draft(own_lab))
    [problem] = without_runs(own_lab, task)
    assert problem.startswith(start) and words in problem


@pytest.mark.parametrize(
    "edit",
    [
        put("protocol.baselines", [str(number) for number in range(64)]),
        put("protocol.search_reset_sequence", [1, 2, 3] * 30),
        write(SEARCH, "MY_EXCHANGE_DIR = EXCHANGE_DIRS"),
        write(PROGRAM, "'AGENTIC_HARNESS_ROOT'"),
        write("capture.py", "from io import (\n    StringIO as OutputCapture,\n)"),
        write("capture.py", "\ufeffimport io\r\nOutputCapture = io.StringIO\r\n"),
        write("README.md", ""),
    ],
)
def test_what_only_looks_like_a_violation(own_lab, edit):
    edit(task := draft(own_lab))
    assert without_runs(own_lab, task) == []


@pytest.mark.slow
def test_every_problem_is_reported_at_once(own_lab):
    lab, task = own_lab, draft(own_lab)
    put("compute.search.max_candidate_rpc_calls", ...)(task)
    both(write(PINS, "a"), write("helper.py", "EXCHANGE_DIR"), remove("capture.py"))(task)
    both(remove("program_0/program_spec.toml"), write(FINAL, "1 / 0"))(task)
    swap(SEARCH, PREDICT, PREDICT + '"labels": 1, ')(task)
    on_files = ["draft_limits", "pins", "support_files", "reserved_names", "capture", "baseline"]
    ran = lab("check", task, "--json")
    assert ran.status == 1
    assert names(ran, "failed") == [*on_files, "lint", "smoke", "production_entry"]

    put("method.class", "\x1b[2J")(task)
    put("schema_version", "\x1b[2J")(task)
    ran = lab("check", task)
    assert ran.status == 2 and ran.stdout.endswith("7 problem(s), 0 warning(s).\n")
    assert f"FAILED   pins: {task}/{PINS}: line 1: " in ran.stdout and "\x1b" not in ran.stdout


@pytest.mark.parametrize(
    "text", [b"", b"{", b"[]", b"\xff\xfe{\0", b"[" * 10**5 + b"]" * 10**5], ids=len
)
def test_a_contract_that_cannot_be_read(own_lab, text):
    (draft(own_lab) / CONTRACT).write_bytes(text)
    ran = own_lab("check", "task", "--json")
    assert ran.status == 2 and names(ran, "failed")[0] == "contract"


RANDOM = 'metrics["combined_score"] += random.SystemRandom().random() * {}'
READS_SEARCH = '(TASK / "resources/search/points.csv").read_text()'
# The plane, an edit, the checks that then fail, and words of the first.
ON_RUNS = [
    ("search", before(SEARCH, START, "assert not SMOKE, 'no'"), "smoke", "AssertionError: no"),
    ("search", before(SEARCH, EPISODES, "seeds = [1, 2]"), "smoke", "one more reset than the 1"),
    ("search", before(SEARCH, CORRECT, "del metrics['mean_skill']"), "smoke", "mean_skill"),
    (
        "search",
        both(
            put("protocol.search_smoke_reset_sequence", [1, 1]),
            before(SEARCH, EPISODES, "seeds = [1]"),
        ),
        "smoke",
        "made 1 of its 2 declared resets",
    ),
    (
        "search",
        before(SEARCH, START, "(Path.home() / 'cache').read_text()"),
        "smoke production_entry",
        "FileNotFoundError",
    ),
    ("search", before(SEARCH, CORRECT, RANDOM.format(0.01)), "smoke_repeats", "two smoke runs"),
    (
        "search",
        swap(SEARCH, PREDICT, PREDICT + '"a": str(TASK), '),
        "lint",
        "call 6, $.a task_path",
    ),
    ("search", put("compute.search.max_candidate_rpc_calls", 20), "call_ceiling", "needs 21"),
    ("search", before(SEARCH, START, "assert SMOKE, 'no'"), "production_entry", "first call"),
    ("search", write(PROGRAM, "import absent"), "production_entry", "No module named 'absent'"),
    ("search", put("resources.public_artifact_bundle", "a"), "runs", "AGENTIC_PUBLIC_ASSETS_DIR"),
    ("final", before(FINAL, START, READS_SEARCH), "smoke production_entry", "any search file"),
    ("final", before(FINAL, EPISODES, "seeds = [101, 102]"), "smoke", "final_smoke_reset_sequence"),
    ("final", swap(FINAL, PREDICT, PREDICT + '"answers": 1, '), "lint", "field_name"),
    ("final", put("compute.final.max_candidate_rpc_calls", 34), "call_ceiling", "needs more"),
    ("final", put("compute.final.max_candidate_rpc_calls", 6), "smoke", "final.max_candidate_rpc"),
    ("final", before(FINAL, START, "assert SMOKE"), "production_entry", "first reset"),
]


@pytest.mark.parametrize(
    ("plane", "edit", "failed", "words"), ON_RUNS, ids=[f"{row[0]}-{row[2]}" for row in ON_RUNS]
)
def test_each_rule_on_runs(own_lab, plane, edit, failed, words):
    # The jail's home is empty, whatever the caller's holds.
    own_lab.write("cache", "")
    edit(task := draft(own_lab))
    ran = own_lab("check", task, "--plane", plane, "--json")
    assert (ran.status, names(ran, "failed")) == (1, failed.split())
    first = findings(ran, "failed")[0]
    assert first["plane"] == plane and words in told(task, first)


@pytest.mark.slow
def test_a_smoke_run_that_takes_too_long(own_lab):
    lab, task = own_lab, draft(own_lab)
    before(SEARCH, START, "SMOKE and signal.pause()")(task)
    policy = lab.policy("wall_clock_seconds = 3")
    ran = lab("check", task, "--plane", "search", "--policy", policy, "--json")
    [finding] = findings(ran, "failed")
    assert finding["name"] == "smoke" and "finish within 120 s" in finding["detail"]


ON_WARNINGS = [
    (swap(SEARCH, CATCH, "except TimeoutError as"), FAULT_CHECKS[:2], "does not finish"),
    (swap(SEARCH, CATCH, "except RuntimeError as"), FAULT_CHECKS[2:], "does not finish"),
    (swap(SEARCH, FAILURE, "dict.fromkeys(WEIGHTS, 1)"), FAULT_CHECKS, "gives it 1, and program_0"),
    (swap(PROGRAM, "return fmean(", "return 1 / 0 + fmean("), ["smoke"], "ZeroDivisionError"),
    (before(SEARCH, EPISODES, "seeds = [*seeds, 1]"), ["smoke"], "declare the repeat"),
]


@pytest.mark.parametrize(("edit", "warned", "words"), ON_WARNINGS)
def test_each_warning(own_lab, edit, warned, words):
    edit(task := draft(own_lab))
    ran = own_lab("check", task, "--plane", "search", "--json")
    assert (ran.status, names(ran, "warning")) == (0, warned)
    assert all(words in finding["detail"] for finding in findings(ran, "warning"))


def test_a_smoke_run_that_a_fault_cut_short_does_not_confirm_the_ceiling(own_lab):
    task = draft(own_lab)
    put("compute.search.max_candidate_rpc_calls", 20)(task)
    swap(PROGRAM, "points.extend(", "points.absent(")(task)
    ran = own_lab("check", task, "--plane", "search", "--json")
    assert names(ran, "skipped") == ["call_ceiling", "feasibility"]


@pytest.mark.slow
def test_what_is_just_within_the_rules(own_lab):
    lab, task = own_lab, draft(own_lab)
    put("compute.search.max_candidate_rpc_calls", 21)(task)
    put("compute.final.max_candidate_rpc_calls", 35)(task)
    before(SEARCH, CORRECT, RANDOM.format(1e-11))(task)
    swap(SEARCH, CORRECT, "    correct = False")(task)
    swap(SEARCH, PREDICT, PREDICT + '"labels": 1, ')(task)
    # It insists on its own answer to a reset, and would wait longer than a smoke run may take.
    reset = 'handle({"op": "reset", "seed": seed})'
    swap(SEARCH, reset, f"assert {reset} == ['prêt\\n']")(task)
    swap(PROGRAM, '{"ok": True}', "['prêt\\n']")(task)
    swap(SEARCH, "CALL_SECONDS = 5", "CALL_SECONDS = 200")(task)
    void = lab.policy('on_fault = "void"')
    assert lab("run", task).status == 0
    ran = lab("check", task, "--allow", "labels", "--policy", void, "--json")
    assert (ran.status, names(ran, "warning"), names(ran, "skipped")) == (0, [], ["feasibility"])


def test_the_search_plane_alone_needs_no_final_file(own_lab):
    lab, task = own_lab, shutil.copytree(EXAMPLE, own_lab.path / "task")
    shutil.rmtree(task / "resources/final")
    (task / FINAL).unlink()
    assert lab("check", task).status == 2
    ran = lab("check", task, "--plane", "search", "--json")
    assert ran.status == 0 and {finding["plane"] for finding in ran.records} == {None, "search"}
    assert sealed(lab) == []


@pytest.mark.parametrize("ending", ["pass", "raise KeyError('a slip')"])
def test_nothing_of_the_final_plane_is_shown_or_kept(lab, ending):
    task = draft(lab)
    lab.write("task/resources/final/secret.txt", MARKER)
    read = 'secret = (TASK / "resources/final/secret.txt").read_text(); print(secret)'
    before(FINAL, '    handle({"op": "reset"', read)(task)
    swap(FINAL, '"seed": seed}', '"seed": seed, f"{secret}_labels": f"/data/{secret}"}')(task)
    before(FINAL, CORRECT, f"metrics['combined_score'] = 0.7654321; {ending}")(task)
    before(PROGRAM, '    if request["op"] == "predict"', "print(request)")(task)
    assert lab("sync", task).status == 0

    def holders():
        files = (file for file in lab.store.rglob("*") if file.is_file())
        return [file for file in files if MARKER.encode() in file.read_bytes()]

    for flag in ["--json", "--follow"]:
        ran = lab("check", task, "--plane", "final", flag)
        assert ran.status == 1 and "field_name" in ran.stdout and "host_path" in ran.stdout
        assert not any(secret in ran.stdout + ran.stderr for secret in [MARKER, "0.76543"])
        assert ("a slip" in ran.stderr) == ("slip" in ending) and "a slip" not in ran.stdout
    assert holders() == []
    assert [(it["rpc_calls"], it["metrics"], it["attempt"]) for it in sealed(lab)] == [
        (0, None, None)
    ] * 4

    # The same marker does reach the store from a real attempt.
    lab("final", task, task / "program_0")
    assert holders()


def test_a_signal_ends_it_without_a_verdict_on_the_task(own_lab):
    lab, task = own_lab, draft(own_lab)
    before(SEARCH, START, "SMOKE or (print('waiting'), signal.pause())")(task)
    process = lab.start("check", task, "--json")
    logs = "runs/*/evaluator.log"
    wait_for(lambda: any("waiting" in it.read_text() for it in lab.store.glob(logs)), "the entry")
    process.terminate()
    ran = lab.finish(process)
    assert ran.status == 1 and "production_entry" not in ran.stdout
