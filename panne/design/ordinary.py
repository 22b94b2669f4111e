"""The model matrix of the ordinary terms."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.design.columns import infinite_error
from panne.design.contrasts import Block, coding_matrix, level_suffixes
from panne.design.variables import Variable
from panne.errors import DataError, FormulaError

MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000  # stored numbers; for Dask, in one partition
_MAX_EXPOSURE_COLUMNS = 12  # a factor with more columns is a set of fixed effects
_MAX_PANEL_EXPOSURE_COLUMNS = 4  # the same beside such a factor, as for the periods of a panel


def _width(variable: Variable, coding: str) -> int:
    return len(variable.levels) - (coding != "Full") if variable.levels else variable.width or 1


def _stored(variable: Variable, coding: str) -> int:
    """Count the numbers that one row stores."""
    return 1 if coding in ("Full", "Treatment") else _width(variable, coding)


def _suffixes(variable: Variable, coding: str) -> list[str]:
    if variable.levels:
        return level_suffixes(variable, coding)
    return [f"[{power + 1}]" for power in range(variable.width)] or [""]


def _count(blocks: Sequence[Block], variables: Sequence[Variable], each: Any) -> list[int]:
    return [math.prod([each(variables[at], coding) for at, coding in block]) for block in blocks]


def check_width(blocks: Sequence[Block], variables: Sequence[Variable]) -> int:
    """Return the number of columns, unless it is past the limit."""
    width = sum(_count(blocks, variables, _width))
    if width > MAX_COLUMNS:
        raise FormulaError(
            f"The ordinary terms make {width:,} columns; the limit is {MAX_COLUMNS:,}. Put a "
            "factor with many levels in s(), or drop interactions."
        )
    return width


def find_fixed_effects(blocks: Sequence[Block], variables: Sequence[Variable]) -> tuple[slice, ...]:
    """Return the columns of each block that has a factor with many levels."""
    counts = _count(blocks, variables, _width)
    spans = [
        slice(stop - count, stop)
        for block, count, stop in zip(blocks, counts, itertools.accumulate(counts), strict=True)
        if count > _MAX_PANEL_EXPOSURE_COLUMNS and any(coding for _, coding in block)
    ]
    is_panel = any(span.stop - span.start > _MAX_EXPOSURE_COLUMNS for span in spans)
    return tuple(spans) if is_panel else ()


def column_names(block: Block, variables: Sequence[Variable]) -> list[str]:
    """Name a block's columns as statsmodels does; its first variable changes fastest."""
    parts = [
        [variables[at].label + suffix for suffix in _suffixes(variables[at], coding)]
        for at, coding in reversed(block)
    ]
    return [":".join(reversed(names)) or "Intercept" for names in itertools.product(*parts)]


def model_matrix(
    blocks: Sequence[Block], variables: Sequence[Variable], values: Sequence[Array], rows: int
) -> Any:
    """Build the matrix from each variable's floats or codes; as CSR if it is mostly zeros."""
    # Not formulaic's, which builds each column apart, and cannot refuse a size before it is built.
    width, stored = check_width(blocks, variables), sum(_count(blocks, variables, _stored))
    sparse = width > max(32, 5 * stored)
    if rows * (stored if sparse else width) > MAX_CELLS:
        raise DataError(
            f"The ordinary terms make a matrix of {rows:,} rows and {width:,} columns; the limit "
            f"is {MAX_CELLS:,} stored numbers. Use fewer terms, or a Dask DataFrame."
        )
    # Sparse or not, every row stores the same count of numbers, so both are plain tables.
    table = np.empty((rows, stored)) if sparse else np.zeros((rows, width), order="F")
    places = np.empty((rows, stored if sparse else 0), dtype=np.int32)
    start = used = 0
    for block, size in zip(blocks, _count(blocks, variables, _width), strict=True):
        where, entries = _entries(block, variables, values, rows)
        if sparse:
            table[:, used : used + entries.shape[1]] = entries
            places[:, used : used + entries.shape[1]] = where + start
        elif entries.shape[1] == size:
            table[:, start : start + size] = entries
        else:
            np.put_along_axis(table, where + start, entries, axis=1)
        start, used = start + size, used + entries.shape[1]
    if not sparse:
        return table
    from scipy.sparse import csr_array

    starts = np.arange(rows + 1, dtype=np.int32) * stored
    matrix = csr_array((table.ravel(), places.ravel(), starts), shape=(rows, width))
    matrix.eliminate_zeros()
    return matrix


def _entries(
    block: Block, variables: Sequence[Variable], values: Sequence[Array], rows: int
) -> tuple[Array, Array]:
    """Return each row's columns within a block and its numbers there. One row may stand for all."""
    where, entries, stride = np.zeros((1, 1), dtype=np.intp), np.ones((1, 1)), 1
    for order, (at, coding) in enumerate(block):
        size, x = _width(variables[at], coding), values[at]
        own: Array = np.arange(size)[None]
        if not coding:
            factor = x.reshape(rows, size)
        elif coding == "Full":
            own, factor = x[:, None], np.ones((1, 1))
        elif coding == "Treatment":  # one number a row, where the coding matrix has one a level
            own, factor = np.maximum(x - 1, 0)[:, None], (x > 0)[:, None]
        else:
            factor = coding_matrix(coding, size + 1)[x]
        if order:
            with np.errstate(over="ignore", invalid="ignore"):
                own, factor = (
                    _pairs(np.add, own * stride, where),
                    _pairs(np.multiply, factor, entries),
                )
        where, entries, stride = own, factor, stride * size
    if len(block) > 1 and (overflows := int((~np.isfinite(entries)).any(axis=1).sum())):
        raise infinite_error(":".join(variables[at].label for at, _ in block), overflows)
    return where, entries


def _pairs(operation: np.ufunc, slow: Array, fast: Array) -> Array:
    pairs = operation(slow[:, :, None], fast[:, None, :])
    return pairs.reshape(len(pairs), slow.shape[1] * fast.shape[1])
