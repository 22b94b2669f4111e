"""Calibration on real predictors: simulated responses on the columns of public tables."""

import argparse
import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit
from tqdm import tqdm

import panne
from benchmarks.public_tables import list_table_names, load_predictors
from benchmarks.tables import print_table

MAX_ROWS = 2000
MIN_ROWS = 80
MIN_DISTINCT_VALUES = 10  # of a variable in s()
FAMILY_PROBABILITIES = {"gaussian": 0.6, "binomial": 0.2, "poisson": 0.2}
_SHAPES = (
    lambda u: u,
    lambda u: (u - 0.4) ** 2,
    lambda u: np.sin(2 * np.pi * u),
    lambda u: np.exp(3 * u),
    lambda u: expit(12 * (u - 0.5)),
)


@dataclass(frozen=True)
class Simulation:
    """A data set with its true parametric coefficients and linear predictor."""

    formula: str
    family: str
    data: pd.DataFrame
    coefficients: pd.Series
    linear_predictor: np.ndarray


def standardize(values):
    return (values - values.mean()) / values.std()


def simulate_curve(x: pd.Series, rng: np.random.Generator) -> pd.Series:
    """Return a standardized smooth function of `x` that levels off in long tails."""
    low, high = x.quantile([0.05, 0.95])
    u = expit(4 * (x - (low + high) / 2) / (high - low or x.std()))
    return standardize(_SHAPES[rng.integers(len(_SHAPES))]((u - u.min()) / np.ptp(u)))


def simulate_response(table: pd.DataFrame, rng: np.random.Generator) -> Simulation | None:
    """Assign random roles to the columns of `table`; return None if they are too few or aliased.

    The column named `null` has no effect. One or two columns have linear effects, up to two have
    curves, and up to one is a factor.
    """
    table = table.dropna()
    table = table.iloc[rng.permutation(len(table))[:MAX_ROWS], rng.permutation(table.shape[1])]
    distinct_counts = table.select_dtypes("number").nunique()
    continuous = list(distinct_counts.index[distinct_counts >= MIN_DISTINCT_VALUES])
    numeric = [
        name for name in distinct_counts.index[distinct_counts > 1] if name not in continuous[:1]
    ]
    if len(table) < MIN_ROWS or not continuous or not numeric:
        return None
    linear = numeric[: rng.integers(1, 3)]
    smooth = [name for name in continuous[1:] if name not in linear][: rng.integers(1, 3)]
    factors = [name for name in table.select_dtypes("category") if table[name].nunique() > 1][:1]

    family = str(rng.choice(list(FAMILY_PROBABILITIES), p=list(FAMILY_PROBABILITIES.values())))
    effect_size = 0.3 if family == "poisson" else 0.6
    data = table[[continuous[0], *smooth]].rename(columns={continuous[0]: "null"})
    coefficients, eta = {}, np.zeros(len(table))
    for name in linear:
        # Clipping keeps the mean of a far outlier finite on the response scale.
        data[name] = standardize(table[name]).clip(-6, 6)
        coefficients[name] = effect_size * rng.uniform(-1, 1)
        eta += coefficients[name] * data[name].to_numpy()
    for name in factors:
        data[name] = table[name].cat.remove_unused_categories().cat.codes.astype("category")
        effects = np.append(0.0, effect_size / 2 * rng.normal(size=data[name].nunique() - 1))
        coefficients |= {f"{name}[T.{k}]": effect for k, effect in enumerate(effects) if k}
        eta += effects[data[name].to_numpy()]
    for name in smooth:
        curve = simulate_curve(table[name], rng).clip(-6, 6).to_numpy()
        eta += effect_size * rng.uniform(-1, 1) * curve
    # The true coefficients are defined only if no column is a linear function of the others.
    columns = pd.get_dummies(data, drop_first=True, dtype=float)
    if np.linalg.eigvalsh(columns.corr()).min() < 1e-4:
        return None
    if family == "gaussian":
        data["y"] = rng.normal(eta)
    elif family == "binomial":
        data["y"] = rng.binomial(1, expit(eta))
    else:
        eta += 1.0
        data["y"] = rng.poisson(np.exp(eta))
    terms = [*linear, *factors, *(f"s({name})" for name in [*smooth, "null"])]
    return Simulation("y ~ " + " + ".join(terms), family, data, pd.Series(coefficients), eta)


def score_fit(simulation: Simulation) -> dict[str, float]:
    """Fit the true formula; return the null term's test and the coefficients' coverage."""
    with warnings.catch_warnings(action="ignore"):
        model = panne.fit(simulation.formula, simulation.data, family=simulation.family)
        limits = model.conf_int().loc[simulation.coefficients.index].dropna()
        p_value = model.summary().terms.p_value["s(null)"]
        error = model.predict(simulation.data, type="link") - simulation.linear_predictor
    is_covered = simulation.coefficients[limits.index].between(limits.iloc[:, 0], limits.iloc[:, 1])
    z_scores = ((model.params - simulation.coefficients) / model.bse)[limits.index]
    is_level = limits.index.str.contains("[T.", regex=False)
    return {
        "p_value": p_value,
        "is_selected": float("s(null)" in model.selected),
        "slope_coverage": is_covered[~is_level].mean(),
        "level_coverage": is_covered[is_level].mean(),
        "max_z": z_scores[~is_level].abs().max(),
        "squared_error": float(np.mean(error**2)),
    }


def iterate_simulations(table_count: int, repeat_count: int, seed: int):
    """Yield each usable table's name, a repeat index and a `Simulation`."""
    for name in list_table_names():
        table, checksum = load_predictors(name), zlib.crc32(name.encode())
        is_usable = False
        for repeat in range(repeat_count):
            rng = np.random.default_rng([seed, checksum, repeat])
            if simulation := simulate_response(table, rng):
                is_usable = True
                yield name, repeat, simulation
        if not (table_count := table_count - is_usable):
            return


def summarize_scores(label: str, scores: pd.DataFrame) -> dict[str, object]:
    p_values = scores.p_value.dropna()
    return {
        "Family": label,
        "Fits": len(scores),
        "No test": int(scores.p_value.isna().sum()),
        "p < 0.05, %": 100 * (p_values < 0.05).mean(),
        "p < 0.001, %": 100 * (p_values < 0.001).mean(),
        "Null term kept, %": 100 * scores.is_selected.mean(),
        "Slopes covered, %": 100 * scores.slope_coverage.mean(),
        "Levels covered, %": 100 * scores.level_coverage.mean(),
        "MSE, geometric mean": float(np.exp(np.log(scores.squared_error).mean())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=150)
    parser.add_argument("--repeats", type=int, default=5, help="responses for each table")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", metavar="CSV", help="write each fit's scores")
    arguments = parser.parse_args()
    simulations = iterate_simulations(arguments.tables, arguments.repeats, arguments.seed)
    scores = pd.DataFrame(
        {"table": name, "repeat": repeat, "family": simulation.family} | score_fit(simulation)
        for name, repeat, simulation in tqdm(simulations, leave=False, disable=None)
    )
    if arguments.output:
        scores.to_csv(arguments.output, index=False)
    groups = [*scores.groupby("family"), ("all", scores)]
    print_table(
        f"Plasmode simulation on {scores.table.nunique()} tables",
        [summarize_scores(*group) for group in groups],
        digits=3,
    )


if __name__ == "__main__":
    main()
