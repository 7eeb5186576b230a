"""Imports every module that registers native functions, lowerings, thunks, intrinsics or query handlers."""

import importlib
import pkgutil
from functools import cache

# Each module is imported by name, since under `-X lazy_imports=all` an import statement alone does not run it.
_PACKAGES = ("domicile.native", "domicile.compiler", "domicile.runtime", "domicile.corelib", "domicile.engine.handlers")


@cache
def load_registrations(*extensions: str) -> None:
    for name in (*_PACKAGES, *extensions):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
