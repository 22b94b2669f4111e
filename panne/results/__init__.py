"""The objects that users hold."""

from panne.results.base import Result
from panne.results.classifier import ClassifierResult
from panne.results.comparison import anova, compare
from panne.results.ordinal import OrdinalResult
from panne.results.regression import RegressionResult
from panne.results.several import DistributionResult, MultinomialResult, QuantilesResult
from panne.results.survival import SurvivalResult

__all__ = [
    "ClassifierResult",
    "DistributionResult",
    "MultinomialResult",
    "OrdinalResult",
    "QuantilesResult",
    "RegressionResult",
    "Result",
    "SurvivalResult",
    "anova",
    "compare",
]
