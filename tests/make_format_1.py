"""Makes the store and the pack in fixtures/format-1, which every later release must open.

    .venv/bin/python tests/make_format_1.py target/debug/parlatory

Once format 1 has been released, they must never be made again.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import audit_lab
import final_lab
from lab import ROOT, Lab, wait_for

FIXTURES = ROOT / "tests/fixtures/format-1"
# Records hold absolute paths and a list of packages. These say nothing of the host.
PLACE = Path("/tmp/parlatory-format-1")
KEY = audit_lab.key(1)


def fill(lab):
    """Runs of every kind. Returns the id of the last final attempt."""

    def succeed(*arguments):
        ran = lab(*arguments, "--json")
        assert ran.status == 0, ran
        return ran.record

    lab.write("store/signing-key.pem", audit_lab.pem(KEY))
    lab.run()
    succeed("audit", "prune", "--older-than", "0")
    audit_lab.run(lab, policy="payloads.run_mib = 0")
    audit_lab.run(lab)
    lab.run(max_candidate_rpc_calls=1)

    killed = lab.start("run", lab.task(), lab.program(prelude="import time; time.sleep(99)"))
    wait_for(lambda: "running" in lab("audit", "list").stdout, "the run")
    killed.kill()
    killed.communicate()

    task = final_lab.task(lab)
    succeed("run", task)
    succeed("final", task, "--smoke")
    succeed("freeze", task)
    succeed("final", task)
    (task / "helper.py").write_text("# A changed evaluator may run on the same data.\n")
    return succeed("final", task)["run_id"]


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(binary):
    PLACE.mkdir()
    try:
        venv = ["/usr/bin/python3", "-m", "venv", "--without-pip", PLACE / "venv"]
        subprocess.run(venv, check=True)
        lab = Lab(PLACE, shutil.copy(binary, PLACE), PLACE / "venv/bin/python", None)
        lab.environment["PATH"] = "/usr/bin:/bin"
        assert lab("audit", "pack", fill(lab), "--out", FIXTURES / "final.pack").status == 0
        (FIXTURES / "final.pack").chmod(0o644)
        (FIXTURES / "public-key.txt").write_text(lab("audit", "key").stdout)

        keys = ["run_id", "plane", "outcome", "metrics", "rpc_calls", "transcript_head"]
        lists = [lab("audit", "list", "--json", *flag).records for flag in ([], ["--sealed"])]
        runs = [json.dumps({key: it[key] for key in keys}) + "\n" for it in lists[0] + lists[1]]
        (FIXTURES / "runs.jsonl").write_text("".join(runs))

        # The tests make this key again. A private key in a repository only alarms people.
        (lab.store / "signing-key.pem").unlink()
        with tarfile.open(FIXTURES / "store.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as archive:
            archive.add(lab.store, "store", filter=anonymous)
    finally:
        subprocess.run(["chmod", "-R", "u+w", PLACE], check=True)
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(sys.argv[1])
