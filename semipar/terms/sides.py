"""The selection bias on both sides of a choice, as one term in the probit's index and the side."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.families.probit import mills
from semipar.smoothers.bases import Basis
from semipar.smoothers.series import Series
from semipar.terms.smooth import SelectionBias

_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class BySide(Basis):
    """A basis for the untreated rows, and one for the treated."""

    bases: tuple[Basis, ...]

    @property
    def size(self) -> int:
        """The number of functions."""
        return sum(basis.size for basis in self.bases)

    def __call__(self, index: Array) -> Array:
        """Each side's functions, with zeros in the other side's rows."""
        sides = enumerate(self.bases)
        return np.hstack([basis.dense(index[:, :1]) * (index[:, 1:] == at) for at, basis in sides])


@dataclass(frozen=True)
class Hazard(Basis):
    """The mean of the probit's error given the choice, for each regime; then powers of Φ(index)."""

    regimes: int
    powers: int = 0

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.regimes + 2 * self.powers

    def __call__(self, index: Array) -> Array:
        """The functions' values, also beyond the range of the data."""
        signs, sides = 2 * index[:, 1] - 1, [index[:, 1] == side for side in (0, 1)]
        hazard = signs * mills(signs * index[:, 0])
        columns = [hazard] if self.regimes == 1 else [hazard * own for own in sides]
        for power in range(1, self.powers + 1):
            columns += [special.ndtr(index[:, 0]) ** power * own for own in sides]
        return np.array(columns).T


@dataclass(frozen=True, eq=False)
class ChoiceBias(SelectionBias):
    """A selection-bias curve for each side."""

    #: The most functions on a side that the excluded variables identify.
    identified: float = np.inf

    @property
    def is_limited(self) -> bool:
        """Whether that leaves less than a cubic."""
        return self.identified < 3

    def slope(self, function: Callable[[Array], Array], index: Array) -> Array:
        """That of a function of this term, in the probit's index."""
        step = np.array([_STEP, 0.0])
        return (function(index + step) - function(index - step)) / (2 * _STEP)

    def _first_basis(self, series: Series, size: int | None) -> Basis:
        rows = (self.index[self.index[:, 1] == side, :1] for side in (0, 1))
        sides = [SelectionBias(self.variables[:1], own) for own in rows]
        sizes = (int(min(side.usual_size, self.identified)) for side in sides)
        return BySide(
            tuple(map(SelectionBias._first_basis, sides, [series] * 2, sizes, strict=True))
        )
