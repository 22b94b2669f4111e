"""Run the invariant checks on a large random sample of the matrix of features.

Odd indices use the predictors of a public table, and even ones simulated predictors. Each failure
is printed with its index; rerun it alone with ``--first INDEX --count 1 --traceback``.
"""

import argparse
import collections
import signal
import tempfile
import time
import traceback
import warnings
from functools import cache
from pathlib import Path

import dask
import numpy as np
import pandas as pd

import panne
from benchmarks.public_tables import list_table_names, load_predictors
from tests.invariants.case import Case
from tests.invariants.checks import CHECKS
from tests.invariants.known_failures import find_known_failure
from tests.invariants.matrix import complete_combination, list_axes
from tests.invariants.refusals import REFUSED_PATTERNS
from tests.invariants.simulation import simulate_predictors

ROW_COUNTS = (48, 96, 144)
#: Relative frequencies other than 1. The other engines have few features, and Dask fits are costly.
FREQUENCIES = {"panne": 8.0, "independent": 3.0, "dask": 0.1}
#: The probability of each further check of invariant 1, beside "members", unless it is named.
COSTLY_CHECK_RATE = 0.2

get_table_names = cache(list_table_names)


class CpuTimeoutError(BaseException):
    """Not an `Exception`, so that no check reports it as one of panne's."""


def raise_timeout(*_):
    raise CpuTimeoutError


def draw_combination(rng):
    """Draw the axes in turn, each from the values that are not refused."""

    def rank_value(assigned, item):
        return rng.exponential() / FREQUENCIES.get(item[1], 1.0)

    return complete_combination({}, list_axes(), REFUSED_PATTERNS, rank_value)


def replace_with_real_columns(predictors, table, rng):
    """Replace as many simulated columns as `table` has real ones of their type."""
    table = table.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
    numbers = dict(zip("xvz", table.select_dtypes(float), strict=False))
    factors = dict(zip("hfog", table.select_dtypes("category"), strict=False))
    table = table[[*numbers.values(), *factors.values()]].dropna()
    if len(table) < len(predictors):
        return predictors
    table = table.head(len(predictors)).set_axis(predictors.index)
    columns = {name: table[source] for name, source in numbers.items()}
    for name, source in factors.items():
        # The checks refer to levels by name, so the real levels are merged into those.
        dtype = predictors[name].dtype
        codes = table[source].cat.codes % len(dtype.categories)
        columns[name] = pd.Categorical.from_codes(codes, dtype=dtype)
    return predictors.assign(**columns)


def build_case(index, seed, directory):
    """Return the case at `index`, and the name of its public table or None."""
    rng = np.random.default_rng([seed, index])
    combination, name = draw_combination(rng), None
    predictors = simulate_predictors(rng)
    if index % 2:
        name = str(rng.choice(get_table_names()))
        predictors = predictors.head(rng.choice(ROW_COUNTS))
        predictors = replace_with_real_columns(predictors, load_predictors(name), rng)
    else:
        predictors = predictors.head(ROW_COUNTS[-1])
    return Case(combination, directory, int(rng.integers(2**31)), predictors), name


def run_checks(case, requested, is_real):
    """Yield the name of the fit and of each check, with its outcome and its exception or None."""
    try:
        _ = case.fit
    except Exception as error:
        # Real columns may be constant or collinear, which is a reason to refuse them.
        is_refused = is_real and isinstance(error, panne.PanneError)
        yield "fit", "refused data" if is_refused else "FAILED", error
        return
    yield "fit", "passed", None
    rng = case.create_rng("costly checks")
    for name, check in CHECKS.items():
        is_skipped = check.invariant == 1 and name != "members" and rng.random() > COSTLY_CHECK_RATE
        is_selected = name in requested or (
            bool(requested & {"all", str(check.invariant)}) and not is_skipped
        )
        if not (is_selected and check.scope.matches(case.combination)):
            continue
        try:
            check.function(case)
        except Exception as error:
            is_known = find_known_failure(name, case.combination) and type(error) is AssertionError
            yield name, "known failure" if is_known else "FAILED", error
        else:
            yield name, "passed", None


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help="the number of combinations")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the first index")
    parser.add_argument(
        "--checks",
        nargs="+",
        default=["1"],
        choices=["all", *dict.fromkeys(str(check.invariant) for check in CHECKS.values()), *CHECKS],
        metavar="CHECK",
        help="numbers of invariants, names of checks, or all; the default is 1",
    )
    parser.add_argument("--timeout", type=float, default=10, help="CPU seconds per combination")
    parser.add_argument("--traceback", action="store_true", help="print each failure's traceback")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore", panne.PanneWarning)
    dask.config.set(scheduler="synchronous")
    signal.signal(signal.SIGPROF, raise_timeout)
    counts, start_time = collections.Counter(), time.process_time()
    for index in range(arguments.first, arguments.first + arguments.count):
        with tempfile.TemporaryDirectory() as directory:
            case, table_name = build_case(index, arguments.seed, Path(directory))
            heading = f"{index} {case.combination} on {table_name or 'simulated predictors'}"
            signal.setitimer(signal.ITIMER_PROF, arguments.timeout)
            try:
                for name, outcome, error in run_checks(
                    case, set(arguments.checks), bool(table_name)
                ):
                    counts[name, outcome] += 1
                    if outcome == "FAILED":
                        print(f"{heading}: {name}: {error!r}", flush=True)
                        if arguments.traceback:
                            traceback.print_exception(error)
            except CpuTimeoutError:
                counts["any", "timeout"] += 1
                print(f"{heading}: timeout", flush=True)
            signal.setitimer(signal.ITIMER_PROF, 0)
    print(pd.Series(counts).unstack(fill_value=0).to_string())
    print(f"{(time.process_time() - start_time) / arguments.count:.2f} CPU seconds per combination")
    return any(outcome == "FAILED" for _, outcome in counts)


if __name__ == "__main__":
    raise SystemExit(main())
