"""A family's maximum by Newton steps that are each a weighted regression, beside any effects."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from semipar.arrays import Array, Block, ratio
from semipar.effects import FixedEffects
from semipar.errors import ConvergenceError
from semipar.families import Family
from semipar.passes import as_rows, rows_of, together
from semipar.solvers.least_squares import CollinearError, Regression
from semipar.solvers.newton import maximise

#: No row's information counts as less than this share of the mean, lest rounding lose it.
LEAST_INFORMATION = 1e-10
#: The squared step, in standard errors, that ends the search. The step is still taken.
_EXACT, _EXACT_PER_ROW = 1e-6, 1e-10
#: A maximum exists if a step uses up no more than this share of any row's way to its bound. Else
#: rows whose index still moves so far at the end are those that reach it.
_MOST_USED, _STILL_MOVING = 0.9, 0.05
#: Near a maximum, so many steps bring every row to rest that has any weight.
_FURTHER_STEPS = 8


class Maximum(NamedTuple):
    """The index where the search ended."""

    point: Array
    #: Any rows whose index has no finite maximum, and the coefficients of the last step.
    separated: Array | None
    direction: Array


class Reweighted:
    """The likelihood as a function of the rows' index, which moves within the columns' span."""

    def __init__(
        self,
        family: Family,
        columns: Sequence[Block],
        response: Array,
        weights: Array,
        intercept: bool,
        effects: FixedEffects | None,
    ) -> None:
        self._family, self._response, self._sides = family, response, family.sides(response)
        self._columns, self._intercept, self._effects = columns, intercept, effects
        # So that the tolerances do not depend on the units of an amount.
        self._weights = weights / family.information(family.link(np.array([response.mean()])))
        self._step, self._direction = np.zeros_like(response), np.empty(0)
        #: The rows' slopes and curvatures before the last step, if it could be made.
        self._before: tuple[Array, Array] | None = None

    def maximum(self, start: Array, exact: bool) -> Maximum:
        """Climb from an index in that span. Unless ``exact``, only to within a step or so."""
        tight = max(_EXACT, _EXACT_PER_ROW * len(start))
        for tolerance in (tight,) if exact else (np.sqrt(len(start)), tight):
            start, exists = self._climb(start, tolerance)
            if exists:
                return Maximum(start, None, self._direction)
        if not (separated := self._step * self._sides > _STILL_MOVING).any():
            raise ConvergenceError(
                f"The {self._family.name} fit did not converge. Look for extreme values of the "
                "regressors or the offset, or use fewer terms."
            )
        return Maximum(start, separated, self._direction)

    def _climb(self, index: Array, tolerance: float) -> tuple[Array, bool]:
        """Where the search ends, and whether it has shown that a maximum exists.

        A rare term hardly counts in the tolerance, so the search also waits for its rows to rest.
        """
        for _ in range(_FURTHER_STEPS):
            ascent = maximise(self._objective, index, solve=self._solve, tolerance=tolerance)
            if not ascent.converged:
                return ascent.point, False
            index, longest = ascent.point, np.abs(self._step).max
            exists, step = together(index, [self._is_bounded, longest])
            if not exists or step < _STILL_MOVING:
                break
        return index, exists

    def _objective(self, index: Array) -> tuple[float, Array, Array]:
        terms = partial(_terms, self._family, index, self._response, self._weights)
        loglik, slope, curvature = as_rows(terms, 3, rows_of(index))
        with np.errstate(over="ignore", invalid="ignore"):
            return float(together(index, [loglik.sum, curvature.sum])[0]), slope, curvature

    def _solve(self, slope: Array, curvature: Array) -> tuple[Array, float, bool]:
        mean = curvature.mean()
        weights = np.maximum(curvature / mean, LEAST_INFORMATION)
        working, effects = (
            slope / mean / weights,
            self._effects and self._effects.reweighted(weights),
        )
        try:
            fit = Regression(self._columns, working, weights, self._intercept, None, effects)
        except CollinearError:  # Only rows that the steps so far have made certain told them apart.
            return np.zeros_like(slope), 0.0, False
        self._step, self._direction, self._before = fit.fitted, fit.coef, (slope, curvature)
        return self._step, mean * fit.fitted_squares, True

    def _is_bounded(self) -> bool:
        """Whether a maximum exists, by Stiemke's lemma.

        The slopes that a step leaves are orthogonal to every column. If those at a bound keep
        their signs, no direction can raise all those rows' likelihoods.
        """
        assert self._before is not None
        slope, curvature = self._before
        used = np.where(self._sides != 0, ratio(curvature * self._step, slope), 0.0)
        return bool(used.max() < _MOST_USED)


def _terms(family: Family, index: Array, response: Array, weights: Array, part: Any) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(family.derivatives(index[part], response[part])) * weights[part]
