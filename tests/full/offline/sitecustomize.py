"""Notes every host that a Python process turns to, and refuses all but the scripted model."""

import os
import sys


def _hook(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host, port = arguments[1][:2]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host, port = (*arguments, None)[:2]
    else:
        return
    address = f"{host.decode() if isinstance(host, bytes) else host}:{port}"
    with open(os.environ["CONTACTS_LOG"], "a") as log:
        print(address, file=log)
    if address != os.environ["MODEL_ADDRESS"]:
        raise PermissionError(f"the test allows no contact with {address}")


sys.addaudithook(_hook)
