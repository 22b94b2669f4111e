"""The response: numbers, events or classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.columns import TIMES, plain
from panne.design.factor_calls import arrange, factor_calls, is_ordered
from panne.design.factors import check_spellings, looks_numeric, not_numbers
from panne.design.frames import is_dictionary
from panne.design.levels import MAX_LEVELS, Seen, sort_by_value
from panne.design.survey import Survey
from panne.design.variables import Variable
from panne.errors import DataError, FormulaError
from panne.formula.syntax import Node, shorten

MAX_CLASSES = 1_000
#: The roles in which a response is read as labels, whatever its column holds.
LABELLED = ("classes", "categories", "grades")
ROLES = ("numeric", "binary", "survival", *LABELLED)


@dataclass(frozen=True)
class ClassLabels:
    """Class labels in plain values, with what it takes to give them back in their own dtype.

    Attributes
    ----------
    values : tuple
        The classes; for a categorical, all its categories.
    dtype : str
        That of `values`.
    positions : tuple of int
        Of each class in `values`.
    ordered : bool or None
        None unless the response is a categorical.
    """

    values: tuple[Any, ...]
    dtype: str
    positions: tuple[int, ...]
    ordered: bool | None = None

    @classmethod
    def of(cls, classes: Sequence[Any], dtype: Any) -> ClassLabels:
        if is_dictionary(dtype):
            dtype = pd.CategoricalDtype(list(classes), dtype.pyarrow_dtype.ordered)
        if isinstance(dtype, pd.CategoricalDtype):
            if not set(classes) <= set(dtype.categories):  # Dask may not know them
                dtype = pd.CategoricalDtype(list(classes), dtype.ordered)
            categories = dtype.categories.tolist()
            place = {category: at for at, category in enumerate(categories)}
            inner = cls.of(categories, dtype.categories.dtype)
            positions = tuple(place[label] for label in classes)
            return cls(inner.values, inner.dtype, positions, bool(dtype.ordered))
        name = _dtype_name(dtype)
        if name.startswith("interval") and dtype.subtype.kind in "iuf":
            values = [(str(label.left), str(label.right)) for label in classes]
        elif name.startswith(("datetime64", "timedelta64", "period")):
            values = [plain(label) for label in classes]
        else:
            values = [
                plain(v) if isinstance(v, np.number | np.bool_ | np.str_) else v for v in classes
            ]
        return cls(tuple(values), name, tuple(range(len(values))))

    def drop_unused_categories(self) -> ClassLabels:
        """Return the labels without the categories that no fitted row has."""
        indices = {position: index for index, position in enumerate(sorted(self.positions))}
        return replace(
            self,
            values=tuple(self.values[position] for position in indices),
            positions=tuple(indices[position] for position in self.positions),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.drop_unused_categories())

    def decode(self, codes: Any) -> Any:
        dtype = pd.api.types.pandas_dtype(self.dtype)
        if isinstance(dtype, pd.IntervalDtype) and dtype.subtype.kind in "iuf":
            ends = np.array(self.values).astype(dtype.subtype).T
            labels = pd.Series(pd.arrays.IntervalArray.from_arrays(*ends, closed=dtype.closed))
        else:
            labels = pd.Series(list(self.values), dtype=object).astype(dtype)
        positions = np.array(self.positions)[np.asarray(codes, dtype=np.intp)]
        if self.ordered is not None:
            return pd.Categorical.from_codes(positions, pd.Index(labels, dtype=dtype), self.ordered)
        return (labels.to_numpy() if isinstance(labels.dtype, np.dtype) else labels.array)[
            positions
        ]


def _dtype_name(dtype: Any) -> str:
    """Name a dtype so that pandas reads it back; failing that, the labels stay objects."""
    for name in (str(dtype), f"string[{getattr(dtype, 'storage', '')}]", "utf8[pyarrow]"):
        try:
            if pd.api.types.pandas_dtype(name) == dtype:
                return name
        except TypeError, ImportError, NotImplementedError:
            continue
    return "object"


def freeze_response(
    node: Node, role: str, survey: Survey, dtype: Any
) -> tuple[Variable, ClassLabels | None]:
    """Check the response against its role, and fix its classes if it has any.

    `dtype` is that of the response's column, or None if the response is an expression.
    """
    seen, label = survey.variables.get(node.text, Seen()), node.label
    if seen.width:
        raise FormulaError(f"The response {shorten(label)} must be a single column.")
    if seen.kind in TIMES:
        origin = "Subtract a start date, and convert" if seen.kind == "date" else "Convert"
        raise DataError(
            f"The response {shorten(label)!r} holds {seen.kind}s. {origin} it to numbers in "
            "the unit that you want, as with .dt.total_seconds()."
        )
    if role in ("numeric", "survival"):
        if seen.kind == "factor":
            raise _not_numeric(label, seen)
        return Variable(label, node.text), None
    if role == "binary" and seen.kind != "factor":
        outcomes = survey.outcomes
        if not outcomes or (outcomes[0] >= 0 and outcomes[-1] <= 1):
            if seen.kind == "boolean":
                labels = ClassLabels.of([False, True], np.dtype(bool) if dtype is None else dtype)
            else:
                labels = ClassLabels.of([0, 1], np.dtype(int) if dtype is None else dtype)
            return Variable(label, node.text), labels
        if len(outcomes) != 2 or any(value % 1 for value in outcomes):
            raise DataError(
                f"A binomial response must be 0 and 1, two labels, or proportions, but "
                f"{shorten(label)!r} runs from {outcomes[0]:g} to {outcomes[-1]:g}. For counts "
                "of successes, write cbind(successes, failures) ~ ..."
            )
        seen = seen._replace(used=outcomes)
    declared = seen.declared
    if role == "classes" and not declared:  # scikit-learn's order of classes, and not R's
        seen = seen._replace(order=sort_by_value(seen.used))
    _check_classes(label, seen.levels(), role, declared)
    if role == "grades":
        _check_order(node, seen)
    levels = arrange(node, seen)
    labels = ClassLabels.of(levels, pd.Series(levels).dtype if dtype is None else dtype)
    return Variable(label, node.text, "factor", tuple(map(plain, levels))), labels


def _listing(levels: Sequence[Any]) -> str:
    return shorten(", ".join(map(repr, levels[:20])), 120)


def _not_numeric(label: str, seen: Seen) -> DataError:
    levels = seen.levels()
    if not seen.declared and looks_numeric(levels) and len(levels) > 2:
        return not_numbers(label, levels, seen.non_numeric)
    binomial = 'family="binomial" or ' if len(levels) == 2 else ""
    others = "" if binomial else ', family="multinomial" or family="ordinal"'
    return DataError(
        f"The response {shorten(label)!r} holds labels ({_listing(levels)}), not numbers. "
        f'To classify, pass {binomial}method="groupsam"{others}.'
    )


def _check_order(node: Node, seen: Seen) -> None:
    """Refuse grades whose order would be that of the alphabet."""
    levels, name = seen.levels(), shorten(node.label)
    is_listed = (
        is_ordered(node, seen)
        or node.calls("cut")
        or any(own.levels for _, own in factor_calls(node))
    )
    if len(levels) > 2 and not is_listed and any(isinstance(level, str) for level in levels):
        raise DataError(
            f"The grades of {name!r} ({_listing(levels)}) have no order. Make it an ordered "
            f"Categorical, or list them from the lowest, as in factor({shorten(node.text)}, "
            "levels=c(...))."
        )


def _check_classes(label: str, levels: list[Any], role: str, declared: bool) -> None:
    name = shorten(label)
    if len(levels) < 2:
        raise DataError(f"The response {name!r} has only one class, {_listing(levels)}.")
    count = f"{len(levels):,}" if len(levels) <= MAX_LEVELS else f"more than {MAX_LEVELS:,}"
    if role == "binary" and len(levels) > 2:
        raise DataError(
            f"A binomial response has two labels, but {name!r} has {count}: {_listing(levels)}. "
            'For more classes, pass method="groupsam", family="multinomial" or family="ordinal".'
        )
    floats = [level for level in levels if isinstance(level, float)]
    if not np.isfinite(floats).all():
        raise DataError(f"The response {name!r} has infinite values.")
    if not declared and len(levels) > 10 and any(level % 1 for level in floats):
        raise DataError(
            f"The response {name!r} is continuous, with {count} different values, and this "
            + (
                'method classifies. For a regression, pass method="panne".'
                if role == "classes"
                else 'family takes classes. For a regression, pass family="gaussian".'
            )
        )
    if len(levels) > MAX_CLASSES:
        raise DataError(f"The response {name!r} has {count} classes; the limit is {MAX_CLASSES:,}.")
    check_spellings(label, levels)


def response_values(variable: Variable, role: str, values: Array) -> Array:
    """Return the response as the engines take it, from its floats or codes."""
    if role == "classes":
        return values
    if role == "binary" and len(values) and not 0 <= values.min() <= values.max() <= 1:
        raise DataError(f"The binomial response {variable.label!r} must lie between 0 and 1.")
    return np.asarray(values, dtype=float)
