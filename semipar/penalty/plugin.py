"""The plug-in penalty of Belloni, Chernozhukov and Hansen, for many responses at once."""

import numpy as np
from scipy import special

from semipar.arrays import Array, ratio, row_norms
from semipar.covariance import Classical, Covariance
from semipar.solvers.lasso import TOLERANCE, Lasso
from semipar.solvers.least_squares import COLLINEAR, gather_stack, orthonormal_stack

_INDEPENDENT = Classical()
MAX_PASSES = 15
_FIRST_COLUMNS = 5
#: An exact fit leaves no noise to set a level by; this share of the target finds its columns.
_EXACT_NOISE = 1e-3
#: The usual factor between the penalty and the bound on noise.
SLACK = 1.1
#: The share of the penalty that a column pays once its refitted t statistic passes that bound.
_SURE_SHARE = 0.25
_SIGNIFICANT = 1.96
#: A loading is at least this share of its homoskedastic value, or a column that fits its few
#: rows exactly would cost nothing.
_LOADING_FLOOR = 0.1


def plugin_level(rows: int, columns: int, constant: float = SLACK) -> float:
    """A level that the largest self-normalised score of pure noise rarely reaches."""
    tail = 0.1 / np.log(max(rows, 3)) / (2 * max(columns, 1))
    return float(-constant * special.ndtri(tail) / np.sqrt(rows))


class Plugin:
    """Plug-in Lassos on one set of columns, held as rows with mean square one."""

    def __init__(
        self, columns: Array, covariance: Covariance = _INDEPENDENT, df_absorbed: int = 0
    ) -> None:
        self._free_rows = columns.shape[1] - df_absorbed
        self.columns, self._covariance = np.ascontiguousarray(columns), covariance
        self._squares = self.columns**2
        self.level = plugin_level(columns.shape[1], len(columns))

    def loadings(self, resid: Array, used: Array | int) -> Array:
        """The spread of each column's score, for each row of residuals."""
        squares = self._covariance.score_squares(self.columns, self._squares, resid)
        floor = (_LOADING_FLOOR * row_norms(resid)[:, None]) ** 2
        rows = self._free_rows if self._covariance.independent else resid.shape[1]
        room = np.maximum(rows - np.reshape(used, (-1, 1)), 1)
        return np.sqrt(np.maximum(squares, floor) / room)

    def fit(self, targets: Array) -> Array:
        """Coefficients for each row of targets."""
        solver = Lasso(self.columns)
        correlation = solver.correlate(targets)
        # Loadings from the target itself can be so large that the first pass selects nothing.
        support = _largest(np.abs(correlation), targets.shape[1])
        coef, before = np.zeros(correlation.shape), support.copy()
        pending = np.arange(len(targets))
        for step in range(MAX_PASSES):
            strengths = coef[pending] if step else support
            resid, used = self._noise(targets[pending], strengths, sparing=step > 0)
            exact = row_norms(resid) <= COLLINEAR * row_norms(targets[pending])
            resid[exact] = _EXACT_NOISE * targets[pending[exact]]
            penalties = self.level * self.loadings(resid, used)
            penalties[penalties == 0] = np.inf
            coef[pending] = solver.solve(
                targets[pending, None], penalties, None, TOLERANCE, correlation[pending, None]
            )[:, 0]
            found = coef[pending] != 0
            moved = (found != support[pending]).any(axis=1) & (found != before[pending]).any(axis=1)
            before[pending], support[pending] = support[pending], found
            pending = pending[moved & ~exact]
            if not pending.size:
                break
        return coef

    def fit_outcome(self, target: Array, start: Array, confounders: Array) -> Array:
        """The plug-in Lasso from some columns on, with a lighter penalty on those beyond doubt.

        What shrinkage leaves of a strong column in the residual lets noise columns in, and hides
        real ones that offset it. ``start`` masks the first columns, and ``confounders`` those that
        are known to predict a leading term, and so need only be significant.
        """
        solver, coef = Lasso(self.columns), np.zeros(len(self.columns))
        support = np.flatnonzero(start & self.columns.any(axis=1))
        seen: list[tuple[list[int], list[int]]] = []
        while len(seen) < MAX_PASSES and (not seen or len(support) < self._free_rows / 2):
            pulls = np.linalg.pinv(self.columns[support].T, COLLINEAR)
            refit = pulls @ target
            strengths = np.bincount(support, ratio(refit, row_norms(pulls)), len(coef))
            (resid,), used = self._noise(target[None], strengths[None], sparing=True)
            scores = self._covariance.root(pulls, resid)
            # The larger of the robust and the classical error, as the robust one can be noisy.
            se = np.maximum(row_norms(scores), row_norms(pulls) * resid.std())
            bound = self.level / SLACK * len(target) / np.sqrt(self._free_rows - used)
            sure = support[np.abs(refit) > np.where(confounders[support], _SIGNIFICANT, bound) * se]
            state = support.tolist(), sure.tolist()
            if state in seen:
                break
            if row_norms(resid) <= COLLINEAR * row_norms(target):
                resid = _EXACT_NOISE * target
            seen.append(state)
            penalties = self.level * self.loadings(resid[None], used)
            penalties[0, sure] *= _SURE_SHARE
            coef = solver.solve(target[None, None], penalties, coef[None, None])[0, 0]
            support = np.flatnonzero(coef)
        return coef

    def _noise(self, targets: Array, strengths: Array, sparing: bool) -> tuple[Array, Array]:
        """Residuals of least squares on each target's columns, and how many were used.

        If ``sparing``, the weakest columns are left out unless they gain more than the best noise
        column would (2 log p). Else each noise column would lower the penalty and let in another.
        """
        stack = orthonormal_stack(gather_stack(self.columns, strengths))
        effects, real = (stack @ targets[:, :, None])[:, :, 0], stack.any(axis=2)
        if sparing and real.size:
            total, counts = row_norms(targets)[:, None] ** 2, np.cumsum(real, axis=1)
            left = np.maximum(1 - ratio(np.cumsum(effects**2, axis=1), total), COLLINEAR**2)
            cost = self._free_rows * np.log(left) + 2 * np.log(len(self.columns)) * counts
            cost[counts > self._free_rows / 2] = np.inf
            best = np.insert(cost, 0, 0.0, axis=1).argmin(axis=1)
            real &= np.arange(real.shape[1]) < best[:, None]
        return targets - ((effects * real)[:, None] @ stack)[:, 0], real.sum(axis=1)


def _largest(scores: Array, rows: int) -> Array:
    count = max(min(_FIRST_COLUMNS, scores.shape[1], rows // 4), 1)
    # Columns that tie up to rounding come in together, so that row order cannot choose.
    return scores >= np.partition(scores, -count, axis=1)[:, -count, None] * (1 - 1e-9)
