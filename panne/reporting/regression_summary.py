"""What the summary of a regression says, in the order of mgcv's."""

import numpy as np
import pandas as pd

from panne.engines import pairs
from panne.errors import OptionError
from panne.inference import bands
from panne.model import statistics
from panne.model.fitted import FittedModel
from panne.model.prediction import check_level
from panne.model.scales import interval, ratio_name
from panne.options import check_flag
from panne.reporting.common_summary import fit_notes, in_order, row_counts, term_table
from panne.reporting.group_summary import group_notes, group_tables
from panne.reporting.summary import Summary, Table, number, term_tables


def regression_summary(
    model: FittedModel, exponentiate: bool = False, level: float = 0.95, sort: str = "formula"
) -> Summary:
    """Build the tables of a regression."""
    check_flag("exponentiate", exponentiate)
    check_level(level)
    if level != 0.95 and not exponentiate:
        raise OptionError("level is that of the limits of exponentiate=True; see also conf_int.")
    title = "Ordinary terms"
    if exponentiate:
        title += f" ({ratio_name(model.family, 'exponentiate=True')}, {100 * level:g}% limits)"
    terms = term_table(model)
    for name in ("p_value", "p_linear"):
        terms.insert(terms.shape[1] - 1, name, model.tests[name] if len(terms) else np.nan)
    terms, coefficients = in_order(terms, sort), statistics.coefficient_table(model)
    df = bands.coefficient_df(model.inferred)
    statistic = "t" if np.min(df, initial=np.inf) < 1e6 or model.family.estimates_scale else "z"
    shown = coefficients
    if exponentiate:
        coefficients = _as_ratios(model, coefficients, level)
        shown = coefficients.drop(columns="se")
    if model.spec.grouped or model.call.cluster:
        shown = shown.copy()
        shown.insert(shown.shape[1] - 1, "df", np.where(df < 1e6, df, np.nan))
    tables = [
        Table.of_facts(_model_facts(model)),
        Table.of_frame(shown.rename(columns={"statistic": statistic}), title),
        *term_tables(terms, f"s() terms ({len(model.kept):,} of {len(terms):,} kept)"),
        *group_tables(model),
        Table.of_facts(_fit_facts(model)),
    ]
    notes = fit_notes(model) + group_notes(model)
    if len(terms) and "pair" in model.tests:
        *columns, share = model.tests["pair"]
        notes.append(
            f"The interaction {pairs.label(model.spec, np.array(columns, int))} would remove about "
            f'{share:.0%} of the deviance that is left. Add it, or try interactions="auto".'
        )
    aliased = list(coefficients.index[coefficients["estimate"].isna()])
    if aliased and not any(aliased[0] in note for note in notes):
        listed = ", ".join(aliased[:10]) + f" and {len(aliased) - 10} more" * (len(aliased) > 10)
        notes.append(f"Not estimated, because the earlier columns determine them: {listed}.")
    return Summary(terms, coefficients, tables, notes)


def _as_ratios(model: FittedModel, table: pd.DataFrame, level: float) -> pd.DataFrame:
    reach, (estimate, se) = (
        bands.reach(bands.coefficient_df(model.inferred), level),
        table.to_numpy().T[:2],
    )
    columns = interval(model.solution, estimate, se, reach, "ratio")
    ratios = pd.DataFrame({"estimate": columns.pop("fit"), **columns}, table.index)
    return ratios.assign(statistic=table["statistic"], p_value=table["p_value"])


def _model_facts(model: FittedModel) -> dict[str, str]:
    spec, call = model.spec, model.call
    return {
        "Family": str(model.family),
        "Event": statistics.event(model) or "",
        "Formula": call.formula,
        "Weights": "" if call.weights is None else spec.weights_name or "given as an array",
        "Method": call.method + f", criterion {call.criterion}" * (call.criterion is not None),
    }


def _fit_facts(model: FittedModel) -> dict[str, str]:
    facts, family, solution = {"Rows": row_counts(model)}, model.family, model.solution
    explained, bic = statistics.deviance_explained(solution), statistics.bic(model)
    explained = 0.0 if abs(explained) < 5e-5 else explained  # never -0.0
    if family.is_normal:
        share = statistics.adjusted_rsquared(model)
        adjusted = f" (adjusted {share:.4f})" * bool(np.isfinite(share))
        facts["R-squared"] = f"{explained:.4f}{adjusted}" * bool(np.isfinite(explained))
        facts["Sigma"] = number(np.sqrt(solution.scale))
    else:
        facts[f"{family.loss_name} explained"] = f"{explained:.1%}" * bool(np.isfinite(explained))
        if family.has_scale or solution.scale != 1:
            facts["Dispersion"] = number(solution.scale)
    if family.scale is not None:
        facts["Dispersion"] = f"{number(family.scale)} (fixed)"
    facts["Total edf"] = f"{solution.edf:.2f}" * bool(np.isfinite(solution.edf))
    facts["BIC"] = f"{bic:.1f}" * bool(np.isfinite(bic))
    return facts
