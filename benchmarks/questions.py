"""Coverage of contrasts, differences and average effects; the level of anova; and their cost.

python -m benchmarks.questions coverage|anova|time [--runs N] [--rows N] [--shape dose|wave]
"""

import argparse
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import panne

FAMILIES = ("gaussian", "binomial", "poisson")
MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}
GRID = np.linspace(0.03, 0.97, 25)


def dose(x):
    return 2 * x / (x + 0.3)


def wave(x):
    return 1 + np.sin(2 * np.pi * x)


def gap(t):
    return 0.3 + 0.8 * np.sin(np.pi * t)


def truth(d, shape=dose):
    return shape(d.x) + np.cos(3 * d.t) / 2 + (d.f == "b") * gap(d.t) + 0.4 * d.z - 1.5


def sample(family, rows, rng, eta=truth):
    """Simulate correlated predictors, of which u, v and g have no effect."""
    d = pd.DataFrame({name: rng.uniform(size=rows) for name in ("x", "t", "u")})
    d["z"], d["v"] = rng.normal(size=rows) + d.x, (d.x + 2 * rng.uniform(size=rows)) / 3
    d["f"], d["g"] = rng.choice(["a", "b"], rows), rng.choice(list("pqrs"), rows)
    mean = MEANS[family](eta(d))
    if family == "gaussian":
        return d.assign(y=mean + rng.normal(0, 0.7, rows))
    return d.assign(y=rng.binomial(1, mean) if family == "binomial" else rng.poisson(mean))


def holds(table, true):
    return ((table.lower <= true) & (true <= table.upper)).to_numpy()


def covered(shape, family, rows, rng):
    d = sample(family, rows, rng, partial(truth, shape=shape))
    model = panne.fit("y ~ s(x) + s(t, by=f) + z + s(u)", d, family=family)
    scale, up = ("link", np.asarray) if family == "gaussian" else ("ratio", np.exp)

    def mean(**changes):
        return MEANS[family](truth(d.assign(**changes), shape)).mean()

    def both(name, call, true):
        whole = holds(call(simultaneous=True), true).all()
        return {f"{name}, each point": holds(call(), true).mean(), f"{name}, whole curve": whole}

    slope = (mean(x=d.x + 1e-6) - mean(x=d.x - 1e-6)) / 2e-6
    moved = model.contrast(d.assign(x=0.8), d.assign(x=0.2), "response", average=True)
    return {
        **both(
            "ratio",
            lambda **k: model.partial_dependence("x", values=GRID, reference=0.4, scale=scale, **k),
            up(shape(GRID) - shape(0.4)),
        ),
        **both(
            "difference", lambda **k: model.difference("t", "b", "a", values=GRID, **k), gap(GRID)
        ),
        "average contrast": holds(moved, mean(x=0.8) - mean(x=0.2))[0],
        "average slope, curve": holds(model.marginal_effects("x"), slope)[0],
        "average slope, line": holds(
            model.marginal_effects("z"), (mean(z=d.z + 1e-6) - mean(z=d.z - 1e-6)) / 2e-6
        )[0],
        "average effect, level": holds(model.marginal_effects("f"), mean(f="b") - mean(f="a"))[0],
    }


BASE = "y ~ s(x) + s(t) + z + f"
LARGER = {
    "a curve": BASE + " + s(u)",
    "a correlated curve": BASE + " + s(v)",
    "a factor": BASE + " + g",
    "a curve for a line": "y ~ s(x) + s(t) + s(z) + f",
    "a curve for each level": "y ~ s(x) + s(t, by=f) + z + f",
    "a surface": BASE + " + s(x, t)",
    "two curves and a factor": BASE + " + s(u) + s(v) + g",
}


def rejected(family, rows, rng):
    d = sample(family, rows, rng, lambda d: dose(d.x) + np.cos(5 * d.t) + 0.4 * d.z - 1.5)
    small = panne.fit(BASE, d, family=family)
    return {
        name: panne.anova(small, small.update(formula)).p_value.iloc[1] < 0.05
        for name, formula in LARGER.items()
    }


def shares(outcome, runs, rows):
    columns = {}
    for number, family in enumerate(FAMILIES):
        streams = (np.random.default_rng([number, run]) for run in range(runs))
        columns[family] = pd.DataFrame([outcome(family, rows, rng) for rng in streams]).mean()
    return (100 * pd.DataFrame(columns).astype(float)).round(1)


def costs(rows, clock):
    """Time each call on a fresh fit, so that it pays for whatever it is the first to need."""
    found = {}
    for family in FAMILIES[:2]:
        d = sample(family, rows, np.random.default_rng(0))
        a, b = d.assign(x=0.8), d.assign(x=0.2)

        def fit(formula="y ~ s(x) + s(t, by=f) + z + s(u)", d=d, family=family):
            return panne.fit(formula, d, family=family)

        small = fit("y ~ s(x) + s(t, by=f) + z")
        calls = {
            "fit": lambda m: fit(),
            "contrast": lambda m, a=a, b=b: m.contrast(a, b, "response"),
            "contrast, average": lambda m, a=a, b=b: m.contrast(a, b, "response", average=True),
            "contrast, simultaneous": lambda m, d=d, b=b: m.contrast(d, b, simultaneous=True),
            "curve, reference": lambda m: m.partial_dependence(
                "x", reference=0.4, simultaneous=True
            ),
            "difference": lambda m: m.difference("t", "b", "a", simultaneous=True),
            "average slope": lambda m: m.marginal_effects("x"),
            "average effect, level": lambda m: m.marginal_effects("f"),
            "1,000 draws of 200 rows": lambda m, d=d: m.draws(d[:200]),
            "100 draws of all rows": lambda m, d=d: m.draws(d, 100),
            "anova": lambda m, small=small: panne.anova(small, m),
        }
        for name, call in calls.items():
            call(fit())  # imports
            model, seconds = fit(), []
            for _ in range(2):
                start = clock()
                call(model)
                seconds.append(clock() - start)
            tracemalloc.start()
            call(model)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            found[family, name] = {"first (s)": seconds[0], "again (s)": seconds[1], "MB": peak}
    return pd.DataFrame(found).T.round(3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "anova", "time"])
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--shape", choices=["dose", "wave"], default="dose")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--cpu", action="store_true", help="time the processor, not the clock")
    given = parser.parse_args()
    warnings.simplefilter("ignore", panne.PanneWarning)
    if given.what == "time":
        table = costs(given.rows or 100_000, time.process_time if given.cpu else time.perf_counter)
    else:
        outcome = (
            partial(covered, {"dose": dose, "wave": wave}[given.shape])
            if given.what == "coverage"
            else rejected
        )
        table = shares(outcome, given.runs, given.rows or 1000)
    print(table.to_string())


if __name__ == "__main__":
    main()
