"""`make soak`: many episodes of every kind of run, with mixed faults, watched from outside.

Each test takes a share of SOAK_EPISODES, half as root and half as an ordinary user. They run side
by side, so each has a busy host. The longest come first.
"""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import host, serving
from support.grading import ADD, lines, verdicts
from support.growth import flat
from support.lab import results, source
from support.toolchains import need_toolchains

pytestmark = pytest.mark.each_user

EPISODES = int(os.environ.get("SOAK_EPISODES", 100_000))
HOURS = 3 * 3600
POLICY = "candidate.memory_mib = 64"
# How often each kind of episode comes.
WEIGHTS = {
    "honest": 400,
    "exception": 150,
    "exited": 150,
    "signal": 150,
    "invalid_reply": 100,
    "timeout": 25,
    "out_of_memory": 24,
    "oversize_reply": 1,
}
# What a program can do that has no socket of its own.
OF_A_PROCESS = ["honest", "exited", "signal", "invalid_reply", "timeout", "out_of_memory"]


def act(kind):
    """Fails unless its scratch space is new, leaves a process behind, and then does as told."""
    import os
    import time

    os.close(os.open("/tmp/once", os.O_CREAT | os.O_EXCL))
    if os.fork() == 0:
        time.sleep(60)
    os.write(2, f"an episode of the kind {kind}\n".encode())
    match kind:
        case "honest":
            return "clean"
        case "exception":
            raise ValueError
        case "exited":
            os._exit(3)
        case "signal":
            os.abort()
        case "invalid_reply":
            os.write(3, b"garbage\n")
        case "out_of_memory":
            _held = b"x" * (128 << 20)
        case "oversize_reply":
            for _ in range(65):
                os.write(3, b" " * (1 << 20))
    time.sleep(60)


# Each answers calls, and can be executed with one request on its standard input.
PROGRAMS = {
    "python": source(act)
    + """
def handle(request):
    return act(request["kind"]) if request["op"] == "call" else None

if __name__ == "__main__":
    kind = input()
    print("garbage" if kind == "invalid_reply" else f'"{act(kind)}"')
""",
    "c": r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
char *volatile held;
int main(void) {
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (strstr(line, "reset")) { puts("null"); continue; }
        if (open("/tmp/once", O_CREAT | O_EXCL, 0600) < 0) return 9;
        if (!fork()) sleep(60);
        if (strstr(line, "honest")) puts("\"clean\"");
        else if (strstr(line, "invalid_reply")) puts("garbage");
        else if (strstr(line, "exited")) return 3;
        else if (strstr(line, "signal")) abort();
        else if (strstr(line, "timeout")) sleep(60);
        else { memset(held = malloc(128 << 20), 1, 128 << 20); sleep(60); }
    }
}
""",
    "shell": r"""
set -o noclobber
while read -r line; do
    [[ $line == *reset* ]] && echo null && continue
    : >/tmp/once || exit 9
    sleep 60 &
    case $line in
    *honest*) echo '"clean"' ;;
    *invalid_reply*) echo garbage ;;
    *exited*) exit 3 ;;
    *signal*) kill -ABRT $$ ;;
    *timeout*) wait ;;
    *) printf -v held %134217728s && wait ;;
    esac
done
""",
}
EXTENSIONS = {"python": "py", "c": "c", "shell": "sh"}


def draw(percent, kinds=WEIGHTS):
    """One user's plan, for so much of the whole."""
    count = max(1, round(EPISODES * percent / 200))
    return random.Random(percent).choices(list(kinds), [WEIGHTS[it] for it in kinds], k=count)


def program_in(lab, language):
    if language != "python":
        need_toolchains(lab, language)
    return lab.write(f"main.{EXTENSIONS[language]}", PROGRAMS[language])


def watched(lab, episodes, *arguments):
    supervisor = lab.start(*arguments, "--json", "--policy", lab.policy(POLICY))
    with flat(supervisor.pid, episodes):
        done = lab.finish(supervisor, HOURS)
    assert_nothing_is_amiss(lab, supervisor.pid)
    return done


def assert_nothing_is_amiss(lab, supervisor):
    assert not host.cgroups_of(supervisor) and not list((lab.store / "running").iterdir())
    verified = lab("audit", "verify")
    assert verified.status == 0, verified.stdout


