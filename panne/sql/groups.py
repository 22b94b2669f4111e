"""Random effects and ``ar()``: the SQL of `RandomEffect.effect`."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from panne.design.arrays import Array
from panne.design.grouped import GroupSpec
from panne.engines.random import RandomEffect
from panne.sql import ordinary
from panne.sql.arithmetic import ZERO, case, clipped, number, product, standardised, total
from panne.sql.scope import Scope
from panne.sql.values import Input

_LEAST_EXPONENT = -600  # PostgreSQL takes an underflow for an error


def random_effect(scope: Scope, spec: GroupSpec, effect: RandomEffect) -> str:
    """Write a term's part of the linear predictor, which is 0 for a new group."""
    factors = [Input(scope.value(each, any_level=True), each.levels) for each in spec.factors]
    sizes = [len(factor.levels or ()) for factor in factors]
    codes = np.column_stack(np.unravel_index(effect.keys, sizes or [1]))

    def by_group(values: Sequence[str]) -> str:
        return _looked_up(factors, codes, values)

    if effect.ends is not None:
        return by_group(_forecasts(scope, scope.value(spec.variables[0], True).number, effect))
    weights = effect.weights @ effect.functions.transform.T
    if span := effect.functions.span:
        time = standardised(scope.value(spec.variables[0]).number, span[0], span[1] - span[0])
        held = clipped(scope.dialect, time, 0, 1)
        waves = [f"COS({number(math.pi * k)} * {held})" for k in range(1, weights.shape[1] - 1)]
        pairs = zip(weights.T, [number(1), time, *waves], strict=True)
        return total(product(by_group([*map(number, own)]), function) for own, function in pairs)
    summands = []
    for _, block, table in ordinary.tables(spec.blocks, spec.variables, weights):
        axes = ordinary.axes(scope, block, spec.variables)
        summands.append(by_group([ordinary.contracted(own, axes) for own in table]))
    return total(summands)


def _forecasts(scope: Scope, time: str, effect: RandomEffect) -> list[str]:
    """Write each series' last value, as it fades after the series' end."""
    assert effect.ends is not None
    rate, forecasts = math.log(max(effect.correlations[0, 0], 1e-300)) / effect.step, []
    for end, weight in zip(effect.ends, effect.weights[:, 0], strict=True):
        exponent = product(number(rate), standardised(time, end))
        fading = f"EXP({clipped(scope.dialect, exponent, _LEAST_EXPONENT, math.inf)})"
        forecasts.append(case([(f"{time} > {number(end)}", product(number(weight), fading))], ZERO))
    return forecasts


def _looked_up(factors: Sequence[Input], codes: Array, values: Sequence[str]) -> str:
    """Give each combination of levels, a row of `codes`, its value."""
    if not factors:
        return values[0]
    members = defaultdict(list)
    for row, code in enumerate(codes[:, 0].tolist()):
        members[code].append(row)
    inner = [
        _looked_up(factors[1:], codes[rows, 1:], [values[row] for row in rows])
        for rows in members.values()
    ]
    levels = factors[0].levels or ()
    return factors[0].value.lookup([levels[code] for code in members], inner)
