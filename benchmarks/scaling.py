"""How a fit's cost grows with levels, kept curves and cores, and its passes over a Dask frame."""

import argparse
import multiprocessing
import os
import resource
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd

import panne
from benchmarks import peers, speed
from benchmarks.tables import print_table

FACTOR, BY = "y ~ s(x) + s(f)", "y ~ s(x, by=f)"
ROWS_A_LEVEL = {FACTOR: 10, BY: 200}
PARTITIONS = 4

# Global, because Dask may copy whatever a task carries with it.
_reads: Counter[int] = Counter()


def isolated[T](function: Callable[..., T], *arguments: object, cores: int = 1) -> T:
    """Call a function in a new process, which has its own peak memory and so many cores."""
    os.environ["BENCHMARK_THREADS"] = str(cores)
    context = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(1, context, _confine, (cores,)) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        del os.environ["BENCHMARK_THREADS"]


def _confine(cores: int) -> None:
    # The environment binds only the libraries that read it; this binds every thread.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def grouped(formula: str, levels: int, seed: int) -> pd.DataFrame:
    """Give every level an intercept and, for `by=`, a sine wave of its own phase."""
    random = np.random.default_rng([seed, levels])
    codes = random.permutation(np.repeat(np.arange(levels), ROWS_A_LEVEL[formula]))
    x = random.uniform(size=len(codes))
    phase = random.uniform(size=levels)[codes] if formula == BY else 0
    truth = 2 * np.sin(2 * np.pi * (x + phase)) + random.normal(size=levels)[codes]
    f = pd.Categorical.from_codes(codes, [f"level{i}" for i in range(levels)])
    return pd.DataFrame({"x": x, "f": f, "y": random.normal(truth)})


def fit_and_summarise(formula: str, levels: int, repeats: int, seed: int) -> dict[str, object]:
    panne.fit(formula, grouped(formula, 5, seed)).summary().as_text()
    seconds = []
    for i in range(repeats):
        data = grouped(formula, levels, seed + i)
        start = time.process_time()
        model = panne.fit(formula, data)
        middle = time.process_time()
        model.summary().as_text()
        seconds.append((middle - start, time.process_time() - middle))
    fit, summary = np.median(seconds, axis=0)
    return {
        "Rows": f"{len(data):,}",
        "Fit, s": fit,
        "Summary, s": summary,
        "Both, s": fit + summary,
        "Peak MB": _peak_megabytes(),
    }


def by_levels(formula: str, counts: Sequence[int], repeats: int, seed: int) -> list[dict]:
    rows = []
    for levels in counts:
        try:
            figures = isolated(fit_and_summarise, formula, levels, repeats, seed)
        except panne.errors.PanneError as error:
            figures = {"Refused": str(error)}
        rows.append({"Levels": f"{levels:,}", **figures})
    for before, row in pairwise(rows):
        row["Over the row above"] = row.get("Both, s", np.nan) / before.get("Both, s", np.nan)
    return rows


def waves(rows: int, curves: int, seed: int) -> tuple[peers.Task, np.ndarray]:
    """Return a task in which every column has a clear, curved effect, and its true mean."""
    random = np.random.default_rng([seed, curves])
    x = random.uniform(size=(rows, curves))
    cycles, phases = random.uniform(0.5, 2, curves), random.uniform(size=curves)
    truth = np.sin(2 * np.pi * (cycles * x + phases)).sum(axis=1)
    data = pd.DataFrame(x).add_prefix("x").assign(y=random.normal(truth))
    return peers.Task(data, data, k=0), truth


def own_curves(rows: int, curves: int, seed: int) -> dict[str, object]:
    panne.fit("y ~ s(.)", waves(1000, 4, seed)[0].train)
    task, truth = waves(rows, curves, seed)
    start = time.process_time()
    model = panne.fit("y ~ s(.)", task.train)
    return {
        "Seconds": time.process_time() - start,
        "Peak MB": _peak_megabytes(),
        "Kept": len(model.selected),
        "MSE": np.mean((model.fittedvalues - truth) ** 2),
    }


