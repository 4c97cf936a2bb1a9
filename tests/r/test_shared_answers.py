"""Agreement with R's packages, within the tolerance that each case states."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import semipar
from semipar.estimators.probit import probit_lasso
from semipar.formula.design import build_design
from semipar.formula.parse import parse
from semipar.smoothers import Series


def fit(case, data, entry=semipar.plm):
    options = dict(case.get("options", {}))
    if "Series" in options.get("smoother", ""):
        options["smoother"] = Series(knots=[5, 13.5, 26])
    return entry(case["formula"], data, **options)


def agree(params, bse, case, in_se, se_share):
    coef, se = pd.Series(case["coef"]), pd.Series(case["se"])
    assert (abs(params[coef.index] - coef) <= in_se * se).all()
    assert_allclose(bse[se.index], se, rtol=se_share)


@pytest.mark.parametrize(
    "name", ["classical", "hc1", "hc3", "cluster", "weighted_classical", "weighted_hc1"]
)
def test_fixed_spline(reference, name):
    case, data = reference(f"wage1_spline_{name}")
    result = fit(case, data)
    assert (result.nobs, result.df_resid) == (case["nobs"], case["df_resid"])
    assert_allclose(result.params, list(case["coef"].values()), rtol=1e-8)
    assert_allclose(result.bse, list(case["se"].values()), rtol=1e-8)
    assert_allclose(result.scale**0.5, case["residual_sd"], rtol=1e-8)
    assert_allclose(result.fittedvalues[:5], case["fitted_first_rows"], rtol=1e-8)
    curve, steps = result.smooth(), case["curve_differences"]
    assert_allclose(
        curve.predict(steps["at"]) - curve.predict(steps["base"]).item(),
        steps["estimate"],
        rtol=1e-8,
    )
    for expected in case.get("curves", {}).values():
        found = curve.conf_int(expected["at"])
        assert_allclose(
            found[["estimate", "se"]].T, [expected["estimate"], expected["se"]], rtol=1e-8
        )
        assert curve.edf == expected["edf"]


@pytest.mark.parametrize(
    "name",
    [
        "wage1_gam",
        "hprice3_gam",
        "engel95_food_gam",
        "engel95_leisure_gam",
        "nerlove_gam",
        "hprice3_additive",
        "wage1_kernel",
    ],
)
def test_other_smoothers(reference, name):
    case, data = reference(name)
    result = fit(case, data)
    agree(result.params, result.bse, case, 0.75, 0.15)
    for curve, expected in case.get("curves", {}).items():
        found = result.smooth(curve).conf_int(expected["at"])
        gaps = found["estimate"].to_numpy() - expected["estimate"]
        assert (abs(gaps) < 3 * max(expected["se"])).all()
        # That tolerance can be as large as the curve. The gap to a smoother estimate varies less
        # than our own estimate does, so point by point it must be within our errors too.
        assert (abs(gaps) < 3 * found["se"]).all()
        assert found["se"].median() < np.ptp(expected["estimate"]) / 3


@pytest.mark.parametrize("name", ["growth_partialling_out", "growth_double_selection"])
def test_inference_after_lasso(reference, name):
    case, data = reference(name)
    result = fit(case, data)
    # hdm's Lassos keep fewer controls than we do, so only the intervals can be compared.
    found = result.tidy(terms="gdpsh465").iloc[0]
    assert found["lower"] < case["coef"]["gdpsh465"] < found["upper"]
    assert found["se"] < 2 * case["se"]["gdpsh465"]


def test_lasso(reference):
    case, data = reference("growth_lasso")
    result = semipar.plm(case["formula"], data, penalty=case["lambda"])
    coef, columns = result.lasso_params, data.iloc[:, 2:]
    spread = columns.std(ddof=0)
    assert result.selected == case["selected"]
    assert (abs(coef - pd.Series(case["coef"]))[columns.columns] * spread).max() < 1e-7
    resid = data["Outcome"] - coef["Intercept"] - columns @ coef[columns.columns]
    objective = (resid**2).mean() / 2 + case["lambda"] * (abs(coef) * spread).sum()
    assert_allclose(objective, case["objective_value"], rtol=1e-9)


def test_probit_lasso(reference):
    case, data = reference("growth_probit_lasso")
    sample = build_design(parse(case["formula"]), data, {})[1]
    coef, columns = probit_lasso(sample, case["lambda"]), sample.linear.matrix
    spread = columns.std(axis=0)
    assert [sample.linear.names[j] for j in np.flatnonzero(coef[1:])] == case["selected"]
    assert (abs(coef - list(case["coef"].values()))[1:] * spread).max() < 1e-5
    loglik = special.log_ndtr((2 * sample.response - 1) * (coef[0] + columns @ coef[1:])).mean()
    assert_allclose(
        case["lambda"] * spread @ abs(coef[1:]) - loglik, case["objective_value"], rtol=1e-9
    )


def test_probit(reference):
    case, data = reference("mroz_wooldridge_probit")
    probit = fit(case, data, semipar.heckman).selection
    assert abs(probit.llf - case["loglik"]) < 1e-6
    assert_allclose(probit.params, list(case["coef"].values()), rtol=1e-5)
    assert_allclose(probit.bse, list(case["se"].values()), rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "wooldridge_twostep",
        "greene_twostep",
        "wooldridge_ml",
        "wooldridge_ml_robust",
        "greene_ml_highest",
    ],
)
def test_heckman(reference, name):
    case, data = reference(f"mroz_{name}")
    result, near = fit(case, data, semipar.heckman), 1e-4 if "twostep" in name else 1e-3
    assert list(result.params.index) == list(case["coef"])
    assert (result.nobs, result.nobs_selected) == (case["nobs"], case["nobs_selected"])
    agree(result.params, result.bse, case, near, near)
    agree(result.selection.params, result.selection.bse, case["selection"], near, near)
    if "twostep" in name:
        assert_allclose([result.rho, result.sigma], [case["rho"], case["sigma"]], rtol=1e-4)
    else:
        check_maximum(result.maxima[0], case)
    kinds = {"unconditional": "unconditional", "conditional": "conditional_selected"}
    kinds |= {"not-selected": "conditional_not_selected", "probability": "selection_probability"}
    for kind, key in kinds.items() if "predictions" in case else ():
        assert_allclose(result.predict(data[:5], kind), case["predictions"][key], rtol=1e-5)


def check_maximum(maximum, case):
    assert abs(maximum.llf - case["loglik"]) < 1e-5
    agree(maximum.params, maximum.bse, case, 1e-3, 1e-3)
    agree(maximum.selection_params, maximum.selection_bse, case["selection"], 1e-3, 1e-3)
    for name in ("rho", "sigma"):
        assert abs(getattr(maximum, name) - case[name]) < 1e-3 * case[f"{name}_se"]
        assert_allclose(getattr(maximum, f"{name}_se"), case[f"{name}_se"], rtol=1e-3)


def test_textbook_maximum_is_listed(reference):
    case, data = reference("mroz_greene_ml_local")
    result = fit(case, data, semipar.heckman)
    check_maximum(result.maxima[1], case)
    assert "-1581.258" in str(result)


def test_presmoothing(reference):
    case, data = reference("additive_presmoothing")
    method = semipar.Debiased(
        df=8,
        nuisance_df=8,
        resmooth=None,
        nodewise_penalty=case["nodewise_lambda"],
        variance="slides",
    )
    result = semipar.additive(
        case["formula"], data, method=method, penalty=case["lambda"], cov_type="nonrobust"
    )
    found = result.smooth("x1").conf_int(data["x1"])
    assert result.selected == [f"s({name})" for name in case["selected"]]
    assert_allclose(found["estimate"], case["component"], atol=1e-5, rtol=0)
    noise = found["se"].to_numpy() / case["unit_se"]
    assert_allclose(noise, noise.mean(), rtol=1e-4)
