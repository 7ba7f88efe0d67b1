"""Lets a new interpreter import the candidate under the name that its worker gave it.

Pools that do not fork, joblib's among them, send a function by that name.
"""

import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location

_path = os.environ["PARLATORY_ENTRYPOINT"]
_loader = SourceFileLoader(__name__, _path)
_spec = spec_from_file_location(__name__, _path, loader=_loader)
assert _spec is not None
if os.path.dirname(_path) not in sys.path:
    sys.path.insert(0, os.path.dirname(_path))
_module = sys.modules[__name__] = module_from_spec(_spec)
_loader.exec_module(_module)
