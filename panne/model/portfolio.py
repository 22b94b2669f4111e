"""The rows of a model with their exposure and their columns as the user gave them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.frames import Table
from panne.errors import DataError
from panne.model.bins import row_exposure
from panne.model.fitted import FittedModel
from panne.model.marginal import fitted_frame


class Portfolio(NamedTuple):
    """Usable rows.

    Attributes
    ----------
    design : Design
    frame : pandas.DataFrame
        The columns that were asked for.
    exposure : ndarray
        The weight, times the exponential of the offset under the log link.
    """

    design: Design
    frame: pd.DataFrame
    exposure: Array


def portfolio(
    model: FittedModel, data: Any, fitted: Any, columns: Sequence[str], what: str
) -> Portfolio:
    """Read `data`, or else the fitted rows, whose columns are in the frame `fitted`."""
    data = model.collect_frame(data, columns)
    design, index = model.rows(data, what)
    if not columns:
        frame = pd.DataFrame(index=index)
    elif data is not None:
        frame = Table(data).select(columns)
        if design.rows < len(frame):
            replayed = model.spec.replay(data, response=True, functions=model.call.functions)
            frame = frame[replayed.complete]
    elif fitted is None:
        raise DataError(f"{what} needs the fitted frame, which a pickle lacks; pass data=.")
    else:
        frame = fitted_frame(model, fitted, columns)
    return Portfolio(design, frame.set_axis(list(columns), axis=1), row_exposure(model, design))
