"""A search that is stopped, however that happens, goes on from where it was."""

import json
import shutil
import signal
import sqlite3
import threading
import time

import pytest

from support.kernels import query
from support.lab import TIMEOUT, wait_for
from support.model_apis import Anthropic
from support.model_server import Response, Server, call
from support.searching import SINE, on_draft, payloads, rows, runs, search, stage, submit

SCRIPT = [
    [submit("first"), submit("rejected", "1 // 0"), submit("second", "x / 2")],
    stage(),
    on_draft("optimize_parameters", budget=4),
    on_draft("submit_staged_candidate"),
    submit("first"),
]
TABLES = ["candidates", "evidence", "evaluations", "parameter_trials", "events"]


def outcome(lab, summary):
    counts = [rows(lab, f"SELECT count(*) FROM {table}") for table in TABLES]
    completed = sum(run["outcome"] == "completed" for run in runs(lab))
    return summary, completed, counts, payloads(lab, "events")


def scored(lab):
    """The row of each score, which changes if it is made again."""
    try:
        return {
            json.dumps(row) for name in TABLES[2:4] for row in rows(lab, f"SELECT * FROM {name}")
        }
    except (ValueError, sqlite3.OperationalError):  # There is no archive yet.
        return set()


@pytest.mark.slow
def test_a_search_killed_at_any_moment_loses_nothing_and_scores_nothing_twice(own_lab):
    lab = own_lab
    with Server(SCRIPT) as server:
        flags = [*SINE, *server.flags(lab), "--baseline", "linear-demo", "--run-id", "a"]
        start = time.monotonic()
        expected = outcome(lab, search(lab, *flags).record)
        step = (time.monotonic() - start) / 40
        assert expected[0]["stop_reason"] == "finished" and expected[1] == 9
        lab.store.rename(lab.path / "uninterrupted")

        # Each life is a little longer than the last, until one gets something done.
        kills, life, kept, stages = 0, 0, set(), set()
        while True:
            process = lab.start("kernel", "search", *flags, "--json")
            time.sleep(life := life + step)
            process.kill()
            ran = lab.finish(process)
            if ran.status == 0:
                break
            assert ran.status == -signal.SIGKILL, ran.stderr
            kills, now = kills + 1, scored(lab)
            assert kept <= now
            if now != kept:
                life, kept = life / 2, now
                stages.add(len(now))
        assert outcome(lab, ran.record) == expected
        assert kills >= 5 and len(stages) >= 3 and kept <= scored(lab)


def test_a_run_that_ended_just_before_a_kill_is_not_made_again(own_lab):
    with Server(SCRIPT) as server:
        flags = [*SINE, *server.flags(own_lab), "--baseline", "linear-demo", "--run-id", "a"]
        # The archive is put back to where it was before a submission, and then before a tuning.
        for calls, undo in [
            (1, [f"DELETE FROM {table}" for table in ["evidence", "evaluations", "candidates"]]),
            (5, ["DELETE FROM parameter_trials WHERE rowid > 1"]),
        ]:
            limited = [*flags, "--max-tool-calls", calls]
            before = outcome(own_lab, search(own_lab, *limited).record)
            for sql in [*undo, "DELETE FROM events WHERE id = (SELECT max(id) FROM events)"]:
                rows(own_lab, sql)
            assert outcome(own_lab, search(own_lab, *limited).record) == before
    assert before[1] == 8 and runs(own_lab)[1]["program"] == "search:a/1:first"


def test_a_signal_ends_a_wait_for_the_model_and_no_run_is_repeated(lab):
    arrived, release = threading.Event(), threading.Event()

    def hang():
        arrived.set()
        release.wait(TIMEOUT)
        return Response()

    def slow_down():
        arrived.set()
        return Response(429, headers={"retry-after": "600"})

    with Server([submit("first"), submit("second", "x / 2"), submit("third", "x")]) as server:
        flags = [*SINE, *server.flags(lab), "--run-id", "a"]
        for rounds, response in enumerate([hang, slow_down], 1):
            arrived.clear()
            server.failures = [None, response]
            process = lab.start("kernel", "search", *flags, "--json")
            wait_for(arrived.is_set, "the request")
            second = search(lab, *flags)
            assert second.status == 2 and "another process is making this search" in second.stderr
            process.send_signal(signal.SIGINT)
            ran = lab.finish(process, TIMEOUT / 2)
            assert (ran.status, ran.record["stop_reason"]) == (1, "interrupted")
            assert ran.record["rounds"] == rounds and "--run-id a" in ran.stderr
        release.set()
        summary = search(lab, *flags).record
    assert (summary["rounds"], summary["usage"]["input_tokens"], len(runs(lab))) == (4, 400, 3)


def test_a_conversation_in_kernauts_form_is_resumed(own_lab):
    search(own_lab, *SINE)
    [made] = own_lab.store.glob("kernels/*/archive.sqlite")
    archive = shutil.copy(made, own_lab.path / "theirs.sqlite")
    look = {"call_id": "c1", "name": "query_archive", "arguments": {"limit": 1}}
    query(archive, "INSERT INTO runs VALUES ('k', ?, '')", '{"run_id": "k", "config": {}}')
    for sequence, (role, content, calls) in enumerate(
        [("user", "Go", []), ("assistant", None, [look])]
    ):
        event = {"role": role, "content": content, "tool_calls": calls, "tool_call_id": None}
        sql = "INSERT INTO events (run_id, sequence, payload) VALUES ('k', ?, ?)"
        query(archive, sql, sequence, json.dumps(event))
    with Server([call("never_asked_for")]) as server:
        ran = search(own_lab, *SINE, *server.flags(own_lab), "--archive", archive, "--run-id", "k")
    assert (ran.record["rounds"], ran.record["tool_calls"]) == (2, 1)
    assert server.results[0]["candidates"][0]["name"] == "demo_features"


def test_a_conversation_from_the_first_release_keeps_its_reasoning(own_lab):
    with Server([call("query_archive")], Anthropic()) as server:
        flags = [*SINE, *server.flags(own_lab), "--run-id", "a"]
        search(own_lab, *flags, "--max-rounds", 1)
        rows(
            own_lab,
            """UPDATE events SET payload = json_set(json_remove(payload, '$.original', '$.source'),
                '$.reasoning', json_array(json_extract(payload, '$.original[0]')))
            WHERE sequence = 1""",
        )
        assert search(own_lab, *flags).record["stop_reason"] == "finished"
    assert "original" not in payloads(own_lab, "events")[1]
    assert server.requests[-1]["messages"][1]["content"] == server.issued[0]
