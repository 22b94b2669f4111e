"""Picking named columns out of any kind of data frame. No other column is ever converted."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from panne.errors import DataError, suggest
from panne.formula.syntax import loose_name, shorten


def is_dask(data: Any) -> bool:
    """Tell whether `data` is a Dask DataFrame, without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "columns")


class Table:
    """The user's data, with its columns named by text."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
        elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
            keys = dict.fromkeys(key for row in data for key in row)
            data = {key: [row.get(key) for row in data] for key in keys}
        elif isinstance(data, pd.Series) and data.index.inferred_type == "string":
            # One row, as `iloc[0]` gives it.
            label = None if data.name is None else [data.name]
            data = pd.DataFrame([data.tolist()], label, data.index)
        if isinstance(data, pd.DataFrame) or is_dask(data):
            self.keys = data.columns.tolist()
        elif isinstance(data, Mapping):
            self.keys = list(data)
        else:
            data = _foreign_frame(data)
            self.keys = data.collect_schema().names()
        self.data = convert_index(data)
        self.positions = {str(key): position for position, key in enumerate(self.keys)}

    def locate(self, names: Iterable[str]) -> list[int]:
        """Return the positions of columns, which must be there."""
        positions = self.positions
        return [positions[name] if name in positions else self._nearest(name) for name in names]

    def find_keys(self, names: Iterable[str]) -> list[Any]:
        """Return the distinct keys of the columns that match `names`, which may be absent."""
        positions: dict[int, None] = {}
        for name in names:
            exact = name in self.positions
            matches = [self.positions[name]] if exact else self._loose.get(loose_name(name), [])
            positions |= dict.fromkeys(matches)
        return [self.keys[position] for position in positions]

    def _nearest(self, name: str) -> int:
        if len(alike := self._loose.get(loose_name(name), [])) == 1:
            return alike[0]
        raise DataError(f"The data have no column {shorten(name)!r}.{self._hint(name)}")

    def _hint(self, name: str) -> str:
        if isinstance(self.data, pd.DataFrame) and name in self.data.index.names:
            return " It is their index, which reset_index() makes a column."
        if len(self.keys) == 1:
            for separator in ";,\t|":
                if name in [part.strip(' "') for part in str(self.keys[0]).split(separator)]:
                    return f" They were read as one column; read the file with sep={separator!r}."
        return suggest(shorten(name), self.positions) or f" They have {self._listing()}."

    @functools.cached_property
    def _loose(self) -> dict[str, list[int]]:
        alike = defaultdict(list)
        for name, position in self.positions.items():
            alike[loose_name(name)].append(position)
        return alike

    def _listing(self) -> str:
        return shorten(", ".join(map(repr, self.positions)), 200) or "none"

    def select(self, names: Collection[str]) -> pd.DataFrame:
        """Return the columns in that order, as a pandas (or Dask) frame that may share memory."""
        positions = self.locate(names)
        keys = [self.keys[position] for position in positions]
        if len(self.positions) < len(self.keys):
            counts = Counter(map(str, self.keys))
            for key in keys:
                if counts[str(key)] > 1:
                    raise DataError(f"The data have {counts[str(key)]} columns named {key!r}.")
        if isinstance(self.data, pd.DataFrame):
            return convert_columns(_pick(self.data, positions))
        if is_dask(self.data):
            return self.data[keys]
        if isinstance(self.data, Mapping):
            return _from_mapping(self.data, keys)
        frame = self.data.select(list(dict.fromkeys(keys or self.keys[:1])))
        frame = frame.collect() if hasattr(frame, "collect") else frame
        columns = {at: _from_foreign(frame.get_column(key)) for at, key in enumerate(keys)}
        return pd.DataFrame(columns, pd.RangeIndex(len(frame)), copy=False)


LONG = 20_000  # from this many rows, copying a column costs more than looking it up


def _pick(frame: pd.DataFrame, positions: list[int]) -> pd.DataFrame:
    if len(frame) < LONG:
        return frame.take(positions, axis=1)
    columns = {at: _unindexed(frame.iloc[:, position]) for at, position in enumerate(positions)}
    picked = pd.DataFrame(columns, pd.RangeIndex(len(frame)), copy=False)
    picked.index = frame.index
    return picked


def _unindexed(values: Any) -> pd.Series:
    series = pd.Series(values, copy=False)
    series.index = pd.RangeIndex(len(series))
    return series


def needs_conversion(dtype: Any) -> bool:
    """Tell whether a pandas dtype is an Arrow type that pandas cannot index or cast exactly."""
    prefixes = "decimal", "string_view", "binary_view"
    return isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith(prefixes)


def convert_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace, in place, the columns of `frame` for which `needs_conversion` is true."""
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if needs_conversion(dtype):
            frame.isetitem(position, as_series(frame.iloc[:, position], "A column").array)
    return frame


def convert_index(data: Any) -> Any:
    """Return `data` without an index of an Arrow view type, which pandas cannot filter."""
    index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
    if index is None or not (needs_conversion(index.dtype) and "_view" in str(index.dtype)):
        return data
    return data.set_axis(pd.Index(as_series(index, "The index").tolist(), name=index.name))


