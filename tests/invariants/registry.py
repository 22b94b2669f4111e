"""The decorator that enrolls a check."""

from collections.abc import Callable
from typing import NamedTuple

from tests.invariants.matrix import CLASSIFIERS, Not, Pattern

#: For the checks that need standard errors or a likelihood.
REGRESSION = Not(*CLASSIFIERS)


class Check(NamedTuple):
    """A function that takes a `Case` and raises `AssertionError` if `invariant` does not hold."""

    function: Callable
    invariant: int
    scope: Pattern
    sample_size: int | None


CHECKS: dict[str, Check] = {}


def register_check(invariant, sample_size=None, **scope):
    """Enroll ``check_NAME`` as NAME, for the combinations that match ``Pattern(**scope)``.

    A costly check, such as one that refits, has a `sample_size`: the tests run it on that many
    combinations of their sample. Any other check runs on all.
    """

    def register(function):
        name = function.__name__.removeprefix("check_")
        CHECKS[name] = Check(function, invariant, Pattern(**scope), sample_size)
        return function

    return register
