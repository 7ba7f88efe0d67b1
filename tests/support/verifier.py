"""An independent verifier of chains, ledgers and packs. It uses only what docs/audit.md says.

python tests/support/verifier.py PACK PUBLIC_KEY
"""

import json
import sqlite3
import sys
import tarfile
from contextlib import closing

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def signed(purpose, digest, signer, signature):
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer.removeprefix("ed25519:")))
    key.verify(bytes.fromhex(signature), f"parlatory {purpose} 1\n".encode() + digest)
    return signer


def expect(payload, content):
    found = f"blake3:{blake3(content).hexdigest()}", len(content)
    assert found == (payload["digest"], payload["bytes"])
    return content


def chain(rows, signature, pruned, of_call, of_file):
    """Checks (link, entry) pairs, and returns the run's record and its signer."""
    link, entries = bytes(32), []
    for stored, text in rows:
        link = blake3(link + text).digest()
        assert link == stored
        entries.append(json.loads(text))
    header, verdict = entries[0]["header"], entries[-1]["verdict"]
    for index, entry in enumerate(entries[1:-1]):
        call = entry["call"]
        assert call["index"] == index
        for payload in call["request"], call["reply"]:
            if payload and payload["kept"] and not pruned:
                expect(payload, of_call(payload))
    code = expect(header["evaluator_code"], of_file("task.json", header["evaluator_code"]))
    files = {"policy.json": header["whole_policy"], **verdict["logs"]}
    files |= {f"task/{path}": payload for path, payload in json.loads(code).items()}
    files |= {f"results/{path}": payload for path, payload in verdict["results"].items()}
    for name, payload in files.items():
        if payload["kept"]:
            expect(payload, of_file(name, payload))
    record = {**verdict["record"], "transcript_head": f"blake3:{link.hex()}"}
    return record, signed("run", link, **signature)


def database(path):
    """The record and the signer of each run in one of a store's databases."""
    with closing(sqlite3.connect(path)) as connection:
        query = connection.execute

        def content(payload):
            sql = "SELECT bytes FROM payloads WHERE digest = ? ORDER BY chunk"
            return b"".join(chunk for (chunk,) in query(sql, [payload["digest"]]))

        [(name, _, _, *signature)] = query("SELECT * FROM ledger_tip")
        link, events = blake3(name.encode()).digest(), {}
        for _, event, run, detail, stored in query("SELECT * FROM ledger ORDER BY position"):
            link = blake3(link + f"{event}\n{run}\n{detail}".encode()).digest()
            assert link == stored
            events[event, run] = detail
        signed("ledger", link, *signature)

        runs = []
        for run in (run for event, run in events if event == "begun"):
            [row] = query("SELECT number, signer, signature FROM runs WHERE id = ?", [run])
            sql = "SELECT link, cast(entry AS BLOB) FROM entries WHERE run = ? ORDER BY position"
            signature, pruned = {"signer": row[1], "signature": row[2]}, ("pruned", run) in events
            rows = query(sql, row[:1])
            record, signer = chain(rows, signature, pruned, content, lambda _, it: content(it))
            assert events["ended", run] == f"{record['transcript_head'][7:]} {signer}"
            runs.append((record, signer))
        return runs


def pack(path):
    """The record and the signer of each run in a pack."""
    with tarfile.open(path) as archive:
        listing, signature = map(archive.extractfile, ["pack.json", "signature.json"])
        listing = listing.read()
        signed("pack", blake3(listing).digest(), **json.load(signature))
        return [packed(archive, run) for run in json.loads(listing)["runs"]]


def packed(archive, run):
    def file(name):
        return archive.extractfile(f"runs/{run['run_id']}/{name}")

    def of_call(payload):
        if payload["bytes"] < 16384:
            return small.readline()[:-1]
        return file("payloads/" + payload["digest"].replace(":", "-")).read()

    small = file("payloads.jsonl")
    rows = ((bytes.fromhex(line[:64].decode()), line[65:-1]) for line in file("chain.txt"))
    return chain(rows, run["signed"], run["pruned"], of_call, lambda name, _: file(name).read())


if __name__ == "__main__":
    for record, signer in pack(sys.argv[1]):
        assert signer == sys.argv[2]
        print(record["run_id"], record["transcript_head"], record["metrics"])
