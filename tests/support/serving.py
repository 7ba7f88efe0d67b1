"""Starts a resident `parlatory serve` as a lab's user, behind either of its fronts."""

import contextlib
import http.client
import json
import os
import shlex
import sys
from unittest import mock
from urllib.parse import urlsplit

from support.lab import ROOT, TIMEOUT


@contextlib.contextmanager
def pool(lab, **options):
    """This checkout's `Pool`, whose child starts as the lab's other commands do."""
    variables = (f"{name}={value}" for name, value in lab.environment.items())
    command = shlex.join(map(str, ["env", "-i", "-C", lab.path, *variables, *lab.command()]))
    script = lab.write("bin/parlatory", f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    lab.hand_over()
    with (
        mock.patch.object(sys, "path", [str(ROOT / "supervisor/python"), *sys.path]),
        mock.patch.dict(os.environ, PATH=f"{script.parent}{os.pathsep}{os.environ['PATH']}"),
        __import__("parlatory").Pool(**options) as started,
    ):
        yield started


def listen(lab, *flags):
    """A server on loopback, and its URL."""
    process = lab.start("serve", "--listen", "127.0.0.1:0", "--json", *flags)
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return process, json.loads(line)["url"]


def post(url, **body):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT)) as server:
        server.request("POST", parts.path, json.dumps(body))
        reply = server.getresponse()
        answer = json.load(reply)
    assert reply.status == 200, answer
    return answer