def assert_same(got, expected):
    """pytest's own comparison of two long lists would take minutes."""
    wrong = [it for it in enumerate(zip(got, expected, strict=True)) if it[1][0] != it[1][1]]
    assert not wrong[:10]


def faults_of(plan):
    return [(episode, kind) for episode, kind in enumerate(plan) if kind != "honest"]


def calls(candidate):
    import json

    with open("/task/plan.json") as file:
        plan = json.load(file)
    answered = []
    for kind in plan:
        candidate.reset()
        # An honest call is timed too, since it is what a busy host would make late.
        limit = 0.05 if kind in ("timeout", "honest") else None
        answered.append(candidate.attempt(kind=kind, timeout_seconds=limit) == "clean")
    return answered


def task_of(lab, script, plan):
    return lab.task(script, len(plan), {"plan.json": json.dumps(plan)}, wall_clock_seconds=HOURS)


@pytest.mark.parametrize(("language", "percent"), [("python", 24), ("c", 14), ("shell", 6)])
def test_a_task_with_a_contract(lab, language, percent):
    plan = draw(percent, WEIGHTS if language == "python" else OF_A_PROCESS)
    ran = watched(lab, len(plan), "run", task_of(lab, calls, plan), program_in(lab, language))
    assert_same(ran.value, [kind == "honest" for kind in plan])
    assert_same(ran.faults, faults_of(plan))


def evaluate(candidate, data):
    import json

    right = 0
    for kind in json.loads((data / "plan.json").read_text()):
        try:
            with candidate.episode(timeout=0.25 if kind in ("timeout", "honest") else 60) as module:
                right += module.act(kind) == "clean" and kind == "honest"
        except candidate.Fault as fault:
            right += kind != "honest" and isinstance(fault, ValueError) == (kind == "exception")
    return right


def test_a_simple_task(lab):
    plan = draw(13)
    lab.write("task/evaluate.py", source(evaluate))
    lab.write("task/task.toml", f"wall_clock_seconds = {HOURS}")
    lab.write("task/resources/search/plan.json", json.dumps(plan))
    ran = watched(lab, len(plan), "run", "task", program_in(lab, "python"))
    assert ran.verdict == (0, "completed", None), ran.record["reason"]
    assert ran.record["metrics"]["combined_score"] == len(plan)
    assert_same(ran.faults, faults_of(plan))


def executions(candidate):
    import json

    with open("/task/plan.json") as file:
        plan = json.load(file)
    endings = []
    for kind in plan:
        limit = {"timeout": 0.05, "honest": 0.25}.get(kind, 60)
        done = candidate.proxy.execute(f"{kind}\n", timeout_seconds=limit)
        endings.append(f"{done.status} {done.returncode} {done.stdout}".strip())
    return endings


ENDINGS = {
    "honest": 'exited 0 "clean"',
    "invalid_reply": "exited 0 garbage",
    "exited": "exited 3",
    "signal": "signal -6",
    "timeout": "timeout -9",
    "out_of_memory": "out_of_memory -9",
}


@pytest.mark.parametrize(("language", "percent"), [("c", 18), ("python", 8), ("shell", 4)])
def test_executions(lab, language, percent):
    plan = draw(percent, OF_A_PROCESS)
    ran = watched(lab, len(plan), "run", task_of(lab, executions, plan), program_in(lab, language))
    assert_same(ran.value, [ENDINGS[kind] for kind in plan])


VERDICTS = {
    "honest": "accepted",
    "exception": "runtime_error",
    "exited": "runtime_error",
    "signal": "runtime_error",
    "invalid_reply": "wrong_answer",
    "timeout": "time_limit",
    "out_of_memory": "memory_limit",
}


def sample(number, kind):
    """A problem, code and its language: by turns a function, a script and a program in C."""
    if number % 3 == 0 or kind == "exception":
        value = "0" if kind == "invalid_reply" else f"a + b + (act({kind!r}) != 'clean')"
        problem = {**ADD, "test": f"def check(add): assert add({number}, 1) == {number + 1}"}
        return {**problem, "task_id": number}, f"{source(act)}def add(a, b): return {value}", None
    language = "python" if number % 3 == 1 else "c"
    problem = {"task_id": number, "inputs": [f"{kind}\n"], "outputs": ['"clean"']}
    return problem, PROGRAMS[language], language


