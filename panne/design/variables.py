"""A variable as the fit saw it."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design import gaps
from panne.design.arrays import Array
from panne.design.columns import (
    TIMES,
    Column,
    as_factor,
    count_infinite,
    infinite_error,
    level_codes,
    match_levels,
    read,
    to_times,
)
from panne.design.factors import unseen_level
from panne.design.frames import as_series
from panne.design.levels import Seen
from panne.errors import DataError

_PLACEHOLDER = "(level {})"


@dataclass(frozen=True)
class Variable:
    """A column or an expression, and how its values become numbers.

    Attributes
    ----------
    label : str
        Such as ``x`` or ``log(x)``.
    expression : str
        The same in a formula's spelling, with backticks where they are needed.
    kind : {"number", "boolean", "factor", "date", "duration"}
        Dates count in days since 1970 (UTC), and durations in days.
    levels : tuple or None
        A factor's levels, in the order of their codes. A last level None stands for the gaps.
    zone : str or None
        The time zone of dates.
    width : int
        The number of columns of ``poly()``; 0 for a single variable.
    keeps_gaps : bool
        Whether a row stays if this is missing.
    gap_rows : int
        How many of the fitted rows did.
    """

    label: str
    expression: str
    kind: str = "number"
    levels: tuple[Any, ...] | None = None
    zone: str | None = None
    width: int = 0
    keeps_gaps: bool = False
    gap_rows: int = 0

    @property
    def has_gaps(self) -> bool:
        return self.gap_rows > 0

    @property
    def labels(self) -> tuple[Any, ...]:
        """The levels that are values of the data, which the gap is not."""
        return () if self.levels is None else self.levels[: len(self.levels) - self.has_gaps]

    @property
    def is_redacted(self) -> bool:
        """Whether the levels are the placeholders of `redact_levels`."""
        return self.labels[:1] == (_PLACEHOLDER.format(1),)

    def redact_levels(self) -> Variable:
        """Return this factor with a numbered placeholder for each label."""
        placeholders = tuple(map(_PLACEHOLDER.format, range(1, len(self.labels) + 1)))
        return replace(self, levels=placeholders + (None,) * self.has_gaps)

    @functools.cached_property
    def _codes(self) -> dict[Any, int]:
        """Kept, so that a batch or a partition costs its own levels and not all of them."""
        return level_codes(self.labels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_codes"}

    @property
    def is_time(self) -> bool:
        """Whether these are dates or durations."""
        return self.kind in TIMES

    def decode(self, values: Any) -> Any:
        """Return numbers or codes as users know them: dates, durations or level labels."""
        if self.levels is not None:
            labels = pd.Series(self.levels, dtype=object)
            labels = (labels if self.has_gaps else labels.infer_objects()).to_numpy()
            return labels[np.asarray(values, dtype=np.intp)]
        return to_times(values, self.kind, self.zone) if self.is_time else np.asarray(values)

    def encode(self, values: Any) -> Array:
        """Return users' values as numbers or level codes; the inverse of `decode`."""
        column = read(as_series(values, self.label), self.label, self.kind)
        if column.missing is not None and not self.has_gaps:
            raise DataError(f"The values of {self.label} must not be missing.")
        self.check_zone(column)
        encoded = self.values(column)
        if self.is_redacted and encoded.min(initial=0) < 0:
            raise DataError(
                f"A model file does not hold the levels of {self.label}, whose terms were dropped "
                "and have effect 0 at every level."
            )
        return encoded

    def check_zone(self, column: Column) -> None:
        """Refuse to guess which time zone was meant."""
        if self.kind != "date" or (column.missing is not None and column.missing.all()):
            return
        if (column.zone is None) != (self.zone is None):
            fitted = f"in the time zone {self.zone}" if self.zone else "without a time zone"
            raise DataError(
                f"{self.label!r} was fitted on dates {fitted}, unlike these. Convert them with "
                f".dt.tz_localize({self.zone!r})."
            )

    def values(
        self, column: Column, term: str | None = None, unseen: Unseen | None = None
    ) -> Array:
        """Return finite floats, or codes of the fitted levels.

        If `unseen` is given, new levels have negative codes, and one of them is entered there.
        A gap is NaN, the last level or, if the fit had none, a new level.
        """
        if self.keeps_gaps and column.missing is not None:
            values = self.values(gaps.known(column), term, unseen)
            code = len(self.labels) if self.has_gaps else -1
            return gaps.spread(values, column.missing, np.nan if self.levels is None else code)
        if rows := count_infinite(column):
            raise infinite_error(term or self.label, rows)
        if self.levels is None:
            if column.kind == "factor" and len(column.values):
                raise DataError(f"{self.label} was fitted as numbers, but now gives labels.")
            return np.asarray(column.values, dtype=float)
        factor = as_factor(column)
        places = self._match_levels(factor)
        if np.array_equal(places, np.arange(len(places))):
            return factor.values
        codes = places[factor.values]
        if places.min() < 0 and codes.min(initial=0) < 0:
            level = factor.levels[factor.values[codes.argmin()]]
            if not self.is_redacted:
                if unseen is None:
                    raise unseen_level(self.label, level, self.labels)
                unseen[self] = level, int(np.count_nonzero(codes < 0))
            names = np.array(list(map(str, factor.levels)), object)
            return np.where(codes < 0, new_codes(pd.util.hash_array(names))[factor.values], codes)
        return codes

    def _match_levels(self, factor: Column) -> Array:
        """Return the code of each level of `factor`, or -1 if it is unknown."""
        codes = match_levels(factor.levels, self._codes)
        if self.is_redacted and codes.min(initial=0) < 0:
            # Rows that have as many levels as there are placeholders supply the labels.
            levels = Seen.of(factor, len(self.labels)).levels()
            return match_levels(factor.levels, levels) if len(levels) == len(self.labels) else codes
        return codes


#: For each variable with new levels, one of them and the number of rows that have any.
type Unseen = dict[Variable, tuple[Any, int]]


def new_codes(hashes: Array) -> Array:
    """Make negative codes, which keep new levels apart and are the same in every frame."""
    return -1 - (hashes >> np.uint64(12)).astype(np.int64)
