"""One term in the model: its nodes, their prior and their weights. Each kind is a subclass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr

from panne.design.arrays import Array
from panne.engines.default.algebra import cholesky, low_rank, solve_lower
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.rows.products import Columns
from panne.engines.default.terms.evidence import Cavity, NodeFit, Noise, Prior, maximise
from panne.engines.solution import Component

LEVEL_SD = 8.0  # of the first hyperparameter, which scales all of a term's variances
_NEGLIGIBLE = 0.02  # the signal-to-noise ratio below which a direction of the prior is left out
# The edf of the narrowest nodes, over the root of their number; more where more nodes cost much.
_IN_USE = (1.2, 2.2)
_THINNING = 0.02  # of a function's own squared error


def surprisal(chi2: Array | float, df: Array | float) -> Array:
    """Return about -2 log p of chi-squared statistics, by Wilson and Hilferty's cube root."""
    df = np.maximum(df, 1)
    spread = 2 / (9 * df)
    return -2 * log_ndtr((1 - spread - np.cbrt(np.maximum(chi2, 0) / df)) / np.sqrt(spread))


class Finding(NamedTuple):
    """What score tests of the residuals show of a term.

    Attributes
    ----------
    surprisal, chi2 : float
        Of the most significant test.
    detail, depth : float
        The largest surprisal at a single depth of nodes, and that depth.
    joint : bool
        Whether the most significant test is that of its line given the other terms' lines.
    """

    surprisal: float = 0.0
    chi2: float = 0.0
    detail: float = 0.0
    depth: float = 0.0
    joint: bool = False


class TestBasis(NamedTuple):
    """Functions fixed in advance, smoothest first, of which the first `linear` are straight."""

    values: Array | None
    emphasis: Array
    linear: int

    @property
    def prior_variances(self) -> Array:
        """The functions' relative variances under a smoothness prior: 1/k³ for a curve's k-th."""
        return self.emphasis**3


@dataclass(frozen=True, eq=False)
class Dictionary:
    """A term's candidate nodes.

    Attributes
    ----------
    matrix : ndarray or None
        The nodes' values at the knots; None for indicators.
    means : ndarray
        What centres each node.
    depths : ndarray
        A node of depth d is about 1/2^d of the rows from its neighbours. -inf marks a straight
        node, and NaN one that was placed for a jump or a spike.
    prices : ndarray
        The weight of each node in the lasso's penalty.
    """

    grid: Grid
    basis: Any
    matrix: Any
    means: Array
    depths: Array
    prices: Array

    @cached_property
    def span(self) -> tuple[Columns, Array | None]:
        """Orthonormal columns that span the nodes, and the nodes' coefficients in them.

        Nodes of several widths repeat each other, so there are about half as many columns.
        """
        if self.matrix is None:
            return Columns(self.grid, None), None
        centred, shares = self.centered_matrix, np.ones(1)
        for axis in self.grid.axes:
            shares = np.multiply.outer(shares, axis.counts / self.grid.rows).ravel()
        scaled = centred * np.sqrt(shares)[:, None]
        gram = scaled.T @ scaled
        lengths = np.sqrt(gram.diagonal()) + 1e-9
        pivots, root = low_rank(gram / lengths / lengths[:, None], 1e-11)
        root *= lengths[:, None]
        values = solve_lower(root[pivots], centred[:, pivots].T).T
        return Columns(self.grid, np.ascontiguousarray(values)), root.T

    def in_columns(self, weights: Array) -> Array:
        """Map the nodes' weights, or a matrix of them, to the columns."""
        return weights if self.span[1] is None else self.span[1] @ weights

    @property
    def centered_matrix(self) -> Array:
        return self.matrix - self.means

    def at_knots(self, weights: Array) -> Array:
        return weights if self.matrix is None else self.matrix @ weights - self.means @ weights


