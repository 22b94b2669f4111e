"""The rows of each term and ``by=`` level, so that a pass over all terms visits each row once."""

from collections.abc import Sequence

import numpy as np

from panne.design.arrays import Array, Design

type Rows = Array | slice


def own_rows(design: Design) -> list[Rows]:
    """Select the rows that each term applies to: all, or those of its ``by=`` level, in order."""
    wanted: dict[int, int] = {}
    for term in design.terms:
        if term.by is not None and term.by_level is not None:
            wanted[term.by] = max(wanted.get(term.by, 0), term.by_level + 1)
    groups = {by: _by_code(design.columns[by], count) for by, count in wanted.items()}
    found: list[Rows] = [
        slice(None) if term.by is None or term.by_level is None else groups[term.by][term.by_level]
        for term in design.terms
    ]
    for position, (term, rows) in enumerate(zip(design.terms, found, strict=True)):
        if term.skips_gaps:
            known = np.flatnonzero(~gaps_of(own_inputs(design, position, rows)))
            found[position] = known if isinstance(rows, slice) else rows[known]
    return found


def gaps_of(inputs: Sequence[Array]) -> Array:
    """Mark the rows in which any of a term's numbers is missing."""
    gaps = np.isnan(inputs[0])
    for x in inputs[1:]:
        gaps |= np.isnan(x)
    return gaps


def _by_code(codes: Array, count: int) -> list[Array]:
    # NumPy sorts integers of up to 16 bits in linear time.
    codes = codes.astype(np.min_scalar_type(int(codes.max(initial=0))))
    ends = np.bincount(codes, minlength=count).cumsum()
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def own_inputs(design: Design, position: int, rows: Rows) -> list[Array]:
    """Return a term's variables in its `own_rows`."""
    return [x[rows] for x in design.terms[position].inputs(design.columns)]
