"""Bias-corrected coefficients after a Lasso: least squares on two selections of controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array, ratio, row_norms
from semipar.controls.curves import GroupSelection
from semipar.covariance.equations import EstimatingEquations, Scores
from semipar.covariance.estimates import Estimates
from semipar.inference.partialling import Partialled
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.plugin import Plugin
from semipar.sample import Sample
from semipar.smoothers.series import Series
from semipar.solvers.lasso import NODEWISE_TOLERANCE
from semipar.solvers.least_squares import (
    orthonormal_rows,
    orthonormal_stack,
)
from semipar.terms.layout import Layout
from semipar.terms.linear import INTERCEPT
from semipar.terms.smooth import SeriesTerm


@dataclass(frozen=True, eq=False)
class DoubleSelection:
    """For coefficient j, the controls are the outcome's support and the support of column j.

    The outcome's support is shared, so each j adds only its few nodewise columns to one basis.
    """

    projected: Partialled
    #: A mask of the columns that the plug-in Lasso keeps for the outcome, and the focus.
    support: Array
    series: Series
    curves: Mapping[str, SeriesTerm]
    #: A mask of the columns that an estimated index is made of.
    in_index: Array

    @property
    def sample(self) -> Sample:
        """The sample."""
        return self.projected.sample

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        linear, found = (
            self.sample.linear,
            {INTERCEPT: self._intercept()} if INTERCEPT in names else {},
        )
        columns = np.array(
            [linear.positions[name] for name in {*names} - {INTERCEPT}], dtype=np.intp
        )
        shared = orthonormal_rows(self.projected.columns[self.support])
        for batch in self._nodewise(np.sort(columns)):
            for column, mask in zip(*batch, strict=True):
                found[linear.names[column]] = self._one(column, mask, shared)
        return Estimates.stack([found[name] for name in names])

    def _nodewise(self, columns: Array) -> Iterator[tuple[Array, Array]]:
        """Each column's own controls, beyond the fixed effects."""
        rows, effects = self.projected.columns, self.sample.linear.fixed_effects
        if effects.any():
            fixed = orthonormal_rows(rows[effects])
            rows = (rows - rows @ fixed.T @ fixed) * ~effects[:, None]
            rows = ratio(rows, row_norms(rows)[:, None] / np.sqrt(self.sample.size))
        return Plugin(rows, self.sample.covariance).nodewise(columns)

    def regression(self, key: str) -> SeriesRegression:
        """The regression from which a curve is read.

        Bias in the coefficients of columns that move with the curve would pass into it, so their
        own controls join too.
        """
        linked = self.support | self.in_index
        controls = linked.copy()
        for _, nodewise in self._nodewise(
            np.flatnonzero(linked & ~self.sample.linear.fixed_effects)
        ):
            controls |= nodewise.any(axis=0)
        roomy = (controls & ~linked).sum() < (self.sample.size - linked.sum()) / 2
        outcome = Layout(self.curves, np.flatnonzero(controls if roomy else linked))
        selection = GroupSelection(self.sample, self.series, self.curves, outcome, None)
        return selection.regression(key)

    def _one(self, column: int, nodewise: Array, fixed: Array) -> Estimates:
        projected, own = self.projected, self.projected.columns[column]
        if self.support[column]:
            others = self.support & (np.arange(len(nodewise)) != column)
            fixed = orthonormal_rows(projected.columns[others])
        rows = np.vstack([projected.columns[nodewise & ~self.support], own])
        lengths = row_norms(rows)
        rows = orthonormal_stack((rows - rows @ fixed.T @ fixed)[None], lengths[None])[0]
        basis = np.vstack([projected.span, fixed, rows[rows.any(axis=1)]])
        known = rows[-1].any() and self.sample.size - len(basis) - projected.df >= 1
        basis = basis if known else basis[:1]
        effects = basis @ projected.response
        resid = projected.response - effects @ basis
        scores = Scores.of_basis(basis, resid, df_partialled=projected.df)
        bread = np.eye(len(basis))[-1:]
        found = EstimatingEquations(effects[-1:], bread, (scores,), self.sample.covariance)
        # The last row is what its controls leave of the column, with length one.
        unit = 1 / (basis[-1] @ own * projected.spread[column]) if known else np.nan
        return found.separate(0).combine(np.full((1, 1), unit))

    def _intercept(self) -> Estimates:
        """The constant is a column like any other, which uncentred columns can predict."""
        sample = self.sample
        rows = sample.linear.matrix.T * sample.root_weights
        rows = ratio(rows, row_norms(rows)[:, None] / np.sqrt(sample.size))
        chosen = Plugin(rows, sample.covariance).fit(
            sample.root_weights[None], tolerance=NODEWISE_TOLERANCE
        )[0]
        # Columns far from zero can stand in for the constant almost exactly; keep the strongest.
        weakest = np.sort(np.abs(chosen))[::-1][: sample.size // 4][-1]
        controls = self.support | ((chosen != 0) & (np.abs(chosen) >= weakest))
        fit = SeriesRegression.on_independent(sample, Layout({}, np.flatnonzero(controls)))
        return fit.equations().separate(0)
