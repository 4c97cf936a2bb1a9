"""Rows that are sorted by cluster: their sums, and each cluster's own hat matrix."""

import numpy as np

from semipar.arrays import Array
from semipar.covariance.hat import EXACT_FIT, Units, leverage_of

#: In a cluster of less leverage, ten terms of the binomial series give (I - H)^-power to 1e-10.
LIGHT, _SERIES_TERMS, _PRECISION = 0.1, 10, 1e-9


class Runs:
    """Orthonormal regressors on whole clusters, whose rows follow each other.

    ``numbers`` are the clusters' numbers in the sample, in rising order.
    """

    def __init__(self, basis: Array, sizes: Array, numbers: Array) -> None:
        self._basis, self._sizes, self._numbers = basis, sizes, numbers
        self._starts = np.cumsum(sizes) - sizes
        #: Each cluster's total leverage.
        self.traces = np.add.reduceat(leverage_of(basis), self._starts)

    def sums(self, values: Array) -> Array:
        """The regressors times some values, summed over each cluster: regressors by clusters."""
        return np.add.reduceat(self._basis * values, self._starts, axis=1)

    def adjusted(self, resid: Array, power: float, heavy: list[Units]) -> Array:
        """Residuals times (I - H)^-power within each cluster; by a series but for the heavy."""
        sums, light = self.sums(resid), np.ones(len(self._sizes), dtype=bool)
        pulls = power * sums
        for rows, leverage, numbers in heavy:
            own, share = self._numbers.searchsorted(numbers), leverage.clip(1e-12, 1 - EXACT_FIT)
            gain = np.expm1(-power * np.log1p(-share)) / share * (leverage < 1 - EXACT_FIT)
            along = np.einsum("grk,kg->gr", rows, sums[:, own]) * gain / share
            pulls[:, own], light[own] = np.einsum("grk,gr->kg", rows, along), False
        term, error = pulls * light, self.traces[light].max(initial=0)
        for step in range(2, _SERIES_TERMS + 1):
            if error**step <= _PRECISION:
                break
            term = self.sums(self._fitted(term)) * ((power + step - 1) / step)
            pulls += term
        return resid + self._fitted(pulls)

    def diagonalised(self, wanted: Array) -> list[Units]:
        """Some clusters' rows, turned to diagonalise their hat matrices; no more than needed."""
        basis, found = self._basis, []
        # Clusters within a factor of two in size are padded alike, and go through LAPACK together.
        classes = np.where(self._sizes > len(basis), -1, np.ceil(np.log2(self._sizes)))
        for size_class in np.unique(classes[wanted]):
            own = np.flatnonzero(wanted & (classes == size_class))
            starts, sizes = self._starts[own], self._sizes[own]
            if size_class < 0:
                blocks = (basis[:, at : at + size] for at, size in zip(starts, sizes, strict=True))
                leverage, vectors = np.linalg.eigh([block @ block.T for block in blocks])
                rows = vectors.transpose(0, 2, 1) * np.sqrt(leverage.clip(0))[..., None]
            else:
                steps = np.arange(sizes.max())
                members = np.minimum(starts[:, None] + steps, basis.shape[1] - 1)
                rows = basis.T[members] * (steps < sizes[:, None])[..., None]
                leverage, vectors = np.linalg.eigh(rows @ rows.transpose(0, 2, 1))
                rows = vectors.transpose(0, 2, 1) @ rows
            found.append(Units(np.ascontiguousarray(rows), leverage.clip(0), self._numbers[own]))
        return found

    def _fitted(self, coef: Array) -> Array:
        return np.einsum("ki,ki->i", self._basis, np.repeat(coef, self._sizes, axis=1))
