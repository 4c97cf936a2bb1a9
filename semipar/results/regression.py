"""The result of a partially linear or an additive model."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import NO_POSITIONS, Array, weighted_mean
from semipar.covariance.estimates import Estimates
from semipar.errors import SemiparError, listing, shown, suggestion
from semipar.estimators.baseline import plain_least_squares
from semipar.estimators.fit import Fit
from semipar.formula.design import Design
from semipar.formula.equation import normalised
from semipar.report import plots
from semipar.report.render import Summary
from semipar.results import tables
from semipar.results.bootstrap import Bootstrap, Resampler
from semipar.results.coefficients import Coefficients, ModelInfo, check_alpha
from semipar.results.curve import Curve
from semipar.results.prediction import Points, Prediction
from semipar.sample import SELECTION_INDEX, Sample, SelectedSample, Smooth

#: After a Lasso, terms that were typed are all shown if they are no more than this.
_FEW_TERMS = 20
_MOST_PANELS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Results(Coefficients):
    """A fitted model. It cannot be changed; it prints its summary, and it pickles."""

    _design: Design
    _fit: Fit
    #: The estimator with its options, which the bootstrap calls again.
    _recipe: partial[Any]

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
        return self._fit.surface.level

    @property
    def fittedvalues(self) -> pd.Series:
        """The fit on the rows used."""
        return pd.Series(self._fit.sample.response - self._fit.resid, self._design.rows.labels)

    @property
    def resid(self) -> pd.Series:
        """The outcome less the fit."""
        return pd.Series(self._fit.resid, self._design.rows.labels, copy=True)

    @property
    def scale(self) -> float:
        """The residual variance, at weight one if there are weights."""
        return self._squares(self._fit.resid) * self._design.weight_scale / self.df_resid

    @property
    def rsquared(self) -> float:
        """The share of the outcome's variance that the fit explains."""
        sample = self._fit.sample
        level = weighted_mean(sample.response, sample.weights) * sample.linear.intercept
        return 1 - self._squares(self._fit.resid) / self._squares(sample.response - level)

    @property
    def rsquared_adj(self) -> float:
        """R-squared, adjusted for the degrees of freedom."""
        rows = self._fit.sample.size - self._fit.sample.linear.intercept
        return 1 - (1 - self.rsquared) * rows / self.df_resid

    @property
    def omitted(self) -> dict[str, str]:
        """Columns and curves that were left out because they cannot be estimated, with reasons."""
        return dict(self._fit.sample.linear.omitted)

    @property
    def selected(self) -> list[str]:
        """The terms that the Lasso kept, with the focus terms; all terms without a penalty."""
        fit, lasso = self._fit, self._fit.lasso
        kept = np.arange(fit.sample.linear.count) if lasso is None else np.flatnonzero(lasso.coef)
        names = [fit.sample.linear.names[at] for at in kept]
        if lasso is None or lasso.curves is None:
            return names
        return names + [s.label for s in fit.sample.smooths if s.place in lasso.curves or s.focus]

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
        return self._series(np.append(lasso.coef, level)[self._columns])

    @property
    def post_lasso_params(self) -> pd.Series | None:
        """Least squares on the Lasso's support, which ``predict`` uses; ``None`` without one."""
        if self._fit.lasso is None:
            return None
        surface, coef = self._fit.surface, np.zeros(self._fit.sample.linear.count + 1)
        coef[surface.support], coef[-1] = surface.slopes, surface.level
        return self._series(coef[self._columns])

    @property
    def path(self) -> pd.DataFrame | None:
        """With ``penalty="cv"``, standardised coefficients (or curves' norms) at each level."""
        fit, lasso = self._fit, self._fit.lasso
        if lasso is None or lasso.path is None:
            return None
        curves = [] if lasso.curves is None else [smooth.label for smooth in fit.sample.smooths]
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

    def smooth(self, name: str | None = None) -> Curve:
        """One of the curves, whether or not a Lasso selected it.

        Parameters
        ----------
        name : str, optional
            What stands inside ``s()``, or its column. Not needed if there is one curve.
        """
        smooths = self._fit.sample.smooths
        if name is None and smooths and (len(smooths) == 1 or smooths[-1].place == SELECTION_INDEX):
            return self._curve(smooths[-1])
        names = [smooth.name for smooth in smooths]
        if not smooths:
            raise SemiparError("The model has no curve. Add s(x) to the formula for one.")
        if name is None:
            raise SemiparError(f"The model has several curves: name one of {listing(names)}.")
        name = str(name)
        wanted = normalised(name)
        found = [s for s in smooths if name == s.name]
        found = found or [s for s in smooths if wanted in map(normalised, (s.name, s.label))]
        found = found or [s for s in smooths if (name,) == self._variables_of(s)]
        if len(found) == 1:
            return self._curve(found[0])
        reason = self.omitted.get(f"s({name})")
        hint = f"It was left out: it {reason}." if reason else suggestion(name, names)
        raise SemiparError(f"The model has no curve in {shown(name)}. {hint}")

    def predict(self, new: Any = None) -> pd.Series:
        """The expected outcome.

        Parameters
        ----------
        new : frame, optional
            By default the rows of the fit.

        Returns
        -------
        pandas.Series
            With the rows' labels; NaN where a variable is missing. Beyond the range of a smoothed
            variable, its curve keeps the value at the edge.
        """
        return self._predict(self._points(new))

    def get_prediction(self, new: Any = None) -> Prediction:
        """The expected outcome with its standard error; after a Lasso, given the terms selected.

        Parameters
        ----------
        new : frame, optional
            By default the rows of the fit.
        """
        points, joint = self._points(new), self._fit.joint

        def gradient(_: Array, matrix: Array, indexes: dict[int, Array]) -> Array:
            return joint.layout.rows(matrix, indexes)

        mean, inside = self._predict(points), self._inside(points.indexes, len(points.complete))
        return Prediction.build(points, mean, gradient, joint.estimates, inside)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The model, its coefficients and its curves, as tables.

        Parameters
        ----------
        alpha : float
            One less the level of the intervals.
        """
        check_alpha(alpha)
        return Summary([table for table in self._tables(alpha) if table.rows or table.notes])

    def bootstrap(
        self,
        replications: int = 499,
        method: str | None = None,
        *,
        terms: Iterable[str] | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Bootstrap:
        """Resample, and repeat every step of the estimator each time.

        Parameters
        ----------
        replications : int
        method : {"pairs", "cluster", "wild"}, optional
            By default ``"cluster"`` if the fit has clusters, and else ``"pairs"``. The wild
            bootstrap flips the residuals' signs, by cluster if there are clusters.
        terms : list of str, optional
            By default the coefficients that the summary shows.
        seed : int
            The same seed gives the same digits with any number of workers.
        n_jobs : int, optional
            joblib's number of workers; -1 is all cores.
        progress : bool
            Show a progress bar.
        """
        if not self._names:
            raise SemiparError(
                "The bootstrap is for coefficients, and the model has only curves. Their intervals "
                "come from smooth(name).conf_int()."
            )
        positions = self._shown if terms is None else self._positions(terms)
        names = [self._names[at] for at in positions]
        recipe = self._recipe
        # A resample has fewer distinct rows, which must not turn a penalty on.
        if recipe.keywords.get("penalty") == "auto" and not self._penalised:
            recipe = partial(recipe, penalty=None)
        resampler = Resampler(recipe, self._input, self._fit, names, method)
        estimates = pd.Series(self._estimates(positions).coef, names)
        return resampler.run(estimates, replications, seed, n_jobs, progress)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the summary's curves (at most 12), or the coefficients if there are no curves.

        Parameters
        ----------
        ax : matplotlib Axes or a sequence of them, optional
        **options
            As for :meth:`Curve.plot`.

        Returns
        -------
        The axes if there is one panel, and else the figure.
        """
        smooths = self._shown_curves[:_MOST_PANELS]
        if not smooths:
            return self.plot_coefficients(ax, **options)
        axes = plots.panels(len(smooths), ax)
        for smooth, panel in zip(smooths, axes, strict=True):
            self._curve(smooth).plot(panel, **options)
        return axes[0] if len(axes) == 1 else axes[0].figure

    def plot_path(self, ax: Any = None) -> Any:
        """Draw the Lasso path and the cross-validation curve on two axes; return the figure."""
        if self.path is None or self.penalty_level is None:
            raise SemiparError('There is no path: fit with penalty="cv" to get one.')
        axes = plots.panels(2, ax)
        plots.path(axes, self.path, self.cv_error, self.penalty_level)
        return axes[0].figure

    def plot_residuals(self, ax: Any = None) -> Any:
        """Draw the residuals' level, spread and quantiles on three axes; return the figure."""
        axes, fit = plots.panels(3, ax), self._fit
        plots.residuals(axes, fit.sample.response - fit.resid, fit.resid * fit.sample.root_weights)
        return axes[0].figure

    @cached_property
    def _columns(self) -> Array:
        """Each coefficient's number in the fit, where the intercept is -1."""
        return np.array(list(self._fit.columns.values()), dtype=np.intp)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(self._fit.columns)

    @property
    def _terms(self) -> dict[str, list[str]]:
        return self._fit.sample.linear.names_by_term

    def _compute(self, positions: Array) -> Estimates:
        return self._fit.estimates(self._columns[positions])

    @property
    def _input(self) -> Sample | SelectedSample:
        return self._fit.sample

    @property
    def _penalised(self) -> bool:
        return self._fit.lasso is not None

    @property
    def _shown(self) -> Array:
        linear, lasso = self._fit.sample.linear, self._fit.lasso
        wanted = ~linear.fixed_effects
        if lasso is not None:
            typed = linear.typed & wanted
            wanted &= linear.focus | (lasso.coef != 0) | (typed & (typed.sum() <= _FEW_TERMS))
        # The intercept and the Mills ratio come last; beside fixed effects the first means nothing.
        return np.flatnonzero(
            np.append(wanted, [True, not linear.fixed_effects.any()])[self._columns]
        )

    @property
    def _shown_curves(self) -> list[Smooth]:
        smooths = [s for s in self._fit.sample.smooths if s.place != SELECTION_INDEX]
        chosen = self._fit.lasso.curves if self._fit.lasso else None
        few = sum(smooth.typed for smooth in smooths) <= _FEW_TERMS
        return [
            s
            for s in smooths
            if chosen is None or s.place in chosen or s.focus or (s.typed and few)
        ]

    def _tables(self, alpha: float) -> list[tables.Table]:
        fit, design = self._fit, self._design
        facts = [
            ("Formula", tables.formula(design)),
            ("Rows", tables.rows_used(design.rows)),
            *tables.method(design, fit, self.selected),
            ("R-squared", tables.number(self.rsquared)),
        ]
        return [tables.Table(facts, title=tables.title(fit)), *self._estimate_tables(alpha)]

    def _estimate_tables(self, alpha: float, title: str = "") -> list[tables.Table]:
        fit, shown_at = self._fit, self._shown
        plain = None
        if fit.sample.smooths or fit.lasso:
            plain = plain_least_squares(fit)
        if plain is not None:
            # The Mills ratio, numbered after the columns, has no least squares twin.
            plain = np.insert(plain, -1, np.nan)[self._columns[shown_at]]
        names = [self._names[at] for at in shown_at]
        notes = tables.coefficient_notes(self._design, fit, len(self._names) - len(names), plain)
        found = [tables.coefficients(names, self._estimates(shown_at), alpha, title, plain, notes)]
        if any(smooth.place != SELECTION_INDEX for smooth in fit.sample.smooths):
            found.append(tables.curves(fit, self._shown_curves))
        return found

    def _curve(self, smooth: Smooth) -> Curve:
        index = (
            None if smooth.place == SELECTION_INDEX else self._design.outcome.indexes[smooth.place]
        )
        return Curve(self._fit, smooth.place, index, self._design.raw)

    def _variables_of(self, smooth: Smooth) -> tuple[str, ...]:
        indexes = self._design.outcome.indexes
        return () if smooth.place == SELECTION_INDEX else indexes[smooth.place].variables

    def _squares(self, values: Array) -> float:
        return float(np.sum((values * self._fit.sample.root_weights) ** 2))

    def _points(self, new: Any) -> Points:
        sample = self._fit.sample
        if new is None:
            labels, rows = self._design.rows.labels, np.arange(sample.size)
            return Points(labels, rows, sample.linear.matrix, sample.indexes, NO_POSITIONS)
        return Points.read(new, self._design.outcome, sample.linear)

    def _predict(self, points: Points) -> pd.Series:
        return points.evaluate(lambda _, matrix, indexes: self._fit.surface(matrix, indexes))

    def _inside(self, indexes: dict[int, Array], rows: int) -> Array:
        inside = np.ones(rows, dtype=bool)
        for place in self._fit.surface.curves.keys() & indexes.keys():
            inside &= self._fit.sample.smooth(place).covers(indexes[place])
        return inside
