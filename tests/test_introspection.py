"""Every result supports hasattr and inspect, and every figure pickles."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet

import panne
from tests.result_kinds import CALLS, get_model, simulate_data


@pytest.mark.parametrize("kind", CALLS)
def test_unavailable_attributes_raise_attribute_and_panne_errors(kind, tmp_path):
    model = get_model(kind)
    model.save(tmp_path / "model.panne")
    loaded = panne.load(tmp_path / "model.panne")
    for result in (model, loaded, *getattr(loaded, "predictors", {}).values()):
        assert dict(inspect.getmembers(result))["nobs"] == 160
        for name in dir(type(result)):
            if not name.startswith("_") and not hasattr(result, name):
                with pytest.raises(panne.PanneError):
                    getattr(result, name)
    for _, method in inspect.getmembers(model, inspect.ismethod):
        assert "self" not in inspect.signature(method).parameters
    assert hasattr(model, "fittedvalues") and not hasattr(loaded, "fittedvalues")
    is_joint = kind in ("multinomial", "distribution", "quantiles")
    assert (
        hasattr(model, "path")
        == hasattr(model, "plot_path")
        == ("path" in dir(model))
        == (not is_joint)
    )


def test_diagnostics_of_several_quantiles_match_predictions():
    model, data = get_model("quantiles"), simulate_data()
    table = model.diagnostics()
    pd.testing.assert_frame_equal(table, model.diagnostics(data))
    for tau, predictions in model.predict(data).items():
        rows = table[table.tau == tau]
        np.testing.assert_allclose(rows.fitted, predictions)
        np.testing.assert_allclose(rows.residual, data.y - predictions, atol=1e-12)
        assert (rows.residual <= 0).mean() == pytest.approx(tau, abs=0.06)


def test_classifier_plots_each_level_for_each_class():
    model = get_model("groupsam")
    effects = model.partial_dependence("s(g)")
    lines = model.plot("s(g)").axes[0].lines[:3]
    np.testing.assert_allclose(np.concatenate([line.get_ydata() for line in lines]), effects.effect)


def test_surface_with_masked_cells_has_contour_lines():
    data = simulate_data(400).query("x + z < 1")
    model = panne.fit("y ~ te(x, z)", data)
    assert not model.partial_dependence("te(x, z)").supported.all()
    contours = pickle.loads(pickle.dumps(model.plot())).findobj(ContourSet)
    (filled,) = [contour for contour in contours if contour.filled and len(contour.levels) > 5][:1]
    assert any(not c.filled and np.array_equal(c.levels, filled.levels) for c in contours)


@pytest.mark.parametrize("kind", CALLS)
def test_figures_pickle(kind):
    model = get_model(kind)
    figures = [model.plot(), model.plot_diagnostics()]
    if kind in ("binomial", "cox", "ordinal"):
        figures += [model.plot(scale="ratio"), model.plot_path()]
    for figure in figures:
        restored = pickle.loads(pickle.dumps(figure))
        assert [ax.get_ylim() for ax in restored.axes] == [ax.get_ylim() for ax in figure.axes]
