"""The result of a model that can have a penalty."""

from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, weighted_mean
from semipar.errors import SemiparError
from semipar.report import plots
from semipar.results import tables
from semipar.results.regression import Results


class LassoResults(Results):
    """A fitted partially linear or additive model, with what its Lasso found if it had one."""

    @property
    def selected(self) -> list[str]:
        """The terms that the Lasso kept, with the focus terms; all terms without a penalty."""
        fit, lasso = self._fit, self._fit.lasso
        kept = np.arange(fit.sample.linear.count) if lasso is None else np.flatnonzero(lasso.coef)
        names = [fit.sample.linear.names[at] for at in kept]
        if lasso is None or lasso.curves is None:
            return names
        return names + [
            key for key, s in fit.sample.smooths.items() if key in lasso.curves or s.focus
        ]

    @property
    def penalty_level(self) -> float | None:
        """The final lambda; ``None`` without a penalty."""
        return self._fit.lasso.level if self._fit.lasso else None

    @property
    def lasso_params(self) -> pd.Series | None:
        """The Lasso's own, shrunken estimate; ``None`` without a penalty."""
        sample, lasso = self._fit.sample, self._fit.lasso
        if lasso is None:
            return None
        level = weighted_mean(sample.response - sample.linear.matrix @ lasso.coef, sample.weights)
        return self._with_level(lasso.coef, level if lasso.intercept is None else lasso.intercept)

    @property
    def post_lasso_params(self) -> pd.Series | None:
        """Least squares on the Lasso's support, which ``predict`` uses; ``None`` without one."""
        if self._fit.lasso is None:
            return None
        predictor, count = self._fit.predictor, self._fit.sample.linear.count
        return self._with_level(
            np.bincount(predictor.support, predictor.slopes, count), predictor.level
        )

    @property
    def path(self) -> pd.DataFrame | None:
        """With ``penalty="cv"``, standardised coefficients (or curves' norms) at each level."""
        fit, lasso = self._fit, self._fit.lasso
        if lasso is None or lasso.path is None:
            return None
        curves = [] if lasso.curves is None else fit.sample.smooths
        levels = pd.Index(lasso.path.levels, name="level", copy=True)
        return pd.DataFrame(lasso.path.coef, levels, [*curves, *fit.sample.linear.names], copy=True)

    @property
    def cv_error(self) -> pd.DataFrame | None:
        """With ``penalty="cv"``, the held-out ``error`` and its ``se`` at each level."""
        path = self._fit.lasso.path if self._fit.lasso else None
        if path is None:
            return None
        levels = pd.Index(path.levels, name="level", copy=True)
        return pd.DataFrame({"error": path.error, "se": path.error_se}, levels)

    def plot_path(self, ax: Any = None) -> Any:
        """Draw the Lasso path and the cross-validation curve on two axes; return the figure."""
        if self.path is None or self.penalty_level is None:
            raise SemiparError('There is no path: fit with penalty="cv" to get one.')
        axes = plots.panels(2, ax)
        plots.path(axes, self.path, self.cv_error, self.penalty_level)
        return axes[0].figure

    def _method(self) -> list[tuple[str, str]]:
        return [*tables.estimator(self._fit, self.selected), *super()._method()]

    def _facts(self, digits: int) -> dict[str, str]:
        kept = f"{tables.kept_terms(self._fit, self.selected):,}" if self._fit.lasso else ""
        return super()._facts(digits) | {"Lasso keeps": kept}

    def _with_level(self, coef: Array, level: Any) -> pd.Series:
        return self._series(np.append([level] * (len(self._names) - len(coef)), coef))
