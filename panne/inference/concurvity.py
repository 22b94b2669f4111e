"""How well the rest of a model can imitate each term."""

import operator
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design, Partitions
from panne.design.gaps import spread
from panne.engines.solution import Component, Solution
from panne.errors import DataError
from panne.execution import generator

_ROWS = 1 << 12
_MOST_ROWS = 50_000  # a sample of this size fixes a share to about two digits
_MOST_COLUMNS = 5_000
_TOLERANCE = 1e-10


def concurvity(partitions: Partitions[Design], solution: Solution) -> dict[str, Array]:
    """Return, for each kept term, shares of its variance that the other columns explain.

    ``observed`` is the share of its fitted function and ``worst`` the largest over all functions
    of its active nodes. ``pairwise[j, k]`` is the observed share of term j that term k explains.
    """
    parts = [part for part in solution.components if part.basis is not None]
    weights = [part.weights[part.weights != 0] for part in parts]
    if (width := len(solution.coefficients) + sum(map(len, weights))) > _MOST_COLUMNS:
        raise DataError(
            f"Concurvity needs all {width:,} nodes, levels and ordinary columns side by side, and "
            f"the limit is {_MOST_COLUMNS:,}. Refit without the largest factor to see it."
        )
    sample = partitions.map(partial(_sample, _MOST_ROWS / solution.nobs))
    sums = sample.reduce(partial(_sums, solution), operator.add)
    gram = sample.reduce(partial(_gram, solution, sums[1:] / sums[0]), operator.add)
    sizes = np.sqrt(np.diag(gram))
    gram = gram / np.outer(sizes + (sizes == 0), sizes + (sizes == 0))
    owner = np.repeat(np.arange(-1, len(parts)), [len(solution.coefficients), *map(len, weights)])
    owned = [owner == j for j in range(len(parts))]
    whiteners = [_whitener(gram[np.ix_(own, own)]) for own in owned]
    observed, worst, pairwise = np.zeros(len(parts)), np.zeros(len(parts)), np.eye(len(parts))
    for j, own in enumerate(owned):
        fitted = weights[j] / np.abs(weights[j]).max(initial=0.0) * sizes[own]
        products = gram[:, own] @ fitted
        total = products[own] @ fitted or 1.0
        explained = _whitener(gram[np.ix_(~own, ~own)]).T @ gram[np.ix_(~own, own)]
        observed[j] = np.sum((explained @ fitted) ** 2) / total
        worst[j] = np.linalg.svd(explained @ whiteners[j], compute_uv=False).max(initial=0.0) ** 2
        shares = [products[other] @ w for other, w in zip(owned, whiteners, strict=True)]
        pairwise[j] = [share @ share / total for share in shares]
    shares_by_name = {"observed": observed, "worst": worst, "pairwise": pairwise}
    return {name: share.clip(0.0, 1.0) for name, share in shares_by_name.items()}


def _sample(share: float, design: Design) -> Design:
    return design.take(np.flatnonzero(generator().random(design.rows) < share))


def _whitener(gram: Array) -> Array:
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values > _TOLERANCE] / np.sqrt(values[values > _TOLERANCE])


def _functions(part: Component, inputs: list[Array]) -> Array:
    """Evaluate the active centred functions, which are 0 where they have no effect."""
    assert part.basis is not None
    if (new := part.new_rows(inputs)) is not None:
        return spread(_functions(part, [x[~new] for x in inputs]), new, 0.0)
    return (part.basis.matrix(inputs) - part.means)[:, part.weights != 0]


def _columns(solution: Solution, design: Design) -> Array:
    ordinary = design.ordinary
    columns = [ordinary if isinstance(ordinary, np.ndarray) else ordinary.toarray()]
    for term, part in zip(design.terms, solution.components, strict=True):
        if part.basis is not None:
            by = term.multiplier(design.columns)
            matrix = _functions(part, term.inputs(design.columns))
            columns.append(matrix if by is None else matrix * by[:, None])
    return np.hstack(columns)


def _chunks(design: Design) -> list[Design]:
    return [design.take(slice(start, start + _ROWS)) for start in range(0, design.rows or 1, _ROWS)]


def _sums(solution: Solution, design: Design) -> Array:
    totals = sum(part.prior_weights() @ _columns(solution, part) for part in _chunks(design))
    return np.append(design.prior_weights().sum(), totals)


def _gram(solution: Solution, means: Array, design: Design) -> Array:
    gram = np.zeros((len(means), len(means)))
    for part in _chunks(design):
        columns = (_columns(solution, part) - means) * np.sqrt(part.prior_weights())[:, None]
        gram += columns.T @ columns
    return gram
