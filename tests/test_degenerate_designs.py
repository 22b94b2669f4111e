"""Designs with columns or nodes that carry no information."""

import numpy as np
import pytest

from panne import DataWarning, fit
from panne.engines.bases.nodes import LINEAR, Nodes


@pytest.mark.parametrize(
    "options",
    [{}, {"family": "student"}, {"family": "quantile", "tau": [0.3, 0.7]}, {"method": "sam"}],
)
def test_aliased_column_gives_one_warning(options):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 100))
    y = x + z + noise > 0 if "method" in options else x + z + noise
    with pytest.warns(DataWarning, match="The coefficients of twice are NaN") as records:
        model = fit("y ~ z + twice + s(x)", {"x": x, "z": z, "twice": 2 * z, "y": y}, **options)
    assert [record.category for record in records].count(DataWarning) == 1
    assert model.params.filter(like="twice").isna().all()


def test_shape_constraints_allow_a_curve_without_active_nodes():
    """The constraints of a shape take the polynomial pieces of only the active nodes."""
    nodes = Nodes(np.array([LINEAR]), np.array([0.5]), np.array([1.0]), 0.0, 1.0, 0.0, 1.0)
    empty = nodes.take(np.array([False]))
    assert empty.pieces(np.eye(0), empty.breakpoints()).shape == (4, 1, 0)


def test_dropped_curve_that_a_parametric_term_determines_adds_no_error():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=60).astype(float)
    table = {"x": x, "y": x + rng.normal(size=60)}
    model = fit("y ~ x + s(x)", table)
    assert model.selected == []
    assert model.contrast({"x": 1.0}, {"x": 0.0}).se.item() == pytest.approx(model.bse["x"])
