"""Quantiles of the response along one column."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from panne.errors import OptionError, suggest
from panne.model import units
from panne.model.contrasts import as_table
from panne.model.prediction import check_level
from panne.model.quantities import Quantity, Rows, distribution
from panne.model.stacking import Stacked
from panne.options import check_integer

CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)


def points(model: Stacked, data: Any, table: pd.DataFrame, at: Any) -> Any:
    """Return the x and the response of the rows that have the levels of `at`; None without rows."""
    if data is None:
        return None
    name, spec, data = table.columns[0], model.spec, model.collect_frame(data)
    name = name if name in spec.columns() else name[:-1]
    levels = {
        key: own for key, own in (at or {}).items() if units.source(spec, key).kind != "number"
    }
    bare = replace(spec, ordinary_variables=(), ordinary_blocks=(), offsets=(), weights_name=None)
    read = bare.replay(data, terms=[], response=True, functions=model.call.functions)
    frame = as_table(data).select([name, *levels])[read.complete]
    shown = frame.iloc[:, 0].notna().to_numpy()
    for place, level in enumerate(levels.values(), 1):
        shown = shown & (frame.iloc[:, place] == level).to_numpy(bool, na_value=False)
    return frame.iloc[:, 0][shown], read.design.response[shown]


def centiles(
    model: Stacked, variable: str | None, tau: Any, at: Any, points: int, level: float
) -> pd.DataFrame:
    """Tabulate quantiles over the fitted range of a column, with the other columns `at` values."""
    check_level(level)
    check_integer("points", points, 2, 10**6)
    at, spec = {} if at is None else at, model.spec
    if not isinstance(at, Mapping) or not all(map(pd.api.types.is_scalar, at.values())):
        raise OptionError('at must give one value for each other column, as in {"sex": "female"}.')
    known = spec.columns()
    for name in (*at, *[variable] * (variable is not None)):
        if name not in known:
            raise OptionError(f"The model reads no column {name!r}.{suggest(name, known)}")
    free = [name for name in spec.columns(model.kept) or known if name not in at]
    variable = free[0] if variable is None and len(free) == 1 else variable
    if variable is None or variable in at:
        raise OptionError(f"Name the column to draw along, one of {', '.join(free) or 'none'}.")
    if others := [name for name in spec.columns(model.kept) if name in free and name != variable]:
        raise OptionError(
            f"The quantiles also depend on {', '.join(others)}. Give a value for each, as in "
            f"at={{{others[0]!r}: ...}}."
        )
    source = units.source(spec, variable)
    if source.kind == "factor" or (ends := units.fitted_range(model, variable)) is None:
        raise OptionError(f"{variable!r} has no range to draw along; use predict.")
    if model.call.taus and tau is not None:
        raise OptionError(
            "This model has only the quantiles that it was fitted for; leave tau out."
        )
    x = source.decode(np.linspace(*ends, points))
    rows = Rows.of(model, as_table({**at, variable: x}).data)
    tau = CENTILES if tau is None else tau if pd.api.types.is_list_like(tau) else [tau]
    quantity = Quantity.of(model, "quantile", tau)
    columns = rows.with_limits(quantity, level)
    if not model.call.taus and distribution(model, rows.eta).is_discrete:
        columns |= dict.fromkeys(("se", "lower", "upper"), np.nan * columns["fit"])
    assert quantity.names is not None
    places = np.tile(np.flatnonzero(rows.complete), len(quantity.names))
    table = pd.DataFrame({name: own.ravel() for name, own in columns.items()})
    table = table.rename(columns={"fit": "quantile"})
    table.insert(0, "tau", quantity.names.repeat(rows.design.rows))
    table.insert(0, variable + "_" * (variable in table), pd.Series(x).array[places])
    return table
