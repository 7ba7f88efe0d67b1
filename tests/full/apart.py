"""Wrappers that run a command in namespaces of its own. As a script, this sets them up."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

# Some tests need a user with an account.
NOBODY = 65_534
MS_BIND_RECURSIVE = 0x5000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def reaching_python():
    """For root: lets an ordinary user reach this Python, even if it lies in root's home."""
    return ["unshare", "--mount", sys.executable, __file__, "reach"]


def unprivileged():
    """As an ordinary user, with empty temporary directories, and no network but a loopback."""
    unshare = ["unshare", "--mount", "--net", "--ipc", "--pid", "--kill-child", "--mount-proc"]
    setpriv = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "--no-new-privs"]
    if os.geteuid() == 0:
        setpriv += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    else:
        unshare += ["--map-current-user", "--keep-caps"]
    # The shell stays as pid 1, and reaps orphans.
    shell = ["sh", "-c", '"$@"; exit', "sh"]
    return [*unshare, sys.executable, __file__, "isolate", *setpriv, *shell]


def mount(source, target, kind=None, flags=0):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), None) != 0:
        raise OSError(ctypes.get_errno(), "cannot mount", str(target))


def cover(directories):
    """Empties these, and those above Python that others may not enter, but keeps Python in view."""
    prefixes = [Path(sys.base_prefix), Path(sys.prefix)]
    kept = {path: os.open(path, os.O_PATH) for path in prefixes}
    closed = [up for path in prefixes for up in path.parents if not up.stat().st_mode & 1]
    for directory in sorted({*map(Path, directories), *closed}, reverse=True):
        mount("tmpfs", directory, b"tmpfs")
    for path, fd in kept.items():
        if not path.exists():
            path.mkdir(parents=True)
            mount(f"/proc/self/fd/{fd}", path, flags=MS_BIND_RECURSIVE)


if __name__ == "__main__":
    _, mode, *command = sys.argv
    os.umask(0o022)
    cover(["/tmp", "/var/tmp", "/dev/shm", "/run"] if mode == "isolate" else [])
    if mode == "isolate":
        fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # A shell has its background jobs ignore the first two, and Python ignores the others.
    for number in [signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ]:
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)
