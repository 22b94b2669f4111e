"""Survival, ordinal, multinomial and distributional fits: error, time and inference."""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from tqdm import tqdm

import panne
from benchmarks.inference import DESIGNS
from benchmarks.tables import geometric_mean, print_table
from panne.families.distributions import DISTRIBUTIONS

FIRST, SECOND = "s(x0) + s(x1) + s(x2) + s(x3) + s(x4)", "s(x0) + s(x3) + s(x4)"
# The level of each predictor, and the parameter that has a second formula.
CASES = {
    "cox": ([0], None),
    "ordinal": ([0], None),
    "multinomial": ([0, 0], None),
    "gaussian": ([0, 0], "sigma"),
    "gamma": ([0, -0.3], "sigma"),
    "student": ([0, 0, 1.5], None),
    "shash": ([0, -0.2, 0.5, -0.2], "sigma"),
    "beta": ([0, -0.8], None),
    "poisson": ([1, -1], "zero"),
    "negative_binomial": ([1.5, -1, -1], "zero"),
}


def simulate(family, design, seed, rows):
    """Return data, and the true predictors that vary.

    x3 is in the second predictor only. x4 has no effect, and is correlated with x0, as is the
    ordinary column d.
    """
    random = np.random.default_rng([seed, list(CASES).index(family), list(DESIGNS).index(design)])
    z, (levels, second) = random.normal(size=(6, rows)), CASES[family]
    z[4:] = 0.6 * z[0] + 0.8 * z[4:]
    x, (f, g, h) = ndtr(z), DESIGNS[design]
    eta = [f(x[0]) + g(x[1]) + h(x[2]), 0.5 * np.cos(5 * x[3]) + 0.6 * x[0]]
    eta[1] = eta[1] + g(x[1]) if family == "multinomial" else eta[1]
    count = 1 + (second is not None or family == "multinomial")
    eta = [own - own.mean() + level for own, level in zip(eta[:count], levels, strict=False)]
    data = pd.DataFrame(x[:5].T).add_prefix("x").assign(d=z[5])
    if family == "cox":
        times, ends = random.weibull(1.5, rows) / np.exp(eta[0] / 1.5), random.exponential(2, rows)
        return data.assign(y=np.minimum(times, ends), event=1 * (times < ends)), eta
    if family == "ordinal":
        return data.assign(
            y=np.searchsorted([-1, 0, 1.5], eta[0] + random.logistic(size=rows))
        ), eta
    every = (
        [0 * eta[0], *eta]
        if family == "multinomial"
        else [*eta, *np.array(levels[count:])[:, None]]
    )
    return data.assign(y=DISTRIBUTIONS[family](every).quantile(random.random(rows))), eta


def fitted(family, data, ordinary=""):
    left, second = "Surv(y, event)" if family == "cox" else "y", CASES[family][1]
    formulas = [f"{left} ~ {FIRST}{ordinary}", *[f"{second} ~ {SECOND}"] * bool(second)]
    return panne.fit(formulas, data, family=family)


def error(family, predictors, truth):
    """Return the mean squared error of the predictors, or of a zero-inflated count's log mean."""
    predictors, truth = np.asarray(predictors).reshape(len(truth[0]), -1), np.transpose(truth)
    if family == "poisson":
        predictors, truth = (
            own[:, 0] + np.log(expit(-own[:, 1])) if own.shape[1] > 1 else own[:, 0]
            for own in (predictors, truth)
        )
        return np.mean((predictors - truth) ** 2)
    errors = predictors[:, : truth.shape[1]] - truth
    return np.var(errors) if family in ("cox", "ordinal") else np.mean(errors**2)


def mgcv(family, data, stored):
    """Return mgcv's seconds and predictors, from the file `stored` if that exists."""
    if not stored.exists():
        with tempfile.TemporaryDirectory() as name:
            data.to_csv(Path(name, "data.csv"))
            subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), name, family], check=True)
            shutil.copy(Path(name, "answer.csv"), stored)
    answer = pd.read_csv(stored)
    return answer["seconds"][0], answer.iloc[:, 1:]


