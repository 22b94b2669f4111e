"""Checking a loaded model that has a baseline or several predictors."""

from typing import Any

import numpy as np
import pandas as pd

from panne.families.coupled import Coupled
from panne.families.distributions import DISTRIBUTIONS
from panne.families.joint import Parameter
from panne.model.baseline import baseline, has_baseline
from panne.model.fitted import FittedModel
from panne.model.several import SeveralModel
from panne.model.stacking import Stacked
from panne.persistence.consistency import check_model
from panne.persistence.encoding import require
from panne.reporting.response_summary import response_summary

_MOST_CELLS = 1 << 28  # of the root that quantiles get side by side


def check_whole(model: FittedModel | SeveralModel) -> None:
    """Raise an exception unless a model of any kind can predict, summarise and plot."""
    if isinstance(model, SeveralModel):
        _check_several(model)
        _check_stacked(model.stacked)
        return
    check_model(model)
    family, kind = model.solution.family, model.call.kind
    require(has_baseline(model) == isinstance(family, Coupled) == bool(kind), "its family is amiss")
    require((model.spec.follow_up is not None) == (kind == "cox"), "its response is amiss")
    if kind:
        require(model.family.name == kind and not model.spec.grouped, "its family is amiss")
        require(model.spec.ordinary_blocks[:1] == ((),), "its intercept is amiss")
        (_check_hazard if kind == "cox" else _check_thresholds)(model, _noise(model))
        _check_stacked(Stacked.with_baseline(model))


def _noise(model: FittedModel) -> int:
    assert model.solution.posterior is not None
    return model.solution.posterior.root.shape[1]


def _are(values: Any, *shape: int, kind: str = "f") -> bool:
    return values.shape == shape and values.dtype.kind == kind and bool(np.isfinite(values).all())


def _check_thresholds(model: FittedModel, noise: int) -> None:
    known, count = baseline(model), len(model.spec.classes or ()) - 1
    thresholds, failure = model.solution.details["thresholds"], "its thresholds are amiss"
    require(count > 0 and _are(thresholds, count) and np.all(np.diff(thresholds) > 0), failure)
    require(_are(known["loadings"], count, noise) and _are(known["own"], count, count), failure)


def _check_hazard(model: FittedModel, noise: int) -> None:
    known, follow_up, failure = baseline(model), model.spec.follow_up, "its baseline is amiss"
    strata, count = known["strata"], len(known["strata"])
    require(count and _are(strata, count, kind="i") and np.all(np.diff(strata) >= 0), failure)
    require(all(_are(known[name], count) for name in ("times", "log_hazard", "own")), failure)
    for name in ("times", "log_hazard"):
        require(np.all((np.diff(known[name]) >= 0) | (np.diff(strata) > 0)), failure)
    require(_are(known["loadings"], count, noise), failure)
    require(known["concordance"].shape == (1,), failure)
    assert follow_up is not None
    require(len(follow_up.times) in (1, 2) and all(f.levels for f in follow_up.strata), failure)
    require(
        follow_up.stratum_names(strata[[0, -1]]) if follow_up.strata else not strata.any(), failure
    )
    follow_up.times[-1].decode(known["times"][[0, -1]])


def _check_several(model: SeveralModel) -> None:
    call, parts, failure = model.call, model.parts, "its predictors are amiss"
    require(call.family is not None and parts and len(parts) == len(model.joint.names), failure)
    assert call.family is not None
    for part in parts:
        check_model(part)
        require(not part.spec.grouped and part.spec.follow_up is None, failure)
        require(part.spec.outcome == parts[0].spec.outcome, failure)
    families, classes = [part.family for part in parts], parts[0].spec.classes or ()
    noises = list(map(_noise, parts))
    if call.taus:
        expected = [("quantile", tau) for tau in call.taus]
        require([(own.name, own.parameter) for own in families] == expected, failure)
        require(sum(noises) ** 2 <= _MOST_CELLS and not classes, failure)
        return
    links = list(DISTRIBUTIONS[call.family.name].links.items())
    require(call.is_joint and bool(links) != bool(classes) and len(set(noises)) == 1, failure)
    links = links or [("odds", "logit")] * (len(classes) - 1)
    require(families == [Parameter(*pair) for pair in links], failure)


def _check_stacked(model: Stacked) -> None:
    response_summary(model).as_text()
    if not model.spec.functions:
        model.spec.replay(pd.DataFrame(columns=model.spec.columns(), dtype=float))
