"""One small model of every engine, family and kind of term.

``python -m tests.models.samples`` writes the permanent model files of the current format, each
with its predictions. It never replaces a file: they stand for what users have saved.
"""

import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from panne import fit
from panne.persistence.schema import FORMAT

FOLDER = Path(__file__).parent
CASES = {
    "panne": ("y ~ s(x) + s(log(z)) + s(noise) + s(g) + f + scale(v)", {"weights": "w"}),
    "panne-terms": ("rich ~ f + s(x, by=f) + s(day) + s(hour, period=24) + s(v, by=z)", {}),
    "panne-surface": ('twisted ~ s(x, shape="increasing") + s(v, degree=1) + s(x, v)', {}),
    "panne-binomial": ("event ~ s(x) + s(noise) + f", {"family": "binomial"}),
    "panne-poisson": ("count ~ s(x) + s(g) + offset(log(z))", {"family": "poisson"}),
    "panne-noise": ("size ~ s(x) + s(noise) + f", {}),
    "panne-mixed": ("y ~ s(x) + f + (v | g) + (s(z) | w)", {}),
    "panne-series": ("count ~ s(x) + ar(day, by=f) + (1 | g/w)", {"family": "poisson"}),
    "panne-clusters": ("y ~ s(x) + ns(z, 3) + cut(v, 3)", {"cluster": "trials"}),
    "panne-field": ("twisted ~ te(x, v) + s(z, df=2)", {}),
    "panne-classic": ("y ~ s(x) + s(z) + s(noise) + f", {"method": "panne-classic"}),
    "groupsam": ("kind ~ s(x, v) + s(noise)", {"method": "groupsam"}),
    "sam": ("event ~ s(x) + s(noise)", {"method": "sam"}),
    "groupspam": ("kind ~ s(x, v) + s(noise, g)", {"method": "groupspam"}),
}
HOSTILE = ("cost $ in $\\x", "<script>alert(1)</script>", "a_b % & $x^$ <|> μ²", "{#~}", "[f]*")
#: Results of other classes, and fits to other data.
OTHERS = {
    "cox": ("Surv(size, w > 1) ~ s(x) + f + strata(g)", {"family": "cox"}),
    "ordinal": ("grade ~ s(x) + s(v) + f", {"family": "ordinal"}),
    "multinomial": ("kind ~ s(x) + s(v) + f", {"family": "multinomial"}),
    "distribution": (["size ~ s(x) + f", "sigma ~ s(x)"], {"family": "shash"}),
    "quantiles": ("y ~ s(x) + f", {"family": "quantile", "tau": [0.25, 0.75]}),
    "pairs": ("twisted ~ s(x) + s(v) + s(g)", {"interactions": "auto"}),
    "isotropic": ("twisted ~ s(x, v, isotropic=True)", {}),
    "multinomial-field": ("kind ~ te(v, z)", {"family": "multinomial"}),
    "gaps": ("y ~ s(x) + s(z) + s(g)", {"missing": "keep"}),
}
PERMANENT = (*CASES, *OTHERS)
CASES |= {
    "trials": ("share ~ s(x) + f", {"family": "binomial", "weights": "trials"}),
    "negative_binomial": ("spread ~ s(x)", {"family": "negative_binomial"}),
    "gamma": ("size ~ s(x) + f", {"family": "gamma"}),
    "tweedie": ("claims ~ s(x)", {"family": "tweedie"}),
    "quantile": ("y ~ s(x) + f", {"family": "quantile", "tau": 0.8}),
    "ordinary": ("y ~ x + f", {}),
}


def sample_data(rows=400, seed=0):
    """Simulate predictors of every type, and a response for every family."""
    rng = np.random.default_rng(seed)
    x, v, noise = rng.uniform(size=(3, rows))
    z, hour, w = rng.uniform(0.5, 4, rows), rng.uniform(0, 24, rows), rng.integers(1, 5, rows)
    f, g, days = (
        rng.integers(2, size=rows),
        rng.integers(4, size=rows),
        rng.integers(900, size=rows),
    )
    wave, error = np.sin(6 * x), rng.normal(0, 0.3, rows)
    mean, chance = np.exp(1 + wave), 1 / (1 + np.exp(-2.5 * wave))
    seasons = np.sin(days / 130) + np.cos(np.pi * hour / 12)
    events = rng.poisson(mean / 2)
    columns = {
        **{"x": x, "v": v, "z": z, "noise": noise, "hour": hour, "w": w, "trials": 6 * w},
        "f": np.array(["no", "yes"])[f],
        "g": np.array(["north", "east", "south", "west"])[g],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        "y": wave + np.log(z) + 0.4 * g + 0.5 * f + v + error / np.sqrt(w),
        "rich": np.where(f, wave, 2 * x * x) + seasons + z * np.cos(4 * v) / 2 + error,
        "twisted": 3 * x**3 + np.abs(3 * v - 1) + 6 * (x - 0.5) * np.cos(4 * v) + error,
        "event": np.where(rng.uniform(size=rows) < chance, "sick", "healthy"),
        "share": rng.binomial(6 * w, chance) / (6 * w),
        "count": rng.poisson(z * mean * np.exp(0.3 * g)),
        "spread": rng.negative_binomial(2, 2 / (2 + 3 * mean)),
        "size": rng.gamma(4, mean / 4),
        "claims": rng.gamma(events, 2.0),
        "kind": np.array(["a", "b", "c"])[np.digitize(wave + v + error, [0, 1])],
    }
    return pd.DataFrame(columns, pd.Index(rng.permutation(rows) + 1000, name="row"))


@functools.cache
def sample_model(name):
    """Fit one of `CASES` to `sample_data`."""
    (formula, arguments), data = (CASES | OTHERS)[name], sample_data()
    if name == "ordinal":
        data["grade"] = pd.Categorical(data["kind"], ordered=True)
    if name == "gaps":
        data = data.assign(x=data["x"].mask(data["y"] > 3.5), g=data["g"].mask(data["v"] > 0.9))
    return fit(formula, data, **arguments)


@functools.cache
def hostile_model():
    """Fit a model whose labels mean something in HTML, LaTeX, Markdown and matplotlib."""
    data = sample_data()
    levels = {"no": "_$a^$", "yes": "[b]\\&"}
    data = data.assign(f=data.f.map(levels), g=data.g.replace({"east": "$\\bad$"}))
    data = data.rename(columns=dict(zip(["y", "x", "z", "g", "f"], HOSTILE, strict=True)))
    y, x, z, g, f = (f"`{name}`" for name in HOSTILE)
    return fit(f"{y} ~ s({x}) + s({z}) + s({g}) + {f} + s(v, by={f})", data)


def predictions(model, data):
    """Tabulate all that a model predicts."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some rows lie outside the fitted range
        if model.solution.family is None:
            table = (
                pd.DataFrame(model.predict(data, "link"))
                .add_prefix("link_")
                .rename_axis(columns=None)
            )
            return table.assign(label=model.predict(data))
        table = model.predict(data, interval="confidence")
        if table.columns.nlevels > 1:
            table.columns = [f"{part}_{name}" for part, name in table.columns]
        return table


def main():
    """Write the files that are missing."""
    rows = FOLDER / "rows.csv"
    if not rows.exists():
        sample_data(25, seed=1).to_csv(rows, index=False)
    for name in PERMANENT:
        path = FOLDER / f"format-{FORMAT}-{name}.panne"
        if not path.exists():
            sample_model(name).save(path)
            table = predictions(sample_model(name), pd.read_csv(rows, parse_dates=["day"]))
            table.to_csv(path.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    main()
