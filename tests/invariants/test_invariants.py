"""Run the checks on the sample of the matrix."""

from functools import lru_cache

import pytest

from tests.invariants.case import Case
from tests.invariants.checks import CHECKS
from tests.invariants.known_failures import find_known_failure
from tests.invariants.sample import plan_checks

pytestmark = pytest.mark.filterwarnings("ignore::panne.PanneWarning")
# The tests of one combination are consecutive, so one cached case shares its fit among them.
get_case = lru_cache(maxsize=1)(Case)


def list_parameters():
    for combination, names in plan_checks().items():
        for name in names:
            marks = [pytest.mark.xdist_group(str(combination))]
            if failure := find_known_failure(name, combination):
                mark = pytest.mark.xfail(reason=failure.reason, raises=AssertionError, strict=True)
                marks.append(mark)
            test_id = f"{CHECKS[name].invariant}-{name}-{combination}"
            yield pytest.param(combination, name, marks=marks, id=test_id)


@pytest.mark.parametrize(("combination", "name"), list(list_parameters()))
def test_invariant(combination, name, output_directory):
    CHECKS[name].function(get_case(combination, output_directory))
