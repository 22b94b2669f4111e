"""The columns of a model matrix, times their coefficients."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.design.contrasts import Block
from panne.design.ordinary import check_width, model_matrix
from panne.design.spec import Variable
from panne.sql.arithmetic import ZERO, number, product, total
from panne.sql.scope import Scope
from panne.sql.values import Columns, Value

#: One variable of a product. It takes a table of coefficients whose first axis is its own, and
#: what writes the other variables from a slice of that table.
type Axis = Callable[[Array, Callable[[Array], str]], str]


def tables(
    blocks: Sequence[Block], variables: Sequence[Variable], coefficients: Array
) -> Iterator[tuple[int, Block, Array]]:
    """Yield each block with its first column, and its coefficients with an axis a variable."""
    start = 0
    for block in blocks:
        sizes, count = (
            [check_width([(part,)], variables) for part in block],
            check_width([block], variables),
        )
        own = coefficients[..., start : start + count]
        yield start, block, own.reshape((*own.shape[:-1], *sizes), order="F")
        start += count


def axes(scope: Scope, block: Block, variables: Sequence[Variable]) -> list[Axis]:
    """Write the variables of a block."""
    return [_axis(scope, variables[position], coding) for position, coding in block]


def _axis(scope: Scope, variable: Variable, coding: str) -> Axis:
    if variable.width:
        return partial(_over_columns, scope.columns(variable))
    value = scope.value(variable)
    if variable.levels is None:
        return lambda table, rest: product(rest(table[0]), value.number)
    count = len(variable.levels)
    codes = model_matrix([((0, coding),)], [variable], [np.arange(count)], count)
    return partial(_over_levels, value, variable.levels, codes)


def contracted(table: Array, axes: Sequence[Axis]) -> str:
    """Multiply a table of coefficients with one variable along each of its axes."""
    if not axes:
        return number(float(table))
    return axes[0](table, partial(contracted, axes=axes[1:])) if table.any() else ZERO


def _over_columns(columns: Columns, table: Array, rest: Callable[[Array], str]) -> str:
    if table.ndim == 1:
        return columns(table)
    units = np.eye(len(table))
    return total(product(columns(unit), rest(row)) for unit, row in zip(units, table, strict=True))


def _over_levels(
    value: Value, levels: Sequence[Any], codes: Any, table: Array, rest: Callable[[Array], str]
) -> str:
    by_level = (codes @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])
    return value.lookup(levels, [*map(rest, by_level)])
