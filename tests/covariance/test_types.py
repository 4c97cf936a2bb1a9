"""Each type of covariance against statsmodels, or against its definition."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import SELECTION, partially_linear, selected, with_groups
from scipy import linalg

import semipar
from semipar.covariance import COV_TYPES, Classical
from semipar.smoothers import Kernel, Series

KNOTS = Series(knots=[-1, 0, 1])
SPLINE = "y ~ x0 + x1 + bs(g, knots=[-1, 0, 1])"


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_every_covariance(cov_type, weights):
    data = with_groups(partially_linear())
    ours = (
        {"cov_type": "HC1", "cluster": "firm"} if cov_type == "cluster" else {"cov_type": cov_type}
    )
    result = semipar.plm("y ~ x0 + x1 | s(g)", data, smoother=KNOTS, weights=weights, **ours)
    extra = {"cov_kwds": {"groups": data["firm"]}} if cov_type == "cluster" else {}
    model = smf.wls(SPLINE, data, weights=data[weights] if weights else 1.0)
    expected, names = model.fit(cov_type=cov_type, use_t=True, **extra), ["x0", "x1"]
    for name in ("params", "bse", "tvalues"):
        assert_allclose(getattr(result, name), getattr(expected, name)[names], rtol=1e-7)
    assert_allclose(result.cov_params(), expected.cov_params().loc[names, names])
    assert_allclose(result.resid, expected.resid, atol=1e-10)
    for name in ("rsquared", "rsquared_adj", "scale"):
        assert_allclose(getattr(result, name), getattr(expected, name))
    ours, theirs = result.get_prediction(data[:9]), expected.get_prediction(data[:9])
    assert_allclose([ours.predicted_mean, ours.se_mean], [theirs.predicted_mean, theirs.se_mean])
    if cov_type == "HC2":  # It has its own degrees of freedom, which the next test checks.
        return
    assert_allclose(result.pvalues, expected.pvalues[names], rtol=1e-7)
    assert_allclose(result.conf_int(0.1), expected.conf_int(0.1).loc[names])
    assert_allclose(result.t_test("x0 = -2 * x1").pvalue, expected.t_test("x0 = -2 * x1").pvalue)
    joint = "x0 = 1, x1 = -0.5"
    assert_allclose(
        result.wald_test(joint, small_sample=False).pvalue, expected.f_test(joint).pvalue
    )


@pytest.mark.parametrize("clusters", [8, 150])
@pytest.mark.parametrize(("cov_type", "power"), [("HC2", -0.5), ("HC3", -1)])
def test_leverage_adjusted_clusters(clusters, cov_type, power):
    data = with_groups(partially_linear(), clusters=clusters)
    columns = sm.add_constant(data[["x0", "x1"]]).to_numpy()
    pull = np.linalg.pinv(columns)
    resid, cov = data["y"].to_numpy() - columns @ pull @ data["y"], 0
    for rows in data.groupby("firm").indices.values():
        rest = np.eye(len(rows)) - columns[rows] @ pull[:, rows]
        score = pull[:, rows] @ linalg.fractional_matrix_power(rest, power).real @ resid[rows]
        cov += np.outer(score, score)
    result = semipar.plm("y ~ x0 + x1", data, cluster="firm", cov_type=cov_type)
    assert_allclose(result.cov_params(), cov, rtol=1e-8)


@pytest.mark.parametrize(("cov_type", "power"), [("nonrobust", 0), ("HC1", 0), ("HC2", 1)])
def test_a_smoothers_degrees_of_freedom_count_for_all_rows(cov_type, power):
    """A kernel that is a projection on ten cells is a regression on their dummies."""
    data = partially_linear(rows=60).assign(g=np.arange(60) % 10)
    result = semipar.plm("y ~ x0 | s(g)", data, smoother=Kernel(0, 0.01), cov_type=cov_type)
    expected = smf.ols("y ~ x0 + C(g)", data).fit(cov_type=cov_type)
    assert_allclose(result.bse["x0"], expected.bse["x0"], rtol=0.01 if power else 1e-8)


def test_a_new_type_is_one_class_and_one_line(monkeypatch):
    class Doubled(Classical):
        kind = "doubled"

        def estimates(self, equations):
            found = super().estimates(equations)
            return replace(found, root=2 * found.root)

    monkeypatch.setitem(COV_TYPES, "doubled", Doubled)
    data = selected().assign(g=np.sin(np.arange(600)))
    for fit, formula in (
        (semipar.plm, "y ~ x0 | s(g)"),
        (semipar.plm, SELECTION),
        (semipar.heckman, SELECTION),
    ):
        new, old = (fit(formula, data, cov_type=kind) for kind in ("doubled", "nonrobust"))
        assert_allclose(new.bse, 2 * old.bse)
