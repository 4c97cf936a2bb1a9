"""Instrumental variables: screen, choose instruments and controls if they are many, and refit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semipar.arrays import Array
from semipar.controls.instruments import Choice, choose
from semipar.errors import IdentificationError, SemiparError, listing, shown
from semipar.estimators.fit import Fit, JointCoefficients
from semipar.estimators.iv_diagnostics import IVDiagnostics, endogeneity, overidentification
from semipar.estimators.plm import check_smoother
from semipar.estimators.refit import refit
from semipar.estimators.screening import (
    check_in_memory,
    full_regression,
    functions_of,
    screen,
    screen_wide,
    without_functions,
)
from semipar.inference.instrumented import sieve
from semipar.inference.series_model import SeriesRegression
from semipar.inference.weak_instruments import AndersonRubin, ReducedForm
from semipar.penalty.rules import Penalty
from semipar.sample import Instruments, Sample
from semipar.smoothers.base import Smoother
from semipar.smoothers.series import Series
from semipar.solvers.least_squares import Regression
from semipar.solvers.two_stage import TwoStage, UnderidentifiedError
from semipar.terms.layout import Layout
from semipar.terms.linear import Regressors
from semipar.terms.smooth import SeriesTerm

#: With more instruments to spare than this, the bias of 2SLS matters, and LIML is the default.
_FEW_TO_SPARE = 3
#: From this F on, the usual interval covers with one instrument (Lee, McCrary, Moreira and Porter).
_SAFE_F = 104.7
#: Fewer functions make a line or a parabola, and no curve.
_LEAST_FUNCTIONS = 3
#: A function is clearly moved if the instruments explain so many times what noise would.
_CLEAR = 1.5


@dataclass(frozen=True, eq=False)
class IVFit:
    """An equation with endogenous terms."""

    outcome: Fit
    #: The regression that its coefficients are from.
    regression: SeriesRegression
    #: The sample before any choice of controls or instruments, and that choice.
    given: Sample
    choice: Choice

    @property
    def stages(self) -> TwoStage:
        """The two stages of that regression."""
        assert isinstance(self.regression.regression, TwoStage)
        return self.regression.regression

    @property
    def instruments(self) -> Instruments:
        """Those in use."""
        assert self.outcome.sample.instruments is not None
        return self.outcome.sample.instruments

    @cached_property
    def variables(self) -> dict[str, Array]:
        """Each endogenous column, and the variables of each endogenous curve."""
        return self.outcome.sample.endogenous

    @cached_property
    def anderson_rubin(self) -> AndersonRubin | None:
        """It needs one endogenous column."""
        single = len(self.stages.slopes) == 1 and self.outcome.sample.linear.endogenous.any()
        return AndersonRubin(self._form, float(self.stages.slopes[0])) if single else None

    @property
    def has_set(self) -> bool:
        """Whether there is an Anderson-Rubin set, and the rows or clusters are enough for it."""
        return self.anderson_rubin is not None and self.anderson_rubin.is_known

    @property
    def leads_with_set(self) -> bool:
        """Whether the Anderson-Rubin set is the interval to report.

        Switching intervals at the critical value costs coverage near it. With one instrument the
        set is no longer than it need be, so it leads until the two agree.
        """
        single = len(self.stages.explained) == 1 and self.diagnostics.effective_f < _SAFE_F
        return self.diagnostics.is_weak or single

    @cached_property
    def diagnostics(self) -> IVDiagnostics:
        """The tests of the instruments."""
        covariance, count = self.outcome.sample.covariance, len(self.variables)
        strength = {
            name: self._form.strength(at, [other for other in range(count) if other != at])
            for at, name in enumerate(self.variables)
        }
        tests = overidentification(self.stages, covariance), endogeneity(self.stages, covariance)
        return IVDiagnostics(strength, *tests)

    @cached_property
    def _form(self) -> ReducedForm:
        """The reduced form of the variables, and of the residuals."""
        regression, slopes = self.regression, self.stages.slopes
        variables, start = [], 0
        for term in regression.layout.curves.values():
            if term.smooth.endogenous:  # The combinations of its functions that give a line.
                index = term.smooth.index
                found = Regression([term.basis.columns(index)], index).on_first(1 + term.size)[1][
                    1:
                ]
                variables.append(
                    np.pad(found.T, ((0, 0), (start, len(slopes) + 1 - start - term.size)))
                )
                start += term.size
        variables += [np.eye(len(slopes) + 1)[start:-1], np.append(-slopes, 1.0)]
        sample = regression.sample
        own = self.outcome.estimates(
            [name for name in self.variables if name in self.outcome.names]
        )
        is_blind = bool(np.isnan(own.se).any())
        return ReducedForm.of(self.stages, np.vstack(variables), sample.covariance, is_blind)

    def first_stage(self, name: str) -> Fit:
        """One endogenous variable on the instruments, beside the same controls and bases."""
        sample, layout = self.outcome.sample, self.regression.layout
        controls = sample.linear.subset(np.flatnonzero(~sample.linear.endogenous))
        curves = {key: term for key, term in layout.curves.items() if not term.smooth.endogenous}
        first = replace(
            sample,
            name=name,
            response=self.variables[name],
            linear=self.instruments.columns.beside(controls),
            smooths={key: term.smooth for key, term in curves.items()},
            instruments=None,
            offset=None,
        )
        regression = full_regression(first, curves)
        model = regression.model(regression.equations())
        return Fit.of_series(regression.sample, model, regression.resid, self.outcome.smoother)


def fit_iv(
    sample: Sample, smoother: Smoother, penalty: Penalty, method: str | None = None
) -> IVFit:
    """Fit by two-stage least squares or LIML."""
    assert sample.instruments is not None
    series = _checked(sample, smoother, penalty, method)
    instruments, sample = sample.instruments.columns, screen(replace(sample, instruments=None))
    exogenous = [smooth for smooth in sample.smooths.values() if not smooth.endogenous]
    instruments = _without_endogenous(without_functions(instruments, exogenous), sample)
    sample = replace(sample, linear=_without_endogenous(sample.linear, sample))
    curves = {smooth.key: smooth.expanded(series) for smooth in exogenous}
    given = replace(sample, instruments=Instruments(instruments))

    choice = Choice.needed(sample, curves, instruments, penalty)
    if any(choice):
        check_in_memory(sample)
    if choice.controls:
        first = {key: smooth.expanded(series) for key, smooth in sample.smooths.items()}
        sample = screen_wide(sample, first)
    sample, instruments = choose(sample, curves, instruments, choice)
    curves = _with_endogenous(sample, curves, instruments, series)
    plain = full_regression(sample, curves)
    sample, layout = plain.sample, plain.layout

    spare = instruments.count - sample.linear.endogenous.sum()
    has_curve = any(smooth.endogenous for smooth in sample.smooths.values())
    liml = method == "liml" or (method is None and spare > _FEW_TO_SPARE and not has_curve)
    regression = _identified(replace(sample, instruments=Instruments(instruments, liml)), layout)
    regression = _within_reach(regression, series).grown(series)
    fit = replace(refit(regression, smoother), linear_block=plain.regression.last)
    assert isinstance(fit.coefficients, JointCoefficients) and fit.coefficients.layout
    if layout.curves:
        regression = SeriesRegression(fit.sample, fit.coefficients.layout)
    if choice.controls:  # The chosen controls have not had controls of their own.
        linear = fit.sample.linear
        fit = replace(
            fit, names=tuple(np.array(linear.names, object)[linear.endogenous | linear.focus])
        )
    return IVFit(fit, regression, given, choice)


def _checked(sample: Sample, smoother: Smoother, penalty: Penalty, method: str | None) -> Series:
    if not isinstance(smoother, Series):
        raise SemiparError(
            f"The smoother ({smoother.name}) cannot be combined with iv(): the instruments and the "
            "outcome must be cleared of the curve by one projection. Use a spline or a series."
        )
    check_smoother(sample, smoother)
    if penalty not in (None, "auto", "plugin"):
        raise SemiparError(
            "With iv(), controls and instruments are chosen by forward steps, which have no level "
            'to set. Use penalty="auto", "plugin" to choose in any case, or None.'
        )
    if method == "liml" and any(smooth.endogenous for smooth in sample.smooths.values()):
        raise SemiparError("An endogenous curve is fitted by sieve 2SLS. Leave method out.")
    return smoother


def _without_endogenous(columns: Regressors, sample: Sample) -> Regressors:
    """Leave out what a dot brought in of an endogenous variable's functions, such as its square."""
    for name, values in sample.endogenous.items() if not columns.typed.all() else ():
        found = [
            at for at in functions_of(values, columns.matrix).tolist() if not columns.typed[at]
        ]
        columns = columns.leave_out(
            dict.fromkeys(found, f"is a function of {name}, and so endogenous")
        )
    return columns


