"""Sparse additive models with an R-style formula."""

import importlib

from panne import datasets
from panne.engines.classic import ClassicOptions
from panne.engines.groupsam import GroupSAMOptions
from panne.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    ExtrapolationWarning,
    FormulaError,
    ModelFileError,
    NumericalError,
    OptionError,
    PanneError,
    PanneWarning,
)
from panne.fitting import fit, load
from panne.options import PanneOptions
from panne.results import anova, compare
from panne.version import __version__

__all__ = [
    "ClassicOptions",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "ExtrapolationWarning",
    "FormulaError",
    "GroupSAMOptions",
    "ModelFileError",
    "NumericalError",
    "OptionError",
    "PanneError",
    "PanneOptions",
    "PanneWarning",
    "__version__",
    "anova",
    "compare",
    "datasets",
    "fit",
    "load",
]


def __getattr__(name: str) -> object:
    # scikit-learn is optional and slow to import, so `panne.sklearn` is loaded on first use.
    if name == "sklearn":
        return importlib.import_module("panne.sklearn")
    raise AttributeError(f"module 'panne' has no attribute {name!r}")
