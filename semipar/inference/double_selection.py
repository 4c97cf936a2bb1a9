"""Bias-corrected coefficients after a Lasso: least squares on two selections of controls."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from semipar.arrays import Array, ratio, row_norms
from semipar.inference.covariance import Covariance
from semipar.inference.estimates import Estimates
from semipar.inference.group_selection import GroupSelection
from semipar.inference.sandwich import last_coordinates, regression_estimates
from semipar.inference.series_model import Layout, SeriesRegression
from semipar.penalty.plugin import Plugin
from semipar.sample import Sample
from semipar.smoothers.bases import Basis
from semipar.smoothers.series import Series
from semipar.solvers.lasso import NODEWISE_TOLERANCE
from semipar.solvers.least_squares import (
    gather_stack,
    orthonormal_rows,
    orthonormal_stack,
    project_stack,
)


@dataclass(frozen=True, eq=False)
class Projected:
    """The linear columns and the outcome, weighted, less their projections on the index."""

    #: A row for each column, with mean square one.
    columns: Array
    #: The columns' root mean squares before that scaling.
    spread: Array
    response: Array
    #: Orthonormal rows that span the constant and any bases that were projected on.
    span: Array
    #: The degrees of freedom of a smoother that is not a basis.
    absorbed: float = 0.0


@dataclass(frozen=True, eq=False)
class DoubleSelection:
    """For coefficient j, the controls are the outcome's support and the support of column j.

    The outcome's support is shared, so each j adds only its few nodewise columns to one basis.
    """

    sample: Sample
    projected: Projected
    #: A mask of the columns that the plug-in Lasso keeps for the outcome, and the focus.
    support: Array
    covariance: Covariance
    series: Series
    bases: Mapping[int, Basis]
    #: A mask of the columns that an estimated index is made of.
    in_index: Array

    def estimates(self, columns: Array) -> Estimates:
        """The coefficients of some columns; -1 stands for the intercept."""
        parts, order = [], []
        columns, places = np.unique(columns, return_inverse=True)
        if (columns < 0).any():
            parts, order = [self._intercept()], [np.array([-1])]
        plugin = Plugin(self.projected.columns, self.sample.clusters)
        shared = orthonormal_rows(self.projected.columns[self.support])
        for own, nodewise in plugin.nodewise(columns[columns >= 0]):
            inside = self.support[own]
            if not inside.all():
                parts.append(self._batch(own[~inside], nodewise[~inside], shared))
            order += [own[~inside], own[inside]]
            for column, mask in zip(own[inside], nodewise[inside], strict=True):
                others = self.support & (np.arange(len(mask)) != column)
                fixed = orthonormal_rows(self.projected.columns[others])
                parts.append(self._batch(np.array([column]), mask[None], fixed))
        found = np.concatenate(order)
        return Estimates.stack(parts).take(np.argsort(found)[places])

    def regression(self, place: int) -> SeriesRegression:
        """The regression from which a curve is read.

        Bias in the coefficients of columns that move with the curve would pass into it, so their
        own controls join too.
        """
        linked = self.support | self.in_index
        controls, plugin = linked.copy(), Plugin(self.projected.columns, self.sample.clusters)
        for _, nodewise in plugin.nodewise(np.flatnonzero(linked & ~self.sample.linear.absorbed)):
            controls |= nodewise.any(axis=0)
        roomy = (controls & ~linked).sum() < (self.sample.size - linked.sum()) / 2
        outcome = Layout(self.bases, np.flatnonzero(controls if roomy else linked))
        selection = GroupSelection(
            self.sample, self.series, self.bases, outcome, None, self.covariance
        )
        return selection.regression(place)

    def _batch(self, own: Array, nodewise: Array, fixed: Array) -> Estimates:
        projected, covariance = self.projected, self.covariance
        targets = projected.columns[own]
        stack = gather_stack(projected.columns, nodewise & ~self.support)
        stack = np.concatenate([stack, targets[:, None]], axis=1)
        lengths = row_norms(stack)
        flat = stack.reshape(-1, self.sample.size)
        flat -= (flat @ fixed.T) @ fixed
        stack = orthonormal_stack(stack, lengths)
        response = projected.response - (fixed @ projected.response) @ fixed
        resid = response - project_stack(stack, np.broadcast_to(response, targets.shape))
        # The last row of each stack is what its controls leave of the column, with length one.
        gain = ratio(np.ones(len(own)), np.einsum("ij,ij->i", stack[:, -1], targets))
        base = np.vstack([projected.span, fixed])
        room = self.sample.size - len(base) - stack.any(axis=2).sum(axis=1) - projected.absorbed
        known = (gain != 0) & (room >= 1)
        coef, df = np.full(len(own), np.nan), np.ones(len(own))
        roots = covariance.scores(np.full(targets.shape, np.nan), response)
        if known.any():
            found = last_coordinates(
                covariance, base, stack[known], resid[known], projected.absorbed
            )
            unit = (gain / projected.spread[own])[known]
            coef[known] = stack[known, -1] @ response * unit
            roots[known], df[known] = found[0] * unit[:, None], found[1]
        return Estimates(coef, roots, df)

    def _intercept(self) -> Estimates:
        """The constant is a column like any other, which uncentred columns can predict."""
        sample = self.sample
        rows = sample.linear.matrix.T * sample.root_weights
        rows = ratio(rows, row_norms(rows)[:, None] / np.sqrt(sample.size))
        chosen = Plugin(rows, sample.clusters).fit(
            sample.root_weights[None], tolerance=NODEWISE_TOLERANCE
        )[0]
        # Columns far from zero can stand in for the constant almost exactly; keep the strongest.
        weakest = np.sort(np.abs(chosen))[::-1][: sample.size // 4][-1]
        controls = self.support | ((chosen != 0) & (np.abs(chosen) >= weakest))
        fit = SeriesRegression.on_independent(sample, Layout({}, np.flatnonzero(controls)))
        return self.covariance.reported(
            regression_estimates(fit.regression, self.covariance, only=0)
        )