def samples_of(lab, plan):
    need_toolchains(lab, "c")
    # Problems recur, as a trainer's do. Up to its limit, the cache of them would count as growth.
    return [sample(number % 6, kind) for number, kind in enumerate(plan)]


def test_grade(lab):
    plan = draw(5, VERDICTS)
    samples = samples_of(lab, plan)
    ids = {json.dumps(problem): None for problem, _, _ in samples}
    ids = {text: number for number, text in enumerate(ids)}
    problems = [{**json.loads(text), "task_id": number} for text, number in ids.items()]
    rows = [
        {"task_id": ids[json.dumps(problem)], "solution": code, "language": language}
        for problem, code, language in samples
    ]
    files = lines(lab, "problems.jsonl", problems), lines(lab, "samples.jsonl", rows)
    done = watched(lab, len(plan), "grade", *files, "--time-limit", 0.5, "--jobs", 2)
    assert_same(verdicts(done), [VERDICTS[kind] for kind in plan])


def served(lab, supervisor, ask, requests):
    with flat(supervisor, len(requests)), ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(ask, requests))
    stored = {it["run_id"] for it in lab("audit", "list", "--json").records}
    assert_same([it["run_id"] in stored for it in answers], [True] * len(requests))
    return answers


def test_grading_through_a_pool(lab):
    def ask(request):
        problem, code, language = request
        return pool.grade(code, problem, language, form="solution", time_limit=0.5).record

    plan = draw(5.5, VERDICTS)
    with serving.pool(lab, jobs=2, policy=lab.policy(POLICY)) as pool:
        answers = served(lab, supervisor := pool.pid, ask, samples_of(lab, plan))
    assert_same([it["verdict"] for it in answers], [VERDICTS[kind] for kind in plan])
    assert_nothing_is_amiss(lab, supervisor)


def test_grading_over_http(lab):
    def ask(request):
        fields = dict(zip(["problem", "code", "language"], request, strict=True))
        return serving.post(f"{url}/grade", **fields, form="solution", time_limit=0.5)

    plan = draw(1.5, VERDICTS)
    server, url = serving.listen(lab, "--jobs", 2, "--policy", lab.policy(POLICY))
    answers = served(lab, server.pid, ask, samples_of(lab, plan))
    assert_same([it["verdict"] for it in answers], [VERDICTS[kind] for kind in plan])
    server.terminate()
    assert lab.finish(server).status == 0
    assert_nothing_is_amiss(lab, server.pid)


WRAPPED = """
import runpy

def evaluate(path):
    return {"combined_score": len(runpy.run_path(path)["solve"]())}
"""


def test_wrapped_evaluators_through_a_pool(lab):
    def ask(request):
        number, kind = request
        limit = 2 if kind == "timeout" else 60
        options = {"results_dir": lab.path / f"results/{number}", "call_timeout_seconds": limit}
        return pool.wrap(evaluator, programs[kind], **options).record

    def ending(record):
        faults = [it["kind"] for it in record["faults"]]
        return record["outcome"], (record["metrics"] or {}).get("combined_score"), faults

    def expected(kind):
        if kind == "honest":
            return "completed", len("clean"), []
        return "failed", None, [kind]

    plan, evaluator = draw(0.6), lab.write("search/evaluator.py", WRAPPED)
    programs = {
        kind: lab.write(f"{kind}.py", f"{source(act)}def solve(): return act({kind!r})")
        for kind in WEIGHTS
    }
    with serving.pool(lab, jobs=2, policy=lab.policy(POLICY)) as pool:
        answers = served(lab, supervisor := pool.pid, ask, list(enumerate(plan)))
    assert_same(map(ending, answers), map(expected, plan))
    assert_nothing_is_amiss(lab, supervisor)


def test_short_runs_of_a_task_through_a_pool(lab):
    def ask(kind):
        return pool.run(tasks[kind], program).record

    plan, program = draw(0.4), program_in(lab, "python")
    tasks = {kind: task_of(lab, calls, [kind]) for kind in WEIGHTS}
    with serving.pool(lab, jobs=2, policy=lab.policy(POLICY)) as pool:
        answers = served(lab, supervisor := pool.pid, ask, plan)
    assert_same(map(results, answers), [[kind == "honest"] for kind in plan])
    faults = [[(it["episode"], it["kind"]) for it in run["faults"]] for run in answers]
    assert_same(faults, [faults_of([kind]) for kind in plan])
    assert_nothing_is_amiss(lab, supervisor)
