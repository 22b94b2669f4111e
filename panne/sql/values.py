"""A column or an expression in SQL, read as a number or matched with levels."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.columns import TIMES, read
from panne.sql.arithmetic import ZERO, case, finite, number
from panne.sql.dialects import Dialect, Unwritable

_LONGEST = 100_000  # characters; some functions repeat their argument, and nesting compounds that
_MILLISECONDS = 86_400_000
_TIMESTAMP = re.compile(r"[1-9]\d{3}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?([-+][\d:]+)?)?")
_DURATION = re.compile(r"(-?\d+ days \+?)?[0-2]\d:[0-5]\d:[0-5]\d(\.\d+)?")  # or a time of day


@dataclass(frozen=True)
class Value:
    """One value per row, which is NULL where it is undefined.

    Attributes
    ----------
    sql : str
        A float, in days for dates and durations; for a factor, the label in any type.
    kind, zone
        As in `Column`.
    stored : str or None
        The column, if these are its numbers or truths. A long whole number is exact only there.
    """

    dialect: Dialect
    sql: str
    kind: str = "number"
    zone: str | None = None
    stored: str | None = None

    def __post_init__(self) -> None:
        if len(self.sql) > _LONGEST:
            raise Unwritable("its expression is too long; compute it as a column")

    @property
    def number(self) -> str:
        return self.dialect.cast(self.sql) if self.kind == "factor" else self.sql

    @property
    def text(self) -> str:
        return self.dialect.cast(self.sql, "TEXT")

    @property
    def padded_text(self) -> str:
        """The text with the trailing spaces of a ``char(n)`` column."""
        return self.dialect.padded_text.format(self.sql) or self.text

    @property
    def present(self) -> str:
        """A condition that is true only where there is a value."""
        if self.kind == "factor":
            return f"{self.sql} IS NOT NULL"
        if self.stored and self.dialect.is_number:
            return f"{finite(self.sql)} AND {self.dialect.is_number.format(self.stored)}"
        return finite(self.sql)

    def among(self, levels: Sequence[Any]) -> str:
        """Test whether this is one of the levels."""
        key, labels = self._keyed(levels)
        return f"{key} IN ({', '.join(labels)})"

    def lookup(self, levels: Sequence[Any], values: Sequence[str], other: str | None = ZERO) -> str:
        """Give each level its value, and any `other` level that one. A last None is the gap."""
        if levels[-1] is None:
            known = self.lookup(levels[:-1], values[:-1], other)
            return case([(self.present, known)], values[-1])
        key, labels = self._keyed(levels)
        pairs = zip(labels, values, strict=True)
        return case([pair for pair in pairs if pair[1] != other], other, key)

    def _keyed(self, levels: Sequence[Any]) -> tuple[str, list[str]]:
        """Write this value and the levels in one type, as strict databases demand."""
        if self.kind in TIMES:
            days = read(pd.Series(levels, dtype=object), "levels", self.kind).values
            key = f"ROUND({self.sql} * {number(_MILLISECONDS)})"
            return key, [*map(number, np.rint(days * _MILLISECONDS))]
        if self.kind != "factor":
            levels = [_as_number(level) for level in levels]
        elif any(isinstance(level, str) for level in levels):
            texts = [v if isinstance(v, str) else str(v).removesuffix(".0") for v in levels]
            key = self.padded_text if has_padding(texts) else self.text
            return self._write_time_keys(texts) or (key, [*map(self.dialect.text, texts)])
        if self.kind == "factor" and all(isinstance(level, bool) for level in levels):
            return self.dialect.cast(self.sql, "INT"), [str(int(level)) for level in levels]
        if all(isinstance(level, int) for level in levels):
            key = self.stored if self.stored and self.kind == "number" else self.sql
            return key, [str(int(level)) for level in levels]
        key = self.dialect.read_number(self.sql, levels) if self.kind == "factor" else self.sql
        return key, ["NULL" if level is None else number(level) for level in levels]

    def _write_time_keys(self, levels: Sequence[str]) -> tuple[str, list[str]] | None:
        """Write this label and `levels` in milliseconds, if all are timestamps or durations.

        A model holds a categorical's timestamps as text, which databases format differently.
        """
        dialect = self.dialect
        if times := _parse_levels(levels, _TIMESTAMP, pd.Timestamp):
            seconds = dialect.read_timestamp(self.text, times[0].tz is not None)
            level_seconds = [time.timestamp() for time in times]
        elif dialect.parse_interval and (times := _parse_levels(levels, _DURATION, pd.Timedelta)):
            seconds = (dialect.seconds or "").format(dialect.parse_interval.format(self.text))
            level_seconds = [time.total_seconds() for time in times]
        else:
            return None
        labels = [number(round(value * 1000)) for value in level_seconds]
        if len(set(labels)) < len(labels):
            return None
        # Other text gets a key that is not an integer, so that it differs from every level.
        return case([(self.present, f"COALESCE(ROUND({seconds} * 1000), 0.5e0)")]), labels


def has_padding(levels: Iterable[Any]) -> bool:
    """Return whether any of `levels` ends in a space, as the values of ``char(n)`` do."""
    return any(isinstance(level, str) and level.endswith(" ") for level in levels)


def _parse_levels(levels: Sequence[str], pattern: re.Pattern[str], parse: Any) -> list[Any]:
    """Parse `levels`, or return an empty list unless all are valid and match `pattern`."""
    try:
        return [*map(parse, levels)] if all(map(pattern.fullmatch, levels)) else []
    except ValueError:
        return []


def _as_number(level: Any) -> Any:
    if not isinstance(level, str):
        return level
    try:
        return float({"True": 1, "False": 0}.get(level, level))
    except ValueError:
        raise Unwritable(f"it compares numbers with the text {level!r}") from None


#: The columns of a call such as ``poly(x, 3)``: from their weights to their weighted sum.
type Columns = Callable[[Array], str]


@dataclass(frozen=True)
class Input:
    """A variable of a term: its value in SQL and, for a factor, the fitted levels."""

    value: Value
    levels: tuple[Any, ...] | None = None
