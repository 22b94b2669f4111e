"""The sample of the matrix that the tests run."""

import random
from functools import cache

from tests.invariants.checks import CHECKS
from tests.invariants.matrix import (
    COSTLY_VALUES,
    Not,
    Pattern,
    complete_combination,
    list_axes,
    sample_all_pairs,
    select_diverse,
)
from tests.invariants.refusals import REFUSED_PATTERNS

SEED = 0
PAIRS = ("Field", "Pair", "Surface")
#: Fits that take seconds to minutes. Each pattern has three axes, so every pair is still covered.
SLOW_PATTERNS = [
    Pattern(
        family="binomial", dependence=("slope", "random_curve", "ar"), weights=Not("unweighted")
    ),
    Pattern(family=Not("gaussian"), library="dask", dependence=Not("independent")),
    Pattern(family=Not("gaussian"), library="dask", term=PAIRS),
    Pattern(family=Not("gaussian"), library="dask", search="auto"),
    Pattern(family=Not("gaussian", "gamma"), dependence="random_curve", term=PAIRS),
]
EXCLUDED_PATTERNS = REFUSED_PATTERNS + SLOW_PATTERNS
#: Of the checks with a sample size, only these get Dask frames, which take several times as long.
DASK_CHECKS = ("members", "representation", "slope", "plotted_terms", "loaded_file")


def is_affordable(name, combination):
    """Return whether a check with a sample size may get `combination`."""
    costly_values = set(COSTLY_VALUES).intersection(combination)
    return len(costly_values) <= 1 and ("dask" not in costly_values or name in DASK_CHECKS)


def draw_in_scope(scope, rng):
    """Return a further combination for a check whose scope has too few in the sample of pairs."""
    axes = {
        axis: [value for value in values if value in scope.values.get(axis, values)]
        for axis, values in list_axes().items()
    }
    return complete_combination(
        {}, axes, EXCLUDED_PATTERNS, lambda _, item: (item[1] in COSTLY_VALUES, rng.random())
    )


@cache
def plan_checks():
    """Return the names of the checks to run on each combination of the sample."""
    sample = sample_all_pairs(list_axes(), EXCLUDED_PATTERNS, SEED)
    plan = {combination: [] for combination in sample}
    for name, check in CHECKS.items():
        combinations = list(filter(check.scope.matches, sample))
        if check.sample_size:
            combinations = [other for other in combinations if is_affordable(name, other)]
            # Each check gets other combinations, so that together they reach more pairs.
            rng = random.Random(name)
            rng.shuffle(combinations)
            combinations = select_diverse(combinations, check.sample_size)
            missing_count = check.sample_size - len(combinations)
            combinations += [draw_in_scope(check.scope, rng) for _ in range(missing_count)]
        for combination in combinations:
            plan.setdefault(combination, []).append(name)
    return plan
