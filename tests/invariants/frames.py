"""The frame library axis: a pandas table in each library, and an in-place edit of it."""

import itertools
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

LIBRARIES = ("pandas", "dict", "polars", "lazy", "arrow", "dask")


def convert_to_polars(table):
    factors = table.select_dtypes("category")
    enums = {name: pl.Enum(factors[name].cat.categories) for name in factors}
    return pl.from_pandas(table).cast(dict.fromkeys(enums, pl.String)).cast(enums)


def convert_table(table, library, directory):
    """Return `table` as a frame of `library`, and a function that overwrites that frame's floats.

    The function edits the frame as its owner could: in place, through the arrays whose memory it
    shares, or through its file in `directory`.
    """
    arrays = {name: table[name].to_numpy(copy=True) for name in table.select_dtypes(float)}
    columns = {name: arrays.get(name, table[name].array.copy()) for name in table}
    path = directory / f"{uuid.uuid4()}.parquet"

    def overwrite_frame():
        for name, array in arrays.items():
            array[:] = np.roll(array, len(name) + list(arrays).index(name))
        if library == "polars":
            for name, array in arrays.items():
                frame.replace_column(frame.get_column_index(name), pl.Series(name, array))
        if library == "lazy":
            convert_to_polars(table.assign(**arrays)).write_parquet(path)

    match library:
        case "pandas":
            frame = pd.DataFrame(columns, index=table.index, copy=False)
        case "dict":
            frame = columns
        case "polars":
            frame = convert_to_polars(table)
        case "lazy":
            convert_to_polars(table).write_parquet(path)
            frame = pl.scan_parquet(path)
        case "unordered_lazy":
            # Each collection has another row order, as after a group_by.
            seeds = itertools.count()
            frame = convert_to_polars(table).lazy()
            frame = frame.map_batches(
                lambda batch: batch.sample(fraction=1, shuffle=True, seed=next(seeds))
            )
        case "arrow":
            frame = pa.table({name: pa.array(columns[name], from_pandas=True) for name in columns})
        case "dask":
            frame = dd.from_pandas(table.reset_index(drop=True), npartitions=2)
    return frame, overwrite_frame
