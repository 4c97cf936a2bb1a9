"""A family's Lasso at a given level, as glmnet defines it."""

import numpy as np

from semipar.arrays import Array, ratio
from semipar.errors import SemiparError
from semipar.penalty.rules import SolvedLasso
from semipar.sample import Sample
from semipar.smoothers.series import Series
from semipar.solvers.glm_lasso import GlmLasso

#: The share of the penalty that unpenalised columns pay, before the refit frees them. With none, a
#: level whose outcomes are all alike would have no finite coefficient.
FREE_SHARE = 1e-3


def standardised(matrix: Array, sample: Sample) -> tuple[Array, Array]:
    """Some columns as rows with weighted mean square one, and their spreads."""
    centred = matrix - np.average(matrix, axis=0, weights=sample.weights) * sample.linear.intercept
    spread = np.sqrt(np.average(centred**2, axis=0, weights=sample.weights))
    return np.ascontiguousarray(ratio(centred, spread).T), spread


def family_lasso(sample: Sample, matrix: Array, penalties: Array) -> Array:
    """The Lasso on standardised columns: the intercept, then the others in their own units."""
    columns, spread = standardised(matrix, sample)
    intercept = sample.linear.intercept
    solver = GlmLasso(
        sample.family, columns, sample.response, sample.all_weights, intercept, sample.offset
    )
    coef = ratio(solver.solve(penalties), spread)
    return np.append(
        solver.level - np.average(matrix, axis=0, weights=sample.weights) @ coef * intercept, coef
    )


def given_level(sample: Sample, series: Series, level: float) -> SolvedLasso:
    """That of a sample's linear columns, beside any one curve."""
    if sample.effects or len(sample.smooths) > 1:
        raise SemiparError(
            "With a family, a number as the penalty is for a model without fe() and with at most "
            'one curve. Use penalty="plugin" or "cv".'
        )
    linear = sample.linear
    curves = [smooth.expanded(series).values for smooth in sample.smooths.values()]
    shares = np.concatenate(
        [
            np.where(linear.unpenalised, FREE_SHARE, 1.0),
            *(np.full(c.shape[1], FREE_SHARE) for c in curves),
        ]
    )
    intercept, *coef = family_lasso(sample, np.hstack([linear.matrix, *curves]), level * shares)
    return SolvedLasso(level, intercept, dict(zip(linear.names, coef, strict=False)))
