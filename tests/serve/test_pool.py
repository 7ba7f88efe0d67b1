"""`Pool` and `rewards`, against the real resident child."""

import asyncio
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.grading import ADD, DOUBLE, DOUBLER
from support.lab import wait_for

RIGHT = "def add(a, b): return a + b"
SLEEPS = "import time; time.sleep(100)"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [it for child in children for it in descendants(child)]


def outcomes(lab):
    return [run["outcome"] for run in lab("audit", "list", "--json").records]


def test_one_child_serves_threads_and_asyncio_past_its_queue(parlatory, own_lab):
    def code(number):
        return f"def add(a, b): return a + b + {number % 2}"

    async def gather(pool):
        return await asyncio.gather(*(pool.grade_async(code(it), ADD) for it in range(6)))

    with parlatory.Pool(jobs=2, queue=2) as pool, ThreadPoolExecutor(6) as threads:
        pid = pool.pid
        by_threads = list(threads.map(lambda it: pool.grade(code(it), ADD), range(6)))
        for grades in [by_threads, asyncio.run(gather(pool))]:
            assert [it.verdict for it in grades] == ["accepted", "wrong_answer"] * 3
        assert pool.grade(DOUBLER + "#\ud800", DOUBLE, language="python").score == 1
        assert pool.run(own_lab.task(), own_lab.program()).outcome == "completed"
        with pytest.raises(parlatory.Error, match="has no tests") as raised:
            pool.grade(RIGHT, {"prompt": "Add."})
        assert (raised.value.status, pool.pid) == (2, pid)
    assert not is_alive(pid)
    with pytest.raises(parlatory.Error, match="closed"):
        pool.grade(RIGHT, ADD)


def test_wrapped_evaluators_run_in_a_pool_and_so_does_the_shim(parlatory, own_lab):
    text = "import runpy\ndef evaluate(path):\n"
    text += "    return {'combined_score': runpy.run_path(path)['f']()}"
    evaluator = own_lab.write("search/evaluator.py", text)
    programs = [own_lab.write(f"{it}.py", f"def f(): return {it}") for it in (1, 2)]
    with parlatory.Pool(jobs=1) as pool:
        assert pool.wrap(evaluator, programs[1], wall_clock_seconds=60).score == 2

    assert own_lab("wrap", evaluator, "--shim", "jailed.py").status == 0
    script = """
import runpy, sys
for program in sys.argv[1:]:
    score = runpy.run_path("jailed.py")["evaluate"](program)["combined_score"]
    print(score, *(pool.pid for idle in sys._parlatory_pools.values() for pool in idle))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, *programs], cwd=own_lab.path)
    (one, first), (two, second) = (map(float, line.split()) for line in printed.splitlines())
    assert (one, two, first) == (1, 2, second)
    wait_for(lambda: not is_alive(int(first)), "the shim's pool to end")


def test_a_pool_that_cannot_start_says_why(parlatory, own_lab):
    with pytest.raises(parlatory.Error, match="no_such_key"):
        parlatory.Pool(policy=own_lab.policy("no_such_key = 1"))


def test_cancelling_frees_the_worker(parlatory, own_lab):
    async def impatient(pool):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pool.grade_async(SLEEPS, DOUBLE, time_limit=200), 0.2)

    with parlatory.Pool(jobs=1) as pool:
        running, waiting = (pool.submit_grade(SLEEPS, DOUBLE, time_limit=200) for _ in range(2))
        wait_for(lambda: "running" in own_lab("audit", "list").stdout, "the first run")
        assert waiting.cancel() and running.cancel()
        asyncio.run(impatient(pool))
        assert pool.grade(RIGHT, ADD).passed
    assert sorted(outcomes(own_lab))[:2] == ["completed", "interrupted"]


def test_the_death_of_the_child_or_of_its_servers_loses_no_other_request(parlatory):
    with parlatory.Pool(jobs=1) as pool:
        for pid in descendants(pool.pid):
            if is_alive(pid):
                os.kill(pid, signal.SIGKILL)
        assert pool.grade(RIGHT, ADD).passed
        slow = "import time; time.sleep(0.2)\n" + RIGHT
        futures = [pool.submit_grade(code, ADD) for code in (slow, RIGHT)]
        os.kill(pool.pid, signal.SIGKILL)
        assert [it.result().passed for it in futures] == [True, True]


def test_a_fork_gets_a_child_of_its_own_and_each_ends_with_its_parent(parlatory):
    script = f"""
import os, parlatory, sys
pool = parlatory.Pool(jobs=1)
before = pool.submit_grade({RIGHT!r}, {ADD})
if not os.fork():
    print(pool.grade({RIGHT!r}, {ADD}).passed, pool.pid, flush=True)
    sys.exit()
