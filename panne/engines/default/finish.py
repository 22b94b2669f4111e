"""From the optimum of a fit to its `Solution`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import norm

from panne.design.arrays import Array, Design
from panne.design.sums import Largest
from panne.engines.default.anchoring import anchored
from panne.engines.default.covariance import posterior_of
from panne.engines.default.mixed import random_effects
from panne.engines.default.rows.passes import Chunk
from panne.engines.default.rows.problem import Problem
from panne.engines.default.solver.components import compute_unrestricted_gain
from panne.engines.default.solver.newton import Ending, advance_point
from panne.engines.default.solver.state import State
from panne.engines.default.start import constant_of, plain_glm
from panne.engines.default.subjects import MIN_SUBJECTS
from panne.engines.default.terms.block import Block
from panne.engines.ordinary import Ordinary
from panne.engines.random import RandomEffect
from panne.engines.solution import Component, Solution
from panne.families import Family
from panne.families.coupled import Coupled, Whole
from panne.families.response import Response

_CONFOUNDER_NOTE = "kept to adjust the ordinary terms, which it predicts"
_SEPARATED_DEVIANCE = 0.25  # the proportion of the null deviance below which all rows are separated
_INFLATED = 1.3  # the variance of the scores over the model's claim, from which the summary says so


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a fit ends with.

    Attributes
    ----------
    ending : Ending
    drawn, banded : sequence of Block
        The blocks of its target with their final nodes, and under the priors of their bands.
    edf : sequence of float
    curved : State
        The state whose cross-products give the covariance.
    root : ndarray or None
        The errors of the ordinary coefficients and each banded block's z, where other predictors
        share them.
    """

    ending: Ending
    drawn: Sequence[Block]
    banded: Sequence[Block]
    edf: Sequence[float]
    curved: State
    root: Array | None = None


def _measures(draft: Solution, response: Response, scale: float, chunk: Chunk) -> list:
    """Sum the fit's measures, with the nodes themselves rather than their values at the knots."""
    design, family = chunk.design, draft.family
    assert family is not None
    y, prior = design.response, design.prior_weights()
    eta, effects = design.ordinary @ np.nan_to_num(draft.coefficients), np.zeros(len(design.terms))
    for position, rows in enumerate(chunk.own_rows):
        if draft.components[position].basis is not None:
            effect = draft.own_effect(design, position, rows)
            eta[rows] += effect
            effects[position] = prior[rows] @ effect
    eta = eta + sum(effect.effect(own) for effect, own in draft.grouped(design))
    eta = eta if design.offset is None else eta + design.offset
    if isinstance(response, Whole):
        null = 0 * eta if design.offset is None else design.offset
        null = null + family.predictor(0.0) - null.mean()
        sums = np.array([response.expand(eta).deviance, response.expand(null).deviance, 0.0])
        return [sums, effects, Largest(np.full(2, np.inf)), Largest(np.zeros(1))]
    with np.errstate(all="ignore"):
        own = prior * family.unit_deviance(y, family.mean(eta))
        deviances = [own.sum(), prior @ family.unit_deviance(y, np.array(response.mean))]
        sums = np.array([*deviances, family.saturated(y, prior, scale)])
    ends = [np.inf, np.inf]  # of the rows that are not all events, and of those that have some
    if family.is_binary:
        ends = [eta[y < 1].max(initial=-np.inf), -eta[y > 0].min(initial=np.inf)]
    return [sums, effects, Largest(np.array(ends)), Largest(own.max(initial=0.0))]


def _without_predictors(intercept: bool, design: Design) -> Design:
    return replace(
        design, ordinary=np.ones((design.rows, int(intercept))), columns=(), terms=(), grouped=()
    )


