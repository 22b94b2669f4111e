"""Wall seconds of everything that users call, on small and large data."""

import argparse
import io
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from tqdm import tqdm

import panne
from benchmarks.tables import print_table

PLAIN = "s(x0) + s(x1) + s(x2) + s(x3) + s(x4) + s(x5)"
REST = "s(x2) + s(x3) + s(x4) + s(x5)"


def with_gaps(x):
    return np.where((1000 * x) % 1 < 0.1, np.nan, x)


# name: formula, arguments of fit, arguments of simulate
CASES = {
    "gaussian": (f"y ~ {PLAIN}", {}, {}),
    "correlated": (f"y ~ {PLAIN}", {}, {"correlation": 0.9}),
    "tied": (f"y ~ {PLAIN}", {}, {"transform": lambda x: np.round(20 * x)}),
    "skewed": (f"y ~ {PLAIN}", {}, {"transform": lambda x: np.exp(12 * x)}),
    "40 of 50 relevant": ("y ~ s(.)", {}, {"p": 50, "relevant": 40, "extras": False}),
    "s(factor)": (f"y ~ {PLAIN} + s(many)", {}, {"level_effects": True}),
    "ordinary factor": (f"y ~ {PLAIN} + many", {}, {"level_effects": True}),
    "by factor": (f"y ~ s(x0, by=few) + s(x1) + {REST}", {}, {}),
    "by number": (f"y ~ s(x0) + s(x1) + s(x0, by=x5) + {REST}", {}, {}),
    "cyclic": (f"y ~ s(x0, period=1) + s(x1) + {REST}", {}, {}),
    "shape": (f"y ~ s(x0) + s(x1, shape='increasing') + {REST}", {}, {}),
    "surface": (f"y ~ s(x0, x1) + {REST}", {}, {"interaction": True}),
    "te()": (f"y ~ te(x0, x1) + {REST}", {}, {"interaction": True}),
    "interactions=auto": (f"y ~ {PLAIN}", {"interactions": "auto"}, {"interaction": True}),
    "gaps": (f"y ~ {PLAIN}", {"missing": "keep"}, {"transform": with_gaps}),
    "random slopes": (f"y ~ {PLAIN} + (x5 | many)", {}, {"level_effects": True}),
    "random curves": (f"y ~ {PLAIN} + (s(x0) | many)", {}, {"level_effects": True}),
    "binomial, random": (
        f"event ~ {PLAIN} + (1 | many)",
        {"family": "binomial"},
        {"level_effects": True},
    ),
    "ar()": (f"y ~ {PLAIN} + ar(x5, by=few)", {}, {}),
    "cluster=": (f"y ~ {PLAIN}", {"cluster": "many"}, {"level_effects": True}),
    "weights": (f"y ~ {PLAIN}", {"weights": "w"}, {}),
    "criterion=cv": (f"y ~ {PLAIN}", {"criterion": "cv"}, {}),
    "binomial": (f"event ~ {PLAIN}", {"family": "binomial"}, {}),
    "poisson": (f"count ~ {PLAIN}", {"family": "poisson"}, {}),
    "negative binomial": (f"count ~ {PLAIN}", {"family": "negative_binomial"}, {}),
    "gamma": (f"amount ~ {PLAIN}", {"family": "gamma"}, {}),
    "tweedie": (f"count ~ {PLAIN}", {"family": "tweedie"}, {}),
    "quantile": (f"y ~ {PLAIN}", {"family": "quantile", "tau": 0.8}, {}),
    "three quantiles": (f"y ~ {PLAIN}", {"family": "quantile", "tau": [0.1, 0.5, 0.9]}, {}),
    "cox": (f"Surv(amount, event) ~ {PLAIN}", {"family": "cox"}, {}),
    "ordinal": (f"grade ~ {PLAIN}", {"family": "ordinal"}, {}),
    "multinomial": (f"grade ~ {PLAIN}", {"family": "multinomial"}, {}),
    "sigma": ([f"y ~ {PLAIN}", "sigma ~ s(x0) + s(x1)"], {}, {}),
    "shash": ([f"y ~ {PLAIN}", "sigma ~ s(x0) + s(x1)"], {"family": "shash"}, {}),
    "extra zeros": ([f"count ~ {PLAIN}", "zero ~ s(x0)"], {"family": "poisson"}, {}),
    "panne-classic": (f"y ~ {PLAIN}", {"method": "panne-classic"}, {}),
    "groupsam": ("event ~ s(x0, x1) + s(x2, x3) + s(x4, x5)", {"method": "groupsam"}, {}),
    "sam": (f"event ~ {PLAIN}", {"method": "sam"}, {}),
    "groupspam": ("event ~ s(x0, x1) + s(x2, x3) + s(x4, x5)", {"method": "groupspam"}, {}),
}


