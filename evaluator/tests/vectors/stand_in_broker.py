"""Answers JSON-RPC frames on stdin with the kernel adapter in the directory given, with no jail.

Only for the vectors' own bundles. It lets a test reach what no command shows, such as a matrix.
"""

import json
import runpy
import sys

sys.path.insert(0, sys.argv[1])
handle = runpy.run_module("kernel_adapter")["handle"]
for line in sys.stdin:
    frame = json.loads(line)
    try:
        reply = {"result": handle(frame["params"]["request"])}
    except Exception as error:
        reply = {"error": {"code": -32000, "message": f"{type(error).__name__}: {error}"}}
    print(json.dumps({"jsonrpc": "2.0", "id": frame["id"], **reply}), flush=True)
