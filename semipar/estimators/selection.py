"""Zhu's semiparametric selection estimator: the partially linear model on a probit's index."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from semipar.arrays import Array
from semipar.covariance.equations import EstimatingEquations
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, check_choice, listing
from semipar.estimators.fit import Fit
from semipar.estimators.plm import fit_plm, residual_regression, series_for
from semipar.estimators.probit import IndexStep, Probit, plugin_probit, probit_lasso, with_index
from semipar.estimators.screening import screen, screen_wide
from semipar.inference.double_selection import DoubleSelection
from semipar.inference.series_model import Layout, SeriesRegression, controls_then, first_basis
from semipar.penalty.plugin import Plugin
from semipar.penalty.rules import Penalty, ZhuRule
from semipar.sample import SELECTION_INDEX, Sample, SelectedSample
from semipar.smoothers.base import Smoother
from semipar.smoothers.bases import slope
from semipar.smoothers.series import Series


@dataclass(frozen=True, eq=False)
class SelectionFit:
    """An outcome equation with a curve in the index of a selection equation."""

    outcome: Fit
    step: IndexStep
    #: The selection equation's coefficients, the intercept first.
    selection: Estimates
    #: The excluded columns that the index uses.
    excluded: tuple[str, ...]
    #: The columns that a Lasso chose for the index, if one did.
    chosen: tuple[str, ...] | None = None

    #: What can be predicted.
    kinds: ClassVar[tuple[str, ...]] = ("conditional", "probability")

    def predict(
        self, kind: str, selection: Array, matrix: Array, indexes: Mapping[int, Array]
    ) -> Array:
        """A prediction from the two equations' columns."""
        index = self.index(selection)[1]
        if kind == "probability":
            return special.ndtr(index[:, 0])
        return self.outcome.surface(matrix, {**indexes, SELECTION_INDEX: index})

    def gradient(
        self, kind: str, selection: Array, matrix: Array, indexes: Mapping[int, Array]
    ) -> Array:
        """How each prediction moves with the coefficients of ``uncertainty(kind)``."""
        rows, index = self.index(selection)
        if kind == "probability":
            return rows * np.exp(-0.5 * index**2) / np.sqrt(2 * np.pi)
        outcome = self.outcome.joint.layout.rows(matrix, {**indexes, SELECTION_INDEX: index})
        return np.hstack([outcome, rows * self._bias_slope(kind, index)[:, None]])

    def uncertainty(self, kind: str) -> Estimates:
        """The coefficients that a kind of prediction depends on."""
        return self.selection if kind == "probability" else self.outcome.joint.estimates

    def check_kind(self, kind: str, level: bool = True) -> None:
        """Refuse a prediction that the model does not identify; without ``level``, its changes."""
        if kind == "unconditional" and not level:
            return
        if kind in ("unconditional", "not-selected") and kind not in self.kinds:
            raise IdentificationError(
                f'kind="{kind}" needs the level of the outcome, which cannot be told apart from '
                "an unknown selection-bias curve. params and marginal_effects() give the "
                "unconditional effects; for levels, assume normal errors with semipar.heckman."
            )
        check_choice("kind", kind, self.kinds)

    def index(self, selection: Array) -> tuple[Array, Array]:
        """The columns that the probit uses, and its index."""
        rows, offset = self.step.probit.columns_of(selection)
        return rows, (rows @ self.selection.coef + offset)[:, None]

    def _bias_slope(self, kind: str, index: Array) -> Array:
        seen = self.outcome.sample.indexes[SELECTION_INDEX]
        curve = self.outcome.refit.curve(SELECTION_INDEX).function
        return slope(curve, index, seen.min(), seen.max())


def excluded_in(probit: Probit, sample: SelectedSample) -> tuple[str, ...]:
    """The excluded columns among those that a probit uses."""
    return tuple(name for name in probit.names if name in sample.excluded)


def fit_selection(sample: SelectedSample, smoother: Smoother, penalty: Penalty) -> SelectionFit:
    """Fit the probit, and then the partially linear model on its index."""
    selection = screen(sample.selection)
    _check_exclusion(selection, sample)
    fewer = min(selection.response.sum(), selection.size - selection.response.sum())
    crowded = np.count_nonzero(~selection.linear.fixed_effects) > max(fewer / 5, 20)
    if penalty is not None and (crowded or penalty == "zhu"):
        selection = screen_wide(selection, {})
        _check_exclusion(selection, sample)
        excluded = np.array([name in sample.excluded for name in selection.linear.names])
        if penalty == "zhu":
            return _by_zhu(replace(sample, selection=selection), smoother, excluded)
        probit, penalised = plugin_probit(selection, excluded), True
    else:
        probit, penalised = Probit.fit(selection), False
        _check_exclusion(probit.sample, sample)
    return _on_index(sample, probit, penalised, smoother, penalty)


