"""What ``C()``, ``factor()``, ``relevel()`` and ``as.numeric()`` make of a factor's levels."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from panne.design.columns import match_levels, plain_levels
from panne.design.factors import check_count, suggest_level
from panne.design.levels import Seen
from panne.errors import DataError, DataWarning, FormulaError, suggest, warn
from panne.formula.arguments import bind, constant, flag
from panne.formula.syntax import Node, shorten

FACTOR_CALLS = {
    "C": ("x", "contrast", "levels", "base"),
    "factor": ("x", "levels", "ordered"),
    "ordered": ("x", "levels"),
    "as.factor": ("x",),
    "as.ordered": ("x",),
    "relevel": ("x", "ref"),
}
CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_UNUSED_PREFIX = "unused:"


class FactorOptions(NamedTuple):
    """What one call asks for.

    Attributes
    ----------
    argument : Node
    contrast, levels, ordered, reference
        None where the call does not say.
    positional : bool
        Whether the reference is spelt as in R, where a number is a position from 1.
    count : object
        The number of levels that R's ``contr.treatment(3)`` states.
    """

    argument: Node
    contrast: str | None = None
    levels: tuple[Any, ...] | None = None
    ordered: bool | None = None
    reference: Any = None
    positional: bool = True
    count: Any = None


def bare(node: Node) -> Node:
    """Strip brackets and ``I()``, which change nothing."""
    while node.kind == "brackets" or (node.calls("I") and len(node.args) == 1):
        node = node.args[0]
    return node


def factor_calls(node: Node) -> list[tuple[Node, FactorOptions]]:
    """Read nested calls from the inside out; any other expression has none."""
    if not (node := bare(node)).calls(*FACTOR_CALLS):
        return []
    options = _options(node)
    return [*factor_calls(options.argument), (node, options)]


def core(node: Node) -> Node:
    """Return the expression that the calls make a factor of."""
    calls = factor_calls(node)
    return calls[0][1].argument if calls else node


def _options(call: Node) -> FactorOptions:
    given = bind(call, FACTOR_CALLS[call.value], 1 + (call.value == "relevel"))
    options = FactorOptions(given["x"])
    if "levels" in given:
        levels = constant(given["levels"])
        options = options._replace(levels=levels if isinstance(levels, tuple) else (levels,))
    if "ordered" in given:
        options = options._replace(ordered=flag(given["ordered"], f"ordered in {call.label}"))
    elif call.calls("ordered", "as.ordered"):
        options = options._replace(ordered=True)
    if (reference := given.get("ref", given.get("base"))) is not None:
        options = options._replace(reference=constant(reference), ordered=False)
    return _with_contrast(options, given["contrast"], call) if "contrast" in given else options


def _with_contrast(options: FactorOptions, coding: Node, call: Node) -> FactorOptions:
    from_r = str(coding.value).startswith("contr.")
    name = str(coding.value).removeprefix("contr.").capitalize()
    if name not in CONTRASTS or (coding.args and name != "Treatment" and not from_r):
        raise FormulaError(
            f"{shorten(call.label)}: the contrast must be one of {', '.join(CONTRASTS)}, "
            f'or Treatment("level").{suggest(shorten(name), CONTRASTS)}'
        )
    options = options._replace(contrast=name)
    if not coding.args:
        return options
    keyword = "reference" if coding.args[0].value == "reference" else "base"
    parameters = ["n"] * from_r + [keyword] * (name == "Treatment")
    given = {key: constant(node) for key, node in bind(coding, parameters, 0).items()}
    if name == "Treatment" and isinstance(given.get("n"), str | bool):  # formulaic's spelling
        given[keyword] = given.pop("n")
    return options._replace(
        reference=given.get(keyword, options.reference),
        positional=from_r and keyword == "base",
        count=given.get("n"),
    )


def is_ordered(node: Node, seen: Seen) -> bool:
    """Tell whether a factor's levels are ranked."""
    said = [options.ordered for _, options in factor_calls(node) if options.ordered is not None]
    return said[-1] if said else seen.ordered


def named_contrast(node: Node) -> str | None:
    """Return the contrast that the formula names for a factor, if any."""
    named = [options.contrast for _, options in factor_calls(node) if options.contrast]
    return named[-1] if named else None


