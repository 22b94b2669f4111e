"""The test of a model against a larger one that holds it."""

from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array, Grouping
from panne.engines.ordinary import dense
from panne.errors import DataError, OptionError
from panne.inference import bands
from panne.inference.linear import Linear
from panne.model import lookup, statistics
from panne.model.fitted import FittedModel
from panne.model.scales import Ask

_SAMPLE = 20_000  # rows on which one model's columns are expressed in the other's
_WAVES = 4  # along which the curves of two levels are compared


class Test(NamedTuple):
    """A chi-squared or F statistic, its degrees of freedom, its p-value and its name."""

    statistic: float
    df: float
    p_value: float
    test: str


def nested_test(small: FittedModel, large: FittedModel, data: Any) -> Test:
    """Test that what `large` adds to `small` is zero.

    Deviances are compared only where nothing was selected or shrunk, since a term that the data
    chose lowers the deviance more than its degrees of freedom say.
    """
    if small.call.cluster != large.call.cluster:
        raise _not_nested("their cluster= differs")
    linear, added, curved, pooled = _smooth_differences(small, large)
    restrictions = _restrictions(small, large, linear, data)
    if _written(small) != _written(large):
        if len(restrictions) or added or curved or pooled:
            raise OptionError(
                "These models differ in their random effects and in other terms. Test one change "
                "at a time."
            )
        return _of_variances(small, large)
    if not (len(restrictions) or added or curved or pooled):
        raise OptionError("These models have the same terms, so there is nothing to test.")
    if not large.spec.terms and (classical := _by_deviance(small, large, len(restrictions))):
        return classical
    parts = [_wald(large, Linear.of_ordinary(restrictions))] if len(restrictions) else []
    parts += [_wald(large, _between_levels(large, positions)) for positions in pooled]
    for name, positions in (("p_value", added), ("p_linear", curved)):
        parts += [_of_term(large.tests[name][position]) for position in positions]
    parts = [part for part in parts if part.df and np.isfinite(part.p_value)]
    if len(parts) < 2:
        return parts[0] if parts else Test(np.nan, 0.0, np.nan, "")
    from scipy.special import chdtrc, chdtri

    # Lancaster's: each p-value becomes a chi-squared on its own degrees of freedom.
    statistic = sum(chdtri(part.df, max(part.p_value, 1e-300)) for part in parts)
    df = sum(part.df for part in parts)
    return Test(statistic, df, float(chdtrc(df, statistic)), "combined")


def _written(model: FittedModel) -> set[Grouping]:
    # The engine may add ar() by itself, and the larger model's tests allow for it either way.
    return {own.term for own in model.spec.grouped if own.written}


def _of_variances(small: FittedModel, large: FittedModel) -> Test:
    """Compare the likelihoods. A variance of 0 is on the edge of its range (Stram and Lee)."""
    from scipy.special import chdtrc

    first, second = (
        {(own.term.group, name) for own in model.solution.random for name in own.names}
        for model in (small, large)
    )
    before, after = (len(model.solution.details.get("theta", ())) for model in (small, large))
    if not first <= second or (df := after - before) < 1:
        raise _not_nested("the second must have all the random effects of the first, and more")
    # What the s() terms gain by following the groups is charged at their degrees of freedom.
    statistic = max(statistics.aic(small) - statistics.aic(large) + 2 * df, 0.0)
    fewer = df - (first != second)
    tails = chdtrc(df, statistic), chdtrc(fewer, statistic) if fewer else 1.0 * (statistic == 0)
    return Test(statistic, df, float(np.mean(tails)), "likelihood ratio")


def _not_nested(what: str) -> OptionError:
    return OptionError(
        f"These models are not nested: {what}. Put the smaller first, or use compare for any two."
    )


def _smooth_differences(
    small: FittedModel, large: FittedModel
) -> tuple[set[str], list[int], list[int], list[list[int]]]:
    """Sort the larger model's own ``s()`` terms by what the smaller one makes of them.

    Return the ordinary columns that they take over, then the terms that it lacks, those that it
    has as lines, and the curves by level that it has as one.
    """
    spec, labels = large.spec, set(small.labels)
    own = lookup.by_stem(spec, [j for j, term in enumerate(spec.terms) if term.label not in labels])
    missing = labels - set(large.labels)
    linear, added, curved, pooled = set(), [], [], []
    for positions in own.values():
        term = spec.terms[positions[0]]
        if term.by_level is not None and (call := lookup.call(spec, positions[0])) in missing:
            missing.remove(call)
            pooled.append(positions)
        elif lines := _lines(small, large, positions[0]):
            linear |= lines
            curved += positions
        else:
            added += positions
    if missing and any(spec.terms[position].kind for position in added):
        raise OptionError(
            "A whole surface cannot be tested against curves. To test the interaction, add "
            "s(a, b) to the smaller model."
        )
    if missing:
        raise _not_nested(f"only the first has {min(missing)}")
    if {v.expression for v in small.spec.offsets} != {v.expression for v in spec.offsets}:
        raise _not_nested("their offsets differ")
    return linear, added, curved, pooled


