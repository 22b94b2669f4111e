"""Fitted curves and surfaces as SciPy's piecewise polynomials."""

from typing import Any

import numpy as np
from scipy.interpolate import NdPPoly, PPoly

from panne.design.arrays import Array
from panne.engines.bases.nodes import Nodes
from panne.engines.bases.surface import Surface
from panne.errors import OptionError, check_choice
from panne.model import lookup
from panne.model.fitted import FittedModel


def piecewise(model: FittedModel, name: str, extrapolate: str) -> Any:
    """Return the function of one term, where its variables are known."""
    check_choice("extrapolate", extrapolate, ("hold", "linear"))
    position, *others = lookup.find_term(model.spec, name)
    term, component = model.spec.terms[position], model.solution.components[position]
    if others:
        raise OptionError(f"{name} has a curve for each level; name one, such as {term.label!r}.")
    known, extend = component.known.in_nodes(), extrapolate == "linear"
    basis, weights, shift = (
        known.basis,
        known.weights,
        known.means @ known.weights - component.gap[1],
    )
    if basis is None and term.levels == (0,):
        return PPoly(np.zeros((1, 1)) - shift, [0.0, 1.0])
    if basis is None and term.levels == (0, 0):
        return NdPPoly(np.zeros((1, 1, 1, 1)), ([0.0, 1.0], [0.0, 1.0]))
    if isinstance(basis, Nodes):
        edges, pieces = _in_data_units(basis, weights, shift, extend)
        return PPoly(pieces, edges, extrapolate=basis.period is None or "periodic")
    if not isinstance(basis, Surface):
        raise OptionError(f"{term.label} is not a piecewise polynomial; see nodes for its values.")
    margins = (basis.first, basis.first_means), (basis.second, basis.second_means)
    (across, first), (along, second) = (
        _in_data_units(nodes, np.eye(len(means)), means, extend) for nodes, means in margins
    )
    first, second = first[..., basis.pairs[:, 0]] * weights, second[..., basis.pairs[:, 1]]
    products = np.tensordot(first, second, (2, 2)).transpose(0, 2, 1, 3).copy()
    products[-1, -1] -= shift
    return NdPPoly(products, (across, along))


def _pieces(nodes: Nodes, weights: Array, shift: Array, extend: bool) -> tuple[Array, Array]:
    """Write ``nodes @ weights - shift`` as cubics, each in a coordinate from 0 to 1.

    Unless the nodes are cyclic, the first and last pieces lie outside the fitted range and hold
    for every x on their side.
    """
    edges = nodes.breakpoints()
    pieces = nodes.pieces(weights, edges)
    pieces[3] -= shift
    if nodes.period is not None:
        return edges, pieces
    span, outer = edges[-1] - edges[0], np.zeros((4, 2, *weights.shape[1:]))
    if extend or nodes.continues:
        outer[2] = [span * slope @ weights for slope in nodes.edge_slopes()]
    outer[3] = nodes.matrix([edges[[0, -1]]]) @ weights - shift
    outer[3, 0] -= outer[2, 0]
    edges = np.concatenate([[edges[0] - span], edges, [edges[-1] + span]])
    return edges, np.concatenate([outer[:, :1], pieces, outer[:, 1:]], axis=1)


def _in_data_units(nodes: Nodes, weights: Array, shift: Array, extend: bool) -> tuple[Array, Array]:
    edges, pieces = _pieces(nodes, weights, shift, extend)
    scales = np.diff(edges) ** np.arange(3, -1, -1)[:, None]
    return edges, (pieces.T / scales.T).T
