"""The debiased presmoothing estimator of Gregory, Mammen and Wahl, and its resmoothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from semipar.arrays import Array, row_norms
from semipar.covariance.equations import Scores
from semipar.covariance.estimates import Estimates
from semipar.errors import (
    IdentificationError,
    SemiparError,
    check_choice,
    check_count,
    check_positive,
)
from semipar.estimators.fit import Fit
from semipar.estimators.refit import refit
from semipar.estimators.wide import SelectedControls
from semipar.inference.curves import SeriesCurve
from semipar.inference.fitted_curve import FittedCurve, estimate_of
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.groups import GroupFit, noise_levels, relative_levels
from semipar.penalty.rules import orthonormal_on
from semipar.smoothers.base import Smoother
from semipar.smoothers.linear import LinearSmoother
from semipar.smoothers.series import Series, Spline, series_for
from semipar.solvers.blocks import Blocks
from semipar.solvers.lasso import NODEWISE_TOLERANCE, Lasso
from semipar.solvers.least_squares import Regression
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm, Smooth

#: The share of the noise level at which the nodewise Lassos give intervals that cover.
_NODEWISE_SHARE = 0.2
_NODEWISE_GRID = (1.4, 1.0, 0.7, 0.5, 0.35, 0.2)
_NODEWISE_FOLDS = 5


@dataclass(frozen=True)
class Debiased:
    """Options of the debiased estimator: ``semipar.additive(..., method=Debiased(...))``.

    Parameters
    ----------
    basis : {"bspline", "legendre"}
        Cubic B-splines, or piecewise Legendre polynomials as in the authors' simulations.
    degree : int
        The degree of the pieces.
    df : int, optional
        The size of the presmoother's basis; by default twice that of the curve's own spline.
    nuisance_df : int, optional
        The size of each curve in the group Lassos; by default 2 n^(1/5).
    resmooth : Series, Kernel, KernelRidge or None
        What smooths the presmoother's fit: a coarser series, ``Kernel(degree=0)`` for
        Nadaraya-Watson, ``Kernel()`` for local linear, or ``None`` for the presmoother alone.
    nodewise_penalty : {"plugin", "cv"} or float
        The authors' eta. A number applies to the centred basis functions as they are. Their lambda
        is the ``penalty`` of :func:`semipar.additive`.
    variance : {"corrected", "slides"}
        ``"slides"`` is the authors', which treats the other curves' estimates as fixed, and
        covers too little.
    """

    basis: str = "bspline"
    degree: int = 3
    df: int | None = None
    nuisance_df: int | None = None
    resmooth: Smoother | None = field(default_factory=Spline)
    nodewise_penalty: str | float = "plugin"
    variance: str = "corrected"

    def __post_init__(self) -> None:
        check_choice("basis", self.basis, ("bspline", "legendre"))
        check_choice("variance", self.variance, ("corrected", "slides"))
        Series(self.basis, self.degree, self.df)
        if self.nuisance_df is not None:
            check_count("nuisance_df", self.nuisance_df, 1, 120)
        if isinstance(self.nodewise_penalty, str):
            check_choice("nodewise_penalty", self.nodewise_penalty, ("plugin", "cv"))
        else:
            check_positive("nodewise_penalty", self.nodewise_penalty)
        if not isinstance(self.resmooth, Series | LinearSmoother | None):
            raise SemiparError(
                "resmooth must be Spline(), Series(), Kernel(), KernelRidge() or None."
            )

    @property
    def series(self) -> Series:
        """The kind of basis, with its size left open."""
        return Series(self.basis, self.degree)


@dataclass(frozen=True, eq=False)
class _DebiasedCurve(FittedCurve):
    debiased: SeriesCurve

    @property
    def errors(self) -> SeriesCurve:
        return self.debiased


@dataclass(frozen=True, eq=False)
class DebiasedCurves:
    """Curves from the group Lasso's partial residuals, with nodewise ones as instruments."""

    options: Debiased
    selected: SelectedControls
    #: The unpenalised terms, to which the blocks are orthogonal.
    fixed: Layout
    blocks: Blocks
    lasso: GroupFit

    assumes_sparsity = True

    @property
    def description(self) -> str:
        """How the estimates are made, in the summary's words."""
        return f"debiased curves; else {self.selected.description}"

    def controls(self, name: str) -> list[str]:
        """The controls of a coefficient, or of a curve's tests."""
        return self.selected.controls(name)

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The coefficients with these names."""
        return self.selected.estimates(names)

    def refit(self, names: Sequence[str]) -> Fit:
        """The fit on one curve's controls, which tests it, with the debiased curve in its place."""
        (key,), companion = names, self.selected.regression(names)
        fit, curve = refit(companion, self.options.series), self._curve(key, companion)
        estimate = estimate_of(curve, fit.sample.weights)
        return replace(fit, curves={key: _DebiasedCurve(estimate, fit.curves[key].series, curve)})

    def _curve(self, key: str, companion: SeriesRegression) -> SeriesCurve:
        """Presmooth one curve, and resmooth it."""
        sample, covariance = (
            self.selected.selection.sample,
            self.selected.selection.sample.covariance,
        )
        smooth, group = sample.smooths[key], list(sample.smooths).index(key)
        size = self.options.df or min(2 * companion.layout.curves[key].size, sample.size // 3 + 1)
        series = Series(self.options.basis, self.options.degree, self.options.df)
        basis = replace(smooth, df=None).expanded(series, size).basis
        values = basis(smooth.index)
        controls = SeriesRegression(sample, self.fixed).regression
        own = controls.residualise(values.T * sample.root_weights)
        penalties = self._nodewise_penalties(own, group)
        nodewise = self.blocks.solver().solve(own[:, None], penalties, tolerance=NODEWISE_TOLERANCE)
        instruments = own - nodewise[:, 0] @ self.blocks.columns
        lengths = row_norms(own)
        system = instruments @ own.T / np.outer(lengths, lengths).clip(1e-300)
        if np.linalg.cond(system) > 1e10:
            raise IdentificationError(
                f"The presmoother of {smooth.label} is singular: its {basis.size} basis functions "
                "are too many. Lower df, or raise nodewise_penalty."
            )
        weights = np.linalg.solve(system, instruments / lengths[:, None]) / lengths[:, None]
        others = ~self.blocks.mask(group)
        coef = weights @ (controls.resid - (self.lasso.coef * others) @ self.blocks.columns)
        if self.options.variance == "corrected":
            weights = weights - self._through_lasso(weights, others)
        regression = companion.regression
        noise = covariance.errors(Scores.of_regression(regression, covariance))
        estimates = Estimates(
            coef, covariance.root(weights, noise), covariance.df(regression.df_resid)
        )
        eta = np.where(np.isfinite(penalties), penalties, 0).max(axis=1).mean()
        tuning = f"presmoothed on {basis.size} df at eta = {eta:.3g}"
        presmoothed = SeriesCurve(
            SeriesTerm(smooth, basis, values.mean(axis=0)), estimates, tuning=tuning
        )
        return self._resmoothed(smooth, presmoothed, values, companion.resid)

    def _nodewise_penalties(self, own: Array, group: int) -> Array:
        """For the group Lasso of each basis function on the other blocks."""
        rule = self.options.nodewise_penalty
        if isinstance(rule, str):
            spread = row_norms(own) / np.sqrt(own.shape[1])
            penalties = np.outer(spread.clip(1e-300), noise_levels(self.blocks))
        else:
            penalties = np.tile(rule * relative_levels(self.blocks), (len(own), 1))
        penalties[:, group] = np.inf
        if isinstance(rule, str):
            penalties *= _NODEWISE_SHARE if rule == "plugin" else self._best_share(own, penalties)
        return penalties

    def _best_share(self, own: Array, penalties: Array) -> float:
        """The one multiple of the noise level that predicts held-out rows best."""
        sample = self.selected.selection.sample
        folds = sample.folds(_NODEWISE_FOLDS)
        errors = np.zeros(len(_NODEWISE_GRID))
        for fold in np.unique(folds):
            held, coef = folds == fold, None
            columns = orthonormal_on(self.blocks.solver(), ~held, np.mean(~held))
            solver = Lasso(columns[:, ~held], self.blocks.sizes)
            for at, share in enumerate(_NODEWISE_GRID):
                coef = solver.solve(own[:, None, ~held], share * penalties, coef, 1e-4)
                errors[at] += np.sum((own[:, held] - coef[:, 0] @ columns[:, held]) ** 2)
        return _NODEWISE_GRID[int(errors.argmin())]

    def _through_lasso(self, weights: Array, others: Array) -> Array:
        """How the other curves' estimates move the presmoother when the outcome moves."""
        sizes, lasso = self.blocks.sizes, self.lasso
        active = np.repeat(lasso.active, sizes)
        columns, coef = self.blocks.columns[active], lasso.coef[active]
        curvature = columns @ columns.T / columns.shape[1] + 1e-10 * np.eye(len(columns))
        start = 0
        for size, penalty in zip(sizes[lasso.active], lasso.penalties[lasso.active], strict=True):
            block = slice(start, start := start + size)
            length = row_norms(coef[block])
            across = np.eye(size) - np.outer(coef[block], coef[block]) / length**2
            curvature[block, block] += penalty / length * across
        reach = weights @ columns.T * others[active]
        return np.linalg.solve(curvature, reach.T).T @ columns / columns.shape[1]

    def _resmoothed(
        self, smooth: Smooth, curve: SeriesCurve, values: Array, resid: Array
    ) -> SeriesCurve:
        smoother, index = self.options.resmooth, curve.index
        weights = self.selected.selection.sample.weights
        if smooth.df is not None:
            smoother = replace(series_for(smoother), df=smooth.df)
        if smoother is None:
            return curve
        # The presmoother's fit has no noise left to tune on, so the residuals are put back.
        noisy = curve.function(index) + resid
        if isinstance(smoother, Series):
            basis = smoother.grown_basis(smoother.first_basis(index), index, noisy, weights)
            operator = Regression([basis(index)], noisy, weights).coefficients_of(values)[1:]
            edf, tuning = float(basis.size), f"{basis.size} df"
        else:
            assert isinstance(smoother, LinearSmoother)
            fit = smoother.fit_curve(index, noisy, weights)
            basis, operator = fit.binned.grid, fit.operator @ (fit.binned.gather @ values)
            edf, tuning = float(fit.edf[0] - 1), fit.tuning[0]
        term = SeriesTerm(smooth, basis, basis(index).mean(axis=0))
        return SeriesCurve(
            term, curve.estimates.combine(operator), edf, f"{curve.tuning}, then {tuning}"
        )
