"""What the result of every model has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance.estimates import Estimates, Test
from semipar.errors import IdentificationError, SemiparError, needs_memory, shown
from semipar.estimators.baseline import plain_least_squares
from semipar.estimators.combined_curves import Combination, equal_shapes
from semipar.formula.foreign import is_dask
from semipar.formula.index import Index
from semipar.partitions.lazy import over_rows
from semipar.passes import at_hand, is_lazy, on_parts
from semipar.report import plots
from semipar.report.render import Summary
from semipar.report.table import number
from semipar.results import lazily, tables
from semipar.results.axis import Axis
from semipar.results.bootstrap import Bootstrap, Resampler
from semipar.results.coefficients import check_alpha
from semipar.results.curve import Curve
from semipar.results.lookup import Lookup
from semipar.results.outcome_effects import outcome_effects
from semipar.results.prediction import Errors, Points, Prediction
from semipar.results.statistics import FitStatistics
from semipar.sample import Sample, SelectedSample
from semipar.terms.layout import Inputs
from semipar.terms.linear import Regressors
from semipar.terms.smooth import Smooth
from semipar.terms.varying import Varying

#: After a Lasso, terms that were typed are all shown if they are no more than this.
_FEW_TERMS = 20
_MOST_PANELS, _MOST_OVERLAID = 12, 6


@dataclass(frozen=True, eq=False, repr=False)
class Results(FitStatistics):
    """A fitted model. It cannot be changed; it prints its summary, and it pickles."""

    #: The estimator with its options, which the bootstrap calls again.
    _estimator: partial[Any]

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each absorbed effect's coefficients by level, under the name inside ``fe()``.

        With ``intercept``, the slopes and the curves they add up to ``predict``. Unless there are
        effects on slopes, each set averages zero over the rows. Only differences within a
        connected group of levels are identified.
        """
        terms, found = self._design.outcome.effects, self._fit.effects
        effects = self._fit.sample.inputs.effects
        seen = (over_rows(np.bincount, each.codes, None, each.count) > 0 for each in effects)
        pairs = zip(terms, seen, strict=True)
        return {t.name: pd.Series(found[t.name], t.levels, name=t.name)[own] for t, own in pairs}

    @property
    def omitted(self) -> dict[str, str]:
        """Columns and curves that were left out because they cannot be estimated, with reasons."""
        return dict(self._fit.sample.linear.omitted)

    def smooth(self, name: str | None = None, *, level: Any = None, by: str | None = None) -> Curve:
        """One of the curves, whether or not a Lasso selected it.

        Parameters
        ----------
        name : str, optional
            What stands inside ``s()``, or its column. Not needed if there is one such term.
        level : optional
            For ``s(x, by=category)``, the level whose curve is wanted.
        by : str, optional
            For ``s(x, by=number)``, that variable.
        """
        return self._curve(self._lookup.one(name, level, by))

    def test_equal(self, name: str | None = None) -> Test:
        """Test that all the levels' curves of ``s(name, by=...)`` differ only by constants."""
        keys = [smooth.key for smooth in self._lookup.levels(name)]
        return equal_shapes(self._fit.valid_for(*keys), keys)

    def controls(self, term: str) -> list[str]:
        """The coefficients and curves that one term is estimated beside.

        In a wide model they are chosen for that term; otherwise they are all the others.

        Parameters
        ----------
        term : str
            A coefficient, a term, or a curve such as ``"s(age)"``.
        """
        term, curves = (
            str(term),
            {smooth.label: key for key, smooth in self._fit.sample.smooths.items()},
        )
        if term not in self._names and (term.startswith("s(") or f"s({term})" in curves):
            names = [self._lookup.one(term).key]
        else:
            names = [self._names[at] for at in self._positions(term)]
        found = dict.fromkeys(control for name in names for control in self._fit.controls(name))
        return [control for control in found if control not in names]

    @property
    def _lookup(self) -> Lookup:
        return Lookup(list(self._fit.sample.smooths.values()), self._indexes, self.omitted)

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
            variable, its curve keeps the value at the edge. For the rows of a Dask frame it is a
            Dask Series, which is computed when it is used.
        """
        return self._at(new, partial(Points.evaluate, function=self._fit.predict))

    def get_prediction(self, new: Any = None) -> Prediction:
        """The expected outcome with its standard error; after a Lasso, given the terms selected.

        Parameters
        ----------
        new : frame, optional
            By default the rows of the fit.
        """
        if self._fit.sample.effects:
            raise IdentificationError(
                "Absorbed effects have no standard errors, so predictions with them have none. A "
                "curve's intervals come from smooth(name).conf_int(). To estimate the effects as "
                "dummies, write C(name, contr.treatment)."
            )
        table, fit = self._at(new, self._with_errors), self._fit
        resid = fit.resid * fit.sample.root_weights * np.sqrt(self._design.weight_scale)
        noise = np.sqrt(fit.squares.residual * self._design.weight_scale / self.df_resid)
        errors = Errors(resid, noise, self.df_resid, self.cov_type == "nonrobust")
        index, se, df = (table[name].rename(None) for name in table.columns)
        return (lazily.LazyPrediction if is_dask(table) else Prediction)(
            index, se, df, _errors=errors
        )

    def _with_errors(self, points: Points) -> pd.DataFrame:
        joint = self._fit.joint
        mean, inside = points.evaluate(self._fit.predict), self._inside(points.inputs)
        found = Prediction.build(points, mean, joint.layout.rows, joint.estimates, inside)
        return pd.DataFrame({"index": mean, "se": found._se, "df": found._df}, copy=False)

    def marginal_effects(self, *, alpha: float = 0.05) -> pd.DataFrame:
        """Average effects of the data's variables on the outcome, through every term that has them.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        pandas.DataFrame
            As :meth:`tidy`. For a dummy or a category, the change from the first level; a
            category of over 50 levels is left out. The errors take the sample's regressors as
            given. After a Lasso, the selected variables' effects, from a refit with their controls.
        """
        return outcome_effects(self._design, self._fit, self._weights, alpha)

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
            By default ``"cluster"`` if the fit has clusters, ``"wild"`` with absorbed effects, and
            else ``"pairs"``. The wild bootstrap flips the residuals' signs, by cluster if there
            are clusters. Under HAC errors, blocks of periods are the clusters.
        terms : list of str, optional
            By default the coefficients that the summary shows with a standard error.
        seed : int
            The same seed gives the same digits with any number of workers.
        n_jobs : int, optional
            joblib's number of workers; -1 is all cores.
        progress : bool
            Show a progress bar.
        """
        if is_lazy(self._fit.resid):
            raise needs_memory("The bootstrap", "Use the fit's own intervals.")
        if not self._names:
            raise SemiparError(
                "The bootstrap is for coefficients, and the model has only curves. Their intervals "
                "come from smooth(name).conf_int()."
            )
        positions = self._shown if terms is None else self._positions(terms)
        found = self._estimates(positions)
        # Resampling cannot show what the residuals cannot, as for a cluster's own trend.
        if np.isnan(found.se).any() and (terms is not None or np.isnan(found.se).all()):
            name = self._names[positions[np.isnan(found.se).argmax()]]
            raise IdentificationError(
                f"{shown(name)} rests on a single row or cluster, so it has no bootstrap."
            )
        known = ~np.isnan(found.se)
        names = [self._names[at] for at in positions[known]]
        estimator = self._estimator
        # A resample has fewer distinct rows, which must not turn a penalty on.
        if estimator.keywords.get("penalty") == "auto" and not self._chooses_terms:
            estimator = partial(estimator, penalty=None)
        resampler = Resampler(estimator, self._input, self._fit, names, method)
        estimates = pd.Series(found.coef[known], names)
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
        terms = [[*own] for _, own in groupby(self._shown_curves, lambda s: self._indexes[s.key])]
        panels = [
            own for term in terms for own in ([term] if _overlay(term) else [[s] for s in term])
        ]
        if not panels:
            return self.plot_coefficients(ax, **options)
        axes = plots.panels(min(len(panels), _MOST_PANELS), ax)
        for smooths, panel in zip(panels, axes, strict=False):
            for smooth in smooths:
                own = options.copy()
                if isinstance(smooth, Varying) and len(smooths) > 1:
                    own["label"] = smooth.level
                self._curve(smooth).plot(panel, **own)
        return axes[0] if len(axes) == 1 else axes[0].figure

    def plot_residuals(self, ax: Any = None) -> Any:
        """Draw the residuals' level, spread and quantiles on three axes; return the figure."""
        axes, fit = plots.panels(3, ax), self._fit
        plots.residuals(axes, at_hand(fit.index), at_hand(fit.resid * fit.sample.root_weights))
        return axes[0].figure

    def _absent(self, term: str) -> str:
        for effect in self._design.outcome.effects:
            if term.startswith((f"C({effect.name})", f"fe({effect.name})")) or term == effect.name:
                return (
                    f"It is absorbed: fixed_effects[{effect.name!r}] has its estimates. For their "
                    f"errors and tests, write C({effect.name}, contr.treatment)."
                )
        return super()._absent(term)

    @property
    def _names(self) -> tuple[str, ...]:
        return self._fit.names

    @property
    def _linear(self) -> Regressors:
        return self._fit.sample.linear

    def _compute(self, positions: Array) -> Estimates:
        return self._fit.estimates([self._names[at] for at in positions])

    @property
    def _input(self) -> Sample | SelectedSample:
        return self._fit.sample

    @property
    def _penalised(self) -> bool:
        return self._fit.lasso is not None

    @property
    def _chooses_terms(self) -> bool:
        return self._penalised

    @cached_property
    def _shown(self) -> Array:
        linear, lasso = self._fit.sample.linear, self._fit.lasso
        wanted = ~linear.fixed_effects
        if lasso is not None:
            typed = linear.typed & wanted
            wanted &= linear.focus | (lasso.coef != 0) | (typed & (typed.sum() <= _FEW_TERMS))
        return self._without(~wanted)

    @property
    def _shown_curves(self) -> list[Smooth]:
        smooths = self._fit.sample.own_smooths.values()
        chosen = self._fit.lasso.curves if self._fit.lasso else None
        few = sum(smooth.typed for smooth in smooths) <= _FEW_TERMS
        return [
            s for s in smooths if chosen is None or s.key in chosen or s.focus or (s.typed and few)
        ]

    def _tables(self, alpha: float) -> list[tables.Table]:
        facts = [
            ("Formula", tables.formula(self._design)),
            ("Rows", tables.rows_used(self._design.rows)),
            *tables.absorbed(self._design),
            *self._method(),
            *self._goodness,
        ]
        return [tables.Table(facts, title=tables.title(self._fit)), *self._estimate_tables(alpha)]

    @property
    def _goodness(self) -> list[tuple[str, str]]:
        """The summary's lines on how well it fits."""
        within = f" ({number(self.rsquared_within)} within)" if self._fit.sample.effects else ""
        refit = ", of the refit that predict uses" * self._penalised
        return [("R-squared", number(self.rsquared) + within + refit)]

    def _method(self) -> list[tuple[str, str]]:
        """The summary's lines on how it was estimated."""
        weights = [("Weights", self._design.weights)] if self._design.weights else []
        return [*weights, ("Standard errors", self._fit.sample.covariance.describe())]

    def _facts(self, digits: int) -> dict[str, str]:
        """The rows under the coefficients in a comparison."""
        words = (
            s.name + f" by {s.by}" if isinstance(s, Varying) else s.name for s in self._shown_curves
        )
        curves, terms = list(dict.fromkeys(words)), self._fit.sample.linear.columns_of
        effects = [term.words for term in self._design.outcome.effects]
        return {
            "Curves": ", ".join(curves) if len(curves) <= 3 else f"{len(curves):,}",
            "Fixed effects": ", ".join(effects + [t.name for t in terms if t.is_fixed_effect]),
            "Weights": self._design.weights or "",
            "Within R-squared": number(self.rsquared_within, digits) if effects else "",
        }

    @cached_property
    def _least_squares(self) -> dict[str, float] | None:
        """What plain least squares gives, if that is another model."""
        fit = self._fit
        return plain_least_squares(fit) if fit.sample.smooths or fit.lasso else None

    def _estimate_tables(self, alpha: float, title: str = "") -> list[tables.Table]:
        fit, names = self._fit, self._shown_names
        plain = self._least_squares
        notes = tables.coefficient_notes(self._design, fit, names, bool(plain and names))
        found = [
            tables.coefficients(names, self._estimates(self._shown), alpha, title, plain, notes)
        ]
        return found + ([tables.curves(fit, self._shown_curves)] if fit.sample.own_smooths else [])

    def _curve(self, smooth: Smooth) -> Curve:
        index, combination = self._indexes.get(smooth.key), None
        if index and index.by:
            combination = Combination(self._fit.valid_for(*index.levels), {smooth.key: 1.0})
        return Curve(self._fit, Axis(smooth, index, self._raw), self._weights, combination)

    @property
    def _raw(self) -> pd.DataFrame:
        """The data behind transformed variables, on the outcome's rows."""
        return self._design.raw

    @property
    def _weights(self) -> Array:
        """Those that the user gave, on the outcome's rows."""
        return self._fit.sample.all_weights

    @cached_property
    def _indexes(self) -> dict[str, Index]:
        return {key: index for index in self._design.outcome.indexes for key in index.levels}

    def _at(self, new: Any, function: Callable[[Points], Any]) -> Any:
        """A function of new rows, or of the fitted ones; lazily if they are in partitions."""
        sample, labels = self._fit.sample, self._design.rows.labels
        fitted = partial(lazily.on_fitted, function, labels, sample.inputs)
        if new is None and is_lazy(labels):
            return lazily.for_user(on_parts(fitted, labels))
        if not is_dask(new):
            return function(self._points(new))
        # Whatever needs the fitted rows is found here, before the work travels without them.
        example = on_parts(fitted, labels).example if is_lazy(labels) else fitted(slice(1))
        _ = sample.effects and sample.effects.probe
        names = self._design.outcome.variables
        return lazily.on_partitions(lambda rows: function(self._points(rows)), new, names, example)

    def _points(self, new: Any) -> Points:
        sample = self._fit.sample
        if new is None:
            return Points(self._design.rows.labels, np.arange(sample.size), sample.inputs)
        points = Points.read(new, self._design.outcome, sample.linear)
        if sample.effects and len(points.complete):
            points.check_linked(sample.effects)
        return points

    def _inside(self, inputs: Inputs) -> Array:
        inside = np.ones(len(inputs.matrix), dtype=bool)
        for key in self._fit.curves.keys() & inputs.indexes.keys():
            inside &= ~inputs.beyond(self._fit.sample.smooths[key])
        return inside


def _overlay(smooths: list[Smooth]) -> bool:
    """Whether a term's curves can share one panel."""
    return len(smooths) <= _MOST_OVERLAID and len(smooths[0].variables) == 1
