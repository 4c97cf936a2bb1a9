"""Zhu's semiparametric selection estimator: the partially linear model on a probit's index."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from semipar.arrays import Array
from semipar.controls.double_selection import DoubleSelection
from semipar.controls.policy import is_crowded
from semipar.covariance.estimates import Estimates
from semipar.errors import IdentificationError, check_choice, listing
from semipar.estimators.fit import Fit
from semipar.estimators.plm import fit_plm
from semipar.estimators.probit import (
    ChoiceStep,
    IndexStep,
    Probit,
    first_step,
    plugin_probit,
    probit_lasso,
)
from semipar.estimators.screening import screen, screen_wide
from semipar.estimators.wide import SelectedControls
from semipar.families import PROBIT
from semipar.inference.partialling import Partialled, SmootherNuisance
from semipar.penalty.rules import Penalty, ZhuRule
from semipar.sample import Sample, SelectedSample
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series
from semipar.terms.layout import Inputs
from semipar.terms.smooth import SELECTION_BIAS, SelectionBias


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

    def predict(self, kind: str, inputs: Inputs) -> Array:
        """A prediction from the two equations' columns."""
        inputs, offset = (
            self.with_index(inputs)[1],
            self.step.probit.perfect.offset(inputs.selection),
        )
        if kind == "probability":
            return PROBIT.mean(inputs.indexes[SELECTION_BIAS][:, 0]) + 0 * offset
        # There is no outcome given selection in a level that is never selected, and vice versa.
        offset = offset if inputs.sides is None else offset * (2 * inputs.sides - 1)
        exists = {"conditional": offset >= 0, "not-selected": offset <= 0}.get(kind, True)
        return np.where(exists, self._expected(kind, inputs), np.nan)

    def gradient(self, kind: str, inputs: Inputs) -> Array:
        """How each prediction moves with the coefficients of ``uncertainty(kind)``."""
        rows, inputs = self.with_index(inputs)
        if kind == "probability":
            return rows * PROBIT.mean_slope(inputs.indexes[SELECTION_BIAS][:, :1])
        outcome, by_index = self._slopes(kind, inputs)
        return np.hstack([outcome, rows * by_index[:, None]])

    def uncertainty(self, kind: str) -> Estimates:
        """The coefficients that a kind of prediction depends on."""
        return self.selection if kind == "probability" else self.outcome.joint.estimates

    def check_kind(self, kind: str, level: bool = True) -> None:
        """Refuse a prediction that the model does not identify; without ``level``, its changes."""
        if kind == "unconditional" and not level:
            return
        if (
            kind in ("unconditional", "not-selected")
            and kind not in self.kinds
            and not isinstance(self.step, ChoiceStep)
        ):
            raise IdentificationError(
                f'kind="{kind}" needs the level of the outcome, which cannot be told apart from '
                "an unknown selection-bias curve. params and marginal_effects() give the "
                "unconditional effects; for levels, assume normal errors with semipar.heckman."
            )
        check_choice("kind", kind, self.kinds)

    def with_index(self, inputs: Inputs) -> tuple[Array, Inputs]:
        """The columns that the probit uses, and the inputs with its index."""
        rows, offset = self.step.probit.columns_of(inputs.selection)
        index = (rows @ self.selection.coef + np.nan_to_num(offset))[:, None]
        index = index if inputs.sides is None else np.column_stack([index, inputs.sides])
        return rows, inputs.with_index(SELECTION_BIAS, index)

    def _expected(self, kind: str, inputs: Inputs) -> Array:
        return self.outcome.predictor(inputs)

    def _slopes(self, kind: str, inputs: Inputs) -> tuple[Array, Array]:
        """Those of the expected outcome, in its own coefficients and in the index."""
        curve, index = self.outcome.curves[SELECTION_BIAS].series, inputs.indexes[SELECTION_BIAS]
        assert isinstance(curve.term.smooth, SelectionBias)
        by_index = curve.term.smooth.slope(curve.function, index)
        return self.outcome.joint.layout.rows(inputs), by_index


def excluded_in(probit: Probit, sample: SelectedSample) -> tuple[str, ...]:
    """The excluded columns among those that a probit uses."""
    return tuple(name for name in probit.names if name in sample.excluded)


def fit_selection(sample: SelectedSample, smoother: Smoother, penalty: Penalty) -> SelectionFit:
    """Fit the probit, and then the partially linear model on its index."""
    selection = screen(sample.selection)
    _check_exclusion(selection, sample)
    if penalty is not None and (is_crowded(selection) or penalty == "zhu"):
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
    step = first_step(probit, sample)
    fit = fit_plm(step.with_index(sample.outcome), smoother, penalty, step)
    if penalised and not (fit.penalised and fit.penalised.inference.assumes_sparsity):
        fit = replace(fit, coefficients=_each_in_the_probit(fit, smoother, step))
    excluded = excluded_in(probit, sample)
    return SelectionFit(fit, step, probit.estimates, excluded, probit.names if penalised else None)


def _each_in_the_probit(fit: Fit, smoother: Smoother, step: IndexStep) -> SelectedControls:
    """Every control, but an index of its own for each coefficient."""
    sample, everything = fit.sample, fit.valid_for(SELECTION_BIAS).layout
    smoothed = (
        None
        if isinstance(smoother, Series)
        else Partialled.of(sample, SmootherNuisance(sample, smoother))
    )
    return SelectedControls(
        DoubleSelection(sample, everything.curves, everything), smoother, step, smoothed
    )


def _by_zhu(sample: SelectedSample, smoother: Smoother, excluded: Array) -> SelectionFit:
    """The paper's Lasso estimates, beside the inference and predictions of plug-in penalties."""
    selection = sample.selection
    count = selection.linear.count
    coef = probit_lasso(selection, np.sqrt(np.log(max(count, 2)) / selection.size))
    support = np.flatnonzero(coef[1:])
    if selection.linear.kept_categories[support].all():
        raise IdentificationError(
            "The probit Lasso at Zhu's penalty selects no variable, so there is no index. "
            'Use penalty="auto", or variables that predict selection better.'
        )
    index = coef[0] + selection.linear.matrix[sample.observed] @ coef[1:]
    outcome = sample.outcome.with_index(index)
    lasso = fit_plm(outcome, smoother, ZhuRule(selection.size, count, len(support)))
    plugin = _on_index(sample, plugin_probit(selection, excluded), True, smoother, "plugin")
    chosen = tuple(selection.linear.names[at] for at in support)
    fit = plugin.outcome
    if lasso.lasso and fit.penalised:
        found = dict(zip(lasso.sample.linear.names, lasso.lasso.coef, strict=True))
        coef = np.array([found.get(name, 0.0) for name in fit.sample.linear.names])
        fit = replace(fit, penalised=replace(fit.penalised, lasso=replace(lasso.lasso, coef=coef)))
    return replace(plugin, outcome=fit, chosen=chosen)


def _check_exclusion(selection: Sample, sample: SelectedSample) -> None:
    if sample.excluded.isdisjoint(selection.linear.names):
        raise IdentificationError(
            f"Every variable of the selection equation ({listing(selection.linear.names)}) is also "
            "in the outcome equation, so an unknown curve in their index cannot be told apart from "
            "their own effects. The model needs an exclusion restriction: a variable that affects "
            "selection but not the outcome. Add one there; under a dot, write y ~ . - z."
        )
