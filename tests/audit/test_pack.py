"""A pack carries a run to a machine that has nothing else, and is trusted with nothing there."""

import json
import os
import random
import shutil
import tarfile

import pytest
from blake3 import blake3

from support import verifier
from support.auditing import Unpacked, key, public, run, sql

READERS = ["show", "export", "lint", "report", "replay", "verify", "pack", "merge"]


@pytest.fixture
def pack(own_lab):
    run(own_lab)
    assert own_lab("audit", "pack", "last", "--out", "sound.pack").status == 0
    return own_lab.path / "sound.pack"


def refusal(lab, unpacked, *more):
    ran = lab("audit", "verify", unpacked.write(lab.path / "bad.pack", *more))
    assert ran.status == 1, ran
    return ran.stdout


def test_a_pack_needs_no_store_no_task_and_no_python(lab):
    record = run(lab, files={f"{'deep/' * 30}helper.py": "pass"})
    signer = lab("audit", "key").stdout.strip()
    made = lab("audit", "pack", "last", "--json")
    assert "warning" in made.stderr and "sealed inputs" in made.stderr
    path = lab.path / made.record["pack"]
    assert path.stat().st_mode & 0o077 == 0
    calls = lab("audit", "export", "last").stdout
    shutil.rmtree(lab.store)
    shutil.rmtree(record["task"])
    lab.python, lab.environment["PATH"] = None, "/nowhere"

    checked = lab("audit", "verify", path.name, "--key", signer)
    assert checked.status == 0 and "not checked" not in checked.stdout
    unknown = lab("audit", "verify", path)
    assert unknown.status == 1 and f"intact, but is signed by {signer}" in unknown.stdout
    other = lab("audit", "verify", path, "--key", public(key(1)))
    assert other.status == 1 and signer in other.stdout
    assert lab("audit", "show", path, "--json").record == record
    assert lab("audit", "export", path).stdout == calls
    assert not lab.store.exists()

    assert verifier.pack(path) == [(record, signer)]
    unpacked = Unpacked(path)
    assert b"def moody" in unpacked["program/src/program.py"]
    assert b"def varied" in unpacked["task/script.py"] and unpacked["task/task_contract.json"]
    assert unpacked["evaluator.log"] == b"the evaluator speaks\n"
    assert b"answers" not in b"".join(name.encode() for name in unpacked.files)


def test_a_change_to_any_member_or_its_removal_is_caught(own_lab, pack):
    assert own_lab("audit", "verify", Unpacked(pack).write(own_lab.path / "same.pack")).status == 0
    for name, content in list(Unpacked(pack).files.items())[1:]:
        unpacked = Unpacked(pack)
        for changed in [content + b"0", content[:-2] + b"#\n"] if content else []:
            unpacked.files[name] = changed
            refusal(own_lab, unpacked)
        del unpacked.files[name]
        refusal(own_lab, unpacked)

    lines = Unpacked(pack)["chain.txt"].splitlines(keepends=True)
    for changed, message in [
        (lines[:3] + lines[4:], "entry 3 (call 2)"),
        ([*lines[:2], lines[3], lines[2], *lines[4:]], "entry 2 (call 1)"),
        (lines[:-1], "the verdict is missing"),
    ]:
        unpacked = Unpacked(pack)
        unpacked["chain.txt"] = b"".join(changed)
        assert message in refusal(own_lab, unpacked)
        assert own_lab("audit", "show", "bad.pack").status == 2


def test_no_byte_of_a_pack_can_change_unnoticed(own_lab, pack):
    content, rng, path = pack.read_bytes(), random.Random(1), own_lab.path / "bad.pack"
    for at in [*rng.sample(range(10, len(content)), 60), len(content) - 1]:
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :])
        assert own_lab("audit", "verify", path).status == 1, at
    for changed in [content[:100], content[:3000], content[:-512], content + b"x"]:
        path.write_bytes(changed)
        assert own_lab("audit", "verify", path).status == 1


