"""Two-step covariances against stacked moments with numerical derivatives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import SELECTION, selected, with_groups
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import semipar
from semipar.smoothers import Series


def cubic(index):
    return stats.norm.cdf(index)[:, None] ** np.arange(4)


def constant_and_mills(index):
    return np.column_stack([np.ones(len(index)), stats.norm.pdf(index) / stats.norm.cdf(index)])


def stacked(data, probit, bias_columns, weights, clusters):
    """The slopes, the covariance of all coefficients, and that of the second step alone."""
    d, y = data["d"].to_numpy(), data["y"].fillna(0).to_numpy()
    w = np.column_stack([np.ones(len(d)), data[["x0", "x1", "z"]]])

    def columns(point):
        return np.column_stack([data[["x0", "x1"]], bias_columns(w @ point[-4:])]) * d[:, None]

    def moments(point, outcome):
        signed = (2 * d - 1) * (w @ point[-4:])
        score = (2 * d - 1) * stats.norm.pdf(signed) / stats.norm.cdf(signed)
        resid = outcome - columns(point) @ point[:-4]
        return np.hstack([columns(point) * resid[:, None], w * score[:, None]]) * weights[:, None]

    root = np.sqrt(weights)
    coef = np.linalg.lstsq(columns(probit) * root[:, None], y * root, rcond=None)[0]
    point, fitted = np.r_[coef, probit], columns(probit) @ coef
    # At the fitted values, the Jacobian lacks the terms in the residuals, whose mean is zero.
    jacobian = approx_fprime(point, lambda at: moments(at, fitted).sum(axis=0), centered=True)
    sums = pd.DataFrame(moments(point, y)).groupby(clusters).sum().to_numpy()
    both, alone = (
        np.linalg.solve(jacobian, sums.T),
        np.linalg.solve(jacobian[:-4, :-4], sums.T[:-4]),
    )
    return coef[:2], both @ both.T, alone @ alone.T


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "firm"}], ids=str)
@pytest.mark.parametrize("model", ["semiparametric", "twostep"])
def test_stacked_moments(model, options):
    data = with_groups(selected(rho=0.95))
    if model == "twostep":
        result = semipar.heckman(SELECTION, data, method=model, cov_type="HC0", **options)
    else:
        result = semipar.plm(SELECTION, data, smoother=Series(degree=3), cov_type="HC0", **options)
    weights = data["w"].to_numpy() if options else np.ones(len(data))
    clusters = data["firm"].to_numpy() if options else np.arange(len(data))
    bias = constant_and_mills if model == "twostep" else cubic
    coef, cov, alone = stacked(data, result.selection.params.to_numpy(), bias, weights, clusters)
    names = ["x0", "x1"]
    assert_allclose(result.params[names], coef, rtol=1e-8)
    assert_allclose(result.cov_params().loc[names, names], cov[:2, :2], rtol=1e-4, atol=1e-8)
    assert_allclose(result.selection.cov_params(), cov[-4:, -4:], rtol=1e-4, atol=1e-8)
    assert abs(cov[1, 1] / alone[1, 1] - 1) > 0.02, "the first step must matter in this design"


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC2"])
@pytest.mark.parametrize("smoother", ["spline", "kernel"])
def test_a_coefficient_after_a_lasso_carries_the_first_step_too(smoother, cov_type):
    data = selected(rho=0.95)
    narrow, lasso = (
        semipar.plm(SELECTION, data, smoother=smoother, cov_type=cov_type, penalty=penalty)
        for penalty in (None, "plugin")
    )
    assert_allclose(lasso.tidy(), narrow.tidy(), rtol=1e-6)


def test_a_kernel_fit_carries_the_first_step():
    """With little noise of its own, the outcome's errors are mostly the probit's."""
    data = selected(rows=3000)
    data["y"] = data.eval("x0 + 0.5 * x1 + 3 * (0.8 * x0 + z)") + 0.1 * data["y"]
    kernel, spline = (semipar.plm(SELECTION, data, smoother=name) for name in ("kernel", "spline"))
    assert_allclose(kernel.bse, spline.bse, rtol=0.15)
    assert (kernel.bse > 10 * semipar.plm("y ~ x0 + x1 + z", data).bse[["x0", "x1"]]).all()
