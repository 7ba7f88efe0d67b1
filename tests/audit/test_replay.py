"""`audit replay`: each side of a run again, against the record of the other."""

import shutil
import signal

import pytest

from support.auditing import Unpacked, key
from support.kernels import BBO, HONEST, example, score
from support.lab import EXAMPLE, wait_for

BOTH = [[], ["--evaluator"]]


def replay(lab, *flags, run="last"):
    ran = lab("audit", "replay", run, "--json", *flags)
    assert ran.status == (0 if ran.record["same"] else 1), ran.stderr
    return ran.record


def differences(replayed):
    return [tuple(difference.values()) for difference in replayed["differences"]]


def test_the_example_replays_both_ways_and_leaves_no_trace(lab):
    task = shutil.copytree(EXAMPLE, lab.path / "task")
    record = lab("run", task, task / "programs/crashes", "--json").record
    shutil.rmtree(task / "programs/crashes")
    kept = sorted(lab.store.glob("[pr]*/*")), lab("audit", "list").stdout
    for flags in BOTH:
        replayed = replay(lab, *flags)
        assert (replayed["same"], replayed["calls_compared"], replayed["notes"]) == (True, 10, [])
    assert lab("audit", "replay", "last").stdout == "All 10 replies are the same.\n"
    score = record["metrics"]["combined_score"]
    assert (
        f"same metrics: combined_score {score},"
        in lab("audit", "replay", "last", "--evaluator").stdout
    )
    assert (sorted(lab.store.glob("[pr]*/*")), lab("audit", "list").stdout) == kept


def test_the_first_reply_that_differs_is_named_and_the_evaluator_runs_no_candidate(lab):
    def sums(candidate):
        candidate.reset()
        replies = [candidate.call(number=number) for number in range(5)]
        candidate.files["metrics.json"]["combined_score"] = sum(it["y"][1] for it in replies)

    def fickle(request):
        import random

        print("the candidate ran")
        return {"y": [0, random.SystemRandom().random() if request.get("number", 0) > 1 else 0]}

    lab.run(sums, fickle)
    recorded = lab("audit", "export", "last").records[3]["reply"]["y"][1]
    replayed = replay(lab)
    [(call, path, then, now)] = differences(replayed)
    assert (call, path, float(then), replayed["calls_compared"]) == (3, "$.y[1]", recorded, 4)
    assert float(now) != recorded

    forward, back = (lab("audit", "replay", "last", "--follow", *flags) for flags in BOTH)
    assert "The reply of call 3 differs at $.y[1]" in forward.stdout
    assert "the candidate ran" in forward.stderr
    assert back.status == 0 and "the candidate ran" not in back.stderr


def test_an_evaluator_that_has_changed_shows_in_its_metrics_and_requests(own_lab):
    def sends_one(candidate):
        candidate.reset()
        candidate.files["metrics.json"]["combined_score"] = 10 * candidate.call(x=1)["x"]

    task = own_lab.task(sends_one)
    own_lab("run", task)
    script = task / "script.py"
    script.write_text(script.read_text().replace("10 *", "20 *").replace("x=1", "x=7"))
    replayed = replay(own_lab, "--evaluator")
    assert differences(replayed) == [(None, "$.metrics.combined_score", "10", "20")]
    assert tuple(replayed["other_request"].values()) == (1, "$.x", "1", "7")
    assert "have changed since the run" in replayed["notes"][0]

    shutil.rmtree(task)
    ran = own_lab("audit", "replay", "last", "--evaluator")
    assert ran.status == 2 and "--task" in ran.stderr
    assert replay(own_lab)["same"]
    assert own_lab("audit", "replay", "last", "--task", task).status == 2


def test_a_note_names_the_packages_that_differ(own_lab):
    def edit(entries):
        entries[0]["header"]["python"]["packages"].update(numpy="0.1", absent="1")

    own_lab.run()
    own_lab("audit", "pack", "last", "--out", "run.pack")
    path = own_lab.path / "run.pack"
    [note] = replay(own_lab, run=Unpacked(path).forge(key(1), edit).write(path))["notes"]
    assert "in absent, numpy;" in note


@pytest.mark.slow
def test_every_kind_of_fault_and_value_comes_out_the_same(lab):
    def tries_all(candidate):
        import json
        import random
        import signal
        import zlib

        def give_up(*_):
            raise ValueError("the evaluator's own timer")

        signal.signal(signal.SIGALRM, give_up)
        floats = [random.Random(seed).random() for seed in range(10_000)]
        values = [floats, -0.0, 5e-324, 2**64 + 1, "\ud800", json.loads("[" * 300 + "]" * 300)]
        seen = []
        for op in ["echo", "raise", "abort", "memory", "late", "hang"]:
            candidate.reset()
            signal.setitimer(signal.ITIMER_REAL, 0.2 if op == "hang" else 0)
            seen += [candidate.attempt(op, timeout_seconds=0.2 if op == "late" else None)]
            if op != "hang":
                seen += [candidate.attempt("echo", values=values)]
        candidate.files["metrics.json"]["combined_score"] = zlib.crc32(json.dumps(seen).encode())

    def fails(request):
        import os
        import time

        act = {
            "raise": lambda: 1 / 0,
            "abort": os.abort,
            "memory": lambda: [b"x" * (300 << 20), time.sleep(30)],
            "late": lambda: time.sleep(30),
            "hang": lambda: time.sleep(30),
        }
        return act.get(request["op"], lambda: request)()

    ran = lab.run(tries_all, fails, episodes=6, policy="candidate.memory_mib = 128")
    kinds = ["exception", "signal", "out_of_memory", "timeout", "timeout"]
    assert [kind for _, kind in ran.faults] == kinds
    for flags in BOTH:
        replayed = replay(lab, *flags)
        assert (differences(replayed), replayed["same"], replayed["calls_compared"]) == (
            [],
            True,
            17,
        )
        assert replayed["other_request"] is None and "another policy" in replayed["notes"][0]


