"""The table that a combination is fitted to.

| Column | Holds |
|---|---|
| z, f | A number and a factor: the parametric terms of every formula |
| x, v, h, o | Two numbers, a factor and an ordered factor, for the s() terms |
| g, t | The group of a row and its time within the group |
| noise, site | A number and a factor without an effect |
| y, event, w | The response and the weights |
"""

import numpy as np
import pandas as pd

from tests.invariants.matrix import PERIOD

GROUP_COUNT, GROUP_SIZE = 20, 12
#: Only rows and columns that the fit must not use hold these.
PRIVATE_TEXT, PRIVATE_NUMBER = "confidential", 7654321.125


def draw_factor(levels, row_count, rng, ordered=False):
    return pd.Categorical(rng.permutation(np.resize(levels, row_count)), levels, ordered)


def simulate_predictors(rng):
    """Return the predictor columns, of which z is correlated with x."""
    row_count = GROUP_COUNT * GROUP_SIZE
    x = rng.uniform(0, 2 * PERIOD, row_count)
    groups = [f"group{index:02}" for index in range(GROUP_COUNT)]
    return pd.DataFrame(
        {
            "z": 0.1 * (x - PERIOD) + rng.normal(size=row_count),
            "f": draw_factor(["a", "b"], row_count, rng),
            "x": x,
            "v": rng.uniform(-1, 2, row_count),
            "h": draw_factor(["north", "east", "south", "west"], row_count, rng),
            "o": draw_factor(["low", "medium", "high", "top"], row_count, rng, ordered=True),
            "g": pd.Categorical(np.repeat(groups, GROUP_SIZE)),
            "t": np.tile(np.arange(GROUP_SIZE, dtype=float), GROUP_COUNT),
            "noise": rng.normal(size=row_count),
            "site": draw_factor([f"site{index}" for index in range(6)], row_count, rng),
        }
    )


def compute_scores(column):
    """Return a column's ranks, scaled to lie between -1 and 1."""
    values = column.cat.codes if column.dtype == "category" else column
    return 2 * (values.rank().to_numpy() - 0.5) / len(column) - 1


def simulate_signal(table, combination, term_columns, rng):
    """Return a linear predictor in which each term of the combination has a clear effect.

    `term_columns` lists the columns of each term beside z and f.
    """
    scores = {name: compute_scores(table[name]) for name in "zfxvhot"}
    effects = {name: 0.9 * scores[name] for name in "vho"}
    # The plateaus make a monotone constraint active.
    effects["x"] = 0.7 * np.tanh(6 * scores["x"])
    if combination.curve == "period":
        effects["x"] = 0.8 * np.sin(2 * np.pi * table.x.to_numpy() / PERIOD)
    eta = 0.7 * scores["z"] + 0.4 * scores["f"]
    eta += sum(effects[name] for name in effects if any(name in names for names in term_columns))
    if combination.search == "auto":
        term_columns = [set().union(*term_columns)]
    for name in "vho":
        if any({"x", name} <= names for names in term_columns):
            eta += 1.5 * scores["x"] * scores[name]
    if combination.dependence != "independent":
        intercepts, slopes, cells = rng.normal(size=(3, GROUP_COUNT))[:, table.g.cat.codes]
        eta += 0.35 * intercepts
        if combination.dependence in ("slope", "random_curve", "ar"):
            eta += 0.4 * slopes * scores["t"]
        if combination.dependence == "nested":
            eta += 0.6 * cells * scores["f"]
    return eta


def draw_weights(kind, row_count, rng):
    if kind == "counts":
        return rng.integers(1, 4, row_count).astype(float)
    return rng.uniform(0.5, 2, row_count)


def insert_missing_values(table, rng):
    """Return `table` with 6 % of the values missing in each column of the s() terms."""
    return table.assign(
        **{name: table[name].mask(rng.random(len(table)) < 0.06) for name in "xvho"}
    )


def append_private_rows(table, combination):
    """Add a private column, and two private rows that the fit must not use.

    The rows have weight 0 or no response. Without weights and missing values they are filtered out
    again, which leaves their labels among the categories and the levels of the index.
    """
    private = table.head(2).assign(**dict.fromkeys(["z", "x", "v", "t"], PRIVATE_NUMBER))
    for name in table.select_dtypes("category"):
        table = table.assign(**{name: table[name].cat.add_categories(PRIVATE_TEXT)})
        private[name] = pd.Series(PRIVATE_TEXT, private.index, table[name].dtype)
    has_zero_weights = combination.weights in ("sampling", "array")
    private = private.assign(w=0.0) if has_zero_weights else private.assign(y=np.nan)
    result = pd.concat({PRIVATE_TEXT: private, "public": table}).assign(comment=PRIVATE_TEXT)
    return result if has_zero_weights or combination.missing != "complete" else result.iloc[2:]
