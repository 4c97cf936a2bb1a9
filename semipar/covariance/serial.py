"""Errors that are correlated over time: Newey and West (1987), Driscoll and Kraay (1998)."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array, numbered
from semipar.covariance.clustered import Clustered
from semipar.covariance.equations import Scores
from semipar.covariance.robust import Adjusted
from semipar.distribution import Distribution
from semipar.errors import IdentificationError

#: The kernel's default width over the root of the periods (Lazarus, Lewis, Stock and Watson 2018).
_WIDTH = 1.3
#: A Bartlett kernel's width is worth this share of as many independent periods: its squares' sum.
_BARTLETT_SQUARES = 2 / 3
_LEAST_PERIODS = 4


@dataclass(frozen=True, eq=False)
class Serial(Clustered):
    """Each period is a cluster, and nearby periods covary under a Bartlett kernel.

    With ``kind`` HC1 it is the textbook's. With HC2, it allows for leverage, and for the bias and
    the noise that come with a wide kernel (Kiefer and Vogelsang 2005).
    """

    #: Each period's time, in steps and in rising order.
    times: Array = field(kw_only=True)
    lags: int = field(kw_only=True)

    @classmethod
    def of(cls, periods: Array, times: Array, name: str, lags: int | None) -> Serial:
        """The covariance with the given lags, or else with those that cover best."""
        if len(times) < _LEAST_PERIODS or (lags or 0) >= np.ptp(times):
            raise IdentificationError(
                f"The data span {len(times):,} periods of {name!r}. HAC errors compare periods, so "
                f"they need at least {_LEAST_PERIODS}, and far more than the lags. In a short "
                "panel, cluster by the unit instead."
            )
        if lags is not None:
            return cls("HC1", periods, name, times=times, lags=lags)
        return cls("HC2", periods, name, times=times, lags=round(_WIDTH * len(times) ** 0.5) - 1)

    @property
    def label(self) -> str:
        """Its short name."""
        return "HAC"

    def describe(self) -> str:
        """What the summary calls it."""
        authors = "Newey-West" if self.count == len(self.clusters) else "Driscoll-Kraay"
        lags = f"{self.lags:,} lag{'s' * (self.lags != 1)}"
        return f"{authors} over {self.name}, {lags}; {self.count:,} periods, {self._reference}"

    def df(self, df_resid: float) -> float:
        """One less than the periods; under HC2, than the windows that they are worth."""
        return 1 / (1 / (self.count - 1) + self._overlap * bool(self.power))

    def units(self, *keys: Array) -> Array:
        """Blocks of periods, each as long as the kernel is wide."""
        blocks = (self.times - self.times[0]) // (self.lags + 1)
        return numbered(blocks.astype(np.intp))[0][self.clusters]

    def effective_rows(self, values: Array, distribution: Distribution) -> float:
        """As if the blocks were clusters."""
        return self._blocks.effective_rows(values, distribution)

    def inflation(self, column: Array, resid: Array) -> float:
        """The larger of the periods' and the blocks'."""
        return max(super().inflation(column, resid), self._blocks.inflation(column, resid))

    def score_squares(self, columns: Array, squares: Array, resid: Array) -> Array:
        """As if the blocks were clusters."""
        return self._blocks.score_squares(columns, squares, resid)

    @cached_property
    def _blocks(self) -> Clustered:
        return Clustered(self.kind, self.units())

    @cached_property
    def _windows(self) -> tuple[Array, Array, Array]:
        """The runs of periods that a sliding window covers, and the share of its width for each.

        Two periods are in the window together for just their Bartlett weight.
        """
        times, width = self.times[np.flatnonzero(self.sizes)], self.lags + 1
        edges = np.union1d(times, times + width)
        middles = (edges[1:] + edges[:-1]) / 2
        return (
            times.searchsorted(middles - width),
            times.searchsorted(middles),
            np.diff(edges) / width,
        )

    @cached_property
    def _overlap(self) -> float:
        """What the correlation between windows adds to 1 / df."""
        return max(_BARTLETT_SQUARES * self._neighbours - 1, 0) / self.count

    @property
    def _neighbours(self) -> float:
        """The mean sum of a period's weights: the kernel's width, less what gaps and ends take."""
        starts, stops, shares = self._windows
        return float((stops - starts) ** 2 @ shares / self.count)

    def _independent(self, sums: Array) -> Array:
        starts, stops, shares = self._windows
        running = np.cumsum(np.pad(sums[:, np.flatnonzero(self.sizes)], ((0, 0), (1, 0))), axis=1)
        # Scores sum to zero, which takes this share off a wide kernel's variance.
        bias = (self._neighbours - 1) / (self.count - 1) * bool(self.power)
        return (running[:, stops] - running[:, starts]) * np.sqrt(shares / (1 - bias))

    def _adjust_and_sum(self, scores: Scores, each: bool) -> tuple[Array, Adjusted, Array]:
        errors, adjusted, sums = super()._adjust_and_sum(scores, True)
        return errors, adjusted._replace(hat=replace(adjusted.hat, overlap=self._overlap)), sums
