"""The part of every result that follows statsmodels: coefficients, intervals and tests."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, SemiparError, check_positive, shown, suggestion
from semipar.formula.constraints import read_hypothesis
from semipar.formula.equation import normalised
from semipar.report import plots
from semipar.report.render import Summarised, Summary
from semipar.terms.linear import INTERCEPT, Regressors


@dataclass(frozen=True)
class ModelInfo:
    """The names that statsmodels' table makers look for."""

    formula: str
    endog_names: str
    exog_names: list[str]


def check_alpha(alpha: float) -> None:
    """Refuse a significance level outside (0, 1)."""
    check_positive("alpha, the significance level (0.05 for 95% intervals),", alpha, below=1)


def tidy_frame(estimates: Estimates, index: Any, alpha: float) -> pd.DataFrame:
    """Estimates with their standard errors, tests and intervals."""
    check_alpha(alpha)
    columns = [estimates.coef, estimates.se, estimates.tvalues, estimates.pvalues]
    names = ["estimate", "se", "statistic", "pvalue", "lower", "upper"]
    return pd.DataFrame(np.column_stack([*columns, *estimates.interval(alpha)]), index, names)


class Coefficients(Summarised):
    """Named estimates. Every access hands out a new object, so nothing can change a result."""

    @property
    @abstractmethod
    def _names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def _linear(self) -> Regressors: ...

    @abstractmethod
    def _compute(self, positions: Array) -> Estimates: ...

    @abstractmethod
    def summary(self, alpha: float = 0.05) -> Summary:
        """Everything that a reader needs, as tables."""

    @property
    def _shown(self) -> Array:
        """The positions that a table shows by default."""
        return np.arange(len(self._names))

    def _without(self, columns: Array) -> Array:
        """The positions but those of some columns; beside fixed effects, but the intercept too."""
        hidden = {self._linear.names[column] for column in np.flatnonzero(columns)}
        hidden |= {INTERCEPT} if self._linear.fixed_effects.any() else set()
        return np.flatnonzero([name not in hidden for name in self._names])

    @cached_property
    def _all(self) -> Estimates:
        return self._compute(np.arange(len(self._names)))

    def _estimates(self, positions: Array) -> Estimates:
        """After a Lasso each coefficient has its price, so only those asked for are computed."""
        if "_all" in self.__dict__ or len(positions) == len(self._names):
            return self._all.take(positions)
        return self._compute(positions)

    def _positions(self, terms: Iterable[str] | str) -> Array:
        """The positions of some coefficients; a term's name stands for all its coefficients."""
        terms = [str(term) for term in ([terms] if np.isscalar(terms) else terms)]
        places = {name: [at] for at, name in enumerate(self._names)}
        if not places.keys() >= set(terms):
            places = self._groups | places
            places = {normalised(name): at for name, at in places.items()} | places
        for term in terms:
            if term not in places and normalised(term) not in places:
                raise SemiparError(
                    f"The model has no coefficient {shown(term)}. {self._absent(term)}"
                )
        found = (places.get(term) or places[normalised(term)] for term in terms)
        return np.array([at for positions in found for at in positions], dtype=np.intp)

    def _absent(self, term: str) -> str:
        """Why a term may have no coefficient."""
        reason = self._linear.omitted.get(term)
        return f"It was left out: it {reason}." if reason else suggestion(term, self._names)

    @cached_property
    def _groups(self) -> dict[str, list[int]]:
        """The positions of each term that is not itself the name of a coefficient."""
        places = {name: at for at, name in enumerate(self._names)}
        terms = (
            (term, names)
            for term, names in self._linear.names_by_term.items()
            if term not in places
        )
        groups = {term: [places[name] for name in names if name in places] for term, names in terms}
        return {term: positions for term, positions in groups.items() if positions}

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, list(self._names), dtype=float, copy=True)

    @property
    def params(self) -> pd.Series:
        """The coefficients; after a penalised fit, bias-corrected."""
        return self._series(self._all.coef)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors; NaN where the data cannot give one."""
        return self._series(self._all.se)

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients over their standard errors."""
        return self._series(self._all.tvalues)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        return self._series(self._all.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1 as in statsmodels.

        Parameters
        ----------
        alpha : float
            One less the confidence level.
        """
        check_alpha(alpha)
        return pd.DataFrame(np.column_stack(self._all.interval(alpha)), list(self._names))

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of ``params``."""
        root, names = self._all.known_root, list(self._names)
        return pd.DataFrame(root @ root.T, names, names)

    def tidy(self, alpha: float = 0.05, terms: Iterable[str] | None = None) -> pd.DataFrame:
        """The coefficient table as a frame.

        Parameters
        ----------
        alpha : float
            One less the confidence level.
        terms : list of str, optional
            Only these terms or coefficients, which in a wide model is much faster than all.

        Returns
        -------
        pandas.DataFrame
            Columns ``estimate``, ``se``, ``statistic``, ``pvalue``, ``lower`` and ``upper``.
        """
        positions = np.arange(len(self._names)) if terms is None else self._positions(terms)
        index = pd.Index([self._names[at] for at in positions], name="term")
        return tidy_frame(self._estimates(positions), index, alpha)

    def t_test(self, hypothesis: Any) -> Any:
        """Test linear restrictions one at a time.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (matrix, values)
            Such as ``"educ = 2 * tenure"``; terms may be written as in the formula.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from statsmodels.stats.contrast import ContrastResults

        estimates, null = self._restricted(hypothesis)
        found = {"effect": estimates.coef, "sd": estimates.se}
        ratio = (estimates.coef - null) / estimates.se
        if np.isinf(estimates.df).all():
            return ContrastResults(statistic=ratio, distribution="norm", **found)
        df = estimates.df if np.ptp(estimates.df) else float(estimates.df[0])
        return ContrastResults(t=ratio, df_denom=df, **found)

    def wald_test(self, hypothesis: Any, small_sample: bool = True) -> Any:
        """Test linear restrictions jointly.

        Parameters
        ----------
        hypothesis : str, list of str, matrix or (matrix, values)
            Such as ``"south = 0, west = 0"``, or ``"C(region) = 0"`` for all its levels.
        small_sample : bool
            Allow for the bias and the noise of a robust covariance, by the HTZ test of Pustejovsky
            and Tipton. ``False`` gives the test of Stata and statsmodels, which rejects too often
            when the restrictions are many for the clusters.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from statsmodels.stats.contrast import ContrastResults

        estimates, null = self._restricted(hypothesis)
        test = estimates.test(null) if small_sample else estimates.wald(null)
        if np.linalg.matrix_rank(read_hypothesis(hypothesis, self._names, self._groups)[1]) < len(
            null
        ):
            raise IdentificationError(
                "One of these restrictions follows from the others. Remove it."
            )
        if np.isnan(test.statistic):
            raise IdentificationError(
                f"These {len(null)} restrictions cannot be tested jointly: too few clusters or "
                "rows inform them for a robust covariance of that size to be known. Test fewer."
            )
        if np.isfinite(test.df_denom):
            return ContrastResults(F=test.statistic, df_num=test.df_num, df_denom=test.df_denom)
        chi2, count = test.statistic, test.df_num
        return ContrastResults(
            chi2=chi2, statistic=chi2, distribution="chi2", df_denom=count, distargs=(count,)
        )

    f_test = wald_test

    def plot_coefficients(
        self, ax: Any = None, terms: Iterable[str] | None = None, alpha: float = 0.05
    ) -> Any:
        """Draw coefficients with their intervals, and return the axes.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        terms : list of str, optional
            By default those of the summary, without the intercept.
        alpha : float
        """
        if terms is None:
            terms = [name for name in self._shown_names if name != INTERCEPT]
        return plots.coefficients(plots.panels(1, ax)[0], {"": self.tidy(alpha, terms)}, 1 - alpha)

    @property
    def _shown_names(self) -> list[str]:
        return [self._names[at] for at in self._shown]

    def _restricted(self, hypothesis: Any) -> tuple[Estimates, Array]:
        for name, reason in self._linear.omitted.items():
            if (
                "[" in name
                and name in str(hypothesis)
                and not any(name in own for own in self._names)
            ):
                raise IdentificationError(f"{shown(name)} was left out: it {reason}.")
        positions, matrix, null = read_hypothesis(hypothesis, self._names, self._groups)
        estimates = self._estimates(positions).combine(matrix)
        if not (estimates.se > 0).all():
            raise IdentificationError(
                "The hypothesis involves a coefficient that has no standard error. "
                "The notes of summary() say why."
            )
        return estimates, null
