"""The models along the path, and their way back to the units of the data."""

from dataclasses import dataclass, field, replace

import numpy as np

from panne.design.arrays import Array, Design
from panne.engines.bases.nodes import TRIANGLE, Nodes
from panne.engines.classic.network import Subnetwork
from panne.engines.classic.uncertainty import complete
from panne.engines.ordinary import Ordinary
from panne.engines.solution import Component, Solution


@dataclass
class Units:
    """What the response and the weights were divided by.

    Objective (3) holds in the data's units too, with the loss and γ multiplied by `loss`, and
    λ by ``loss * response * weight``.
    """

    response: float
    weight: float

    @property
    def loss(self) -> float:
        return self.weight * self.response * self.response

    def to_data(self, lambdas: Array) -> Array:
        with np.errstate(over="ignore"):
            return lambdas * self.loss * self.response * self.weight

    def to_internal(self, lambdas: Array) -> Array:
        return lambdas / self.loss / self.response / self.weight


@dataclass(frozen=True)
class Active:
    """A kept component's active nodes: x in the data's units, y in the solver's."""

    centers: Array
    radii: Array
    beta: Array
    gamma: float


@dataclass(frozen=True)
class Step:
    """The fit at one λ. `history` has the loss and the objective of each iteration."""

    lam: float
    kept: dict[int, Active]
    history: Array
    converged: bool

    @classmethod
    def record(
        cls, lam: float, nets: dict[int, Subnetwork], history: list, converged: bool
    ) -> Step:
        kept = {}
        for position, net in sorted(nets.items()):
            (active,) = net.beta.nonzero()
            if len(active):
                active = active[np.argsort(net.centers[active])]
                origin, unit = net.predictor.origin, net.predictor.unit
                centers, radii = origin + unit * net.centers[active], unit * net.radii[active]
                kept[position] = Active(centers, radii, net.beta[active], net.gamma)
        return cls(lam, kept, np.array(history), converged)

    @property
    def nodes(self) -> int:
        return sum(len(active.beta) for active in self.kept.values())


@dataclass
class ClassicPath:
    """The steps taken so far, with the paper's BIC of each.

    Attributes
    ----------
    saturated : bool
        Whether the path ended because the next step had too many nodes for the rows.
    """

    design: Design
    ordinary: Ordinary
    units: Units
    steps: list[Step] = field(default_factory=list)
    bic: list[float] = field(default_factory=list)
    chosen: int = 0
    saturated: bool = False

    def append(self, step: Step) -> None:
        rows, units = self.design.rows, self.units
        log_loss = np.log(max(step.history[-1, 0], 1e-30))
        log_loss += 2 * np.log(units.response) + np.log(units.weight)
        self.steps.append(step)
        self.bic.append(float(rows * log_loss + step.nodes * np.log(rows)))
        self.chosen = int(np.argmin(self.bic))

    @property
    def table(self) -> dict[str, Array]:
        steps = self.steps
        return {
            "lambda": self.units.to_data(np.array([step.lam for step in steps])),
            "nodes": np.array([step.nodes for step in steps]),
            "terms": np.array([len(step.kept) for step in steps]),
            "loss": np.array([step.history[-1, 0] for step in steps]) * self.units.loss,
            "bic": np.array(self.bic),
            "criterion": np.array(self.bic),
            "iterations": np.array([len(step.history) - 1 for step in steps]),
        }

    @property
    def best(self) -> Solution:
        return self.solution(self.chosen)

    def solution(self, step: int) -> Solution:
        """Return the model at one row of the table."""
        taken = self.steps[step]
        components = [self._component(j, taken.kept.get(j)) for j in range(len(self.design.terms))]
        notes = []
        if self.saturated and self.chosen == len(self.steps) - 1:
            notes.append("The BIC was still falling when the nodes became too many for the rows.")
        loss, objective = taken.history.T * self.units.loss
        return replace(
            complete(self.design, self.ordinary, components, self.units.response),
            bic=self.bic[step],
            converged=taken.converged,
            notes=tuple(notes),
            details={
                "parameters": self._parameters(taken),
                "iterations": {"loss": loss, "objective": objective},
            },
        )

    def _component(self, position: int, active: Active | None) -> Component:
        x = self.design.columns[self.design.terms[position].columns[0]]
        low, high = float(x.min()), float(x.max())
        if active is None:
            return Component(note="constant" if low == high else "")
        kinds = np.full(len(active.beta), TRIANGLE)
        basis = Nodes(kinds, active.centers, 2 * active.radii, low, high, low, high)
        weights = active.beta * active.gamma * self.units.response
        if ((x == low) | (x == high)).all():
            return Component("linear", basis, weights, note="only two distinct values")
        return Component("smooth", basis, weights)

    def _parameters(self, step: Step) -> dict[str, Array]:
        """Tabulate the paper's parameters, a row for each active node."""
        kept, units = step.kept.values(), self.units
        counts = [len(active.beta) for active in kept]
        labels = np.array([self.design.terms[position].label for position in step.kept], str)
        centers, radii, beta = (
            np.concatenate([np.zeros(0), *(getattr(active, name) for active in kept)])
            for name in ("centers", "radii", "beta")
        )
        return {
            "term": labels.repeat(counts),
            "alpha0": -centers / radii,
            "alpha1": 1 / radii,
            "beta": beta / (units.weight * units.response),
            "gamma": np.repeat([active.gamma for active in kept], counts) * units.loss,
        }