os.wait()
print(before.result().passed and pool.grade({RIGHT!r}, {ADD}).passed, pool.pid, flush=True)
pool.grade({SLEEPS!r}, {DOUBLE}, time_limit=200)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as caller:
        (first, forks), (second, own) = (caller.stdout.readline().split() for _ in range(2))
        assert (first, second) == (b"True", b"True") and forks != own
        processes = descendants(caller.pid)
        assert int(own) in processes and not is_alive(int(forks))
        caller.kill()
    wait_for(lambda: not any(map(is_alive, processes)), "the pool to end")


@pytest.fixture
def rewards(parlatory):
    """Loaded by its path, as verl does."""
    path = Path(parlatory.__file__).with_name("rewards.py")
    spec = importlib.util.spec_from_file_location("custom_module", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    yield module
    for pool in module._pools:
        pool.close()


def fenced(code):
    return f"Let me think.\n```python\n{code}\n```"


def test_the_rewards_take_what_verl_and_trl_give(rewards, parlatory):
    def score(response, truth, **more):
        given = {"data_source": "taco", "solution_str": response, "extra_info": {}}
        return rewards.compute_score(**given, ground_truth=truth, reward_router=None, **more)

    responses = [fenced(DOUBLER), fenced("print(2)"), DOUBLER]
    assert [score(it, json.dumps(DOUBLE)) for it in responses] == [1, 0.5, 0]
    assert score(fenced("print(2)"), DOUBLE, stop_early=True) == 0
    asserts = {"assert_case": ["assert add(1, 2) == 3"]}
    assert [score(fenced(it), asserts) for it in (RIGHT, "import sys; sys.exit(0)")] == [1, 0]
    with pytest.raises(parlatory.Error):
        score(fenced(RIGHT), "/etc")

    cases = [{"input": "1\n", "output": "2\n"}, {"input": "2\n", "output": "4\n5\n"}]
    info = {"language": "python", "test_cases": cases}
    messages = [[{"role": "assistant", "content": fenced(DOUBLER)}], fenced("print(0)"), fenced("")]
    with pytest.warns(UserWarning, match="no reward to 1 of 3"):
        given = {"prompts": ["?"] * 3, "trainer_state": None, "verification_info": [info, info, {}]}
        assert rewards.code_reward(completions=messages, **given) == [0.5, 0, None]


def test_code_reward_keeps_the_context_of_a_row(rewards):
    def reward(codes, prompt="?", **row):
        columns = {key: [it] * len(codes) for key, it in {**row, "prompts": prompt}.items()}
        return rewards.code_reward(list(map(fenced, codes)), **columns)

    code = "import math\nONE = 1\ndef h(x):\n    return x + ONE\n\ndef f(x):\n    'Next.'\n"
    codes = ["def f(x): return x + 1", "def h(x): return 0\ndef f(x): return 0"]
    test = "def check(c):\n    assert c(1) == h(1)"
    reference = {"canonical_solution": "    return h(x)\n", "base_input": [[1]]}
    for text in [code, f"Complete it: {code}Thanks.", f"n = len(a)\n{fenced(code)}\nGo."]:
        chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
        assert reward(codes, chat, entry_point="f", test=test) == [1, 0]
        assert reward(codes, chat, entry_point="f", **reference) == [1, 0]
    third = json.dumps({"inputs": ["1"], "outputs": ["0.333333333333"]})
    assert reward(["print(0.33333333)"], input_output=third, solutions="[]") == [1]
    assert reward(["print(0.33333333)"], input_output=third) == [0]
    assert rewards.compute_score("apps", DOUBLER, DOUBLE, form="completion") == 1
    assert rewards.code_reward([DOUBLER, None], ground_truth=[DOUBLE] * 2, form="solution") == [
        1,
        0,
    ]


def test_a_killed_grader_is_no_broken_problem(rewards, parlatory):
    for end in ["os.kill(os.getpid(), 9)", "raise OSError(errno.EAGAIN, 'no process')"]:
        problem = {"assert_case": [f"add(1, 2)\n{end}"]}
        with pytest.raises(parlatory.Error) as raised:
            rewards.compute_score("", fenced(RIGHT), problem, invalid_problem_score=0)
        assert raised.value.status == 4
    with pytest.warns(UserWarning, match="not Python"):
        broken = {"assert_case": ["("]}
        assert rewards.compute_score("", fenced(RIGHT), broken, invalid_problem_score=0) == 0


def test_a_failure_of_the_host_is_no_reward(rewards, parlatory, own_lab, monkeypatch):
    policy = own_lab.policy('[languages.c]\ntools = ["no-such-compiler"]')
    monkeypatch.setenv("PARLATORY_POLICY", str(policy))
    response, problem = "```c\nint main() {}\n```", {**DOUBLE, "language": "c"}
    with pytest.raises(parlatory.Error) as raised:
        rewards.compute_score("apps", response, problem, invalid_problem_score=0)
    assert raised.value.status == 4
    with pytest.warns(UserWarning, match="no-such-compiler"):
        assert rewards.code_reward([response], verification_info=[problem]) == [None]


WRAPPED = """import runpy
def evaluate(path):
    return {"combined_score": %d * runpy.run_path(path)["number"]() + len(open(path).read())}
"""


def test_each_request_gets_its_own_program_and_the_evaluator_as_it_is_now(parlatory, own_lab):
    """Its jails were built before it came, by servers that an earlier request started."""
    evaluator = own_lab.write("wrapped/evaluate.py", WRAPPED % 100)
    with parlatory.Pool(jobs=1) as pool:

        def score(number):
            text = f"def number():\n    print('from {number}')\n    return {number}\n"
            run = pool.wrap(evaluator, own_lab.write(f"programs/p{number}.py", text))
            assert Path(run.directory, "candidate.log").read_text() == f"from {number}\n"
            return run.score - len(text)

        assert [score(1), score(22), score(3)] == [100, 2200, 300]
        # As an editor saves it, which leaves a mount on the old file.
        own_lab.write("saved.py", WRAPPED % 1000).replace(evaluator)
        assert [score(4), score(55)] == [4000, 55000]


def waiting(pool, count):
    """The processes of its spare jails, oldest first."""

    def is_jailed(pid):
        try:
            return Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n" and is_alive(pid)
        except OSError:
            return False

    def spares():
        found = sorted(filter(is_jailed, descendants(pool.pid)))
        return len(found) == count and found

    return wait_for(spares, "both spare jails")


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_alive(pid), "its end")


