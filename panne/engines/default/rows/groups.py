"""The groups of random effects and of ``cluster=``, and the distinct times of ``ar()``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from panne.design.arrays import Array, Design, Grouping, GroupRows
from panne.engines.bases.groups import GroupFunctions, find
from panne.engines.ordinary import Factorised
from panne.engines.random import group_matrix
from panne.errors import DataError
from panne.formula.syntax import shorten

_WAVES = (3, 18)  # of a random curve: about one for each row of a group, within these


def _keys(rows: GroupRows) -> Array:
    """Identify each row's cell. Complex numbers sort by series and then by time."""
    return rows.keys + 1j * rows.values[:, 0] if rows.term.kind == "ar" else rows.keys


@dataclass(frozen=True, eq=False)
class Groups:
    """The cells of one term that have rows, and what is known of its columns."""

    term: Grouping
    keys: Array
    counts: Array
    columns: Factorised
    span: Array

    @classmethod
    def of(cls, rows: GroupRows) -> Groups:
        keys, counts = np.unique(_keys(rows), return_counts=True)
        values = rows.values
        span = np.array([values.min(initial=np.inf), values.max(initial=-np.inf)])
        return cls(rows.term, keys, counts, Factorised.of(Design(values, values, (), ())), span)

    def __add__(self, other: Groups) -> Groups:
        keys, where = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        counts = np.bincount(where, np.concatenate([self.counts, other.counts]), len(keys))
        span = np.array([min(self.span[0], other.span[0]), max(self.span[1], other.span[1])])
        return Groups(self.term, keys, counts, self.columns + other.columns, span)

    @property
    def width(self) -> int:
        """The number of coefficients in a cell."""
        return len(self.functions.transform)

    @property
    def size(self) -> int:
        return len(self.keys) * self.width

    @cached_property
    def functions(self) -> GroupFunctions:
        """The columns, made orthonormal so that neither their units nor their origins matter."""
        if self.term.kind == "effects":
            return GroupFunctions(self.columns.ordinary().transform)
        if self.term.kind != "curve":
            return GroupFunctions(np.ones((1, 1)))
        transform = np.sqrt(2) * np.eye(2 + int(np.clip(self.counts.mean() - 1, *_WAVES)))
        transform[:2, :2] = [[1, -np.sqrt(3)], [0, np.sqrt(12)]]
        return GroupFunctions(transform, tuple(self.span.tolist()))

    def matrix(self, rows: GroupRows) -> Any:
        """Return the sparse matrix that the cells' coefficients multiply."""
        values = self.functions(rows.values**0 if self.term.kind == "ar" else rows.values)
        return group_matrix(find(self.keys, _keys(rows)), values, len(self.keys))

    def check(self, has_scale: bool) -> None:
        """Raise a `DataError` unless the rows can tell the term's variance."""
        term, cells, where = self.term, len(self.keys), shorten(self.term.label)
        if term.kind == "ar":
            if np.count_nonzero(np.diff(self.keys.real) == 0) < 2:
                raise DataError(f"{where} needs series with several different times.")
        elif cells < 2:
            raise DataError(
                f"{where}: {shorten(term.group)!r} has only one level, so nothing varies between "
                "groups. Leave it out."
            )
        elif term.kind == "curve" and self.span[0] == self.span[1]:
            raise DataError(f"{where}: {shorten(term.names[0])} is constant.")
        elif term.kind == "effects" and len(self.columns.ordinary().kept) < len(term.names):
            raise DataError(
                f"{where}: one of {shorten(', '.join(term.names))} is constant, or a combination "
                "of the others. Leave it out."
            )
        elif term.kind != "cluster" and has_scale and self.counts.max() == 1:
            raise DataError(
                f"{where}: {shorten(term.group)!r} has a level for every row, so its effects "
                "cannot be told from the noise. Leave it out."
            )


def in_order(groups: Sequence[Groups]) -> tuple[Groups, ...]:
    """Order the terms for elimination: a series first, then the widest."""
    return tuple(sorted(groups, key=lambda g: (g.term.kind != "ar", -g.size, g.term.label)))


def random_matrix(groups: Sequence[Groups], design: Design) -> Any:
    """Return the matrices of all terms, side by side."""
    from scipy.sparse import hstack

    rows = {own.term: own for own in design.grouped}
    return hstack([each.matrix(rows[each.term]) for each in groups], "csr")
