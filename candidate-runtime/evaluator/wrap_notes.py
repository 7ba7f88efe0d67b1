"""What all processes in a wrapped evaluator's jail share: the settings, and notes for the driver.

A note is a file, because an evaluator may catch any exception, and in any process.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal

RESULTS = Path("/results")
SETTINGS: dict[str, Any] = json.loads(Path(__file__).with_name(".wrap.json").read_bytes())

# fault    the program sent what it may not
# raised   its last call ended in an exception
# told     it has been given data, which its messages could now repeat
# refused  the evaluator tried to send what cannot be sent
# read     it read the stand-in as text
# died     it ended in an exception
Note = Literal["fault", "raised", "told", "refused", "read", "died"]


def write(note: Note, text: str = "") -> None:
    _path(note).write_text(text, "utf-8", "replace")


def read(note: Note) -> str | None:
    try:
        return _path(note).read_text("utf-8", "replace")
    except FileNotFoundError:
        return None


def erase(note: Note) -> None:
    _path(note).unlink(missing_ok=True)


def _path(note: Note) -> Path:
    return RESULTS / f"{note}.note"
