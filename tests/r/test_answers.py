"""R's answers on the bundled data sets, which answers.R makes."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semipar
from semipar.smoothers import Series

ANSWERS = json.loads((Path(__file__).parent / "answers.json").read_text())
HECKMAN = "lwage ~ educ + exper | select(inlf ~ educ + exper + nwifeinc + age + kidslt6)"
SMALL_SAMPLE = {
    "rows": ("wage1", "lwage ~ educ + nonwhite + construc + tenure + female", None),
    "many_clusters": ("wage1", "lwage ~ educ + exper + nonwhite + construc + west", "exper"),
    "few_clusters": ("hprice3", "lprice ~ y81 + rooms + baths + larea", "nbh"),
    "nested_effects": ("wage1", "lwage ~ educ + nonwhite + west + tenure + C(exper)", "exper"),
}


@pytest.mark.parametrize("case", SMALL_SAMPLE)
def test_clubsandwich(case):
    (name, formula, cluster), expected = SMALL_SAMPLE[case], ANSWERS[case]
    result, terms = (
        semipar.plm(formula, semipar.datasets.load(name), cluster=cluster),
        expected["terms"],
    )
    found = result.tidy(terms=terms)[["estimate", "se", "pvalue"]].T
    assert_allclose(found, [expected["coef"], expected["se"], expected["p"]], rtol=1e-7)
    assert_allclose(result.t_test(terms).df_denom, expected["df"], rtol=1e-8)
    tests = [result.wald_test(terms[:count]) for count in range(2, len(terms) + 1)]
    found = np.transpose([(test.fvalue, test.df_denom, test.pvalue) for test in tests])
    assert_allclose(found, [expected[key] for key in ("F", "df_denom", "joint_p")], rtol=1e-7)


@pytest.mark.parametrize("cov_type", ANSWERS["spline"]["se"])
def test_weighted_spline(wages, cov_type):
    options = {"smoother": Series(knots=[5, 13.5, 26]), "weights": 1 + wages["numdep"]}
    result = semipar.plm("lwage ~ educ + female | s(exper)", wages, cov_type=cov_type, **options)
    assert_allclose(result.params, ANSWERS["spline"]["coef"], rtol=1e-9)
    assert_allclose(result.bse, ANSWERS["spline"]["se"][cov_type], rtol=1e-9)


def test_glmnet(wages):
    result = semipar.plm("lwage ~ . - wage", wages, penalty=0.02)
    assert_allclose(result.lasso_params, ANSWERS["lasso"], atol=1e-7)


def test_mgcv(wages):
    result, expected = semipar.plm("lwage ~ educ + female | s(exper)", wages), ANSWERS["gam"]
    assert (abs(result.params - expected["coef"]) < 0.5 * np.array(expected["se"])).all()
    found = result.smooth().conf_int(expected["at"])
    assert ((found["lower"] < expected["curve"]) & (expected["curve"] < found["upper"])).all()
    assert (found["se"] < 2 * np.array(expected["curve_se"])).all()


def test_two_step(mroz):
    result = semipar.heckman(HECKMAN, mroz, method="twostep")
    assert_allclose(result.params, ANSWERS["two_step"]["coef"], rtol=1e-6)
    assert_allclose(result.selection.params, ANSWERS["two_step"]["probit"], rtol=1e-6)


@pytest.mark.parametrize(
    ("errors", "options"),
    [("nonrobust", {}), ("HC1", {"cov_type": "HC1"}), ("clustered", {"cluster": "age"})],
)
def test_likelihood_with_statas_factors(mroz, errors, options):
    best, expected = semipar.heckman(HECKMAN, mroz, **options).maxima[0], ANSWERS["ml"]
    assert_allclose(best.llf, expected["loglik"], rtol=1e-10)
    coef = np.r_[best.params, best.selection_params, best.sigma, best.rho]
    assert_allclose(coef, expected["coef"], rtol=1e-6)
    se = np.r_[best.bse, best.selection_bse, best.sigma_se, best.rho_se]
    assert_allclose(se, expected["se"][errors], rtol=1e-5)