def test_another_key_cannot_replace_the_signers(own_lab, pack):
    signer = own_lab("audit", "key").stdout.strip()
    forged = Unpacked(pack).forge(key(1)).write(own_lab.path / "forged.pack")
    assert own_lab("audit", "verify", forged, "--key", public(key(1))).status == 0
    assert own_lab("audit", "verify", forged, "--key", signer).status == 1

    unpacked = Unpacked(pack)
    unpacked.list["runs"][0]["pruned"] = True
    unpacked.files = {name: it for name, it in unpacked.files.items() if "payloads/" not in name}
    unpacked["payloads.jsonl"] = b""
    unpacked.files["pack.json"] = json.dumps(unpacked.list).encode()
    assert "pack.json does not match its signature" in refusal(own_lab, unpacked)
    ran = own_lab("audit", "verify", unpacked.relist(key(1)).write(forged), "--key", signer)
    assert ran.status == 1 and "says that they were pruned" in ran.stdout


def test_a_signed_transcript_that_breaks_the_rules_is_caught(own_lab, pack):
    def put(path, value):
        def edit(entries):
            for place in path.split("+"):
                *parents, last = [int(it) if it.isdigit() else it for it in place.split(".")]
                target = entries
                for name in parents:
                    target = target[name]
                target[last] = value

        return edit

    limit = "0.header.limits.{0}+9.verdict.record.limits.{0}".format
    for edit, message in [
        (put(limit("max_rpc_calls"), 3), "call 3 was not refused"),
        (put(limit("on_fault"), "void"), "`outcome` contradicts"),
        (put("0.header.allowed_resets.declared", [0, 7]), "call 7 was not refused"),
        (put("0.header.allowed_resets.declared", [0, 1, 2]), "`outcome` contradicts"),
        (put("1.call.reset", None), "call 0 was not refused"),
        (put("2.call.episode", 1), "call 1 has the wrong index or episode"),
        (put("2.call.status", "refused"), "call 1 was refused"),
        (put("2.call.fault", "signal"), "call 1 has a status"),
        (put("7.call.fault", "exception"), "call 6 reached a candidate"),
        (put("9.verdict.record.rpc_calls", 7), "`rpc_calls` contradicts"),
        (put("9.verdict.record.resets", [0]), "`resets` contradicts"),
        (put("9.verdict.record.faults", []), "`faults` contradicts"),
        (put("9.verdict.record.outcome", "rpc_limit"), "`outcome` contradicts"),
        (put("9.verdict.record.blame", "host"), "`blame` contradicts"),
        (put("9.verdict.record.limits.max_rpc_calls", 9), "`limits` is not the header's"),
        (put("9.verdict.record.metrics.combined_score", 2), "not those of the results"),
        (put("9.verdict.record.correct", False), "not those of the results"),
        (put("9.verdict.record.digests.results", None), "do not match the verdict's digest"),
        (lambda entries: entries.append(entries[1]), "follows the verdict"),
    ]:
        assert message in refusal(own_lab, Unpacked(pack).forge(key(1), edit))

    for request, message in [
        (b'{"op":"reset","seed":5}', "another seed than its request"),
        (b'{"op":"reset","seed":0,"x":NaN}', "is not valid"),
        (b'{"op":"call"},"timeout_seconds":1', "is not valid"),
    ]:
        unpacked = Unpacked(pack)
        _, rest = unpacked["payloads.jsonl"].split(b"\n", 1)
        unpacked["payloads.jsonl"] = request + b"\n" + rest
        digest = f"blake3:{blake3(request).hexdigest()}"
        edit = put("1.call.request", {"digest": digest, "bytes": len(request), "kept": True})
        assert message in refusal(own_lab, unpacked.forge(key(1), edit))


