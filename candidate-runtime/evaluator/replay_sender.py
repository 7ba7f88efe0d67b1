"""Stands in for the evaluator in a replay: sends each frame of a file, and waits for its reply.

Before each frame is a line with its length, and the seconds after which the evaluator gave up on it
by closing its connection, or 0. The supervisor sees the replies as the broker records them, and
compares them there.
"""

import os
import socket
import sys

with open(sys.argv[1], "rb") as frames:
    while header := frames.readline():
        length, patience = header.split()
        with socket.socket(socket.AF_UNIX) as broker:
            broker.connect(os.environ["AGENTIC_CANDIDATE_SOCKET"])
            broker.sendall(frames.read(int(length)))
            broker.settimeout(float(patience) or None)
            try:
                broker.recv(1)
            except TimeoutError:
                pass
