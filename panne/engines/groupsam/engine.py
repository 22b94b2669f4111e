"""From a design to a classifier's path."""

import numpy as np

from panne.design.arrays import Array, Design
from panne.engines.bases.kernel import LOCAL_KERNELS, Kernel
from panne.engines.groupsam import bandwidth
from panne.engines.groupsam.features import Group, kernel_group, ordinary_features, spline_group
from panne.engines.groupsam.options import GroupSAMOptions
from panne.engines.groupsam.path import ClassifierPath
from panne.engines.groupsam.search import LARGE, Search
from panne.engines.groupsam.solver import Loss, Problem
from panne.engines.settings import term_options
from panne.errors import DataError, FormulaError, OptionError, check_choice
from panne.execution import progress

MAX_CLASSES = 200
_NARROWINGS = 2
_SINGLE_PRECISION_ROWS = 2000  # from here on, passes over the features are bound by memory


def run(
    design: Design, method: str, criterion: str | None, options: GroupSAMOptions
) -> ClassifierPath:
    """Fit a classifier along λ, and choose λ by cross-validation.

    Parameters
    ----------
    design : Design
        With class codes as the response.
    method : {"groupsam", "sam", "groupspam"}
    criterion : {None, "cv"}
    options : GroupSAMOptions
    """
    _check(design, method, criterion, options)
    design = design.take(_shuffle(design, options.seed))
    ordinary, base = ordinary_features(design)
    given = options.by_group("bandwidth", [term.label for term in design.terms])
    groups, search = _set_up(design, method, base, given, options)
    steps, chosen, screened = search.run()
    # A given λ refers to given kernels, so only a path of its own may change them.
    for _ in range(_NARROWINGS if method == "groupsam" and options.lambdas is None else 0):
        if search.is_flawless(steps[chosen]):
            break
        bandwidths = _narrowed(design, groups, search.residuals(steps[chosen]), given)
        if bandwidths is None:
            break
        del search  # and its features
        finer, search = _set_up(design, method, base, bandwidths, options)
        trial = search.run()
        if not search.beats(trial[0][trial[1]], steps[chosen], 2.0):
            break
        groups, (steps, chosen, screened) = finer, trial
    return ClassifierPath(
        steps=steps,
        chosen=chosen,
        ordinary=ordinary,
        groups=groups,
        statuses=["factor" if all(term.levels) else "smooth" for term in design.terms],
        codes=design.response.astype(np.intp),
        weights=_shares(design) * design.rows,
        folds=int(search.folds.max()),
        tolerance=options.tolerance,
        notes=_notes(design, groups, screened, options),
    )


def _shares(design: Design) -> Array:
    weights = design.prior_weights() / design.prior_weights().max()
    return weights / weights.sum()


def _set_up(
    design: Design,
    method: str,
    base: Array,
    bandwidths: list[float | None],
    options: GroupSAMOptions,
) -> tuple[list[Group], Search]:
    """Build the features of every group, the folds, and the search over them."""
    single = design.rows > _SINGLE_PRECISION_ROWS and options.tolerance >= 1e-3
    dtype, shares = np.float32 if single else np.float64, _shares(design)
    labels = [term.label for term in design.terms]
    kinds, given_taus = options.by_group("kernel", labels), options.by_group("tau", labels)
    groups, features, strengths, taus = [], [base], [np.ones(len(base))], [0.0]
    for j, term in enumerate(progress(design.terms, "Groups")):
        data = term.inputs(design.columns), term.levels, shares
        if method == "groupsam":
            rank = options.max_rank or min(max(256, *term.levels), 1024)
            limits = options.kernel_tolerance or 1e-3, rank
            group, rows = kernel_group(*data, kinds[j] or "gaussian", bandwidths[j], *limits)
        else:
            group, rows = spline_group(*data, together=method == "groupspam")
        groups.append(group)
        features += [each.astype(dtype, copy=False) for each in rows]
        strengths += [block.strengths for block in group.blocks]
        taus += [given_taus[j] or 1.0] * len(rows)

    codes = design.response
    folds = _stratify(codes, min(options.folds or (5 if design.rows < LARGE else 2), design.rows))
    fitted = shares * (folds != np.arange(folds.max() + 1)[:, None])
    classes = np.arange(codes.max() + 1) if codes.max() > 1 else np.array([1])
    problem = Problem(
        features=np.concatenate(features, dtype=dtype),
        strengths=np.concatenate(strengths),
        sizes=np.array([len(block) for block in strengths]),
        signs=np.where(codes == classes[:, None], 1, -1).astype(dtype),
        shares=(fitted / fitted.sum(axis=1, keepdims=True).clip(1e-300)).astype(dtype),
        loss=Loss(1.0, hinge=False) if method == "groupspam" else Loss(options.mu or 0.5),
    )
    return groups, Search(problem, np.array(taus), folds, options)