@pytest.mark.slow
def test_every_command_refuses_a_malformed_pack(own_lab, pack):
    def member(name, kind=tarfile.REGTYPE):
        info = tarfile.TarInfo(name)
        info.type, info.linkname = kind, str(own_lab.path / "escaped")
        return info

    def forged(edit):
        return Unpacked(pack).forge(key(1), edit)

    def huge(entries):
        entries[1]["call"]["request"]["bytes"] = 2**63

    def climbing(entries):
        results = entries[-1]["verdict"]["results"]
        results["../../../../escaped"] = results["metrics.json"]

    def misplaced(entries):
        entries[0]["header"]["digests"]["program"] = "../../escaped"

    program = Unpacked(pack).prefix + "program/"
    members = [member(program + "../" * 5 + "escaped"), member(str(own_lab.path / "escaped"))]
    members += [member(program + "link", kind) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE)]
    members += [member(program + "src/program.py"), member("x" * 30_000)]
    cases = [(Unpacked(pack), [it], READERS) for it in members]
    cases += [(forged(huge), [], READERS), (forged(misplaced), [], READERS)]
    cases += [(forged(climbing), [], ["report", "verify", "pack", "merge"])]
    swapped = Unpacked(pack)
    swapped["program/src/program.py"] = b"handle = print\n"
    cases += [(swapped, [], ["report", "replay", "verify", "pack", "merge"])]
    cases += [(Unpacked(pack), [member("extra")], ["verify"])]
    for unpacked, more, commands in cases:
        path = unpacked.write(own_lab.path / "bad.pack", *more)
        for command in commands:
            ran = own_lab("audit", command, path, "--store", "inbox")
            assert ran.status in (1, 2), (command, ran)
    assert not list(own_lab.path.rglob("escaped"))
    assert own_lab("audit", "list", "--json", "--store", "inbox").stdout == ""

    def countless(entries):
        entries[-1]["verdict"]["record"]["unlisted_exceptions"] = 2**64 - 1

    assert own_lab("audit", "show", forged(countless).write(own_lab.path / "bad.pack")).status == 0

    def escapes(entries):
        entries[0]["header"]["task"] = entries[-1]["verdict"]["record"]["task"] = "\x1b[2J"
        entries[-1]["verdict"]["record"]["\x1b[2J"] = 0

    for edit in [escapes, lambda it: (escapes(it), it[-1]["verdict"]["record"].pop("\x1b[2J"))]:
        path = forged(edit).write(own_lab.path / "bad.pack")
        ran = [own_lab("audit", command, path) for command in ("show", "verify")]
        shown = "".join(it.stdout + it.stderr for it in ran)
        assert "[2J" in shown and "\x1b" not in shown


def test_what_is_not_a_pack_is_refused_by_name(own_lab, pack):
    os.mkfifo(own_lab.path / "pipe.pack")
    newer = Unpacked(pack)
    newer.files["pack.json"] = b'{"pack_version": 3, "more": []}'
    for path, message in [
        (own_lab.write("empty.pack", ""), "is not a pack"),
        (own_lab.store, "is not a pack"),
        ("pipe.pack", "is not a pack"),
        ("absent.pack", "does not exist"),
        (newer.write(own_lab.path / "newer.pack"), "has format 3"),
    ]:
        ran = own_lab("audit", "verify", path)
        assert ran.status == 2 and message in ran.stderr


def test_pack_replaces_only_a_pack_and_packs_only_what_verifies(own_lab, pack):
    before, mine = pack.read_bytes(), own_lab.write("notes.txt", "mine")
    assert own_lab("audit", "pack", "last", "--out", mine).status == 2
    assert own_lab("audit", "pack", "last", "--out", "no/such/directory").status == 2
    for name in ["last", pack]:
        assert own_lab("audit", "pack", name, "--out", pack).status == 0
    sql(own_lab.store, "DELETE FROM entries WHERE position = 2")
    ran = own_lab("audit", "pack", "last", "--out", pack)
    assert ran.status == 1 and "(call 1) is missing" in ran.stderr
    assert (mine.read_text(), pack.read_bytes()) == ("mine", before)