def _null_deviance(problem: Problem, family: Family) -> float:
    """Fit the intercept, if the model has one, and the offset."""
    intercept = problem.ordinary.has_intercept
    null = problem.alone(partial(_without_predictors, intercept), Ordinary.constant(intercept))
    likelihood, constant = family.likelihood(problem.response, False), constant_of(null)
    coefficients = constant
    if intercept:
        ending = plain_glm(null, likelihood, constant, 1e-7)[0]
        coefficients = ending.state.point.coefficients + ending.target.step
    draft = Solution(family, coefficients, (), None, problem.rows)
    return float(null.passes.run(partial(_measures, draft, problem.response, 1.0))[0][0][0])


def _notes(separated: bool, inflation: float, converged: bool) -> list[str]:
    notes = []
    if separated:
        notes.append(
            "Separation: some rows are predicted perfectly, so the likelihood has no maximum. "
            "A prior keeps the fit finite; trust the signs of the effects, not their size."
        )
    if inflation > _INFLATED:
        notes.append(
            f"The rows hold {inflation:.3g} times less information than the model claims, as under "
            "sampling weights, copied rows or uneven overdispersion. The selection, intervals and "
            "tests allow for that."
        )
    return notes + ["The fit did not converge."] * (not converged)


def finish(outcome: Outcome, constant: Array, dropped: Sequence[Component]) -> Solution:
    """Describe the outcome; `dropped` stands for each term that has no weight."""
    (state, quadratic, target, converged), components = outcome.ending, list(dropped)
    problem, likelihood, response = state.problem, state.likelihood, state.problem.response
    optimum = advance_point(state, quadratic, target, 1.0)
    family, coefficients = likelihood.family, optimum.coefficients
    nodes: dict[int, Array] = {}
    parts: dict[int, Component] = {}
    for index, (drawn, banded) in enumerate(zip(outcome.drawn, outcome.banded, strict=True)):
        if drawn.weights.any():
            used = nodes[index] = drawn.weights != 0
            used[: len(banded.root)] |= banded.root.reshape(len(banded.root), -1).any(axis=1)
            regression = state.partial(drawn)
            own, mass = drawn.component(used, regression), regression.sums.mass
            size = norm(regression.fitted * np.sqrt(mass.clip(0) / mass.sum()))
            note = _CONFOUNDER_NOTE if drawn.is_confounder else own.note
            own = replace(own, spread=own.spread or float(size), note=note)
            variances = np.append(drawn.deviations, 0 * drawn.weights)[used.nonzero()] ** 2
            parts[index] = replace(
                own, edf=outcome.edf[index], variances=variances, evidence=drawn.net_evidence
            )
            # What centres a term beyond its dictionary's means goes to the intercept.
            excess = own.means - drawn.dictionary.means[used]
            coefficients = coefficients + constant * (excess @ own.weights)
    for index, own in parts.items():
        position = outcome.drawn[index].grid.position
        omitted = own.omitted_variance
        if outcome.drawn[index].flat_directions is None:  # else its selection was not in doubt
            omitted += dropped[position].omitted_variance / 2
        first, own = components[position], replace(own, omitted_variance=omitted)
        components[position] = own if first.basis is None else first.joined(own)
    edf = problem.width + sum(outcome.edf[index] for index in nodes)
    posterior, sensitivity = posterior_of(
        outcome.curved, outcome.banded, nodes, parts, constant, outcome.root
    )
    random: tuple[RandomEffect, ...] = ()
    if sensitivity is not None:
        assert optimum.effects is not None
        random = random_effects(sensitivity, optimum.effects)
    serial = sum(float(own.covariance[0, 0]) for own in random if own.ends is not None)
    if family.link == "log":  # the mean is that over the series' noise
        coefficients = coefficients + constant * serial / 2
    draft = Solution(
        family, problem.ordinary.restore(coefficients), tuple(components), None, 0, random=random
    )
    rough = state.totals["objective"] / problem.rows
    (((deviance, null, saturated), effects, ends, worst),) = problem.passes.run(
        partial(_measures, draft, response, rough)
    )
    is_mean = problem.ordinary.has_intercept and family.has_distribution
    if not (problem.is_coupled or (is_mean and problem.offsets == (0.0,))):
        null = _null_deviance(problem, family)
    for position, component in enumerate(components):
        if effects[position] and problem.grids[position].term.is_everywhere:
            # Centred on the knots so far; now on the rows themselves.
            shift, weights = effects[position] / response.weight, component.weights
            means = component.means + np.sign(weights) * (shift / np.abs(weights).sum())
            components[position], coefficients = (
                replace(component, means=means),
                coefficients + constant * shift,
            )
    totals = state.totals | (
        {"pearson": deviance} if likelihood.is_quadratic and not random else {}
    )
    scale, notes = likelihood.scale(totals, edf)
    inflation = outcome.curved.dispersion / scale if scale > 0 and family.has_distribution else 1.0
    details: dict[str, Any] = {"dispersion": outcome.curved.dispersion}
    details |= outcome.curved.likelihood.details()
    if (reference := state.point.reference) is not None:
        details["reference_coefficients"] = problem.ordinary.restore(reference, 0.0)
    if confounders := [b.grid.position for b in outcome.drawn if b.is_confounder]:
        details["confounders"] = np.array(confounders)
    if family.can_be_wild:  # a wild residual has far more than this many rows' deviance
        details["lopsided"] = bool(worst.values > min(40 / problem.rows, 0.2) * deviance)
    if separated := bool(ends.values.sum() < 0 or state.is_separated):
        details["separated"] = True
        # If only some rows are predicted perfectly, the others still test the terms.
        has_overlap = ends.values.sum() >= 0
        if problem.is_coupled:  # which has no two classes to order
            has_overlap = deviance > _SEPARATED_DEVIANCE * null
        details["has_unseparated_rows"] = bool(has_overlap)
    inflation = inflation if deviance > 1e-9 * null else 1.0
    log_likelihood = family.log_likelihood(saturated, deviance, problem.rows)
    details["saturated"] = float(saturated)
    if (
        sensitivity and state.latent and quadratic.random
    ):  # the effects are integrated out, and not counted
        penalised = state.deviance if serial else deviance + state.penalty
        log_likelihood = family.log_likelihood(saturated, penalised, problem.rows)
        log_likelihood -= (quadratic.random.factor.logdet - state.latent.logdet) / 2
        if likelihood.is_quadratic and family.estimates_scale and not (serial or nodes):
            log_likelihood += compute_unrestricted_gain(state)  # as lme4's anova() refits by ML
        details |= {"theta": state.latent.theta, "weight": state.latent.weight}
        details |= {"theta_errors": state.latent.errors}
        details["noise_df"] = sensitivity.noise_df
        edf += len(state.latent.theta)
    pairs = zip(components, (grid.term for grid in problem.grids), strict=True)
    factors = [
        own
        for own, term in pairs
        if own.status == "factor"
        and own.means.any()
        and term.levels[0] >= MIN_SUBJECTS
        and not term.shape
    ]
    if factors:  # the error of the mean of the levels' effects, for the intercept of a population
        sizes = np.array([own.means**2 @ own.variances for own in factors]) + 1e-300
        deviation = np.sqrt(sizes.sum() * outcome.curved.dispersion)
        details["between"] = problem.ordinary.restore(constant, 0.0) * deviation
        shares, counts = sizes / sizes.sum(), [max(len(own.means) - 1, 1) for own in factors]
        details["between_df"] = float(1 / np.sum(shares * shares / counts))
    if problem.is_clustered:
        details["clusters"] = len(problem.groups[0].keys)
    if serial and not family.is_binary:  # a series is part of the noise
        weight = state.totals["information"] / problem.rows
        scale += weight * (np.expm1(serial) if family.link == "log" else serial)
    solution = Solution(
        family,
        problem.ordinary.restore(coefficients),
        tuple(components),
        posterior,
        problem.rows,
        edf,
        scale,
        float(deviance),
        float(null),
        float(log_likelihood),
        float(edf * np.log(problem.rows) - 2 * log_likelihood),
        converged,
        (*notes, *_notes(separated, inflation, converged)),
        details,
        random=random,
    )
    if isinstance(family, Coupled) and family.has_baseline:
        return anchored(solution, problem, state.totals["information"])
    return solution
