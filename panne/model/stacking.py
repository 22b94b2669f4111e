"""Several predictors side by side as one model, so that one posterior answers for all of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from panne.design.arrays import Array, Design
from panne.design.spec import Spec
from panne.engines.ordinary import dense
from panne.engines.posterior import Posterior
from panne.engines.solution import Solution
from panne.families.distributions import DISTRIBUTIONS
from panne.families.joint import Joint
from panne.families.quantile import Quantile
from panne.inference.linear import Linear, diagonal
from panne.model.baseline import baseline, has_baseline
from panne.model.coverage import Coverage
from panne.model.fitted import FittedModel
from panne.predictors import JointFit


class _Quantiles(Quantile):
    """Several of them, whose stacked predictor is none."""

    has_mean = False


class Place(NamedTuple):
    """Where a predictor's ordinary columns and terms are in the stack."""

    columns: range
    terms: range


def _specs(specs: Sequence[Spec], prefixes: Sequence[str]) -> Spec:
    variables = list(dict.fromkeys(v for spec in specs for v in spec.variables))
    ordinary = list(dict.fromkeys(v for spec in specs for v in spec.ordinary_variables))
    at, plain = ({v: place for place, v in enumerate(own)} for own in (variables, ordinary))
    terms, blocks, spans = [], [], []
    names: list[str] = []
    for spec, prefix in zip(specs, prefixes, strict=True):
        moved = [at[variable] for variable in spec.variables]
        for term in spec.terms:
            columns, by = tuple(moved[c] for c in term.columns), term.by
            by = None if by is None else moved[by]
            terms.append(replace(term, label=prefix + term.label, columns=columns, by=by))
        for block in spec.ordinary_blocks:
            blocks.append(tuple((plain[spec.ordinary_variables[v]], code) for v, code in block))
        spans += [(prefix + t, a + len(names), b + len(names)) for t, a, b in spec.ordinary_terms]
        names += [prefix + name for name in spec.ordinary_names]
    merged: dict[str, Any] = {
        name: tuple(dict.fromkeys(item for spec in specs for item in getattr(spec, name)))
        for name in ("sources", "learned", "functions")
    }
    return replace(
        specs[0],
        labels=None,
        terms=tuple(terms),
        variables=tuple(variables),
        ordinary_names=tuple(names),
        ordinary_terms=tuple(spans),
        ordinary_variables=tuple(ordinary),
        ordinary_blocks=tuple(blocks),
        ranges=tuple({text: own for spec in specs for text, own in spec.ranges}.items()),
        **merged,
    )


def _solutions(solutions: Sequence[Solution], independent: bool) -> Solution:
    posteriors: list[Any] = [own.posterior for own in solutions]
    widths, roots = [len(own.coefficients) for own in solutions], [p.root for p in posteriors]
    if independent:
        roots = np.split(block_diag(*roots), np.cumsum([len(root) for root in roots])[:-1])
    start, groups, terms = sum(widths), 0, []
    for posterior, width in zip(posteriors, widths, strict=True):
        terms += [
            replace(own, columns=own.columns + start - width, group=own.group + groups)
            for own in posterior.terms
        ]
        start += len(posterior.root) - width
        groups += 2 + max((own.group for own in posterior.terms), default=0)
    pairs = list(zip(roots, widths, strict=True))
    root = np.vstack([own[:width] for own, width in pairs] + [own[width:] for own, width in pairs])
    between = [own.details.get("between", np.zeros(len(own.coefficients))) for own in solutions]
    df = min(own.details.get("between_df", np.inf) for own in solutions)
    return replace(
        solutions[0],
        coefficients=np.concatenate([own.coefficients for own in solutions]),
        components=tuple(part for own in solutions for part in own.components),
        posterior=Posterior(root, tuple(terms)),
        details={"between": np.concatenate(between), "between_df": df},
    )


def _places(specs: Sequence[Spec]) -> list[Place]:
    places, columns, terms = [], 0, 0
    for spec in specs:
        ends = columns + len(spec.ordinary_names), terms + len(spec.terms)
        places.append(Place(range(columns, ends[0]), range(terms, ends[1])))
        columns, terms = ends
    return places


