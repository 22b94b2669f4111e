"""The sample's coverage, the two tables, and the enrollment of new families and kinds of term."""

import itertools

import pytest

import panne
from panne.engines.default import terms
from panne.families import FAMILIES
from panne.families.distributions import DISTRIBUTIONS
from panne.families.joint import Joint
from tests.invariants.case import Case
from tests.invariants.checks import CHECKS
from tests.invariants.known_failures import KNOWN_FAILURES, find_known_failure
from tests.invariants.matrix import (
    Combination,
    complete_combination,
    list_axes,
    list_pairs,
    list_term_kinds,
    sample_all_pairs,
)
from tests.invariants.refusals import REFUSALS, REFUSED_PATTERNS
from tests.invariants.sample import plan_checks

pytestmark = pytest.mark.filterwarnings("ignore::panne.PanneWarning")
AXES = list_axes()


def list_assignments(names, axes=AXES):
    """Return every dict that assigns one value to each of the axes `names`."""
    products = itertools.product(*(axes[name] for name in names))
    return [dict(zip(names, values, strict=True)) for values in products]


def test_sample_covers_every_pair_that_fits():
    """The invariant tests fit each combination of the sample, so a refused one fails there."""
    covered = set().union(*(list_pairs(combination._asdict()) for combination in plan_checks()))
    for names in itertools.combinations(AXES, 2):
        for assigned in list_assignments(names):
            is_feasible = complete_combination(assigned, AXES, REFUSED_PATTERNS) is not None
            assert (list_pairs(assigned) <= covered) == is_feasible, assigned


def test_every_check_runs_and_every_invariant_has_a_check():
    assert set(itertools.chain(*plan_checks().values())) == set(CHECKS)
    assert {check.invariant for check in CHECKS.values()} == set(range(1, 14))


def test_every_known_failure_occurs_in_sample():
    plan = plan_checks().items()
    actual = {find_known_failure(name, other) for other, names in plan for name in names}
    assert [failure.reason for failure in KNOWN_FAILURES if failure not in actual] == []


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda refusal: "-".join(refusal.pattern.values))
def test_listed_combinations_are_refused(refusal, output_directory):
    """Try each assignment of the pattern's axes that no other refusal covers."""
    others, default = [p for p in REFUSED_PATTERNS if p is not refusal.pattern], Combination()
    combinations = [
        complete_combination(assigned, AXES, others, lambda _, item: item[1] not in default)
        for assigned in filter(refusal.pattern.matches, list_assignments(refusal.pattern.values))
    ]
    assert any(combinations)
    predictors = Case(default, output_directory).predictors
    for combination in filter(None, combinations):
        case = Case(combination, output_directory, predictors=predictors)
        with pytest.raises(panne.PanneError, match=refusal.message):
            case.fit_inputs(case.inputs)


@pytest.mark.parametrize(
    "kind", [kind for kind in list_term_kinds() if kind.example_term], ids=lambda k: k.__name__
)
def test_example_term_has_its_kind(kind, output_directory):
    model = Case(Combination(term=kind.__name__, curve="absent"), output_directory).model
    assert kind in map(terms.kind_of, model.spec.terms)


def assert_enrolled(axis, value, directory):
    """Assert that a sample pairs `value` with every kind of weights, and that the checks run."""
    sample = sample_all_pairs(list_axes(), REFUSED_PATTERNS, seed=0)
    assert {c.weights for c in sample if getattr(c, axis) == value} == set(AXES["weights"])
    case = Case(Combination(**{axis: value}), directory)
    assert len(case.model.selected) == 2
    CHECKS["slope"].function(case)
    return case


def test_new_family_is_enrolled(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "new_count", type("NewCount", (FAMILIES["poisson"],), {}))
    y = assert_enrolled("family", "new_count", tmp_path).inputs.table.y
    assert y.min() == 0
    assert (y == y.round()).all()


def test_new_distribution_is_enrolled(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "new_proportion", Joint)
    monkeypatch.setitem(DISTRIBUTIONS, "new_proportion", DISTRIBUTIONS["beta"])
    y = assert_enrolled("family", "new_proportion", tmp_path).inputs.table.y
    assert y.between(0, 1, inclusive="neither").all()


def test_new_kind_of_term_is_enrolled(monkeypatch, tmp_path):
    kind = type("Triangles", (terms.Curve,), {"example_term": "s(v, degree=1)"})
    monkeypatch.setattr(terms, "Triangles", kind, raising=False)
    assert "s(v, degree=1)" in assert_enrolled("term", "Triangles", tmp_path).model.formula


def test_kind_of_term_needs_an_example(monkeypatch):
    monkeypatch.setattr(terms, "Unnamed", type("Unnamed", (terms.Curve,), {}), raising=False)
    with pytest.raises(KeyError, match="example_term"):
        list_axes()
