"""What the formula layer hands to an estimator: arrays, with names for messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array, weighted_mean
from semipar.covariance import Covariance
from semipar.effects import FixedEffects
from semipar.errors import IdentificationError
from semipar.families import GAUSSIAN, Family
from semipar.partitions.lazy import once_for_each, over_rows
from semipar.terms.layout import Inputs
from semipar.terms.linear import Regressors, cannot_estimate
from semipar.terms.smooth import SELECTION_BIAS, SelectionBias, Smooth
from semipar.terms.varying import centred_together

_KEYS = 20


@dataclass(frozen=True, eq=False)
class Instruments:
    """The excluded instruments of an equation, and how to use them."""

    columns: Regressors
    liml: bool = False


@dataclass(frozen=True, eq=False)
class Sample:
    """One equation's rows. Weights have mean one."""

    name: str
    response: Array
    linear: Regressors
    covariance: Covariance
    smooths: Mapping[str, Smooth] = field(default_factory=dict)
    weights: Array | None = None
    effects: FixedEffects | None = None
    instruments: Instruments | None = None
    #: A known part of each row's index. Least squares gets a response that is already without it.
    offset: Array | None = None
    family: Family = GAUSSIAN
    #: The errors' standard deviation at weight one, if the model fixes it.
    noise: float | None = None
    #: Whether the errors' kurtosis should cost degrees of freedom, as a working response's must.
    has_heavy_tails: bool = False
    #: The most controls that may be chosen for one term, if the rows are not the limit.
    most_controls: float = np.inf
    #: Whether only coefficients will be read, which need no resmoothed curves.
    for_coefficients: bool = False

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.response)

    @property
    def df_absorbed(self) -> int:
        """The degrees of freedom that any fixed effects use beyond a constant."""
        return self.effects.rank - 1 if self.effects else 0

    @property
    def free_rows(self) -> int:
        """The rows that any fixed effects leave for the other terms, a constant among them."""
        return self.size - self.df_absorbed

    @property
    def events(self) -> int:
        """The rows that are not at the commoner bound of the outcome."""
        return self.size - int(self._outcomes[:2].max())

    @property
    def has_likelihood(self) -> bool:
        """Whether a family's outcomes are whole numbers, and not shares or amounts."""
        return not self._outcomes[2]

    @cached_property
    def _outcomes(self) -> Array:
        return _counted_once(self.response, self.family)

    def effective_rows(self, smooth: Smooth) -> float:
        """How many independent rows the sample is worth for a curve."""
        if smooth not in self._effective_rows:
            self._effective_rows[smooth] = self._rows_for(smooth)
        return self._effective_rows[smooth]

    @cached_property
    def _effective_rows(self) -> dict[Smooth, float]:
        return {}

    def _rows_for(self, smooth: Smooth) -> float:
        try:
            covariance = self.covariance.on(smooth.rows)
            return min(
                map(covariance.effective_rows, smooth.index.T, smooth.distributions, strict=True)
            )
        except IdentificationError:
            raise IdentificationError(
                f"All the rows of {smooth.label} are in one cluster, so clustered errors say "
                "nothing about that curve. Use finer clusters, or larger levels."
            ) from None

    def with_offset(self, index: Array) -> Array:
        """An index with any offset added."""
        return index if self.offset is None else index + self.offset

    def unweighted(self, values: Array) -> Array:
        """Some values for the rows, without the root of the weights."""
        return values if self.weights is None else values / self.root_weights

    def within(self, rows: Array) -> Array:
        """What any fixed effects leave of variables in rows, times the root of the weights."""
        return self.effects.residualise(rows) if self.effects else rows

    def centred(self, rows: Array) -> Array:
        """What any constant and effects leave of variables in rows, times the root of weights."""
        means = np.expand_dims(weighted_mean(rows.T, self.weights), -1)
        return self.within((rows - means * self.linear.intercept) * self.root_weights)

    @property
    def keys(self) -> list[Array]:
        """Enough variables to tell rows apart, for an order that is not that in which they came."""
        indexes, levels = [*self.inputs.indexes.values()], [e.codes for e in self.inputs.effects]
        known = [] if self.offset is None else [self.offset]
        return [self.response, *indexes[:_KEYS], self.linear.matrix[:, :_KEYS], *levels, *known]

    def folds(self, count: int) -> Array:
        """Deal the rows into folds, in which clusters stay whole, or else an effect's levels."""
        if self.effects and self.covariance.independent and self.effects.first[0].count >= count:
            return self.effects.first[0].codes % count
        return np.unique(self.covariance.units(*self.keys), return_inverse=True)[1] % count

    @cached_property
    def inputs(self) -> Inputs:
        """What the terms are computed from."""
        indexes = {key: each.whole for key, each in self.smooths.items()}
        effects = self.effects.effects if self.effects else ()
        factors = {k: s.multiplier for k, s in self.smooths.items() if s.multiplier is not None}
        return Inputs(
            self.linear.matrix, indexes, effects=effects, offset=self.offset, multipliers=factors
        )

    @cached_property
    def root_weights(self) -> Array:
        """The factor on each row that turns weighted least squares into ordinary."""
        return self.all_weights if self.weights is None else np.sqrt(self.weights)

    @property
    def all_weights(self) -> Array:
        """The weights, or ones."""
        return np.ones_like(self.response, float) if self.weights is None else self.weights

    @property
    def endogenous(self) -> dict[str, Array]:
        """The variables of each endogenous curve, and then each endogenous column."""
        curves = [smooth for smooth in self.smooths.values() if smooth.endogenous]
        found = {
            name: own for s in curves for name, own in zip(s.variables, s.index.T, strict=True)
        }
        linear = self.linear
        return found | {
            linear.names[j]: linear.matrix[:, j] for j in np.flatnonzero(linear.endogenous)
        }

    @property
    def own_smooths(self) -> dict[str, Smooth]:
        """The curves of the formula, without any in a selection index."""
        return {key: smooth for key, smooth in self.smooths.items() if key != SELECTION_BIAS}

    def with_bias(self, bias: SelectionBias) -> Sample:
        """The sample with a curve in a selection index, in place of any earlier one."""
        return replace(self, smooths={**self.own_smooths, SELECTION_BIAS: bias})

    def with_index(self, index: Array) -> Sample:
        """The same for the selected side alone."""
        return self.with_bias(SelectionBias(("selection index",), index[:, None]))

    def leave_out_curves(self, reasons: Mapping[str, str]) -> Sample:
        """Drop curves that cannot be estimated; that is an error for one that was asked for."""
        for key, reason in reasons.items():
            if self.smooths[key].typed or self.smooths[key].focus:
                raise cannot_estimate(self.smooths[key].label, reason)
        smooths = {key: smooth for key, smooth in self.smooths.items() if key not in reasons}
        linear = replace(self.linear, omitted={**self.linear.omitted, **reasons})
        return replace(self, smooths=smooths, linear=linear)

    def only(self, kept: Array) -> Sample:
        """The sample of the rows in a mask."""
        found = self.resampled(1.0 * kept)
        smooths = {smooth.key: smooth for smooth in centred_together(found.smooths.values())}
        return replace(
            found, smooths=smooths, weights=None if self.weights is None else found.weights
        )

    def resampled(self, counts: Array) -> Sample:
        """The sample with each row drawn so many times.

        Counts become weights: copies of a row would look like signal to every rule that tunes.
        """
        rows = np.flatnonzero(counts)
        weights = (counts * self.all_weights)[rows]
        weights /= weights.mean()
        return replace(
            self,
            response=self.response[rows],
            linear=self.linear.on(rows),
            instruments=self.instruments
            and replace(self.instruments, columns=self.instruments.columns.on(rows)),
            smooths={key: s.on(rows) for key, s in self.smooths.items()},
            weights=weights,
            offset=None if self.offset is None else self.offset[rows],
            effects=self.effects and self.effects.on(rows, weights),
            covariance=self.covariance.on(rows),
        )


@once_for_each
def _counted_once(response: Array, family: Family) -> Array:
    return over_rows(_counted, response, family)


def _counted(response: Array, family: Family) -> Array:
    """How many outcomes are at each bound, and how many are no whole numbers."""
    masks = *(response == bound for bound in family.bounds), response != np.round(response)
    return np.array([*map(np.count_nonzero, masks)])


@dataclass(frozen=True, eq=False)
class SelectedSample:
    """A selection equation on all rows, and an outcome equation on those at ``observed``."""

    outcome: Sample
    selection: Sample
    observed: Array
    #: Names of the selection columns that use a variable which the outcome equation does not.
    excluded: frozenset[str]
    #: If the outcome is seen on both sides of the choice: how many errors its equation has.
    regimes: int | None = None
    #: And then how many combinations of values the excluded variables take.
    excluded_values: int = 0

    def resampled(self, counts: Array) -> SelectedSample:
        """The sample with each row of the selection equation drawn so many times."""
        seen = counts[self.observed]
        observed = (np.cumsum(counts > 0) - 1)[self.observed[seen > 0]]
        outcome, selection = self.outcome.resampled(seen), self.selection.resampled(counts)
        return replace(self, outcome=outcome, selection=selection, observed=observed)
