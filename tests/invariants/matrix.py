"""The axes of the matrix, patterns over them, and samples of their combinations."""

import itertools
import random
from typing import NamedTuple

from panne.engines.default import terms
from tests.invariants.frames import LIBRARIES
from tests.invariants.responses import get_response_model, list_response_models

PERIOD, DF = 5, 4
#: The term in x that stands beside the kind of term.
CURVES = {
    "plain": "s(x)",
    "absent": None,
    "period": f"s(x, period={PERIOD})",
    "shape": 's(x, shape="increasing")',
    "df": f"s(x, df={DF})",
    "by_factor": "s(x, by=f)",
    "by_number": "s(x, by=v)",
}
DEPENDENCE_TERMS = {
    "independent": None,
    "intercept": "(1 | g)",
    "slope": "(t | g)",
    "nested": "(1 | g/f)",
    "random_curve": "(s(t) | g)",
    "ar": "ar(t, by=g)",
    "cluster": None,
}
CLASSIFIERS = ("groupsam", "sam", "groupspam")
#: These multiply the cost of a fit, so the sample of pairs takes them only for a new pair.
COSTLY_VALUES = ("dask", "auto", "Field", "random_curve", "ar", "nested", "slope")


class Combination(NamedTuple):
    """One value of each axis. The defaults are the simplest model."""

    family: str = "gaussian"
    engine: str = "panne"
    term: str = "Curve"
    curve: str = "plain"
    search: str = "additive"
    dependence: str = "independent"
    weights: str = "unweighted"
    missing: str = "complete"
    library: str = "pandas"

    def __str__(self):
        return ",".join(self)


def list_term_kinds():
    """Return the classes that the registry of kinds of term imports."""
    classes = [value for value in vars(terms).values() if isinstance(value, type)]
    return [kind for kind in classes if issubclass(kind, terms.Block) and kind is not terms.Block]


def list_example_terms():
    """Return a formula term for each value of the term axis."""
    # vars(), because an inherited example would be a term of the parent's kind.
    examples = {kind.__name__: vars(kind)["example_term"] for kind in list_term_kinds()}
    examples |= {"parametric": "v"}
    return {name: example for name, example in examples.items() if example}


def list_axes():
    """Return the values of each axis, with the families and terms that are registered now."""
    return {
        "family": tuple(list_response_models()),
        "engine": ("panne", "panne-classic", *CLASSIFIERS),
        "term": tuple(list_example_terms()),
        "curve": tuple(CURVES),
        "search": ("additive", "auto"),
        "dependence": tuple(DEPENDENCE_TERMS),
        "weights": ("unweighted", "counts", "sampling", "array"),
        "missing": ("complete", "drop", "keep"),
        "library": LIBRARIES,
    }


class Not:
    """In a `Pattern`, every value of an axis except these."""

    def __init__(self, *values):
        self.values = values

    def __contains__(self, value):
        return value not in self.values


class Families:
    """In a `Pattern`, the families whose `ResponseModel` satisfies `predicate`."""

    def __init__(self, predicate):
        self.predicate = predicate

    def __contains__(self, value):
        return bool(self.predicate(get_response_model(value)))


class Pattern:
    """A set of combinations: for some axes a value, a tuple of values, a `Not` or `Families`."""

    def __init__(self, **values):
        self.values = {
            axis: (value,) if isinstance(value, str) else value for axis, value in values.items()
        }

    @classmethod
    def parse(cls, text):
        """Return the pattern of one combination, as a test's id spells it."""
        return cls(**Combination(*text.split(","))._asdict())

    def matches(self, combination):
        """Test a `Combination`, or a dict of some axes. An absent axis does not match."""
        assigned = combination if isinstance(combination, dict) else combination._asdict()
        return all(
            axis in assigned and assigned[axis] in values for axis, values in self.values.items()
        )


def list_pairs(assigned):
    """Return the pairs of (axis, value) items in a dict."""
    return {frozenset(pair) for pair in itertools.combinations(assigned.items(), 2)}


def complete_combination(assigned, axes, excluded, rank_value=lambda assigned, item: 0):
    """Extend a dict of some axes to a combination that matches no `excluded` pattern.

    A depth-first search tries the values in the order of `rank_value`. Return None if it fails.
    """
    if any(pattern.matches(assigned) for pattern in excluded):
        return None
    axis = next((axis for axis in axes if axis not in assigned), None)
    if axis is None:
        return Combination(**assigned)
    for value in sorted(axes[axis], key=lambda value: rank_value(assigned, (axis, value))):
        if result := complete_combination(assigned | {axis: value}, axes, excluded, rank_value):
            return result
    return None


def sample_all_pairs(axes, excluded, seed):
    """Return combinations that cover every pair of values that the `excluded` patterns allow.

    The construction is greedy, as in AETG (Cohen et al., 1997).
    """
    rng, covered, sample = random.Random(seed), set(), []

    def rank_value(assigned, item):
        gain = sum(frozenset((item, other)) not in covered for other in assigned.items())
        return -gain, item[1] in COSTLY_VALUES, rng.random()

    axis_pairs = itertools.combinations(axes, 2)
    for names in sorted(axis_pairs, key=lambda names: -len(axes[names[0]]) * len(axes[names[1]])):
        value_pairs = list(itertools.product(axes[names[0]], axes[names[1]]))
        rng.shuffle(value_pairs)
        for values in value_pairs:
            assigned = dict(zip(names, values, strict=True))
            if list_pairs(assigned) <= covered:
                continue
            if combination := complete_combination(assigned, axes, excluded, rank_value):
                sample.append(combination)
                covered |= list_pairs(combination._asdict())
    return sample


def select_diverse(combinations, count):
    """Return `count` combinations, chosen greedily to cover as many values as possible."""
    remaining, subset, covered = list(combinations), [], set()
    while remaining and len(subset) < count:
        subset.append(min(remaining, key=lambda other: len(covered.intersection(other))))
        remaining.remove(subset[-1])
        covered.update(subset[-1])
    return subset
