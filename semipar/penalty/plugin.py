"""The plug-in penalty of Belloni, Chernozhukov and Hansen, for many responses at once."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from semipar.arrays import Array, chunks, group_sums, row_norms
from semipar.solvers.lasso import TOLERANCE, Lasso
from semipar.solvers.least_squares import COLLINEAR, gather_stack, orthonormal_stack, project_stack

_MAX_PASSES = 15
_FIRST_COLUMNS = 5
#: A loading is at least this share of its homoskedastic value, or a column that fits its few
#: rows exactly would cost nothing.
_LOADING_FLOOR = 0.1


def plugin_level(rows: int, columns: int, constant: float = 1.1) -> float:
    """A level that the largest self-normalised score of pure noise rarely reaches."""
    tail = 0.1 / np.log(max(rows, 3)) / (2 * max(columns, 1))
    return float(-constant * special.ndtri(tail) / np.sqrt(rows))


class Plugin:
    """Plug-in Lassos on one set of columns, held as rows with mean square one."""

    def __init__(self, columns: Array, clusters: Array | None = None) -> None:
        self.columns, self._clusters = np.ascontiguousarray(columns), clusters
        self._squares = self.columns**2
        self.level = plugin_level(columns.shape[1], len(columns))

    def loadings(self, resid: Array, used: Array | int) -> Array:
        """The spread of each column's score, for each row of residuals."""
        if self._clusters is None:
            squares = resid**2 @ self._squares.T
        elif len(resid) == 1:
            squares = row_norms(group_sums(self.columns * resid, self._clusters))[None] ** 2
        else:
            squares = np.zeros((len(resid), len(self.columns)))
            order = np.argsort(self._clusters)
            for members in np.split(order, np.flatnonzero(np.diff(self._clusters[order])) + 1):
                squares += (resid[:, members] @ self.columns[:, members].T) ** 2
        floor = (_LOADING_FLOOR * row_norms(resid)[:, None]) ** 2
        room = np.maximum(resid.shape[1] - np.reshape(used, (-1, 1)), 1)
        return np.sqrt(np.maximum(squares, floor) / room)

    def fit(self, targets: Array, own: Array | None = None, tolerance: float = TOLERANCE) -> Array:
        """Coefficients for each row of targets; ``own`` is a column that each may not use."""
        solver = Lasso(self.columns)
        correlation = solver.correlate(targets)
        barred = np.zeros(correlation.shape, dtype=bool)
        if own is not None:
            barred[np.arange(len(own)), own] = True
        # Loadings from the target itself can be so large that the first pass selects nothing.
        support = _largest(np.where(barred, -1.0, np.abs(correlation)), targets.shape[1]) & ~barred
        coef, before = np.zeros(correlation.shape), support.copy()
        pending = np.arange(len(targets))
        for _ in range(_MAX_PASSES):
            resid = refit_residuals(self.columns, support[pending], targets[pending])
            exact = row_norms(resid) <= COLLINEAR * row_norms(targets[pending])
            # An exact fit leaves no noise to set a level by; a small level finds its columns.
            resid[exact] = 1e-3 * targets[pending[exact]]
            penalties = self.level * self.loadings(resid, support[pending].sum(axis=1))
            penalties[barred[pending] | (penalties == 0)] = np.inf
            coef[pending] = solver.solve(
                targets[pending, None], penalties, None, tolerance, correlation[pending, None]
            )[:, 0]
            found = coef[pending] != 0
            moved = (found != support[pending]).any(axis=1) & (found != before[pending]).any(axis=1)
            before[pending], support[pending] = support[pending], found
            pending = pending[moved & ~exact]
            if not pending.size:
                break
        return coef

    def nodewise(self, targets: Array) -> Iterator[tuple[Array, Array]]:
        """In batches, some columns and the masks of the other columns that predict each."""
        for part in chunks(len(targets), int(np.clip(2**21 // self.columns.shape[1], 1, 100))):
            own = targets[part]
            yield own, self.fit(self.columns[own], own, tolerance=1e-8) != 0


def refit_residuals(columns: Array, supports: Array, targets: Array) -> Array:
    """The residuals of least squares of each target on its own support."""
    return targets - project_stack(orthonormal_stack(gather_stack(columns, supports)), targets)


def _largest(scores: Array, rows: int) -> Array:
    count = max(min(_FIRST_COLUMNS, scores.shape[1], rows // 4), 1)
    # Columns that tie up to rounding come in together, so that row order cannot choose.
    return scores >= np.partition(scores, -count, axis=1)[:, -count, None] * (1 - 1e-9)
