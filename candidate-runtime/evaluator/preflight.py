"""Usage: preflight.py TASK EVALUATOR HIDDEN...

Prints, as JSON, why an evaluator is certain not to get past its imports, or null. It runs none of
the task's code, and follows only the imports that a file makes unconditionally.
"""

import ast
import importlib.util
import json
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

# Once a statement has done one of these, any name might be found.
MOVES_IMPORTS = re.compile(r"\bsys\.(path|modules|meta_path)|addsitedir|from sys import")
# Every jail has this module, but the host's Python does not.
PROVIDED_MODULE = "parlatory_arrays"


class CheckEnded(Exception):
    """Carries the problem, or None where nothing further can be known."""


def imported(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
        return [statement.module]
    return []


def check(file: Path, task: Path, hidden: set[Path], seen: set[Path]) -> None:
    seen.add(file)
    name, source = file.relative_to(task), file.read_bytes()
    try:
        compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise CheckEnded(f"{name} is not valid Python: {error}") from None

    for statement in ast.parse(source).body:
        if MOVES_IMPORTS.search(ast.unparse(statement)):
            raise CheckEnded(None)
        for module in (path.partition(".")[0] for path in imported(statement)):
            beside = PathFinder.find_spec(module, [str(task)])
            origin = Path(beside.origin) if beside and beside.origin else None
            if beside and origin not in hidden:
                if origin and origin.suffix == ".py" and origin not in seen:
                    check(origin, task, hidden, seen)
            elif module not in {*sys.modules, PROVIDED_MODULE} and not importlib.util.find_spec(
                module
            ):
                why = "this Python lacks; install it, or name another with --python"
                if beside:
                    why = "the final plane cannot see; move what both planes need into a helper"
                raise CheckEnded(f"{name} imports {module} at line {statement.lineno}, which {why}")


def main(task: Path, evaluator: Path, *hidden: Path) -> object:
    try:
        check(task / evaluator, task, {task / path for path in hidden}, set())
    except CheckEnded as ended:
        return ended.args[0]
    return None


if __name__ == "__main__":
    print(json.dumps(main(*map(Path, sys.argv[1:]))))
