"""The group Lasso by Newton's method, for groups so alike that sweeps over them crawl."""

import numpy as np

from semipar.arrays import Array

_MAX_STEPS, _MAX_HALVINGS = 30, 30


def newton_on_norms(
    gram: Array, correlation: Array, sizes: Array, penalties: Array, norms: Array
) -> Array:
    """The coefficients, a column for each response, from a guess at their groups' norms.

    A norm is the least of (|b|^2 / t + t) / 2 over t >= 0. Given each t the problem is a ridge
    regression, and what that leaves is smooth and convex in them.
    """
    from scipy.optimize import nnls

    starts, identity = np.cumsum(sizes) - sizes, np.eye(len(gram))

    def ridge(norms: Array) -> tuple[float, Array, Array, Array]:
        prior = np.repeat(norms / penalties, sizes)
        inverse = np.linalg.inv(identity + gram * prior)
        score = inverse @ correlation
        coef = prior[:, None] * score
        return (penalties @ norms - np.vdot(coef, correlation)) / 2, coef, score, inverse

    objective, coef, score, inverse = ridge(norms)
    for _ in range(_MAX_STEPS):
        pull = score / np.repeat(penalties, sizes)[:, None]
        gradient = penalties * (1 - np.add.reduceat((pull**2).sum(axis=1), starts)) / 2
        hessian = np.add.reduceat(
            np.add.reduceat(inverse @ gram * (pull @ pull.T), starts), starts, 1
        )
        values, vectors = np.linalg.eigh(hessian)
        root = vectors.T * np.sqrt(values.clip(1e-12 * values[-1]))[:, None]
        goal = nnls(
            root, root @ norms - np.linalg.solve(root.T, gradient), maxiter=100 * len(norms)
        )[0]
        for length in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = ridge(norms + length * (goal - norms))
            if trial[0] <= objective + 1e-14 * abs(objective):
                break
        else:
            break
        moved, norms = length * np.abs(goal - norms).max(), norms + length * (goal - norms)
        objective, coef, score, inverse = trial
        if moved <= 1e-10 * norms.max():
            break
    return coef
