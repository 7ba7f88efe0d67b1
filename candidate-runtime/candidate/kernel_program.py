"""The entrypoint beside a bundle. It is compiled at every reset, so the rest is in a library."""

import functools
import os

import kernel_adapter

handle = functools.partial(kernel_adapter.handle, os.path.dirname(__file__))
