"""The parts of a survival formula: ``Surv(start, stop, event)`` and ``strata(f)``."""

from collections.abc import Sequence
from dataclasses import dataclass

from panne.errors import FormulaError
from panne.formula.arguments import bind
from panne.formula.smooths import check_variable
from panne.formula.syntax import Node, columns_of, shorten

_MOST_FACTORS = 3  # so that their combinations can be numbered


@dataclass(frozen=True)
class Survival:
    """When each row is at risk, and which rows it is compared with.

    Attributes
    ----------
    label : str
    event : Node
    times : tuple of Node
        The stop, after any start.
    strata : tuple of Node
    """

    label: str
    event: Node
    times: tuple[Node, ...]
    strata: tuple[Node, ...]

    @property
    def factors(self) -> list[Node]:
        """The strata as factors, whatever their columns hold."""
        return [Node("call", f"as.factor({f.text})", "as.factor", (f,)) for f in self.strata]

    def refuse_leak(self, predictors: Sequence[Node]) -> None:
        """Refuse a predictor that is known only once the follow-up has ended."""
        known = columns_of(self.times[:-1]).keys()
        ending = columns_of(self.times[-1:]).keys() - known
        for node in predictors if ending else ():
            if ending <= columns_of([node]).keys():
                raise FormulaError(
                    f"The time of {shorten(self.label)} is also among the predictors, as "
                    f"{shorten(node.label)}. For an effect that changes with time, split each "
                    "follow-up into rows of Surv(start, stop, event), and use the start."
                )


def read_survival(response: Node, strata: Sequence[Node]) -> Survival | None:
    """Read a response and the calls of ``strata()``; None unless the response is ``Surv()``."""
    if not response.calls("Surv"):
        if strata:
            raise FormulaError(
                f'{shorten(strata[0].label)} needs a response Surv(time, event) and family="cox".'
            )
        return None
    if len(response.args) < 2:
        raise FormulaError(
            f"{shorten(response.label)} must be Surv(time, event) or Surv(start, stop, event)."
        )
    names = ["time", "event"] if len(response.args) == 2 else ["time", "time2", "event"]
    bound = bind(response, names, len(names))
    factors = {arg.text: arg for call in strata for arg in call.args}
    for node in factors.values():
        if node.kind == "keyword":
            raise FormulaError(f"strata() takes factors, and has no option {node.value!r}.")
        check_variable(node, "strata()")
    if len(factors) > _MOST_FACTORS:
        raise FormulaError(f"The strata can cross {_MOST_FACTORS} factors; combine some of them.")
    check_variable(bound["event"], "The event")
    times = tuple(bound[name] for name in names[:-1])
    return Survival(response.label, bound["event"], times, tuple(factors.values()))
