"""A likelihood's quadratic model, as a sample for least squares, and its iteration."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from semipar.arrays import Array
from semipar.controls.policy import columns_for_events
from semipar.errors import ConvergenceError, IdentificationError
from semipar.estimators import separation
from semipar.estimators.fit import Fit
from semipar.families import Family
from semipar.passes import sum_of
from semipar.sample import Sample
from semipar.solvers.reweighted import LEAST_INFORMATION

#: A fit is final once what the quadratic model misses is about so many standard errors at most.
_CLOSE = 0.2
#: The quadratic model is trusted for so long a step in a row's index.
_LONGEST_STEP = 3.0
#: A row tells something if it has this share of the mean information.
_TELLING = 1e-3
#: After so many passes, a choice of terms or bases may be circling, so steps shrink.
_FULL_STEPS, _MOST_PASSES = 5, 25


def working_sample(sample: Sample, index: Array) -> Sample:
    """The sample whose least squares is a step of Fisher scoring from an index."""
    family, prior = sample.family, sample.all_weights
    information = prior * family.information(index)
    weights = np.maximum(information / (mean := information.mean()), LEAST_INFORMATION)
    response = index + prior * family.score(index, sample.response) / mean / weights
    return replace(
        sample,
        response=response if sample.offset is None else response - sample.offset,
        weights=weights,
        has_heavy_tails=True,
        most_controls=columns_for_events(sample),
        effects=sample.effects and sample.effects.reweighted(weights),
        noise=mean**-0.5 if sample.has_likelihood and sample.weights is None else None,
    )


def converged(sample: Sample, index: Array, linear_fit: Callable[[Sample], Fit]) -> Fit:
    """Fit the working sample, and move to that fit, until the quadratic model holds there."""
    fit = linear_fit(working_sample(sample, index))
    for done in range(_MOST_PASSES):
        step, caution = fit.unshaped_index - index, max(done - _FULL_STEPS, 1)
        if _missed(sample, fit, index, step) < _CLOSE * caution:
            return fit
        index = index + (_trusted(sample, index, index + step) - index) / caution
        try:
            fit = linear_fit(working_sample(sample, index))
        except IdentificationError:  # The rows that are still uncertain are too few for the terms.
            break
    terms = [*fit.layout.curves] or [fit.sample.linear.names[at] for at in fit.layout.support]
    raise ConvergenceError(
        f"The {sample.family.name} fit does not settle: {separation.predicts(sample, terms)}, or "
        "nearly so (separation). Use fewer terms, or drop the rows where the outcome never varies."
    )


def _trusted(sample: Sample, index: Array, goal: Array) -> Array:
    """A goal, cut to a short step. Rows that are all but certain may come back at once."""
    information = sample.family.information(index)
    telling = index[information > _TELLING * information.mean()]
    lowest, highest = np.minimum(index, telling.max()), np.maximum(index, telling.min())
    return goal.clip(lowest - _LONGEST_STEP, highest + _LONGEST_STEP)


def _missed(sample: Sample, fit: Fit, index: Array, step: Array) -> float:
    """The size, in standard errors, of the score's second-order term in a step."""
    second_order = partial(_second_order, sample.family)
    terms, squares = sum_of(second_order, sample.all_weights, index, step, fit.resid)
    return float(np.sqrt(terms / squares * sample.size) / 2)


def _second_order(
    family: Family, weights: Array, index: Array, step: Array, resid: Array
) -> tuple[float, float]:
    """The sum of that term's squares, and that of the Pearson residuals'."""
    before = weights * family.information(index)
    after = weights * family.information(index + step.clip(max=10 * _LONGEST_STEP))
    return np.sum(np.maximum(before, after) * (step * step) ** 2), np.sum(before * resid**2)
