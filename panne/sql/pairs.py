"""The writer for pairs."""

from collections.abc import Sequence

from panne.design.arrays import Array
from panne.engines.bases.pair import Pair, Profiles
from panne.sql.arithmetic import by_interval, case, number, product, standardised, total
from panne.sql.values import Input


def pair(basis: Pair, inputs: Sequence[Input], weights: Array, extend: bool, shift: float) -> str:
    """Find the row's cell among the knots, levels and gaps, and interpolate within it."""
    table, sides = basis.at_knots(weights) - shift, [basis.first, basis.second]
    outer = int(bool(inputs[1].levels))  # a level is written once, but a knot twice
    rows = [
        _tabulated(sides[1 - outer], inputs[1 - outer], [*map(number, row)], extend)
        for row in (table.T if outer else table)
    ]
    return _tabulated(sides[outer], inputs[outer], rows, extend)


def _tabulated(profiles: Profiles, variable: Input, values: list[str], extend: bool) -> str:
    """Write the function that has these values at the knots or levels, and last at a gap."""
    if variable.levels:
        return variable.value.lookup(variable.levels, values[:-1])
    x, knots, (*values, at_gap) = variable.value.number, profiles.knots, values
    pieces = [
        total(
            product(standardised(x, knots[far], knots[near] - knots[far]), values[near])
            for near, far in ((k, k + 1), (k + 1, k))
        )
        for k in range(len(knots) - 1)
    ]
    ends = pieces if extend and pieces else values
    known = by_interval(x, knots, [ends[0], *pieces, ends[-1]])
    return case([(variable.value.present, known)], at_gap) if profiles.takes_gaps else known
