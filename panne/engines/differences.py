"""One predictor less another of the same design: a class's log odds against the first class."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from panne.engines.bases.chain import Chain
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import Nodes
from panne.engines.posterior import Loadings, Posterior
from panne.engines.solution import Component, Solution


def _same_nodes(own: Component, base: Component) -> bool:
    return own.basis is base.basis or all(isinstance(c.basis, Levels) for c in (own, base))


def _component(own: Component, base: Component) -> Component:
    # A term has one chance of having been overlooked, however many classes there are.
    omitted = max(own.omitted_variance, base.omitted_variance)
    if base.basis is None:
        return replace(own, omitted_variance=omitted)
    base = replace(base, weights=-base.weights, omitted_variance=omitted)
    if own.basis is None:
        return base
    basis: Any = own.basis
    both = replace(
        base,
        status="smooth" if own.status == "smooth" else base.status,
        edf=max(own.edf, base.edf),
        evidence=-np.inf,  # two classes can each have a term that does not tell them apart
        drift=tuple(np.hypot(own.drift, base.drift).tolist()),
    )
    if _same_nodes(own, base):
        return replace(
            both, weights=own.weights + base.weights, variances=own.variances + base.variances
        )
    if isinstance(basis, Nodes):
        basis = basis.joined(base.basis)  # type: ignore[arg-type]
    else:
        basis = Chain(basis, base.basis, len(own.weights))  # type: ignore[arg-type]
    weights, means, variances = (
        np.append(getattr(own, name), getattr(base, name))
        for name in ("weights", "means", "variances")
    )
    return replace(both, basis=basis, weights=weights, means=means, variances=variances)


def _loadings(own: Loadings, base: Loadings, shift: int, same_nodes: bool) -> Loadings:
    if same_nodes:
        shared = np.hstack([own.shared, -base.shared])
    else:
        shared = block_diag(own.shared, -base.shared)
    return Loadings(np.append(own.columns, base.columns + shift), shared, shared[:, :0])


def difference(own: Solution, base: Solution) -> Solution:
    """Subtract a solution from another whose posterior loads on the same noise."""
    first, second, width = own.posterior, base.posterior, len(own.coefficients)
    assert first is not None and second is not None
    root = np.vstack([first.root, second.root[width:]])
    root[:width] -= second.root[:width]
    pairs = list(zip(own.components, base.components, strict=True))
    loadings = [
        _loadings(a, b, len(first.root) - width, _same_nodes(*pair))
        for a, b, pair in zip(first.terms, second.terms, pairs, strict=True)
    ]
    components = tuple(_component(*pair) for pair in pairs)
    details = base.details | own.details
    if "between" in own.details and "between" in base.details:
        details["between"] = np.hypot(own.details["between"], base.details["between"])
    coefficients = own.coefficients - base.coefficients
    return replace(
        own,
        coefficients=coefficients,
        components=components,
        posterior=Posterior(root, tuple(loadings)),
        edf=float(np.isfinite(coefficients).sum() + sum(part.edf for part in components)),
        details=details,
    )
