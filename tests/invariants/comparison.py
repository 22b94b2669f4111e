"""Estimates with their standard errors, and assertions on them."""

from typing import NamedTuple

import numpy as np

#: For estimates and their standard errors, in standard errors.
EXACT_TOLERANCE = 0.002


class Estimates(NamedTuple):
    values: np.ndarray
    errors: np.ndarray


def read_estimates(table, column="estimate"):
    """Return `column` and the standard errors of a result's table, flattened."""
    return Estimates(np.ravel(table[column]).astype(float), np.ravel(table["se"]).astype(float))


def predict_link(model, rows):
    """Return the linear predictors at `rows`.

    A classifier has no standard errors, so a tenth of the hinge's margin takes their role. An
    ordinal model gives probabilities, because its predictor's origin moves with the thresholds.
    """
    if hasattr(model, "thresholds"):
        return read_estimates(model.predict(rows, "probability", interval="confidence"), "fit")
    if hasattr(model, "bse"):
        return read_estimates(model.predict(rows, "link", interval="confidence"), "fit")
    values = np.ravel(model.predict(rows, "link"))
    return Estimates(values, np.full(len(values), 0.1))


def list_predictors(model):
    """Return the results of a model's linear predictors."""
    return list(model.predictors.values()) if hasattr(model, "predictors") else [model]


def assert_close(actual, expected, tolerance, description):
    """Assert that NaNs coincide, and that other values are within the absolute `tolerance`."""
    actual, expected = np.broadcast_arrays(np.asarray(actual, float), np.asarray(expected, float))
    assert np.array_equal(np.isnan(actual), np.isnan(expected)), f"{description}: NaNs differ"
    assert not np.isnan(expected).all(), f"{description}: every value is NaN"
    ratios = np.abs(actual - expected) / np.maximum(tolerance, 1e-300)
    index = np.nanargmax(ratios)
    assert ratios.flat[index] <= 1, (
        f"{description}: got {actual.flat[index]:.6g}, expected {expected.flat[index]:.6g}; "
        f"the difference is {ratios.flat[index]:.3g} times the tolerance"
    )


def assert_same_estimates(actual, expected, description, tolerance=EXACT_TOLERANCE):
    """Assert that estimates and standard errors agree within `tolerance` standard errors."""
    margin = tolerance * expected.errors
    assert_close(actual.values, expected.values, margin, description)
    assert_close(actual.errors, expected.errors, margin, f"standard errors of {description}")


def assert_same_predictions(actual_fit, expected_fit, tolerance=EXACT_TOLERANCE):
    """Compare two fits, each at its own query rows."""
    actual, expected = (
        predict_link(fit.model, fit.inputs.query) for fit in (actual_fit, expected_fit)
    )
    assert_same_estimates(actual, expected, "predictions", tolerance)
