"""Intervals and tests by simulation. The long versions are in benchmarks/."""

import numpy as np
import pandas as pd
import pytest
from samples import SELECTION, binomial_margin, incomes, partially_linear, selected

import semipar
from semipar.simulate import GregoryMammenWahl, Zhu


def shares(trial, runs):
    return np.mean([trial(seed) for seed in range(runs)], axis=0)


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def assert_near(found, level, runs):
    assert (abs(found - level) < binomial_margin(runs, level)).all(), found


@pytest.mark.parametrize(
    ("smoother", "columns", "runs"),
    [
        ("spline", 3, 600),
        ("spline", 200, 200),
        ("kernel", 3, 200),
        ("kernel-ridge", 3, 120),
        ("lipschitz", 3, 60),
    ],
)
def test_partially_linear(smoother, columns, runs):
    def trial(seed):
        data, at = partially_linear(seed, 300, columns), np.array([-1.0, 0.4])
        result = semipar.plm("y ~ . | s(g)", data, smoother=smoother)
        truth = np.sin(2 * at) - np.sin(2 * data["g"]).mean()
        return np.r_[
            covers(result.tidy(terms=["x0", "x2"]), [1, 0]),
            covers(result.smooth().conf_int(at), truth),
        ]

    assert_near(shares(trial, runs), 0.95, runs)


def test_band_derivative_prediction_and_curve_tests():
    def trial(seed):
        data = partially_linear(seed)
        result = semipar.plm("y ~ x0 + x1 | s(g) + s(x2)", data.eval("y = y + x2"))
        curve, line = result.smooth("g"), result.smooth("x2")
        band = curve.conf_int(simultaneous=True)
        new = result.get_prediction({"x0": 1, "x1": 0, "x2": 0.5, "g": 0})
        return [
            covers(band, np.sin(2 * band.index) - np.sin(2 * data["g"]).mean()).all(),
            covers(line.derivative(0.2), 1).item(),
            covers(new.conf_int(), 1.5).item(),
            line.test("linear").pvalue > 0.05,
            semipar.plm("y ~ x0 + x1 | s(g) + s(x3)", data).smooth("x3").test("zero").pvalue > 0.05,
        ]

    assert_near(shares(trial, 300), 0.95, 300)


def test_curve_tests_on_rounded_incomes():
    def trial(seed):
        data = partially_linear(seed, 40_000, 2).assign(income=incomes(seed + 1000, 40_000))
        curve = semipar.plm("y ~ x0 + x1 | s(income)", data).smooth()
        return [curve.test(null).pvalue > 0.05 for null in ("zero", "linear")]

    assert_near(shares(trial, 150), 0.95, 150)


@pytest.mark.parametrize(
    ("door", "options"),
    [
        (semipar.plm, {}),
        (semipar.heckman, {}),
        (semipar.heckman, {"method": "twostep", "cov_type": "HC1"}),
    ],
)
def test_selection(door, options):
    def trial(seed):
        result = door(SELECTION, selected(seed), **options)
        found = [
            *covers(result.tidy(terms=["x0", "x1"]), [1, 0.5]),
            result.diagnostics.normality_test.pvalue > 0.05,
        ]
        return [
            *found,
            door(SELECTION, selected(seed, rho=0), **options).diagnostics.no_selection_test.pvalue
            > 0.05,
        ]

    assert_near(shares(trial, 300), 0.95, 300)


def test_wide_selection():
    design = Zhu(rows=500, regressors=150, excluded=30)

    def trial(seed):
        draw = design(seed)
        return covers(
            semipar.plm(design.formula, draw.data).tidy(terms=draw.truth), list(draw.truth.values())
        )

    assert_near(shares(trial, 120), 0.95, 120)


@pytest.mark.parametrize("method", ["double-selection", "debiased"])
def test_sparse_additive(method):
    design = GregoryMammenWahl("expo", rows=150, curves=30)

    def trial(seed):
        draw = design(seed)
        curve = semipar.additive(design.formula, draw.data, method=method).smooth("x1")
        return covers(curve.conf_int(design.points), list(draw.truth.values()))

    assert_near(shares(trial, 150), 0.95, 150)


def confounded(seed):
    """x0 moves with g and with selection; its effect is too weak for the Lasso to be sure of."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((300, 130))
    g, z, first, noise = generator.standard_normal((4, 300))
    x[:, 1] = g + 0.3 * x[:, 1]
    x[:, 2] = x[:, 3] + 0.5 * x[:, 2]
    data = pd.DataFrame(x).add_prefix("x").assign(g=g, z=z, d=0.5 + x[:, 0] + z + first > 0)
    return data.assign(y=0.35 * x[:, 0] + 0.6 * x[:, 1] + 0.4 * x[:, 3] + noise)


def test_wide_curves_and_effects_have_their_controls():
    def trial(seed):
        data = confounded(seed)
        kernel = semipar.plm("y ~ . - d | s(g)", data, smoother="kernel", penalty="plugin")
        formula = "y ~ . - z | s(g) + select(d ~ x0 + z)"
        result = semipar.plm(formula, data, focus="x2")
        return [
            *(covers(fit.smooth("g").conf_int(1.0), 0).item() for fit in (kernel, result)),
            result.diagnostics.no_selection_test.pvalue > 0.05,
            covers(result.marginal_effects("unconditional").loc[["x2"]], 0).item(),
        ]

    assert_near(shares(trial, 80), 0.95, 80)
