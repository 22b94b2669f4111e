"""Invariant 10: files, SQL and pickles hold nothing of unused rows, and no needless labels."""

import pickle
import struct

from tests.invariants.comparison import list_predictors
from tests.invariants.matrix import Not
from tests.invariants.registry import register_check
from tests.invariants.simulation import PRIVATE_NUMBER, PRIVATE_TEXT


def assert_absent(content, texts, description):
    # NumPy stores text as UTF-32.
    for text in texts:
        is_present = any(text.encode(encoding) in content for encoding in ("utf-8", "utf-32-le"))
        assert not is_present, f"{description} holds {text!r}"


def assert_no_private_values(content, description):
    assert_absent(content, [PRIVATE_TEXT, str(int(PRIVATE_NUMBER))], description)
    assert struct.pack("<d", PRIVATE_NUMBER) not in content, f"{description} holds {PRIVATE_NUMBER}"


@register_check(10, sample_size=10)
def check_unused_rows_in_file(case):
    assert_no_private_values(case.model_path.read_bytes(), "the model file")


@register_check(10)
def check_unused_rows_in_pickle(case):
    assert_no_private_values(pickle.dumps(case.model), "the pickle")


@register_check(10, sample_size=4, engine=Not("panne-classic"))
def check_needless_labels(case):
    """Look for the levels of a dropped factor, and for the labels of clusters."""
    model, path = case.fit_inputs(case.inputs.add_terms("s(site)")).model, case.directory / "labels"
    is_dropped = not any("site" in label for label in model.selected)
    labels = list(case.predictors.site.cat.categories) if is_dropped else []
    if case.combination.dependence == "cluster":
        labels += list(case.predictors.g.cat.categories)
    model.save(path)
    assert_absent(path.read_bytes(), labels, "the model file")
    if not case.is_classifier:
        sql = list_predictors(model)[0].to_sql(type="link").encode()
        assert_no_private_values(sql, "the SQL")
        assert_absent(sql, labels, "the SQL")
