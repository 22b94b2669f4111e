"""The inner and outer loops at one λ, and the warm start between two."""

from collections.abc import Sequence

from panne.engines.classic import steps
from panne.engines.classic.network import Residuals, Subnetwork
from panne.engines.classic.options import ClassicOptions


def descend(
    nets: Sequence[Subnetwork], residuals: Residuals, lam: float, options: ClassicOptions
) -> tuple[list[tuple[float, float]], bool]:
    """Lower objective (3) from the components' present state.

    Returns
    -------
    history : list of tuple
        The loss and the objective at the start and after each round of pruning and placement,
        with the component selection that follows it, if any.
    converged : bool
    """

    def measure() -> tuple[float, float]:
        loss = residuals.loss
        return loss, loss + sum(net.penalty(lam) for net in nets)

    def settled(before: float) -> bool:
        # The γ of components that are only on trial would loosen the tolerance as p grows.
        on_trial = sum(net.gamma for net in nets if lam and not net.beta.any())
        return before - history[-1][1] <= options.tolerance * (history[-1][1] - on_trial)

    history = [measure()]
    outer = history[0][1]
    for _ in range(options.max_iterations):
        for net in nets:
            steps.prune(net, lam)
        for net in nets:
            steps.place(net)
        history.append(measure())
        if not settled(history[-2][1]):
            continue
        if lam:
            for net in nets:
                steps.select(net)
                steps.balance(net, lam)
            nets = [net for net in nets if net.gamma]
            history[-1] = measure()
        if settled(outer):
            return history, True
        outer = history[-1][1]
    return history, False


def advance(
    nets: Sequence[Subnetwork], residuals: Residuals, lam: float, options: ClassicOptions
) -> tuple[list[tuple[float, float]], bool]:
    """Descend at the next λ under the paper's warm-start rule.

    A component that is out gets another trial, at the least γ of those that are in. A node that
    ends inactive goes back to where it started at this λ.
    """
    trial = min((net.gamma for net in nets if net.beta.any()), default=1.0)
    for net in nets:
        if not net.beta.any():
            net.gamma = trial
    places = [(net.centers.copy(), net.radii.copy()) for net in nets]
    outcome = descend(nets, residuals, lam, options)
    for net, (centers, radii) in zip(nets, places, strict=True):
        inactive = net.beta == 0
        net.centers[inactive], net.radii[inactive] = centers[inactive], radii[inactive]
    return outcome
