"""The specification of random effects, ``ar()`` and ``cluster=``, and their values in each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from panne.design import contrasts, ordinary
from panne.design.arrays import Array, Grouping, GroupRows
from panne.design.contrasts import Block
from panne.design.variables import Variable, new_codes
from panne.errors import DataError, FormulaError
from panne.formula.grouped import Grouped
from panne.formula.syntax import Node, shorten

MOST_COEFFICIENTS = 8  # correlated ones in a group; they have 36 variances and covariances


@dataclass(frozen=True)
class GroupSpec:
    """A `Grouping` with the variables that its rows are made from.

    `written` is the term of the formula, and empty if the fit added it.
    """

    term: Grouping
    written: str
    factors: tuple[Variable, ...]
    variables: tuple[Variable, ...]
    blocks: tuple[Block, ...]

    @classmethod
    def of(
        cls, grouped: Grouped, variable: Callable[[Node], Variable], coding: Callable[[Node], str]
    ) -> GroupSpec:
        """Freeze a term, given each expression's variable and contrast."""
        nodes = list({node.text: node for own in grouped.products for node in own}.values())
        variables, where = tuple(map(variable, nodes)), shorten(grouped.label)
        factors = tuple(
            Variable(group.label, node.text, "factor", variable(node).levels)
            for group, node in zip(grouped.groups, grouped.factors, strict=True)
        )
        if grouped.kind in ("ar", "curve") and (variables[0].levels or variables[0].width):
            raise DataError(f"{where}: {shorten(variables[0].label)} must be a number or a date.")
        products = [tuple(map(nodes.index, own)) for own in grouped.products]
        coded = contrasts.code_terms(products, variables, list(map(coding, nodes)))
        blocks = tuple(block for own in coded for block in own)
        if (count := ordinary.check_width(blocks, variables)) > MOST_COEFFICIENTS:
            raise FormulaError(
                f"{where} has {count:,} correlated effects in each group; the limit is "
                f"{MOST_COEFFICIENTS}. For a factor f, write (1 | g) + (1 | g:f)."
            )
        names = tuple(name for block in blocks for name in ordinary.column_names(block, variables))
        group = ":".join(factor.label for factor in factors)
        term = Grouping(grouped.kind, grouped.label, group, names)
        return cls(term, grouped.written, factors, variables, blocks)

    def rows(self, values: Callable[..., Array], count: int) -> GroupRows:
        """Assemble `count` rows from each variable's values."""
        keys = np.zeros(count, np.int64)
        codes = [values(factor, self.term.label, True) for factor in self.factors]
        for factor, each in zip(self.factors, codes, strict=True):
            keys = keys * len(factor.levels or ()) + each
        if (new := np.any([each < 0 for each in codes], axis=0)).any():
            keys[new] = new_codes(pd.util.hash_array(keys[new]))
        own = [values(variable, self.term.label) for variable in self.variables]
        matrix = ordinary.model_matrix(self.blocks, self.variables, own, count)
        return GroupRows(self.term, keys, matrix)

    def levels(self, keys: Array) -> Array:
        """Name the groups that have these keys."""
        if not self.factors:
            return np.full(len(keys), "", object)
        codes = np.unravel_index(keys, [len(factor.levels or ()) for factor in self.factors])
        parts = [factor.decode(own) for factor, own in zip(self.factors, codes, strict=True)]
        if len(parts) == 1:
            return parts[0]
        return np.array([":".join(map(str, own)) for own in zip(*parts, strict=True)], object)
