"""Answers JSON-RPC frames on stdin for the bundle in the directory given, with no jail.

Only for the vectors' own bundles. It lets a test reach what no command shows, such as a matrix.
"""

import json
import sys

import kernel_adapter
import parlatory_attachments

for line in sys.stdin.buffer:
    attached = [sys.stdin.buffer.read(length) for length in json.loads(line)["attachments"]]
    frame = json.loads(line, object_hook=parlatory_attachments.object_hook(attached))
    try:
        reply = {"result": kernel_adapter.handle(sys.argv[1], frame["params"]["request"])}
    except Exception as error:
        reply = {"error": {"code": -32000, "message": f"{type(error).__name__}: {error}"}}
    text, attached = parlatory_attachments.dumps(json.dumps, {"id": frame["id"], **reply})
    line = f'{text[:-1]},"attachments":{list(map(len, attached))}}}\n'
    sys.stdout.buffer.writelines([line.encode(), *attached])
    sys.stdout.flush()
