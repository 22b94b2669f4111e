"""The clean arrays that engines receive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


@dataclass(frozen=True)
class Term:
    """One ``s()`` term. A term with ``by=`` a factor becomes one `Term` per level.

    Attributes
    ----------
    label : str
        What users see: ``s(x)``, ``s(a, b)``, ``s(x):z`` or ``s(x):f[level]``.
    columns : tuple of int
        The positions of its variables in `Design.columns`.
    levels : tuple of int
        For each variable, its number of levels, or 0 if it is numeric.
    by, by_level : int or None
        The position of the ``by=`` variable and, for a factor, the code of this term's level.
    degree, select, period, shape, df, max_df
        The options of ``s()``; `degree` is None where the formula does not give it.
    kind : {"", "te", "isotropic"}
        That of a whole surface, which holds its main effects.
    by_center : float
        What is taken from a numeric ``by=`` variable before it multiplies the curve.
    has_gaps, has_gap_level : bool
        Whether a number is NaN in some fitted rows, and whether a factor's last level is its gap.
    skips_gaps, owner
        Within an engine: whether the term leaves those rows out, and whose gap it stands for.
    """

    label: str
    columns: tuple[int, ...]
    levels: tuple[int, ...] = (0,)
    by: int | None = None
    by_level: int | None = None
    degree: int | None = None
    select: bool = True
    period: float | None = None
    shape: str | None = None
    df: float | None = None
    max_df: float | None = None
    kind: str = ""
    by_center: float = 0.0
    has_gaps: bool = False
    has_gap_level: bool = False
    skips_gaps: bool = False
    owner: int | None = None

    @property
    def is_whole(self) -> bool:
        """Whether it holds its variables' main effects, unlike an interaction."""
        return len(self.columns) == 1 or self.kind in ("te", "isotropic")

    @property
    def has_gap_effect(self) -> bool:
        """Whether a missing number has an effect of its own. An interaction is 0 there."""
        return self.has_gaps and self.is_whole

    @property
    def is_everywhere(self) -> bool:
        """Whether it adds to every row alike, so that the intercept can take its mean."""
        return self.by is None and not self.skips_gaps

    def inputs(self, columns: Sequence[Array]) -> list[Array]:
        """Pick this term's variables."""
        return [columns[position] for position in self.columns]

    def varying(self, columns: Sequence[Array]) -> Array | None:
        """Return the ``by=`` variable less its centre, if it is a number."""
        if self.by is None or self.by_level is not None:
            return None
        return columns[self.by] - self.by_center if self.by_center else columns[self.by]

    def multiplier(self, columns: Sequence[Array]) -> Array | None:
        """Return what ``by=`` multiplies the component with in each row, if anything."""
        if self.by is None or self.by_level is None:
            return self.varying(columns)
        return (columns[self.by] == self.by_level).astype(float)


@dataclass(frozen=True)
class Grouping:
    """A term with coefficients for each group of rows.

    Attributes
    ----------
    kind : {"effects", "curve", "ar", "cluster"}
    label, group : str
        Such as ``(1 + x | g)`` and ``g``.
    names : tuple of str
        Of the columns that the coefficients multiply; for a curve or ``ar()``, the time.
    is_pure : bool
        Whether a continuous response has no independent noise beside its ``ar()``.
    """

    kind: str
    label: str
    group: str
    names: tuple[str, ...]
    is_pure: bool = False


class GroupRows(NamedTuple):
    """A `Grouping` in some rows: each one's group, negative for a new one, and its columns."""

    term: Grouping
    keys: Array
    values: Array


@dataclass(frozen=True)
class ParametricStructure:
    """What the formula says about the parametric columns, which their values cannot show.

    Attributes
    ----------
    fixed_effect_spans : tuple of slice
        The columns of factors with so many levels that their coefficients are nuisance.
    shared_columns : frozenset of int
        The indices in `Design.columns` of the variables that a parametric term also depends on.
    """

    fixed_effect_spans: tuple[slice, ...] = ()
    shared_columns: frozenset[int] = frozenset()

    def merge(self, other: ParametricStructure) -> ParametricStructure:
        """Combine two partitions, which have the same formula."""
        return self


@dataclass(frozen=True)
class Design:
    """The usable rows of a data set: finite, of positive weight, and owned by panne.

    Attributes
    ----------
    response : ndarray
        Floats; for the classifiers, integer class codes. Empty at prediction.
    ordinary : ndarray or scipy.sparse.csr_array
        The unpenalised model matrix, the intercept first if there is one. It is sparse when
        factors with many levels make it mostly zeros.
    columns : tuple of ndarray
        The variables of the ``s()`` terms: float64 in the data's units, or integer level codes.
        Only these can have gaps, as NaN.
    terms : tuple of Term
    weights, offset : ndarray or None
    grouped : tuple of GroupRows
    follow_up : tuple of ndarray
        With a survival response, which is the event: each row's stratum, stop and any start.
    structure : ParametricStructure
    """

    response: Array
    ordinary: Any
    columns: tuple[Array, ...]
    terms: tuple[Term, ...]
    weights: Array | None = None
    offset: Array | None = None
    grouped: tuple[GroupRows, ...] = ()
    follow_up: tuple[Array, ...] = ()
    structure: ParametricStructure = ParametricStructure()

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.ordinary.shape[0])

    def take(self, rows: Array | slice) -> Design:
        """Return the design of some rows."""
        return replace(
            self,
            response=self.response[rows] if len(self.response) else self.response,
            ordinary=self.ordinary[rows],
            columns=tuple(column[rows] if len(column) else column for column in self.columns),
            weights=None if self.weights is None else self.weights[rows],
            offset=None if self.offset is None else self.offset[rows],
            grouped=tuple(GroupRows(g.term, g.keys[rows], g.values[rows]) for g in self.grouped),
            follow_up=tuple(column[rows] for column in self.follow_up),
        )

    def prior_weights(self) -> Array:
        """Return the weights, which are all 1 if none were given."""
        return np.ones(self.rows) if self.weights is None else self.weights


class Partitions[T](Protocol):
    """Pieces of a data set, which may live on other machines. A piece may have no rows."""

    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        """Transform each piece where it lives."""

    def reduce[R](self, function: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
        """Summarise each piece and combine the summaries, always in the same order."""


@dataclass(frozen=True)
class InMemory[T](Partitions[T]):
    """A data set in one piece, as `Partitions`."""

    piece: T

    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        return InMemory(function(self.piece))

    def reduce[R](self, function: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
        return function(self.piece)
