"""The units of a numeric by= variable change no standard error."""

import numpy as np
import pandas as pd
import pytest

from panne import fit, load


def compute_standard_errors(model, rows, unit):
    return np.concatenate(
        [
            model.predict(rows, interval="confidence").se,
            model.draws(rows, n=200).std(axis=1),
            model.contrast(rows, rows.assign(v=0.0)).se,
            model.marginal_effects("v", data=rows).se * unit,
        ]
    )


@pytest.mark.parametrize("formula", ["y ~ line + s(x, by=v)", "y ~ s(x) + s(x, u, by=v) + v"])
@pytest.mark.parametrize("effect_size", [0.0, 2.0])
@pytest.mark.parametrize("missing_count", [0, 20])
def test_standard_errors_do_not_depend_on_by_units(formula, effect_size, missing_count, tmp_path):
    x, u, v, noise = np.random.default_rng(3).normal(size=(4, 200))
    table = pd.DataFrame({"x": x, "u": u, "y": x + effect_size * v * np.sin(2 * x) + noise})
    table = table.assign(line=x, x=table.x.mask(table.index < missing_count))
    errors = []
    for unit in (1.0, 1e4):
        scaled = table.assign(v=unit * v)
        fit(formula, scaled, missing="keep").save(tmp_path / "model")
        rows = scaled.tail(3).assign(x=[0.5, -1.0, np.nan])
        errors.append(compute_standard_errors(load(tmp_path / "model"), rows, unit))
    np.testing.assert_allclose(errors[1], errors[0], rtol=0.02)
