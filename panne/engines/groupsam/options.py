"""The settings of the classifiers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from panne.engines.bases.kernel import KERNELS
from panne.engines.settings import falling_lambdas
from panne.errors import OptionError, check_choice, suggest
from panne.options import check_integer, check_number


@dataclass(frozen=True)
class GroupSAMOptions:
    """Settings of ``method="groupsam"``, ``"sam"`` and ``"groupspam"``.

    `kernel`, `bandwidth` and `tau` take one value for all groups, or a mapping from some groups'
    labels to their values.

    Parameters
    ----------
    kernel : {"gaussian", "laplacian", "linear", "quadratic"} or mapping, optional
        Gaussian by default. Only for ``"groupsam"``.
    bandwidth : float or mapping, optional
        In standard deviations of the variables; by default the median distance between rows,
        or less where that predicts clearly better. Only for ``"groupsam"``.
    tau : float or mapping, optional
        The group's weight τ in the penalty; 1 by default.
    mu : float, optional
        The smoothing μ of the hinge; 0.5 by default. Not for ``"groupspam"``.
    lambdas : sequence of float, optional
        The values of λ to try, all of them, instead of a path fitted to the data.
    entry_level : float
        About the chance, at each λ, that some group of pure noise may enter. 1 lets every group
        enter, which gives the paper's estimator.
    max_iterations : int
        The most steps that the solver takes at one λ.
    tolerance : float
        The solver stops when the optimality conditions hold to this relative error.
    kernel_tolerance : float, optional
        The relative error allowed in a low-rank kernel; 0.001 by default. Only for ``"groupsam"``.
    max_rank : int, optional
        The highest rank of a group's kernel: by default 256, or one for each level of a factor,
        up to 1024. A kept group has at most four times as many landmarks. Only for ``"groupsam"``.
    folds : int, optional
        Of the cross-validation; by default 5, or 2 from 10,000 rows on.
    seed : int
        Draws the folds and the rows that span each kernel.
    """

    kernel: str | Mapping[str, str] | None = None
    bandwidth: float | Mapping[str, float] | None = None
    tau: float | Mapping[str, float] | None = None
    mu: float | None = None
    lambdas: Sequence[float] | None = None
    entry_level: float = 0.01
    max_iterations: int = 2000
    tolerance: float = 3e-3
    kernel_tolerance: float | None = None
    max_rank: int | None = None
    folds: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("kernel", "bandwidth", "tau"):
            setting = getattr(self, name)
            if isinstance(setting, Mapping):
                object.__setattr__(self, name, dict(setting))
            for value in setting.values() if isinstance(setting, Mapping) else [setting]:
                if value is not None and name == "kernel":
                    check_choice(name, value, KERNELS)
                elif value is not None:
                    check_number(name, value, 1e-6, 1e6)
        if self.lambdas is not None:
            values = self.lambdas if isinstance(self.lambdas, Iterable) else [self.lambdas]
            object.__setattr__(self, "lambdas", falling_lambdas(values, 1000, 1e-12, 1e12))
        if self.mu is not None:
            check_number("mu", self.mu, 1e-4, 10)
        if self.kernel_tolerance is not None:
            check_number("kernel_tolerance", self.kernel_tolerance, 1e-10, 0.5)
        if self.max_rank is not None:
            check_integer("max_rank", self.max_rank, 2, 4096)
        check_number("entry_level", self.entry_level, 1e-12, 1)
        check_number("tolerance", self.tolerance, 1e-10, 0.1)
        check_integer("max_iterations", self.max_iterations, 1, 10**6)
        if self.folds is not None:
            check_integer("folds", self.folds, 2, 100)
        check_integer("seed", self.seed, 0, 2**63)

    def check_method(self, method: str) -> None:
        """Refuse the settings that `method` has no use for."""
        unused = (
            [] if method == "groupsam" else ["kernel", "bandwidth", "kernel_tolerance", "max_rank"]
        )
        for name in unused + ["mu"] * (method == "groupspam"):
            if getattr(self, name) is not None:
                raise OptionError(f'The option {name} does not apply to method="{method}".')

    def by_group(self, name: str, labels: Sequence[str]) -> list[Any]:
        """Return one setting for each group, or None where it is left to the default."""
        setting = getattr(self, name)
        if not isinstance(setting, Mapping):
            return [setting] * len(labels)
        values: dict[str, Any] = dict.fromkeys(labels)
        bare = {label.replace(" ", ""): label for label in labels}
        for key, value in setting.items():
            text = str(key).replace(" ", "")
            label = key if key in values else bare.get(text, bare.get(f"s({text})"))
            if label is None:
                raise OptionError(f"{name} names {key!r}, which is no group.{suggest(key, labels)}")
            values[label] = value
        return [values[label] for label in labels]
