"""Residuals of every kind."""

import numpy as np

from panne.design.arrays import Array, Design
from panne.design.by_levels import own_rows
from panne.engines.solution import Solution
from panne.errors import OptionError, check_choice
from panne.execution import generator
from panne.inference.predictive import predictive
from panne.model.fitted import FittedModel
from panne.model.prediction import term_effects


def residuals(solution: Solution, design: Design, eta: Array, kind: str) -> Array:
    """Compare the response with the linear predictor `eta`."""
    check_choice("type", kind, ("response", "deviance", "pearson", "working", "quantile"))
    family, weights = solution.family, design.prior_weights()
    assert family is not None
    mean = family.mean(eta)
    plain = design.response - mean
    if kind == "response":
        return plain
    if kind == "working":
        return plain / family.mean_slope(eta)
    if kind == "deviance":
        return np.sign(plain) * np.sqrt(
            weights * family.unit_deviance(design.response, mean).clip(0)
        )
    if not family.has_distribution:
        raise OptionError(f"A quantile regression assumes no distribution: no {kind} residuals.")
    if kind == "pearson":
        return plain * np.sqrt(weights / family.variance(mean))
    return predictive(solution, mean, weights).normal_scores(
        design.response, generator().random(len(mean))
    )


def partial_residuals(model: FittedModel, design: Design) -> dict[str, Array]:
    """Add the working residual to the effect of each term."""
    working = residuals(model.solution, design, model.solution.linear_predictor(design), "working")
    columns = {label: effect + working for label, effect in term_effects(model, design).items()}
    for term, rows in zip(design.terms, own_rows(design), strict=True):
        if term.by_level is not None:
            own = np.full(design.rows, np.nan)
            own[rows] = columns[term.label][rows]
            columns[term.label] = own
    return columns