@dataclass(frozen=True, eq=False)
class Partial:
    """One term's regression on its own knots, with the other terms held fixed."""

    sums: TermSums
    fitted: Array
    dispersion: float
    unit: float

    @cached_property
    def weight(self) -> Array:
        return self.sums.weight.clip(0)

    @cached_property
    def target(self) -> Array:
        """The weighted partial residuals."""
        return self.sums.score + self.weight * self.fitted

    def centred(self, values: Array) -> Array:
        return values - self.weight @ values / self.weight.sum()

    def cavity(self, dictionary: Dictionary) -> Cavity:
        values = self.centred(dictionary.span[0].values)  # type: ignore[arg-type]
        scaled = values * np.sqrt(self.weight)[:, None]
        gram, noise = scaled.T @ scaled, Noise(self.dispersion, self.dispersion, 1.0)
        return Cavity(gram, self.target @ values, 0.0, noise, self.unit, gram)


@dataclass(frozen=True, eq=False)
class Block:
    """A term's dictionary, and what the fit has learnt about it.

    Attributes
    ----------
    weights : ndarray
        At the point where the objective was last expanded.
    depth : int
        Of the narrowest nodes in the dictionary.
    fit : NodeFit or None
        Under the fitted prior, whether or not the term is kept.
    root : ndarray
        The weights are ``root @ z`` with independent z of variance the dispersion: the prior,
        without the directions that the data say nothing about. It has no columns if the term is
        dropped, and only one axis if it is diagonal.
    metric : ndarray or None
        F with ``|F @ weights|²`` the information about a function, given the ordinary columns.
    deviations : ndarray
        Of the nodes' independent priors, from which `root` was made.
    flat_directions : ndarray or None
        Columns of weights along which `root` was given a flat prior, to adjust for confounding.
    is_confounder : bool
        Whether the term is kept only for that adjustment.
    """

    dictionary: Dictionary
    prior: Prior
    weights: Array
    root: Array
    depth: int = 0
    fit: NodeFit | None = None
    metric: Array | None = None
    deviations: Array = field(default_factory=lambda: np.zeros(0))
    flat_directions: Array | None = None
    is_confounder: bool = False

    #: Whether neighbouring knots are alike.
    is_ordered: ClassVar[bool] = False
    #: Whether there is a node for each knot, which is 1 there and 0 at the others.
    has_indicators: ClassVar[bool] = False
    #: Whether it adds to another block of the same term.
    is_companion: ClassVar[bool] = False
    #: A formula term of this kind, in the numbers x and v, the factor h and the ordered factor o,
    #: or None if no formula names the kind. The invariant suite fits it.
    example_term: ClassVar[str | None]

    # ---- What each kind provides

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        """Return a term's first block, with nodes down to about this depth."""
        raise NotImplementedError

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        """Test the residuals against each term; return a row with each one's `Finding`."""
        raise NotImplementedError

    @classmethod
    def line(cls, grid: Grid) -> Array | None:
        """Return the values of the term's straight line at its knots, if it has one."""
        return None

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        """Return about `count` functions; `information` is by knot, if the response is counted."""
        raise NotImplementedError

    @classmethod
    def local_noise(cls, grid: Grid, sums: TermSums) -> tuple[Array, Array] | None:
        """If the knots have no order, return by knot the noise's relative variance and its rows."""
        return None

    def grown(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        """Add the nodes that the residuals call for, or ask for a finer grid."""
        return self

    def on_finer_grid(self) -> Self:
        """Return the same function on more knots, if the term can have more."""
        return self

    def companion(self, partial: Partial) -> Block | None:
        """Return a second block for the term, if the residuals call for one."""
        return None

    def narrowed(self, most: int) -> Self | None:
        """Return a second block with at most so many columns, if that is of any use."""
        return self

    def with_df(self, cavity: Any, df: float) -> Self:
        """Return the block with so many degrees of freedom, if its kind takes ``df=``."""
        raise NotImplementedError

    def as_lasso(self, partial: Partial, deviations: Array) -> Self:
        """Return a lasso fit within its shape, under normal priors that match its penalty."""
        return self.under(deviations, self._metric(partial.cavity(self.dictionary)))

    def constraints(self) -> Array | None:
        """Return C such that the weights must satisfy ``C @ weights >= 0``."""
        return None

    def widened(self, partial: Partial) -> Self:
        """Return the block under the prior that its bands use."""
        return self

    def lasso_nodes(self, partial: Partial) -> tuple[Array | None, Array, Array]:
        """Return what the lasso selects, as weights by column, with its prices and its edf."""
        return None, self.dictionary.prices, np.ones(len(self.weights))

    def placed(self, partial: Partial, penalties: Array) -> Self:
        """Add moved copies of the nodes of a lasso fit, which has these slopes of its penalty."""
        return self

    def redrawn(self, partial: Partial, place: bool) -> Self:
        """Return nearly the same function with few active nodes."""
        return self

    def component(self, nodes: Array, partial: Partial) -> Component:
        """Return the function of some nodes, which include all that have weight."""
        raise NotImplementedError

    def _first_prior(self, regression: Any) -> Prior:
        """Return where the search for the prior starts."""
        raise NotImplementedError

    # ---- What a kind may override for `flat_prior.py`

    @property
    def min_confounder_df(self) -> float:
        """The degrees of freedom that the nodes need besides the flat directions."""
        return 0.0

    def evaluate_uniformly(self) -> Array:
        """Return the centered nodes at points that cover the domain; by default, the knots."""
        return self.dictionary.centered_matrix

    def interpolate_uniformly(self, values: Array) -> Array:
        """Interpolate columns of `values` from the knots to the points of `evaluate_uniformly`."""
        return values

    def constrain_directions(self, directions: Array, weight_sums: Array) -> Array:
        """Return the nearest columns of weights that the term allows; `weight_sums` is by knot."""
        return directions

    # ---- What they share

    @property
    def grid(self) -> Grid:
        return self.dictionary.grid

    @property
    def columns(self) -> Columns:
        return self.dictionary.span[0]

    @property
    def is_kept(self) -> bool:
        return bool(self.root.size)

    @property
    def evidence(self) -> float:
        return -np.inf if self.fit is None else self.fit.evidence

    @property
    def net_evidence(self) -> float:
        """The evidence, less what the choice of its nodes may have gained by chance."""
        return float(self.evidence)

    @property
    def df_limit(self) -> float:
        """The degrees of freedom that ``df=`` or ``max_df=`` allow, if its kind has `with_df`."""
        return np.inf

    @property
    def is_stiff(self) -> bool:
        """Whether the formula sets its degrees of freedom, rather than the data."""
        return False

    @property
    def is_fitted(self) -> bool:
        """Whether the term is kept under a prior that was fitted."""
        return self.is_kept and self.fit is not None

    @cached_property
    def column_root(self) -> Array:
        """The `root` of the coefficients of the columns."""
        return self.dictionary.in_columns(self.root)

    @property
    def edf(self) -> float:
        return float(self.fit.edf.sum()) if self.fit is not None and self.is_kept else 0.0

    def is_finest_in_use(self) -> bool:
        """Say whether the narrowest nodes have so many degrees of freedom that more are due."""
        finest = self.fit.edf[self.dictionary.depths == self.depth] if self.fit else np.zeros(0)
        return self.is_kept and finest.sum() > _IN_USE[int(self.depth > 5)] * np.sqrt(len(finest))

    def thinning_error(self, partial: Partial) -> float:
        """Return the squared distance that drawing the function with few nodes may add."""
        return _THINNING * partial.dispersion * self.edf

    def rescaled(self, factor: float) -> Self:
        """Multiply the prior's deviations."""
        if self.fit is None:
            return self
        hyper = self.prior.hyper.copy()
        hyper[0] += 2 * np.log(factor) / LEVEL_SD
        root, deviations = self.root * factor, self.deviations * factor
        return replace(self, prior=self.prior.at(hyper), root=root, deviations=deviations)

    def dropped(self) -> Self:
        return replace(self, root=np.zeros((len(self.weights), 0)))

    def refitted(self, cavity: Any, threshold: float = -np.inf) -> Self:
        """Fit the prior given the other terms, and keep the term if its evidence is enough."""
        regression = cavity.regression(self.dictionary.span[1])
        # Where a prior has shrunk to nothing the marginal likelihood is flat, so it starts afresh.
        warm = self.is_fitted or self.evidence > 0
        start = self.prior if warm else self._first_prior(regression)
        prior, fit = self._best(regression, start)
        block = replace(self, prior=prior, fit=fit, metric=self._metric(cavity))
        if not fit.evidence > threshold:
            return block.dropped()
        if self.is_fitted and _alike(fit.deviations, self.deviations):
            return block
        block = block.under(fit.deviations)
        if block.is_kept or threshold > -np.inf:
            return block
        # A term that must stay keeps its likeliest node, shrunk by half.
        best = np.arange(len(fit.edf)) == self._select_fallback_node(fit)
        block = replace(block, fit=fit._replace(edf=best / 2))
        return block.under(best * np.exp(-regression.log_norms / 2))

    def _select_fallback_node(self, fit: NodeFit) -> int:
        """Return the index of the node that a term with ``select=False`` keeps if none is used."""
        return int(fit.edf.argmax())

    def add_flat_directions(self, directions: Array) -> Self:
        """Return the block with `directions`, which are columns of weights, appended to `root`."""
        root = np.hstack([self.root if self.root.ndim == 2 else np.diag(self.root), directions])
        if root.shape[1] > len(root):  # a root has no more columns than there are nodes
            root = np.linalg.qr(root.T, mode="r").T
        return replace(self, root=root, flat_directions=directions)

    @property
    def marginal_deviations(self) -> Array:
        """The nodes' prior deviations, including those along the flat directions."""
        if self.flat_directions is None:
            return self.deviations
        return np.hypot(self.deviations, np.linalg.norm(self.flat_directions, axis=1))

    def with_band_prior(self, partial: Partial) -> Self:
        """Return the `widened` block, in which the flat directions stay flat."""
        block = self.widened(partial)
        if block is self or self.flat_directions is None:
            return block
        return block.add_flat_directions(self.flat_directions)

    def _best(self, regression: Any, start: Prior) -> tuple[Prior, NodeFit]:
        return maximise(regression, start)

    def _metric(self, cavity: Any) -> Array | None:
        own = cavity.own
        factor = cholesky(own + 1e-12 * np.abs(own).max(initial=0.0) * np.eye(len(own))).T
        return factor if self.dictionary.span[1] is None else factor @ self.dictionary.span[1]

    def under(self, deviations: Array, metric: Array | None = None) -> Self:
        """Return the block under independent priors with these deviations."""
        scaled = (self.metric if metric is None else metric) * deviations
        pivots, factor = low_rank(scaled @ scaled.T, _NEGLIGIBLE)
        root = solve_lower(factor[pivots], scaled[pivots] * deviations).T
        return replace(self, root=root, deviations=deviations)


def _alike(new: Array, old: Array) -> bool:
    return len(new) == len(old) and bool((np.abs(new - old) <= 0.02 * new).all())


@dataclass(frozen=True, eq=False)
class Functions(Dictionary):
    """Functions that are their own columns. `is_shared` is passed to `Columns`."""

    is_shared: bool = False

    @cached_property
    def span(self) -> tuple[Columns, None]:
        return Columns(self.grid, self.matrix, self.is_shared), None


def fixed_block(
    grid: Grid, matrix: Array | None, weights: Array, root: Array, is_shared: bool = False
) -> Block:
    """Return a block of given functions under a given prior."""
    zeros = np.zeros(len(weights))
    functions = Functions(grid, None, matrix, zeros, zeros, zeros, is_shared)
    return Block(functions, Prior(zeros, zeros, zeros), weights, root)
