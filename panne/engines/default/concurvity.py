"""Priors for testing a term whose fitted function another term could have expressed instead.

Of two nearly equivalent variables the search keeps one, perhaps the wrong one. A test of that term
is valid only if the other may have an effect of the same size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from panne.engines.default.algebra import inverse_root
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.terms.block import Block, TestBasis

# Below this R², an effect large enough to mislead a test is detected in its own term.
_MIN_R_SQUARED = 0.6
# Near separation few rows have weight, and a whole test basis could imitate any function on them.
_ROWS_PER_FUNCTION, _MIN_FUNCTIONS = 6, 2
_VARIANCE_FACTOR = 10.0  # a substitute's leading prior variance, over the effect's sum of squares


def widen_substitute_priors(
    quadratic: Quadratic,
    blocks: Sequence[Block],
    bases: Mapping[int, TestBasis],
    dispersion: float,
    effective_rows: float,
) -> tuple[list[Block], set[int]]:
    """Widen the prior on the test basis of each term that can substitute for a fitted one.

    Parameters
    ----------
    quadratic : Quadratic
    blocks : sequence of Block
        Those of `quadratic`. The first columns of a tested block are its test basis, and each
        column of its root has one nonzero entry.
    bases : mapping
        The test basis of each tested term, by position.
    dispersion : float
    effective_rows : float
        Kish's effective sample size under the working weights.

    Returns
    -------
    list of Block
        `blocks`, with wider priors for the substitutes.
    set of int
        The positions of the terms that have a substitute.
    """
    blocks = list(blocks)
    substituted: set[int] = set()
    spans = {
        index: slice(span.start - quadratic.width, span.stop - quadratic.width)
        for index, span in zip(quadratic.shared, quadratic.spans, strict=True)
        if blocks[index].columns.values is not None
    }
    fitted = [index for index in spans if blocks[index].weights.any()]
    if len(spans) < 2 or not fitted:
        return blocks, substituted
    gram = quadratic.alone.gram
    function_count = max(int(effective_rows / _ROWS_PER_FUNCTION), _MIN_FUNCTIONS)
    effects = np.zeros((len(gram), len(fitted)))
    for column, index in enumerate(fitted):
        effects[spans[index], column] = blocks[index].weights
    products = gram @ effects
    sums_of_squares = np.einsum("ij,ij->j", effects, products)
    positions = np.array([blocks[index].grid.position for index in fitted])
    for index, span in spans.items():
        block = blocks[index]
        if (basis := bases.get(block.grid.position)) is None:
            continue
        tested = slice(span.start, span.start + len(basis.emphasis))
        norms = quadratic.gram.diagonal()[quadratic.width :][tested] + 1e-300
        # The ridge allows for functions that the parametric columns span.
        whitening = inverse_root(gram[tested, tested] + np.diag(1e-8 * norms))
        explained = np.sum((whitening[:function_count] @ products[tested]) ** 2, axis=0)
        is_substituted = explained > _MIN_R_SQUARED * sums_of_squares + 1e-8 * dispersion
        is_substituted &= positions != block.grid.position
        if is_substituted.any():
            substituted.update(positions[is_substituted].tolist())
            variance_scale = _VARIANCE_FACTOR * explained[is_substituted].sum() / dispersion
            variances = np.sum(block.root**2, axis=1)
            variances[: len(norms)] += variance_scale * basis.prior_variances / norms
            blocks[index] = replace(block, root=np.diag(np.sqrt(variances))[:, variances > 0])
    return blocks, substituted
