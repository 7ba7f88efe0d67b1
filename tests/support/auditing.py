"""A run with a little of everything, and ways to tamper with what is kept of it."""

import io
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

from blake3 import blake3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def varied(candidate):
    """Calls 0 to 7: a reset, a small call, a large one twice, an exception, a death, and so on."""
    print("the evaluator speaks")
    candidate.reset()
    candidate.call(small=1)
    for _ in range(2):
        candidate.call(large="x" * 20_000)
    candidate.attempt("raise")
    candidate.attempt("exit")
    candidate.attempt("too late")
    candidate.reset()


def moody(request):
    import os

    print("the candidate speaks")
    if request["op"] == "exit":
        os._exit(3)
    return {"reset": "ready", "call": ["answer", len(request)]}[request["op"]]


def run(lab, *flags, **options):
    ran = lab.run(varied, moody, *flags, episodes=2, **options)
    assert ran.status == 0, ran
    return ran.record


def sql(store, statements, *parameters, partition="audit.sqlite"):
    with closing(sqlite3.connect(store / partition)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for statement in statements.split(";"):
            rows = database.execute(statement, parameters).fetchall()
        return rows


def copy(lab, store=None):
    """A copy of a store, to damage."""
    shutil.rmtree(lab.path / "copy", ignore_errors=True)
    return shutil.copytree(store or lab.store, lab.path / "copy")


def key(seed):
    return Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32)


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption())


def public(key):
    return f"ed25519:{key.public_key().public_bytes_raw().hex()}"


def sign(key, purpose, digest):
    signature = key.sign(f"parlatory {purpose} 1\n".encode() + digest)
    return {"signer": public(key), "signature": signature.hex()}


class Unpacked:
    """A pack in memory. A directory's content is None."""

    def __init__(self, path):
        with tarfile.open(path) as archive:
            self.files = {
                member.name: archive.extractfile(member).read() if member.isfile() else None
                for member in archive
            }
        self.list = json.loads(self.files["pack.json"])
        self.prefix = f"runs/{self.list['run_id']}/"

    def __getitem__(self, name):
        return self.files[self.prefix + name]

    def __setitem__(self, name, content):
        self.files[self.prefix + name] = content

    def __delitem__(self, name):
        del self.files[self.prefix + name]

    def forge(self, key, edit=lambda entries: None):
        """Lets `edit` change the main run's entries, and signs what comes of it."""
        entries = [json.loads(line[65:]) for line in self["chain.txt"].splitlines()]
        edit(entries)
        link, self["chain.txt"] = bytes(32), b""
        for text in (json.dumps(entry).encode() for entry in entries):
            link = blake3(link + text).digest()
            self["chain.txt"] += link.hex().encode() + b" " + text + b"\n"
        [listed] = [run for run in self.list["runs"] if run["run_id"] == self.list["run_id"]]
        listed.update(transcript_head=f"blake3:{link.hex()}", signed=sign(key, "run", link))
        return self.relist(key)

    def relist(self, key):
        text = self.files["pack.json"] = json.dumps(self.list).encode()
        signature = sign(key, "pack", blake3(text).digest())
        self.files["signature.json"] = json.dumps(signature).encode()
        return self

    def write(self, path, *more):
        """`more` are members with no content."""
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
            for name, content in self.files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content or b"")
                member.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
                archive.addfile(member, io.BytesIO(content or b""))
            for member in more:
                archive.addfile(member)
        return path
