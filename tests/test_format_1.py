"""A store and a pack of format 1 open, verify and take new runs, in every release."""

import json
import shutil
import subprocess

import verifier
from audit_lab import pem
from make_format_1 import FIXTURES, KEY

RUNS = [json.loads(line) for line in (FIXTURES / "runs.jsonl").read_text().splitlines()]
SIGNER = (FIXTURES / "public-key.txt").read_text().strip()


def known(records):
    return [{key: record[key] for key in RUNS[0]} for record in records]


def test_the_store(own_lab):
    def listed(*flags):
        books = [[], ["--sealed"]]
        return [
            it for book in books for it in own_lab("audit", "list", "--json", *book, *flags).records
        ]

    subprocess.run(["tar", "-xzf", FIXTURES / "store.tar.gz", "-C", own_lab.path], check=True)
    checked = [verifier.database(own_lab.store / f"{book}.sqlite") for book in ("audit", "sealed")]
    assert known(record for record, _ in checked[0] + checked[1]) == RUNS
    assert known(listed()) == RUNS
    ran = own_lab("audit", "verify", "--key", SIGNER)
    assert ran.stdout.endswith(f"OK: {len(RUNS)} runs verified\n") and "absent" not in ran.stdout
    for run in RUNS:
        assert len(own_lab("audit", "export", run["run_id"]).records) == run["rpc_calls"]
        assert own_lab("audit", "report", run["run_id"]).status == 0
    assert own_lab("audit", "merge", own_lab.store, "--store", "new").status == 0
    assert known(listed("--store", "new")) == RUNS

    own_lab.write("store/signing-key.pem", pem(KEY))
    assert own_lab.run().status == own_lab("audit", "prune", "--older-than", "0").status == 0
    assert own_lab("audit", "verify").stdout.endswith(f"OK: {len(RUNS) + 1} runs verified\n")


def test_the_pack(own_lab):
    pack, attempts = shutil.copy(FIXTURES / "final.pack", own_lab.path), RUNS[-2:]
    assert known(record for record, _ in verifier.pack(pack)) == attempts
    ran = own_lab("audit", "verify", pack, "--key", SIGNER, "--json")
    heads = [line["transcript_head"] for line in ran.records]
    assert ran.status == 0 and heads == [run["transcript_head"] for run in attempts]
    assert known(own_lab("audit", "show", pack, "--json").records) == attempts[-1:]
    assert own_lab("audit", "export", pack).records[1]["request"]["answers"] == "final answers\n"
    assert own_lab("audit", "report", pack).status == 0
