"""Zhu's sparse linear class: a Lasso on a long series."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from semipar.arrays import Array, chunks, root_of
from semipar.errors import check_count
from semipar.penalty.plugin import Plugin
from semipar.smoothers.base import Projection, Smoother
from semipar.smoothers.bases import Expansion
from semipar.smoothers.series import Series, usual_size
from semipar.solvers.least_squares import Regression


@dataclass(frozen=True)
class LassoSeries(Smoother):
    """A plug-in Lasso on an orthonormal series, refitted on the terms that it keeps.

    The series runs from smooth to rough: spline combinations ordered by their roughness.

    Parameters
    ----------
    df : int, optional
        The length of the series; by default 6 n^(1/5).
    keep : int
        So many of the smoothest terms are always kept. For g itself it is at least 2 n^(1/5),
        because a term that the Lasso wrongly drops would bias the curve's intervals.
    """

    df: int | None = None
    keep: int = 0

    name: ClassVar[str] = "Lasso on a series"
    can_bootstrap: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("keep", self.keep, 0, 500)
        if self.df is not None:
            check_count("df", self.df, 1, 500)

    def for_curve(self, rows: int) -> LassoSeries:
        """Keep the smoothest terms."""
        return replace(self, keep=max(self.keep, usual_size(rows)))

    def fit(self, index: Array, columns: Array, weights: Array | None = None) -> Projection:
        """Select terms for each column."""
        rows, root = len(index), root_of(weights, len(index))
        basis = Series("bspline", df=self.df).first_basis(
            index, min(3 * usual_size(rows), rows // 3 + 1)
        )
        regression = Regression([basis(index)], columns[:, 0], weights)
        steps = np.diff(regression.to_coef[1:, 1:], axis=0, prepend=0.0)
        turn = np.linalg.eigh(steps.T @ steps)[1]
        series = turn.T @ regression.basis[1:]
        level = regression.basis[0] @ (columns * root[:, None])
        targets = columns.T * root - level[:, None] * regression.basis[0]
        plugin = Plugin(series * np.sqrt(rows))
        batches = chunks(len(targets), max(2**19 // rows, 1))
        kept = np.concatenate([plugin.fit(targets[part]) != 0 for part in batches])
        kept[:, : self.keep] = True
        # The series is orthonormal, so the refit is an inner product.
        coef = regression.to_coef @ np.vstack([level, turn @ (series @ targets.T * kept.T)])
        function, counts = Expansion(basis, coef[1:], coef[0]), kept.sum(axis=1)
        tuning = [f"{count} of {basis.size} terms" for count in counts]
        return Projection(function, function(index), counts + 1.0, tuning)
