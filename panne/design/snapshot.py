"""Evaluating lazy inputs once, and copying mutable inputs so that the caller cannot change them."""

import copy
import math
from collections.abc import Collection, Iterable, Mapping, MutableSequence
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.frames import Table, is_dask

# Up to this many cells (128 MB of floats), the columns that a model does not read are copied too.
_MAX_FULL_COPY_CELLS = 1 << 24


def collect_frame(data: Any, columns: Iterable[str] | None = None) -> Any:
    """Evaluate a lazy frame, whose row order can differ between evaluations.

    If `columns` is given, only those of them that the frame has are evaluated. Eager frames and
    Dask frames are returned as they are.
    """
    if data is None or isinstance(data, pd.DataFrame | Mapping) or is_dask(data):
        return data
    import narwhals.stable.v2 as nw

    if not nw.dependencies.is_into_lazyframe(data):
        return data
    table = Table(data)
    keys = table.find_keys(columns or ())
    return (table.data.select(keys) if keys else table.data).collect().to_native()


def snapshot_frame(data: Any, columns: Collection[str], owned: Mapping[str, Array]) -> Any:
    """Return a frame that later changes to `data` do not reach.

    A frame can wrap the caller's NumPy arrays, so `columns` are always copied; an equal array of
    the design, in `owned`, serves as the copy. The other columns of a large frame share memory
    with it, under its library's copy-on-write rule.
    """
    if is_dask(data):
        return data.copy()
    table = Table(data)
    frame = table.data
    if isinstance(frame, Mapping):
        return {key: _copy_column(values, owned.get(str(key))) for key, values in frame.items()}
    is_small = math.prod(frame.shape) <= _MAX_FULL_COPY_CELLS
    keys = table.keys if is_small else table.find_keys(columns)
    if not isinstance(frame, pd.DataFrame):
        return _snapshot_foreign_frame(frame, keys, owned)
    if is_small:
        snapshot = frame.copy()
        for position, dtype in enumerate(frame.dtypes.tolist()):
            if isinstance(dtype, pd.ArrowDtype):
                snapshot.isetitem(position, copy_values(frame.iloc[:, position].array))
    else:
        series = dict(enumerate(column for _, column in frame.reset_index(drop=True).items()))
        for key, position in zip(keys, table.locate(map(str, keys)), strict=True):
            values = series[position]
            values = values.to_numpy() if values.dtype == float else values
            series[position] = _copy_column(values, owned.get(str(key)))
        snapshot = pd.DataFrame(series, copy=False).set_axis(frame.columns, axis=1)
    snapshot.index = frame.index.copy(deep=True)
    return snapshot


def _snapshot_foreign_frame(frame: Any, keys: list[str], owned: Mapping[str, Array]) -> Any:
    import narwhals.stable.v2 as nw

    copied_keys, positions, columns = set(keys), np.arange(len(frame)), {}
    for series in frame.iter_columns():
        key, dtype, values = series.name, series.dtype, series
        # Numbers and times can wrap a NumPy array.
        if key in copied_keys and (dtype.is_numeric() or dtype.is_temporal()):
            if dtype == nw.Float64 and not series.null_count():
                values = _copy_column(series.to_numpy(), owned.get(key))
            else:
                values = series[positions]
        elif key in copied_keys and dtype in (nw.Categorical, nw.Enum):  # so can their codes
            values = copy_values(series.to_native())
        columns[key] = values.to_native() if isinstance(values, nw.Series) else values
    return nw.from_dict(columns, backend=frame.implementation).to_native()


def _copy_column(values: Any, owned: Array | None) -> Any:
    is_plain = type(values) is np.ndarray and owned is not None and values.dtype == owned.dtype
    return owned if is_plain and np.array_equal(values, owned) else copy_values(values)


def copy_values(values: Any) -> Any:
    """Copy an array, a Series or a mutable sequence, and return any other object as it is."""
    if isinstance(values, pd.Series):
        index = values.index.copy(deep=True)
        return pd.Series(copy_values(values.array), index, values.dtype, values.name, copy=False)
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):  # whose copy() shares memory
        return pd.array(copy.deepcopy(pd.array(values, copy=False).__arrow_array__()), values.dtype)
    if isinstance(values, np.ndarray | pd.Index | pd.api.extensions.ExtensionArray):
        return values.copy()
    if isinstance(values, MutableSequence):
        return copy.copy(values)
    import narwhals.stable.v2 as nw

    if nw.dependencies.is_polars_series(values):  # whose clone() shares memory
        return values[np.arange(len(values))]
    if type(values).__module__.startswith("pyarrow"):
        return copy.deepcopy(values)
    return values


def compact_index(index: pd.Index) -> pd.Index:
    """Rebuild `index` without the levels, categories or buffers of the rows that it lacks."""
    if isinstance(index, pd.MultiIndex):
        levels = [compact_index(index.get_level_values(level)) for level in range(index.nlevels)]
        return pd.MultiIndex.from_arrays(levels)
    if isinstance(index, pd.CategoricalIndex):
        index = index.remove_unused_categories()
        return index.rename_categories(compact_index(index.categories))
    if isinstance(index.array, pd.arrays.ArrowExtensionArray):
        return pd.Index(index.to_numpy(object, na_value=None), index.dtype, name=index.name)
    return index