def _lines(small: FittedModel, large: FittedModel, position: int) -> set[str]:
    """Name the columns in which the smaller model has a curve, or each level's, as a line."""
    spec, term = large.spec, large.spec.terms[position]
    if term.levels != (0,):
        return set()
    x = spec.variables[term.columns[0]].label
    by = "" if term.by is None else spec.variables[term.by].label
    own = {x} if not by else {f"{x}:{by}", f"{by}:{x}"}
    spans = {label: slice(start, stop) for label, start, stop in small.spec.ordinary_terms}
    if not own & spans.keys():
        return set()
    return {
        name for key in {x, *own} & spans.keys() for name in small.spec.ordinary_names[spans[key]]
    }


def _restrictions(small: FittedModel, large: FittedModel, linear: set[str], data: Any) -> Array:
    """Return the combinations of the larger model's coefficients that the smaller sets to zero."""
    from scipy.linalg import null_space

    names = large.spec.ordinary_names
    estimated = np.isfinite(large.solution.coefficients)
    own = [
        k
        for k, name in enumerate(small.spec.ordinary_names)
        if np.isfinite(small.solution.coefficients[k]) and (name in names or name not in linear)
    ]
    wanted = {small.spec.ordinary_names[k] for k in own}
    if wanted <= {name for name, known in zip(names, estimated, strict=True) if known}:
        extra = np.flatnonzero(estimated & ~np.isin(names, list(wanted)))
        return 1.0 * (extra[:, None] == np.arange(len(names)))
    what = "Telling whether differently written terms are nested"
    designs = [model.rows(data, what, weighted=False)[0] for model in (small, large)]
    if not np.array_equal(designs[0].response, designs[1].response):
        raise DataError(f"{what} needs the same rows in the same order; pass data=.")
    every = 1 + designs[0].rows // max(_SAMPLE, 50 * len(names))
    inner, outer = (dense(design.ordinary[::every]) for design in designs)
    inner, outer = inner[:, own], outer[:, estimated]
    sizes = np.linalg.norm(outer, axis=0)
    sizes[sizes == 0] = 1.0
    inner = inner / (np.linalg.norm(inner, axis=0) + 1e-300)
    mixture = np.linalg.lstsq(outer / sizes, inner, rcond=None)[0]
    left = np.linalg.norm(inner - outer / sizes @ mixture, axis=0)
    if left.max(initial=0.0) > 1e-6:
        raise _not_nested(f"only the first has {small.spec.ordinary_names[own[left.argmax()]]}")
    found = null_space(mixture.T).T * sizes
    restrictions = np.zeros((len(found), len(names)))
    restrictions[:, estimated] = found
    return restrictions


def _tail(spare: float, squares: float, df: int, name: str) -> Test:
    from scipy.special import chdtrc, fdtrc

    if not df:
        return Test(np.nan, 0.0, np.nan, "")
    if np.isinf(spare):
        return Test(squares, df, float(chdtrc(df, squares)), f"{name}chi-squared")
    return Test(squares / df, df, float(fdtrc(df, spare, squares / df)), f"{name}F")


def _by_deviance(small: FittedModel, large: FittedModel, df: int) -> Test | None:
    """Make the analysis of deviance, if the likelihood is what the errors rest on."""
    first, second = small.solution, large.solution
    if not large.family.has_distribution or second.random or first.random or large.call.cluster:
        return None
    if small.family.parameter == large.family.parameter:
        drop = (first.deviance - second.deviance) / (second.scale + 1e-300)
    elif large.family.has_scale or second.scale != 1:
        return None
    else:
        drop = 2 * (second.loglikelihood - first.loglikelihood)
    if second.details.get("dispersion", second.scale) > 1.001 * second.scale:
        return None
    return _tail(bands.degrees_of_freedom(second), max(float(drop), 0.0), df, "")


def _wald(model: FittedModel, linear: Linear) -> Test:
    errors = Ask(model).errors(linear)
    z = np.divide(linear.value(model.solution), errors.se, out=0 * errors.se, where=errors.se > 0)
    sizes, directions = np.linalg.eigh(errors.correlation())
    known = sizes > 1e-10 * sizes.max()
    squares = float(np.sum((z @ directions[:, known]) ** 2 / sizes[known]))
    return _tail(errors.joint_df, squares, int(known.sum()), "Wald ")


def _of_term(p_value: float) -> Test:
    """Give a term's p-value the weight of a line and a bend."""
    return Test(-2 * np.log(max(p_value, 1e-300)), 2.0, float(p_value), "term")


def _between_levels(model: FittedModel, positions: list[int]) -> Linear:
    """Compare each level's curve with the first's, on a few cosines over their common range."""
    from scipy.sparse import csr_array

    spec, term = model.spec, model.spec.terms[positions[0]]
    low = max(model.coverage[position].core[0, 0] for position in positions)
    high = min(model.coverage[position].core[0, 1] for position in positions)
    if term.levels != (0,) or low >= high or len(positions) < 2:
        raise OptionError(
            f"{lookup.stem(spec, positions[0])} can be tested against one function only for curves "
            f"over a common range. Keep {lookup.call(spec, positions[0])} in the larger model too."
        )
    u = (np.arange(64) + 0.5) / 64
    inputs, waves = [low + u * (high - low)], np.cos(np.pi * np.arange(1, _WAVES + 1)[:, None] * u)
    others = len(positions) - 1
    total = Linear.of_ordinary(csr_array((others * _WAVES, len(spec.ordinary_names))))
    for position, signs in zip(positions, [-np.ones(others), *np.eye(others)], strict=True):
        mixing = csr_array(np.kron(signs[:, None], waves))
        total += Linear.of_term(model.solution, position, inputs).mixed(mixing)
    return total
