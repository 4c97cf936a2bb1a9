"""Agreement with glm, gam, marginaleffects and fixest on real data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semipar
from semipar.smoothers import Series

KINDS = {"classical": "nonrobust", "hc0": "HC0", "hc1": "HC1"}
CASES = ["swisslabor_logit", "swisslabor_probit", "nmes1988_poisson"]


def formula(spec):
    return f"{spec['y']} ~ {' + '.join(spec['x'])} | s({spec['smooth']['variable']})"


def agree(result, case, errors):
    steps = case["curve_differences"]
    found = result.smooth().difference(steps["at"], steps["base"])
    assert result.nobs == case["nobs"]
    assert_allclose(result.params, list(case["coef"].values()), rtol=1e-5)
    assert_allclose(result.bse, list(errors["se"].values()), rtol=1e-5)
    assert_allclose(found[["estimate", "se"]].T, [steps["estimate"], errors["curve_se"]], rtol=1e-5)
    for ours, theirs in {"llf": "loglik", "aic": "aic", "deviance": "deviance"}.items():
        assert_allclose(getattr(result, ours), case[theirs], rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_fixed_splines(extension, name, kind):
    case, data = extension(name)
    options = {"smoother": Series(knots=case["spec"]["smooth"]["knots"]), "cov_type": KINDS[kind]}
    result = semipar.plm(formula(case["spec"]), data, family=name.split("_")[1], **options)
    agree(result, case, case["errors"][kind])
    assert_allclose(result.fittedvalues[: len(first := case["fitted_first_rows"])], first, 1e-6)
    effects = case["average_marginal_effects"]
    found = result.marginal_effects().loc[list(effects["estimate"])]
    assert_allclose(found["estimate"], list(effects["estimate"].values()), rtol=1e-3)
    if kind != "hc1":
        assert_allclose(found["se"], list(effects[f"se_{kind}"].values()), rtol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_default_curves(extension, name):
    (case, data), spec = extension(f"{name}_gam"), extension(name)[0]["spec"]
    result = semipar.plm(formula(spec), data, family=name.split("_")[1], cov_type="nonrobust")
    coef, se = (np.array(list(case[key].values())) for key in ("coef", "se"))
    assert (np.abs(result.params - coef) < 0.75 * se).all()
    assert_allclose(result.bse, se, rtol=0.15)
    (curve,) = case["curves"].values()
    assert_allclose(
        result.smooth().predict(curve["at"]), curve["estimate"], atol=3 * max(curve["se"])
    )


@pytest.mark.parametrize("kind", ["hc0", "hc1", "cluster", "cluster_uncorrected"])
def test_poisson_with_effects(extension, kind):
    case, data = extension("countymurders_fepois")
    result = semipar.plm(
        formula(case["spec"]) + " + fe(countyid) + fe(year) + offset(log(popul))",
        data.assign(linc=np.log(data["rpcpersinc"])),
        family="poisson",
        smoother=Series(knots=case["spec"]["smooth"]["knots"]),
        cov_type="HC1" if kind in ("hc1", "cluster") else "HC0",
        cluster="countyid" if "cluster" in kind else None,
    )
    agree(result, case, case["errors"][kind])
    assert {name: len(found) for name, found in result.fixed_effects.items()} == case["levels"]
