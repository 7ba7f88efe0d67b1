"""`audit verify` passes what was written, and names the first thing that has changed since."""

import json
import os
import shutil

import pytest
from blake3 import blake3

from support import auditing, verifier
from support.auditing import copy, key, pem, public, run, sql
from support.lab import wait_for

FIRST = "run = (SELECT min(number) FROM runs)"
ROW = "number = (SELECT min(number) FROM runs)"


def failure(lab, store, *arguments):
    ran = lab("audit", "verify", "--store", store, *arguments)
    assert ran.status == 1, ran
    return ran.stdout.splitlines()[0]


def test_an_intact_store_verifies_and_the_independent_verifier_agrees(lab):
    records = [run(lab), lab.run(max_candidate_rpc_calls=1).record]
    assert records[1]["outcome"] == "rpc_limit"
    signer = lab("audit", "key").stdout.strip()
    assert verifier.database(lab.store / "audit.sqlite") == [(it, signer) for it in records]
    ran = lab("audit", "verify", "--json")
    keys = ["run_id", "transcript_head", "ok", "signer", "signer_is", "notes"]
    assert ran.status == 0 and [[line[key] for key in keys] for line in ran.records] == [
        [it["run_id"], it["transcript_head"], True, signer, "store", []] for it in records
    ]
    assert lab("audit", "verify", "last", "--key", signer).stdout.endswith("OK: 1 run verified\n")
    assert "not by a key given" in failure(lab, lab.store, "--key", public(key(1)))


def test_a_change_to_any_column_of_any_table_is_caught(own_lab):
    first = run(own_lab)["run_id"]
    own_lab.run()
    reply = "digest = (SELECT entry ->> '$.call.reply.digest' FROM entries WHERE position = 3)"
    flip = "iif(substr({0}, -1) = '0', substr({0}, 1, length({0}) - 1) || '1', \
        substr({0}, 1, length({0}) - 1) || '0')".format
    changes = {
        "runs.number": (f"number - 9 WHERE {ROW}", "chain is missing"),
        "runs.id": (f"{flip('id')} WHERE {ROW}", "the ledger has no run"),
        "runs.started": (f"started + 1 WHERE {ROW}", "its row"),
        "runs.writer": (f"'nobody' WHERE {ROW}", "its row"),
        "runs.signer": (f"'{public(key(1))}' WHERE {ROW}", "the signature"),
        "runs.signature": (f"{flip('signature')} WHERE {ROW}", "the signature"),
        "entries.run": (f"99 WHERE {FIRST} AND position = 2", "(call 1) is missing"),
        "entries.position": (f"-1 WHERE {FIRST} AND position = 0", "(the header)"),
        "entries.entry": (f"entry || ' ' WHERE {FIRST} AND position = 4", "(call 3)"),
        "entries.link": (f"zeroblob(32) WHERE {FIRST} AND position = 9", "(the verdict)"),
        "ledger.position": ("9 WHERE position = 1", "event 1 of the ledger"),
        "ledger.event": ("'pruned' WHERE position = 1", "event 1 of the ledger"),
        "ledger.run": ("'' WHERE position = 2", "event 2 of the ledger"),
        "ledger.detail": ("'' WHERE position = 3", "event 3 of the ledger"),
        "ledger.link": ("zeroblob(32) WHERE position = 0", "event 0 of the ledger"),
        "ledger_tip.database_id": ("'another'", "replaced"),
        "ledger_tip.events": ("3", "does not end"),
        "ledger_tip.link": ("zeroblob(32)", "does not end"),
        "ledger_tip.signer": (f"'{public(key(1))}'", "its signature"),
        "ledger_tip.signature": (flip("signature"), "its signature"),
        "payloads.digest": (f"'gone' WHERE {reply}", "the reply of call 1 is missing"),
        "payloads.chunk": (f"1 WHERE {reply}", "the reply of call 1 is missing"),
        "payloads.bytes": (f"zeroblob(length(bytes)) WHERE {reply}", "reply of call 1 does not"),
        "totals.payload_bytes": ("0", "do not add up"),
    }
    columns = "SELECT it.name || '.' || column.name FROM sqlite_schema AS it, \
        pragma_table_info(it.name) AS column WHERE it.type = 'table'"
    assert {name for (name,) in sql(own_lab.store, columns)} == set(changes)
    for name, (value, message) in changes.items():
        store, (table, column) = copy(own_lab), name.split(".")
        sql(store, f"UPDATE {table} SET {column} = {value}")
        assert message in failure(own_lab, store), name
    assert own_lab("audit", "verify", first, "--store", copy(own_lab)).status == 0


