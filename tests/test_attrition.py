"""Rows that are lost to missing values, and differ from the rest."""

import numpy as np
import pandas as pd
import pytest

from panne.design.prepare import prepare
from panne.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::panne.errors.PanneWarning")


def loans():
    row = np.arange(1000)
    bad = np.where(row < 100, row % 20 < 11, row % 4 == 0)
    frame = pd.DataFrame({"income": np.where(row < 100, np.nan, row), "age": row % 50, "bad": bad})
    return frame.assign(status=np.where(bad, "bad", "good"), n=1 * bad)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("left", "role", "finding"),
    [
        ("status", "binary", "status is 'bad' in 55% of them and 25% of the rest"),
        ("bad", "binary", "bad is True in 55% of them and 25% of the rest"),
        ("n", "classes", "n is 1 in 55% of them and 25% of the rest"),
        ("I(10 * n)", "numeric", "averages 5.5 in them and 2.5 in the rest"),
        ("cbind(n, 1 - n)", "binary", "averages 0.55 in them and 0.25 in the rest"),
    ],
)
def test_a_clear_difference_is_reported_with_its_columns(left, role, finding, lazy):
    data = pytest.importorskip("dask.dataframe").from_pandas(loans(), 20) if lazy else loans()
    with pytest.warns(DataWarning, match=rf"100 of 1,000 rows .*'income' in 100\).*{finding}"):
        prepare(f"{left} ~ s(income) + age", data, response=role)


def test_rows_without_a_response_are_not_compared():
    frame = loans().assign(n=lambda d: d.n.mask(d.income.isna() & ~d.bad))
    with pytest.warns(DataWarning, match="averages 1 in them"):
        prepare("n ~ income", frame)
    prepare("n ~ age", frame)


def test_rows_that_are_missing_at_random_give_no_warning():
    random = np.random.default_rng(0)
    for rows in (60, 200, 5000) * 30:
        x = np.where(random.uniform(size=rows) < 0.15, np.nan, 1.0)
        for y in (np.exp(2 * random.normal(size=rows)), random.uniform(size=rows) < 0.03):
            prepare("y ~ x", {"x": x, "y": y})