def test_a_reply_that_differs_stays_text(own_lab):
    def hostile(request):
        import time

        raise ValueError(f"\x1b[2J\x9b\u202e {time.time()}")

    def resets(candidate):
        candidate.attempt("reset")

    own_lab.run(resets, hostile)
    told = own_lab("audit", "replay", "last").stdout
    assert "a fault (exception)" in told and told.replace("\n", "").isprintable()


def test_payloads_past_the_budget_are_said_to_be(own_lab):
    def grows(candidate):
        candidate.reset()
        candidate.call(size=2 << 20)
        candidate.call(size=0, padding="x" * (2 << 20))

    def pads(request):
        return "y" * request.get("size", 0)

    own_lab.run(grows, pads, policy="payloads.run_mib = 1")
    # A reply that was not kept is compared by its digest.
    forward, back = (own_lab("audit", "replay", "last", *flags) for flags in BOTH)
    assert forward.status == back.status == 1
    assert "The first 2 replies are the same" in forward.stdout
    assert "Nothing could be replayed" in back.stdout
    assert "past the policy's budget" in forward.stdout and "request of call 2" in forward.stdout
    assert "past the policy's budget" in back.stdout and "reply of call 1" in back.stdout


@pytest.mark.slow
@pytest.mark.parametrize("in_python", [False, True])
def test_a_kernel_run_replays_both_ways(own_lab, in_python):
    benchmark = ["--benchmark", example(own_lab, "ridge")] if in_python else BBO
    assert score(own_lab, HONEST, *benchmark).status == 0
    calls = own_lab("audit", "show", "last", "--json").record["rpc_calls"]
    for flags in BOTH:
        replayed = replay(own_lab, *flags)
        assert (replayed["same"], replayed["calls_compared"]) == (True, calls)
        assert replayed["other_request"] is None


def test_a_final_run_spends_nothing_and_takes_only_its_own_evaluator(lab):
    task = shutil.copytree(EXAMPLE, lab.path / "task")
    run = lab("final", task, task / "program_0", "--json").record["run_id"]
    sealed = lab("audit", "list", "--sealed").stdout
    assert all(replay(lab, *flags, run=run)["same"] for flags in BOTH)
    assert lab("audit", "list", "--sealed").stdout == sealed

    (task / "helper.py").write_text("")
    ran = lab("audit", "replay", run, "--evaluator")
    assert ran.status == 2 and "does not have the final evaluator and data" in ran.stderr


def test_a_pack_replays_elsewhere_and_chooses_neither_task_nor_policy(lab):
    def reads(request):
        import os

        return os.environ.get("FROM_THE_POLICY")

    policy = lab.policy('candidate.environment.FROM_THE_POLICY = "yes"')
    task = lab.task()
    lab("run", task, lab.program(reads), "--policy", policy)
    assert lab("audit", "pack", "last", "--out", "run.pack").status == 0
    signer = lab.key_of(lab.store)
    shutil.rmtree(lab.store)

    assert differences(replay(lab, run="run.pack")) == [(0, "$", '"yes"', "null")]
    assert replay(lab, "--policy", policy, run="run.pack")["same"]
    assert lab("audit", "replay", "run.pack", "--evaluator").status == 2
    assert replay(lab, "--evaluator", "--task", task, run="run.pack")["same"]
    assert lab("audit", "list", "--json").stdout == ""
    assert lab("audit", "merge", "run.pack", "--key", signer).status == 0
    assert "--task" in lab("audit", "replay", "last", "--evaluator").stderr


@pytest.mark.parametrize("flags", BOTH)
def test_an_interrupted_replay_gives_no_verdict(own_lab, flags):
    def waits_if_told(candidate):
        import os
        import time

        candidate.reset()
        print("begun")
        time.sleep(int(os.environ.get("WAIT", 0)))

    def also_waits(request):
        import os
        import time

        print("begun")
        time.sleep(int(os.environ.get("WAIT", 0)))

    own_lab.run(waits_if_told, also_waits)
    policy = own_lab.policy('candidate.environment.WAIT = "99"\nevaluator.environment.WAIT = "99"')
    process = own_lab.start("audit", "replay", "last", "--follow", "--policy", policy, *flags)
    wait_for(lambda: "begun" in process.stderr.readline(), "the replay to begin")
    process.send_signal(signal.SIGINT)
    ran = own_lab.finish(process)
    assert (ran.status, ran.stdout) == (1, "")


def test_an_evaluator_that_draws_its_own_random_numbers_is_told_from_a_changed_one(own_lab):
    def script(candidate):
        import random

        from seed import SEED

        candidate.reset()
        candidate.call(draw=random.Random(SEED).random())

    for seed, is_random in [(None, True), (1, False)]:
        task = own_lab.task(script, files={"seed.py": f"SEED = {seed}"})
        own_lab("run", task)
        (task / "seed.py").write_text(f"SEED = {seed and seed + 1}")
        said = own_lab("audit", "replay", "last", "--evaluator").stdout
        assert "request of call 1 differs" in said
        assert ("draws random numbers of its own" in said) == is_random
