"""Which rows can be used: one mask, by position, before any expression sees the data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.calls import Functions
from panne.design.columns import Column, read, read_columns, with_gaps
from panne.design.expressions import Evaluator, as_numbers
from panne.design.frames import as_series, convert_index
from panne.errors import DataError, DataWarning, FormulaError, warn
from panne.formula.syntax import Node, columns_of, shorten


class Rows(NamedTuple):
    """The usable rows of a frame.

    Attributes
    ----------
    evaluator : Evaluator
        Over these rows alone.
    weights : ndarray or None
    used : ndarray or None
        A mask over the frame; None if every row is used.
    missing : dict
        The number of missing values in each column that has any.
    dropped, weightless : int
        The rows left out for a missing value, and for a weight of 0.
    lost : dict
        The response's columns, in the rows that are left out for another column's missing value.
    """

    evaluator: Evaluator
    weights: Array | None
    used: Array | None
    missing: dict[str, int]
    dropped: int
    weightless: int
    lost: dict[str, Column]


@dataclass(frozen=True)
class Reader:
    """How to read a frame that holds exactly the columns `names`.

    Attributes
    ----------
    kinds : mapping
        The kind that a column must be read as; any other is read as what it is.
    weights : str or None
        The column of weights.
    counts : Node or None
        A ``cbind(successes, failures)`` response, whose trials multiply the weights.
    outcome : tuple of str
        The response's columns, if `Rows.lost` is wanted.
    expressions : tuple of Node
        All that is computed from the columns. Those with ``is.na()`` or ``cut()`` decide for
        themselves in which rows they are missing.
    keeping : collection of Node
        Those whose gaps cost no row. A column that only they read keeps its `missing`.
    """

    names: tuple[str, ...]
    kinds: Mapping[str, str]
    functions: Functions
    learned: dict[str, tuple[Any, ...]]
    weights: str | None = None
    counts: Node | None = None
    outcome: tuple[str, ...] = ()
    expressions: tuple[Node, ...] = ()
    keeping: Collection[Node] = ()

    def read(self, frame: pd.DataFrame, weights: Column | None = None, fit: bool = False) -> Rows:
        """Read the rows; if `fit`, they are copied and the transforms learn from them."""
        columns = read_columns(frame, self.names, self.kinds, copy=fit)
        if self.weights is not None:
            weights = columns[self.weights]
        masks = {name: col.missing for name, col in columns.items() if col.missing is not None}
        spared = self._sift(columns, masks, len(frame), fit)
        if weights is not None and weights.missing is not None:
            masks[self.weights or "weights"] = weights.missing
        used = None
        for mask in masks.values():
            used = ~mask if used is None else used & ~mask
        lost = {name: columns[name] for name in self.outcome if used is not None}
        if lost and used is not None:
            _keep(
                lost, ~np.any([used, *(masks[name] for name in lost if name in masks)], axis=0), 0
            )
        evaluator = Evaluator(columns, len(frame), self.functions, self.learned, fit)
        evaluator.rows = complete = _keep(columns, used, len(frame), spared)

        prior = None if weights is None else _valid_weights(weights, used)
        if self.counts is not None:
            trials = sum(read_counts(self.counts, evaluator))
            prior = np.asarray(trials if prior is None else prior * trials)
        if prior is not None and not (positive := prior > 0).all():
            evaluator.rows, prior = _keep(columns, positive, complete, spared), prior[positive]
            used = np.ones(len(frame), dtype=bool) if used is None else used
            used[used] = positive
        missing = {name: int(mask.sum()) for name, mask in masks.items() if mask.any()}
        used = None if evaluator.rows == len(frame) else used
        dropped, weightless = len(frame) - complete, complete - evaluator.rows
        return Rows(evaluator, prior, used, missing, dropped, weightless, lost)

    def _sift(
        self, columns: dict[str, Column], masks: dict[str, Array], rows: int, fit: bool
    ) -> set[str]:
        """Put the masks of such expressions in place of their columns', and name these columns."""
        names = [name for name in ("is.na", "cut") if name not in self.functions]
        own = {
            node: None
            for node in self.expressions
            if node.args and any(part.calls(*names) for part in node.walk())
        }
        probed = columns_of(own)
        own |= {node: None for node in self.expressions if masks and node in self.keeping}
        if not own:
            return set()
        others = columns_of(node for node in self.expressions if node not in own)
        read = columns_of(own).keys() & columns.keys()
        spared = read - {*others, self.weights}
        for name in read:  # whole numbers stay whole if they can, so that long codes stay distinct
            column = columns[name]
            if name in probed or column.kind != "number" or column.values.dtype.kind == "f":
                columns[name] = with_gaps(column)
        probe = Evaluator(columns, rows, self.functions, dict(self.learned), fit, probing=True)
        for node in (node for node in own if node not in self.keeping):
            mask = probe.missing(node)
            gaps = [columns[name].missing for name in columns_of([node]) if name in columns]
            outside = mask & ~np.any([0 * mask, *(g for g in gaps if g is not None)], axis=0)
            if fit and outside.any():
                warn(
                    f"{shorten(node.label)}: {outside.sum():,} of {rows:,} rows lie outside the "
                    "breaks, and are left out. To keep them, end the breaks with -Inf or Inf.",
                    DataWarning,
                )
            masks.update({node.label: mask} if mask.any() else {})
        for name in spared:
            masks.pop(name, None)
        return spared


