"""From a formula and a survey of the rows to the terms and variables of a specification."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from panne.design import contrasts, factor_calls, factors, ordinary
from panne.design.arrays import Term
from panne.design.columns import infinite_error, plain_levels
from panne.design.grouped import GroupSpec
from panne.design.levels import Seen
from panne.design.ranges import freeze_ranges
from panne.design.response import freeze_response
from panne.design.rows import Reader
from panne.design.spec import Spec
from panne.design.survey import Survey
from panne.design.variables import Variable
from panne.errors import DataError, DataWarning, FormulaError, warn
from panne.formula import Formula, Smooth
from panne.formula.algebra import MAX_TERMS
from panne.formula.syntax import Node, name_node, shorten

MAX_BY_LEVELS = 500
MAX_CELLS = 1600  # of a pair with a factor, whose columns are dense; a number counts as four levels
_NUMBER = Seen()


def freeze(formula: Formula, role: str, reader: Reader, survey: Survey, dtype: Any) -> Spec:
    """Check the variables against their terms, and fix levels, codings and labels."""
    outcome, labels = freeze_response(formula.response, role, survey, dtype)
    catalogue = _Catalogue(survey)
    smooths = formula.smooths if role == "classes" else _with_main_effects(formula)
    terms = [term for smooth in _with_periods(smooths) for term in catalogue.terms(smooth, role)]
    _check_distinct((term.label for term in terms), "term")
    _check_shapes(terms)
    for node in dict.fromkeys(node for smooth in smooths for node in smooth.variables):
        if node.kind == "name" and (seen := survey.variables.get(node.text)) and not seen.declared:
            factors.check_date_levels(node.value, seen.used)
    terms = _with_centered_by(terms, catalogue.variables, survey)

    products = _with_by_factors(formula, catalogue)
    nodes = {node.text: node for product in products for node in product}
    place = {text: position for position, text in enumerate(nodes)}
    variables = tuple(catalogue.variable(node, truths_as_levels=True) for node in nodes.values())
    coded = contrasts.code_terms(
        [tuple(place[node.text] for node in product) for product in products],
        variables,
        [catalogue.contrast(node) for node in nodes.values()],
    )
    blocks = tuple(block for term in coded for block in term)
    ordinary.check_width(blocks, variables)
    names: list[str] = []
    spans = []
    for product, term in zip(products, coded, strict=True):
        start = len(names)
        names += [name for block in term for name in ordinary.column_names(block, variables)]
        spans.append((":".join(node.label for node in product) or "Intercept", start, len(names)))
    _check_distinct(names, "coefficient")
    learned = factor_calls.redact_unused_levels(reader.learned, reader.expressions)

    return Spec(
        formula=formula.text,
        role=role,
        outcome=outcome,
        labels=labels,
        terms=tuple(terms),
        variables=tuple(catalogue.variables),
        ordinary_names=tuple(names),
        ordinary_terms=tuple(spans),
        ordinary_variables=variables,
        ordinary_blocks=blocks,
        offsets=tuple(map(catalogue.offset, formula.offsets)),
        sources=tuple(
            Variable(name, name_node(name).text, seen.kind, zone=seen.zone)
            for name, seen in survey.sources.items()
        ),
        learned=tuple(learned.items()),
        weights_name=reader.weights,
        functions=tuple(reader.functions),
        ranges=tuple(freeze_ranges(formula, reader.functions, survey.extents).items()),
        grouped=tuple(
            GroupSpec.of(
                each, partial(catalogue.variable, truths_as_levels=True), catalogue.contrast
            )
            for each in formula.grouped
        ),
    )


def check_rows(formula: Formula, survey: Survey, keepable: Sequence[str]) -> None:
    """Report lost rows and infinite values. ``missing="keep"`` would spare the `keepable`."""
    remedy = "Fill in the missing values, or leave the column out of the formula. "
    if keepable:
        listing = shorten(", ".join(map(repr, keepable)), 200)
        remedy += f'With missing="keep", those of {listing} cost no row. '
    remedy += (
        'If "None" or "NA" is a level there, read the file with keep_default_na=False, '
        'na_values=[""].'
    )
    worst = ", ".join(f"{name!r} in {rows:,}" for name, rows in survey.missing.most_common(5))
    worst += " and more" * (len(survey.missing) > 5)
    if not survey.used:
        if survey.weightless:
            raise DataError("No rows are left: every complete row has weight 0.")
        if not survey.dropped:
            raise DataError("The data have no rows.")
        raise DataError(
            f"No rows are left: all {survey.dropped:,} have a missing value ({worst}). {remedy}"
        )
    most = survey.dropped > survey.used + survey.weightless
    if (finding := survey.attrition.finding(formula.response.label)) or most:
        count = f"{survey.dropped:,} of {sum(survey[:3]):,}"
        subject = f"Most rows, {count}," if most else f"{count} rows"
        bias = f"They differ from the rows kept, so the fit may not hold for them: {finding}. "
        warn(
            f"{subject} are left out for a missing value ({worst}). "
            f"{bias if finding else ''}{remedy}",
            DataWarning,
        )
    for text, rows in survey.infinite.items():
        users = [
            (f"The response {formula.response.label}", (formula.response,)),
            *[(smooth.label, smooth.expressions) for smooth in formula.smooths],
            *[(f"offset({node.label})", (node,)) for node in formula.offsets],
            *[(node.label, (node,)) for product in formula.ordinary for node in product],
            *[(each.label, each.expressions) for each in formula.grouped],
        ]
        label = next(label for label, nodes in users if text in [node.text for node in nodes])
        raise infinite_error(label, rows)


def _check_distinct(labels: Iterable[str], what: str) -> None:
    for label, count in Counter(labels).most_common(1):
        if count > 1:
            raise FormulaError(
                f"More than one {what} would be called {shorten(label)!r}; rename a column, level "
                "or group."
            )


def _check_shapes(terms: Sequence[Term]) -> None:
    """Refuse a whole surface, or a pair with a factor, that would undo a curve's shape."""
    shaped = {term.columns[0]: term for term in terms if term.shape}
    for term in terms:
        if len(term.columns) > 1 and (term.kind or any(term.levels)):
            for curve in (shaped[column] for column in term.columns if column in shaped):
                raise FormulaError(
                    f"{shorten(term.label)} would keep the model from being {curve.shape} as "
                    f"{shorten(curve.label)} asks. Drop one, or give each level a shape with by=."
                )


