"""The checks. Importing this package enrolls those of every module in it."""

import importlib
import pkgutil

from tests.invariants.registry import CHECKS

__all__ = ["CHECKS"]

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