@pytest.mark.slow
def test_a_change_to_any_field_of_an_entry_is_caught_even_with_new_links(own_lab):
    run(own_lab)
    rows = [text for (text,) in sql(own_lab.store, "SELECT entry FROM entries ORDER BY position")]
    store = copy(own_lab)

    def rewrite(texts, relink):
        link = bytes(32)
        for position, (text, old) in enumerate(zip(texts, rows, strict=True)):
            link = blake3(link + (text if relink else old).encode()).digest()
            update = "UPDATE entries SET entry = ?, link = ? WHERE position = ?"
            sql(store, update, text, link, position)

    def changed(value):
        if isinstance(value, dict) and value:
            name = next(iter(value))
            return {**value, name: changed(value[name])}
        if isinstance(value, bool | int | float):
            return not value if isinstance(value, bool) else value + 1
        return value + "0" if isinstance(value, str) else 1 if value is None else [*value, 1]

    for position, name in [(0, "the header"), (5, "call 4"), (9, "the verdict")]:
        [(kind, fields)] = json.loads(rows[position]).items()
        edits = [{**fields, field: changed(value)} for field, value in fields.items()]
        for field, value in fields.get("record", {}).items():
            edits.append({**fields, "record": {**fields["record"], field: changed(value)}})
        for number, edit in enumerate(edits):
            texts = rows.copy()
            texts[position] = json.dumps({kind: edit}, separators=(",", ":"))
            rewrite(texts, relink=True)
            failure(own_lab, store, "last")
            if number == 0:
                rewrite(texts, relink=False)
                assert f"entry {position} ({name})" in failure(own_lab, store, "last")
    rewrite(rows, relink=True)
    assert own_lab("audit", "verify", "--store", store).status == 0


def test_removal_and_reordering_are_caught(own_lab):
    first, last = run(own_lab)["run_id"], own_lab.run().record["run_id"]
    swap = "; ".join(
        f"UPDATE entries SET position = {to} WHERE {FIRST} AND position = {at}"
        for at, to in [(2, 99), (3, 2), (99, 3)]
    )
    delete = f"DELETE FROM entries WHERE {FIRST}"
    for change, message in [
        (swap, "entry 2 (call 1)"),
        (f"{delete} AND position = 0", "(the header) is missing"),
        (f"{delete} AND position = 5", "(call 4) is missing"),
        (f"{delete} AND position > 7", "the verdict is missing"),
        # As if its supervisor had been killed, in the hope of a new verdict.
        (f"{delete} AND position > 7; UPDATE runs SET writer = '' WHERE {ROW}", "its row"),
        (f"{delete}; DELETE FROM runs WHERE {ROW}", "has been deleted"),
    ]:
        store = copy(own_lab)
        sql(store, change)
        for name in [[], [first]]:
            found = failure(own_lab, store, *name)
            assert message in found and first in found
        assert own_lab("audit", "verify", last, "--store", store).status == 0


def test_a_run_cannot_be_deleted_without_the_key(own_lab):
    own_lab.run()
    older = (own_lab.store / "audit.sqlite").read_bytes()
    last = own_lab.run().record["run_id"]

    store = copy(own_lab)
    (store / "audit.sqlite").write_bytes(older)
    assert last in failure(own_lab, store)
    (store / "audit.sqlite").write_bytes(older[:50] + bytes(5000))
    assert "is damaged" in failure(own_lab, store)
    (store / "audit.sqlite").unlink()
    assert "deleted or replaced" in failure(own_lab, store)

    for forger, message in [(None, "was not signed"), (key(1), public(key(1)))]:
        store = copy(own_lab)
        shutil.rmtree(store / "runs" / last)
        sql(store, "DELETE FROM entries WHERE run = 2; DELETE FROM runs WHERE number = 2")
        [(link,)] = sql(store, "DELETE FROM ledger WHERE position > 1; SELECT link FROM ledger")[1:]
        sql(store, "UPDATE ledger_tip SET events = 2, link = ?", link)
        if forger:
            signed = auditing.sign(forger, "ledger", link).values()
            sql(store, "UPDATE ledger_tip SET signer = ?, signature = ?", *signed)
        assert "ledger" in failure(own_lab, store)
        # The next run signs the ledger anew, which must not hide it.
        assert own_lab("run", own_lab.task(), "--store", store).status == 0
        assert message in failure(own_lab, store)


