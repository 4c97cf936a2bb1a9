"""Whether to believe a selection model."""

from dataclasses import dataclass, replace

import numpy as np

from semipar.covariance import Robust
from semipar.covariance.estimates import Estimates, Test
from semipar.errors import IdentificationError
from semipar.estimators.heckman import HeckmanFit
from semipar.estimators.probit import ChoiceStep
from semipar.estimators.selection import SelectionFit
from semipar.families.probit import mills
from semipar.inference.series_model import SeriesRegression
from semipar.solvers.least_squares import Regression
from semipar.terms.layout import Layout
from semipar.terms.smooth import SELECTION_BIAS, SeriesTerm


@dataclass(frozen=True)
class Diagnostics:
    """The diagnostics of a selection model. A test that does not apply is ``None``.

    Attributes
    ----------
    rows, rows_selected : int
        The rows of the selection equation, and those of them that are selected.
    pseudo_r2 : float
        McFadden's R-squared of the probit.
    excluded : tuple of str
        The terms of the index that the outcome equation does not have.
    exclusion_test : Test
        That their coefficients are all zero. After a Lasso chose them, it rejects too often.
    mills_r2 : float
        The R-squared of the inverse Mills ratio on the outcome's regressors.
    no_selection_test : Test
        That the selection-bias curve is constant.
    normality_test : Test
        That it is a multiple of the Mills ratio, as normal errors imply.
    rho_wald_test, rho_lr_test : Test
        That rho is zero, after maximum likelihood. The likelihood ratio needs the textbook
        covariance.
    overlap : float
        The share of the other rows whose index lies within the range of the selected rows'.
    """

    rows: int
    rows_selected: int
    pseudo_r2: float
    excluded: tuple[str, ...]
    exclusion_test: Test | None
    mills_r2: float
    no_selection_test: Test
    normality_test: Test | None
    rho_wald_test: Test | None
    rho_lr_test: Test | None
    overlap: float


def diagnose(fit: SelectionFit) -> Diagnostics:
    """Compute the diagnostics."""
    probit, outcome = fit.step.probit, fit.outcome.valid_for(SELECTION_BIAS)
    chosen = probit.sample.response == 1
    inside, outside = probit.index[chosen], probit.index[~chosen]
    excluded = probit.layout.intercept + np.flatnonzero(np.isin(probit.names, fit.excluded))
    sample = outcome.sample
    ratio = fit.step.signs * mills(fit.step.signs * probit.index[fit.step.observed])
    others = replace(
        outcome.layout,
        curves={k: t for k, t in outcome.layout.curves.items() if k != SELECTION_BIAS},
    )
    explained = Regression(others.columns(sample.inputs), ratio, sample.weights, others.intercept)
    wald = likelihood_ratio = None
    if isinstance(fit, HeckmanFit) and fit.maxima:
        # On the scale of atanh rho, where the estimate is nearer to normal.
        rho = fit.maxima[0].estimates.block("rho")
        root = rho.known_root / (1 - rho.coef[:, None] ** 2)
        wald = Estimates(np.arctanh(rho.coef), root, probit.sample.covariance.df(np.inf)).wald()
        if probit.sample.covariance.kind == "nonrobust":
            likelihood_ratio = Test.of_wald(
                max(2 * (fit.maxima[0].loglik - fit.independent_loglik), 0), len(fit.errors)
            )
    return Diagnostics(
        rows=len(chosen),
        rows_selected=int(chosen.sum()),
        pseudo_r2=float(1 - probit.loglik / probit.null_loglik),
        excluded=fit.excluded,
        exclusion_test=probit.estimates.take(excluded).test() if excluded.size else None,
        mills_r2=1 - explained.residual_squares / explained.total_squares,
        no_selection_test=wald or _no_selection(fit),
        normality_test=_normality(fit, others) if sample.family.is_linear else None,
        rho_wald_test=wald,
        rho_lr_test=likelihood_ratio,
        overlap=float(np.mean((outside >= inside.min()) & (outside <= inside.max()))),
    )


def _no_selection(fit: SelectionFit) -> Test:
    if isinstance(fit, HeckmanFit) or isinstance(fit.step, ChoiceStep):
        return fit.outcome.curve(SELECTION_BIAS).series.estimates.test()
    return fit.outcome.curve(SELECTION_BIAS).series.test("constant")


def _normality(fit: SelectionFit, others: Layout) -> Test | None:
    """Test a parabola in the probability of selection, added to the Mills ratio."""
    step = fit.step
    sample = step.with_index(fit.outcome.sample)
    bias = SeriesTerm(sample.smooths[SELECTION_BIAS], step.normal_basis(2))
    layout = replace(others, curves={**others.curves, SELECTION_BIAS: bias})
    try:
        regression = SeriesRegression(sample, layout)
    except IdentificationError:
        return None
    # Selection makes the errors heteroskedastic, so the test is always robust.
    equations = regression.equations(step.carried_into(regression))
    covariance = Robust("HC2") if sample.covariance.kind == "nonrobust" else equations.covariance
    model = regression.model(replace(equations, covariance=covariance))
    return model.curve(SELECTION_BIAS).estimates.take(slice(len(step.regime_rows), None)).test()
