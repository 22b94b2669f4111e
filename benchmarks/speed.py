"""CPU seconds on the paper's Example 2, with the error of each fit, and panne's scaling."""

import argparse
import tracemalloc
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit
from tqdm import tqdm

import panne
from benchmarks import peers
from benchmarks.tables import number, print_table


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int
    family: str = "gaussian"
    engine: str = "panne"
    predicted: int = 0  # if given, the time is that of predicting so many new rows


CASES = {
    "400x10": Case(400, 10),
    "1e4x10": Case(10**4, 10),
    "1e5x10": Case(10**5, 10),
    "1e6x10": Case(10**6, 10),
    "1e5x50": Case(10**5, 50),
    "500x1000": Case(500, 1000),
    "logistic": Case(10**5, 10, "binomial"),
    "poisson": Case(10**5, 10, "poisson"),
    "predict": Case(10**4, 10, predicted=10**6),
    "classic": Case(800, 10, engine="panne-classic"),
}
SCALING = {
    "rows": (Case(10**6, 10), Case(10**7, 10)),
    "terms": (Case(500, 1000), Case(500, 10**4)),
}
# The most cells (rows × columns) and columns that a peer is given, to keep a run short.
LIMITS = {
    "bam": (10**7, 50),
    "adelie": (10**7, 1000),
    "earth": (10**6, 1000),
    "gamrs": (10**6, 10),
    "ebm": (10**5, 10),
    "pygam": (10**5, 10),
    "boosting": (10**7, 1000),
}
_SCORED_ROWS = 10**5
_LINKS = {"gaussian": lambda mean: mean, "binomial": logit, "poisson": np.log}


def simulate(case: Case, seed: int) -> tuple[peers.Task, np.ndarray]:
    """Return a task, and the truth in its test rows on the scale of the link."""
    sample = panne.datasets.example2(case.rows, case.columns, seed)
    data, truth = sample.data, sample.truth.to_numpy()
    random = np.random.default_rng([seed, 1])
    if case.family == "binomial":
        truth = (truth - truth.mean()) / 2
        data = data.assign(y=random.binomial(1, expit(truth)))
    if case.family == "poisson":
        truth = truth / 4
        data = data.assign(y=random.poisson(np.exp(truth)))
    if case.predicted:
        new = panne.datasets.example2(case.predicted, case.columns, seed + 1000)
        return peers.Task(data, new.data), new.truth.to_numpy()
    return peers.Task(data, data[:_SCORED_ROWS], case.family), truth[:_SCORED_ROWS]


def measure(method: str, case: Case, arguments: argparse.Namespace) -> tuple[float, float] | None:
    """Return the median time and the mean MSE, after a small fit that loads the method's code."""
    repeats = arguments.repeats if case.rows * case.columns <= 10**6 else arguments.large_repeats
    samples = [simulate(case, arguments.seed + i) for i in range(repeats)]
    warm_up, _ = simulate(Case(1000, 4, case.family), 0)
    outcomes = peers.run(method, [warm_up, *(task for task, _ in samples)], arguments.adelie)
    if outcomes is None:
        return None
    seconds, errors = [], []
    for outcome, (_, truth) in zip(outcomes[1:], samples, strict=True):
        seconds.append(outcome.predict_seconds if case.predicted else outcome.fit_seconds)
        errors.append(np.mean((_LINKS[case.family](outcome.prediction) - truth) ** 2))
    return float(np.median(seconds)), float(np.mean(errors))


def compare(name: str, arguments: argparse.Namespace) -> dict[str, object]:
    case = CASES[name]
    row, times = {"Case": name}, {}
    for method in ["panne", *arguments.peers]:
        cells, columns = LIMITS.get(method, (10**5, 10))
        if method != "panne" and (case.rows * case.columns > cells or case.columns > columns):
            row[method] = "skipped"
        elif result := measure(case.engine if method == "panne" else method, case, arguments):
            times[method] = result[0]
            row[method] = f"{number(result[0], 3)} ({number(result[1], 3)})"
        else:
            row[method] = "not run"
    own = times.pop("panne")
    row["bam / panne"] = times.pop("bam", np.nan) / own
    row["Fastest other / panne"] = min(times.values(), default=np.nan) / own
    return row


def footprint(case: Case, arguments: argparse.Namespace) -> dict[str, object]:
    """Time panne, then trace the memory that a second fit allocates."""
    seconds, error = measure("panne", case, arguments)
    data = simulate(case, arguments.seed)[0].train
    tracemalloc.start()
    panne.fit("y ~ s(.)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "N × p": f"{case.rows:,} × {case.columns:,}",
        "Seconds": seconds,
        "MSE": error,
        "Extra MB": peak / 1e6,
        "Extra / frame": peak / data.memory_usage().sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=list(CASES), default=list(CASES))
    parser.add_argument("--scaling", nargs="*", choices=list(SCALING), default=list(SCALING))
    parser.add_argument("--repeats", type=int, default=5, help="data sets for each case")
    parser.add_argument("--large-repeats", type=int, default=1, help="the same above 10⁶ cells")
    parser.add_argument("--seed", type=int, default=0, help="of the first data set")
    # Boosting is no additive model, so it runs only when it is asked for.
    peers.add_arguments(parser, [name for name in peers.PEERS if name != "boosting"])
    arguments = parser.parse_args()
    if arguments.cases:
        names = tqdm(arguments.cases, "Cases", leave=False, disable=None)
        print_table("CPU seconds (MSE)", [compare(name, arguments) for name in names], 3)
    for name in tqdm(arguments.scaling, "Scaling", leave=False, disable=None):
        small, large = (footprint(case, arguments) for case in SCALING[name])
        ratio = {key: large[key] / small[key] for key in ("Seconds", "Extra MB")}
        print_table(f"Ten times the {name}", [small, large, {"N × p": "Ratio", **ratio}], 3)


if __name__ == "__main__":
    main()
