"""A model's predictions from its file and from its SQL."""

import contextlib
import sqlite3

import numpy as np
import pandas as pd
import pytest

import panne


def check_file_and_sql(model, new, folder):
    model.save(folder / "model.panne")
    loaded = panne.load(folder / "model.panne")
    pd.testing.assert_frame_equal(*(m.predict(new, interval="confidence") for m in (model, loaded)))
    pytest.importorskip("sqlglot")
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("new", database)
        for extrapolate in ("hold", "linear"):
            query = f"SELECT {model.to_sql('sqlite', extrapolate=extrapolate)} FROM new"
            expected = model.predict(new, extrapolate=extrapolate)
            np.testing.assert_allclose(np.ravel(database.execute(query).fetchall()), expected, 1e-9)
