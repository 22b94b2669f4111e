"""The summary of a model with a baseline or with several predictors."""

from dataclasses import replace

import numpy as np

from panne.errors import OptionError
from panne.families.distributions.distribution import INVERSES
from panne.model import statistics
from panne.model.baseline import baseline
from panne.model.stacking import Stacked
from panne.reporting.regression_summary import regression_summary
from panne.reporting.summary import Summary, Table, number


def response_summary(
    model: Stacked, exponentiate: bool = False, level: float = 0.95, sort: str = "formula"
) -> Summary:
    """Build the tables of a regression, and add the facts that only this kind of model has."""
    first, family, about, facts = model.parts[0], model.family, {}, {}
    has_parameters = first.family.name == "mu"
    if exponentiate is True and has_parameters and family.link == "identity":
        raise OptionError(
            "exponentiate=True needs a log or logit link for every parameter, and mu has none. "
            'See predictors["sigma"].summary(exponentiate=True).'
        )
    summary = regression_summary(model, exponentiate, level, sort)
    head, ordinary, *middle, foot = summary.tables
    if has_parameters:
        ordinary = replace(ordinary, title=ordinary.title.replace("odds ratio", "ratio"))
        about["Links"] = ", ".join(f"{p.family.name}: {p.family.link}" for p in model.parts)
        for part in model.parts[1:]:
            if part.spec.ordinary_names == ("Intercept",) and not part.spec.terms:
                value = INVERSES[part.family.link](part.solution.coefficients[0])
                facts[part.family.name.capitalize()] = number(float(value))
    elif model.call.taus:
        about["Quantiles"] = ", ".join(map(str, model.call.taus))
    elif family.name == "multinomial":
        about["Reference"] = f"{first.spec.response} = {(first.spec.classes or '')[0]}"
    elif family.name == "ordinal":
        about["Grades"] = " < ".join(map(str, first.spec.classes or ()))
    else:
        facts["Events"] = f"{first.solution.details['events']:,}"
        facts["Concordance"] = number(baseline(first)["concordance"][0], 3)
    if np.isfinite(model.solution.loglikelihood):
        facts["Log-likelihood"] = f"{model.solution.loglikelihood:.1f}"
        facts["AIC"] = f"{statistics.aic(model):.1f}"
    rows = [row for row in foot.rows if not row[0].startswith("Partial deviance")]
    last = len(rows) - (rows[-1][0] == "BIC")
    head = replace(head, rows=(head.rows[0], *Table.of_facts(about).rows, *head.rows[1:]))
    foot = replace(foot, rows=(*rows[:last], *Table.of_facts(facts).rows, *rows[last:]))
    return replace(summary, tables=[head, ordinary, *middle, foot])
