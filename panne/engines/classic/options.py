"""The settings of the classic engine."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from panne.engines.settings import falling_lambdas
from panne.errors import OptionError, check_choice
from panne.options import check_flag, check_integer, check_number

INITIALIZATIONS = ("quantile", "random", "he_normal", "he_uniform")


@dataclass(frozen=True)
class ClassicOptions:
    """Settings of the paper's algorithm, ``method="panne-classic"``.

    Parameters
    ----------
    nodes : int, optional
        The nodes M that each term starts with; by default a quarter of the rows, at most 250.
    lambdas : int or sequence of float
        The length L of the grid of λ, or its values in the units of the result's ``path``.
        At λ = 0 nothing is penalised and γ stays fixed.
    complete_search : bool
        Do not apply the stopping rule.
    patience : int, optional
        The stopping rule's s: it stops after more steps than this without a lower BIC. By
        default a tenth of the grid, and at least 3.
    initialization : {"quantile", "random", "he_normal", "he_uniform"}
        How the nodes start: at the quantiles of x, or with α₀ and α₁ drawn at random.
    random_sd : float, optional
        The standard deviation of the draws of ``"random"``; 1 by default.
    seed : int
        Of the random initialisations.
    tolerance : float
        A loop ends when a round lowers the objective by less than this share of it.
    max_iterations : int
        The most rounds of pruning and placement at one λ.
    """

    nodes: int | None = None
    lambdas: int | Sequence[float] = 100
    complete_search: bool = False
    patience: int | None = None
    initialization: str = "quantile"
    random_sd: float | None = None
    seed: int = 0
    tolerance: float = 1e-3
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        if self.nodes is not None:
            check_integer("nodes", self.nodes, 2, 2000)
        if isinstance(self.lambdas, Iterable):
            values = falling_lambdas(self.lambdas, 10_000, 0, sys.float_info.max)
            object.__setattr__(self, "lambdas", values)
        else:
            check_integer("lambdas, unless it is a list of values,", self.lambdas, 2, 10_000)
        check_flag("complete_search", self.complete_search)
        if self.patience is not None:
            check_integer("patience", self.patience, 0, 10_000)
            if self.complete_search:
                raise OptionError("patience does not apply to a complete search.")
        check_choice("initialization", self.initialization, INITIALIZATIONS)
        if self.random_sd is not None:
            check_number("random_sd", self.random_sd, 1e-6, 1e6)
            if self.initialization != "random":
                raise OptionError('random_sd applies only to initialization="random".')
        check_integer("seed", self.seed, 0, 2**63)
        check_number("tolerance", self.tolerance, 0, 0.1)
        check_integer("max_iterations", self.max_iterations, 1, 10**6)
