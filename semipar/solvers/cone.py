"""Least squares over a cone, by non-negative least squares on its generators."""

import numpy as np

from semipar.arrays import Array, ratio, row_norms
from semipar.errors import ConvergenceError


class Cone:
    """Fits ``free @ a + generators @ b`` with ``b >= 0``, in the norm of ``metric @ x``."""

    def __init__(self, free: Array, generators: Array, metric: Array) -> None:
        self._free, self._metric = free, metric
        self._solve_free = np.linalg.pinv(metric @ free) @ metric
        generators = generators - free @ (self._solve_free @ generators)
        self._generators = ratio(generators, row_norms((metric @ generators).T))
        self._design = metric @ self._generators

    def project(self, target: Array) -> tuple[Array, int]:
        """The nearest point of the cone, and the dimension of the face that it lies on."""
        from scipy.optimize import nnls

        base = self._free @ (self._solve_free @ target)
        rest = self._metric @ (target - base)
        length = row_norms(rest)
        if length == 0 or self._design.shape[1] == 0:
            return base, self._free.shape[1]
        try:
            weights = length * nnls(self._design, rest / length, maxiter=50 * len(target))[0]
        except RuntimeError:
            raise ConvergenceError("The fit under a shape did not converge. Lower df.") from None
        return base + self._generators @ weights, self._free.shape[1] + np.count_nonzero(weights)
