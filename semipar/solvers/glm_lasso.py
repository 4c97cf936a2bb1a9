"""The Lasso of a family, by proximal Newton steps on a growing working set."""

from collections import deque

import numpy as np

from semipar.arrays import Array, row_norms
from semipar.errors import ConvergenceError
from semipar.families import Family
from semipar.solvers.gram import Gram, symmetric
from semipar.solvers.lasso import CYCLES, with_signs_fixed, working_sets

#: The duality gap, of the likelihood's quadratic model, that ends a fit.
_TOLERANCE = 1e-11
#: A gap this small asks for the right support too, which the gap itself does not settle among
#: near copies of a column.
_EXACT_FROM = 1e-8
#: What stands for the Lasso's loss in the quadratic model: the variance of a scaled score.
_LOSS = np.ones(1)
_MAX_ROUNDS, _MAX_STEPS = 200, 20
#: An information matrix still serves while the rows' curvatures have moved by less than this share.
#: An older one costs more steps than it saves.
_DRIFT = 0.01


class GlmLasso:
    """Minimises the mean negative log-likelihood plus an l1 penalty.

    Each solution is the next one's start. The intercept is never penalised.
    """

    def __init__(
        self,
        family: Family,
        columns: Array,
        response: Array,
        weights: Array,
        intercept: bool = True,
        offset: Array | None = None,
    ) -> None:
        self._family, self._columns, self._response = family, columns, response
        self._intercept = intercept
        self._weights = weights / weights.sum()
        self.coef = np.zeros(len(columns))
        offset = np.zeros(len(response)) if offset is None else offset
        self.level = float(family.link(self._weights @ response) - offset.mean()) * intercept
        self._move(offset + self.level)
        self._scores = _Scores(columns)
        #: The curvatures that the information was made with, and its entries for the intercept.
        self._metric, self._cross = self._curvature, np.empty(0)
        self._gram = Gram(columns, self._metric)

    def solve(self, penalties: Array, tolerance: float = _TOLERANCE) -> Array:
        """The coefficients at one penalty for each column."""
        gram = self._gram
        for _ in range(_MAX_ROUNDS):
            score = self._scores.at(self._slope, penalties, gram.held)
            gap, pull = self._gap(score, self.coef, penalties)
            if gap <= tolerance:
                return self.coef.copy()
            gram.admit(np.flatnonzero(working_sets(pull)[0] & (gram.places < 0)))
            self._descend(penalties[gram.held], score[gram.held], gap, tolerance)
        raise ConvergenceError(
            "The Lasso did not converge: at this penalty the columns nearly separate the outcomes. "
            "Use fewer terms."
        )

    def _descend(self, penalties: Array, score: Array, gap: float, tolerance: float) -> None:
        """Newton steps on the columns that the Gram matrix holds."""
        gram, count = self._gram, len(penalties)
        coef = self.coef[gram.held]
        for step in range(_MAX_STEPS):
            drift = np.abs(self._curvature - self._metric).sum()
            if step > 1 or drift > _DRIFT * self._metric.sum():
                self._metric, self._cross = self._curvature, np.empty(0)
                gram.reweigh(self._metric)
            if len(self._cross) < count:
                more = gram.rows[len(self._cross) :] @ self._metric
                self._cross = np.concatenate([self._cross, more])
            # The intercept follows the coefficients, which centres their columns.
            variance = self._intercept / self._metric.sum()
            means, excess = self._cross * variance, self._excess
            information = gram.lower[:count, :count] - means[:, None] * self._cross
            enough, exact = max(0.3 * tolerance, 0.003 * gap), tolerance <= _EXACT_FROM
            goal = _newton_goal(information, score - means * excess, penalties, coef, enough, exact)
            coef = self._step(penalties, coef, goal, excess * variance - means @ (goal - coef))
            score = gram.rows @ self._slope
            gap = self._gap(score, coef, penalties)[0]
            if gap <= tolerance:
                break
        self.coef[gram.held] = coef

    def _step(self, penalties: Array, old: Array, goal: Array, rise: float) -> Array:
        """Move towards a goal, and a rise in the intercept, as far as the objective falls."""
        objective, index = self._loss + penalties @ np.abs(old), self._index
        change = (goal - old) @ self._gram.rows + rise
        for _ in range(30):
            self._move(index + change)
            if self._loss + penalties @ np.abs(goal) <= objective + 1e-14:
                break
            goal, rise, change = (old + goal) / 2, rise / 2, change / 2
        self.level += rise
        return goal

    def _gap(self, score: Array, coef: Array, penalties: Array) -> tuple[float, Array]:
        """The duality gap, with the intercept's score, and the columns' pulls."""
        from semipar.solvers.descent_kernels import duality_gaps

        pull, state = np.empty((1, len(coef))), (coef[None, None], score[None, None], _LOSS)
        gap = duality_gaps(np.arange(len(coef) + 1), penalties[None], *state, pull)[0]
        return gap + self._intercept * abs(self._excess), pull

    def _move(self, index: Array) -> None:
        loglik, slope, curvature = self._family.derivatives(index, self._response)
        self._index, self._loss = index, -(self._weights @ loglik)
        self._slope, self._excess = self._weights * slope, self._weights @ slope
        self._curvature = self._weights * np.maximum(curvature, 1e-12)


def _newton_goal(
    lower: Array, score: Array, penalties: Array, start: Array, tolerance: float, exact: bool
) -> Array:
    """The penalised minimum of the quadratic model with this information and score at a start."""
    from semipar.solvers.descent_kernels import descend_all

    coef, starts = start.copy(), np.arange(len(start) + 1)
    problem = np.ones((1, len(start)), dtype=bool), penalties[None], coef[None, None]
    state = score[None, None], _LOSS, np.array([tolerance])
    if descend_all(lower, starts[:-1], starts, *problem, *state, CYCLES)[0] and not exact:
        return coef
    information = symmetric(lower)
    return with_signs_fixed(information, score - information @ (coef - start), penalties, coef)


class _Scores:
    """The columns' inner products with a slope, with few passes over tall data.

    A slope is nearly a mixture of earlier ones, whose scores are known, and the length of what is
    left bounds the error of mixing those.
    """

    def __init__(self, columns: Array) -> None:
        self._columns = columns
        self._lengths = row_norms(columns) if columns.shape[1] > len(columns) else None
        self._known: deque[tuple[Array, Array]] = deque(maxlen=3)

    def at(self, slope: Array, penalties: Array, exact: Array) -> Array:
        """The scores. Beyond ``exact``, one that is surely below its penalty may be approximate."""
        if self._known and slope is self._known[-1][0]:
            return self._known[-1][1]
        if self._known and self._lengths is not None:
            slopes, scores = map(np.array, zip(*self._known, strict=True))
            mixture = np.linalg.lstsq(slopes @ slopes.T, slopes @ slope, rcond=None)[0]
            score, error = mixture @ scores, self._lengths * row_norms(slope - mixture @ slopes)
            doubtful = np.union1d(np.flatnonzero(np.abs(score) + error >= penalties), exact)
            if len(doubtful) < len(score) / 6:
                score[doubtful] = [self._columns[at] @ slope for at in doubtful]
                return score
        self._known.append((slope, self._columns @ slope))
        return self._known[-1][1]
