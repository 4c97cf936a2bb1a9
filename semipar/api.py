"""The entry points: parse, build the design, call one estimator, wrap the result."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from semipar.errors import FormulaError, SemiparError, check_choice, needs_memory
from semipar.estimators.additive import fit_additive
from semipar.estimators.debiased import Debiased
from semipar.estimators.differencing import fit_differenced
from semipar.estimators.family import fit_family
from semipar.estimators.fit import Fit
from semipar.estimators.heckman import fit_heckman
from semipar.estimators.heckprobit import fit_heckprobit
from semipar.estimators.iv import fit_iv
from semipar.estimators.plm import fit_plm
from semipar.estimators.selection import fit_selection
from semipar.families import FAMILIES, GAUSSIAN, Family
from semipar.formula.dependence import HAC, Dependence
from semipar.formula.design import Design, build_design
from semipar.formula.foreign import is_dask
from semipar.formula.parse import ModelFormula, parse
from semipar.passes import is_lazy
from semipar.penalty.rules import Penalty, check_penalty
from semipar.results.differenced import DifferencedResults
from semipar.results.family import FamilyResults
from semipar.results.heckman import HeckmanResults, HeckprobitResults
from semipar.results.iv import IVResults
from semipar.results.lasso import LassoResults
from semipar.results.selection import SemiparametricSelectionResults
from semipar.results.treatment import NormalTreatmentResults, SemiparametricTreatmentResults
from semipar.sample import Sample, SelectedSample
from semipar.smoothers import Difference, Series, Spline, resolve
from semipar.smoothers.base import Smoother

_GROUP_RULES = ("auto", "plugin", "cv")
_RULES = (*_GROUP_RULES, "sqrt")
_NO_HAC = "A selection model has no HAC errors. Use cluster= instead."


def plm(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    smoother: Any = "spline",
    penalty: str | float | None = "auto",
    focus: Sequence[str] | str = (),
    cov_type: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    time: Any = None,
    lags: int | None = None,
    method: str | None = None,
) -> LassoResults:
    """Fit a partially linear model, with or without sample selection.

    Parameters
    ----------
    formula : str
        ``"y ~ x | s(g)"`` is the partially linear model, ``"y ~ x | select(d ~ x + z)"`` the
        semiparametric selection model, and ``"y ~ x | s(a) + s(b)"`` the additive model;
        ``+ fe(firm)`` absorbs fixed effects, and ``+ iv(educ ~ near)`` instruments a term.
        ``treat()`` or ``switch()`` in place of ``select()`` is for a chosen treatment. A
        formula is code: never build one from text that you do not trust.
    data : frame
        pandas, polars, pyarrow or a dict of arrays. It is not changed. A Dask frame is read a
        partition at a time; the manual says which models take one.
    family : {"gaussian", "logit", "probit", "poisson"}
        ``"binomial"`` is the logit. Shares and non-negative amounts are fitted by quasi-likelihood.
    smoother : str, Smoother or scikit-learn regressor
        ``"spline"``, ``"series"``, ``"lasso-series"``, ``"kernel"``, ``"kernel-ridge"``,
        ``"lipschitz"``, ``"monotone"``, ``"convex"``, ``"difference"``, or an object from
        :mod:`semipar.smoothers`.
    penalty : {"auto", "plugin", "cv", "sqrt", "zhu"}, float or None
        ``"auto"`` is none until the columns pass half the rows, and then ``"plugin"``. A curve's
        functions count as columns, and with q > 5 curves q/5 times. ``"zhu"`` needs ``select()``.
    focus : list of str
        Terms that are never penalised and always shown.
    cov_type : {"HC2", "nonrobust", "HC0", "HC1", "HC3", "HAC"}, optional
        By default ``"HC2"``. With ``cluster``, ``"HC1"`` is the covariance of Stata and fixest.
    cluster : str or list of two, optional
        The columns that hold the clusters.
    weights : str, optional
        The column that holds the precision weights.
    time : str, optional
        For ``"HAC"``, the column of numbers, dates or periods. The errors are Newey and West's, or
        Driscoll and Kraay's where rows share a time.
    lags : int, optional
        In steps of time. With it the errors are the textbook's; without, those that cover best.
    method : {"2sls", "liml"}, optional
        For ``iv()``. By default LIML if the instruments exceed the endogenous terms by over three.

    Returns
    -------
    LassoResults
        Also a :class:`SelectionResults` with ``select()``, an :class:`IVResults` with ``iv()``,
        or a :class:`FamilyResults` with a family.

    Examples
    --------
    >>> wages = semipar.datasets.load("wage1")
    >>> print(semipar.plm("lwage ~ educ + female | s(exper)", data=wages))
    """
    parsed, chosen = parse(formula), resolve(smoother)
    dependence = Dependence("HC2" if cov_type is None else cov_type, cluster, time, lags)
    if selects := parsed.selection is not None:
        _check_selection(parsed, dependence, weights)
        if isinstance(chosen, Difference) or not (
            parsed.choice == "select" or isinstance(chosen, Series)
        ):
            raise SemiparError(f"{parsed.choice}() takes no {chosen.name}. Leave the smoother out.")
    if method is not None:
        check_choice("method", method, ("2sls", "liml"))
        if parsed.instruments is None:
            raise SemiparError("method is for instruments. Add iv(x ~ z), or leave method out.")
    rule = check_penalty(
        penalty, (*_RULES, "zhu") if selects and parsed.choice == "select" else _RULES
    )
    build = _builder(
        data, rule, None if isinstance(chosen, Series) else f"The smoother ({chosen.name})"
    )
    design, sample = build(
        parsed,
        data,
        _caller_scope(),
        dependence,
        focus=focus,
        weights=weights,
        absorbs_level=selects,
        absorbs_categories=not selects and isinstance(chosen, Series),
        family=_family(family, parsed),
    )
    if isinstance(sample, SelectedSample):
        both = partial(fit_selection, smoother=chosen, penalty=rule)
        fit = both(sample)
        kind = SemiparametricTreatmentResults if design.sides else SemiparametricSelectionResults
        return kind(design, fit.outcome, both, fit)
    if sample.instruments:
        two_stages = partial(fit_iv, smoother=chosen, penalty=rule, method=method)
        return _settled(IVResults.of(design, sample, two_stages))
    if isinstance(chosen, Difference) and sample.family.is_linear:
        differencing = partial(fit_differenced, smoother=chosen, penalty=rule)
        differenced = differencing(sample)
        return DifferencedResults(design, differenced.outcome, differencing, differenced)
    estimator = partial(fit_plm, smoother=chosen, penalty=rule)
    if len(sample.smooths) > 1 and isinstance(chosen, Series):
        if rule == "sqrt":
            raise SemiparError(
                'Several curves take penalty="plugin", "cv" or a number, not "sqrt".'
            )
        estimator = partial(fit_additive, series=chosen, penalty=rule)
    return _fitted(design, sample, estimator, chosen)


def heckman(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    method: str = "ml",
    cov_type: str | None = None,
    cluster: Any = None,
    weights: Any = None,
) -> HeckmanResults:
    """Fit Heckman's selection model, which assumes normal errors.

    Parameters
    ----------
    formula : str
        Such as ``"lwage ~ educ | select(works ~ educ + kids)"``. Where the indicator is 0, the
        outcome may be anything. With ``treat()`` in place of ``select()`` the indicator is a chosen
        treatment, and with ``switch()`` each of its sides has an outcome equation.
    data : frame
        pandas, polars, pyarrow or a dict of arrays. It is not changed.
    family : {"gaussian", "probit"}
        The second is for a binary outcome, with ``select()`` and maximum likelihood.
    method : {"ml", "twostep"}
        Maximum likelihood starts from several values of rho, and reports the highest maximum.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3"}, optional
        By default the textbook covariance, or ``"HC1"`` with ``cluster`` or ``weights``.
        Maximum likelihood has no ``"HC2"`` or ``"HC3"``.
    cluster : str or list of two, optional
        The columns that hold the clusters.
    weights : str, optional
        The column that holds the sampling weights.

    Returns
    -------
    HeckmanResults
        Also a :class:`TreatmentResults` with ``treat()`` or ``switch()``.
    """
    parsed = parse(formula)
    check_choice("method", method, ("ml", "twostep"))
    usual = "nonrobust" if cluster is None and weights is None else "HC1"
    kind = usual if cov_type is None else cov_type
    if kind == HAC:
        raise SemiparError(_NO_HAC)
    dependence = Dependence(kind, cluster)
    if parsed.selection is None:
        raise FormulaError('heckman needs a selection equation: "y ~ x | select(d ~ x + z)".')
    if parsed.smooths:
        raise parsed.smooths[0].span.error(
            "heckman has no curves. Use semipar.plm with this formula, or bs(x, df=5)."
        )
    if method == "ml" and kind in ("HC2", "HC3"):
        raise SemiparError(f'{kind} is not defined for this likelihood. Use cov_type="HC1".')
    _check_selection(parsed, dependence, weights)
    check_choice("family", family, ("gaussian", "probit"))
    if family == "probit" and (method != "ml" or parsed.choice != "select"):
        raise SemiparError(
            'A binary outcome takes select() and method="ml". For a treatment, leave family out.'
        )
    design, sample = build_design(
        parsed, data, _caller_scope(), dependence, weights=weights, family=FAMILIES[family]
    )
    assert isinstance(sample, SelectedSample)
    estimator: partial[Any] = partial(fit_heckman, method=method)
    results = NormalTreatmentResults if design.sides else HeckmanResults
    if family == "probit":
        estimator, results = partial(fit_heckprobit), HeckprobitResults
    fit = estimator(sample)
    return results(design, fit.outcome, estimator, fit)


def additive(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    method: str | Debiased = "double-selection",
    penalty: str | float | None = "auto",
    focus: Sequence[str] | str = (),
    cov_type: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    time: Any = None,
    lags: int | None = None,
) -> LassoResults:
    """Fit an additive model, with a confidence interval for every curve.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ s(.)"`` or ``"y ~ x | s(a) + s(b, df=6)"``. There may be more curves than
        rows.
    data : frame
        pandas, polars, pyarrow or a dict of arrays. It is not changed. A Dask frame is read a
        partition at a time; the manual says which models take one.
    family : {"gaussian", "logit", "probit", "poisson"}
        ``"binomial"`` is the logit. Shares and non-negative amounts are fitted by quasi-likelihood.
    method : {"double-selection", "debiased"} or Debiased
        ``"debiased"`` is the estimator of Gregory, Mammen and Wahl.
    penalty : {"auto", "plugin", "cv"}, float or None
        The group Lasso's level. ``"auto"`` is none while the rows are plenty.
    focus : list of str
        Terms and curves that are never penalised and always shown.
    cov_type : {"HC2", "nonrobust", "HC0", "HC1", "HC3", "HAC"}, optional
        By default ``"HC2"``.
    cluster : str or list of two, optional
        The columns that hold the clusters.
    weights : str, optional
        The column that holds the precision weights.
    time : str, optional
        For ``"HAC"``, the column of numbers, dates or periods. The errors are Newey and West's, or
        Driscoll and Kraay's where rows share a time.
    lags : int, optional
        In steps of time. With it the errors are the textbook's; without, those that cover best.

    Returns
    -------
    LassoResults
    """
    parsed = parse(formula)
    dependence = Dependence("HC2" if cov_type is None else cov_type, cluster, time, lags)
    rule = check_penalty(penalty, _GROUP_RULES)
    if method in ("2sls", "liml"):
        raise SemiparError(
            f'method="{method}" is an option of semipar.plm, which takes this formula.'
        )
    if not isinstance(method, Debiased):
        check_choice("method", method, ("double-selection", "debiased"))
    debiased = (
        method if isinstance(method, Debiased) else Debiased() if method == "debiased" else None
    )
    if debiased and rule is None:
        raise SemiparError("The debiased estimator needs a penalty. Leave penalty out.")
    if debiased and (parsed.instruments or family != GAUSSIAN.name):
        raise SemiparError("The debiased estimator takes no iv() or family. Leave method out.")
    if debiased and any(smooth.by for smooth in parsed.smooths):
        raise SemiparError("The debiased estimator takes no by=. Leave method out.")
    if debiased and parsed.effects:
        raise parsed.effects[0].span.error(
            "The debiased estimator resmooths rows one by one, which absorbed effects would bias. "
            "Leave method out; or, for few levels, write C()."
        )
    if parsed.selection is not None:
        raise FormulaError("additive has no selection step. Use semipar.plm with this formula.")
    build = _builder(data, rule, "The debiased estimator" if debiased else None)
    design, sample = build(
        parsed,
        data,
        _caller_scope(),
        dependence,
        focus=focus,
        weights=weights,
        absorbs_categories=not debiased,
        family=_family(family, parsed),
    )
    assert isinstance(sample, Sample)
    if not sample.smooths:
        raise FormulaError(
            'additive needs a curve, as in "y ~ s(a) + s(b)"; s(.) gives one to each numeric '
            "column with at least 10 distinct values. For a linear model use semipar.plm."
        )
    if sample.instruments:
        return _settled(
            IVResults.of(design, sample, partial(fit_iv, smoother=Spline(), penalty=rule))
        )
    series = debiased.series if debiased else Spline()
    estimator = partial(fit_additive, series=series, penalty=rule, debiased=debiased)
    return _fitted(design, sample, estimator, series)


def _builder(data: Any, penalty: Penalty, other: str | None) -> Callable[..., tuple[Design, Any]]:
    """What binds a formula to the data; ``other`` names any estimator that is no series."""
    if not is_dask(data):
        return build_design
    if other:
        raise needs_memory(other, "Use the default, or a series.")
    if penalty not in ("auto", None):
        raise needs_memory("A Lasso", "Leave penalty out.")
    from semipar.formula.partitioned.design import build_partitioned

    return build_partitioned


def _fitted(
    design: Design, sample: Sample, estimator: partial[Fit], smoother: Smoother
) -> LassoResults:
    """Run a linear estimator: once, or on a family's working samples."""
    if sample.family.is_linear:
        return _settled(LassoResults(design, estimator(sample), estimator))
    penalty = estimator.keywords["penalty"]
    reweighted = partial(fit_family, linear_fit=estimator, smoother=smoother, penalty=penalty)
    return _settled(FamilyResults.of(design, sample, reweighted))


