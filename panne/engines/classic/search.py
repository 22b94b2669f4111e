"""The search along λ: its grid, the BIC and the stopping rule."""

from collections.abc import Iterable

import numpy as np

from panne.design.arrays import Array, Design, Term
from panne.engines.classic.descent import advance
from panne.engines.classic.network import Predictor, Residuals, Subnetwork, triangles
from panne.engines.classic.options import ClassicOptions
from panne.engines.classic.path import ClassicPath, Step, Units
from panne.engines.classic.start import start
from panne.engines.classic.uncertainty import orthonormal_columns
from panne.engines.ordinary import Factorised, Ordinary
from panne.engines.settings import term_options
from panne.errors import DataError, FormulaError, OptionError
from panne.execution import progress

_ENGINE = 'method="panne-classic"'
_LEAST_LAMBDA = 1e-8
_SATURATION = 0.5  # active nodes per residual degree of freedom, past which the BIC is no guide
_ENTRY = 0.3  # γ = 1 is this share of the sum of squares that the best node explains alone
_MOST_ORDINARY_ENTRIES = 10**8


def run(design: Design, criterion: str | None, options: ClassicOptions) -> ClassicPath:
    """Fit a Gaussian response along a grid of λ, and choose by the paper's BIC."""
    if criterion not in (None, "bic"):
        raise OptionError(f'{_ENGINE} chooses λ by the BIC; it has no criterion="{criterion}".')
    for term in design.terms:
        _check_term(term)
    ordinary, residuals, units = _regress(design)
    nets = _networks(design, residuals, options)
    top = _rescale(nets, residuals, units)
    if isinstance(options.lambdas, Iterable):
        grid = units.to_internal(np.array(options.lambdas))
    elif top > _LEAST_LAMBDA:
        grid = np.geomspace(top, _LEAST_LAMBDA, options.lambdas)
    else:
        grid = np.zeros(1)
    patience = max(len(grid) // 10, 3) if options.patience is None else options.patience
    path, order = ClassicPath(design, ordinary, units), list(nets.values())
    for lam in progress(grid.tolist(), "λ path"):
        step = Step.record(lam, nets, *advance(order, residuals, lam, options))
        if path.steps and step.nodes > _SATURATION * (design.rows - len(ordinary.kept)):
            path.saturated = True
            break
        path.append(step)
        if not options.complete_search and len(path.steps) - 1 - path.chosen > patience:
            break
    return path


def _check_term(term: Term) -> None:
    unsupported = [option for option in term_options(term) if option != "degree=1"]
    if any(term.levels):
        unsupported = ["s() of a factor, which can be an ordinary term instead"]
    if len(term.columns) > 1:
        unsupported = ["s() of several variables"]
    if unsupported:
        raise FormulaError(
            f'{term.label}: {_ENGINE} does not support {unsupported[0]}. method="panne" does.'
        )


def _regress(design: Design) -> tuple[Ordinary, Residuals, Units]:
    """Take the offset and the ordinary terms out of the response, and scale it to about 1."""
    rows, width = design.ordinary.shape
    if rows * width > _MOST_ORDINARY_ENTRIES:
        raise DataError(
            f"{_ENGINE} takes at most {_MOST_ORDINARY_ENTRIES:,} rows × ordinary columns; "
            f'got {rows:,} × {width:,}. Use method="panne".'
        )
    ordinary = Factorised.of(design).ordinary()
    if rows <= len(ordinary.kept):
        raise DataError(f"{rows} rows are too few to fit {width} ordinary coefficients and σ.")
    weights = design.prior_weights()
    response = design.response if design.offset is None else design.response - design.offset
    units = Units(float(np.abs(response).max()) or 1.0, float(weights.mean()))
    weights = weights / units.weight
    columns, _ = orthonormal_columns(design, ordinary, weights)
    if Residuals(np.ones(rows), weights, columns).loss > 1e-12 * rows:
        raise FormulaError(f"{_ENGINE} does not support a model without an intercept.")
    return ordinary, Residuals(response / units.response, weights, columns), units


def _networks(
    design: Design, residuals: Residuals, options: ClassicOptions
) -> dict[int, Subnetwork]:
    """Start the component of each term that can matter, by position, the strongest first.

    Coordinate descent depends on its order, which therefore must not be the formula's.
    """
    if residuals.loss < 1e-28 * design.rows:  # only rounding is left to explain
        return {}
    nets, random = {}, np.random.default_rng(options.seed)
    for position, term in sorted(enumerate(design.terms), key=lambda item: item[1].label):
        predictor = Predictor(design.columns[term.columns[0]], residuals)
        if len(predictor.values) > 1:
            nets[position] = start(predictor, options, random)
    # In single precision, so that the labels and not rounding order two copies of a column.
    unit = residuals.loss**0.5
    return dict(sorted(nets.items(), key=lambda item: -np.float32(_scores(item[1]).max() / unit)))


def _scores(net: Subnetwork) -> Array:
    return np.abs(net.predictor.scores(net.predictor.sums(), net.centers, net.radii))


def _rescale(nets: dict[int, Subnetwork], residuals: Residuals, units: Units) -> float:
    """Choose the unit of y, which decides what the first γ = 1 means, and return λ₁.

    If γ = 1 is cheap, a component that enters just below λ₁ multiplies its γ, and the path leaps
    from no node to far too many. So it is made to cost a fixed share of what a node can gain.
    """
    if not nets:
        return 0.0
    net = next(iter(nets.values()))
    scores = _scores(net)
    best = [scores.argmax()]
    node = triangles(net.predictor.values, net.centers[best], net.radii[best])
    square = net.predictor.gram(node).item()
    if square < 1e-9 or scores.max() ** 2 < 1e-18 * square * residuals.loss:
        nets.clear()  # no node is correlated with the residuals
        return 0.0
    unit = scores.max() * (_ENTRY / square) ** 0.5
    residuals.values /= unit
    units.response *= unit
    return float(scores.max() / unit) * (1 + 1e-6)
