"""What the summaries of regressions and classifiers both say."""

import numpy as np
import pandas as pd

from panne.errors import check_choice
from panne.model import effects
from panne.model.fitted import FittedModel


def term_table(model: FittedModel) -> pd.DataFrame:
    """Return the columns of ``summary().terms`` that every engine has."""
    parts = model.solution.components
    columns = {
        "status": [part.status for part in parts],
        "nodes": np.array([effects.active(part).sum() for part in parts], int),
        "edf": np.array([part.edf for part in parts], float),
        "importance": model.importance,
        "note": [part.note for part in parts],
    }
    return pd.DataFrame(columns, model.labels)


def in_order(terms: pd.DataFrame, sort: str) -> pd.DataFrame:
    """Keep the terms in the formula's order, or put the most important first."""
    check_choice("sort", sort, ("formula", "importance"))
    if sort == "formula":
        return terms
    return terms.sort_values("importance", ascending=False, kind="stable")


def row_counts(model: FittedModel) -> str:
    """Say how many rows were used and left out."""
    record, text = model.record, f"{model.solution.nobs:,} used"
    text += f", {record.rows_dropped:,} dropped" + " (missing values)" * (record.rows_dropped > 0)
    text += f", {record.outlier_count:,} set aside (wild response)" * (record.outlier_count > 0)
    return text + f", {record.rows_weightless:,} of weight 0" * (record.rows_weightless > 0)


def fit_notes(model: FittedModel) -> list[str]:
    """Return what the summary must add about this fit."""
    notes, record = list(model.solution.notes), model.record
    if not model.solution.converged and not any("converge" in note for note in notes):
        notes.insert(0, "The fit did not converge.")
    if record.step != record.chosen:
        notes.append(f"This is step {record.step} of the path; {record.chosen} was chosen.")
    return notes
