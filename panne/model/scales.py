"""The scales on which an answer is given, and its interval on each."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.engines.solution import Solution
from panne.errors import OptionError, check_choice
from panne.families import Family
from panne.families.links import LINKS
from panne.inference.errors import Errors
from panne.inference.linear import Linear
from panne.model import omitted
from panne.model.fitted import FittedModel
from panne.model.prediction import check_level
from panne.options import check_flag, check_integer

type Columns = dict[str, Array]
_RATIOS = {"logit": "odds ratio", "cloglog": "hazard ratio"}
_LOG_RATIOS = {"binomial": "risk ratio", "cox": "hazard ratio", "quantile": "ratio of quantiles"}
_LOG_RATIOS |= dict.fromkeys(("poisson", "negative_binomial"), "rate ratio")


def ratio_name(family: Family, option: str = 'scale="ratio"') -> str:
    """Say what the exponential of a difference on the link scale is, or refuse the option."""
    if family.link == "log":
        return _LOG_RATIOS.get(family.name, "ratio of means")
    if family.link not in _RATIOS:
        raise OptionError(
            f"{option} needs a log, logit or cloglog link, and this model has the {family.link} "
            "link, under which an effect is not a ratio."
        )
    return _RATIOS[family.link]


@dataclass(frozen=True)
class Ask:
    """How an answer is wanted: the options that all questions share."""

    model: FittedModel
    scale: str = "link"
    level: float = 0.95
    simultaneous: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("scale", self.scale, ("link", "response", "ratio"))
        check_level(self.level)
        check_flag("simultaneous", self.simultaneous)
        check_integer("seed", self.seed, 0, 2**63)
        self.check_scale()

    def check_scale(self) -> None:
        """Refuse a scale that the family lacks."""
        if self.scale == "ratio":
            ratio_name(self.model.family)
        if self.scale == "response" and not self.model.family.has_mean:
            raise OptionError(
                'This predictor has no single response scale; use scale="link" or "ratio". For '
                "probabilities, see the model's predict, contrast and marginal_effects."
            )

    @property
    def is_curved(self) -> bool:
        """Whether the scale's values are not linear in the coefficients."""
        return self.scale == "response" and bends(self.model.family)

    def errors(self, linear: Linear, **options: Any) -> Errors:
        """Put a linear function to the posterior."""
        rest = partial(omitted.in_question, self.model)
        return Errors(self.model.inferred, linear, **{"omitted": rest, **options})

    def between(self, first: Linear, second: Linear, extend: bool = False) -> tuple[Array, Linear]:
        """Return the differences of two predictors, or of their means, and their linearisation."""
        solution, family = self.model.solution, self.model.family
        if not self.is_curved:
            difference = first - second
            return difference.value(solution, extend), difference
        a, b = first.value(solution, extend), second.value(solution, extend)
        linear = first.scaled(family.mean_slope(a)) - second.scaled(family.mean_slope(b))
        return family.mean(a) - family.mean(b), linear

    def compared(self, estimate: Array, linear: Linear, **options: Any) -> pd.DataFrame:
        """Tabulate differences, or their ratios, with intervals and tests against no difference."""
        errors = self.errors(linear, **options)
        se, limits = errors.se, errors.limits(self.level, self.simultaneous, self.seed)
        # Nothing is known of a change in columns that the others determine.
        aliased = 1.0 * np.isnan(self.model.solution.coefficients)
        if aliased.any():
            unknown = (se == 0) & (abs(linear.ordinary) @ aliased > 0)
            estimate, se = (np.where(unknown, np.nan, values) for values in (estimate, se))
        statistic = np.divide(estimate, se, out=np.full(len(se), np.nan), where=se > 0)
        scale = "ratio" if self.scale == "ratio" else "link"
        columns = interval(self.model.solution, estimate, se, limits.reach, scale)
        columns = {"estimate": columns.pop("fit"), **columns, "p_value": limits.p_value(statistic)}
        return pd.DataFrame(columns)


def bends(family: Family) -> bool:
    """Tell whether the mean differs from the linear predictor."""
    return family.link != "identity" or family.is_bounded


def interval(solution: Solution, eta: Array, se: Array, reach: Any, scale: str) -> Columns:
    """Make an interval on the link scale, and carry it to that of the response or of ratios."""
    lower, upper, family = eta - reach * se, eta + reach * se, solution.family
    if scale == "ratio":
        with np.errstate(over="ignore"):
            eta, se, lower, upper = np.exp(eta), np.exp(eta) * se, np.exp(lower), np.exp(upper)
    elif scale == "response" and family is not None and bends(family):
        if LINKS[family.link].positive:
            lower = np.where(eta > 0, np.maximum(lower, eta * 1e-12), lower)  # not past the pole
        ends = family.mean(lower), family.mean(upper)
        se, eta = se * np.abs(family.mean_slope(eta)), family.mean(eta)
        lower, upper = np.minimum(*ends), np.maximum(*ends)
    return {"fit": eta, "se": se, "lower": lower, "upper": upper}
