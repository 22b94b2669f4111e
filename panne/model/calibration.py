"""Actual against expected responses, by band."""

from typing import Any

import numpy as np
import pandas as pd

from panne.errors import OptionError
from panne.inference import bands as limits
from panne.model.banding import DEFAULT_BANDS, banded
from panne.model.fitted import FittedModel
from panne.model.portfolio import portfolio
from panne.model.prediction import check_level


def calibration(
    model: FittedModel, data: Any, fitted: Any, by: str | None, bands: Any, level: float
) -> pd.DataFrame:
    """Compare the responses with their predictions, per unit of exposure."""
    check_level(level)
    if by is not None and not isinstance(by, str):
        raise OptionError(f"by must be the name of a column; got {type(by).__name__}.")
    design, frame, exposure = portfolio(model, data, fitted, [by] if by else [], "Calibration")
    family, weights = model.family, design.prior_weights()
    actual, expected = design.response, family.mean(model.solution.linear_predictor(design))
    key = frame[by] if by else pd.Series(expected * (weights / exposure), name="the prediction")
    cells = banded(key, exposure, DEFAULT_BANDS if bands is None else bands)
    if bands is not None and cells.edges is None and key.dtype.kind not in "iufMm":
        raise OptionError(f"{by} is a factor, and has levels in place of bands.")
    if family.has_distribution:
        variance, span = model.solution.scale * weights * family.variance(expected), family.means
    else:  # a quantile claims only the share of the responses below it
        tau = family.parameter or 0.5
        actual, expected, exposure = actual <= expected, np.full(design.rows, tau), weights
        variance, span = tau * (1 - tau) * weights**2, (0.0, 1.0)
    parts = {
        "rows": 1,
        "exposure": exposure,
        "actual": weights * actual,
        "expected": weights * expected,
        "variance": variance,
    }
    table = pd.DataFrame(parts).groupby(cells.codes).sum()
    reach = limits.multiplier(model.solution, level) * np.sqrt(table.pop("variance"))
    table["lower"], table["upper"] = table["expected"] - reach, table["expected"] + reach
    rates = ["actual", "expected", "lower", "upper"]
    table[rates] = table[rates].div(table["exposure"], axis=0)
    table[rates[2:]] = table[rates[2:]].clip(*span)
    table["ratio"] = table["actual"] / table["expected"]
    table.insert(0, "band", pd.Series(cells.labels, dtype=object))
    return table.reset_index(drop=True)
