"""Stops an evaluator that has read a source file which is hidden from it.

Such a file may be a program, so its name is a link to a placeholder. It may also be a helper,
without which the score would be wrong. The kernel sets the placeholder's access time whichever
process reads it, so a worker, a shell and a compiler need no hooks.
"""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

_DIRECTORY = Path("/dev/shm/.hidden")
_TEXT = 'raise RuntimeError("this file is hidden from the evaluator")\n'
_MAX_NAMED = 5


class Placeholders:
    def __init__(self, listing: Path) -> None:
        self.names: list[str] = json.loads(listing.read_bytes())
        for path in map(_DIRECTORY.joinpath, self.names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_TEXT)
            path.chmod(0o555)
            os.utime(path, (0, time.time()))

    def why_stop(self) -> str | None:
        read = [it for it in self.names if (_DIRECTORY / it).stat().st_atime]
        if not read:
            return None
        more = f" and {len(read) - _MAX_NAMED} more" if len(read) > _MAX_NAMED else ""
        return (
            f"the evaluator read {', '.join(read[:_MAX_NAMED])}{more}, which it is not shown; "
            "list its helpers' paths in evaluate.py, and move programs out of the task"
        )
