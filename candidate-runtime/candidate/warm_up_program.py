"""The program with which a worker warms up while it waits for its reset."""

import os


def handle(request: dict[str, object]) -> object:
    if request["op"] == "reset":
        return [os.sep * len(key) for key in request]
    return None
