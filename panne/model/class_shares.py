"""The observed shares of classes against their fitted probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from panne.model.quantities import Quantity, Rows, labelled
from panne.model.stacking import Stacked


def class_shares(model: Stacked, data: Any) -> pd.DataFrame:
    """Tabulate each class in bands that hold about equally many rows."""
    design, index = model.rows(data, "A diagnostic")
    quantity, weights, tables = Quantity.of(model, "response"), design.prior_weights(), []
    count = int(np.clip(np.sqrt(design.rows) / 3, 2, 15))
    rows = Rows.of_design(model, design, index, np.ones(design.rows, bool))
    for code, fitted in enumerate(quantity(rows.eta)):
        edges = np.quantile(fitted, np.arange(1, count) / count)
        _, band, sizes = np.unique(edges.searchsorted(fitted), False, True, True)
        total, expected, actual = (
            np.bincount(band, weights * own) for own in (1, fitted, design.response == code)
        )
        low, high = (betaincinv(actual + 0.5, total - actual + 0.5, q) for q in (0.025, 0.975))
        shares = {"expected": expected / total, "actual": actual / total}
        limits = {
            "lower": np.minimum(low, actual / total),
            "upper": np.maximum(high, actual / total),
        }
        tables.append(pd.DataFrame({"rows": sizes, **shares, **limits}))
    return labelled(tables, quantity.names).reset_index(drop=True)
