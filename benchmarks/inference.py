"""The coverage of intervals, the size of tests, the interaction search, and a grid of designs."""

import argparse
import warnings

import numpy as np
import pandas as pd
from numpy import cos, exp, pi, sin
from scipy.special import expit, ndtr
from tqdm import tqdm

import panne
from benchmarks import grid
from benchmarks.tables import print_table

FAMILIES = ("gaussian", "binomial", "poisson")
DESIGNS = {
    "smooth": (lambda t: sin(2 * pi * t), lambda t: exp(2 * t) / 3, lambda t: 4 * (t - 0.4) ** 2),
    "rough": (
        lambda t: 1.6 * (t > 0.45),
        lambda t: sin(25 * t**2),
        lambda t: 2 * exp(-(((t - 0.3) / 0.04) ** 2)),
    ),
    "weak": (lambda t: 0.25 * cos(5 * t), lambda t: 0.5 * t, lambda t: 1.5 * (t - 0.5) ** 2),
}
PAIRS = {
    "none": lambda a, b: 0 * a,
    "product": lambda a, b: 5 * (a - 0.5) * (b - 0.5),
    "waves": lambda a, b: 0.9 * sin(2 * pi * a) * cos(2 * pi * b),
}


def simulate(design, family, seed, n=500, p=6, correlation=0.0, pair="none"):
    """Return a data set and its truth on the link scale. The last predictor has no effect."""
    random = np.random.default_rng([seed, FAMILIES.index(family), list(DESIGNS).index(design)])
    z = random.normal(size=(p, n))
    z[-1] = correlation * z[0] + np.sqrt(1 - correlation**2) * z[-1]
    x = ndtr(z)
    eta = sum(f(column) for f, column in zip(DESIGNS[design], x, strict=False))
    eta = eta + PAIRS[pair](x[0], x[2])
    eta = eta - eta.mean() + 0.5
    draws = {
        "gaussian": lambda: eta + random.normal(size=n),
        "binomial": lambda: random.binomial(1, expit(eta)),
        "poisson": lambda: random.poisson(exp(eta)),
    }
    return pd.DataFrame(x.T).add_prefix("x").assign(y=draws[family]()), eta


def coverage(design, family, seed):
    data, eta = simulate(design, family, seed, n=1000 if family == "binomial" else 500)
    model = panne.fit("y ~ s(.)", data, family=family)
    bands = model.predict(data, type="link", interval="confidence")
    return np.mean((bands.lower <= eta) & (eta <= bands.upper))


def rejects(design, family, correlation, seed):
    data, _ = simulate(design, family, seed, n=400, correlation=correlation)
    return panne.fit("y ~ s(.)", data, family=family).summary().terms.p_value.iloc[-1] < 0.05


def finds(pair, seed):
    data, _ = simulate("smooth", "gaussian", seed, p=10, pair=pair)
    found = [t for t in panne.fit("y ~ s(.)", data, interactions=2).selected if "," in t]
    return "s(x0, x2)" in found, any(t != "s(x0, x2)" or pair == "none" for t in found)


def main() -> None:
    parts = ["coverage", "tests", "interactions", "grid", "responses"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=100, help="data sets; tests use four times")
    parser.add_argument("--seed", type=int, default=0, help="of the first data set")
    grid.add_arguments(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", panne.ExtrapolationWarning)

    def mean(function, *settings, times=1):
        seeds = range(arguments.seed, arguments.seed + times * arguments.repeats)
        bar = tqdm(seeds, " ".join(map(str, settings)), leave=False, disable=None)
        return np.mean([function(*settings, seed) for seed in bar], axis=0)

    if "coverage" in arguments.parts:
        rows = [{"Design": d} | {f: mean(coverage, d, f) for f in FAMILIES} for d in DESIGNS]
        print_table("Coverage of 95 % intervals for the true function", rows, 3)
    if "tests" in arguments.parts:
        cases = [("gaussian", d) for d in DESIGNS] + [(f, "smooth") for f in FAMILIES[1:]]
        rows = [
            {"Family": f, "Design": d}
            | {f"Correlation {r}": mean(rejects, d, f, r, times=4) for r in (0, 0.8)}
            for f, d in cases
        ]
        print_table("Share of p < 0.05 for a term with no effect", rows, 2)
    if "interactions" in arguments.parts:
        shares = {pair: mean(finds, pair, times=2) for pair in PAIRS}
        rows = [{"Planted": k, "Found": v[0], "A false pair": v[1]} for k, v in shares.items()]
        print_table("The interaction search among 10 variables", rows, 3)
    if "grid" in arguments.parts:
        grid.report(arguments)
    if "responses" in arguments.parts:
        from benchmarks import responses  # which takes its designs from here

        responses.report(
            responses.CASES, [1000], range(arguments.seed, arguments.seed + 2 * arguments.repeats)
        )


if __name__ == "__main__":
    main()
