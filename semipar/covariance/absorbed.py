"""The leverage of fixed effects that are too many to be regressors.

Each effect is taken on its own, and their shares of what is left multiply. That is exact for one
factor, and for the rows of a balanced panel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, numbered
from semipar.covariance.hat import EXACT_FIT
from semipar.effects import Dummies, FixedEffects

#: As the shares are approximate, regressors that take this much of the rest take all of it.
NEARLY_ALL = 0.97


class Absorbed(NamedTuple):
    """Some of a fit's fixed effects."""

    effects: FixedEffects
    dummies: Sequence[Dummies]

    def left_of_rows(self) -> Array:
        """One less each row's leverage."""
        left = np.ones(self.effects.size)
        for own in self._by_factor():
            share = self.effects.effective_share(own[0])
            left *= 1 - share * sum(dummies.entries() ** 2 for dummies in own)
        return left

    def adjusted(self, resid: Array, clusters: Array, power: float) -> Array:
        """Residuals times (I - H)^-power within each cluster."""
        for dummies in self.dummies:
            cells, entries = (
                numbered(clusters * dummies.count + dummies.codes)[0],
                dummies.entries(),
            )
            squares = np.bincount(cells, entries * entries).clip(1e-300)
            left = 1 - self.effects.effective_share(dummies) * squares
            gain = np.where(left > EXACT_FIT, left.clip(EXACT_FIT) ** -power - 1, 0.0) / squares
            resid = resid + entries * (gain * np.bincount(cells, entries * resid))[cells]
        return resid

    def left_of(self, direction: Array, rows: slice | Array) -> float:
        """One less the leverage of a unit vector on one cluster's rows."""
        left = 1.0
        for dummies in self.dummies:
            sums = np.bincount(dummies.codes[rows], dummies.entries(rows) * direction)
            left *= 1 - self.effects.effective_share(dummies) * float(sums @ sums)
        return left

    def _by_factor(self) -> list[list[Dummies]]:
        factors = dict.fromkeys(dummies.effect.factor for dummies in self.dummies)
        return [[d for d in self.dummies if d.effect.factor == factor] for factor in factors]
