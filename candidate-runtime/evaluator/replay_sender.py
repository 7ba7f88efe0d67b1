"""Stands in for the evaluator in a replay: sends each frame of a file, and waits for its reply.

The supervisor sees the replies as the broker records them, and compares them there.
"""

import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as broker, open(sys.argv[1], "rb") as frames:
    broker.connect(os.environ["AGENTIC_CANDIDATE_SOCKET"])
    replies = broker.makefile("rb")
    for frame in frames:
        broker.sendall(frame)
        replies.readline()
