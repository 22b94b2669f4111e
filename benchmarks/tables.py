"""Markdown tables on standard output."""

from collections.abc import Mapping, Sequence

import numpy as np


def number(value: object, digits: int = 4) -> str:
    """Format a cell: floats to some significant digits, and NaN or None as blank."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if np.isnan(value):
        return ""
    return np.format_float_positional(value, digits, unique=False, fractional=False).rstrip(".")


def print_table(title: str, rows: Sequence[Mapping[str, object]], digits: int = 4) -> None:
    """Print rows under a heading, with a column for every key that any row has."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[number(row.get(column), digits) for column in columns] for row in rows]
    print(f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")
    print(flush=True)


def geometric_mean(values: Sequence[float]) -> float:
    """Return the geometric mean, which is NaN if any value is."""
    return float(np.exp(np.mean(np.log(values))))
