"""What the summary of a classifier says."""

import numpy as np
import pandas as pd

from panne.model import classification
from panne.model.fitted import FittedModel
from panne.reporting.common_summary import fit_notes, in_order, row_counts, term_table
from panne.reporting.summary import Summary, Table, number, term_tables

_MOST_CLASSES = 12  # that get a column each
_BASES = {"groupsam": "kernels", "sam": "splines", "groupspam": "splines"}


def classifier_summary(model: FittedModel, sort: str = "formula") -> Summary:
    """Build the tables of a classifier."""
    terms, confusion = term_table(model), classification.confusion(model)
    terms.insert(1, "variables", np.array([len(term.columns) for term in model.spec.terms], int))
    terms.insert(terms.shape[1] - 1, "p_value", np.nan)
    terms, coefficients = in_order(terms, sort), pd.DataFrame(classification.estimates(model))
    few, notes = len(confusion) <= _MOST_CLASSES, fit_notes(model)
    tables = [
        Table.of_facts(_model_facts(model)),
        *([_by_class(coefficients, "Ordinary terms")] if few else []),
        *term_tables(terms, f"Groups ({len(model.kept):,} of {len(terms):,} kept)"),
        _confusion(confusion, few),
        Table.of_facts(_fit_facts(model)),
    ]
    if not few:
        notes.append("With so many classes, see params and confusion for the full tables.")
    aliased = list(coefficients.index[coefficients.isna().any(axis=1)])
    if aliased:
        listed = ", ".join(aliased[:10]) + f" and {len(aliased) - 10} more" * (len(aliased) > 10)
        notes.append(f"Not estimated, because the earlier columns determine them: {listed}.")
    return Summary(terms, coefficients, tables, notes)


def _by_class(frame: pd.DataFrame, title: str) -> Table:
    """Format a frame whose headers are the user's labels, which must not choose a format."""
    table = Table.of_frame(frame.set_axis(range(frame.shape[1]), axis=1), title)
    return Table(title, ("", *map(str, frame.columns)), table.rows, table.align)


def _confusion(confusion: pd.DataFrame, few: bool) -> Table:
    if few:
        return _by_class(confusion, "Cross-validated classes (rows observed, columns predicted)")
    counts = {"rows": confusion.sum(axis=1), "right": np.diag(confusion)}
    return Table.of_frame(pd.DataFrame(counts), "Cross-validated classes")


def _model_facts(model: FittedModel) -> dict[str, str]:
    call, classes = model.call, classification.classes(model)
    loss = "squared" if call.method == "groupspam" else "hinge"
    rule = f"positive values favour {classes[1]}"
    return {
        "Method": f"{call.method} ({loss} loss, {_BASES[call.method]})",
        "Formula": call.formula,
        "Classes": f"{len(classes)}; {rule if len(classes) == 2 else 'each against the rest'}",
        "Weights": "" if call.weights is None else model.spec.weights_name or "given as an array",
    }


def _fit_facts(model: FittedModel) -> dict[str, str]:
    details = model.solution.details
    return {
        "Rows": row_counts(model),
        "Lambda": number(details["lambda"]) if model.spec.terms else "",
        "Accuracy": f"{details['accuracy']:.4f} in {details['folds']}-fold cross-validation "
        f"(the largest class alone: {details['majority']:.4f})",
    }
