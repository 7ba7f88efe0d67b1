"""Answers JSON-RPC frames on stdin for the bundle in the directory given, with no jail.

Only for the vectors' own bundles. It lets a test reach what no command shows, such as a matrix.
"""

import json
import sys

import kernel_adapter

for line in sys.stdin:
    frame = json.loads(line)
    try:
        reply = {"result": kernel_adapter.handle(sys.argv[1], frame["params"]["request"])}
    except Exception as error:
        reply = {"error": {"code": -32000, "message": f"{type(error).__name__}: {error}"}}
    print(json.dumps({"jsonrpc": "2.0", "id": frame["id"], **reply}), flush=True)
