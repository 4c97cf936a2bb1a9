"""Intervals and tests by simulation. The long versions are in benchmarks/."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from samples import SELECTION, assert_covers, assert_share, incomes, partially_linear, selected
from scipy import stats

import semipar
from semipar.simulate import GregoryMammenWahl, Zhu
from semipar.smoothers import Series

COLUMNS = ["estimate", "lower", "upper"]


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def length(table):
    return (table["upper"] - table["lower"]).to_numpy()


def assert_trials_cover(trial, runs, **options):
    """A trial gives pairs of a table and its truths."""
    found = [trial(seed) for seed in range(runs)]
    tables = [pd.concat([table[COLUMNS] for table, _ in pairs]) for pairs in found]
    assert_covers(tables, [np.hstack([truth for _, truth in pairs]) for pairs in found], **options)


@pytest.mark.parametrize(
    ("smoother", "columns", "runs"),
    [
        (Series("bspline"), 3, 600),
        (Series("bspline"), 200, 200),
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
        return (result.tidy(terms=["x0", "x2"]), [1, 0]), (result.smooth().conf_int(at), truth)

    assert_trials_cover(trial, runs)


@pytest.mark.parametrize(("columns", "runs"), [(3, 400), (200, 120)])
def test_the_default_curve_covers_at_about_the_unpenalised_length(columns, runs):
    at, slopes, covered, lengths = np.array([-1.0, 0.4]), [], [], []
    for seed in range(runs):
        data = partially_linear(seed, 300, columns)
        result = semipar.plm("y ~ . | s(g)", data)
        table = result.smooth().conf_int(at)
        slopes.append(result.tidy(terms=["x0", "x2"]))
        covered.append(covers(table, np.sin(2 * at) - np.sin(2 * data["g"]).mean()))
        if seed < 30:
            plain = semipar.plm("y ~ . | s(g)", data, smoother=Series("bspline"))
            lengths.append(length(table) / length(plain.smooth().conf_int(at)))
    assert_covers(slopes, [1, 0])
    assert_share(covered, 0.95)
    assert np.median(lengths) < 1.25  # The most in the long study, which is also for a sine.


def test_the_default_band_slope_and_prediction_err_on_the_safe_side():
    formula, new = "y ~ x0 + x1 | s(g) + s(x2)", {"x0": 1, "x1": 0, "x2": 0.5, "g": 0}
    covered, lengths = [], []

    def tables(result):
        band = result.smooth("g").conf_int(simultaneous=True)
        return band, result.smooth("x2").derivative(0.2), result.get_prediction(new).conf_int()

    for seed in range(150):
        data = partially_linear(seed).eval("y = y + x2")
        result = semipar.plm(formula, data)
        ours = tables(result)
        truths = np.sin(2 * ours[0].index) - np.sin(2 * data["g"]).mean(), 1, 1.5
        covered.append([covers(*pair).all() for pair in zip(ours, truths, strict=True)])
        covered[-1].append(result.smooth("x2").test("linear").pvalue > 0.05)
        if seed < 30:
            plain = tables(semipar.plm(formula, data, smoother=Series("bspline")))
            pairs = zip(ours, plain, strict=True)
            lengths.append([np.median(length(a) / length(b)) for a, b in pairs])
    assert (np.mean(covered, axis=0) > 0.9).all()
    assert (np.median(lengths, axis=0) < 1.25).all(), np.median(lengths, axis=0)


def test_unpenalised_band_derivative_prediction_and_curve_tests():
    accepted, widths = [], []

    def trial(seed):
        data = partially_linear(seed)
        result = semipar.plm(
            "y ~ x0 + x1 | s(g) + s(x2)", data.eval("y = y + x2"), smoother=Series("bspline")
        )
        curve, line = result.smooth("g"), result.smooth("x2")
        band, pointwise = curve.conf_int(simultaneous=True), curve.conf_int()
        widths.append((band["upper"] - band["lower"]) / (pointwise["upper"] - pointwise["lower"]))
        new = result.get_prediction({"x0": 1, "x1": 0, "x2": 0.5, "g": 0})
        accepted.append(
            [
                covers(band, np.sin(2 * band.index) - np.sin(2 * data["g"]).mean()).all(),
                line.test("linear").pvalue > 0.05,
                semipar.plm("y ~ x0 + x1 | s(g) + s(x3)", data).smooth("x3").test("zero").pvalue
                > 0.05,
            ]
        )
        assert curve.test("linear").pvalue < 0.01 and line.test("zero").pvalue < 0.01
        return (line.derivative(0.2), 1), (new.conf_int().assign(estimate=new.predicted_mean), 1.5)

    assert_trials_cover(trial, 300)
    assert_share(accepted, 0.95)
    assert np.median(widths) < stats.norm.isf(0.025 / 100) / 1.96  # Bonferroni's, for 100 points.


def test_skewed_errors_lengthen_a_curves_interval_by_halls_term(generator):
    data = partially_linear().assign(y=generator.lognormal(size=300))
    result = semipar.plm("y ~ s(g, df=5)", data, cov_type="HC0")
    found = result.smooth().conf_int([-1.9, 0.0])
    columns = patsy.dmatrix("bs(g, df=5)", data)
    points = patsy.build_design_matrices([columns.design_info], {"g": [-1.9, 0.0]})[0]
    pull = np.linalg.pinv(columns)
    rest, df = np.eye(300) - columns @ pull, []
    for weights in (points - np.mean(np.asarray(columns), axis=0)) @ pull:
        form = rest * weights**2 @ rest
        df.append(np.trace(form) ** 2 / np.sum(form**2))
    z = stats.norm.ppf(0.975)
    hall = stats.skew(result.resid) ** 2 * z * (z**4 + 2 * z**2 - 3) / 18 / np.array(df)
    assert hall.min() > 0.1
    critical = (found["upper"] - found["estimate"]) / found["se"]
    expected = stats.t.ppf(0.975, df)
    assert_allclose(critical, expected + np.minimum(hall, expected / 2), rtol=0.02)


def test_curve_tests_on_rounded_incomes():
    def trial(seed):
        data = partially_linear(seed, 40_000, 2).assign(income=incomes(seed + 1000, 40_000))
        curve = semipar.plm("y ~ x0 + x1 | s(income)", data).smooth()
        return [curve.test(null).pvalue > 0.05 for null in ("zero", "linear")]

    assert_share([trial(seed) for seed in range(150)], 0.95)


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        (semipar.plm, {}),
        (semipar.heckman, {}),
        (semipar.heckman, {"method": "twostep", "cov_type": "HC1"}),
    ],
)
def test_selection(entry, options):
    accepted = []

    def trial(seed):
        result, unbiased = (
            entry(SELECTION, selected(seed, rho=rho), **options) for rho in (0.6, 0)
        )
        tests = result.diagnostics.normality_test, unbiased.diagnostics.no_selection_test
        accepted.append([test.pvalue > 0.05 for test in tests])
        return [(result.tidy(terms=["x0", "x1"]), [1, 0.5])]

    assert_trials_cover(trial, 300)
    assert_share(accepted, 0.95)


def test_wide_selection():
    design = Zhu(rows=500, regressors=150, excluded=30)

    def trial(seed):
        draw = design(seed)
        table = semipar.plm(design.formula, draw.data).tidy(terms=draw.truth)
        return [(table, list(draw.truth.values()))]

    assert_trials_cover(trial, 120)


@pytest.mark.parametrize("method", ["double-selection", "debiased"])
def test_sparse_additive(method):
    design = GregoryMammenWahl("expo", rows=150, curves=30)

    def trial(seed):
        draw = design(seed)
        curve = semipar.additive(design.formula, draw.data, method=method).smooth("x1")
        return [(curve.conf_int(design.points), list(draw.truth.values()))]

    assert_trials_cover(trial, 150)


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
    accepted = []

    def trial(seed):
        data = confounded(seed)
        kernel = semipar.plm("y ~ . - d | s(g)", data, smoother="kernel", penalty="plugin")
        result = semipar.plm("y ~ . - z | s(g) + select(d ~ x0 + z)", data, focus="x2")
        accepted.append(result.diagnostics.no_selection_test.pvalue > 0.05)
        curves = [(fit.smooth("g").conf_int(1.0), 0) for fit in (kernel, result)]
        return *curves, (result.marginal_effects("unconditional").loc[["x2"]], 0)

    assert_trials_cover(trial, 80)
    assert_share(accepted, 0.95)
