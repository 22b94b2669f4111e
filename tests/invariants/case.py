"""A combination's arguments of `fit`, and the fit that its checks share."""

import re
import warnings
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import panne
from tests.invariants import simulation
from tests.invariants.frames import convert_table
from tests.invariants.matrix import CLASSIFIERS, CURVES, DEPENDENCE_TERMS, list_example_terms
from tests.invariants.responses import get_response_model

PARAMETRIC_TERMS = ("z", "f")
QUERY_ROW_COUNT = 12


def list_names(text):
    """Return the set of identifiers in a term or a label."""
    return set(re.findall(r"[A-Za-z_]\w*", text))


@dataclass(frozen=True)
class Inputs:
    """The arguments of one fit, and the `query` rows at which fits are compared.

    The weights are the column that ``options["weights"]`` names, passed as an array if
    `has_array_weights`.
    """

    table: pd.DataFrame
    query: pd.DataFrame
    left_side: str
    terms: tuple[str, ...]
    other_formulas: tuple[str, ...]
    options: dict[str, Any]
    library: str
    has_array_weights: bool

    @property
    def formula(self):
        first = f"{self.left_side} ~ {' + '.join(self.terms)}"
        return [first, *self.other_formulas] if self.other_formulas else first

    def add_terms(self, *terms):
        return replace(self, terms=(*self.terms, *terms))

    def replace_term(self, old, *new):
        return replace(self, terms=(*(term for term in self.terms if term != old), *new))

    def set_options(self, **options):
        return replace(self, options=self.options | options)

    def map_tables(self, function):
        """Apply `function` to the table and to the query rows."""
        return replace(self, table=function(self.table), query=function(self.query))


class Fit(NamedTuple):
    """A result, its warnings, and a function that overwrites the data that `fit` received."""

    model: Any
    inputs: Inputs
    warnings: list[warnings.WarningMessage]
    overwrite_data: Any


class Case:
    """One combination with its data. `predictors` replaces the simulated predictor columns."""

    def __init__(self, combination, directory, seed=0, predictors=None):
        self.combination, self.directory, self.seed = combination, directory, seed
        self.response_model = get_response_model(combination.family)
        self.is_classifier = combination.engine in CLASSIFIERS
        if predictors is None:
            predictors = simulation.simulate_predictors(self.create_rng("predictors"))
        self.predictors = predictors

    def create_rng(self, purpose):
        """Return a generator that does not depend on which other checks have run."""
        checksum = zlib.crc32(f"{self.combination}{purpose}".encode())
        return np.random.default_rng([self.seed, checksum])

    @cached_property
    def selectable_terms(self):
        terms = CURVES[self.combination.curve], list_example_terms()[self.combination.term]
        return tuple(filter(None, terms))

    def simulate_response(self, predictors, offset=0.0):
        """Return `predictors` with the response columns. `offset` adds to the linear predictor."""
        rng, columns = self.create_rng("response"), list(map(list_names, self.selectable_terms))
        eta = simulation.simulate_signal(predictors, self.combination, columns, rng) + offset
        z = 2 * simulation.compute_scores(predictors.z)
        return predictors.assign(**self.response_model.draw_columns(eta, z, rng))

    def build_options(self):
        combination, response_model = self.combination, self.response_model
        # A classifier takes labels and no family.
        has_family = not (self.is_classifier and response_model.has_labels)
        options = {
            "method": combination.engine,
            "family": response_model.name if has_family else None,
            "tau": response_model.tau,
            "weights": None if combination.weights == "unweighted" else "w",
            "missing": None if combination.missing == "complete" else combination.missing,
            "cluster": "g" if combination.dependence == "cluster" else None,
            "interactions": "auto" if combination.search == "auto" else None,
        }
        return {name: value for name, value in options.items() if value is not None}

    def build_inputs(self, table):
        """Add the weights, missing values and private rows to a table that has a response."""
        combination, rng = self.combination, self.create_rng("table")
        table = table.assign(w=simulation.draw_weights(combination.weights, len(table), rng))
        if combination.missing != "complete":
            table = simulation.insert_missing_values(table, rng)
        query = table.dropna().sample(QUERY_ROW_COUNT, random_state=rng)
        if combination.missing == "keep":
            query = pd.concat([query, table[table.x.isna() & table.v.notna()].head(2)])
        terms = *PARAMETRIC_TERMS, *self.selectable_terms, DEPENDENCE_TERMS[combination.dependence]
        parameter = self.response_model.second_parameter
        return Inputs(
            table=simulation.append_private_rows(table, combination),
            query=query.reset_index(drop=True),
            left_side=self.response_model.left_side,
            terms=tuple(filter(None, terms)),
            other_formulas=(f"{parameter} ~ s(z)",) if parameter else (),
            options=self.build_options(),
            library=combination.library,
            has_array_weights=combination.weights == "array",
        )

    @cached_property
    def inputs(self):
        return self.build_inputs(self.simulate_response(self.predictors))

    def fit_inputs(self, inputs):
        frame, overwrite_frame = convert_table(inputs.table, inputs.library, self.directory)
        options, weights = dict(inputs.options), np.empty(0)
        if inputs.has_array_weights:
            options["weights"] = weights = inputs.table[options["weights"]].to_numpy(copy=True)

        def overwrite_data():
            overwrite_frame()
            weights[:] = weights[::-1] ** 3

        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always", panne.PanneWarning)
            model = panne.fit(inputs.formula, frame, **options)
        return Fit(model, inputs, records, overwrite_data)

    @cached_property
    def fit(self):
        """The shared fit. A check must not change it."""
        return self.fit_inputs(self.inputs)

    @property
    def model(self):
        return self.fit.model

    @cached_property
    def model_path(self):
        path = self.directory / f"{self.combination}.panne"
        self.model.save(path)
        return path

    @cached_property
    def loaded_model(self):
        return panne.load(self.model_path)

    @property
    def public_rows(self):
        return self.inputs.table.loc["public"]

    @property
    def fitted_rows(self):
        """The rows that have every value that the formula needs, including any outliers."""
        names = list_names(" ".join(self.inputs.terms))
        if self.combination.missing == "keep":
            # Of the columns with missing values, only v can be outside s(), or in by=.
            names = {"v"} if {"v", CURVES["by_number"]} & set(self.inputs.terms) else set()
        return self.public_rows.dropna(subset=[name for name in self.public_rows if name in names])

    @property
    def data_argument(self):
        """The ``data=`` of methods that read the fitted rows, which a Dask fit does not hold."""
        return {"data": self.fitted_rows} if self.inputs.library == "dask" else {}
