"""The settings of each engine, which travel together as ``fit(..., options=)``."""

import numbers
from dataclasses import dataclass
from typing import Any

from panne.errors import OptionError


def check_integer(name: str, value: Any, least: int, most: int) -> None:
    """Raise an `OptionError` unless `value` is a whole number in the range."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= int(value) <= most:
        raise OptionError(f"{name} must be a whole number from {least} to {most}; got {value!r}.")


def check_number(name: str, value: Any, least: float, most: float) -> None:
    """Raise an `OptionError` unless `value` is a number in the range."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not least <= float(value) <= most:
        raise OptionError(f"{name} must be a number from {least:g} to {most:g}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Raise an `OptionError` unless `value` is True or False."""
    if value is not True and value is not False:
        raise OptionError(f"{name} must be True or False; got {value!r}.")


@dataclass(frozen=True)
class PanneOptions:
    """Settings of the default engine, ``method="panne"``.

    Parameters
    ----------
    complete_search : bool
        Run the whole λ path, on every term, instead of stopping once the criterion rises.
    place_nodes : bool
        Fit the centres and widths of the chosen model's nodes.
    refine : bool
        Estimate the kept terms under normal priors. False gives the hierarchical lasso.
    max_iterations : int
        The most steps that the lasso takes at one λ, and the most rounds of the search.
    folds, seed : int
        Of ``criterion="cv"``.
    autocorrelation : bool
        Try ``ar()`` where a curve's variable looks like time, and keep it if the data prefer it.
    """

    complete_search: bool = False
    place_nodes: bool = True
    refine: bool = True
    max_iterations: int = 10_000
    folds: int = 5
    seed: int = 0
    autocorrelation: bool = True

    def __post_init__(self) -> None:
        for name in ("complete_search", "place_nodes", "refine", "autocorrelation"):
            check_flag(name, getattr(self, name))
        check_integer("max_iterations", self.max_iterations, 1, 10**6)
        check_integer("folds", self.folds, 2, 100)
        check_integer("seed", self.seed, 0, 2**63)
