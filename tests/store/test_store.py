"""The store keeps every run, in a chain that anybody can check, whatever happens to the host."""

import contextlib
import json
import os
import sqlite3
import stat
import time
from pathlib import Path

import pytest
from blake3 import blake3

from support import host
from support.auditing import sql
from support.lab import wait_for


def checked_chain(store, record):
    """A run's entries, checked by the recipe in docs/audit.md alone."""
    query = "SELECT entry, link FROM entries, runs WHERE run = number AND id = ? ORDER BY position"
    link, entries = bytes(32), []
    for text, stored in sql(store, query, record["run_id"]):
        link = blake3(link + text.encode()).digest()
        assert link == stored
        entries.append(json.loads(text))
    assert record["transcript_head"] == f"blake3:{link.hex()}"
    assert entries[-1]["verdict"]["record"] == {**record, "transcript_head": None}
    return entries


def checked_payload(store, payload):
    query = "SELECT bytes FROM payloads WHERE digest = ? ORDER BY chunk"
    content = b"".join(chunk for (chunk,) in sql(store, query, payload["digest"]))
    assert payload["digest"] == f"blake3:{blake3(content).hexdigest()}"
    return content


def megabytes(candidate):
    """Eight calls of 1 MiB each. The policy's SALT makes them new to the store."""
    import os

    candidate.reset()
    for number in range(8):
        candidate.call(data=f"{os.environ.get('SALT')}{number}".ljust(1 << 20))


def silent(request):
    return None


@pytest.mark.each_user
def test_the_chain_covers_the_header_the_calls_and_the_verdict(lab):
    ran = lab.run(megabytes, silent)
    header, *calls, verdict = checked_chain(lab.store, ran.record)
    assert header["header"]["enforced"] == ran.record["enforced"]
    assert header["header"]["policy"]["on_fault"] == "episode"
    assert [call["call"]["index"] for call in calls] == list(range(9))
    request = json.loads(checked_payload(lab.store, calls[1]["call"]["request"]))
    assert request == {"op": "call", "data": "None0".ljust(1 << 20)}
    metrics = checked_payload(lab.store, verdict["verdict"]["results"]["metrics.json"])
    assert metrics == (ran.directory / "results/metrics.json").read_bytes()
    assert stat.S_IMODE(lab.store.stat().st_mode) == 0o700


def test_export_has_a_line_for_each_call_however_it_ended(own_lab):
    def script(candidate):
        candidate.reset()
        candidate.attempt("raise", timeout_seconds=60)
        candidate.attempt("one too many")

    def handle(request):
        return {"reset": [1.5]}[request["op"]]

    own_lab.run(script, handle, max_candidate_rpc_calls=2)
    calls = own_lab("audit", "export", "last").records
    keys = ["index", "status", "fault", "request", "timeout_seconds"]
    assert [[call[key] for key in keys] for call in calls] == [
        [0, "answered", None, {"op": "reset", "seed": 0}, None],
        [1, "fault", "exception", {"op": "raise"}, 60],
        [2, "refused", None, {"op": "one too many"}, None],
    ]
    assert [call["reply"] for call in calls[:2]] == [[1.5], "KeyError: 'raise'"]


def test_a_run_is_named_by_a_unique_prefix_or_by_last(own_lab):
    assert own_lab("audit", "list").status == 0 and own_lab("audit", "show", "last").status == 2
    assert not own_lab.store.exists()
    first, second = own_lab.run().record, own_lab.run().record
    assert own_lab("audit", "list", "--json").records == [first, second]
    assert own_lab("audit", "show", first["run_id"][:8].upper(), "--json").record == first
    assert own_lab("audit", "show", "last", "--json").record == second
    assert second["transcript_head"] in own_lab("audit", "show", "last").stdout
    for name, message in [("", "has 2 runs"), ("%", "has no run"), ("' OR 1 --", "has no run")]:
        ran = own_lab("audit", "export", name)
        assert ran.status == 2 and message in ran.stderr


def test_the_default_store_is_in_the_state_directory(own_lab):
    del own_lab.environment["PARLATORY_STORE"]
    assert own_lab.run().directory.is_relative_to(own_lab.path / ".local/state/parlatory")
    own_lab.environment["XDG_STATE_HOME"] = str(own_lab.path / "state")
    assert own_lab.run().directory.is_relative_to(own_lab.path / "state/parlatory")


@pytest.mark.slow
def test_payloads_are_stored_once_and_within_the_budgets(own_lab):
    def dropped(salt, budget=""):
        policy = f'evaluator.environment.SALT = "{salt}"\n{budget}'
        return own_lab.run(megabytes, silent, policy=policy).record["dropped_payloads"]

    def stored_mib():
        return sql(own_lab.store, "SELECT sum(length(bytes)) >> 20 FROM payloads")[0][0]

    assert (dropped("a"), dropped("a", "payloads.run_mib = 0"), stored_mib()) == (0, 0, 8)
    assert (dropped("b", "payloads.run_mib = 3"), stored_mib()) == (6, 10)
    assert (dropped("c", "payloads.store_mib = 12"), stored_mib()) == (7, 11)
    last = own_lab("audit", "export", "last").records[-1]
    assert last["request"] is None and last["request_payload"]["kept"] is False


@pytest.mark.slow
def test_a_store_from_a_later_version_is_refused_and_left_alone(own_lab):
    own_lab.run()
    sql(own_lab.store, "PRAGMA user_version = 3")
    for ran in (own_lab.run(), own_lab("audit", "list")):
        assert ran.status == 2 and "has format 3" in ran.stderr
    assert sql(own_lab.store, "SELECT count(*) FROM runs") == [(1,)]


