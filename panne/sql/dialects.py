"""What differs between the databases. Users' text enters SQL only through this module."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.formula.syntax import shorten


class Unwritable(Exception):
    """Why something has no SQL. The caller adds the name of the term."""


@functools.cache
def _sqlglot() -> Any:
    try:
        import sqlglot
    except ModuleNotFoundError as error:
        raise ImportError(
            'to_sql needs sqlglot; install it, or panne with its "sql" extra.'
        ) from error
    return sqlglot


@functools.cache
def _type_name(dialect: str, kind: str) -> str:
    return _sqlglot().exp.DataType.build(kind).sql(dialect)


@dataclass(frozen=True)
class Dialect:
    """A database, with templates for what sqlglot does not translate exactly.

    Attributes
    ----------
    name : str
        sqlglot's name for it.
    epoch, seconds : str
        A date as seconds since 1970, and a duration as seconds, both with their fractions.
    let : str
        The expression ``body``, in which ``name`` stands for ``value``.
    remainder, least, greatest : str
        C's ``fmod``, ``fmin`` and ``fmax``.
    is_number : str
        Where a cast reads any text as 0, the test that a column holds a number.
    unquotable : tuple of str
        What a name may not hold.
    ignores_case : bool
        Whether quoted names that differ only in case are the same column.
    parse_timestamp, parse_interval : str
        Text as a timestamp of the given ``type``, and as a duration; NULL if it is not one.
    padded_text : str
        Where a cast to text removes the padding of ``char(n)``, the text with that padding.
    has_nan : bool
        Whether a column of floats can hold NaN.
    has_decimal_reals : bool
        Whether drivers return a 4-byte float as its shortest decimal, such as exactly 0.1.
    aborts_on_overflow : bool
        Whether a float's overflow or underflow is an error; see `panne.sql.overflow`.
    max_length : float
        The limit on a query's characters.
    """

    name: str
    epoch: str
    seconds: str | None
    let: str = "(SELECT {body} FROM (SELECT {value} AS {name}) AS panne_row)"
    remainder: str = "MOD({0}, {1})"
    least: str = "LEAST({0}, {1})"
    greatest: str = "GREATEST({0}, {1})"
    is_number: str = ""
    unquotable: tuple[str, ...] = ()
    ignores_case: bool = True
    parse_timestamp: str = "TRY_CAST({0} AS {type})"
    parse_interval: str = ""
    padded_text: str = ""
    has_nan: bool = True
    has_decimal_reals: bool = False
    aborts_on_overflow: bool = False
    max_length: float = math.inf

    def cast(self, value: str, kind: str = "DOUBLE") -> str:
        return f"CAST({value} AS {_type_name(self.name, kind)})"

    def read_number(self, column: str, observed: Iterable[Any]) -> str:
        """Cast a column to the float that Python received, given some `observed` fitted values."""
        if self.has_decimal_reals and all(map(_is_decimal_real, observed)):
            column = self.cast(column, "TEXT")
        return self.cast(column)

    def read_timestamp(self, text: str, has_zone: bool) -> str:
        """Convert text to seconds since 1970, or to NULL if it is not a timestamp."""
        type_name = _type_name(self.name, "TIMESTAMPTZ" if has_zone else "TIMESTAMP")
        return self.epoch.format(self.parse_timestamp.format(text, type=type_name))

    def column(self, name: str) -> str:
        if any(text in name for text in ("\0", *self.unquotable)):
            raise Unwritable(f"{self.name} cannot quote the name {shorten(repr(name))}")
        # SQLite reads a double-quoted name as text if there is no such column.
        style = "mysql" if self.name == "sqlite" else self.name
        return _sqlglot().exp.to_identifier(name, quoted=True).sql(style)

    def text(self, value: str) -> str:
        if "\0" in value:
            raise Unwritable(f"SQL cannot hold the text {shorten(repr(value))}")
        if self.name == "spark" and "${" in value:  # Spark expands ${name} even within quotes
            return f"CONCAT({', '.join(map(self.text, _apart(value)))})"
        return _sqlglot().exp.Literal.string(value).sql(self.name)


def _is_decimal_real(value: Any) -> bool:
    """Return whether `value` is the shortest decimal of a 4-byte float."""
    with np.errstate(over="ignore"):
        return not isinstance(value, str) and float(str(np.float32(value))) == value


def _apart(text: str) -> list[str]:
    return text.replace("${", "$\0{").split("\0")


# PostgreSQL has no TRY_CAST, so a pattern guards each cast.
_GUARDED_CAST = "CASE WHEN {{0}} ~ '^{pattern}$' THEN CAST({{0}} AS {type}) END"
_SECONDS_PATTERN = ":[0-5][0-9]:[0-5][0-9]([.][0-9]+)?"
_TIMESTAMP_PATTERN = (
    "[1-9][0-9][0-9][0-9]-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    f"([ T]([01][0-9]|2[0-3]){_SECONDS_PATTERN}([-+][01][0-9](:[0-5][0-9])*)?)?"
)
_INTERVAL_PATTERN = f"(?=.)([-+]?[0-9]+ (year|mon|day)s? ?)*([-+]?[0-9]+{_SECONDS_PATTERN})?"
_INEXACT_REMAINDER = "({0} - {1} * TRUNC({0} / {1}))"
DIALECTS = {
    "duckdb": Dialect(
        "duckdb",
        "EPOCH({0})",
        # It holds 360 days as a year, which EPOCH counts as 365¼. A time of day has no year.
        "(EPOCH({0}) - 453600 * COALESCE(EXTRACT(YEAR FROM TRY_CAST({0} AS INTERVAL)), 0))",
        parse_interval="TRY_CAST({0} AS INTERVAL)",
        remainder="({0} % {1})",
    ),
    "postgres": Dialect(
        "postgres",
        "DATE_PART('epoch', {0})",
        "DATE_PART('epoch', {0})",
        # Without the offset, the planner copies the value into each of its uses.
        let="(SELECT {body} FROM (SELECT {value} AS {name} OFFSET 0) AS panne_row)",
        remainder=_INEXACT_REMAINDER,
        ignores_case=False,
        parse_timestamp=_GUARDED_CAST.format(pattern=_TIMESTAMP_PATTERN, type="{type}"),
        parse_interval=_GUARDED_CAST.format(pattern=_INTERVAL_PATTERN, type="INTERVAL"),
        padded_text="CASE WHEN {0} IS NOT NULL THEN CONCAT({0}) END",
        has_decimal_reals=True,
        aborts_on_overflow=True,
    ),
    "sqlite": Dialect(
        "sqlite",
        # Its functions round to milliseconds, so the fraction is read from the ISO text.
        "(STRFTIME('%s', SUBSTR({0}, 1, 19) || LTRIM(SUBSTR({0}, 20), '.0123456789'))"
        " + CAST('0' || SUBSTR({0}, 20) AS REAL))",
        None,
        is_number="{0} = CAST({0} AS NUMERIC)",
        parse_timestamp="{0}",
        has_nan=False,
        least="MIN({0}, {1})",
        greatest="MAX({0}, {1})",
    ),
    "bigquery": Dialect(
        "bigquery",
        "(UNIX_MICROS(CAST({0} AS TIMESTAMP)) / 1e6)",
        None,
        let="(SELECT {body} FROM UNNEST([{value}]) AS {name})",
        remainder=_INEXACT_REMAINDER,
        unquotable=("\\", "`", "\n", "\r"),
        parse_timestamp="SAFE_CAST({0} AS TIMESTAMP)",
        max_length=1_024_000,
    ),
    "snowflake": Dialect(
        "snowflake",
        "(CAST(DATE_PART(EPOCH_MICROSECOND, CAST({0} AS TIMESTAMP_TZ)) AS DOUBLE) / 1e6)",
        None,
        let="CAST(GET(TRANSFORM([{value}], {name} DOUBLE -> {body}), 0) AS DOUBLE)",
        ignores_case=False,
    ),
    "spark": Dialect(
        "spark",
        "(UNIX_MICROS(CAST({0} AS TIMESTAMP)) / 1e6)",
        None,
        let="TRANSFORM(ARRAY({value}), {name} -> {body})[0]",
        unquotable=("${",),
    ),
}
DIALECTS["postgresql"] = DIALECTS["postgres"]
