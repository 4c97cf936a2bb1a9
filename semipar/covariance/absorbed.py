"""The leverage of fixed effects that are too many to be regressors.

Each effect is taken on its own, and their shares of what is left multiply. That is exact for one
factor, and for the rows of a balanced panel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from semipar.arrays import Array
from semipar.effects import Dummies, FixedEffects

#: As the shares are approximate, regressors that take this much of the rest take all of it.
NEARLY_ALL = 0.97


class Crossed(NamedTuple):
    """An effect whose levels reach across clusters."""

    codes: Array
    levels: int
    #: Each row's entry in its level's column of length one, and the share of those that count.
    entries: Array
    share: float


class Absorbed(NamedTuple):
    """Some of a fit's fixed effects."""

    effects: FixedEffects
    dummies: Sequence[Dummies]

    def left_of_rows(self) -> Array:
        """One less each row's leverage."""
        left: Any = 1.0
        for own in self._by_factor():
            share = self.effects.effective_share(own[0])
            left *= 1 - share * sum(dummies.entries() ** 2 for dummies in own)
        return left

    def crossed(self, dummies: Dummies) -> Crossed:
        """One of them, as the work on clusters takes it."""
        share = self.effects.effective_share(dummies)
        return Crossed(dummies.codes, dummies.count, dummies.entries(), share)

    def _by_factor(self) -> list[list[Dummies]]:
        factors = dict.fromkeys(dummies.effect.factor for dummies in self.dummies)
        return [[d for d in self.dummies if d.effect.factor == factor] for factor in factors]
