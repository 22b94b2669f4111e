"""Whatever the formula, columns, family and engine: a finite fit, or a PanneError."""

import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne import execution
from panne.engines.default.rows import passes

COLUMNS = {
    "uniform": lambda random, n: random.random(n),
    "skewed": lambda random, n: random.lognormal(0, 4, n),
    "huge": lambda random, n: 1e100 * random.normal(size=n),
    "tiny": lambda random, n: 1e-100 * random.normal(size=n),
    "far": lambda random, n: 1e9 + random.random(n),
    "constant": lambda random, n: np.full(n, 2.5),
    "two": lambda random, n: random.integers(0, 2, n).astype(np.int8),
    "three": lambda random, n: random.integers(0, 3, n),
    "mostly zero": lambda random, n: random.exponential(size=n) * (random.random(n) < 0.1),
    "one odd": lambda random, n: 1.0 * (np.arange(n) == 0),
    "outlier": lambda random, n: np.append(random.random(n - 1), 1e12),
    "clusters": lambda random, n: 1e-6 * random.random(n) + random.integers(0, 3, n),
    "missing": lambda random, n: pd.array(
        np.where(random.random(n) < 0.2, np.nan, random.random(n)), "Float64"
    ),
    "boolean": lambda random, n: random.random(n) < 0.3,
    "text": lambda random, n: random.choice(["p", "q", "r", "rare"], n, p=[0.5, 0.3, 0.19, 0.01]),
    "dates": lambda random, n: (
        pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, n), "D")
    ),
}
TERMS = [
    "s(a)",
    "s(b)",
    "s(c, select=False)",
    "s(c, degree=1)",
    "s(b, period=1)",
    "s(c, shape='increasing')",
    "s(b, shape='concave')",
    "s(a, b)",
    "s(a, by=b)",
    "s(c, by=g)",
    "s(g)",
    "a",
    "g",
    "b:g",
    "0",
    "offset(o)",
]
RESPONSES = {
    "gaussian": lambda random, eta: (
        eta + random.normal(size=len(eta)) * random.choice([0, 1e-3, 1])
    ),
    "binomial": lambda random, eta: eta > random.logistic(size=len(eta)),
    "poisson": lambda random, eta: random.poisson(np.exp(eta) * random.choice([0.05, 1, 1000])),
    "negative_binomial": lambda random, eta: random.poisson(
        np.exp(eta + random.normal(size=len(eta)))
    ),
    "gamma": lambda random, eta: (
        np.exp(eta) * random.gamma(random.choice([0.3, 50]), size=len(eta))
    ),
    "tweedie": lambda random, eta: random.gamma(random.poisson(np.exp(eta))),
    "quantile": lambda random, eta: np.round(
        eta + random.standard_cauchy(len(eta)), random.choice([0, 6])
    ),
}
ENGINES = [{"family": family} for family in RESPONSES] + [
    {},
    {"criterion": "cv"},
    {"interactions": 1},
    {"options": panne.PanneOptions(refine=False, complete_search=True)},
    {"method": "panne-classic"},
    {"method": "groupsam"},
    {"method": "sam"},
    {"method": "groupspam"},
]


def random_case(seed):
    random = np.random.default_rng(seed)
    n, kinds = int(random.choice([5, 12, 40, 200, 1600])), random.choice(list(COLUMNS), 3)
    data = pd.DataFrame({name: COLUMNS[k](random, n) for name, k in zip("abc", kinds, strict=True)})
    ranks = data.astype(dict.fromkeys(data, "category")).apply(lambda x: x.cat.codes).rank(pct=True)
    eta = (
        random.choice([0, 1, 3]) * (np.sin(6 * ranks.a) + ranks.b - (ranks.c > 0.6)).to_numpy() / 2
    )
    arguments = dict(ENGINES[random.integers(len(ENGINES))])
    classifies = "sam" in arguments.get("method", "") or arguments.get("method") == "groupspam"
    family = "binomial" if classifies else arguments.get("family", "gaussian")
    data = data.assign(
        y=RESPONSES[family](random, eta),
        g=random.choice(list("uvw"), n),
        o=random.normal(size=n) / 9,
    )
    if random.random() < 0.25:
        arguments["weights"] = random.integers(0, 4, n) * random.choice([1e-3, 1, 1e4])
    terms = random.choice(
        TERMS[:3] if "method" in arguments else TERMS, random.integers(1, 4), False
    )
    return "y ~ " + " + ".join(terms), data, arguments


def check(seed):
    formula, data, arguments = random_case(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", panne.PanneWarning)
        try:
            model = panne.fit(formula, data, **arguments)
        except panne.PanneError:
            return None
        assert "Formula" in str(model.summary())
        if model.solution.family is None:
            assert np.isfinite(model.predict(data.dropna(), type="link")).all(axis=None)
            return model
        used = data.loc[model.fittedvalues.index]
        assert np.isfinite(model.fittedvalues).all()
        assert np.isfinite(model.predict(used, type="link", interval="confidence")).all(axis=None)
        assert np.isfinite(model.at(len(model.path) // 2).fittedvalues).all()
        return model


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(0, 10**9))
def test_every_input_ends_in_a_finite_fit_or_a_clear_error(seed):
    check(seed)


def test_most_of_those_inputs_are_fitted():
    assert sum(check(seed) is not None for seed in range(30)) > 15


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_number_of_workers_does_not_matter(family, monkeypatch):
    monkeypatch.setattr(execution, "_MANY_ROWS", 500)
    monkeypatch.setattr(passes, "_CHUNK", 300)
    data = panne.datasets.example2(800, 4).data
    data["y"] = np.exp(data.y / 4).round()
    fits = []
    for workers in (1, 3):
        with joblib.parallel_config(n_jobs=workers):
            fits.append(panne.fit("y ~ s(x2) + s(x3)", data, family=family, criterion="cv"))
    pd.testing.assert_frame_equal(fits[0].path, fits[1].path, check_exact=True)
    np.testing.assert_array_equal(fits[0].fittedvalues, fits[1].fittedvalues)