def _with_main_effects(formula: Formula) -> list[Smooth]:
    """Put s(a) and s(b) before a surface, unless the formula has them or removes them."""
    if all(len(smooth.variables) == 1 for smooth in formula.smooths):
        return list(formula.smooths)
    known = {*formula.removed, *(smooth._replace(name=None).key for smooth in formula.smooths)}
    smooths = []
    for smooth in formula.smooths:
        for main in smooth.main_effects():
            if main.key not in known:
                known.add(main.key)
                smooths.append(main)
        smooths.append(smooth)
    return smooths


def _with_periods(smooths: Sequence[Smooth]) -> list[Smooth]:
    """Name the period of a cycle whose variable has another curve."""
    counts = Counter((smooth.label, smooth.by) for smooth in smooths)
    return [
        smooth._replace(name=f"{smooth.label[:-1]}, period={smooth.period:g})")
        if smooth.period and counts[smooth.label, smooth.by] > 1
        else smooth
        for smooth in smooths
    ]


def _with_centered_by(terms: list[Term], variables: list[Variable], survey: Survey) -> list[Term]:
    """Centre z in ``s(x) + s(x, by=z)``, where the two curves would otherwise have to cancel."""
    plain = {(t.columns, t.period) for t in terms if t.by is None and not any(t.levels)}

    def centered(term: Term) -> Term:
        text = "" if term.by is None else variables[term.by].expression
        if text not in survey.moments or (term.columns, term.period) not in plain:
            return term
        extent = survey.extents[text]
        # An indicator's 0 is a reference group, whose curve s(x) then is.
        if (extent.lows == extent.highs).all() and set(extent.lows.tolist()) <= {0, 1}:
            return term
        return replace(term, by_center=survey.moments[text].mean)

    return [centered(term) for term in terms]


def _with_by_factors(formula: Formula, catalogue: _Catalogue) -> list[tuple[Node, ...]]:
    """List the ordinary terms. A by= factor is one, since each level's curve is centred."""
    products = list(formula.ordinary)
    by_nodes = {s.by.text: s.by for s in formula.smooths if s.by and catalogue.has_levels(s.by)}
    if by_nodes:
        alone = [s.variables for s in formula.smooths if s.by is None] + products
        present = {
            factor_calls.core(nodes[0]).text
            for nodes in alone
            if len(nodes) == 1 and catalogue.has_levels(nodes[0])
        }
        for text, node in by_nodes.items():
            core = factor_calls.core(node).text
            if core not in present and text not in formula.removed:
                present.add(core)
                products.append((node,))
    return [()] * formula.intercept + sorted(products, key=len)


