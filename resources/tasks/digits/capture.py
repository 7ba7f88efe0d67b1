"""The task format requires this module. The evaluators do not need it: the jails keep the logs."""

import io
from contextlib import ExitStack, redirect_stderr, redirect_stdout


class OutputCapture:
    """Collects what Python code prints inside a `with` block."""

    def __init__(self) -> None:
        self.stdout = io.StringIO()
        self.stderr = io.StringIO()
        self._redirects = ExitStack()

    def __enter__(self) -> "OutputCapture":
        self._redirects.enter_context(redirect_stdout(self.stdout))
        self._redirects.enter_context(redirect_stderr(self.stderr))
        return self

    def __exit__(self, *_: object) -> None:
        self._redirects.close()
