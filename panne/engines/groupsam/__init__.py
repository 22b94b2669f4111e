"""The classifiers: GroupSAM, and its paper's baselines SAM and GroupSpAM."""

from panne.engines.groupsam.engine import run
from panne.engines.groupsam.options import GroupSAMOptions

__all__ = ["GroupSAMOptions", "run"]
