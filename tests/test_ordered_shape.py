"""``shape=`` on an ordered factor."""

import numpy as np
import pandas as pd
import pytest

import panne
from panne import fit

GRADES = ["poor", "fair", "good", "fine", "great", "best"]
RISING = 'y ~ s(f, shape="increasing") + s(x)'


def graded(effects, rows=600, noise=1.0, shares=None):
    random = np.random.default_rng(0)
    codes, x = random.choice(6, rows, p=shares), random.random(rows)
    y = np.array(effects)[codes] + np.sin(6 * x) + noise * random.normal(size=rows)
    return pd.DataFrame({"f": pd.Categorical.from_codes(codes, GRADES, True), "x": x, "y": y})


def effects_of(model):
    values = model.predict({"f": GRADES, "x": [0.5] * 6}).to_numpy()
    return values - values[0]


@pytest.mark.parametrize(("shape", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_precise_data_give_the_isotonic_regression(shape, sign, tmp_path):
    data = graded(sign * np.array([0, 2, 1, 3, 3, 6]), 3000, 0.05)
    model, counts = fit(f'y ~ s(f, shape="{shape}") + s(x)', data), data.f.value_counts()
    pooled = (2 * counts["fair"] + counts["good"]) / (counts["fair"] + counts["good"])
    np.testing.assert_allclose(sign * effects_of(model), [0, pooled, pooled, 3, 3, 6], atol=0.03)
    assert (sign * np.diff(effects_of(model)) >= 0).all()
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        panne.load(tmp_path / "model").predict(data, interval="confidence"),
        model.predict(data, interval="confidence"),
    )


def test_a_rare_level_follows_its_neighbours():
    data = graded([0, 1, 2, 3, 4, 5], shares=[0.2, 0.2, 0.2, 0.2, 0.005, 0.195])
    data.loc[data.f == "great", "y"] -= 1
    assert effects_of(fit(RISING, data))[4] == pytest.approx(4, abs=0.4)


def test_an_effect_the_wrong_way_is_dropped():
    assert fit(RISING, graded([2.5, 2, 1.5, 1, 0.5, 0])).selected == ["s(x)"]


def test_every_step_of_the_path_keeps_the_order():
    model = fit(RISING, graded([0, 1, 0.5, 1.5, 1, 2]), criterion="bic")
    for step in range(len(model.path)):
        assert (np.diff(effects_of(model.at(step))) >= -1e-12).all()


def test_only_ranked_levels_can_rise():
    data = graded(range(6))
    with pytest.raises(panne.FormulaError, match="levels of f have no order"):
        fit(RISING, data.assign(f=data.f.astype(str)))
    with pytest.raises(panne.FormulaError, match="convex shape needs a number"):
        fit('y ~ s(f, shape="convex")', data)


def test_a_varying_coefficient_keeps_its_constant():
    data = graded(np.zeros(6), noise=0.1)
    data["z"] = np.random.default_rng(1).normal(size=600)
    data["y"] += data.z * (5 + data.f.cat.codes)
    model = fit('y ~ s(f, by=z, shape="increasing") + s(x)', data)
    assert np.std(data.y - model.fittedvalues) < 0.11
