"""A fitted model with its rows, and the statistics that stand in for them when they are gone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design, InMemory, Partitions
from panne.design.factors import unseen_level
from panne.design.prepare import Prepared
from panne.design.snapshot import collect_frame, compact_index
from panne.design.spec import Replayed, Spec
from panne.engines.bases.groups import find
from panne.engines.default import term_tests
from panne.engines.pairs import strong_pair
from panne.engines.solution import Path, Solution
from panne.errors import ConvergenceWarning, DataError, DataWarning, check_choice, warn
from panne.estimation import Call, estimate
from panne.execution import one_blas_thread
from panne.families import Family
from panne.formula.syntax import shorten
from panne.inference.noise import with_noise
from panne.model.coverage import Coverage, coverage, importance, ordinary_means


@dataclass(frozen=True)
class Record:
    """A fit without its rows: the model at row `step` of the path, and how it was asked for.

    Until the path is needed, it is empty and both rows are -1; see `FittedModel.with_path`.
    """

    call: Call
    spec: Spec
    solution: Solution
    path: dict[str, Array]
    chosen: int
    step: int
    rows_dropped: int
    rows_weightless: int
    outlier_count: int = 0


def stored_names(record: Record) -> tuple[str, ...]:
    """Name the statistics of a `FittedModel` that need its rows, and that a model file holds."""
    own = ("typical",) if record.solution.family is None else ("tests", "ordinary_means")
    return ("coverage", "importance", *own)


class FittedModel:
    """What every table, plot and model file is made from.

    Parameters
    ----------
    record : Record
    prepared, path : optional
        The fitted rows and the engine's run, which a loaded model lacks.
    statistics : mapping, optional
        Values for some of `stored_names`, in place of computing them from the rows.
    outliers : pandas.Index, optional
        The rows that were set aside, which a model file only counts.
    """

    def __init__(
        self,
        record: Record,
        prepared: Prepared | None = None,
        path: Path | None = None,
        statistics: Mapping[str, Any] | None = None,
        outliers: pd.Index | None = None,
    ) -> None:
        self.outliers = outliers
        self.record, self.prepared, self.path = record, prepared, path
        self.call, self.spec, self.solution = record.call, record.spec, record.solution
        vars(self).update(statistics or {})

    @classmethod
    def estimated(cls, call: Call, data: Any) -> FittedModel:
        """Fit `data` and take the chosen model, with a warning if it did not converge."""
        prepared, path, outliers = estimate(call, data)
        solution = path.best
        record = Record(
            call=call,
            # No prediction needs the clusters.
            spec=replace(prepared.spec, grouped=()) if call.cluster else prepared.spec,
            solution=solution,
            path={},
            chosen=-1,
            step=-1,
            rows_dropped=prepared.rows_dropped,
            rows_weightless=prepared.rows_weightless,
            outlier_count=len(outliers),
        )
        if not solution.converged or solution.details.get("separated"):
            warn(" ".join(solution.notes) or "The fit did not converge.", ConvergenceWarning)
        return cls(record, prepared, path, outliers=outliers)

    @cached_property
    def with_path(self) -> Record:
        """The record with the table of the path, which the engine may follow only now."""
        if self.record.path or self.path is None:
            return self.record
        with one_blas_thread():
            table, chosen = self.path.table, int(self.path.chosen)
        return replace(self.record, path=table, chosen=chosen, step=chosen)

    @cached_property
    def inferred(self) -> Solution:
        """The solution with its model of the noise, which bands and intervals need."""
        if self.prepared is None or self.call.method != "panne":
            return self.solution
        with one_blas_thread():
            noisy = with_noise(self.prepared.partitions, self.spec.terms, self.solution)
        # The clusters' scores have already shown the noise.
        return replace(noisy, posterior=self.solution.posterior) if self.call.cluster else noisy

    @property
    def complete(self) -> Record:
        """The record with all that is otherwise computed when it is needed."""
        return replace(self.with_path, solution=self.inferred)

    def at(self, step: int) -> FittedModel:
        """Return the model at another row of the engine's path."""
        assert self.path is not None
        with one_blas_thread():
            record = replace(self.with_path, solution=self.path.solution(step), step=step)
        return FittedModel(record, self.prepared, self.path, outliers=self.outliers)

    def __getstate__(self) -> dict[str, Any]:
        outliers = None if self.outliers is None else compact_index(self.outliers)
        state = {**vars(self), "outliers": outliers}
        if self.prepared is None or self.has_rows:
            return state
        # A cluster stays behind, so what needs its rows is computed now.
        return {
            **state,
            **self.stored(),
            "record": self.complete,
            "prepared": None,
            "path": None,
        }

    @property
    def family(self) -> Family:
        """The family of a regression."""
        assert self.solution.family is not None
        return self.solution.family

    @cached_property
    def kept(self) -> list[int]:
        """The positions of the ``s()`` terms that were kept."""
        return [j for j in range(len(self.spec.terms)) if self.keeps(j)]

    def keeps(self, position: int) -> bool:
        """Tell whether a term was kept."""
        return self.solution.components[position].basis is not None

    @property
    def labels(self) -> pd.Index:
        """The labels of all ``s()`` terms."""
        return pd.Index([term.label for term in self.spec.terms], name="term", dtype=str)

    # ---- The rows

    @property
    def has_rows(self) -> bool:
        """Whether the fitted rows are in memory."""
        return self.prepared is not None and self.prepared.design is not None

    def collect_frame(self, data: Any, *extra_columns: Any) -> Any:
        """Evaluate a lazy frame once, in the model's columns and `extra_columns`.

        Each of `extra_columns` is a name or a list of names; any other value is ignored.
        """
        if data is None:
            return None
        extra = [
            name
            for names in extra_columns
            for name in (names if isinstance(names, list | tuple | pd.Index) else [names])
            if isinstance(name, str)
        ]
        return collect_frame(data, [*self.spec.columns(response=True), *extra])

    def rows(
        self, data: Any = None, what: str = "This", weighted: bool = True
    ) -> tuple[Design, pd.Index]:
        """Return the fitted rows, or the usable rows of `data`, with the response.

        `weighted` says whether the caller depends on the rows' weights.
        """
        if data is not None:
            if weighted and self.call.weights is not None and self.spec.weights_name is None:
                raise DataError(
                    f"{what} depends on the weights, and data= cannot supply those that were an "
                    'array. Put them in a column, and fit with weights="column_name".'
                )
            replayed = self.spec.replay(data, response=True, functions=self.call.functions)
            if not replayed.design.rows:
                raise DataError("The data have no complete rows.")
            self.check_unseen(replayed)
            return replayed.design, replayed.index[replayed.complete]
        if self.prepared is None or self.prepared.design is None:
            raise DataError(
                f"{what} needs rows, which a loaded or distributed fit does not hold; pass data=."
            )
        return self.prepared.design, self.prepared.index

    def check_unseen(self, replayed: Replayed, unseen: str = "warn") -> None:
        """Warn of new levels of shrunk terms and of new groups or, if asked to, refuse them."""
        check_choice("unseen", unseen, ("warn", "raise"))
        found = {}
        for variable, (level, rows) in replayed.unseen.items():
            if unseen == "raise":
                raise unseen_level(variable.label, level, variable.labels)
            found[variable.label] = level, rows
        specs = {own.term: own for own in self.spec.grouped}
        for effect, own in self.solution.grouped(replayed.design):
            if len(new := own.keys[(own.keys >= 0) & (find(effect.keys, own.keys) < 0)]):
                found[own.term.group] = level, _ = specs[own.term].levels(new[:1])[0], len(new)
                if unseen == "raise":
                    raise unseen_level(
                        own.term.group, level, list(specs[own.term].levels(effect.keys))
                    )
        if found:
            listing = [
                f"{shorten(repr(level))} of {shorten(label)} ({rows:,} row{'s' * (rows > 1)})"
                for label, (level, rows) in list(found.items())[:5]
            ]
            warn(
                f"There are levels that the model was not fitted on, such as {', '.join(listing)}. "
                "Their effect is taken as 0, and intervals allow for its variance.",
                DataWarning,
            )

    def partitions(self, data: Any = None, what: str = "This") -> Partitions[Design]:
        """Return the rows as `rows` does, but also those of a distributed fit."""
        if data is None and self.prepared is not None:
            return self.prepared.partitions
        return InMemory(self.rows(data, what)[0])

    @cached_property
    def fitted_link(self) -> Array:
        """The linear predictor of the fitted rows."""
        if not self.has_rows:
            raise DataError(
                "A loaded or distributed fit does not hold its rows; use predict(data) or "
                "residuals(data=)."
            )
        return self.solution.linear_predictor(self.rows()[0])

    # ---- Statistics of the rows

    def stored(self) -> dict[str, Any]:
        """Return the statistics of `stored_names`."""
        return {name: getattr(self, name) for name in stored_names(self.record)}

    @cached_property
    def coverage(self) -> tuple[Coverage, ...]:
        """Where each term has data."""
        return coverage(self.partitions(), self.spec.terms, self.solution)

    @cached_property
    def importance(self) -> Array:
        """The standard deviation of each term's effect."""
        return importance(self.partitions(), self.solution)

    @cached_property
    def tests(self) -> dict[str, Array]:
        """The p-values of each term of a regression, and any strong pair that it lacks."""
        tests = term_tests(self.partitions(), self.spec.terms, self.solution)
        if self.call.method != "panne" or self.call.interactions:
            return tests
        return tests | strong_pair(self.spec, self.partitions(), self.solution)

    @cached_property
    def ordinary_means(self) -> dict[str, Array]:
        """The means of the ordinary columns, over all rows and over each ``by=`` level's."""
        return ordinary_means(self.partitions())

    @cached_property
    def typical(self) -> Array:
        """Each variable's median, or the code of its commonest level."""
        pairs = zip(self.spec.variables, self.rows()[0].columns, strict=True)
        typical = [np.bincount(x).argmax() if v.levels else np.median(x) for v, x in pairs]
        return np.array(typical, float)
