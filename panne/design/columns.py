"""Columns of every dtype, reduced to numbers or level codes."""

import datetime
import itertools
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.frames import LONG, as_series, from_dictionary, is_dictionary, needs_conversion
from panne.design.zones import zone_name
from panne.errors import DataError
from panne.execution import across_threads
from panne.formula.syntax import shorten

TIMES = ("date", "duration")
_CHUNK = 1 << 14
_INFERRED = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("date", "datetime", "datetime64", "period"), "date"),
    **dict.fromkeys(("timedelta", "timedelta64", "time"), "duration"),
    "boolean": "boolean",
    "complex": "complex",
}


class Column(NamedTuple):
    """The values of a column or an expression.

    Attributes
    ----------
    values : ndarray
        Numbers; days, for dates and durations; for a factor, positions in `levels`.
    kind : {"number", "boolean", "factor", "date", "duration"}
    levels : sequence
    declared : bool
        Whether the user made this a factor and put its levels in order.
    zone : str or None
        The time zone of dates.
    missing : ndarray or None
    finite : bool
        Whether the values are already known to be finite.
    ordered : bool
        Whether the declared levels are ranked.
    """

    values: Array
    kind: str = "number"
    levels: Sequence[Any] = ()
    declared: bool = False
    zone: str | None = None
    missing: Array | None = None
    finite: bool = False
    ordered: bool = False


def read_columns(
    frame: pd.DataFrame, names: Sequence[str], kinds: Mapping[str, str], copy: bool
) -> dict[str, Column]:
    """Read each column of a frame, as the kind that `kinds` asks for or else as what it is."""
    groups: dict[str, list[int]] = {"f": [], "i": []}  # read together, since frames may be wide
    for at, (name, dtype) in enumerate(zip(names, frame.dtypes.tolist(), strict=True)):
        if isinstance(dtype, np.dtype) and kinds.get(name, "number") == "number":
            groups.get(dtype.kind, []).append(at)
    columns = {}
    for group, dtype in ((groups["f"], np.float64), (groups["i"], np.int64)):
        if len(frame) >= LONG:
            arrays, finite = _scan([frame.iloc[:, at].to_numpy() for at in group], dtype, copy)
        elif group:
            block = frame if len(group) == len(names) else frame.take(group, axis=1)
            arrays = np.array(block.to_numpy(dtype=dtype).T, order="C")
            finite = np.isfinite(arrays).all(axis=1).tolist()
        else:
            continue
        for at, array, clean in zip(group, arrays, finite, strict=True):
            missing = None if clean else np.isnan(array)
            columns[names[at]] = Column(array, "number", (), False, None, missing, clean)
    # Text and dates gain from threads; copying plain numbers is bound by memory, and does not.
    others = {name: frame.iloc[:, at] for at, name in enumerate(names) if name not in columns}
    converted = across_threads(
        lambda name: read(others[name], name, kinds.get(name)),
        list(others),
        len(frame) if len(others) > 1 else 0,
    )
    columns.update(zip(others, converted, strict=True))
    return columns


def _scan(views: list[Array], dtype: type, copy: bool) -> tuple[Any, list[bool]]:
    """Check, and perhaps copy, a band of rows at a time: the columns may share cache lines."""
    arrays = [np.empty(len(v), dtype) if copy or v.dtype != dtype else v for v in views]
    finite = [True] * len(views)
    for start in range(0, len(views[0]) if views else 0, _CHUNK):
        band = slice(start, start + _CHUNK)
        for at, (view, array) in enumerate(zip(views, arrays, strict=True)):
            if array is not view:
                array[band] = view[band]
            finite[at] = finite[at] and bool(np.isfinite(array[band]).all())
    return arrays, finite


def read(series: pd.Series, name: str, kind: str | None = None) -> Column:
    """Read one column into memory of its own, as `kind` if that is given."""
    if is_dictionary(series.dtype):
        series = from_dictionary(series.array.__arrow_array__())
    elif needs_conversion(series.dtype):
        series = as_series(series, name)
    found = _kind_of(series)
    if found == "complex":
        raise DataError(f"The column {name!r} holds complex numbers.")
    if kind == "factor" or (kind is None and found == "factor"):
        return read_factor(series, name)
    missing = series.isna().to_numpy()
    if missing.all():
        return Column(np.zeros(len(series)), kind or found, missing=missing)
    if found == "factor":
        factor = read_factor(series, name)
        assert kind is not None
        parsed = _parse(factor, name, kind)
        return parsed._replace(values=parsed.values[factor.values], missing=factor.missing)
    if kind is not None and kind != found and (kind in TIMES or found in TIMES):
        raise DataError(f"The column {name!r} holds {found}s, but {kind}s are expected.")
    if found in TIMES:
        return _read_times(series, name, found)._replace(missing=missing if missing.any() else None)
    # Whole numbers stay whole until they are computed with, so that long codes stay distinct.
    whole = {"i": np.int64, "u": np.uint64}.get(series.dtype.kind)
    values = np.zeros(len(series), whole or float)
    present = ~missing if missing.any() else slice(None)
    try:
        values[present] = series.iloc[present].to_numpy(dtype=values.dtype)
    except OverflowError:
        raise DataError(f"The column {name!r} holds numbers too large for a float.") from None
    missing = missing if whole else missing | np.isnan(values)  # Arrow tells NaN from null
    if (
        series.dtype == object
        and (integers := _read_long_integers(series, values, missing)) is not None
    ):
        values, whole = integers, np.int64
    return Column(values, found, missing=missing if missing.any() else None, finite=bool(whole))


