"""What a summary says of random effects, ``ar()`` and ``cluster=``."""

import numpy as np
import pandas as pd

from panne.design.grouped import GroupSpec
from panne.engines.random import RandomEffect
from panne.model import groups
from panne.model.fitted import FittedModel
from panne.reporting.summary import Table

_SINGULAR = 1e-3  # a variance, over what the rows can resolve or over the largest one


def _correlations(own: GroupSpec, effect: RandomEffect) -> list[str]:
    if effect.ends is not None:
        unit = " day" + "s" * (effect.step != 1) if own.variables[0].is_time else ""
        return [f"{effect.correlations[0, 0]:.2f} at {effect.step:.4g}{unit} apart"]
    correlated = 2 if effect.functions.span else len(effect.names)
    shown = effect.correlations * np.outer(*[effect.deviations[:, 0] > 0] * 2)
    return [
        "  ".join(f"{value:.2f}" for value in row[: k * (k < correlated)])
        for k, row in enumerate(shown)
    ]


def group_tables(model: FittedModel) -> list[Table]:
    """Tabulate the variance components, if there are any."""
    if not (pairs := groups.in_formula_order(model)):
        return []
    table = groups.variance_components(model)
    counts = [
        f"{len(e.keys):,}" * (not k and bool(own.factors))
        for own, e in pairs
        for k in range(len(e.names))
    ]
    table.insert(1, "levels", [*counts, ""])
    table["correlation"] = [text for pair in pairs for text in _correlations(*pair)] + [""]
    table = table if model.family.has_scale else table[:-1]
    index = pd.Index(table.pop("group"))
    return [
        Table.of_frame(table.set_axis(index), "Random effects (standard deviations, 95% limits)")
    ]


def group_notes(model: FittedModel) -> list[str]:
    """Say what was added unasked, which covariances are singular, and how clusters were used."""
    notes = []
    for own, effect in groups.in_formula_order(model):
        label, (sd, _, upper) = own.term.label, effect.deviations.T
        if not own.written:
            notes.append(
                f"The data prefer autocorrelated noise to a rougher curve, so {label} was added. "
                "To fit without it, pass options=PanneOptions(autocorrelation=False)."
            )
        elif own.term.kind == "effects" and (
            (sd**2 <= _SINGULAR * upper**2).any()
            or np.linalg.eigvalsh(effect.correlations)[0] < _SINGULAR
        ):
            notes.append(
                f"The covariance of {label} is singular: a variance is zero, or one effect follows "
                "from the others. The fit is valid, and a simpler term would do as well."
            )
    if model.call.cluster is not None:
        count, name = model.solution.details["clusters"], model.call.cluster
        notes.append(f"Errors and tests allow for dependence within {count:,} clusters of {name}.")
    return notes
