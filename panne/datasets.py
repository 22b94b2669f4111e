"""Bundled data sets, and generators for the simulations of the two papers."""

import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.errors import OptionError, check_choice
from panne.options import check_integer

__all__ = [
    "GroupedSimulation",
    "Simulation",
    "describe",
    "example1",
    "example2",
    "grouped_classes",
    "load",
    "names",
]

_PACKAGE = Path(__file__).parent
# A wheel installs the folder inside the package; a checkout keeps it beside it.
_FOLDER = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"


def names() -> list[str]:
    """List the bundled data sets."""
    return sorted(file.stem for file in _FOLDER.glob("*.csv"))


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name : str
        One of `names`.
    """
    return pd.read_csv(_file(name, ".csv"))


def describe(name: str) -> str:
    """Return the columns, units, source and licence of a bundled data set, as Markdown.

    Parameters
    ----------
    name : str
        One of `names`.
    """
    return _file(name, ".md").read_text(encoding="utf-8")


def _file(name: str, suffix: str) -> Path:
    check_choice("The data set", name, names())
    return _FOLDER / (name + suffix)


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated data, with the truth behind them.

    Attributes
    ----------
    data : DataFrame
        The predictors ``x1``, ``x2``, ... and the response ``y``.
    truth : Series
        The true mean of ``y`` in each row.
    components : DataFrame
        Each relevant predictor's true function in each row, not centred. They add up to `truth`.
    relevant : tuple of str
        The predictors that have an effect.
    """

    data: pd.DataFrame = field(repr=False)
    truth: pd.Series = field(repr=False)
    components: pd.DataFrame = field(repr=False)
    relevant: tuple[str, ...]

    @property
    def formula(self) -> str:
        """The formula with one ``s()`` term for every predictor."""
        return "y ~ " + " + ".join(f"s({name})" for name in self.data.columns.drop("y"))


def example1(n: int = 100, p: int = 10, seed: int = 0) -> Simulation:
    """Simulate the paper's Example 1: three strong and three weak smooth effects.

    The predictors are uniform on [0, 1], and the noise is normal with variance 0.6.

    Parameters
    ----------
    n, p : int
        The numbers of rows and of predictors. All but the first six have no effect.
    seed : int
    """
    functions = [
        lambda t: 40 * t,
        lambda t: 8 * (2 * t - 1) ** 2,
        lambda t: 32 * np.sin(2 * np.pi * t) / (2 - np.sin(2 * np.pi * t)),
        lambda t: 240 / 9 * _harmonics(t),
        lambda t: -8 * t**3,
        lambda t: 4 * np.cos(2 * np.pi * t),
    ]
    return _simulate(functions, 0.6**0.5, n, p, seed)


def example2(n: int = 400, p: int = 10, seed: int = 0) -> Simulation:
    """Simulate the paper's Example 2: four effects whose smoothness changes along x.

    The predictors are uniform on [0, 1], and the noise is normal with standard deviation 0.8.

    Parameters
    ----------
    n, p : int
        The numbers of rows and of predictors. All but the first four have no effect.
    seed : int
    """
    functions = [
        lambda t: 3 * np.sin(2.5 * np.cos(3 * t) * np.exp(2.2 * t)),
        lambda t: 2 * np.sin(3.5 * t**2),
        lambda t: 8 * np.maximum(t - 0.5, 0),
        lambda t: 3 * _harmonics(t),
    ]
    return _simulate(functions, 0.8, n, p, seed)


def _harmonics(t: Array) -> Array:
    sine, cosine = np.sin(2 * np.pi * t), np.cos(2 * np.pi * t)
    return 0.1 * sine + 0.2 * cosine + 0.3 * sine**2 + 0.4 * cosine**3 + 0.5 * sine**3


def _simulate(
    functions: Sequence[Callable[[Array], Array]], noise: float, n: int, p: int, seed: int
) -> Simulation:
    check_integer("n", n, 1, 10**9)
    check_integer("p", p, len(functions), 10**6)
    check_integer("seed", seed, 0, 2**63)
    random = np.random.default_rng(seed)
    # The noise is drawn first, so that a larger p only adds columns to the same data.
    columns = np.empty((p + 1, n))
    columns[p] = random.normal(0, noise, n)
    random.random(out=columns[:p])
    labels = [f"x{j + 1}" for j in range(p)]
    components = pd.DataFrame({labels[j]: f(columns[j]) for j, f in enumerate(functions)})
    truth = pd.Series(components.to_numpy().sum(axis=1), name="truth")
    columns[p] += truth.to_numpy()
    data = pd.DataFrame(columns.T, columns=[*labels, "y"], copy=False)
    return Simulation(data, truth, components, tuple(components.columns))


@dataclass(frozen=True, eq=False)
class GroupedSimulation:
    """Simulated classes, with the groups of variables that tell them apart.

    Attributes
    ----------
    data : DataFrame
        The variables ``g1_1``, ``g1_2``, ``g1_3``, ``g2_1``, ... and the class ``y``.
    groups : dict
        Each group's columns, as ``fit(..., groups=)`` takes them.
    relevant : tuple of str
        The groups whose means differ between the classes.
    """

    data: pd.DataFrame = field(repr=False)
    groups: dict[str, list[str]] = field(repr=False)
    relevant: tuple[str, ...]

    @property
    def formula(self) -> str:
        """The formula with one ``s()`` term for every group."""
        return "y ~ " + " + ".join(f"s({', '.join(columns)})" for columns in self.groups.values())


def grouped_classes(
    n: int = 400, groups: int = 24, sigma: float = 0.8, separation: float = 1.6, seed: int = 0
) -> GroupedSimulation:
    """Simulate the GroupSAM paper's four classes, which differ in six groups of variables.

    A group is three copies of one normal variable, each with its own uniform noise from 0 to
    0.8 times the largest value in the data. The paper gives no class means. Here each relevant
    group belongs to one pair of classes: its mean is `separation` in one, minus that in the other
    and 0 in the remaining two.

    Parameters
    ----------
    n, groups : int
        The numbers of rows and of groups. The classes are equally large.
    sigma : float
        The variance within a class, before the uniform noise.
    separation : float
        The default gives about the paper's accuracy with 400 rows.
    seed : int
    """
    check_integer("n", n, 4, 10**9)
    check_integer("groups", groups, 6, 10**6)
    check_integer("seed", seed, 0, 2**63)
    for name, value in {"sigma": sigma, "separation": separation}.items():
        if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
            raise OptionError(f"{name} must be a positive number; got {value!r}.")
    random = np.random.default_rng(seed)
    relevant, means = np.sort(random.choice(groups, 6, replace=False)), np.zeros((4, groups))
    for group, pair in zip(relevant, itertools.combinations(range(4), 2), strict=True):
        means[pair, group] = separation, -separation
    classes = random.permutation(n) % 4
    values = random.normal(means[classes], sigma**0.5).repeat(3, axis=1)
    values += random.uniform(0, 0.8 * values.max(), values.shape)
    members = {f"g{j + 1}": [f"g{j + 1}_{copy}" for copy in (1, 2, 3)] for j in range(groups)}
    data = pd.DataFrame(values, columns=list(itertools.chain(*members.values())), copy=False)
    data["y"] = np.array(["a", "b", "c", "d"])[classes]
    return GroupedSimulation(data, members, tuple(f"g{j + 1}" for j in relevant))