def test_a_spare_jail_that_the_host_has_killed_costs_no_sample(parlatory):
    with parlatory.Pool(jobs=1) as pool:
        assert pool.grade(RIGHT, ADD).passed
        for pid in waiting(pool, 2):
            kill(pid)
        assert pool.grade(RIGHT, ADD).passed


def test_a_wrapped_evaluator_that_started_early_ends_as_any_other(parlatory, own_lab):
    text = """
import os, runpy, signal
def evaluate(path):
    how = runpy.run_path(path)["how"]()
    if how == "dies":
        os.kill(os.getpid(), signal.SIGSEGV)
    os.kill = None
    return {"combined_score": how + len(signal.pthread_sigmask(signal.SIG_BLOCK, []))}
"""
    evaluator = own_lab.write("early/evaluate.py", text)
    with parlatory.Pool(jobs=1) as pool:

        def wrap(how):
            return pool.wrap(evaluator, own_lab.write("p.py", f"def how(): return {how!r}"))

        assert wrap(1).score == 1
        # The third is the driver's child.
        waiting(pool, 3)
        assert "was ended by signal 11" in wrap("dies").reason
        [driver] = [it for it in waiting(pool, 3) if descendants(it)]
        kill(*descendants(driver))
        wait_for(lambda: not is_alive(driver), "the driver's end")
        assert [wrap(2).score, wrap(3).score] == [2, 3]


def test_an_upgraded_package_gives_new_servers_and_new_conditions(parlatory, own_lab, monkeypatch):
    def install(version):
        shutil.rmtree(own_lab.path / "site-packages/networkx-1.dist-info", ignore_errors=True)
        own_lab.write(f"site-packages/networkx-{version}.dist-info/METADATA", "")
        own_lab.write("site-packages/networkx.py", f"VERSION = {version}")

    install(1)
    monkeypatch.setenv("PYTHONPATH", str(own_lab.path / "site-packages"))
    text = "import networkx, runpy\ndef evaluate(path):\n"
    text += "    return {'combined_score': 100 * networkx.VERSION + runpy.run_path(path)['V']}\n"
    evaluator = own_lab.write("wrapped/evaluate.py", text)
    program = own_lab.write("program.py", "from networkx import VERSION as V")
    with parlatory.Pool(jobs=1) as pool:
        runs = [pool.wrap(evaluator, program)]
        install(20)
        runs.append(pool.wrap(evaluator, program))
    assert [it.score for it in runs] == [101, 2020]
    assert [it.record["python"]["packages"]["networkx"] for it in runs] == ["1", "20"]
    assert runs[0].record["conditions"] != runs[1].record["conditions"]


def test_grading_notices_an_upgraded_package(parlatory, own_lab, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(own_lab.path / "site-packages"))
    problem, seen = {"inputs": [""], "outputs": ["1"]}, []
    own_lab.write("site-packages/shapes-1.dist-info/METADATA", "")
    own_lab.write("site-packages/shapes.py", "VERSION = 1")
    with parlatory.Pool(jobs=1, store=own_lab.store) as pool:
        for _ in range(2):
            grade = pool.grade("import shapes; print(shapes.VERSION)", problem)
            record = own_lab("audit", "show", grade.record["run_id"], "--json").records[0]
            seen.append((grade.passed, record["python"]["packages"]["shapes"]))
            shutil.rmtree(own_lab.path / "site-packages/shapes-1.dist-info", ignore_errors=True)
            own_lab.write("site-packages/shapes-20.dist-info/METADATA", "")
            own_lab.write("site-packages/shapes.py", "VERSION = 20")
    assert seen == [(True, "1"), (False, "20")]
