"""Chooses instruments and controls (Chernozhukov, Hansen and Spindler 2015), by forward steps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array
from semipar.controls.double_selection import DoubleSelection
from semipar.controls.policy import affords_all
from semipar.errors import IdentificationError, shown
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.rules import Penalty
from semipar.sample import Sample
from semipar.terms.layout import Layout
from semipar.terms.linear import Regressors
from semipar.terms.smooth import SeriesTerm

#: With fewer rows for each instrument, even LIML's robust errors fail. So few are always all used.
_ROWS_PER_INSTRUMENT, _FEW = 5, 10
#: An instrument that enters by chance brings the bias of least squares, so few may.
_FALSE_INSTRUMENTS = 0.02


class Choice(NamedTuple):
    """Whether the controls are chosen, and whether the instruments are."""

    controls: bool
    instruments: bool

    @classmethod
    def needed(
        cls,
        sample: Sample,
        curves: Mapping[str, SeriesTerm],
        excluded: Regressors,
        penalty: Penalty,
    ) -> Choice:
        """As elsewhere, ``"auto"`` uses every control while the rows afford it."""
        if penalty is None:
            return cls(False, False)
        forced, linear = penalty != "auto", sample.linear
        optional = not (linear.unpenalised | linear.endogenous).all()
        many = excluded.count > _FEW and (
            forced or excluded.count * _ROWS_PER_INSTRUMENT > sample.free_rows
        )
        kept = _FEW if many else excluded.count
        return cls(optional and (forced or not affords_all(sample, curves, kept)), many)


def choose(
    sample: Sample, curves: Mapping[str, SeriesTerm], excluded: Regressors, choice: Choice
) -> tuple[Sample, Regressors]:
    """The sample with the controls to use, and the instruments to use."""
    if not any(choice):
        return sample, excluded
    linear, endogenous = sample.linear, sample.endogenous
    controls = linear.subset(np.flatnonzero(~linear.endogenous))
    always = controls.unpenalised | (not choice.controls)
    found: list[str] = []
    if choice.instruments:
        first = _among(
            sample, excluded.beside(controls), curves, np.append(np.zeros(excluded.count), always)
        )
        for name, target in endogenous.items():
            own = first.beyond_doubt(target, _FALSE_INSTRUMENTS)
            if not excluded.positions.keys() & own:
                raise IdentificationError(
                    f"None of the {excluded.count:,} instruments predicts {shown(name)} better "
                    "than the best of so many would by chance, so none was chosen. Name the few "
                    "that theory favours; or, if the rows are enough, use all with penalty=None."
                )
            found += own
        excluded = excluded.subset(np.flatnonzero([name in found for name in excluded.names]))
    if choice.controls:
        instruments = excluded.matrix.T
        if len(instruments) > _FEW:  # Only the combinations that the estimate rests on matter.
            instruments = np.array(
                [_fitted(sample, excluded, target) for target in endogenous.values()]
            )
        targets = np.vstack([instruments, *endogenous.values(), controls.matrix.T[controls.focus]])
        others = np.flatnonzero(~controls.focus)
        found += _among(sample, controls.subset(others), curves, always[others]).for_targets(
            targets
        )
        kept = linear.unpenalised | linear.endogenous | [name in found for name in linear.names]
        sample = replace(sample, linear=linear.subset(np.flatnonzero(kept)))
    return sample, excluded


def _among(
    sample: Sample, columns: Regressors, curves: Mapping[str, SeriesTerm], always: Array
) -> DoubleSelection:
    among = replace(sample, linear=columns)
    layout = Layout(curves, np.flatnonzero(always), columns.intercept)
    return DoubleSelection(among, curves, SeriesRegression.on_independent(among, layout).layout)


def _fitted(sample: Sample, excluded: Regressors, target: Array) -> Array:
    first = replace(sample, response=target, linear=excluded)
    return (
        target - SeriesRegression.on_independent(first, Layout({}, np.arange(excluded.count))).resid
    )