def accuracy(family, rows, seeds, folder):
    found = {}
    fitted(family, simulate(family, "smooth", 0, 200)[0])  # so that no import is timed
    for design in DESIGNS:
        for seed in seeds:
            data, truth = simulate(family, design, seed, rows)
            start = time.process_time()
            model = fitted(family, data)
            own = time.process_time() - start
            seconds, theirs = mgcv(family, data, folder / f"{family}-{design}-{rows}-{seed}.csv")
            ratio = error(family, model.predict(type="link"), truth) / error(family, theirs, truth)
            found.setdefault(design, []).append((ratio, own, seconds))
    ratio, own, seconds = map(geometric_mean, np.concatenate(list(found.values())).T)
    by_design = {name: geometric_mean(np.array(runs)[:, 0]) for name, runs in found.items()}
    times = {"Seconds": own, "mgcv's": seconds, "Times faster": seconds / own}
    return {"Family": family, "Rows": rows, "MSE over mgcv's": ratio, **by_design, **times}


def inference(family, design, rows, seed):
    """Return the coverage by predictor and by tenth of x0, and the null terms' p-values."""
    data, truth = simulate(family, design, seed, rows)
    model = fitted(family, data, " + d")
    if family == "ordinal":  # its link has no level of its own
        band = model.predict(data.assign(y=0), "cdf", interval="confidence")
        truth = [expit(-1 - truth[0])]
    else:
        band = model.predict(type="link", interval="confidence")
    lower, upper = (
        np.asarray(band[end]).reshape(rows, -1).T[: len(truth)] for end in ("lower", "upper")
    )
    inside, tenths = (lower <= truth) & (truth <= upper), (data["x0"] * 10).astype(int)
    p_values = model.summary().terms["p_value"]
    null, plain = p_values.filter(like="s(x4)"), model.pvalues.filter(regex="(^|:)d$")
    by_tenth = [pd.Series(own).groupby(tenths).mean() for own in inside]
    return inside.mean(axis=1), np.concatenate(by_tenth), null.to_numpy(), plain.to_numpy()


def report(families, sizes, seeds):
    """Print coverage and test sizes for each family and number of rows."""
    table = []
    for family, rows in [(family, rows) for family in families for rows in sizes]:
        designs = ("smooth", "weak")
        bar = tqdm(seeds, f"{family} {rows}", leave=False, disable=None)
        runs = [inference(family, designs[seed % 2], rows, seed) for seed in bar]
        cover, tenths, null, plain = map(np.array, zip(*runs, strict=True))
        row = dict(zip(("Cover", "Cover, second"), cover.mean(axis=0), strict=False))
        row |= {"Tenth": tenths.mean(axis=0).min(), "s(null)": np.mean(null < 0.05)}
        row |= {"s(null) < .001": np.mean(null < 0.001), "d": np.mean(plain < 0.05)}
        table.append({"Family": family, "Rows": rows} | {k: 100 * own for k, own in row.items()})
    print_table("Coverage of 95 % intervals, and null tests at 0.05, in per cent", table, 3)


def large(rows):
    data, _ = simulate("cox", "smooth", 0, rows)
    seconds = {}
    for family, left in [("binomial", "event"), ("cox", "Surv(y, event)")] * 2:
        start = time.process_time()
        panne.fit(f"{left} ~ {FIRST}", data, family=family)
        seconds[family] = time.process_time() - start
    return {"Rows": rows, **seconds, "Ratio": seconds["cox"] / seconds["binomial"]}


def main() -> None:
    parts = ["accuracy", "inference", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--families", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument(
        "--rows", nargs="+", type=int, help="by default 5000, or 1000 for inference"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1], help="beside mgcv")
    parser.add_argument("--repeats", type=int, default=200, help="data sets for inference")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep mgcv's answers")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", panne.ExtrapolationWarning)
    if "accuracy" in arguments.parts:
        with tempfile.TemporaryDirectory() as name:
            folder = arguments.cache or Path(name)
            folder.mkdir(exist_ok=True)
            table = [
                accuracy(family, rows, arguments.seeds, folder)
                for rows in arguments.rows or [5000]
                for family in arguments.families
                if family != "negative_binomial"  # mgcv has no such family
            ]
        print_table("Error and CPU time beside mgcv", table, 3)
    if "inference" in arguments.parts:
        seeds = range(arguments.seeds[0], arguments.seeds[0] + arguments.repeats)
        report(arguments.families, arguments.rows or [1000], seeds)
    if "large" in arguments.parts:
        print_table("CPU seconds of a Cox and of a logistic fit", [large(10**6)], 3)


if __name__ == "__main__":
    main()