def _on_index(
    sample: SelectedSample, probit: Probit, penalised: bool, smoother: Smoother, penalty: Penalty
) -> SelectionFit:
    step = IndexStep(probit, sample.observed)
    fit = fit_plm(step.with_index(sample.outcome), smoother, penalty, step)
    if penalised or fit.lasso:
        fit = replace(fit, coefficients=_EachCoefficient(fit, step, smoother))
    excluded = excluded_in(probit, sample)
    return SelectionFit(fit, step, probit.estimates, excluded, probit.names if penalised else None)


def _by_zhu(sample: SelectedSample, smoother: Smoother, excluded: Array) -> SelectionFit:
    """The paper's Lasso estimates, beside the inference and predictions of plug-in penalties."""
    selection = sample.selection
    count = selection.linear.count
    coef = probit_lasso(selection, np.sqrt(np.log(max(count, 2)) / selection.size))
    support = np.flatnonzero(coef[1:])
    if selection.linear.fixed_effects[support].all():
        raise IdentificationError(
            "The probit Lasso at Zhu's penalty selects no variable, so there is no index. "
            'Use penalty="auto", or variables that predict selection better.'
        )
    index = coef[0] + selection.linear.matrix[sample.observed] @ coef[1:]
    outcome = with_index(sample.outcome, index)
    lasso = fit_plm(outcome, smoother, ZhuRule(selection.size, count, len(support)))
    plugin = _on_index(sample, plugin_probit(selection, excluded), True, smoother, "plugin")
    chosen = tuple(selection.linear.names[at] for at in support)
    fit = plugin.outcome
    if lasso.lasso is not None:
        found = dict(zip(lasso.sample.linear.names, lasso.lasso.coef, strict=True))
        coef = np.array([found.get(name, 0.0) for name in fit.sample.linear.names])
        fit = replace(fit, lasso=replace(lasso.lasso, coef=coef))
    return replace(plugin, outcome=fit, chosen=chosen)


def _check_exclusion(selection: Sample, sample: SelectedSample) -> None:
    if sample.excluded.isdisjoint(selection.linear.names):
        raise IdentificationError(
            f"Every variable of the selection equation ({listing(selection.linear.names)}) is also "
            "in the outcome equation, so an unknown curve in their index cannot be told apart from "
            "their own effects. The model needs an exclusion restriction: a variable that affects "
            "selection but not the outcome. Add one to select(); under a dot, write y ~ . - z."
        )


@dataclass(frozen=True, eq=False)
class _EachCoefficient:
    """Inference after a Lasso in either equation: the column joins both refits."""

    fit: Fit
    step: IndexStep
    smoother: Smoother

    def estimates(self, columns: Array) -> Estimates:
        source, sample = self.fit.coefficients, self.fit.sample
        if not isinstance(source, DoubleSelection):
            everything = np.ones(sample.linear.count, dtype=bool)
            return Estimates.stack([self._one(column, everything) for column in columns])
        batches = Plugin(source.projected.columns, sample.covariance).nodewise(columns)
        pairs = (pair for batch in batches for pair in zip(*batch, strict=True))
        return Estimates.stack([self._one(column, mask | source.support) for column, mask in pairs])

    def _one(self, column: int, controls: Array) -> Estimates:
        step = self._step_with(self.fit.sample.linear.names[column])
        sample = step.with_index(self.fit.sample)
        bases = dict(self.fit.refit.layout.bases)
        size = bases[SELECTION_INDEX].size
        bases[SELECTION_INDEX] = first_basis(sample.smooths[-1], series_for(self.smoother), size)
        layout = Layout(bases, controls_then(controls, column))
        fit = SeriesRegression.on_independent(sample, layout)
        first_step = step.carried_into(fit)
        if isinstance(self.smoother, Series) or column not in fit.layout.support:
            return fit.last_coefficient(column, first_step)
        regression, absorbed = residual_regression(sample, self.smoother, fit.layout.support)
        equations = EstimatingEquations.of_regression(regression, sample.covariance, absorbed)
        return equations.after(first_step).separate(len(regression.coef) - 1)

    def _step_with(self, name: str) -> IndexStep:
        probit = self.step.probit
        names, support = probit.sample.linear.names, probit.layout.support
        if name not in names or names.index(name) in support:
            return self.step
        try:
            support = np.append(support, names.index(name))
            return replace(self.step, probit=Probit.fit(probit.sample, support))
        except IdentificationError:  # A rare dummy can separate; it then stays out of the index.
            return self.step
