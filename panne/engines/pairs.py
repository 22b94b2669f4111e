"""Adding the pairs of variables that an additive fit leaves over."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from panne.design.arrays import Array, Design, Partitions, Term
from panne.design.prepare import Prepared
from panne.design.spec import Spec
from panne.engines import default
from panne.engines.default.interactions import Found
from panne.engines.solution import Path, Solution
from panne.execution import one_blas_thread
from panne.formula.syntax import columns_of, read_expression

type Engine = Callable[[Partitions[Design], Sequence[Term]], Path]
_MOST_PAIRS = 40
_CONFIRMED = 12.0  # the evidence, beside random effects, of a pair that was found without them
# Time goes with the cube of the products, so all pairs share some; each has a least and a most.
_PRODUCTS, _OF_ONE = 1300, (30, 250)
_STRONG = 0.03  # the share of the deviance that a pair must remove for the summary to name it


def _room(most: int | str) -> int:
    return _MOST_PAIRS if isinstance(most, str) else most


def _search(
    spec: Spec, partitions: Partitions[Design], solution: Solution, most: int | str
) -> list[Found]:
    """Search among the variables that share no column with a shape, which a pair would break."""
    sources = [set(columns_of([read_expression(v.expression)])) for v in spec.variables]
    shaped = set().union(*(sources[term.columns[0]] for term in spec.terms if term.shape))
    barred = [position for position, own in enumerate(sources) if own & shaped]
    room, strict = _room(most), not isinstance(most, str)
    with one_blas_thread():
        return default.likely_pairs(partitions, spec.terms, solution, room, barred, strict)


def label(spec: Spec, columns: Iterable[int]) -> str:
    """Write the term of a pair."""
    return f"s({', '.join(spec.variables[column].label for column in columns)})"


def with_pairs(
    prepared: Prepared, path: Path, most: int | str, engine: Engine
) -> tuple[Prepared, Path]:
    """Search the residuals for pairs, and fit the whole model again with them."""
    found = _search(prepared.spec, prepared.partitions, path.best, most)
    prepared, path = _refitted(prepared, path, found, engine)
    # Random effects take up a pair that varies only between their groups, and a series any pair.
    # Residuals that still hold them show too many, so the fit itself must confirm each.
    for _ in range(_room(most) - len(found) if path.best.random else 0):
        edf = len(path.best.coefficients) + sum(each.edf for each in path.best.components)
        marginal = replace(path.best, random=(), edf=edf)
        found = _search(prepared.spec, prepared.partitions, marginal, 1)
        wider, trial = _refitted(prepared, path, found, engine)
        if not found or trial.best.components[-1].evidence < _CONFIRMED:
            break
        prepared, path = wider, trial
    return prepared, path


def _refitted(
    prepared: Prepared, path: Path, found: Sequence[Found], engine: Engine
) -> tuple[Prepared, Path]:
    if not found:
        return prepared, path
    spec = prepared.spec
    wishes = np.array([each.edf for each in found])
    sizes = (_PRODUCTS * wishes / wishes.sum()).clip(*_OF_ONE).round()
    terms = []
    for each, size in zip(found, sizes.tolist(), strict=True):
        levels = tuple(len(spec.variables[column].levels or ()) for column in each.columns)
        name = label(spec, each.columns)
        terms.append(Term(name, each.columns, levels, select=False, max_df=size, kind="pair"))
    prepared = prepared.with_terms(terms)
    return prepared, engine(prepared.partitions, prepared.spec.terms)


def strong_pair(spec: Spec, partitions: Partitions[Design], solution: Solution) -> dict[str, Array]:
    """Return, as ``pair``, the two columns and the share of one that a fit clearly lacks."""
    found = _search(spec, partitions, solution, 1)
    strong = found and found[0].share > _STRONG
    return {"pair": np.append(found[0].columns, found[0].share)} if strong else {}
