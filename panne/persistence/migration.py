"""Converting the records of earlier formats, one format at a time.

A migration sees only tags, keys and plain values, so it never changes with the classes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.persistence.schema import FORMAT


class StoredRecord(NamedTuple):
    """A record as a file holds it. Its `fields` may hold other stored records."""

    tag: str
    fields: dict[str, Any]


#: By format and tag, the keys that the format added, with the values that earlier files imply.
_ADDED_FIELDS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "Record": {"rows_wild": 0},
        "Call": {"scale": None, "outliers": None},
        "Spec": {"ranges": ()},
        "Term": {"by_center": 0.0},
        "Solution": {"noise": None},
        "Component": {"evidence": -math.inf, "drift": (0.0, 0.0)},
        "Family": {"scale": None, "likeliest_scale": None},
    },
    3: {
        "Call": {"cluster": None, "missing": None, "formulas": None, "taus": None},
        "Spec": {"grouped": (), "follow_up": None},
        "Variable": {"keeps_gaps": False, "gap_rows": 0},
        "Term": {"df": None, "max_df": None, "kind": "", "owner": None}
        | {"has_gaps": False, "has_gap_level": False, "skips_gaps": False},
        "Solution": {"random": ()},
        "Component": {"spread": 0.0, "gap_fit": (0.0, 0.0)},
        "Posterior": {"effects": None, "unsure": None},
        "PanneOptions": {"autocorrelation": True},
    },
}


def _build_loadings(start: int, size: int) -> StoredRecord:
    """Return format 2's loadings of a term whose weights are `size` rows of the root."""
    columns, shared, unshared = np.arange(start, start + size), np.eye(size), np.zeros((size, 0))
    return StoredRecord(
        "Loadings", {"columns": columns, "shared": shared, "own": unshared, "group": -1}
    )


def _convert_covariance_root(fields: dict[str, Any]) -> dict[str, Any]:
    """Replace a solution's dense root, a row for each coefficient and weight, by a posterior."""
    root: Array | None = fields.pop("covariance_root")
    if root is None:
        return fields | {"posterior": None}
    sizes = [len(component.fields["weights"]) for component in fields["components"]]
    *starts, row_count = np.cumsum([len(fields["coefficients"]), *sizes])
    if len(root) != row_count:
        raise ValueError(f"its covariance has {len(root)} rows, not {row_count}")
    terms = tuple(map(_build_loadings, starts, sizes, strict=True))
    posterior = StoredRecord("Posterior", {"root": np.nan_to_num(root), "terms": terms})
    return fields | {"posterior": posterior}


#: By format and tag, what converts the fields of the previous format besides `_ADDED_FIELDS`.
_CONVERTERS = {(2, "Solution"): _convert_covariance_root}


def _migrate_value(value: Any, target_format: int) -> Any:
    """Convert every record in `value` from the previous format, innermost first."""
    if isinstance(value, StoredRecord):
        fields = _migrate_value(value.fields, target_format)
        if convert_fields := _CONVERTERS.get((target_format, value.tag)):
            fields = convert_fields(fields)
        return StoredRecord(value.tag, _ADDED_FIELDS[target_format].get(value.tag, {}) | fields)
    if isinstance(value, dict):
        return {key: _migrate_value(item, target_format) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_migrate_value(item, target_format) for item in value)
    return value


def migrate_value(value: Any, file_format: int) -> Any:
    """Return a decoded value of a file in `file_format` as the current format would hold it."""
    for target_format in range(file_format + 1, FORMAT + 1):
        value = _migrate_value(value, target_format)
    return value
