"""One row alone takes a short cut, and must get what it gets among others."""

import warnings

import numpy as np
import pandas as pd
import pytest

import panne
from panne.errors import DataError, ExtrapolationWarning
from panne.model import single_row
from tests.models.samples import CASES, sample_data, sample_model

DATA = sample_data()


def outcome(model, rows, type):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return model.predict(rows, type).iloc[:1], [each.category for each in caught]


@pytest.mark.parametrize("name", [n for n in CASES if not n.endswith(("sam", "spam"))])
def test_a_row_alone_gets_the_same_prediction_and_warnings(name):
    model, rows = sample_model(name), sample_data(12, seed=3)
    rows = rows.assign(x=(1.4 * rows.x - 0.2).mask(np.arange(12) == 0))
    for at, type in enumerate(["response", "link"] * 6):
        alone, twice = (outcome(model, rows.iloc[[at] * count], type) for count in (1, 2))
        pd.testing.assert_series_equal(alone[0], twice[0], rtol=1e-10)
        assert alone[1] == twice[1]


def test_plain_rows_take_the_short_cut_and_others_keep_their_errors():
    data = DATA.assign(flag=DATA.v > 0.5)
    formula = "count ~ s(x, by=f) + s(g) + s(v, by=w) + flag * hour + offset(log(z))"
    model, row = panne.fit(formula, data, family="poisson"), data[:1]
    eta = single_row.linear_predictor(model._model, row)
    assert eta == pytest.approx(model.predict(data, "link").iloc[0], 1e-10)
    for bad in row.assign(z=0), row.assign(f="?"), row.drop(columns="x"), row[[*row, "x"]]:
        with pytest.raises(DataError):
            model.predict(bad)
    with pytest.warns(ExtrapolationWarning):
        model.predict(row.assign(hour=99))