def simulate(
    n,
    p=6,
    relevant=4,
    correlation=0.0,
    transform=None,
    level_effects=False,
    interaction=False,
    extras=True,
):
    random = np.random.default_rng([n, p])
    shared, own = random.normal(size=n), random.normal(size=(p, n))
    x = ndtr(correlation**0.5 * shared + (1 - correlation) ** 0.5 * own)
    many = random.integers(min(n // 10, 2000), size=n)
    eta = sum(x[j] ** 2 * 2 if j % 2 else np.sin(2 * np.pi * x[j] + j) for j in range(relevant))
    eta = eta - eta.mean() + level_effects * random.normal(size=n)[many] / 2
    eta = eta + interaction * np.sin(5 * x[0]) * np.cos(4 * x[1])
    data = pd.DataFrame((transform(x) if transform else x).T).add_prefix("x")
    data["y"] = eta + random.normal(size=n)
    if not extras:
        return data
    return data.assign(
        many=pd.Categorical(many),
        grade=pd.qcut(data["y"], 4, labels=list("abcd")),
        few=random.choice(list("abcd"), n),
        w=random.uniform(0.5, 2, n),
        event=random.random(n) < expit(eta),
        count=random.poisson(np.exp(eta / 2) * random.gamma(4, 0.25, n)),
        amount=np.exp(eta / 2) * random.gamma(4, 0.25, n),
    )


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def measure(name, n, folder, fit_only=False):
    formula, arguments, design = CASES[name]
    data = simulate(n, **design)
    seconds, model = timed(panne.fit, formula, data, **arguments)
    calls = {
        "predict": lambda: model.predict(data),
        "intervals": lambda: model.predict(data, interval="confidence"),
        "summary": lambda: str(model.summary()),
        "plot": lambda: model.plot().savefig(io.BytesIO()),
        "report": lambda: model.report(folder / "report.html"),
        "save": lambda: model.save(folder / "model"),
        "load": lambda: panne.load(folder / "model"),
    }
    if "sam" in (method := arguments.get("method", "")) or "spam" in method:
        del calls["intervals"]
    times = {} if fit_only else {key: timed(call)[0] for key, call in calls.items()}
    return {"Case": name, "fit": seconds, **times}


def estimators(n):
    from panne.sklearn import GroupSAMClassifier, PanneClassifier, PanneRegressor

    data = simulate(n)
    x = data.filter(like="x").to_numpy()
    for kind in (PanneRegressor, PanneClassifier, GroupSAMClassifier):
        seconds, estimator = timed(kind().fit, x, data.y if kind is PanneRegressor else data.event)
        yield {"Case": kind.__name__, "fit": seconds, "predict": timed(estimator.predict, x)[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 100_000])
    parser.add_argument("--fit-only", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", panne.DataWarning)
    with tempfile.TemporaryDirectory() as name:
        measure("poisson", 200, Path(name))  # loads what is imported on first use
        for n in arguments.rows:
            cases = tqdm(arguments.cases, f"{n} rows", leave=False, disable=None)
            rows = [measure(case, n, Path(name), arguments.fit_only) for case in cases]
            rows += estimators(n) if arguments.cases == list(CASES) else []
            print_table(f"Seconds with {n:,} rows", rows, 2)


if __name__ == "__main__":
    main()