def test_a_change_to_any_file_is_caught(own_lab):
    record = run(own_lab)
    directory = f"runs/{record['run_id']}"
    snapshot = f"programs/{record['digests']['program'].replace(':', '-')}"

    def edit(path):
        path.write_bytes(path.read_bytes().replace(b"e", b"a", 1))

    def make(path):
        path.write_text("")

    def pipe(path):
        path.unlink()
        os.mkfifo(path)

    names = ["run.json", "evaluator.log", "candidate.log", "results/metrics.json"]
    cases = [
        (f"{directory}/{name}", how, name) for name in names for how in (edit, os.unlink, pipe)
    ]
    cases += [(f"{directory}/results/new.json", make, "new.json")]
    cases += [(f"{directory}/results/empty", os.mkdir, "empty")]
    cases += [(f"{directory}/results", shutil.rmtree, "results/")]
    cases += [(f"{snapshot}/src/program.py", how, "snapshot") for how in (edit, os.unlink)]
    cases += [(f"{snapshot}/new.py", make, "snapshot"), (snapshot, shutil.rmtree, "snapshot")]
    for path, how, message in cases:
        store = copy(own_lab)
        how(store / path)
        assert message in failure(own_lab, store, "last"), (path, how)

    later = {"run_id": "0" * 32, "transcript_head": None, "started_at": "9000-01-01T00:00:00Z"}
    for change in [{"metrics": {"combined_score": 2}}, {"run_id": "0" * 32}, later]:
        store = copy(own_lab)
        (store / directory / "run.json").write_text(json.dumps(record | change))
        assert "run.json: is not the record" in failure(own_lab, store)

    for content, name in [
        ("class Candidate", "task/evaluate.py"),
        ('{"combined_score": 1}', "results/metrics.json"),
        ('"on_fault"', "policy.json"),
        ('"task.md":{', "task.json"),
    ]:
        store = copy(own_lab)
        sql(store, "DELETE FROM payloads WHERE instr(bytes, ?)", content.encode())
        assert f"{name} is missing" in failure(own_lab, store)


def test_what_is_no_failure_is_noted(own_lab):
    def notes(record):
        ran = own_lab("audit", "verify", record["run_id"], "--json")
        assert ran.status == 0, ran
        return ran.record["notes"]

    absent = own_lab.run().record
    shutil.rmtree(absent["directory"])
    assert notes(absent) == ["no_directory"]
    assert "directory is absent" in own_lab("audit", "verify").stdout
    assert notes(run(own_lab, policy="payloads.run_mib = 0")) == ["past_budget"]

    earlier, later = run(own_lab, "--out", "out"), run(own_lab, "--out", "out")
    assert (notes(earlier), notes(later)) == (["replaced"], [])

    program = own_lab.program(prelude="import time; print('asleep', flush=True); time.sleep(999)")
    supervisor = own_lab.start("run", own_lab.task(), program, "--out", "out")
    log = own_lab.path / "out/candidate.log"
    wait_for(lambda: "asleep" in log.read_text(), "the candidate")
    live = own_lab("audit", "verify", "last", "--json").record
    assert (live["notes"], notes(later)) == (["running"], ["replaced"])
    assert own_lab("audit", "pack", "last").status == 2
    supervisor.kill()
    supervisor.wait()
    assert notes(live) == ["unfinished"] and own_lab("audit", "verify").status == 0


@pytest.mark.slow
def test_a_store_verifies_while_runs_are_written_and_killed(own_lab):
    own_lab.run()
    task, programs = own_lab.task(), [own_lab.program()] * 6
    batches = [own_lab.start("run", task, *programs, "--jobs", 2) for _ in range(2)]
    while batches[0].poll() is None:
        ran = own_lab("audit", "verify")
        assert ran.status == 0, ran
    batches[1].kill()
    batches[1].wait()
    assert own_lab("audit", "verify").status == 0


@pytest.mark.each_user
def test_the_key_is_made_once_or_named_by_a_policy(lab):
    own = lab("audit", "key").stdout
    assert lab("audit", "key", "--json").record == {"public_key": own.strip()}
    assert (lab.store / "signing-key.pem").stat().st_mode & 0o077 == 0

    saved = b"\xef\xbb\xbf" + pem(key(1)).replace(b"\n", b"\r\n")
    path = lab.write("keys/key.pem", saved)
    lab.write("keys/other", "visible")
    text = f'signing_key = "{path}"\ncandidate.mounts = ["{path.parent}"]'
    policy = lab.policy(text)
    assert lab("audit", "key", "--policy", policy).stdout.strip() == public(key(1))

    def read(*paths):
        found = []
        for path in paths:
            try:
                found.append(open(path).read())
            except OSError:
                found.append("")
        return found

    paths = str(path), str(path.with_name("other"))
    assert lab.inside("candidate", read, *paths, policy=text) == ["", "visible"]

    # A killed run is closed by a command that is given no policy, and so is a pack made.
    program = lab.program(prelude="import time; time.sleep(999)")
    supervisor = lab.start("run", lab.task(), program, "--policy", policy)
    wait_for(lambda: "running" in lab("audit", "list").stdout, "the run")
    supervisor.kill()
    supervisor.wait()
    trusted = lab.write("public.txt", f"\ufeff{public(key(1)).upper()}\r\n")
    assert lab("audit", "verify", "--key", trusted).stdout.endswith("OK: 2 runs verified\n")
    lab("audit", "pack", "last", "--out", "a.pack")
    assert lab("audit", "verify", "a.pack", "--key", trusted, "--json").record["notes"] == []

    path.write_text("not a key")
    for ran in [lab.run(policy=text), lab("audit", "verify", "--key", path)]:
        assert ran.status == 2 and "key" in ran.stderr
