"""Kernel ridge regression, as in Zhu (2017), (6)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from semipar.arrays import Array
from semipar.errors import SemiparError, check_choice, check_positive
from semipar.smoothers.linear import Binned, Candidate, LinearSmoother
from semipar.solvers.least_squares import matrix_root


@dataclass(frozen=True)
class KernelRidge(LinearSmoother):
    """Minimises mean((z - a - f)^2) + ridge * |f|^2 in a reproducing kernel Hilbert space.

    Parameters
    ----------
    kernel : {"gaussian", "sobolev"}
        exp(-|s - t|^2 / 2 bandwidth^2), or the second-order Sobolev kernel on the variable
        rescaled to [0, 1], whose fit is a cubic smoothing spline.
    bandwidth : float, optional
        For the Gaussian kernel, in the units of the (first) smoothed variable.
    ridge : float, optional
        Like the bandwidth, chosen for each column by corrected AIC unless it is given.
    """

    kernel: str = "gaussian"
    bandwidth: float | None = None
    ridge: float | None = None

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, ("gaussian", "sobolev"))
        if self.kernel == "sobolev" and self.bandwidth is not None:
            raise SemiparError("The Sobolev kernel has no bandwidth. Leave it out.")
        for name in ("bandwidth", "ridge"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))

    @property
    def name(self) -> str:
        """What the summary calls it."""
        return f"{self.kernel.capitalize()} kernel ridge"

    def operators(self, binned: Binned) -> Iterator[Candidate]:
        """One operator for each bandwidth and ridge; a bandwidth's ridges share a factorisation."""
        counts = binned.mass.sum(axis=1)
        total = counts.sum()
        ridges = np.geomspace(1, 1e-9, 19) if self.ridge is None else [self.ridge]

        def build(features: Array, values: Array, ridge: float) -> Array:
            shrunk = features / np.sqrt(np.maximum(values, 0) + ridge * total)
            return shrunk @ shrunk.T + 1 / total

        for words, kernel in self._kernels(binned):
            features = matrix_root(kernel)
            features -= counts @ features / total
            values, vectors = np.linalg.eigh(features.T @ (binned.mass @ features))
            features = features @ vectors
            for ridge in ridges:
                yield Candidate(
                    words, f"{words}ridge {ridge:.2g}", partial(build, features, values, ridge)
                )

    def _kernels(self, binned: Binned) -> Iterator[tuple[str, Array]]:
        nodes = binned.grid.nodes
        if self.kernel == "sobolev":
            unit = ((nodes - nodes.min(axis=0)) / np.ptp(nodes, axis=0)).T
            low = np.minimum(unit[:, :, None], unit[:, None, :])
            high = np.maximum(unit[:, :, None], unit[:, None, :])
            yield "", np.prod(1 + low * high + low**2 * (3 * high - low) / 6, axis=0)
            return
        standard = (nodes / binned.scales).T
        distances = ((standard[:, :, None] - standard[:, None, :]) ** 2).sum(axis=0)
        automatic = (2.0, 1.0, 0.5, 0.25)[: 5 - len(standard)]
        for width in [self.bandwidth / binned.scales[0]] if self.bandwidth else automatic:
            yield f"bandwidth {width * binned.scales[0]:.3g}, ", np.exp(-0.5 * distances / width**2)
