"""What a fit needs to know about the response before it starts."""

from dataclasses import dataclass, fields

import numpy as np

from panne.design.arrays import Array


def _fractions(values: Array) -> int:
    return int(np.count_nonzero(np.abs(values - np.rint(values)) > 1e-3 * np.minimum(values, 10)))


@dataclass(frozen=True)
class Response:
    """Sums over the rows, which add up across partitions.

    Attributes
    ----------
    least, most, heaviest : float
        The range of the response, and the greatest prior weight.
    weight, weight_squares, total : float
        The sums of the prior weights, of their squares, and of the weighted response.
    negative, zeros, ones, above_one : int
        Counts of rows.
    fractions, fractional_totals : int
        The rows whose response is no whole number, and whose weighted response is none.
    copies : float
        How many times a typical row occurs, as in a bootstrap sample.
    ties : float
        The chance that two rows have the same response.
    is_table : bool
        Whether the rows are the cells of a table, and the weights their counts.
    """

    least: float
    most: float
    heaviest: float
    rows: int
    weight: float
    weight_squares: float
    total: float
    negative: int
    zeros: int
    ones: int
    above_one: int
    fractions: int
    fractional_totals: int
    copies: float = 1.0
    ties: float = 0.0
    is_table: bool = False

    @classmethod
    def of(cls, y: Array, weights: Array | None, counts: bool) -> Response:
        """Summarise some rows; fractions are looked for only among `counts`."""
        weighted = y if weights is None else weights * y
        fractions = _fractions(y) if counts else 0
        return cls(
            float(y.min(initial=np.inf)),
            float(y.max(initial=-np.inf)),
            1.0 if weights is None else float(weights.max(initial=0.0)),
            len(y),
            float(len(y) if weights is None else weights.sum()),
            float(len(y) if weights is None else weights @ weights),
            float(weighted.sum()),
            int(np.count_nonzero(y < 0)),
            int(np.count_nonzero(y == 0)),
            int(np.count_nonzero(y == 1)),
            int(np.count_nonzero(y > 1)),
            fractions,
            _fractions(weighted) if fractions else 0,
        )

    def __add__(self, other: Response) -> Response:
        sums = [getattr(self, f.name) + getattr(other, f.name) for f in fields(self)[3:-3]]
        ends = min(self.least, other.least), max(self.most, other.most)
        return Response(*ends, max(self.heaviest, other.heaviest), *sums)

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def typical_weight(self) -> float:
        """The mean weight of a unit of weight, as in Kish's effective sample size."""
        return self.weight_squares / self.weight
