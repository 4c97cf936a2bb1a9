"""Smoothers that are linear in the data, worked out on a grid so that no n by n matrix arises."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from semipar.arrays import Array, row_norms, weighted_mean
from semipar.smoothers.base import UNDERSMOOTHING, Projection, Smoother, aicc, effective_rows
from semipar.smoothers.bases import Expansion, Grid
from semipar.smoothers.series import usual_size

#: Nodes along each axis, for one, two and three variables.
_NODES = (240, 30, 10)


@dataclass(frozen=True, eq=False)
class Binned:
    """An index spread over the nodes of a grid."""

    grid: Grid
    #: Rows by nodes: each row's interpolation weights.
    spread: sparse.csr_array
    #: Nodes by rows: its transpose times the rows' weights, which bins a column.
    gather: sparse.csr_array
    #: ``gather @ spread``.
    mass: sparse.coo_array
    #: The variables' standard deviations.
    scales: Array

    @classmethod
    def build(cls, index: Array, weights: Array | None) -> Binned:
        """Bin an index."""
        grid = Grid.covering(index, _NODES[index.shape[1] - 1])
        spread = grid(index)
        gather = (spread if weights is None else sparse.diags_array(weights) @ spread).T.tocsr()
        return cls(grid, spread, gather, (gather @ spread).tocoo(), index.std(axis=0))

    def edf(self, operator: Array) -> float:
        """The trace of the smoother that an operator stands for."""
        return float(operator[self.mass.coords] @ self.mass.data)


@dataclass(frozen=True, eq=False)
class LinearProjection(Projection):
    """One column's fit, with what exact standard errors need."""

    binned: Binned
    #: Maps the binned column to the curve's values at the nodes.
    operator: Array


class Candidate(NamedTuple):
    """One tuning of a smoother."""

    #: Candidates of one family differ only in how much they smooth.
    family: object
    tuning: str
    #: Builds the operator on the nodes.
    build: Callable[[], Array]


class LinearSmoother(Smoother):
    """Chooses for each column, by corrected AIC, among operators that all columns share."""

    max_variables: ClassVar[int] = 3

    @abstractmethod
    def operators(self, binned: Binned) -> Iterator[Candidate]:
        """The candidates, which are built one at a time, as they can be large."""

    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Smooth each column with the operator that suits it."""
        binned = Binned.build(index, weights)
        own = _Columns.of(binned, index, columns, weights)
        level = own.level
        least, values = np.full(len(level), np.inf), np.zeros(own.sums.shape)
        edf, tuning = np.ones(len(level)), np.full(len(level), "a constant", dtype=object)
        for _, words, build in self.operators(binned):
            operator = build()
            trial, size = operator @ own.sums, binned.edf(operator)
            score = own.score(trial, size)
            better = score < least
            least[better], values[:, better] = score[better], trial[:, better]
            edf[better], tuning[better] = size, words
        function = Expansion(binned.grid, values, level)
        return Projection(function, binned.spread @ values + level, edf, tuning.tolist())

    def fit_curve(
        self, index: Array, target: Array, weights: Array | None = None
    ) -> LinearProjection:
        """Smooth less than predicts best, so that intervals cover."""
        binned = Binned.build(index, weights)
        own = _Columns.of(binned, index, target[:, None], weights)
        candidates, sizes, scores = list(self.operators(binned)), [], []
        for candidate in candidates:
            operator = candidate.build()
            sizes.append(binned.edf(operator))
            scores.append(own.score(operator @ own.sums, sizes[-1])[0])
        best = int(np.argmin(scores))
        wanted = max(UNDERSMOOTHING * sizes[best], usual_size(*index.shape))
        family = (
            at for at, each in enumerate(candidates) if each.family == candidates[best].family
        )
        chosen = min(family, key=lambda at: abs(np.log(sizes[at] / wanted)))
        words, operator = candidates[chosen].tuning, candidates[chosen].build()
        function = Expansion(binned.grid, operator @ own.sums, own.level)
        fitted, edf = binned.spread @ function.coef + own.level, np.array([sizes[chosen]])
        return LinearProjection(function, fitted, edf, [words], binned, operator)


class _Columns(NamedTuple):
    """What scores a fit of some columns, without their rows."""

    binned: Binned
    level: Array
    #: About that level: their binned sums, and their sums of squares.
    sums: Array
    squares: Array
    rows: Array

    @classmethod
    def of(cls, binned: Binned, index: Array, columns: Array, weights: Array | None) -> _Columns:
        centred = columns - (level := weighted_mean(columns, weights))
        squares = row_norms(centred.T) ** 2 if weights is None else weights @ centred**2
        rows = effective_rows(index, centred, weights)
        return cls(binned, level, binned.gather @ centred, squares, rows)

    def score(self, values: Array, edf: float) -> Array:
        change = np.einsum("ij,ij->j", values, self.binned.mass @ values - 2 * self.sums)
        # A fixed tuning must win even if it saturates, so infinity becomes a large number.
        return np.minimum(aicc(self.squares * (1 + 1e-12) + change, edf, self.rows), 1e300)
