"""Whether a column was meant to be a factor, and whether its levels can be used."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from panne.design.columns import plain_levels
from panne.design.levels import MAX_LEVELS, MAX_SHRUNK_LEVELS, Seen, find_non_numeric
from panne.errors import DataError, DataWarning, suggest, warn
from panne.formula.syntax import name_node, shorten

_NUMBER = re.compile(
    r"\s*+(?P<before>[<>~≈]?=?\s?[-+−(]?\s?[$€£¥₹]?\s?[-−]?)"
    r"(?P<digits>(?:\d++|[.,]\d++)(?:[.,'’ \xa0\u202f]\d++)*+(?:[eE][-+]?\d++)?)"
    r"\s?(?P<unit>[^\d]{0,12}?(?:m[23])?)\s*"
)
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[^\W\d]{3,9})[-/. ]\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d\d?, \d{4}|\d{4}-(0\d|1[012])$|\d\d?:\d\d)(?!\d)"
)
_OPEN_ENDED = re.compile(r"^[<>]|\+$|more$")
_FEW = 20  # levels; so few can be labels even though they look like numbers or dates


def suggest_level(level: Any, levels: Sequence[Any]) -> str:
    """Suggest the nearest level, unless there are too many to search quickly."""
    return suggest(shorten(level), levels) if len(levels) <= MAX_LEVELS + 1 else ""


def unseen_level(label: str, level: Any, levels: Sequence[Any]) -> DataError:
    """Describe a level that the fit did not have."""
    known = f" It had {shorten(', '.join(map(repr, levels[:100])), 200)}."
    hint = suggest_level(level, levels) if isinstance(level, str) else ""
    return DataError(
        f"{label!r} has the level {shorten(repr(level))}, which the model was not "
        f"fitted on.{hint or known}"
    )


def not_numbers(label: str, levels: Sequence[Any], non_numeric: Any = None) -> DataError:
    """Describe text where numbers are needed. `non_numeric` is that of `Seen`."""
    description = _describe_text(levels, non_numeric)
    return DataError(f"{shorten(label)!r} must hold numbers, but holds {description}.")


def _describe_text(levels: Sequence[Any], non_numeric: Any) -> str:
    """Name a value that makes a column text, and the conversion that suits that value."""
    value = find_non_numeric(levels)
    value = non_numeric if value is None else value
    if value is None:
        return f"text such as {shorten(repr(levels[0]))}. Convert it with pandas.to_numeric"
    if _NUMBER.fullmatch(str(value)[:60]) or sum(map(str.isdecimal, str(value))) > 1:
        advice = (
            "Read the file with read_csv's decimal= or thousands=, or rewrite it with .str.replace "
            "in the form -1234.5 and convert it with pandas.to_numeric"
        )
    else:
        advice = (
            "If that is a row of units or a missing value, read the file with read_csv's "
            'skiprows= or na_values=, or convert it with pandas.to_numeric(errors="coerce")'
        )
    return f"text such as {shorten(repr(value))}. {advice}"


def looks_numeric(levels: Collection[Any]) -> list[re.Match[str]]:
    """Return the levels that read as numbers, with a unit or not, if most of them do."""
    matches = [match for level in levels if (match := _NUMBER.fullmatch(str(level)[:60]))]
    # Many different endings make codes, such as seat 12C, and not measurements.
    usual = sum(count for _, count in Counter(match["unit"] for match in matches).most_common(2))
    return matches if 2 * usual > len(levels) else []


def _are_labels(levels: Sequence[Any], numbers: list[re.Match[str]]) -> bool:
    """Tell whether a few repeated levels, most of which read as numbers, are labels.

    So are "1st", "36 months" and "3+". A decimal mark, or one "n/a" among bare numbers, is the
    trace of a file that was misread.
    """
    units = {match["unit"] for match in numbers}
    bare = [m for m in numbers if not m["unit"] and not _OPEN_ENDED.search(m[0])]
    if 2 * len(bare) <= len(levels):
        return len(units) > 1 or len(numbers) <= 5
    return (
        len(numbers) == len(levels)
        and all(m["digits"].isdecimal() and not m["before"].strip("-+<>= ") for m in numbers)
        and all(not m["unit"] or _OPEN_ENDED.search(m[0]) for m in numbers)
    )


def _sample(levels: Sequence[Any]) -> Sequence[Any]:
    """Take enough levels to tell what most of them are."""
    return levels[:: 1 + len(levels) // (2 * MAX_LEVELS)]


def _are_dates(levels: Sequence[Any]) -> bool:
    return 2 * sum(bool(_DATE.match(str(level))) for level in levels) > len(levels)


def names_rows(levels: Sequence[Any], rows: int) -> bool:
    """Tell whether text differs in nearly every row, without being misread numbers or dates."""
    if len(levels) <= max(0.9 * rows, 8):
        return False
    return not _are_dates(sample := _sample(levels)) and not looks_numeric(sample)


def check_text(name: str, levels: Sequence[Any], rows: int, non_numeric: Any) -> None:
    """Refuse text that holds numbers, dates or row names, and so is no factor."""
    column, count = shorten(name), len(levels)
    declare = f"or write C({shorten(name_node(name).text)}) if it is a factor"
    few = count <= min(_FEW, rows / 2)
    if _are_dates(sample := _sample(levels)):
        if few:
            return
        raise DataError(
            f"The column {column!r} holds dates or times as text, such as "
            f"{shorten(repr(levels[0]))}. Convert it with pandas.to_datetime, {declare}."
        )
    numbers = looks_numeric(sample)
    if numbers and not (few and _are_labels(levels, numbers)):
        # read_csv would have made numbers of these, so the user made them text: codes, probably.
        if rows < 10 * count or not all(str(level).isdecimal() for level in levels):
            raise DataError(
                f"The column {column!r} holds numbers as text: it has "
                f"{_describe_text(levels, non_numeric)}, {declare}."
            )
        warn(
            f"The column {column!r} holds whole numbers as text, and is used as a factor with "
            f"{count:,} levels. Convert it with pandas.to_numeric, {declare}.",
            DataWarning,
        )
    if names_rows(levels, rows):
        raise DataError(
            f"The column {column!r} is text with {count:,} different values in {rows:,} rows, such "
            f"as {shorten(repr(levels[0]))}. If it names the rows, leave it out, as in "
            f"s(.) - s({shorten(name_node(name).text)}); {declare}."
        )


def check_date_levels(name: str, levels: Sequence[Any]) -> None:
    """Warn that ``s()`` of dates as text is a factor, and not a curve over time."""
    if len(levels) > 2 and _are_dates(_sample(levels)):
        warn(
            f"The column {shorten(name)!r} holds dates or times as text, such as "
            f"{shorten(repr(levels[0]))}, so s() treats it as a factor with {len(levels):,} "
            "unordered levels. For a curve, convert it with pandas.to_datetime; for a factor, "
            f"write C({shorten(name_node(name).text)}).",
            DataWarning,
        )


def check_count(label: str, seen: Seen) -> None:
    """Refuse a factor with too many levels."""
    if len(seen.used) > seen.most:
        wider = f" A factor used only as s(f) in a regression may have {MAX_SHRUNK_LEVELS:,}."
        raise DataError(
            f"{shorten(label)!r} has more than {seen.most:,} levels, which is the limit. If it "
            "holds numbers or dates, convert it; otherwise merge levels or leave it out."
            + wider
            * (seen.most < MAX_SHRUNK_LEVELS)
        )


def _normalize_spelling(text: str) -> str:
    """Remove differences in case, whitespace, Unicode normal form and invisible characters."""
    if not text.isascii():
        visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
        text = unicodedata.normalize("NFKD", visible)
    return " ".join(text.casefold().split())


def check_spellings(label: str, levels: Sequence[Any]) -> None:
    """Warn of levels that differ only in case, whitespace or Unicode encoding."""
    if len(set(map(type, levels))) == 1 and not isinstance(levels[0], str):
        return
    folded = [_normalize_spelling(str(level)) for level in plain_levels(levels)]
    if len(set(folded)) == len(folded):
        return
    spellings = defaultdict(list)
    for spelling, level in zip(folded, levels, strict=True):
        spellings[spelling].append(level)
    # Escape sequences show what differs between normal forms, which print alike.
    alike = [" and ".join(map(ascii, group)) for group in spellings.values() if len(group) > 1]
    if alike:
        warn(
            f"{shorten(label)!r} has levels that differ only in case, spaces, Unicode form or "
            f"type, and are kept apart: {shorten('; '.join(alike), 300)}.",
            DataWarning,
        )