def as_series(values: Any, what: str) -> pd.Series:
    """Read one column of any library, or a sequence, without its index."""
    if isinstance(values, pd.Series | pd.Index) and needs_conversion(values.dtype):
        values = values.array.__arrow_array__()
    if type(values).__module__.partition(".")[0] in ("polars", "pyarrow"):
        import narwhals.stable.v2 as nw

        foreign = nw.from_native(values, series_only=True, pass_through=True)
        values = _from_foreign(foreign) if isinstance(foreign, nw.Series) else np.asarray(values)
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        values = (values if np.ma.isMaskedArray(values) else np.asarray(values))[:, 0]
    if getattr(values, "ndim", 1) > 1 or isinstance(values, Mapping | Set | Iterator):
        raise DataError(f"{what} must be one-dimensional, with one value per row.")
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    # pandas makes floats of integers beside a missing value, which merges long identifiers.
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iu":
        values = pd.arrays.IntegerArray(values.data, np.ma.getmaskarray(values))
    elif isinstance(values, list | tuple) and pd.api.types.infer_dtype(values) == "integer":
        inferred = pd.Series(values)
        is_rounded = inferred.dtype == float and inferred.abs().max() >= 2**53
        values = pd.Series(values, dtype=object) if is_rounded else inferred
    return _unindexed(values)


def _column(values: Any, what: str) -> Any:
    """Skip the Series for plain numbers: with thousands of columns it is most of the work."""
    plain = type(values) is np.ndarray and values.ndim == 1 and values.dtype in (float, int)
    return values if plain else as_series(values, what)


def _from_mapping(data: Mapping[Any, Any], keys: list[Any]) -> pd.DataFrame:
    """Match a dict's values by position; a single value stands for every row."""
    columns = {at: _column(data[key], f"The column {key!r}") for at, key in enumerate(keys)}
    long = {key: data[key] for key in keys if pd.api.types.is_list_like(data[key])}
    if not long:  # then the other columns tell how many rows there are
        long = dict([item for item in data.items() if pd.api.types.is_list_like(item[1])][:1])
    lengths = {len(values): key for key, values in long.items()}
    if len(lengths) > 1:
        listing = ", ".join(f"{key!r} has {length}" for length, key in lengths.items())
        raise DataError(f"The columns differ in length: {listing}.")
    indexes = [
        convert_index(values).index for values in long.values() if isinstance(values, pd.Series)
    ]
    if any(not index.equals(indexes[0]) for index in indexes):
        raise DataError("The columns are Series with different indexes; join them in a DataFrame.")
    rows = next(iter(lengths), 1)
    columns = {
        at: column if len(column) == rows else _unindexed(column.repeat(rows))
        for at, column in columns.items()
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(rows), copy=False)
    frame.index = indexes[0] if indexes else frame.index
    return frame


def _foreign_frame(data: Any) -> Any:
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The data have columns of the same name. {error}") from None
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        hint = ""
        if isinstance(data, str | os.PathLike):
            hint = " Read the file first, for instance with pandas.read_csv."
        elif isinstance(data, np.ndarray):
            hint = " Name its columns with pandas.DataFrame(array, columns=[...])."
        raise DataError(
            "The data must be a data frame (pandas, polars, Arrow or Dask) or a dict of columns; "
            f"got {type(data).__name__}.{hint}"
        )
    return frame


def is_dictionary(dtype: Any) -> bool:
    """Tell whether a pandas dtype is Arrow's kind of categorical."""
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type")


def from_dictionary(column: Any) -> pd.Series:
    """Convert a chunked Arrow dictionary to a categorical, in the dictionary's order.

    Arrow's own conversion refuses a null or a repeat in the dictionary, which are both valid.
    """
    import pyarrow as pa

    dictionaries: list[Any] = []
    codes, start, size = [np.zeros(0, np.int64)], 0, 0
    for chunk in column.chunks:
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
            start, size = size, size + len(chunk.dictionary)
        codes.append(chunk.indices.cast(pa.int64()).fill_null(-1 - start).to_numpy() + start)
    entries = pa.chunked_array(dictionaries, column.type.value_type)
    places, levels = pd.factorize(entries.to_pandas(integer_object_nulls=True))
    merged = np.append(places, -1)[np.concatenate(codes)]
    return pd.Series(pd.Categorical.from_codes(merged, levels, column.type.ordered))


def _from_foreign(series: Any) -> Any:
    """Convert a narwhals column through NumPy, since polars' own route needs pyarrow."""
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if dtype == nw.Float64 or (dtype == nw.Int64 and not series.null_count()):
        return series.to_numpy()
    if dtype in (nw.Categorical, nw.Enum):
        if series.implementation.is_pyarrow():
            return from_dictionary(series.to_native())
        order = list(dtype.categories) if dtype == nw.Enum else None
        if order is not None and series.implementation.is_polars():  # its codes spare the text
            codes = series.to_native().to_physical().cast(int).fill_null(-1).to_numpy()
            return pd.Series(pd.Categorical.from_codes(codes, order))
        return pd.Series(pd.Categorical(series.cast(nw.String).to_numpy(), order))
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        # A direct cast does not round to the nearest float, and floats merge long identifiers.
        floats = series.cast(nw.String).cast(nw.Float64).to_numpy()
        is_long = (np.abs(floats) >= 2**53).any()
        return pd.Series(series.to_list(), dtype=object) if is_long else floats
    if dtype.is_integer() and series.null_count():
        filled = series.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(filled, series.is_null().to_numpy()))
    if dtype.is_nested():
        return pd.Series(series.to_list(), dtype=object)
    values = series.to_numpy()
    values = pd.Series(values, dtype=object if values.dtype == object else None, copy=False)
    if dtype == nw.Datetime and dtype.time_zone:
        return values.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return values
