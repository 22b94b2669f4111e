"""The algorithm of the PANNE paper: triangular nodes, fitted by coordinate descent."""

from panne.engines.classic.options import ClassicOptions
from panne.engines.classic.search import run
from panne.engines.classic.start import quantile_nodes

__all__ = ["ClassicOptions", "quantile_nodes", "run"]
