"""Robinson's kernel smoother: local constant and local linear."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from semipar.arrays import Array
from semipar.errors import check_count, check_positive
from semipar.smoothers.linear import Binned, Candidate, LinearSmoother


@dataclass(frozen=True)
class Kernel(LinearSmoother):
    """Local polynomial regression with a Gaussian kernel.

    Parameters
    ----------
    degree : {1, 0}
        Local linear, or local constant (Nadaraya-Watson).
    bandwidth : float, optional
        The kernel's standard deviation, in the units of the smoothed variable (of the first, if
        there are several; the others' are in proportion to their spread). By default each
        column gets the one with the least corrected AIC.
    """

    degree: int = 1
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        check_count("degree", self.degree, 0, 1)
        if self.bandwidth is not None:
            check_positive("bandwidth", self.bandwidth)

    @property
    def name(self) -> str:
        """What the summary calls it."""
        return f"local {'linear' if self.degree else 'constant'} kernel"

    def operators(self, binned: Binned) -> Iterator[Candidate]:
        """One operator for each bandwidth."""
        nodes = binned.grid.nodes / binned.scales
        counts = binned.mass.sum(axis=1)
        gaps = nodes.T[:, None, :] - nodes.T[:, :, None]
        # Distances count from the nearest data, so that weights never all underflow.
        distances = np.where(counts > 0, (gaps**2).sum(axis=0), np.inf)
        distances -= distances.min(axis=1, keepdims=True)
        if self.bandwidth is None:
            finest = 0.15 * binned.spread.shape[0] ** -0.2 * len(gaps) ** 2
            widths = np.geomspace(4.0, min(finest, 0.4), 18)
        else:
            widths = np.array([self.bandwidth / binned.scales[0]])

        def build(width: float) -> Array:
            operator = np.exp(distances * (-0.5 / width**2))
            operator /= (operator @ counts)[:, None]
            if self.degree:
                operator *= _linear_correction(operator * counts, gaps, width)
            return operator

        for width in widths:
            yield Candidate(
                None, f"bandwidth {width * binned.scales[0]:.3g}", partial(build, width)
            )


def _linear_correction(shares: Array, gaps: Array, width: float) -> Array:
    """The factor that turns local constant weights into local linear ones."""
    centres = np.einsum("ij,dij->di", shares, gaps)
    offsets = gaps - centres[:, :, None]
    spread = np.einsum("dij,eij->ide", offsets * shares, offsets)
    # Where one point stands alone its slope is unknown, and a small ridge keeps it flat.
    spread += 1e-6 * min(width, 1.0) ** 2 * np.eye(len(gaps))
    slopes = np.linalg.solve(spread, centres.T[:, :, None])[:, :, 0]
    return 1 - np.einsum("id,dij->ij", slopes, offsets)