class Stacked(FittedModel):
    """A model whose columns and terms are those of its `parts`, labelled by their predictors.

    Its own linear predictor means nothing; `split` gives those that do.
    """

    def __init__(
        self, parts: Sequence[FittedModel], places: list[Place], prefixes: list[str], **record: Any
    ) -> None:
        super().__init__(replace(parts[0].record, **record), outliers=parts[0].outliers)
        self.parts, self.places = parts, places
        self.intercepts = {f"{prefix}Intercept" for prefix in prefixes}
        # Questions find the fitted rows in the user's frame through this.
        self.prepared = parts[0].prepared

    @classmethod
    def of_several(cls, joint: JointFit, parts: Sequence[FittedModel]) -> Stacked:
        """Stack parameters, classes or quantiles."""
        call, specs, prefixes = joint.call, [p.spec for p in parts], [f"{n}:" for n in joint.names]
        family = call.family
        assert family is not None
        if call.taus:
            family = _Quantiles(family.name, family.link)
        else:
            kind = DISTRIBUTIONS[family.name]
            links = list(kind.links.values())
            prefixes[0] = prefixes[0] if call.formulas or not links else ""
            family = Joint(family.name, "identity" if "identity" in links else "logit")
        solution = replace(
            _solutions([part.solution for part in parts], bool(call.taus)),
            family=family,
            edf=joint.edf,
            deviance=-2 * joint.loglikelihood,
            null_deviance=-2 * joint.null_loglikelihood,
            loglikelihood=joint.loglikelihood,
            converged=joint.converged,
            notes=joint.notes,
        )
        call = replace(call, formula="; ".join((call.formula, *(call.formulas or ()))))
        spec = _specs(specs, prefixes)
        return cls(parts, _places(specs), prefixes, call=call, spec=spec, solution=solution)

    @classmethod
    def with_baseline(cls, model: FittedModel) -> Stacked:
        """Take the intercept out, and make each threshold of an ordinal model a predictor."""
        spec, solution, posterior = model.spec, model.solution, model.solution.posterior
        assert posterior is not None
        thresholds, width = (
            solution.details.get("thresholds", np.zeros(0)),
            len(spec.ordinary_names),
        )
        count, grades, root = len(thresholds), spec.classes or (), posterior.root
        errors = root[:0]
        if count:
            errors = np.hstack([baseline(model)["loadings"], baseline(model)["own"]])
            root = np.pad(root, ((0, 0), (0, count)))
        names = tuple(f"{low}|{high}" for low, high in zip(grades, grades[1:], strict=False))
        terms = tuple(replace(own, columns=own.columns + count - 1) for own in posterior.terms)
        solution = replace(
            solution,
            coefficients=np.append(solution.coefficients[1:], thresholds),
            posterior=Posterior(np.vstack([root[1:width], errors, root[width:]]), terms),
            details={} if count else {"events": solution.details["events"]},
        )
        spans = [(label, start - 1, stop - 1) for label, start, stop in spec.ordinary_terms[1:]]
        spec = replace(
            spec,
            labels=None,
            ordinary_names=spec.ordinary_names[1:] + names,
            ordinary_terms=(*spans, *((name, k, k + 1) for k, name in enumerate(names, width - 1))),
            ordinary_blocks=spec.ordinary_blocks[1:] + ((),) * count,
        )
        places = [Place(range(width - 1), range(len(spec.terms)))]
        places += [Place(range(k, k + 1), range(0)) for k in range(width - 1, width - 1 + count)]
        return cls([model], places, [""], spec=spec, solution=solution)

    def split(self, linear: Linear) -> list[Linear]:
        """Return each predictor's part of a linear function; an offset goes to the first."""
        parts = []
        for k, (columns, terms) in enumerate(self.places):
            mask = np.zeros(linear.ordinary.shape[1])
            mask[columns] = 1.0
            reads = tuple(read for read in linear.reads if read.position in terms)
            parts.append(
                Linear(linear.ordinary @ diagonal(mask), reads, linear.constant * (k == 0))
            )
        return parts

    def in_part(self, function: Callable[..., Any], position: int, *arguments: Any) -> Any:
        """Call a function of a model and one of its terms on the part that has the term."""
        k = next(k for k, place in enumerate(self.places) if position in place.terms)
        return function(self.parts[k], position - self.places[k].terms.start, *arguments)

    @property
    def root(self) -> Array:
        """The errors of the posterior's shared variables."""
        assert self.solution.posterior is not None
        return self.solution.posterior.root

    def loadings(self, design: Design, k: int, extend: bool) -> Array:
        """Return how one predictor loads, in each row, on the noise that all of them share."""
        (columns, positions), posterior = self.places[k], self.solution.posterior
        assert posterior is not None
        values, used = [dense(design.ordinary[:, columns.start : columns.stop])], list(columns)
        for j in filter(self.keeps, positions):
            term, own = design.terms[j], posterior.terms[j]
            nodes = self.solution.components[j].combine(
                term.inputs(design.columns), own.shared, extend
            )
            by = term.multiplier(design.columns)
            values.append(nodes if by is None else nodes * by[:, None])
            used += own.columns.tolist()
        return np.hstack(values) @ self.root[used]

    # ---- What the parts know of their rows

    @property
    def inferred(self) -> Solution:  # type: ignore[override]
        return self.solution

    @property
    def has_rows(self) -> bool:
        return self.parts[0].has_rows

    def rows(self, data: Any = None, what: str = "This", weighted: bool = True) -> Any:
        if data is not None:
            return super().rows(data, what, weighted)
        return self._design(what), self.parts[0].rows(None, what)[1]

    def _design(self, what: str) -> Design:
        from scipy.sparse import csr_array, hstack

        designs = [part.rows(None, what)[0] for part in self.parts]
        pairs = zip(self.parts, designs, strict=True)
        values = {
            v: x for p, own in pairs for v, x in zip(p.spec.variables, own.columns, strict=True)
        }
        blocks = [own.ordinary for own in designs]
        if has_baseline(self):
            blocks = [blocks[0][:, 1:], np.ones((designs[0].rows, len(self.places) - 1))]
        is_dense = all(isinstance(block, np.ndarray) for block in blocks)
        ordinary = np.hstack(blocks) if is_dense else hstack(list(map(csr_array, blocks)), "csr")
        columns = tuple(values[variable] for variable in self.spec.variables)
        return replace(designs[0], ordinary=ordinary, columns=columns, terms=self.spec.terms)

    @cached_property
    def coverage(self) -> tuple[Coverage, ...]:
        return tuple(own for part in self.parts for own in part.coverage)

    @cached_property
    def importance(self) -> Array:
        return np.concatenate([part.importance for part in self.parts])

    @cached_property
    def tests(self) -> dict[str, Array]:
        tests = [part.tests for part in self.parts]
        return {name: np.concatenate([own[name] for own in tests]) for name in tests[0]}

    @cached_property
    def ordinary_means(self) -> dict[str, Array]:
        means = np.concatenate([part.ordinary_means[""] for part in self.parts])
        if has_baseline(self):
            means = np.append(means[1:], np.zeros(len(self.places) - 1))
        return {"": means}
