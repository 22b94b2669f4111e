"""From text to terms, without data."""

from panne.formula.smooths import Smooth
from panne.formula.terms import Formula, parse
from panne.formula.update import update_formula

__all__ = ["Formula", "Smooth", "parse", "update_formula"]
