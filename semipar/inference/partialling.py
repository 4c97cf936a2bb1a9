"""Partialling out (Frisch, Waugh and Lovell), by a regression or by any smoother."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from semipar.arrays import NO_POSITIONS, Array, ratio, row_norms
from semipar.inference.series_model import SeriesRegression
from semipar.sample import Sample
from semipar.smoothers.base import Smoother
from semipar.solvers.least_squares import COLLINEAR
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm


class Residuals(NamedTuple):
    """What is left of some variables, and what that has used up."""

    #: A row for each variable, times the root of the weights.
    rows: Array
    #: For each variable, further degrees of freedom, which count for all rows alike.
    df: Array


class Nuisance(Protocol):
    """Terms whose own coefficients are not wanted."""

    def residualise(self, rows: Array) -> Residuals:
        """Take the terms out of variables, one in each row."""


class SeriesNuisance(NamedTuple):
    """The constant, and curves on fixed bases."""

    sample: Sample
    curves: Mapping[str, SeriesTerm]

    def residualise(self, rows: Array) -> Residuals:
        """Project all the variables at once."""
        layout = Layout(self.curves, NO_POSITIONS, self.sample.linear.intercept)
        regression = SeriesRegression.on_independent(self.sample, layout).regression
        return Residuals(
            regression.residualise(rows * self.sample.root_weights), np.zeros(len(rows))
        )


class SmootherNuisance(NamedTuple):
    """A sample's one curve, under a smoother that tunes itself for each variable."""

    sample: Sample
    smoother: Smoother

    def residualise(self, rows: Array) -> Residuals:
        """Smooth each variable on its own."""
        (smooth,) = self.sample.smooths.values()
        projection = self.smoother.fit(smooth.index, rows.T, self.sample.weights)
        return (
            SeriesNuisance(self.sample, {})
            .residualise(rows - projection.fitted.T)
            ._replace(df=projection.edf - 1)
        )


@dataclass(frozen=True, eq=False)
class Partialled:
    """The outcome and the linear columns of a sample, without a nuisance."""

    sample: Sample
    response: Array
    #: A row for each column, with mean square one, and their root mean squares before that.
    columns: Array
    spread: Array
    df: Array

    @classmethod
    def of(cls, sample: Sample, nuisance: Nuisance) -> Partialled:
        """Step one of Zhu (2017), which leaves out any column of which nothing is left."""
        rows = np.vstack([sample.response, sample.linear.matrix.T])
        rows -= rows.mean(axis=1, keepdims=True) * sample.linear.intercept
        left, df = nuisance.residualise(rows)
        lengths = row_norms(left[1:])
        kept = lengths > COLLINEAR * row_norms(rows[1:])
        absorbed = dict.fromkeys(np.flatnonzero(~kept).tolist(), "is absorbed by the curve")
        sample = replace(sample, linear=sample.linear.leave_out(absorbed))
        spread = lengths[kept] / np.sqrt(sample.size)
        return cls(
            sample,
            left[0],
            ratio(left[1:][kept] if absorbed else left[1:], spread[:, None]),
            spread,
            df[1:][kept],
        )

    def subset(self, columns: Array) -> Partialled:
        """Keep the columns at the given positions."""
        sample = replace(self.sample, linear=self.sample.linear.subset(columns))
        return replace(
            self,
            sample=sample,
            columns=self.columns[columns],
            spread=self.spread[columns],
            df=self.df[columns],
        )
