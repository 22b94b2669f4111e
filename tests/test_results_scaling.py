"""What follows a fit stays cheap with many terms and levels."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from panne import PanneWarning, fit
from panne.design.arrays import Design, InMemory, Term
from panne.design.by_levels import own_rows
from panne.engines.solution import Component
from panne.model import coverage, lookup
from panne.reporting.panels import Panel

LEVELS = 70


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    rows = 40 * LEVELS
    x, w, codes = rng.uniform(size=rows), rng.uniform(1, 3, rows), rng.integers(LEVELS, size=rows)
    y = (2 + codes / LEVELS) * x + rng.normal(0, 0.1, rows)
    return pd.DataFrame({"x": x, "w": w, "f": [f"f{code:02}" for code in codes], "y": y})


@pytest.fixture(scope="module")
def model(data):
    return fit("y ~ w + s(x, by=f, select=False)", data, weights="w")


@pytest.mark.parametrize("codes", [[2, 0, 300, 2, 0], [0, 0], []])
def test_each_level_gets_its_own_rows_even_if_it_has_none(codes):
    codes, levels = np.array(codes, int), range(302)
    terms = (Term("all", (0,)), *(Term(str(j), (0,), by=1, by_level=j) for j in levels))
    everything, *rows = own_rows(Design(codes, np.ones((len(codes), 1)), (codes, codes), terms))
    assert everything == slice(None)
    assert [list(own) for own in rows] == [list(np.flatnonzero(codes == j)) for j in levels]


def test_the_statistics_of_a_level_are_those_of_its_rows(model, data):
    fitted = model._model
    for position, (_, own) in enumerate(data.groupby("f")):
        covered, label = fitted.coverage[position], fitted.labels[position]
        assert (covered.lower[0], covered.upper[0]) == (own.x.min(), own.x.max())
        assert covered.counts.sum() == len(own)
        assert fitted.ordinary_means[label][1] == pytest.approx(np.average(own.w, weights=own.w))
        effect = model.solution.effect(fitted.rows()[0], position)
        spread = np.sqrt(np.cov(effect, aweights=data.w, ddof=0))
        assert model.importance[label] == pytest.approx(spread)


def test_a_row_is_evaluated_for_its_own_level_only(model, data, monkeypatch):
    seen, evaluate = [], Component.evaluate

    def counting(self, inputs, extend=False):
        seen.append(len(inputs[0]))
        return evaluate(self, inputs, extend)

    monkeypatch.setattr(Component, "evaluate", counting)
    coverage.importance(InMemory(model._model.rows()[0]), model.solution)
    model.predict(type="terms")
    assert sum(seen) == 2 * len(data)


def test_many_names_are_found_in_one_pass_over_the_terms(model, monkeypatch):
    seen, squeeze = [], lookup._squeeze
    monkeypatch.setattr(lookup, "_squeeze", lambda name: seen.append(name) or squeeze(name))
    names = [f" {label}" for label in model.selected]
    assert lookup.find_terms(model.spec, names) == list(range(LEVELS))
    assert len(seen) <= 4 * LEVELS


def test_a_panel_for_each_level_is_limited_like_one_for_each_term(model):
    with pytest.warns(PanneWarning, match=f"60 most important of {LEVELS}"):
        assert len(model.plot_nodes().axes) == 60


def test_the_bulk_of_several_curves_is_the_union_of_theirs():
    table = pd.DataFrame({"x": np.tile(np.arange(10.0), 2), "effect": 0.0})
    panel, counts = Panel("", table, ("x",)), np.array([0, 5, 0])
    shades = [(np.array(edges), counts) for edges in ([0, 1, 3, 9], [0, 2, 4, 9], [0, 7, 8, 9])]
    assert list(replace(panel, shades=shades).bulk().x) == [1, 2, 3, 4, 7, 8] * 2


def test_matplotlib_is_not_loaded_before_the_first_plot(tmp_path):
    script = """
import sys, panne
model = panne.fit("flow ~ s(water)", panne.datasets.load("concrete_slump"))
str(model.summary()), model.equation(), model.save(sys.argv[1]), panne.load(sys.argv[1])
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_concurvity_refuses_too_many_levels():
    random, f = np.random.default_rng(0), np.arange(18_000) % 6000
    y = random.normal(size=6000)[f] + random.normal(size=len(f))
    with pytest.raises(ValueError, match="the limit is 5,000"):
        fit("y ~ s(f)", {"f": pd.Categorical(f), "y": y}).concurvity()