def _narrowed(
    design: Design, groups: list[Group], residuals: Array, given: list[float | None]
) -> list[float | None] | None:
    """Return every group's bandwidth if the residuals ask for a smaller one in some."""
    # Enough rows to see a gross misfit, which alone is worth another fit.
    rows = slice(900 if len(groups) <= 30 else 400)
    sample, residuals = design.take(rows), residuals[:, rows]
    products = (residuals.T @ residuals).astype(np.float32)
    np.fill_diagonal(products, 0)
    bandwidths, changed = list(given), False
    for j, (term, group) in enumerate(zip(design.terms, groups, strict=True)):
        kernel = group.basis
        if isinstance(kernel, Kernel) and given[j] is None and kernel.kind in LOCAL_KERNELS:
            found = bandwidth.narrower(kernel, term.inputs(sample.columns), products, len(groups))
            bandwidths[j], changed = found or kernel.bandwidth, changed or found is not None
    return bandwidths if changed else None


def _check(design: Design, method: str, criterion: str | None, options: GroupSAMOptions) -> None:
    check_choice("method", method, ("groupsam", "sam", "groupspam"))
    name = f'method="{method}"'
    if criterion not in (None, "cv"):
        raise OptionError(
            f"criterion={criterion!r} does not apply to {name}, which has no likelihood: "
            'λ is chosen by cross-validation ("cv").'
        )
    options.check_method(method)
    if design.offset is not None:
        raise FormulaError(f"{name} does not support offset().")
    for term in design.terms:
        if given := term_options(term):
            raise FormulaError(f"{name} does not support {given[0]}, which {term.label} has.")
    classes = len(np.unique(design.response))
    if classes < 2:
        raise DataError(f"{name} needs at least two classes, but the rows used have one class.")
    if classes > MAX_CLASSES:
        raise DataError(
            f"The response has {classes} classes, and {name} takes at most {MAX_CLASSES}. "
            'For a numeric response, use method="panne".'
        )


def _shuffle(design: Design, seed: int) -> Array:
    """Return a random order of the rows that depends on their values, not on their positions."""
    terms = sorted(design.terms, key=lambda term: term.label)
    keys = [x for term in terms for x in term.inputs(design.columns)]
    if keys and len(np.unique(keys[0])) == design.rows:
        order = np.argsort(keys[0])
    else:
        # One fixed mixture stands for the ordinary columns, which may be many and sparse.
        # Its coefficients follow the columns' moments, so the order of the terms changes nothing.
        x = design.ordinary
        moments = np.float32([x.sum(axis=0), (x * x).sum(axis=0)])
        mixture = x @ np.sqrt(2 + np.lexsort(moments).argsort())
        order = np.lexsort([design.prior_weights(), design.response, mixture, *keys[::-1]])
    return order[np.random.default_rng(seed).permutation(design.rows)]


def _stratify(codes: Array, count: int) -> Array:
    """Deal the rows to folds 1 to `count`, class by class, whatever the classes are called."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    folds = np.empty(len(codes), np.intp)
    folds[np.argsort(first[inverse], kind="stable")] = 1 + np.arange(len(codes)) % count
    return folds


def _notes(
    design: Design, groups: list[Group], screened: bool, options: GroupSAMOptions
) -> tuple[str, ...]:
    notes = []
    if not screened and options.entry_level < 1:
        notes.append(
            "Groups too weak to be told from noise one by one predict better together, so they "
            "were let in. Some of the kept groups may be noise."
        )
    errors = [group.error for group in groups]
    if max(errors, default=0.0) > 10 * (options.kernel_tolerance or 1e-3):
        notes.append(
            f"The landmarks of {design.terms[np.argmax(errors)].label} leave out "
            f"{max(errors):.1%} of its kernel's trace; max_rank allows more."
        )
    return tuple(notes)