def arrange(node: Node, seen: Seen, unused: bool = False) -> list[Any]:
    """Put the levels in the order that the formula asks for; the reference comes first."""
    if not (calls := factor_calls(node)):
        return seen.levels(unused)
    levels = seen.levels(unused=True)
    for depth, (call, options) in enumerate(calls):
        where = shorten(call.label)
        if options.levels is not None:
            levels = _as_listed(seen.without_unused(levels), options.levels, where)
        elif call.calls("factor", "ordered") and len(levels) > len(seen.used):
            levels = seen.without_unused(levels)
        if options.count not in (None, len(levels), len(seen.used)):
            raise DataError(
                f"{where}: the contrast's first argument is the number of levels, and there are "
                f'{len(seen.used):,}. For a reference level, write Treatment("level").'
            )
        if options.reference is not None:
            # R takes relevel() of a factor only, so on any other column a level's value wins.
            is_factor = seen.declared or depth > 0 or call.calls("C")
            levels.insert(0, levels.pop(_reference(options, levels, seen, is_factor, where)))
    return levels if unused or len(levels) == len(seen.used) else seen.without_unused(levels)


def _as_listed(levels: list[Any], listed: Sequence[Any], where: str) -> list[Any]:
    ranks = match_levels(levels, listed)
    if ranks.min(initial=0) < 0:
        raise DataError(f"{where} does not list the level {shorten(repr(levels[ranks.argmin()]))}.")
    places: dict[int, list[Any]] = {}
    for rank, level in zip(ranks.tolist(), levels, strict=True):
        places.setdefault(rank, []).append(level)
    return list({v: None for rank, level in enumerate(listed) for v in places.get(rank, [level])})


def _reference(
    options: FactorOptions, levels: list[Any], seen: Seen, is_factor: bool, where: str
) -> int:
    wanted = options.reference
    (at,) = match_levels([wanted], levels)
    is_level = at >= 0 and levels[at] in seen.used
    counts = options.positional and isinstance(wanted, float) and wanted.is_integer()
    if counts and 1 <= wanted <= len(levels) and (is_factor or not is_level):
        position = int(wanted) - 1
        if is_level and at != position:
            warn(
                f"{where}: as in R, {position + 1} is a position, so the reference is "
                f'{shorten(repr(levels[position]))}. Write "{position + 1}" for that level.',
                DataWarning,
            )
        return position
    if not is_level:
        raise DataError(
            f"{where}: no row has the level {shorten(repr(wanted))}."
            + suggest_level(wanted, seen.used)
        )
    return int(at)


class Ranking(NamedTuple):
    """A use of a factor's order: ``as.numeric(f)`` or, if `compared`, ``f > "low"``."""

    node: Node
    compared: bool = False

    @property
    def key(self) -> str:
        """Its name among the learnt values."""
        return f"{'order' if self.compared else 'levels'}({self.node.text})"

    def learn(self, seen: Seen) -> dict[str, tuple[Any, ...]]:
        """Freeze the levels in order, unless the variable is no factor of the kind needed.

        Those that no row has are also listed apart, for `redact_unused_levels`.
        """
        is_factor = seen.kind == "factor" and (seen.declared or factor_calls(self.node))
        if not is_factor or not seen.used or (self.compared and not is_ordered(self.node, seen)):
            return {}
        check_count(self.node.label, seen)
        levels, used = tuple(self._arrange_levels(seen)), set(plain_levels(seen.used))
        is_computed = bare(core(self.node)).calls("cut")  # whose labels are not values of the data
        unused = () if is_computed else tuple(level for level in levels if level not in used)
        return {self.key: levels, _UNUSED_PREFIX + self.key: unused}

    def restore_levels(self, levels: tuple[Any, ...], seen: Seen) -> tuple[Any, ...]:
        """Replace each None in `levels` from the categories of new rows, if the others agree."""
        is_redacted = all(level is None for level in levels)  # a model file's dropped term
        if not (seen.declared or is_redacted):
            return levels
        if len(categories := self._arrange_levels(seen)) == len(levels):
            pairs = zip(levels, categories, strict=True)
            if all(level is None or level == category for level, category in pairs):
                return tuple(categories)
        if is_redacted:
            raise DataError(
                f"A model file does not hold the levels of {shorten(self.node.label)}, whose terms "
                f"were dropped. Pass a categorical with all {len(levels):,} categories."
            )
        return levels

    def _arrange_levels(self, seen: Seen) -> Sequence[Any]:
        return plain_levels(arrange(self.node, seen, unused=True))


def redact_unused_levels(
    learned: Mapping[str, tuple[Any, ...]], nodes: Iterable[Node]
) -> dict[str, tuple[Any, ...]]:
    """Replace with None each ranked level that is in neither the fitted rows nor `nodes`."""
    result = {key: value for key, value in learned.items() if not key.startswith(_UNUSED_PREFIX)}
    unused_levels = {key: unused for key in result if (unused := learned.get(_UNUSED_PREFIX + key))}
    parts = (part for node in nodes for part in node.walk()) if unused_levels else ()
    literals = [part.value for part in parts if part.kind == "literal"]
    for key, unused in unused_levels.items():
        redacted = set(itertools.compress(unused, match_levels(unused, literals) < 0))
        result[key] = tuple(None if level in redacted else level for level in result[key])
    return result
