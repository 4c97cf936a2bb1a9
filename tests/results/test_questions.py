"""What users ask of a curve, and of any result."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from numpy.testing import assert_allclose
from samples import assert_covers, assert_share, partially_linear

import semipar
from semipar.smoothers import Difference


def draws(curve, count, rows=400):
    for seed in range(count):
        generator = np.random.default_rng(seed)
        g, noise = generator.uniform(0.2, 3, rows), generator.standard_normal(rows)
        yield pd.DataFrame({"y": curve(g) + noise * (0.2 + 0.1 * g), "g": g})


def curves(curve, count):
    return [semipar.plm("y ~ s(g)", data).smooth() for data in draws(curve, count)]


def test_derivatives_of_a_cubic_in_a_logarithm(wages):
    curve = semipar.plm("lwage ~ educ | s(log(exper), df=3)", wages, cov_type="HC1").smooth()
    terms = " + ".join(f"I(np.log(exper)**{power})" for power in (1, 2, 3))
    theirs = smf.ols(f"lwage ~ educ + {terms}", wages).fit(cov_type="HC1")

    def agree(found, *weights):
        test = theirs.t_test(np.column_stack(np.broadcast_arrays(0, 0, *weights)))
        assert_allclose(
            found[["estimate", "se"]].T, [np.ravel(test.effect), np.ravel(test.sd)], 1e-3
        )

    at = np.array([2.0, 10, 40])
    log, seen = np.log(at), np.log(wages["exper"])
    agree(curve.derivative(at), 1 / at, 2 * log / at, 3 * log**2 / at)
    agree(curve.derivative(at, inside=True), 1, 2 * log, 3 * log**2)
    agree(
        curve.derivative(at, order=2),
        *np.array([0 * at - 1, 2 - 2 * log, 6 * log - 3 * log**2]) / at**2,
    )
    agree(curve.average_derivative(inside=True), 1, [2 * seen.mean()], 3 * np.mean(seen**2))
    assert np.ptp(np.diff(np.log(curve.predict().index))) < 1e-4


def test_marginal_effects_through_transforms_and_interactions(wages):
    formula = "lwage ~ educ * female + exper + I(exper**2) + np.log(1 + tenure) + married"
    fit, theirs = (
        semipar.plm(formula, wages, cov_type="HC1"),
        smf.ols(formula, wages).fit(cov_type="HC1"),
    )
    found, mean = fit.marginal_effects(), wages.mean()
    for name, combination in {
        "educ": f"educ + {mean['female']} * educ:female",
        "female": f"female + {mean['educ']} * educ:female",
        "exper": f"exper + {2 * mean['exper']} * I(exper ** 2)",
        "tenure": f"{np.mean(1 / (1 + wages['tenure']))} * np.log(1 + tenure)",
        "married": "married",
    }.items():
        test = theirs.t_test(combination)
        assert_allclose(found.loc[name, ["estimate", "se"]], [test.effect[0], test.sd[0, 0]], 1e-4)


@pytest.mark.parametrize("smoother", ["spline", "series", "kernel"])
def test_marginal_effects_beside_a_curve(wages, smoother):
    fit = semipar.plm("lwage ~ educ + female | s(exper)", wages, smoother=smoother)
    found = fit.marginal_effects()
    assert_allclose(found.loc[["educ", "female"], ["estimate", "se"]], fit.tidy().iloc[:, :2], 1e-6)
    assert_allclose(
        found.loc["exper"].iloc[:2], fit.smooth().average_derivative().iloc[0, :2], 1e-4
    )


def test_likelihood_and_new_outcomes_equal_statsmodels(wages):
    formula, wages = "lwage ~ educ + exper", wages.eval("w = 1 + tenure / 5")
    ours = semipar.plm(formula, wages, cov_type="nonrobust", weights="w")
    theirs = smf.wls(formula, wages, weights=wages["w"]).fit()
    assert_allclose([ours.llf, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic])
    expected = theirs.get_prediction(wages[:5], weights=1).conf_int(obs=True)
    assert_allclose(ours.get_prediction(wages[:5]).conf_int(obs=True), expected)
    table = str(semipar.compare([ours, theirs], stats=["aic"], drop=["exper"]))
    assert table.count(f"{theirs.aic:,.2f}") == 2
    assert "exper" not in table
    assert "Weights" in table


def test_intervals_for_a_skewed_outcome_miss_on_both_sides():
    data = partially_linear(rows=12_000).assign(
        noise=np.random.default_rng(1).exponential(2, 12_000)
    )
    data["y"] += data.pop("noise")
    ends = (
        semipar.plm("y ~ . | s(g)", data[:8000])
        .get_prediction(data[8000:])
        .conf_int(obs=True)
        .dropna()
    )
    new = data["y"][ends.index]
    assert_share(np.column_stack([new < ends["lower"], new > ends["upper"]]), 0.025)


def test_slopes_and_the_peak_cover():
    fits = curves(lambda g: np.sin(g), 150)
    truths = [np.cos(data["g"]).mean() for data in draws(np.sin, 150)]
    assert_covers(
        [fit.average_derivative() - own for fit, own in zip(fits, truths, strict=True)], 0, 2
    )
    peaks = [fit.peak() for fit in fits]
    assert np.mean([any(a < np.pi / 2 < b for a, b in p.confidence_set) for p in peaks]) > 0.93
    assert np.median([sum(b - a for a, b in p.confidence_set) for p in peaks]) < 1.2
    assert abs(np.median([p.at for p in peaks]) - np.pi / 2) < 0.05
    assert curves(lambda g: g, 1)[0].peak().confidence_set[-1][1] > 2.98


def test_forms_and_shapes():
    def rejected(fits, *hypothesis, **options):
        return [fit.test(*hypothesis, **options).pvalue < 0.05 for fit in fits]

    parabolas, logs = (
        curves(lambda g: (g - 1.5) ** 2 / 2, 150),
        curves(lambda g: np.log(g) * 1.5, 150),
    )
    assert_share(rejected(parabolas, "quadratic"), 0.05)
    assert_share(rejected(logs, against="g + log(g)"), 0.05)
    assert np.mean(rejected(logs[:20], "quadratic")) > 0.9
    assert np.mean(rejected(parabolas[:20], against="log(g)")) > 0.9
    for fits, true, false in ((parabolas, "convex", "increasing"), (logs, "increasing", "convex")):
        assert sum(rejected(fits[:20], true)) <= 2
        assert all(rejected(fits[:20], false))
    assert_share(rejected(curves(lambda g: 0 * g, 150), "increasing"), 0.05)


def test_first_differences_are_the_textbook():
    data = partially_linear()
    fit = semipar.plm("y ~ x0 + x1 | s(g)", data, smoother="difference", cov_type="nonrobust")
    theirs = smf.ols("y ~ 0 + x0 + x1", data.sort_values("g").diff() / np.sqrt(2)).fit()
    assert_allclose(fit.params, theirs.params)
    assert_allclose(fit.bse, theirs.bse * np.sqrt(1.5), rtol=0.05)
    restricted, variance = smf.ols("y ~ x0 + x1 + g", data).fit().ssr / 300, theirs.ssr / 299
    assert_allclose(fit.specification_test().statistic, np.sqrt(300) * (restricted / variance - 1))


@pytest.mark.parametrize("order", [1, 5])
def test_differences_with_ties(order):
    def fit(data):
        return semipar.plm("y ~ x0 + x1 | s(g)", data, smoother=Difference(order))

    data = partially_linear().round({"g": 1})
    first, second = fit(data), fit(data.sample(frac=1, random_state=0))
    assert_allclose(first.tidy(), second.tidy(), atol=1e-10)
    assert first.specification_test().pvalue == second.specification_test().pvalue < 0.01
    fits = [fit(partially_linear(seed).round({"g": 2})) for seed in range(150)]
    assert_covers([own.tidy() for own in fits], [1, -0.5])
    assert_share([own.specification_test("sin(2 * g)").pvalue < 0.05 for own in fits], 0.05)


def test_the_average_slope_of_a_monotone_fit_covers():
    errors, lengths = [], []
    for generator in map(np.random.default_rng, range(200)):
        x = generator.uniform(-2, 2, 400)
        data = pd.DataFrame({"x": x, "y": np.tanh(x) + 0.7 * generator.standard_normal(400)})
        found = semipar.plm("y ~ s(x)", data, smoother="monotone").marginal_effects().loc["x"]
        errors.append(found["estimate"] - np.mean(np.cosh(x) ** -2.0))
        lengths.append(found["upper"] - found["lower"])
    assert_share(2 * np.abs(errors) > lengths, 0.05)
    assert abs(np.mean(errors)) < 0.03 and np.mean(lengths) < 0.6


def test_the_classical_test_of_differences_keeps_its_size_with_many_ties():
    options = {"smoother": "difference", "cov_type": "nonrobust"}
    data = (partially_linear(seed).round({"g": 1}) for seed in range(300))
    fits = (semipar.plm("y ~ x0 + x1 | s(g)", own, **options) for own in data)
    pvalues = np.array([own.specification_test("sin(2 * g)").pvalue for own in fits])
    assert_share(pvalues < 0.05, 0.05)
    assert_share(pvalues < 0.2, 0.2)


def test_curves_overlay(wages):
    curve = semipar.plm("lwage ~ educ | s(sqrt(exper))", wages).smooth()
    ax = curve.plot(color="red", label="$1 or $2", residuals="binned", rug=False)
    curve.plot(ax, label=semipar.Math("$g'$"), derivative=1, rug=False)
    assert [text.get_parse_math() for text in ax.get_legend().get_texts()] == [False, True]
    assert ax.lines[0].get_color() == "red" != ax.lines[1].get_color()
    assert len(ax.collections[0].get_offsets()) <= 30
    x, slopes = ax.lines[1].get_data()
    assert_allclose(slopes[5:-5], np.gradient(ax.lines[0].get_ydata(), x)[5:-5], atol=2e-3)
    pyplot.close("all")


def test_latex_for_a_paper(wages):
    fit = semipar.plm("lwage ~ educ + I(exper^2 * 100) + tenure", wages)
    labels = {"educ": semipar.Math(r"50% of $\beta_1$"), "tenure": "$x$"}
    latex = semipar.compare([fit], labels=labels, stars=True).as_latex()
    assert r"50\% of $\beta_1$ & 0&.0" in latex
    assert r"\$x\$" in latex
    assert r"\times 10^{-" in latex
    assert "e-0" not in latex


def test_an_infinite_slope_gets_no_number(wages):
    assert np.isnan(semipar.plm("lwage ~ sqrt(tenure)", wages).marginal_effects().iloc[0, 0])
    curve = semipar.plm("lwage ~ s(sqrt(tenure))", wages).smooth()
    assert curve.average_derivative().isna().all(axis=None)
    assert curve.derivative([0, 1])["estimate"].isna().tolist() == [True, False]
    found = semipar.plm("lwage ~ educ + center(educ):female", wages).marginal_effects()
    assert found.loc["female", "estimate"] == 0
