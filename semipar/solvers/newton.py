"""Newton's method with a line search, for likelihoods."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array
from semipar.families import Family
from semipar.passes import sum_over_rows
from semipar.solvers.least_squares import weighted_gram
from semipar.threads import lapack

#: Maps a point to the log-likelihood, its gradient and the information (minus the Hessian).
Objective = Callable[[Array], tuple[float, Array, Array]]

_MAX_STEPS = 200
#: The squared distance to the maximum, in standard errors, at which to stop.
_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class Ascent:
    """Where Newton's method ended."""

    point: Array
    loglik: float
    information: Array
    converged: bool


def _dense_step(gradient: Array, information: Array) -> tuple[Array, float, bool]:
    _, step, not_concave = lapack("dposv", information, gradient)
    if not_concave:
        values, vectors = np.linalg.eigh(information)
        step = vectors @ (gradient @ vectors / np.maximum(np.abs(values), 1e-8 * values[-1]))
    return step, gradient @ step, not not_concave


def maximise(
    objective: Objective,
    start: Array,
    give_up: Callable[[Array], bool] = lambda point: False,
    solve: Callable[[Array, Array], tuple[Array, float, bool]] = _dense_step,
    tolerance: float = _TOLERANCE,
) -> Ascent:
    """Climb to a local maximum, unless ``give_up`` says that the point reached is of no use.

    ``solve`` turns a gradient and an information into a step. It also gives the step's product with
    the gradient, and says if the step is Newton's own.
    """
    point = start
    loglik, gradient, information = objective(point)
    for _ in range(_MAX_STEPS):
        step, decrement, concave = solve(gradient, information)
        if decrement < tolerance:
            return Ascent(point + step, loglik, information, concave)
        for length in 0.5 ** np.arange(40):
            with np.errstate(all="ignore"):
                trial = objective(moved := point + length * step)
            if trial[0] >= loglik - 1e-13 * abs(loglik) and np.isfinite(trial[2].sum()):
                break
        else:
            break
        point, (loglik, gradient, information) = moved, trial
        if give_up(point):
            break
    return Ascent(point, loglik, information, False)


def glm_objective(
    family: Family, columns: Array, response: Array, weights: Array, coef: Array
) -> tuple[float, Array, Array]:
    """A family's log-likelihood on columns held as rows, its gradient and the information."""

    def terms(part: slice) -> tuple[Array, Array, Array]:
        some, weight = columns[:, part], weights[part]
        loglik, slope, curvature = family.derivatives(coef @ some, response[part])
        return weight @ loglik, some @ (weight * slope), weighted_gram(some, weight * curvature)

    return sum_over_rows(terms, len(response), len(columns))
