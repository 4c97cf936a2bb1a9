"""The numbers that describe a fit as a whole, named as in statsmodels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from semipar.estimators.fit import Fit
from semipar.formula.design import Design
from semipar.results import lazily
from semipar.results.coefficients import Coefficients, ModelInfo


@dataclass(frozen=True, eq=False, repr=False)
class FitStatistics(Coefficients):
    """A fit's rows, residuals and measures of how well it fits."""

    _design: Design
    _fit: Fit

    @property
    def model(self) -> ModelInfo:
        """The formula, and the names of the outcome and the coefficients."""
        return ModelInfo(self._design.formula, self._fit.sample.name, list(self._names))

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.sample.size

    @property
    def df_resid(self) -> float:
        """Rows less the degrees of freedom of the fit that ``predict`` uses."""
        return self._fit.df_resid

    @property
    def cov_type(self) -> str:
        """The kind of covariance."""
        return self._fit.sample.covariance.label

    @property
    def intercept(self) -> float:
        """The level of the fit that ``predict`` uses, with every curve centred."""
        return self._fit.level

    @property
    def fittedvalues(self) -> pd.Series:
        """The fit on the rows used."""
        return lazily.labelled(self._fit.index, self._design.rows.labels)

    @property
    def resid(self) -> pd.Series:
        """The outcome less the fit."""
        return lazily.labelled(self._fit.resid, self._design.rows.labels)

    @property
    def scale(self) -> float:
        """The residual variance, at weight one if there are weights."""
        return self._fit.squares.residual * self._design.weight_scale / self.df_resid

    @property
    def rsquared(self) -> float:
        """The share of the outcome's variance that the fit explains."""
        return 1 - self._fit.squares.residual / self._fit.squares.total

    @property
    def rsquared_adj(self) -> float:
        """R-squared, adjusted for the degrees of freedom."""
        rows = self._fit.sample.size - self._fit.sample.linear.intercept
        return 1 - (1 - self.rsquared) * rows / self.df_resid

    @property
    def rsquared_within(self) -> float:
        """The share that the fit explains of what the absorbed effects leave of the outcome."""
        return 1 - self._fit.squares.residual / self._fit.within_squares

    @property
    def deviance(self) -> float:
        """The weighted residual sum of squares."""
        return self._fit.squares.residual * self._design.weight_scale

    @property
    def llf(self) -> float | None:
        """The normal log-likelihood of the fit that ``predict`` uses; ``None`` if there is none."""
        sample = self._fit.sample
        variance = self._fit.squares.residual / sample.size
        return float(
            np.log(sample.root_weights).sum() - sample.size / 2 * (np.log(2 * np.pi * variance) + 1)
        )

    @property
    def aic(self) -> float | None:
        """Akaike's criterion. A curve counts its edf; as in statsmodels, the variance is free."""
        return None if self.llf is None else 2 * self._parameters - 2 * self.llf

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion, with the same count."""
        return (
            None if self.llf is None else float(np.log(self.nobs) * self._parameters - 2 * self.llf)
        )

    @property
    def _parameters(self) -> float:
        return self._fit.sample.size - self.df_resid
