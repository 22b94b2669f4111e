"""Score tests of the residuals along many curves at once, on Haar wavelets."""

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.terms.block import surprisal


def haar_tests(score: Array, weight: Array) -> Array:
    """Test for a trend, for differences between 2, 4, 8... groups, and for one odd stretch.

    Each row holds one curve's sums over a power of two of groups, and gives its `Finding`.
    """
    total = weight.sum(axis=1, keepdims=True) + 1e-300
    score = score - weight * (score.sum(axis=1, keepdims=True) / total)
    ranks = (weight.cumsum(axis=1) - weight / 2) / total - 0.5
    trend = (score * ranks).sum(axis=1) ** 2 / ((weight * ranks * ranks).sum(axis=1) + 1e-300)
    # A binary tree: group k has the halves 2k and 2k + 1.
    count = score.shape[1]
    tree = np.zeros((2, len(score), 2 * count))
    tree[0, :, count:], tree[1, :, count:] = score, weight
    firsts = 1 << np.arange(count.bit_length() - 1)
    for k in firsts[::-1].tolist():
        np.add(tree[..., 2 * k : 4 * k : 2], tree[..., 2 * k + 1 : 4 * k : 2], tree[..., k : 2 * k])
    tree[:, :, 0] = tree[:, :, 1]
    score, weight = tree
    share = weight[:, 1::2] / (weight[:, :count] + 1e-300)
    variance = weight[:, ::2] * share
    contrast = (
        (score[:, 1::2] - score[:, :count] * share) ** 2 / (variance + 1e-300) * (variance > 0)
    )
    detail = np.add.reduceat(contrast, firsts, axis=1).T
    df = np.add.reduceat(variance > 0, firsts, axis=1, dtype=float).T
    # Both of two neighbours must stand out, which a single outlier cannot bring about.
    z = score / np.sqrt(weight + 1e-300)
    both = np.maximum(np.minimum(z[:, 1:], z[:, :-1]), -np.maximum(z[:, 1:], z[:, :-1]))
    both[:, 2 * firsts - 1] = 0.0
    peak = 2 * np.maximum(np.maximum.reduceat(both, 2 * firsts, axis=1).T, 0) ** 2
    depths, coarser = np.arange(len(detail))[:, None], detail.cumsum(axis=0)
    chi2 = np.vstack([trend, coarser, detail, detail[2:-1] + detail[3:]])
    tests = surprisal(chi2, np.vstack([np.ones(len(trend)), df.cumsum(0), df, df[2:-1] + df[3:]]))
    # Each depth pays for the choice among them. A ripple shows at two; the coarser stands for both.
    levels = len(detail)
    alone = tests[1 + levels : 1 + 2 * levels] - depths
    alone[2:-1] = np.maximum(alone[2:-1], tests[1 + 2 * levels :] - depths[3:])
    tests = np.vstack([tests[:1], tests[1 : 1 + levels] - 0.3 * depths, alone, peak - depths])
    best = np.vstack([chi2[: 1 + 2 * levels], peak])[tests.argmax(axis=0), np.arange(len(trend))]
    return np.column_stack([tests.max(axis=0), best, alone.max(axis=0), alone.argmax(axis=0) + 1])