def many_curves(arguments: argparse.Namespace) -> list[dict]:
    size = (arguments.curve_rows, arguments.curves, arguments.seed)
    own = {"Method": "panne", **isolated(own_curves, *size)}
    rows = [own]
    (warm_up, _), (task, truth) = waves(1000, 4, arguments.seed), waves(*size)
    for method in arguments.peers:
        row = {"Method": method, "Seconds": "not run"}
        if outcomes := peers.run(method, [warm_up, task], arguments.adelie):
            row["Seconds"] = outcomes[1].fit_seconds
            row["MSE"] = np.mean((outcomes[1].prediction - truth) ** 2)
            row["Time / panne's"] = row["Seconds"] / own["Seconds"]
        rows.append(row)
    return rows


def elapsed(rows: int, seed: int) -> dict[str, float]:
    """Time the second of two fits, since code for large data may load only on large data."""
    data = panne.datasets.example2(rows, 10, seed).data
    panne.fit("y ~ s(.)", data)
    start, cpu = time.perf_counter(), time.process_time()
    panne.fit("y ~ s(.)", data)
    return {"Elapsed, s": time.perf_counter() - start, "CPU, s": time.process_time() - cpu}


def by_cores(rows: int, seed: int) -> list[dict]:
    one, two = ({"Cores": n, **isolated(elapsed, rows, seed, cores=n)} for n in (1, 2))
    return [one, two | {"Speed-up": one["Elapsed, s"] / two["Elapsed, s"]}]


def _partition(index: int, data: pd.DataFrame) -> pd.DataFrame:
    _reads[index] += 1
    return data.iloc[index * len(data) // PARTITIONS : (index + 1) * len(data) // PARTITIONS]


def passes(family: str, rows: int, seed: int) -> dict[str, object]:
    """Count how often a fit computes the partition that it computes most."""
    import dask.dataframe as dd

    data = speed.simulate(speed.Case(rows, 10, family), seed)[0].train
    frame = dd.from_map(_partition, range(PARTITIONS), data=data, meta=data[:0])
    _reads.clear()
    model = panne.fit("y ~ s(.)", frame, family=family)
    return {"Family": family, "Passes": max(_reads.values()), "Kept": ", ".join(model.selected)}


def main() -> None:
    parts = ["factor", "by", "curves", "cores", "passes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--factor-levels", nargs="+", type=int, default=[400, 4000])
    parser.add_argument("--by-levels", nargs="+", type=int, default=[10, 100])
    parser.add_argument("--repeats", type=int, default=3, help="data sets for a number of levels")
    parser.add_argument("--curves", type=int, default=100)
    parser.add_argument("--curve-rows", type=int, default=10_000)
    parser.add_argument("--core-rows", type=int, default=10**7)
    parser.add_argument("--dask-rows", type=int, default=400_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first data set")
    peers.add_arguments(parser, ["bam"])
    arguments = parser.parse_args()
    seed, repeats = arguments.seed, arguments.repeats
    if "factor" in arguments.parts:
        print_table(f"`{FACTOR}`", by_levels(FACTOR, arguments.factor_levels, repeats, seed), 3)
    if "by" in arguments.parts:
        print_table(f"`{BY}`", by_levels(BY, arguments.by_levels, repeats, seed), 3)
    if "curves" in arguments.parts:
        title = f"{arguments.curves} curves on {arguments.curve_rows:,} rows"
        print_table(title, many_curves(arguments), 3)
    if "cores" in arguments.parts:
        title = f"Example 2 on {arguments.core_rows:,} rows"
        print_table(title, by_cores(arguments.core_rows, seed), 3)
    if "passes" in arguments.parts:
        rows = [passes(family, arguments.dask_rows, seed) for family in ("gaussian", "binomial")]
        print_table(f"Passes over a Dask frame of {arguments.dask_rows:,} rows", rows)


if __name__ == "__main__":
    main()