def _settled(results: LassoResults) -> LassoResults:
    """On partitions, make the summary's passes now: the files may later change or go."""
    if is_lazy(results._fit.resid):
        results.summary()
    return results


def _family(name: str, parsed: ModelFormula) -> Family:
    check_choice("family", name, FAMILIES)
    if parsed.instruments and not FAMILIES[name].is_linear:
        raise SemiparError(
            f"iv() cannot be combined with a {FAMILIES[name].name} model yet. Leave family out: "
            "2SLS on a binary outcome estimates an average effect on its probability."
        )
    if parsed.selection and not FAMILIES[name].is_linear:
        raise SemiparError(
            "A semiparametric selection model has a linear outcome. Leave family out; or, for "
            'a binary one, use semipar.heckman with family="probit".'
        )
    return FAMILIES[name]


def _caller_scope() -> Mapping[str, Any]:
    """The variables of the code that called an entry point."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def _check_selection(parsed: ModelFormula, dependence: Dependence, weights: Any) -> None:
    if parsed.effects:
        raise parsed.effects[0].span.error(
            "A selection model cannot absorb effects. If each level has many rows, write C()."
        )
    if parsed.instruments or parsed.offsets:
        raise FormulaError("A selection model takes no iv() or offset().")
    if dependence.cov_type == HAC:
        raise SemiparError(_NO_HAC)
    if weights is not None and dependence.cov_type == "nonrobust":
        raise SemiparError(
            "A weighted probit has no classical covariance. Leave cov_type out, or use 'HC1'."
        )
