"""Agreement with fixest, clubSandwich and sandwich on real panels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import semipar
from semipar.smoothers import Series


def fit(case, data, **options):
    spec = case["spec"]
    data = data.query("union == 1") if "singletons" in case["id"] else data
    data = data.eval("frate = 1e4 * fatal / pop") if "fatal" in data else data
    terms = [*spec["x"], f"s({spec['smooth']['variable']})"]
    terms += [f"fe({name})" for name in spec.get("absorb", ())]
    formula = f"{spec['y']} ~ {' + '.join(terms)}"
    return semipar.plm(formula, data, smoother=Series(knots=spec["smooth"]["knots"]), **options)


def differences(result, case):
    steps, curve = case["curve_differences"], result.smooth()._fitted.series
    rows = curve.values(np.array([steps["base"], *steps["at"]], dtype=float)[:, None])
    return curve.estimates.combine(rows[1:] - rows[0])


def agree(result, case, errors, rtol=1e-6):
    assert result.nobs == case["nobs"]
    assert_allclose(result.params, list(case["coef"].values()), rtol=1e-8)
    assert_allclose(differences(result, case).coef, case["curve_differences"]["estimate"], 1e-7)
    assert_allclose(result.bse, list(errors["se"].values()), rtol=rtol)
    assert_allclose(differences(result, case).se, errors["curve_se"], rtol=rtol)
    if "df_t" in errors:
        assert_allclose(differences(result, case).df, errors["df_t"])


@pytest.mark.parametrize(
    "name", ["wagepan_oneway", "wagepan_twoway", "wagepan_singletons", "fatalities_cr2"]
)
def test_effects(extension, name):
    case, data = extension(name)
    cluster = case["spec"]["cluster"]
    for kind, options in {
        "classical": {"cov_type": "nonrobust"},
        "hc1": {"cov_type": "HC1"},
        "cluster": {"cov_type": "HC1", "cluster": cluster},
        "cluster_uncorrected": {"cov_type": "HC0", "cluster": cluster},
    }.items():
        result = fit(case, data, **options)
        agree(result, case, case["errors"][kind])
    assert_allclose(result.rsquared_within, case["r2_within"])
    assert {name: len(found) for name, found in result.fixed_effects.items()} == case["levels"]


def test_cr2(extension):
    case, data = extension("fatalities_cr2")
    result, errors = fit(case, data, cluster="state"), case["errors"]["cr2"]
    agree(result, case, errors)
    assert_allclose(result.pvalues, list(errors["p"].values()), rtol=1e-6)
    assert_allclose(differences(result, case).df, errors["curve_df"], rtol=1e-6)


# In the second case fixest's matrix has a negative variance, which ours must not.
@pytest.mark.parametrize(("name", "rtol"), [("wagepan_twoway", 1e-6), ("fatalities_cr2", 0.1)])
def test_two_way(extension, name, rtol):
    case, data = extension(name)
    result = fit(case, data, cluster=case["spec"]["cluster_twoway"], cov_type="HC1")
    agree(result, case, case["errors"]["twoway"], rtol)


def test_newey_west(extension):
    case, data = extension("phillips_newey_west")
    result = fit(case, data, cov_type="HAC", time="year", lags=3)
    agree(result, case, case["errors"]["newey_west_fixest"], 1e-8)
