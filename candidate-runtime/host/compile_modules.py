"""Compiles our own modules for this interpreter, and prints how many there were.

python compile_modules.py MODULES OUTPUT

MODULES lists each module's path in a jail, and its text. OUTPUT becomes their `__pycache__`.
"""

import json
import os
import py_compile
import sys


def main(listing: str, output: str) -> None:
    with open(listing, "rb") as file:
        modules = json.load(file)
    # A jail may have a uid of its own.
    os.umask(0o022)
    source = f"{listing}.py"
    for path, text in modules:
        with open(source, "wb") as copy:
            copy.write(text.encode())
        name = os.path.basename(path).removesuffix(".py")
        py_compile.compile(
            source,
            f"{output}/{name}.{sys.implementation.cache_tag}.pyc",
            dfile=path,
            doraise=True,
            optimize=0,
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )
    print(f"\n{len(modules)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
