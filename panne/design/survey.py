"""What a look at the rows tells about the variables. Surveys of partitions add up."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from panne.design.attrition import Attrition
from panne.design.columns import Column, count_infinite, plain
from panne.design.extents import Extent
from panne.design.levels import MAX_LEVELS, MAX_SHRUNK_LEVELS, Seen
from panne.design.rows import Rows
from panne.design.tails import Tails
from panne.design.transforms import Moments
from panne.errors import DataError
from panne.formula.syntax import name_node


class Survey(NamedTuple):
    """Facts about some rows, none of which grows with their number.

    Attributes
    ----------
    used, dropped, weightless : int
    missing, infinite : Counter
        Rows by column, and by expression.
    gaps : Counter
        The rows used in spite of a missing value, by the text of the expression or the column.
    sources, variables : dict of Seen
        The columns and the expressions that are anything but single numbers.
    outcomes : tuple of float
        Of a numeric response that should be binary: its least and greatest values, and a third.
    extents : dict of Extent
        Of the numeric predictors.
    moments : dict of Moments
        Of the numeric ``by=`` variables.
    tails : Tails or None
        Of a response that is read as numbers.
    attrition : Attrition
    """

    used: int
    dropped: int
    weightless: int
    missing: Counter[str]
    infinite: Counter[str]
    gaps: Counter[str]
    sources: dict[str, Seen]
    variables: dict[str, Seen]
    outcomes: tuple[float, ...]
    extents: dict[str, Extent]
    moments: dict[str, Moments]
    tails: Tails | None
    attrition: Attrition

    @classmethod
    def of(
        cls,
        rows: Rows,
        values: Mapping[str, Column],
        gaps: Mapping[str, int],
        binary: str,
        shrunk: Collection[str],
        by: Collection[str],
        extents: dict[str, Extent],
        tails: Tails | None,
        attrition: Attrition,
    ) -> Survey:
        """Survey the expressions' `values`, which leave out their `gaps`.

        `binary` names the response if it is one, `shrunk` what is used only as ``s(f)``, and `by`
        the ``by=`` variables.
        """
        infinite = {text: count_infinite(col) for text, col in values.items() if not col.finite}
        outcomes: tuple[float, ...] = ()
        if binary in values and values[binary].kind == "number":
            outcomes = _outcomes(values[binary].values)
        return cls(
            rows.evaluator.rows,
            rows.dropped,
            rows.weightless,
            Counter(rows.missing),
            +Counter(infinite),
            Counter(gaps),
            {
                name: Seen(column.kind, column.zone)
                for name, column in rows.evaluator.columns.items()
                if column.kind != "number"
            },
            {
                text: Seen.of(column, MAX_SHRUNK_LEVELS if text in shrunk else MAX_LEVELS)
                for text, column in values.items()
                if column.kind != "number" or column.values.ndim > 1
            },
            outcomes,
            extents,
            {text: Moments.of(values[text].values.astype(float)) for text in by if text in extents},
            tails,
            attrition,
        )

    @property
    def blank(self) -> set[str]:
        """The text of what is missing in every row that is used, and so is of no kind."""
        return {text for text, rows in self.gaps.items() if rows == self.used}

    def resolve_orders(self) -> Survey:
        """Settle the order of each factor's levels, after the last merge."""
        variables = {text: seen.resolve_order(text) for text, seen in self.variables.items()}
        return self._replace(variables=variables)

    def merge(self, other: Survey) -> Survey:
        counts: list[Any] = [mine + theirs for mine, theirs in zip(self[:6], other, strict=False)]  # type: ignore[operator]
        attrition = self.attrition.merge(other.attrition)
        if not self.used or not other.used:  # without values, a column's kind means nothing
            return Survey._make([*counts, *(self if self.used else other)[6:-1], attrition])
        outcomes = _outcomes(np.array(self.outcomes + other.outcomes))
        blank = self.blank, other.blank
        merged = (
            _merge(self.sources, other.sources, blank, lambda name: name_node(name).text),
            _merge(self.variables, other.variables, blank, str),
        )
        extents = {
            text: extent.merge(other.extents[text])
            for text, extent in self.extents.items()
            if text in other.extents
        }
        extents |= {text: own for text, own in self.extents.items() if text in blank[1]}
        extents |= {text: own for text, own in other.extents.items() if text in blank[0]}
        moments = {
            text: own.merge(other.moments[text])
            for text, own in self.moments.items()
            if text in other.moments
        }
        tails = self.tails and other.tails and self.tails.merge(other.tails)
        return Survey._make([*counts, *merged, outcomes, extents, moments, tails, attrition])


def _merge(
    first: dict[str, Seen],
    second: dict[str, Seen],
    blank: Sequence[set[str]],
    text_of: Callable[[str], str],
) -> dict[str, Seen]:
    merged = {}
    for name in first | second:
        sides = zip((first, second), blank, strict=True)
        seen = [side.get(name, Seen()) for side, own in sides if text_of(name) not in own]
        if len(set(kinds := [own.kind for own in seen])) > 1:
            raise DataError(
                f"{name!r} is read as {kinds[0]} in some partitions and as {kinds[1]} in others. "
                "Give it one dtype."
            )
        if seen and (both := functools.reduce(Seen.merge, seen)) != Seen():
            merged[name] = both
    return merged


def _outcomes(y: Any) -> tuple[float, ...]:
    if not y.size:
        return ()
    least, most = y.min(), y.max()
    between = y[(y > least) & (y < most)][:1]
    return tuple(sorted({plain(value) for value in (least, *between, most) if np.isfinite(value)}))
