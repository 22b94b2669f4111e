import numpy as np
import pytest

from panne import datasets
from panne.errors import PanneError


@pytest.mark.parametrize("name", datasets.names())
def test_every_data_set_is_described_with_its_source_and_licence(name):
    text = datasets.describe(name).lower()
    assert "source" in text and "licence" in text
    assert len(datasets.load(name)) > 0


def test_slump_is_complete_and_each_column_is_described():
    slump = datasets.load("concrete_slump")
    assert slump.shape == (103, 10) and not slump.isna().any(axis=None)
    assert all(f"`{column}`" in datasets.describe("concrete_slump") for column in slump)


@pytest.mark.parametrize("name", ["concrete_slum", "../setup", None])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(PanneError, match="concrete_slump"):
        datasets.load(name)


@pytest.mark.parametrize(
    ("generate", "relevant", "variance"),
    [(datasets.example1, 6, 0.6), (datasets.example2, 4, 0.64)],
)
def test_examples_are_the_truth_plus_noise_of_the_stated_variance(generate, relevant, variance):
    sample = generate(50_000, 7)
    assert sample.relevant == tuple(sample.data.columns[:relevant])
    np.testing.assert_allclose(sample.components.sum(axis=1), sample.truth)
    assert (sample.data.y - sample.truth).var() == pytest.approx(variance, rel=0.02)
    assert sample.formula.endswith("s(x6) + s(x7)")


def test_components_belong_to_their_columns():
    first, second = datasets.example1(), datasets.example2()
    np.testing.assert_allclose(first.components.x5, -8 * first.data.x5**3)
    assert ((second.components.x3 == 0) == (second.data.x3 <= 0.5)).all()


def test_the_seed_fixes_the_data_and_more_predictors_only_add_columns():
    narrow = datasets.example2(p=5, seed=3).data
    assert datasets.example2(p=9, seed=3).data[narrow.columns].equals(narrow)
    assert not datasets.example2(p=5, seed=4).data.equals(narrow)


def test_too_few_predictors_are_refused():
    with pytest.raises(PanneError, match="p must be a whole number from 6"):
        datasets.example1(p=5)
