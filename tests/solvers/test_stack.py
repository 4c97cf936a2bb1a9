"""Regressions that skip the zeros of sparse blocks, against least squares on dense columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import semipar
from semipar.covariance.equations import EstimatingEquations
from semipar.covariance.robust import Robust
from semipar.solvers import sparse_stack, stack
from semipar.solvers.least_squares import CollinearError, Regression


@pytest.fixture(autouse=True)
def sparse_at_any_size(monkeypatch):
    monkeypatch.setattr(sparse_stack, "_LEAST_PRODUCTS", 0)


def blocks(generator, rows):
    def scattered(width):
        return sparse.random_array((rows, width), density=0.05, format="csr", rng=generator)

    return [
        scattered(12),
        generator.normal(50, 1, (rows, 2)),
        scattered(9),
        generator.normal(-9, 3, (rows, 3)),
    ]


@pytest.mark.parametrize("rows", [900, 70_000])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_dense_least_squares(generator, weighted, intercept, rows):
    columns, response = blocks(generator, rows), generator.normal(20, 1, rows)
    weights = generator.uniform(0.2, 3, rows) if weighted else None
    root = np.sqrt(weights) if weighted else np.ones(rows)
    dense = np.hstack([np.ones((rows, int(intercept))), *map(stack.as_dense, columns)])
    dense *= root[:, None]
    coef = np.linalg.lstsq(dense, response * root, rcond=None)[0]
    last = Regression(columns[-1:], response, weights, intercept).last
    for known in (None, last):
        fit = Regression(columns, response, weights, intercept, known)
        assert isinstance(fit._stack, sparse_stack.SparseStack)
        assert_allclose(fit.coef, coef, atol=1e-8)
        assert_allclose(fit.resid, response * root - dense @ coef, atol=1e-8)
        for some in (slice(100, 300), np.array([7, 500, 3])):
            assert_allclose(fit.basis_on(some), (dense[some] @ fit.to_coef).T, atol=1e-9)
        assert_allclose(fit.basis @ fit.basis.T, np.eye(len(coef)), atol=1e-8)


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("rows", [900, 70_000])
def test_robust_errors_equal_statsmodels(generator, kind, rows):
    columns, weights = blocks(generator, rows), generator.uniform(0.2, 3, rows)
    columns[1][0] *= 3  # A row of high leverage.
    dense = np.hstack([np.ones((rows, 1)), *map(stack.as_dense, columns)])
    response = generator.standard_normal(rows) * (1 + 5 * dense[:, 1])
    fit = Regression(columns, response, weights)
    assert fit.sparse_basis is not None
    ours = EstimatingEquations.of_regression(fit, Robust(kind)).estimates()
    root = np.sqrt(weights)
    theirs = sm.OLS(response * root, dense * root[:, None]).fit(cov_type=kind)
    assert_allclose(ours.se, theirs.bse, rtol=1e-7)
    plain = Regression([dense[:, 1:]], response, weights)
    assert_allclose(ours.df, EstimatingEquations.of_regression(plain, Robust(kind)).estimates().df)


def test_quiet_rows_keep_their_digits_beside_very_noisy_ones(generator):
    g, noise = generator.uniform(size=30_000), generator.standard_normal(30_000)
    fits = (
        semipar.plm("y ~ s(g, df=100)", {"g": g, "y": noise * np.where(g > 0.5, scale, 1)})
        for scale in (1e2, 1e6)
    )
    assert_allclose(*(fit.get_prediction({"g": [0.001]}).se_mean for fit in fits), rtol=1e-3)


def test_a_collinear_column_is_found(generator):
    columns = blocks(generator, 900)
    columns[-1][:, 1] = 4 + columns[0] @ np.arange(12.0)
    with pytest.raises(CollinearError) as caught:
        Regression(columns, generator.standard_normal(900))
    assert caught.value.dependent.tolist() == [25]


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "firm"}])
def test_curves_by_level_do_not_depend_on_it(generator, monkeypatch, options):
    rows = 90_000
    x, g, noise = generator.standard_normal((3, rows))
    level, firm = generator.integers(10, size=rows), generator.integers(3000, size=rows)
    data = pd.DataFrame({"x": x, "g": g, "level": level, "firm": firm, "w": 1 + x**2})
    data["y"] = x + np.sin(g + level) + noise
    formula, kind = "y ~ x | s(g, by=C(level))", sparse_stack.SparseStack
    calls, products = [], kind._products
    monkeypatch.setattr(kind, "_products", lambda *a: calls.append(1) or products(*a))
    skipping = semipar.plm(formula, data, **options)
    monkeypatch.setattr(sparse_stack, "_CELLS_PER_ENTRY", np.inf)
    count, dense = len(calls), semipar.plm(formula, data, **options)
    assert len(calls) == count > 0
    assert_allclose(skipping.conf_int(), dense.conf_int(), atol=1e-6)
    assert_allclose(*(fit.smooth(level=3).conf_int() for fit in (skipping, dense)), atol=1e-6)