def _read_long_integers(series: pd.Series, floats: Array, missing: Array) -> Array | None:
    """Read objects as exact integers, if all are whole and some are too long for a float."""
    if not 2**53 <= np.abs(floats[~missing]).max(initial=0) < np.inf:
        return None
    objects = np.where(missing, 0, series.to_numpy())
    integers = np.array([int(value) for value in objects], dtype=object)
    if (integers != objects).any():
        return None
    return integers.astype(np.int64) if np.abs(integers).max() < 2**63 else integers


def _kind_of(series: pd.Series) -> str:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        return "factor"
    if dtype.kind in "biufcMm":
        names = {"b": "boolean", "c": "complex", "M": "date", "m": "duration"}
        return names.get(dtype.kind, "number")
    return _INFERRED.get(pd.api.types.infer_dtype(series.dropna().astype(object)), "factor")


def read_factor(series: pd.Series, name: str) -> Column:
    """Read any values as labels."""
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    if declared:
        codes, levels = series.cat.codes.to_numpy(), series.cat.categories
    else:
        try:
            codes, levels = pd.factorize(series)
        except TypeError, NotImplementedError:
            raise DataError(
                f"The column {name!r} must hold one number, date or label in each row; "
                f"it has values such as {shorten(repr(series.dropna().iloc[0]))}."
            ) from None
    missing = codes < 0 if codes.min(initial=0) < 0 else None
    codes, ordered = codes.astype(np.intp, copy=declared), declared and bool(series.cat.ordered)
    return Column(codes, "factor", levels.tolist(), declared, None, missing, True, ordered)


def _parse(factor: Column, name: str, kind: str) -> Column:
    """Read the levels of a factor as the numbers or times that the model was fitted on."""
    levels = pd.Series([*factor.levels], dtype=object)
    used = np.bincount(factor.values[factor.values >= 0], minlength=len(levels)) > 0
    if kind == "date":
        zoned = levels.astype(str).str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d)").any()
        parsed = pd.to_datetime(levels.astype(str), errors="coerce", format="ISO8601", utc=zoned)
    elif kind == "duration":
        with_unit = pd.to_numeric(levels.astype(str), errors="coerce").isna()
        parsed = pd.to_timedelta(levels.where(with_unit), errors="coerce")
    else:
        truths = {"true": 1, "false": 0}
        text = levels.map(lambda level: truths.get(str(level).lower(), str(level)))
        parsed = pd.to_numeric(text, errors="coerce")
    failed = np.flatnonzero(parsed.isna().to_numpy() & used)
    if len(failed):
        raise DataError(
            f"The column {name!r} must hold {'number' if kind == 'boolean' else kind}s, "
            f"but has the value {shorten(repr(levels[failed[0]]))}."
        )
    return read(parsed, name, kind)


def _read_times(series: pd.Series, name: str, kind: str) -> Column:
    first = series.dropna().iloc[0]
    zone = getattr(first, "tzinfo", None)
    if isinstance(first, pd.Period):
        series = pd.Series(pd.PeriodIndex(series).to_timestamp())
    elif isinstance(first, datetime.time):
        series, zone = pd.to_timedelta(series.map(_clock, na_action="ignore")), None
    elif series.dtype.kind not in "Mm":
        if kind == "date" and series.dropna().map(_is_zoned).nunique() > 1:
            raise DataError(f"The column {name!r} mixes dates with and without a time zone.")
        if zone is not None:
            series = pd.to_datetime(series, utc=True)
    unit = "ns" if series.dtype != object and getattr(first, "unit", "") == "ns" else "us"
    try:
        ticks = series.astype(_time_dtype(kind, unit, zone is not None))
    except (OverflowError, TypeError, ValueError) as error:
        raise DataError(f"The {kind}s in the column {name!r} cannot be read: {error}") from None
    ticks = (ticks if zone is None else ticks.dt.tz_localize(None)).to_numpy()
    # Whole days apart from the rest, so that every unit gives the same float.
    per_day = 86_400 * 10 ** (9 if unit == "ns" else 6)
    days, rest = np.divmod(ticks.view(np.int64), per_day)
    return Column(days + rest / per_day, kind, zone=zone and zone_name(first), finite=True)


