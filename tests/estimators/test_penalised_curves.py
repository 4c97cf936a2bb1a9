"""The default curve, on indexes and shapes that defeat a spline of one size."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import census

import semipar
from semipar.smoothers import Series

RUNS = 60
#: Three Monte Carlo errors under 0.95.
COVERS = 0.95 - 3 * np.sqrt(0.95 * 0.05 / RUNS)


def draws():
    return map(np.random.default_rng, range(RUNS))


def assert_covers(tables, truths, longest):
    lower, upper = (np.array([table[end] for table in tables]) for end in ("lower", "upper"))
    assert ((lower <= truths) & (truths <= upper)).mean(axis=0).min() > COVERS
    assert np.median(upper - lower, axis=0).max() < longest


def test_a_seasonal_index_leaves_no_bias_in_a_coefficient():
    tables = []
    for draw in draws():
        quarter = draw.integers(40, size=2000)
        season = 1.0 * (quarter % 4 == 0)
        x, y = season + draw.normal(size=2000) / 2, season + draw.normal(size=2000)
        tables.append(semipar.plm("y ~ x | s(g)", {"g": quarter, "x": x, "y": y}).tidy())
    # Least squares on the true season gives a length of 3.92 * 2 / sqrt(2000) = 0.175.
    assert_covers(tables, 0, 0.2)


@pytest.mark.parametrize("smoother", ["spline", "series", "kernel"])
def test_a_skewed_index_leaves_no_bias_in_a_coefficient(smoother):
    tables = []
    for draw in draws():
        index = draw.lognormal(0, 1.5, 1000)
        x = np.log(index) + draw.normal(size=1000)
        data = {"g": index, "x": x, "y": x + np.log(index) + draw.normal(size=1000)}
        tables.append(semipar.plm("y ~ x | s(g)", data, smoother=smoother).tidy())
    assert_covers(tables, 1, 1.2 * 3.92 / np.sqrt(1000))


def test_intervals_cover_on_both_sides_of_a_jump():
    tables, truths = [], []
    for draw in draws():
        age = draw.integers(40, 86, 5000)
        data = {"age": age, "y": (age >= 65) + draw.normal(size=5000)}
        tables.append(semipar.plm("y ~ s(age)", data).smooth().conf_int([64, 65]))
        truths.append(np.array([0, 1]) - np.mean(age >= 65))
    # The mean of one age's rows has a length of 0.38.
    assert_covers(tables, np.array(truths), 0.45)


def test_the_penalty_lowers_the_error_of_a_gentle_curve():
    squares = np.zeros(2)
    for draw in draws():
        index = draw.uniform(size=250)
        data = {"g": index, "y": index**2 + draw.normal(size=250) / 2}
        for at, smoother in enumerate(["spline", Series("bspline")]):
            fitted = semipar.plm("y ~ s(g)", data, smoother=smoother).fittedvalues
            squares[at] += np.mean((fitted - index**2) ** 2)
    assert squares[0] < 0.7 * squares[1]


def test_the_wage_curve_rises_and_then_falls():
    fit = semipar.plm("lwage ~ educ + female | s(exper)", semipar.datasets.load("wage1"))
    slopes = np.diff(fit.smooth().predict(np.arange(1, 46)))
    assert slopes[0] > 0 > slopes[-1]
    assert np.count_nonzero(np.diff(np.sign(slopes))) == 1


def test_row_order_and_units_change_no_digits():
    wages, at = semipar.datasets.load("wage1"), np.array([2.0, 20, 45])
    other = wages.sample(frac=1, random_state=0).eval("exper = 12 * exper + 7\nlwage = 100 * lwage")
    formula, columns = "lwage ~ educ | s(exper) + s(tenure)", ["estimate", "lower", "upper"]
    first = semipar.plm(formula, wages).smooth("exper").conf_int(at)[columns]
    second = semipar.plm(formula, other).smooth("exper").conf_int(12 * at + 7)[columns]
    np.testing.assert_allclose(second, 100 * first, rtol=1e-5)


def test_a_periodic_curve_repeats_and_finds_the_season(generator):
    month = generator.uniform(0, 60, 800)
    data = {"month": month, "y": np.cos(np.pi * month / 6) + generator.normal(size=800) / 2}
    fit, at = semipar.plm("y ~ s(month, period=12)", data), np.linspace(0, 12, 13)
    year = fit.predict({"month": at})
    np.testing.assert_allclose(fit.predict({"month": at + 24}), year, atol=1e-9)
    np.testing.assert_allclose(year, np.cos(np.pi * at / 6), atol=0.2)


def test_a_periodic_slope_is_right_where_the_index_wraps(generator):
    month = generator.uniform(0, 60, 800)
    data = {"m": month, "zero": 0 * month, "y": np.sin(np.pi * month / 6)}
    data["y"] += generator.normal(size=800) / 20
    for inside, at in (("I(12 - m)", 12), ("I(m + zero)", 36)):
        slope = semipar.plm(f"y ~ s({inside}, period=12)", data).smooth().derivative(at)
        assert slope["estimate"].item() == pytest.approx(np.pi / 6, abs=0.1)


def test_the_test_of_zero_detects_seasonality(generator):
    month = generator.integers(120, size=2000)
    data = {"month": month, "y": np.sin(np.pi * month / 6) + generator.normal(size=2000)}
    assert semipar.plm("y ~ s(month)", data).smooth().test("zero").pvalue < 1e-6


def test_the_test_of_zero_keeps_its_size_when_clusters_share_the_index():
    firm, rejected = np.arange(300) % 30, []
    for draw in map(np.random.default_rng, range(200)):
        data = {"g": draw.normal(size=30)[firm], "y": draw.normal(size=30)[firm]}
        data["y"] += draw.normal(size=300)
        rejected.append(semipar.plm("y ~ s(g)", data, cluster=firm).smooth().test().pvalue < 0.05)
    assert np.mean(rejected) < 0.095


def test_clusters_that_are_stretches_of_the_index_do_not_flatten_the_curve(generator):
    day = np.linspace(0, 1, 1000, endpoint=False)
    year, truth, noise = (8 * day).astype(int), np.sin(18 * day), generator.normal(size=1000) / 2
    wave = semipar.plm("y ~ s(day)", {"day": day, "y": truth + noise}, cluster=year)
    assert np.std(wave.fittedvalues - truth) < 0.15
    shocks = {"day": day, "y": generator.normal(size=8)[year] + noise}
    assert semipar.plm("y ~ s(day)", shocks, cluster=year).smooth().edf < 4


def test_one_outlying_point_does_not_erase_a_surface(generator):
    a, b = generator.uniform(size=(2, 200))
    truth = np.sin(6 * a)
    a[3] += 100
    fit = semipar.plm("y ~ s(a, b)", {"a": a, "b": b, "y": truth + generator.normal(size=200) / 3})
    assert np.std(fit.fittedvalues - truth) < 0.2


def test_a_surface_stays_sane_in_the_empty_corners(generator):
    a = generator.normal(size=600)
    b = a + generator.normal(size=600) / 3
    fit = semipar.plm("y ~ s(a, b)", {"a": a, "b": b, "y": np.sin(a) + generator.normal(size=600)})
    corners = fit.predict({"a": [a.min(), a.max()], "b": [b.max(), b.min()]})
    assert np.abs(corners).max() < 10
    assert np.std(fit.fittedvalues - np.sin(a)) < 0.2


@pytest.mark.parametrize(
    "name",
    [f"{data}_{basis}" for data in ("mcycle", "engel95_leisure", "wage1") for basis in ("ps", "cr")]
    + ["mcycle_adaptive"],
)
def test_mgcv_s_curves_lie_within_the_band(shared, name):
    case = json.loads((shared / "extensions.json").read_text())["cases"][name]
    spec = case["spec"]
    formula = f"{spec['y']} ~ " + " + ".join([*spec["x"], f"s({spec['variable']})"])
    curve = semipar.plm(formula, pd.read_csv(shared / case["data"])).smooth()
    theirs = case["curves"][spec["variable"]]
    band = curve.conf_int(theirs["at"], simultaneous=True)
    assert ((band["lower"] <= theirs["estimate"]) & (band["upper"] >= theirs["estimate"])).all()


@pytest.mark.parametrize("seed", range(4))
def test_row_order_moves_no_digit_on_a_very_skewed_index(seed):
    data = census(seed=seed)
    fits = [semipar.plm("y ~ x | s(wealth)", own) for own in (data, data[::-1])]
    assert (fits[0].resid - fits[1].resid).abs().max() < 2e-8
