"""Agreement with lm and mgcv on curves by level and varying coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semipar
from semipar.smoothers import Series

BY_SEX = "lwage ~ educ + tenure + married | s(exper, by=sex)"
VARYING = "lwage ~ tenure + female + married | s(exper) + s(exper, by=educ)"
KINDS = {"classical": "nonrobust", "hc1": "HC1"}


def fit(extension, name, formula, kind="classical"):
    case, data = extension(name)
    data = data.assign(sex=np.where(data["female"], "woman", "man"))
    smoother = "spline" if "gam" in name else Series(knots=case["spec"]["smooth"]["knots"])
    return case, semipar.plm(formula, data, smoother=smoother, cov_type=KINDS[kind])


def agree(found, expected, kind):
    assert_allclose(
        found[["estimate", "se"]].T, [expected["estimate"], expected[f"se_{kind}"]], 1e-8
    )


def coefficients_agree(result, case, kind):
    expected = {"estimate": [*case["coef"].values()], f"se_{kind}": [*case[f"se_{kind}"].values()]}
    agree(result.tidy(terms=list(case["coef"])), expected, kind)
    assert result.df_resid == case["df_resid"]


@pytest.mark.parametrize("kind", KINDS)
def test_curves_by_level(extension, kind):
    case, result = fit(extension, "wage1_curve_by_sex", BY_SEX, kind)
    coefficients_agree(result, case, kind)
    steps, gaps = case["curve_differences"], case["gaps"]
    curves = {level: result.smooth("exper", level=level) for level in steps["levels"]}
    for level, expected in steps["levels"].items():
        agree(curves[level].difference(steps["at"], steps["base"]), expected, kind)
    agree((curves["woman"] - curves["man"]).conf_int(gaps["at"]), gaps["levels"]["woman"], kind)
    if kind == "classical":
        assert_allclose(
            result.test_equal("exper").statistic, case["same_shape_test"]["F_classical"]
        )


@pytest.mark.parametrize("kind", KINDS)
def test_varying_coefficient(extension, kind):
    case, result = fit(extension, "wage1_varying_return", VARYING, kind)
    coefficients_agree(result, case, kind)
    curve, steps = result.smooth("exper", by="educ"), case["curve_differences"]
    agree(curve.conf_int(case["varying_coefficient"]["at"]), case["varying_coefficient"], kind)
    agree(result.smooth("exper").difference(steps["at"], steps["base"]), steps, kind)
    if kind == "classical":
        expected = case["constant_coefficient_test"]["F_classical"]
        assert_allclose(curve.test("constant").statistic, expected)


@pytest.mark.parametrize(
    ("name", "formula"), [("wage1_curve_by_sex_gam", BY_SEX), ("wage1_varying_return_gam", VARYING)]
)
def test_default_curves(extension, name, formula):
    case, result = fit(extension, name, formula)
    names, (coef, se) = list(case["coef"]), (np.array([*case[k].values()]) for k in ("coef", "se"))
    assert (np.abs(result.params[names] - coef) < 0.75 * se).all()
    assert_allclose(result.bse[names], se, rtol=0.15)
    for level, curve in case.get("curves", {}).items():
        steps = curve["differences"]
        found = result.smooth(level=level).difference(steps["at"], steps["base"])["estimate"]
        assert_allclose(found, steps["estimate"], atol=3 * max(curve["se"]))
    if curve := case.get("varying_coefficient"):
        found = result.smooth(by="educ").predict(curve["at"])
        assert_allclose(found, curve["estimate"], atol=3 * max(curve["se"]))
