"""What our rows are measured against. As a script, it is both ends of the plain echo."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import time

from payloads import seconds_per_echo


def t0(python: str) -> float:
    began = time.perf_counter()
    subprocess.run([python, "-I", "-c", "import numpy"], check=True)
    return time.perf_counter() - began


def bubblewrap_command() -> list[str]:
    bwrap = shutil.which("bwrap") or sys.exit("install bubblewrap from the system's packages")
    jail = [bwrap, "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
    return [*jail, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]


def bubblewrap(python: str, library: str) -> float:
    """From its start to Python's first line. The time to end it is not counted."""
    command = [*bubblewrap_command(), python, "-I", "-u", "-c", f"import {library}; print()"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise RuntimeError(f"bubblewrap could not start Python with {library}")
        return time.perf_counter() - began


def plain_echo(python: str, kind: str, count: int) -> float:
    return float(subprocess.check_output([python, __file__, kind, str(count)]))


def _echo(kind: str, count: int) -> float:
    near, far = socket.socketpair()
    if not os.fork():
        near.close()
        for line in far.makefile("rb", 1 << 16):
            far.sendall(json.dumps(json.loads(line), separators=(",", ":")).encode() + b"\n")
        os._exit(0)
    replies = near.makefile("rb", 1 << 16)

    def call(request: object) -> object:
        near.sendall(json.dumps(request, separators=(",", ":")).encode() + b"\n")
        return json.loads(replies.readline())

    return seconds_per_echo(call, kind, count)


if __name__ == "__main__":
    print(_echo(sys.argv[1], int(sys.argv[2])))
