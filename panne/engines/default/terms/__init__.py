"""The kinds of term. Each has one file, and no other file asks which kind it has."""

from panne.design.arrays import Term
from panne.engines.default.terms.block import Block
from panne.engines.default.terms.curve import Curve
from panne.engines.default.terms.factor import Factor
from panne.engines.default.terms.field import Field
from panne.engines.default.terms.gap import Gap
from panne.engines.default.terms.ordered import OrderedFactor
from panne.engines.default.terms.pair import Pair
from panne.engines.default.terms.surface import Surface

# By whether each of the term's variables is a factor.
_KINDS: dict[tuple[bool, ...], type[Block]] = {
    (False,): Curve,
    (True,): Factor,
    (False, False): Surface,
    **dict.fromkeys([(False, True), (True, False), (True, True)], Pair),
}


def kind_of(term: Term) -> type[Block]:
    """Return the class of a term's blocks."""
    if term.owner is not None:
        return Gap
    if term.shape and term.levels[0]:
        return OrderedFactor
    if term.kind:
        return Pair if term.kind == "pair" else Field
    return _KINDS[tuple(map(bool, term.levels))]