def _with_endogenous(
    sample: Sample, curves: Mapping[str, SeriesTerm], instruments: Regressors, series: Series
) -> dict[str, SeriesTerm]:
    """All the curves; the endogenous have no more functions than the instruments can move."""
    own = [smooth for smooth in sample.smooths.values() if smooth.endogenous]
    if not own:
        return dict(curves)
    linear = int(sample.linear.endogenous.sum())
    available = sieve(instruments, linear + sum(smooth.usual_size for smooth in own)).shape[1]
    if (most := (available - linear) // len(own)) < _LEAST_FUNCTIONS and not own[0].df:
        raise IdentificationError(
            f"The instruments {listing(instruments.names)} cannot identify the curve "
            f"{own[0].label}. They take too few values: a binary instrument gives one difference, "
            f"which tells one slope, and a curve needs {_LEAST_FUNCTIONS} or more. Use an "
            f"instrument with many values, or write iv({own[0].variables[0]} ~ ...) for a line."
        )
    sized = {s.key: s.expanded(series, max(min(s.usual_size, most), 1)) for s in own}
    return {key: sized.get(key) or curves[key] for key in sample.smooths}


def _within_reach(regression: SeriesRegression, series: Series) -> SeriesRegression:
    """The fit with only as many endogenous functions as the instruments clearly move.

    Further ones would be fitted to noise, which lengthens every interval.
    """
    stages, curves = regression.regression, dict(regression.layout.curves)
    assert isinstance(stages, TwoStage)
    free = [key for key, t in curves.items() if t.smooth.endogenous and t.smooth.df is None]
    if not free or series.is_fixed:
        return regression
    shares = stages.explained_shares(len(stages.slopes))
    rows = min(regression.sample.effective_rows(curves[key].smooth) for key in free)
    unmoved = np.sum(rows * shares < _CLEAR * len(stages.explained))
    for key in free:
        size = max(curves[key].size - int(unmoved) // len(free), _LEAST_FUNCTIONS)
        curves[key] = curves[key].smooth.expanded(series, min(size, curves[key].size))
    return SeriesRegression(regression.sample, replace(regression.layout, curves=curves))


def _identified(sample: Sample, layout: Layout) -> SeriesRegression:
    """The first fit, without instruments that add nothing; or an error that says what lacks."""
    assert sample.instruments is not None
    columns, regression = sample.instruments.columns, None
    try:
        regression = SeriesRegression(sample, layout)
        assert isinstance(regression.regression, TwoStage)
        redundant, count = regression.regression.redundant, 0
    except UnderidentifiedError as error:
        redundant, count = error.redundant, error.count
    curves = [term for term in layout.curves.values() if term.smooth.endogenous]
    if len(redundant) and not curves:
        columns = _without_redundant(columns, redundant, sample)
        sample = replace(sample, instruments=replace(sample.instruments, columns=columns))
        return _identified(sample, layout)
    if regression:
        return regression
    needed = int(sample.linear.endogenous.sum()) + sum(term.size for term in curves)
    cause = (
        f"Its {needed} endogenous columns need at least as many instruments, and there are {count}"
        if count < needed
        else "The instruments do not move each endogenous column in a way of its own"
    )
    raise IdentificationError(
        f"The model does not identify {listing(sample.endogenous)}. {cause}"
        f"{f' ({listing(columns.names)})' * bool(columns.count)}. Add instruments"
        f"{', or lower df' * bool(curves)}."
    )


def _without_redundant(columns: Regressors, redundant: Array, sample: Sample) -> Regressors:
    others = "the regressors" + ", the fixed effects" * bool(sample.effects)
    reason = f"is constant, or a combination of {others} and earlier instruments"
    for term, own in columns.columns_of.items():
        if term.typed and np.isin(own, redundant).all():
            raise IdentificationError(
                f"The instrument {shown(term.name)} {reason}, so it adds nothing. Remove it, or "
                "what it depends on."
            )
    omitted = {**columns.omitted, **{columns.names[at]: reason for at in redundant}}
    return replace(columns.subset(np.delete(np.arange(columns.count), redundant)), omitted=omitted)