class _Catalogue:
    """Makes each variable once, and numbers those of the ``s()`` terms."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.seen = survey, survey.variables
        self.variables: list[Variable] = []
        self.positions: dict[tuple[str, bool], int] = {}
        self.factors: dict[str, Variable] = {}
        self.by_terms = 0

    def has_levels(self, node: Node) -> bool:
        return self.seen.get(node.text, _NUMBER).kind in ("factor", "boolean")

    def variable(self, node: Node, truths_as_levels: bool = False) -> Variable:
        seen = self.seen.get(node.text)
        if seen is None or (seen.kind == "boolean" and not truths_as_levels):
            return Variable(node.label, node.text)
        if not self.has_levels(node):
            return Variable(node.label, node.text, seen.kind, None, seen.zone, seen.width)
        if node.text not in self.factors:
            levels = seen.levels() if node.kind == "name" else None
            if levels and not seen.declared:
                factors.check_text(node.value, levels, self.survey.used, seen.non_numeric)
            factors.check_count(node.label, seen)
            levels = levels or factor_calls.arrange(node, seen)
            factors.check_spellings(factor_calls.core(node).label, levels)
            frozen = tuple(plain_levels(levels))
            self.factors[node.text] = Variable(node.label, node.text, "factor", frozen)
        return self.factors[node.text]

    def contrast(self, node: Node) -> str:
        if not self.has_levels(node):
            return ""
        seen = self.seen[node.text]
        trend = factor_calls.is_ordered(node, seen)  # R's default, as far as polynomials are sound
        trend = trend and len(seen.used) <= contrasts.MOST_LEVELS["Poly"]
        return factor_calls.named_contrast(node) or ("Poly" if trend else "Treatment")

    def offset(self, node: Node) -> Variable:
        seen = self.seen.get(node.text, _NUMBER)
        if seen.kind == "factor":
            raise factors.not_numbers(node.label, seen.levels(), seen.non_numeric)
        if seen.width or seen.kind == "date":
            raise DataError(f"offset({shorten(node.label)}) must be one number per row.")
        return self.variable(node)

    def position(self, node: Node, truths_as_levels: bool = False) -> int:
        variable = self.variable(node, truths_as_levels)
        if variable.width:
            raise FormulaError(
                f"{shorten(node.label)} gives several columns, so it cannot be in s(); s(x) "
                "finds the curve by itself."
            )
        at = self.positions.setdefault((node.text, variable.levels is None), len(self.variables))
        if at == len(self.variables):
            self.variables.append(variable)
        return at

    def terms(self, smooth: Smooth, role: str) -> list[Term]:
        label, options = smooth.label, smooth[2:9]
        columns = tuple(map(self.position, smooth.variables))
        levels = tuple([len(self.variables[at].levels or ()) for at in columns])
        if len(columns) > 1 and role != "classes":
            _check_surface(smooth, levels)
        for name in ("period", "df", "max_df") if levels[0] else ():
            if getattr(smooth, name):
                raise FormulaError(f"{shorten(label)}: {name}= needs a number, not a factor.")
        if levels[0] and smooth.shape:
            _check_ranked(smooth, self.seen[smooth.variables[0].text])
        if smooth.by is None:
            return [Term(label, columns, levels, None, None, *options)]
        by = self.position(smooth.by, truths_as_levels=True)
        variable = self.variables[by]
        label = f"{label}:{variable.label}"
        if variable.kind == "date":
            raise DataError(f"{shorten(label)}: by= takes a number or a factor, not dates.")
        if variable.levels is None:
            return [Term(label, columns, levels, by, None, *options)]
        self.by_terms += len(variable.levels)
        if len(variable.levels) > MAX_BY_LEVELS or self.by_terms > MAX_TERMS:
            raise FormulaError(
                f"{shorten(label)} asks for {len(variable.levels):,} curves; the limits are "
                f"{MAX_BY_LEVELS} for one term and {MAX_TERMS:,} in all."
            )
        return [
            Term(f"{label}[{level}]", columns, levels, by, code, *options)
            for code, level in enumerate(variable.levels)
        ]


def _check_ranked(smooth: Smooth, seen: Seen) -> None:
    label, (node,) = shorten(smooth.label), smooth.variables
    if smooth.shape not in ("increasing", "decreasing"):
        raise FormulaError(f"{label}: a {smooth.shape} shape needs a number, not a factor.")
    if not factor_calls.is_ordered(node, seen):
        raise FormulaError(
            f"{label}: shape= needs a number or an ordered factor, and the levels of "
            f"{shorten(node.label)} have no order. Write ordered({shorten(node.text)}), with "
            "levels=c(...) if its categories are not in order."
        )


def _check_surface(smooth: Smooth, levels: tuple[int, ...]) -> None:
    label = shorten(smooth.label)
    if len(levels) > 2 and not smooth.kind:
        raise FormulaError(
            f"{label} has {len(levels)} variables, and an interaction takes two. Write te(a, b, c) "
            'for a whole surface in three; groups are for classifiers, such as method="groupsam".'
        )
    if any(levels) and smooth.kind:
        factor = smooth.variables[levels.index(max(levels))]
        raise FormulaError(
            f"{label}: a whole surface needs numeric variables, and {shorten(factor.label)} is a "
            f"factor. For a surface in each level, write by={shorten(factor.text)}."
        )
    if any(levels) and math.prod(count or 4 for count in levels) > MAX_CELLS:
        texts = [shorten(variable.text) for variable in smooth.variables]
        few, many = texts[::-1] if levels[0] > levels[1] else texts
        other = f"(1 | {many}:{few})" if all(levels) else f"(s({few}) | {many})"
        raise FormulaError(
            f"{label} has too many levels for one pair. Write {other}, which takes any number."
        )
