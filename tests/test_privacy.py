"""Model files and SQL hold nothing of unused rows, and only the labels that prediction needs."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import panne
from tests.result_kinds import CALLS, fit_kind, simulate_data
from tests.test_sql import check

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.PanneWarning")
DATA = simulate_data().assign(
    id=[f"person{code}" for code in np.random.default_rng(1).integers(8, size=160)], w=1.0
)
# Every person has the same rows, so that no term of id can be kept.
BALANCED = pd.concat([DATA.assign(id=f"person{code}") for code in range(3)], ignore_index=True)


def append_unused_row(**changes):
    """Append a row with labels and values of its own, which `changes` exclude from the fit."""
    row = DATA[:1].assign(z=88.8, time=999.0, id="secret", g="secret", grade="secret")
    data = pd.concat([DATA, row.assign(**changes)], ignore_index=True)
    categories = {name: [*DATA[name].cat.categories, "secret"] for name in ("g", "grade")}
    return data.astype({name: pd.CategoricalDtype(own, True) for name, own in categories.items()})


def save_and_read(model, directory):
    model.save(path := directory / "model.panne")
    with zipfile.ZipFile(path) as archive:
        return panne.load(path), archive.read("model.json").decode(), archive.read("arrays.bin")


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {"x": np.nan}) for kind in CALLS),
        *((kind, {"w": 0.0}) for kind in ("gaussian", "cox", "groupsam")),
        *(
            (kind, {"y": 1e6, "g": "a", "id": "person1", "z": 0.5})
            for kind in ("gaussian", "distribution")
        ),
    ],
)
def test_unused_row_changes_no_array_and_adds_no_label(kind, changes, tmp_path):
    terms = " + as.numeric(g) + scale(z)" + (" + s(id)" if "y" in changes else " + id")
    options = {"weights": "w"} if "w" in changes else {}
    model = fit_kind(kind, terms, append_unused_row(**changes), **options)
    _, text, arrays = save_and_read(model, tmp_path)
    assert "secret" not in text and "88.8" not in text
    assert arrays == save_and_read(fit_kind(kind, terms, DATA, **options), tmp_path)[2]
    if kind in ("gaussian", "classic", "binomial", "cox"):
        assert "secret" not in model.to_sql()


@pytest.mark.parametrize("kind", [kind for kind in CALLS if kind != "classic"])
def test_file_omits_levels_of_dropped_term(kind, tmp_path):
    model = fit_kind(kind, " + g + s(id)", BALANCED)
    loaded, text, _ = save_and_read(model, tmp_path)
    assert not any("s(id)" in label for label in model.selected) and "person" not in text
    assert str(loaded.summary()) == str(model.summary())
    np.testing.assert_array_equal(loaded.predict(BALANCED), model.predict(BALANCED))
    table, expected = loaded.partial_dependence("s(id)"), model.partial_dependence("s(id)")
    pd.testing.assert_frame_equal(table.drop(columns="id"), expected.drop(columns="id"))
    assert table.id[0] == "(level 1)"


@pytest.mark.parametrize("term", ["s(id)", "s(id, z)", "s(as.numeric(factor(id)))"])
def test_loaded_model_reads_data_for_dropped_term(term, tmp_path):
    data = BALANCED
    model = fit_kind("binomial", f" + g + {term}", data)
    loaded, text, _ = save_and_read(model, tmp_path)
    assert "person" not in text
    pd.testing.assert_frame_equal(loaded.diagnostics(data), model.diagnostics(data))
    pd.testing.assert_frame_equal(loaded.draws(data, 5), model.draws(data, 5))
    if "as.numeric" in term:
        with pytest.raises(panne.DataError, match="all 3 categories"):
            loaded.diagnostics(data[:3])
        return
    rows = data[:1].assign(id="person1"), data[:1].assign(id="person2")
    pd.testing.assert_frame_equal(loaded.contrast(*rows), model.contrast(*rows))
    pd.testing.assert_series_equal(*(m.exposure("s(id)", data=data).rows for m in (loaded, model)))
    assert loaded.plot("s(id)", data=data[:5], residuals=True).axes[0].get_xlabel() == "id"
    with pytest.raises(panne.DataError, match="does not hold the levels of id"):
        loaded.partial_dependence("s(id)", values=["person1"])


def test_unused_category_keeps_its_position():
    data = DATA.assign(g=DATA.g.cat.set_categories(["a", "secret", "b", "c", "d"]))
    model = panne.fit("y ~ as.numeric(g)", data)
    rows = pd.DataFrame({"g": pd.Categorical(data.g.cat.categories, dtype=data.g.dtype)})
    np.testing.assert_allclose(model.predict(rows), np.polyval(model.params[::-1], range(1, 6)))
    check(model, DATA[["g"]].astype(str))
    for label in ("secret", "None"):
        with pytest.raises(panne.DataError, match="not fitted on"):
            model.predict(pd.DataFrame({"g": [label]}))


@pytest.mark.parametrize(
    "term", ['I(g > "empty")', 'as.numeric(factor(g, levels=c("a", "empty", "b", "c", "d")))']
)
def test_unused_category_in_formula_is_kept(term):
    data = DATA.assign(g=DATA.g.cat.set_categories(["a", "empty", "b", "c", "d", "secret"]))
    model = panne.fit(f"y ~ {term}", data)
    check(model, pd.DataFrame({"g": ["a", "empty", "d"]}))
    assert "secret" not in model.to_sql()


def test_sql_of_series_names_only_fitted_series():
    data = append_unused_row(x=np.nan).assign(t=np.arange(161.0))
    model = panne.fit("y ~ x + s(id) + ar(t, by=g)", data)
    assert "secret" not in model.to_sql() and "person" not in model.to_sql()
    check(model, DATA[["x", "g"]].astype({"g": str}).assign(t=160.0))