def _keep(
    columns: dict[str, Column], mask: Array | None, rows: int, spared: Collection[str] = ()
) -> int:
    """Cut the columns down one at a time, so that no second copy of them all is held."""
    if mask is None:
        return rows
    positions = np.flatnonzero(mask)
    for name, column in columns.items():
        gaps = column.missing if name in spared else None
        gaps = None if gaps is None else gaps.take(positions)
        columns[name] = column._replace(values=column.values.take(positions), missing=gaps)
    return len(positions)


def _valid_weights(weights: Column, used: Array | None) -> Array:
    values = np.asarray(weights.values if used is None else weights.values[used], dtype=float)
    if wrong := int((~(np.isfinite(values) & (values >= 0))).sum()):
        raise DataError(f"The weights must be finite and not negative; {wrong:,} of them are not.")
    return values


def read_counts(call: Node, evaluator: Evaluator) -> list[Array]:
    """Return the successes and the failures of ``cbind(successes, failures)``."""
    if len(call.args) != 2:
        raise FormulaError(f"{shorten(call.label)} must be cbind(successes, failures).")
    counts = []
    for arg in call.args:
        node = arg.args[0] if arg.kind == "keyword" else arg
        values = as_numbers(evaluator.finite(evaluator.variable(node), call), node)
        if negative := int((values < 0).sum()):
            raise DataError(
                f"{shorten(call.label)}: {shorten(node.label)} is negative in {negative:,} of the "
                "rows. The two counts are successes and failures."
            )
        counts.append(values)
    return counts


def given_weights(weights: Any, index: pd.Index, labelled: bool) -> Column | None:
    """Read weights given as values. A Series is matched to a pandas frame by its index."""
    if weights is None:
        return None
    if not pd.api.types.is_list_like(weights) and not hasattr(weights, "to_numpy"):
        raise DataError(
            f"weights must be a column name or one number per row; got {shorten(repr(weights))}."
        )
    weights = convert_index(weights)
    if labelled and isinstance(weights, pd.Series) and not weights.index.equals(index):
        comparable = weights.index.is_unique and weights.index.nlevels == index.nlevels
        if not comparable or (positions := weights.index.get_indexer(index)).min(initial=0) < 0:
            raise DataError(
                "The index of the weights does not match that of the data. To match them by "
                "position, pass weights.to_numpy()."
            )
        weights = weights.iloc[positions]
    series = as_series(weights, "weights")
    if len(series) != len(index):
        raise DataError(f"There are {len(series):,} weights for {len(index):,} rows.")
    return read(series, "weights", "number")
