"""Mean squared error on smooth and rough test functions, against bases of size 30."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import cos, exp, pi, sin
from scipy.special import ndtr
from tqdm import tqdm

from benchmarks import peers
from benchmarks.tables import geometric_mean, print_table

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Case:
    """Functions on [0, 1]. Each is scaled to its standard deviation `signal`; the noise has 1."""

    group: str
    functions: tuple[Function, ...]
    signal: float | tuple[float, ...] = 1.5
    correlation: float = 0.0
    heavy_tails: bool = False
    skewed: bool = False
    noise_variables: int = 3


def _peak(center: float, width: float) -> Function:
    return lambda t: exp(-0.5 * ((t - center) / width) ** 2)


WAVES = (lambda t: sin(2 * pi * t + 0.7), lambda t: cos(5 * t), lambda t: t * sin(9 * t))
GROWTH = (lambda t: exp(3 * t), lambda t: np.log(t + 0.08), lambda t: np.tanh(7 * (t - 0.4)))
POLYNOMIALS = (lambda t: t, lambda t: (t - 0.35) ** 2, lambda t: t * (t - 0.55) * (t - 0.9))
HILLS = (
    _peak(0.6, 0.15),
    lambda t: _peak(0.25, 0.09)(t) + 0.7 * _peak(0.7, 0.13)(t),
    lambda t: t * exp(-5 * t),
)
JUMPS = (lambda t: 1.0 * (t > 0.37), lambda t: np.floor(3.4 * t) % 2, lambda t: t - (t > 0.62))
SPIKES = (
    lambda t: _peak(0.44, 0.01)(t) + 0.3 * t,
    lambda t: exp(-60 * abs(t - 0.18)) - exp(-40 * abs(t - 0.73)),
)
CHIRPS = (
    lambda t: sin(60 * t**3),
    lambda t: np.sqrt(t) * sin(3.2 / (t + 0.08)),
)
CORNERS = (
    lambda t: abs(t - 0.58) ** 0.4,
    lambda t: sin(50 * t) * (t > 0.69),
    lambda t: np.maximum(t - 0.8, 0),
)
# Gu and Wahba's functions. Their cases keep the proportions of mgcv's gamSim(1, scale=2 or 4).
GU_WAHBA = (
    lambda t: sin(pi * t),
    lambda t: exp(2 * t),
    lambda t: 0.2 * t**11 * (10 * (1 - t)) ** 6 + 10 * (10 * t) ** 3 * (1 - t) ** 10,
)
SIGMOIDS = (lambda t: np.tanh(5 * (t - 0.55)), lambda t: t / (t + 0.15))
GENTLE = (lambda t: t, np.sqrt, lambda t: (t - 0.6) ** 2, lambda t: cos(1.5 * pi * t))
# A case's place here is part of its seed, so add new ones at the end.
CASES = {
    "waves": Case("smooth", WAVES),
    "growth": Case("smooth", GROWTH),
    "polynomials": Case("smooth", POLYNOMIALS),
    "hills": Case("smooth", HILLS),
    "weak": Case("smooth", (WAVES[0], GROWTH[0], HILLS[0]), signal=0.35),
    "jumps": Case("rough", JUMPS),
    "spikes": Case("rough", SPIKES),
    "chirps": Case("rough", CHIRPS),
    "corners": Case("rough", CORNERS),
    "ripple": Case("ripple", (lambda t: 30 * t + sin(36 * pi * t), WAVES[1]), signal=8),
    "correlated-smooth": Case("hard designs", HILLS, correlation=0.8),
    "correlated-rough": Case("hard designs", JUMPS, correlation=0.8),
    "heavy-tails-smooth": Case("hard designs", WAVES, heavy_tails=True),
    "heavy-tails-rough": Case("hard designs", SPIKES, heavy_tails=True),
    "skewed": Case("hard designs", GROWTH, skewed=True),
    "gu-wahba-sd2": Case("smooth, noisy", GU_WAHBA, (0.31, 0.89, 1.38), noise_variables=1),
    "gu-wahba-sd4": Case("smooth, noisy", GU_WAHBA, (0.15, 0.45, 0.69), noise_variables=1),
    "bump": Case("smooth, noisy", (_peak(0.45, 0.12),), signal=0.5, noise_variables=0),
    "sigmoids": Case("smooth, noisy", SIGMOIDS, signal=0.5, noise_variables=1),
    "sine": Case("smooth, noisy", (lambda t: sin(3 * pi * t),), signal=0.4, noise_variables=0),
    "gentle": Case("smooth, noisy", GENTLE, signal=0.3, noise_variables=0),
}


def simulate(case: Case, n: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a data set and its true mean."""
    random = np.random.default_rng([seed, n, list(CASES.values()).index(case)])
    own = random.normal(size=(len(case.functions) + case.noise_variables, n))
    x = ndtr(case.correlation**0.5 * random.normal(size=n) + (1 - case.correlation) ** 0.5 * own)
    if case.skewed:
        x = x**4
    grid = np.linspace(0, 1, 10_001)
    signals = np.broadcast_to(case.signal, len(case.functions))
    truth = sum(signals[j] * f(x[j]) / f(grid).std() for j, f in enumerate(case.functions))
    noise = random.standard_t(3, n) / 3**0.5 if case.heavy_tails else random.normal(size=n)
    return pd.DataFrame(x.T).add_prefix("x").assign(y=truth + noise), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 2000])
    parser.add_argument("--repeats", type=int, default=20, help="data sets for each case and size")
    parser.add_argument("--seed", type=int, default=0, help="of the first data set")
    peers.add_arguments(parser, ["bam"])
    arguments = parser.parse_args()
    cells = [(name, n) for name in arguments.cases for n in arguments.rows]
    seeds = range(arguments.seed, arguments.seed + arguments.repeats)
    samples = [simulate(CASES[name], n, seed) for name, n in cells for seed in seeds]
    tasks = [peers.Task(data, data) for data, _ in samples]
    rows = [{"Case": name, "Group": CASES[name].group, "N": n} for name, n in cells]
    for method in ["panne", *arguments.peers]:
        outcomes = peers.run(
            method, tqdm(tasks, method, leave=False, disable=None), arguments.adelie
        )
        if outcomes is None:
            rows = [row | {method: "not run"} for row in rows]
            continue
        pairs = zip(outcomes, samples, strict=True)
        errors = [np.mean((outcome.prediction - truth) ** 2) for outcome, (_, truth) in pairs]
        for row, error in zip(rows, np.reshape(errors, (len(cells), -1)).mean(axis=1), strict=True):
            row[method] = error
            if method != "panne":
                row[f"panne / {method}"] = row["panne"] / error
    print_table(f"In-sample MSE, mean of {arguments.repeats} data sets", rows, 3)
    if ratios := [key for key in rows[0] if "/" in key]:
        groups = pd.DataFrame(rows).groupby("Group", sort=False)[ratios].agg(geometric_mean)
        print_table("Geometric mean of the ratios", groups.reset_index().to_dict("records"), 3)


if __name__ == "__main__":
    main()
