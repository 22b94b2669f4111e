"""Calling a function that was passed in ``functions=``, and checking that it is row-wise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.columns import plain
from panne.design.frames import as_series
from panne.errors import DataError, FormulaError

_MAX_SAMPLE_SIZE = 128  # rows on which `check_row_wise` calls the function again


@dataclass(frozen=True)
class UserCall:
    """A function with its evaluated `arguments`, as (keyword, value); "" marks a positional one."""

    function: Callable[..., Any]
    label: str
    arguments: list[tuple[str, Any]]

    def evaluate_rows(self, row_indices: Array) -> pd.Series:
        """Call the function on the rows at `row_indices`, and return one value per row."""
        # Indexing copies, so the function may write into its arguments.
        arguments = [
            (keyword, value[row_indices] if getattr(value, "ndim", 0) else value)
            for keyword, value in self.arguments
        ]
        try:
            result = self.function(
                *[value for keyword, value in arguments if not keyword],
                **{keyword: value for keyword, value in arguments if keyword},
            )
        except Exception as error:
            raise DataError(f"{self.label} failed: {error!r}") from error
        series, row_count = as_series(result, self.label), len(row_indices)
        if len(series) != row_count:
            raise DataError(f"{self.label} gave {len(series):,} values for {row_count:,} rows.")
        return series

    def check_row_wise(self, result: pd.Series) -> None:
        """Raise a `FormulaError` if `result`, for all rows, differs on a subset of the rows."""
        # Random rows change a lag or a cumulative sum; a split by value changes a min or max.
        sample_size = min(len(result), _MAX_SAMPLE_SIZE)
        sample = np.random.default_rng(0).choice(len(result), sample_size, replace=False)
        sort_keys = result.iloc[sample].to_numpy() if result.dtype.kind in "fiu" else sample
        is_below_median = sort_keys.argsort().argsort() < sample_size // 2
        for row_indices in sample[is_below_median], sample[~is_below_median]:
            expected, actual = result.iloc[row_indices], self.evaluate_rows(row_indices)
            if expected.dtype.kind in "fiu" and actual.dtype.kind in "fiu":
                magnitude = np.abs(expected[np.isfinite(expected)].to_numpy()).max(initial=0)
                is_equal = np.allclose(expected, actual, 1e-6, 1e-9 * magnitude, equal_nan=True)
            else:
                is_equal = [*map(plain, expected)] == [*map(plain, actual)]
            if not is_equal:
                raise FormulaError(
                    f"{self.label} depends on other rows, so it would change at prediction. "
                    "Compute it as a column, or use scale(), mean() and the like."
                )
