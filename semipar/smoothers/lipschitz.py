"""Lipschitz and monotone regression, as in Zhu (2017), (13)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from semipar.arrays import Array
from semipar.errors import check_positive
from semipar.smoothers.base import Pool, Projection, Smoother, aicc, effective_rows
from semipar.smoothers.bases import Expansion, Grid
from semipar.threads import in_threads

#: Bounds to try, in standard deviations of the column for each one of the index.
_BOUNDS = np.geomspace(0.03, 30, 16)
#: The bound is chosen on at most this many cells.
_TUNING_CELLS = 1000
#: With fewer distinct values, a column's time is spent in Python, where threads cannot help.
_THREADED_FROM = 2000


@dataclass(frozen=True)
class Lipschitz(Smoother):
    """Least squares over functions whose slope is at most L in size; linear between points.

    Parameters
    ----------
    L : float, optional
        The bound, for every column. By default each column gets the one with the least
        corrected AIC.
    step_cost : float
        What a degree of freedom counts for in that criterion. At 1, the columns' fits are so
        unequally rough that the coefficients' intervals are too short; g itself always uses 1.
    """

    L: float | None = None
    step_cost: float = 2.0

    can_bootstrap: ClassVar[bool] = True
    #: The allowed slopes, as multiples of L; each column takes the range that fits it best.
    _slopes: ClassVar[tuple[tuple[int, int], ...]] = ((-1, 1),)

    def __post_init__(self) -> None:
        check_positive("step_cost", self.step_cost)
        if self.L is not None and not (np.inf == self.L and len(self._slopes) > 1):
            check_positive("L", self.L)

    def for_curve(self, rows: int) -> Lipschitz:
        """A bound that is too tight would bias the curve where it is steep."""
        return replace(self, step_cost=1.0)

    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Solve each column's program exactly."""
        rows = effective_rows(index, columns, weights)
        nodes, places = np.unique(index[:, 0], return_inverse=True)
        exact = Pool.of_cells(index, columns, weights, places)
        small = len(exact.weights) <= _TUNING_CELLS or self.L is not None
        coarse = exact if small else Pool.build(index, columns, weights, _TUNING_CELLS)

        def fit_one(column: int) -> tuple[Array, float, str]:
            bounds = [self.L] if self.L else _BOUNDS * columns[:, column].std() / index.std()
            options = [(bound, slopes) for bound in bounds for slopes in self._slopes]
            bound, slopes = options[0]
            if len(options) > 1:
                gaps = np.diff(coarse.index[:, 0]).clip(0)
                trials = [_solve(coarse, gaps, column, *option)[1:] for option in options]
                squares, edf = np.transpose(trials)
                scores = (
                    squares
                    if self.L is not None
                    else aicc(squares, self.step_cost * edf, rows[column])
                )
                bound, slopes = options[scores.argmin()]
            values, _, edf = _solve(exact, np.diff(nodes), column, bound, slopes)
            direction = {0: "", 1: "increasing, ", -1: "decreasing, "}[sum(slopes)]
            return values, edf, f"{direction}L = {bound:.3g}"

        tasks = range(columns.shape[1])
        fits = in_threads(fit_one, tasks) if len(nodes) > _THREADED_FROM else [*map(fit_one, tasks)]
        values = np.column_stack([fit[0] for fit in fits])
        edf, tuning = np.array([fit[1] for fit in fits]), [fit[2] for fit in fits]
        return Projection(Expansion(Grid((nodes,)), values), values[places], edf, tuning)


@dataclass(frozen=True)
class Monotone(Lipschitz):
    """Least squares over monotone functions, with the direction chosen for each column.

    Parameters
    ----------
    L : float, optional
        A bound on the slope; ``math.inf`` is plain isotonic regression. By default each column
        gets the bound with the least corrected AIC.
    """

    step_cost: float = 1.0

    _slopes: ClassVar[tuple[tuple[int, int], ...]] = ((0, 1), (-1, 0))


def _solve(
    pool: Pool, gaps: Array, column: int, bound: float, slopes: tuple[int, int]
) -> tuple[Array, float, float]:
    """The fit, its residual squares, and its degrees of freedom: the steps that are free."""
    from semipar.solvers.lipschitz_kernels import bounded_steps

    level = pool.means[0, column]
    targets = pool.means[:, column] - level
    # No step of the solution exceeds the targets' range, so larger bounds need not be carried.
    span = np.ptp(targets)
    steps = np.minimum(bound * gaps, span) if bound < np.inf else np.full(len(gaps), span)
    lower, upper = slopes[0] * steps, slopes[1] * steps
    values = bounded_steps(targets, pool.weights, lower, upper)
    moves, slack = np.diff(values), 1e-11 * span
    free = np.count_nonzero((moves > lower + slack) & (moves < upper - slack))
    squares = pool.weights @ (targets - values) ** 2 + pool.within[column]
    return values + level, squares, free + 1.0
