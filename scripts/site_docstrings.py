"""For the site, which reads the source without running it: fill in the parameters that methods share."""

import runpy
from pathlib import Path
from typing import Any

import griffe

# Loaded by its path, since importing `torchreduce.core` need not work for the site to build.
SHARED_DOCS = runpy.run_path(str(Path(__file__).parents[1] / "torchreduce" / "core" / "parameter_docs.py"))


class SharedParameters(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring:
            cls.docstring.value = SHARED_DOCS["with_shared_parameters"](cls.docstring.value)
