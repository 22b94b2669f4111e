"""How factors are coded in ordinary terms. formulaic decides; no user's text or rows reach it."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.variables import Variable
from panne.errors import DataError, FormulaError
from panne.formula.syntax import shorten

MOST_LEVELS = {"Sum": 500, "Helmert": 500, "Diff": 500, "Poly": 20}
_MAX_MARGINS = 2_000

# Adjacent columns: a product of variables, each as its position and its coding. A factor's coding
# is "Full" or the name of a contrast; a number's is empty. The intercept is the empty product.
type Block = tuple[tuple[int, str], ...]


def code_terms(
    terms: Sequence[tuple[int, ...]], variables: Sequence[Variable], contrasts: Sequence[str]
) -> list[list[Block]]:
    """Choose for each term the blocks that add its effect without repeating an earlier term's."""
    # A factor of one level keeps its column, so that the summary can show it as aliased.
    is_factor = [len(variable.levels or ()) > 1 for variable in variables]
    whole = ["Full" if variable.levels else "" for variable in variables]
    factors = [[at for at in term if is_factor[at]] for term in terms]
    coded = []
    for term, own, overlaps in zip(terms, factors, _overlaps(terms, factors), strict=True):
        blocks = []
        for reduced in _reductions(len(own), overlaps):
            codings = {at: whole[at] for at in term if not is_factor[at]}
            codings |= {own[i]: contrasts[own[i]] if cut else "Full" for i, cut in reduced.items()}
            blocks.append(tuple((at, codings[at]) for at in term if at in codings))
        coded.append(blocks)
    return coded


def _overlaps(
    terms: Sequence[tuple[int, ...]], factors: list[list[int]]
) -> list[frozenset[tuple[int, ...]]]:
    """Find which of each term's factors it shares with earlier terms of the same numeric part.

    Nothing else bears on its coding. formulaic takes 0.5 ms a term, and this way it is asked once
    for all terms that are alike.
    """
    families: dict[frozenset[int], set[frozenset[int]]] = defaultdict(set)
    overlaps, margins = [], 0
    for term, own in zip(terms, factors, strict=True):
        earlier, key = families[frozenset(term).difference(own)], frozenset(own)
        shared = {key - {at} for at in own}
        if not shared <= earlier:
            margins += 2 ** len(own)  # formulaic's work doubles with each factor
            if margins > _MAX_MARGINS:
                raise FormulaError(
                    "The formula has too many interactions of factors whose main effects are left "
                    "out; write them with * instead of :."
                )
            shared = {key & other for other in earlier}
        overlaps.append(frozenset(tuple(sorted(map(own.index, part))) for part in shared))
        earlier.add(key)
    return overlaps


@functools.lru_cache(maxsize=1024)
def _reductions(factors: int, overlaps: frozenset[tuple[int, ...]]) -> list[dict[int, bool]]:
    """Ask formulaic, on a toy frame, for a product's blocks and which factors take contrasts."""
    if not factors:
        return [{}]
    from formulaic import Formula

    toy = pd.DataFrame({f"v{at}": pd.Categorical(["a", "b"]) for at in range(factors)})
    terms = [*sorted(overlaps, key=len), range(factors)]
    formula = Formula([":".join(f"v{at}" for at in t) or "1" for t in terms], _ordering="none")
    matrix: Any = formula.get_model_matrix(toy, output="numpy")
    return [
        {int(scoped.factor.expr[1:]): scoped.reduced for scoped in block.factors}
        for block in matrix.model_spec.structure[-1].scoped_terms
    ]


def _contrast(coding: str) -> Any:
    from formulaic.transforms import contrasts

    return getattr(contrasts, f"{'Treatment' if coding == 'Full' else coding}Contrasts")()


def level_suffixes(factor: Variable, coding: str) -> list[str]:
    """Return what follows a factor's label in the names of its columns, such as ``[T.b]``."""
    levels = factor.levels or ()
    if len(levels) > (most := MOST_LEVELS.get(coding, len(levels))):
        raise DataError(f"{shorten(factor.label)}: this contrast takes at most {most} levels.")
    contrast, reduced = _contrast(coding), coding != "Full"
    pattern = contrast.get_factor_format(levels, reduced_rank=reduced)
    fields = contrast.get_coding_column_names(levels, reduced_rank=reduced)
    return [pattern.format(name="", field=field) for field in fields]


@functools.lru_cache(maxsize=16)
def coding_matrix(coding: str, levels: int) -> Array:
    """Return a contrast's row for each level."""
    return np.asarray(_contrast(coding).get_coding_matrix(list(range(levels))), dtype=float)