def test_a_record_with_an_unknown_key_is_not_read(own_lab):
    own_lab.run()
    with contextlib.closing(sqlite3.connect(own_lab.store / "audit.sqlite")) as database, database:
        database.execute(
            """UPDATE entries SET entry = replace(entry, '"blame"', '"x":1,"blame"')"""
        )
    ran = own_lab("audit", "show", "last")
    assert ran.status == 2 and "unknown field `x`" in ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize("fresh", [True, False])
def test_sixteen_writers_and_a_reader(own_lab, fresh):
    task = own_lab.task()
    records = [] if fresh else [own_lab("run", task, "--json").record]
    with contextlib.ExitStack() as stack:
        if not fresh:
            database = sqlite3.connect(own_lab.store / "audit.sqlite")
            stack.enter_context(contextlib.closing(database))
            database.executescript("BEGIN; SELECT * FROM entries")
        writers = [own_lab.start("run", task, "--json") for _ in range(16)]
        records += [own_lab.finish(writer).record for writer in writers]
    assert {record["outcome"] for record in records} == {"completed"}
    listed = own_lab("audit", "list", "--json").records
    assert sorted(map(json.dumps, listed)) == sorted(map(json.dumps, records))
    for record in records:
        checked_chain(own_lab.store, record)


@pytest.mark.each_user
def test_results_that_were_reported_survive_a_kill(lab):
    def handle(request):
        import time

        time.sleep(1000)

    programs = [lab.program()] * 5 + [lab.program(handle)]
    batch = lab.start("run", lab.task(), *programs, "--json", "--jobs", 1)
    reported = [json.loads(batch.stdout.readline()) for _ in range(5)]
    wait_for(lambda: "running" in lab("audit", "list").stdout, "the sixth run")
    batch.kill()
    batch.wait()
    *kept, cut = lab("audit", "list", "--json").records
    assert kept == reported and cut["outcome"] == "interrupted"
    for record in [*kept, cut]:
        checked_chain(lab.store, record)
        assert json.loads(Path(record["directory"], "run.json").read_text()) == record


@pytest.mark.parametrize(("kind", "wal"), [("tmpfs", True), ("ramfs", False)])
def test_wal_is_used_only_where_the_file_system_is_known_to_be_local(lab, kind, wal):
    with host.file_system(lab, lab.store, kind, "mode=700") as store:
        assert lab.run().status == 0
        # Byte 18 of an SQLite file is 2 in WAL mode.
        assert ((store / "audit.sqlite").read_bytes()[18] == 2) == wal


@pytest.mark.slow
@pytest.mark.each_user
def test_a_full_disk_is_the_hosts_fault_and_loses_no_earlier_run(lab):
    with host.file_system(lab, lab.store, "tmpfs", "size=8m") as store:
        (store / "filler").write_bytes(bytes(4 << 20))
        earlier = lab.run().record
        midway = lab.run(megabytes, silent)
        assert midway.verdict == (4, "failed", "host") and "full" in midway.record["reason"]
        assert midway.record["metrics"] is None

        with pytest.raises(OSError, match="No space"), open(store / "filler", "ab", 0) as filler:
            for _ in range(2048):
                filler.write(os.urandom(4096))
        at_the_start = lab.run()
        assert at_the_start.status == 4 and "error: cannot" in at_the_start.stderr

        (store / "filler").unlink()
        first, second = lab("audit", "list", "--json").records
        assert first == earlier and second["blame"] == "host"
        assert lab.run().status == 0


def test_a_store_among_a_users_files_harms_none_of_them(own_lab):
    files = [
        own_lab.write(f"store/running/{name}", "mine") for name in ["a" * 32 + "/data", "notes"]
    ]
    assert own_lab("audit", "list").status == own_lab.run().status == 0
    assert [file.read_text() for file in files] == ["mine"] * 2


@pytest.mark.each_user
def test_a_store_that_cannot_be_read_is_not_called_empty(lab):
    lab.run()
    lab.store.chmod(0)
    ran = lab("audit", "list")
    assert "completed" in ran.stdout if lab.is_root else "Permission denied" in ran.stderr


@pytest.mark.slow
def test_waiting_for_the_store_is_neither_roles_fault(own_lab):
    def script(candidate):
        import time

        candidate.reset()
        time.sleep(1)
        while True:
            candidate.call(data="x" * (4 << 20))

    def hold(seconds):
        database.execute("BEGIN IMMEDIATE")
        time.sleep(seconds)
        database.rollback()

    own_lab.run()
    flags = ["--policy", own_lab.policy("wall_clock_seconds = 4"), "--json"]
    with contextlib.closing(sqlite3.connect(own_lab.store / "audit.sqlite")) as database:
        early = own_lab.start("run", own_lab.task(), *flags)
        hold(5)
        assert own_lab.finish(early).verdict == (0, "completed", None)

        midway = own_lab.start("run", own_lab.task(script), own_lab.program(silent), *flags)
        wait_for(lambda: sql(own_lab.store, "SELECT 1 FROM runs WHERE writer NOTNULL"), "a run")
        hold(7)
        assert own_lab.finish(midway).verdict == (4, "timeout", "host")


def test_a_killed_run_keeps_its_faults(own_lab):
    def script(candidate):
        import time

        for _ in range(2):
            candidate.attempt("reset")
            candidate.attempt()
        time.sleep(1000)

    program = own_lab.program(prelude="raise SystemExit")
    supervisor = own_lab.start("run", own_lab.task(script, episodes=2), program)
    wait_for(lambda: len(own_lab("audit", "export", "last").records) == 4, "the calls")
    supervisor.kill()
    supervisor.wait()
    assert own_lab("audit", "show", "last", "--json").faults == [(0, "exited"), (1, "exited")]
