"""Resmoothing (Gregory, Mammen and Wahl 2017), with a roughness that adapts along the curve.

Any estimator that gives a rich basis' coefficients and their information can use it. Coefficients
are in coordinates where that information is the identity, so each is signal plus unit noise.
"""

from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, chunks, row_norms
from semipar.smoothers.rich import Roughness
from semipar.threads import in_threads

#: Levels of the penalty for each profile.
_LEVELS = 24
#: A direction has at least the first share of the largest variance. Below the second, rounding
#: moves it, and so would move all the levels with the order of the rows.
_LEAST_VARIANCE, _KNOWN_VARIANCE = 1e-14, 1e-11
#: So many profiles are worth a thread.
_PROFILES_AT_ONCE = 10
#: The prior weight of each profile of gentle bends.
_GENTLE_WEIGHT = 0.7
#: The prior variance of a jump, over that of all the even roughness beside it.
_JUMP = 300.0
#: Fits with fewer degrees of freedom are left out of the estimate. Those for the interval need a
#: multiple of n^(1/5), and then get a multiple of their prior variance, so that their bias is small
#: beside their noise.
_LEAST_DF, _LEAST_DF_RATE, _LIGHTER = 1.2, 0.8, 16.0


class Smoothing(NamedTuple):
    """Linear maps from the presmoothed coefficients, given the weights that the data chose."""

    estimate: Array
    #: The lighter fit at the centre of the interval, and a root of the spread between such fits.
    lighter: Array
    spread: Array


class Fits:
    """The posterior means of one curve under every profile of its roughness and every level.

    Parameters
    ----------
    score : array
        The presmoothed coefficients over their noise.
    whiten : array
        Maps the basis' own coefficients to those coordinates.
    """

    def __init__(
        self, score: Array, whiten: Array, roughness: Roughness, profiles: int | None = None
    ) -> None:
        count = roughness.free.shape[1]
        turn = np.linalg.qr(whiten @ roughness.free, mode="complete")[0]
        self.free, bends = turn[:, :count], turn[:, count:].T @ whiten @ roughness.bends
        gentle = [] if profiles == 1 else [bends @ each @ bends.T for each in roughness.gentle]
        independent = bends * roughness.profiles[:profiles, None] @ bends.T
        prior = roughness.weights[:profiles]
        if roughness.jumps is not None and profiles is None:
            jumps = (turn[:, count:].T @ whiten @ roughness.jumps).T
            jumps *= np.sqrt(_JUMP * np.trace(independent[0])) / row_norms(jumps)[:, None]
            independent = np.vstack(
                [independent, independent[0] + jumps[:, :, None] * jumps[:, None]]
            )
            prior = np.append(prior, np.full(len(jumps), prior[0] / len(jumps)))
        variances, vectors = _diagonalised(np.array([*independent, *gentle]))
        prior = np.append(prior, [_GENTLE_WEIGHT] * len(gentle))
        #: Gentle profiles cannot allow for what the data hardly show, so intervals do without them.
        self._cautious = (np.arange(len(prior)) < len(independent))[:, None]
        #: Profiles by directions, the smoothest last, by coordinates.
        self._directions = vectors.mT @ turn[:, count:].T.copy()
        variances = (variances / variances[:, -1:]).clip(_LEAST_VARIANCE)
        # From a prior that the smoothest direction hardly passes, to one that hardly shrinks any.
        least = np.where(variances[:, :1] > _KNOWN_VARIANCE, variances[:, :1], _LEAST_VARIANCE)
        step = np.log(100 / least) / (_LEVELS - 1)
        #: Profiles by levels by directions: the signal's variance.
        self._signal = 0.1 * np.exp(step * np.arange(_LEVELS))[..., None] * variances[:, None]
        self._effects = self._directions @ score
        total = 1 + self._signal
        self._loglik = np.log(prior[:, None] * step)
        self._loglik = (
            self._loglik - (np.log(total) + self._effects[:, None] ** 2 / total).sum(axis=2) / 2
        )
        self._df = count + (self._signal / total).sum(axis=2)

    @property
    def smoothest(self) -> Array:
        """Orthonormal rows, from the free directions to the roughest under the even profile."""
        return np.vstack([self.free.T, self._directions[0, ::-1]])

    @property
    def df(self) -> float:
        """The estimate's degrees of freedom."""
        return float(np.vdot(self._weights(_LEAST_DF), self._df))

    def smoothing(self, rows: float) -> Smoothing:
        """The averages of the fits, weighted by their restricted likelihood."""
        weights = self._weights(_LEAST_DF_RATE * rows**0.2, self._cautious)
        signal = _LIGHTER * self._signal
        kept = signal / (1 + signal)
        lighter = self._average(weights, kept)
        fits = (kept * self._effects[:, None]) @ self._directions
        fits = ((fits - np.tensordot(weights, fits, 2)) * np.sqrt(weights)[..., None]).reshape(
            -1, len(lighter)
        )
        values, vectors = np.linalg.eigh(fits.T @ fits)
        estimate = self._average(self._weights(_LEAST_DF), self._signal / (1 + self._signal))
        return Smoothing(estimate, lighter, vectors * np.sqrt(values.clip(0)))

    def light_penalty(self, rows: float) -> Array:
        """The precision of the even prior for the interval, for when the curve is a control."""
        weights = self._weights(_LEAST_DF_RATE * rows**0.2)[0]
        signal = _LIGHTER * np.exp(weights @ np.log(self._signal[0]) / weights.sum())
        return self._directions[0].T / signal.clip(1e-6) @ self._directions[0]

    def _weights(self, least_df: float, among: Array | bool = True) -> Array:
        allowed = among & (self._df >= np.minimum(least_df, self._df[:, -1:]))
        weights = np.exp(np.where(allowed, self._loglik - self._loglik[allowed].max(), -np.inf))
        return weights / weights.sum()

    def _average(self, weights: Array, kept: Array) -> Array:
        roots = (self._directions * np.sqrt(weights[:, None] @ kept).mT).reshape(-1, len(self.free))
        return self.free @ self.free.T + roots.T @ roots


def _diagonalised(squares: Array) -> tuple[Array, Array]:
    parts = [squares[some] for some in chunks(len(squares), _PROFILES_AT_ONCE)]
    values, vectors = zip(*in_threads(np.linalg.eigh, parts), strict=True)
    return np.concatenate(values), np.concatenate(vectors)


def penalty_of(smoothing: Array) -> Array:
    """The penalty under which a fit on unit information is this map."""
    kept, directions = np.linalg.eigh(smoothing)
    return directions * (1 / kept.clip(1e-8, 1) - 1) @ directions.T
