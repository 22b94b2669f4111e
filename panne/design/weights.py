"""Tying weights that were passed as values to the rows that they belong to."""

from typing import Any

import pandas as pd

from panne.design.frames import Table, convert_index, is_dask
from panne.errors import DataError


def find_weights_column(weights: Any, table: Table) -> str | None:
    """Name the column of weights, so that ``weights=df.w`` is the same as ``weights="w"``."""
    if isinstance(weights, pd.Series) and isinstance(table.data, pd.DataFrame):
        position = table.positions.get(str(weights.name))
        if position is not None and convert_index(weights).equals(table.data.iloc[:, position]):
            return str(weights.name)
    return weights if isinstance(weights, str) else None


def check_weights_apply(weights: Any, fitted_data: Any, data: Any) -> None:
    """Raise a `DataError` unless the `weights` of `fitted_data` also belong to the rows of `data`.

    `weights` is True in a model that was loaded or unpickled without its array.
    """
    if weights is None or isinstance(weights, str):
        return
    if weights is True:
        raise DataError("This model's weights were an array, which is not saved; pass weights=.")
    if data is not fitted_data and not _has_fitted_rows(data, fitted_data, weights):
        raise DataError(
            "This model's weights were an array for the fitted rows, and data= differs from those "
            "rows in order or values; pass weights= with one value per row, or a column name."
        )


def _has_fitted_rows(data: Any, fitted_data: Any, weights: Any) -> bool:
    """Tell whether each row equals the fitted row whose weight it would get."""
    if is_dask(data):
        return False
    tables = Table(data), Table(fitted_data)
    names = [name for name in tables[0].positions if name in tables[1].positions]
    frame, fitted_frame = (table.select(names).set_axis(names, axis=1) for table in tables)
    is_labeled = isinstance(data, pd.DataFrame) and isinstance(fitted_data, pd.DataFrame)
    if is_labeled and isinstance(weights, pd.Series) and fitted_frame.index.is_unique:
        if frame.index.nlevels != fitted_frame.index.nlevels:
            return False
        positions = fitted_frame.index.get_indexer(frame.index)
        fitted_frame = fitted_frame.iloc[positions[positions >= 0]]
    if not names or len(frame) != len(fitted_frame):
        return False
    # Compare values, which another library or dtype may store differently.
    values, fitted_values = (
        pd.DataFrame(rows.astype(object).to_numpy(na_value=None), dtype=object)
        for rows in (frame, fitted_frame)
    )
    return values.equals(fitted_values)