def _clock(time: datetime.time) -> str:
    return str(time.replace(tzinfo=None))


def _is_zoned(value: Any) -> bool:
    return getattr(value, "tzinfo", None) is not None


def _time_dtype(kind: str, unit: str, zoned: bool) -> str:
    if kind == "duration":
        return f"timedelta64[{unit}]"
    return f"datetime64[{unit}, UTC]" if zoned else f"datetime64[{unit}]"


def to_times(days: Any, kind: str, zone: str | None) -> Any:
    """Turn days back into dates or durations, to the millisecond if that is all they hold."""
    days = np.asarray(days, dtype=float)
    known = np.abs(days) < 1e8
    micro = np.rint(np.where(known, days, 0) * 86_400e6)
    milli = np.rint(micro / 1000) * 1000
    ticks = np.where(np.abs(micro - milli) <= 4 * np.spacing(np.abs(micro)), milli, micro)
    times = ticks.astype(np.int64).view("M8[us]" if kind == "date" else "m8[us]")
    times[~known] = "NaT"
    return times if zone is None else pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).array


def with_gaps(column: Column) -> Column:
    """Make a column's missing values safe to compute with: NaN, or the code of any level."""
    if column.missing is None or not column.missing.any():
        return column._replace(missing=None)
    if column.kind == "factor":
        return column._replace(values=column.values.clip(0), levels=column.levels or [0.0])
    if column.values.dtype.kind != "f" and np.abs(column.values).max() >= 2**53:
        return column  # floats would merge long identifiers; `missing` alone marks the rows
    return column._replace(values=np.where(column.missing, np.nan, column.values), finite=False)


def count_infinite(column: Column) -> int:
    """Count the rows that are infinite or undefined."""
    if column.finite or (finite := np.isfinite(column.values)).all():
        return 0
    return int((~finite).reshape(len(np.atleast_1d(finite)), -1).any(axis=1).sum())


def infinite_error(where: str, rows: int) -> DataError:
    """Describe a term that is not finite."""
    return DataError(
        f"{shorten(where)} is infinite or undefined in {rows:,} row{'s' * (rows != 1)}. Remove "
        "them, set them to missing, or use a transform that is defined there."
    )


def as_factor(column: Column) -> Column:
    """Make a level of each distinct value."""
    if column.kind == "factor":
        return column
    codes, distinct = pd.factorize(np.ravel(column.values), use_na_sentinel=False)
    if column.kind in TIMES:
        distinct = pd.Index(to_times(distinct, column.kind, column.zone))
    levels = (distinct.astype(bool) if column.kind == "boolean" else distinct).tolist()
    return Column(codes.astype(np.intp, copy=False), "factor", levels, finite=True)


def plain(level: Any) -> Any:
    """Return a level as text, a number or a truth value, which a model file can hold."""
    if isinstance(level, np.generic) and level.dtype.kind in "biufU":
        level = level.item()
    if type(level) in (str, int, bool) or (type(level) is float and math.isfinite(level)):
        return level
    if isinstance(level, datetime.datetime):
        return str(level).removesuffix(" 00:00:00")
    return str(level)


def plain_levels(levels: Sequence[Any]) -> Sequence[Any]:
    """Apply `plain` to each level, at little cost where all of them already are."""
    return levels if set(map(type, levels)) <= {str, int, bool} else [*map(plain, levels)]


def level_codes(levels: Sequence[Any]) -> dict[Any, int]:
    """Map each level to its position."""
    return dict(zip(plain_levels(levels), itertools.count()))


def match_levels(levels: Sequence[Any], known: Sequence[Any] | dict[Any, int]) -> Array:
    """Find each level among the known ones by value, so that 1, 1.0 and "1" agree; else -1."""
    exact = known if isinstance(known, dict) else level_codes(known)
    found = map(exact.get, plain_levels(levels), itertools.repeat(-1))
    codes = np.fromiter(found, np.intp, len(levels))
    if codes.min(initial=0) < 0:
        spelt = {_spelling(level): code for level, code in exact.items()}
        for at in np.flatnonzero(codes < 0).tolist():
            codes[at] = spelt.get(_spelling(plain(levels[at])), -1)
            if codes[at] < 0 and isinstance(levels[at], Decimal):  # 0.60 equals 0.6
                codes[at] = spelt.get(f"{levels[at].normalize():f}", -1)
    return codes


def _spelling(level: Any) -> str:
    return str(level).removesuffix(".0")
