"""The levels that a variable is seen to have, and their order."""

import functools
import graphlib
import itertools
import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from panne.design.columns import Column
from panne.errors import DataError
from panne.formula.syntax import shorten

MAX_LEVELS = 5_000
MAX_SHRUNK_LEVELS = 1_000_000  # for a factor that is used only as s(f)

# Unicode's collation, which R follows in English, puts these before the digits and letters.
_SIGNS = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303"
_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i"}
_ASCII = str.maketrans(_SIGNS, "".join(map(chr, range(1, len(_SIGNS) + 1))))
_MARKS = str.maketrans(_ACCENTS, "".join(sorted(_ACCENTS)))


class Seen(NamedTuple):
    """One variable in some rows.

    Attributes
    ----------
    kind, zone, width
        As in `Variable`.
    used : sequence
        The levels that occur; no more than one past the limit `most`.
    order : sequence or None
        If the user made this a factor, its declared levels, used or not.
    ordered : bool
        Whether they were declared to be ranked.
    non_numeric : object
        The first value of a text column that is not a number, even in a row that is left out.
    adjacent_pairs : frozenset or None
        If partitions declare different levels, each pair of levels that one declares in a row.
        `order` is then their union, until `resolve_order` sorts it.
    """

    kind: str = "number"
    zone: str | None = None
    width: int = 0
    used: Sequence[Any] = ()
    order: Sequence[Any] | None = None
    ordered: bool = False
    most: int = MAX_LEVELS
    non_numeric: Any = None
    adjacent_pairs: frozenset[tuple[Any, Any]] | None = None

    @classmethod
    def of(cls, column: Column, most: int = MAX_LEVELS) -> Seen:
        used, order = [], column.levels if column.declared else None
        if column.kind == "factor":
            occur = np.flatnonzero(np.bincount(column.values))[: most + 1].tolist()
            used = [column.levels[at] for at in occur]
        elif column.kind == "boolean":
            order = (False, True)
            used = [truth for truth in order if (column.values == truth).any()]
        width = column.values.shape[1] if column.values.ndim > 1 else 0
        non_numeric = None if column.declared else find_non_numeric(column.levels)
        return cls(column.kind, column.zone, width, used, order, column.ordered, most, non_numeric)

    def merge(self, other: Seen) -> Seen:
        """Add other rows; call `resolve_order` after the last merge."""
        used = list(itertools.islice(dict.fromkeys([*self.used, *other.used]), self.most + 1))
        non_numeric = other.non_numeric if self.non_numeric is None else self.non_numeric
        merged = self._replace(used=used, non_numeric=non_numeric)
        if self.order is None or other.order is None:
            return merged._replace(order=None, ordered=False, adjacent_pairs=None)
        if self.order == other.order and self.adjacent_pairs is other.adjacent_pairs is None:
            return merged
        order = list(dict.fromkeys([*self.order, *other.order]))
        if len(order) > MAX_LEVELS and not self.ordered:  # the pairs would grow with the rows
            return merged._replace(order=order, adjacent_pairs=frozenset())
        pairs = self._get_adjacent_pairs() | other._get_adjacent_pairs()
        return merged._replace(order=order, adjacent_pairs=pairs)

    def _get_adjacent_pairs(self) -> frozenset[tuple[Any, Any]]:
        if self.adjacent_pairs is None:
            return frozenset(itertools.pairwise(self.order or ()))
        return self.adjacent_pairs

    def resolve_order(self, label: str) -> Seen:
        """Sort the declared levels into the one order that every partition agrees with.

        Without one, unordered levels are sorted by value, as pandas would sort them.
        """
        if self.order is None or self.adjacent_pairs is None:
            return self
        order = _sort_topologically(self.order, self.adjacent_pairs)
        if order is None:
            order = sort_by_value(self.order)
            positions = dict(zip(order, itertools.count()))
            is_consistent = all(positions[a] < positions[b] for a, b in self.adjacent_pairs)
            if self.ordered and (not is_consistent or isinstance(order[0], str)):
                raise DataError(
                    f"The partitions declare different categories for {shorten(label)!r}, which "
                    f"do not determine one order of {shorten(repr(order), 200)}. Set it with "
                    ".cat.set_categories([...], ordered=True)."
                )
        return self._replace(order=order, adjacent_pairs=None)

    @property
    def declared(self) -> bool:
        """Whether the user made this a factor."""
        return self.order is not None

    def levels(self, unused: bool = False) -> list[Any]:
        """List the levels as declared, or else sorted."""
        if self.order is None:
            is_text = all(isinstance(level, str) for level in self.used)
            return sort_text(self.used) if is_text else sort_by_value(self.used)
        if unused or len(self.order) == len(self.used):
            return list(self.order)
        return self.without_unused(self.order)

    def without_unused(self, levels: Iterable[Any]) -> list[Any]:
        """Keep the levels that occur."""
        return list(filter(set(self.used).__contains__, levels))


def _sort_topologically(
    levels: Sequence[Any], pairs: Collection[tuple[Any, Any]]
) -> list[Any] | None:
    """Return the only order in which each pair is ascending; None if there are none or several."""
    sorter = graphlib.TopologicalSorter(dict.fromkeys(levels, ()))
    for lower, higher in pairs:
        sorter.add(higher, lower)
    try:
        order = list(sorter.static_order())
    except graphlib.CycleError:
        return None
    return order if all(pair in pairs for pair in itertools.pairwise(order)) else None


def find_non_numeric(levels: Iterable[Any]) -> Any:
    """Return the first level that does not parse as a number, or None."""
    for level in levels:
        try:
            if math.isnan(float(level)):
                return level
        except TypeError, ValueError, OverflowError:
            return level
    return None


def sort_by_value(levels: Iterable[Any]) -> list[Any]:
    """Sort as Python does or, where types are mixed, by text."""
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=lambda level: (str(level), type(level).__name__))


def sort_text(levels: Iterable[str]) -> list[str]:
    """Sort as R does in English, on any machine: by letters, then accents, then case."""
    return sorted(levels, key=_collation_key)


def _collation_key(text: str) -> str:
    # One string, which compares several times faster than a tuple.
    if text.isascii():
        accented = text.lower()
        letters = accented.translate(_ASCII)
    else:
        accented = unicodedata.normalize("NFKD", text).casefold().translate(_MARKS)
        letters = "".join(map(_base_letter, accented))
    return f"{letters}\0{accented}\0{text.swapcase()}\0{text}"


@functools.lru_cache(maxsize=4096)
def _base_letter(character: str) -> str:
    if "\u0300" <= character < "\u0370":
        return ""
    if not character.isascii() and unicodedata.category(character)[0] in "PS":
        return chr(len(_SIGNS) + 1) + character
    return _LETTERS.get(character, character).translate(_ASCII)
