"""Data and calls for one small model of every result class."""

import functools

import numpy as np
import pandas as pd

import panne

#: The formula, with ``{}`` for further terms, and the other arguments of each kind of model.
CALLS = {
    "gaussian": ("y ~ s(x){}", {}),
    "classic": ("y ~ s(x){}", {"method": "panne-classic"}),
    "binomial": ("event ~ s(x){}", {"family": "binomial"}),
    "cox": ("Surv(time, event) ~ s(x){}", {"family": "cox"}),
    "ordinal": ("grade ~ s(x){}", {"family": "ordinal"}),
    "multinomial": ("grade ~ s(x){}", {"family": "multinomial"}),
    "distribution": ("y ~ s(x){}", {}),
    "quantiles": ("y ~ s(x){}", {"family": "quantile", "tau": [0.25, 0.75]}),
    "groupsam": ("grade ~ s(x){}", {"method": "groupsam"}),
}


def simulate_data(row_count=160):
    rng = np.random.default_rng(0)
    x, z, group = rng.random(row_count), rng.random(row_count), np.arange(row_count) % 4
    y = 3 * x + group + rng.normal(0, 0.7, row_count)
    columns = {"x": x, "z": z, "y": y, "event": y + rng.logistic(size=row_count) > 3}
    columns["g"] = pd.Categorical.from_codes(group, ["a", "b", "c", "d"], ordered=True)
    columns["grade"] = pd.cut(y, [-np.inf, 2, 4, np.inf], labels=["low", "mid", "high"])
    return pd.DataFrame(columns).assign(time=rng.exponential(np.exp(-y / 2)))


def fit_kind(kind, terms, data, **options):
    formula, arguments = CALLS[kind]
    formula = formula.format(terms)
    formula = [formula, "sigma ~ z"] if kind == "distribution" else formula
    return panne.fit(formula, data, **arguments, **options)


@functools.cache
def get_model(kind):
    return fit_kind(kind, " + g" if kind == "classic" else " + s(g)", simulate_data())
