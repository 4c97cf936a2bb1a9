"""However the rows are split and ordered, a fit on partitions is the fit in memory."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from samples import census, in_partitions

import semipar
from semipar import distribution
from semipar.covariance import split_clusters
from semipar.formula.partitioned import source
from semipar.smoothers import Series
from semipar.solvers import sparse_stack

MODELS = [
    ("y ~ x + female", {"cov_type": "nonrobust"}),
    ("y ~ 0 + x + sector", {"cov_type": "HC3"}),
    ("y ~ x*sector + C(year) + log(wealth)", {"weights": "weight", "cov_type": "HC1"}),
    ("y ~ scale(x) + poly(age, 3) + bs(wealth, df=5) + center(standardize(z1) + z2)", {}),
    ("scale(y) ~ C(scale(x) > 0.5) + bs(z2, df=4, lower_bound=-1) | s(scale(age))", {}),
    ("y ~ x + female | s(wealth)", {}),
    ("y ~ bs(z1, df=5, upper_bound=1, extrapolation='extend') + poly(x, 2, raw=True)", {}),
    ("y ~ x + offset(z1) | s(log(wealth)) + s(age)", {"weights": "weight"}),
    ("y ~ x | s(wealth, df=6) + s(age, period=12)", {"cov_type": "HC0"}),
    ("y ~ x | s(z2)", {"smoother": "series"}),
    ("y ~ x | s(wealth)", {"smoother": Series("legendre", df=7)}),
    ("y ~ x | s(age, by=sector)", {"weights": "weight"}),
    ("y ~ female | s(age, by=x) + s(z2, by=C(female), df=4)", {"cluster": "state"}),
    ("y ~ s(. - home - state - weight - works - visits - z1 - z2 - school)", {}),
    ("y ~ x + sector | s(age)", {"cluster": "home"}),
    ("y ~ x + C(state) | s(wealth)", {"cluster": ["state"], "weights": "weight"}),
    ("y ~ x + female", {"cluster": "state", "cov_type": "HC3"}),
    ("y ~ x + sector | s(wealth) + fe(home)", {}),
    ("y ~ x | s(age) + fe(home)", {"cluster": "state", "weights": "weight"}),
    ("y ~ x + female | fe(home)", {"cluster": "year"}),
    ("y ~ x + female | fe(year)", {"cluster": "home", "cov_type": "HC1"}),
    ("y ~ x | s(age) + fe(state, year)", {"cov_type": "nonrobust"}),
    ("y ~ x | fe(state)*age", {"cluster": "year"}),
    ("y ~ x + iv(school ~ z1)", {"cov_type": "nonrobust"}),
    ("y ~ x + iv(school ~ z1 + z2 + sector) | s(age)", {"weights": "weight", "method": "liml"}),
    ("y ~ x + iv(school + school:female ~ z1*female - female + z2) + female", {"cluster": "state"}),
    ("y ~ x + iv(school ~ z1 + z2) | fe(home)", {"cluster": "home"}),
    ("y ~ x + iv(s(school) ~ z1 + z2)", {}),
    ("works ~ x + sector | s(age)", {"family": "logit"}),
    ("works ~ x + log(wealth) | fe(state)", {"family": "probit", "cluster": "state"}),
    (
        "visits ~ x + offset(log(wealth)) | s(age, by=C(female))",
        {"family": "poisson", "weights": "weight"},
    ),
    ("visits ~ x + female | fe(home)", {"family": "poisson", "cov_type": "nonrobust"}),
]


def assert_close(found, expected):
    found = found.compute() if hasattr(found, "compute") else found
    if isinstance(expected, pd.Series | pd.DataFrame):
        assert len(found) == len(expected)
        found = found if found.index.equals(expected.index) else found.loc[expected.index]
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    usual = np.nanmedian(np.abs(expected)) if expected.size else 0.0  # Some values are near zero.
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6 * usual)


def assert_same(found, expected):
    assert str(found) == str(expected)
    assert_close(found.tidy(), expected.tidy())
    assert_close(found.cov_params(), expected.cov_params())
    for name in ("nobs", "df_resid", "rsquared", "scale", "intercept"):
        assert_close(getattr(found, name), getattr(expected, name))
    assert_close(found.resid, expected.resid)
    for curve in expected._fit.sample.smooths.values():
        assert_close(*(fit.smooth(curve.label).conf_int() for fit in (found, expected)))


@pytest.mark.parametrize(("seed", "model"), list(enumerate(MODELS)), ids=[m for m, _ in MODELS])
def test_any_split_and_order_gives_the_fit_in_memory(seed, model):
    (formula, options), data = model, census(seed=seed)
    split = in_partitions(data, seed, (None, "home", "age", "sector")[seed % 4])
    assert_same(*(semipar.plm(formula, each, **options) for each in (split, data)))


@pytest.mark.parametrize("by", [None, "home"])
@pytest.mark.parametrize("formula", ["y ~ x | s(wealth)", "y ~ x | s(wealth) + fe(year)"])
def test_over_a_thousand_clusters_in_several_batches(formula, by, monkeypatch):
    monkeypatch.setattr(source, "_SHUFFLED", 100_000)
    monkeypatch.setattr(split_clusters, "_MOST_HELD", 10_000)
    data = census(6000)
    fits = (semipar.plm(formula, own, cluster="home") for own in (in_partitions(data, 1, by), data))
    assert_same(*fits)


def test_binned_values_sparse_bases_and_absorbed_categories(monkeypatch):
    monkeypatch.setattr(distribution, "MOST_VALUES", 2**13)
    monkeypatch.setattr(source, "_MOST_ROWS", 20_000)
    monkeypatch.setattr(sparse_stack, "_LEAST_PRODUCTS", 0)
    data = census(45_000).assign(town=lambda data: data.home % 600)
    for formula, options in (
        ("y ~ bs(x, df=4) | s(wealth) + s(z2, by=sector)", {}),
        ("y ~ x | s(wealth) + s(z1)", {"weights": "weight"}),
        ("y ~ x + C(town) | s(wealth, df=5) + fe(year)", {"cluster": "state"}),
    ):
        assert_same(*(semipar.plm(formula, own, **options) for own in (in_partitions(data), data)))


def test_a_stretch_of_like_outcomes_is_reported_as_in_memory():
    data = census()
    data.loc[data.age > 62, "works"] = "no"
    fits = [
        semipar.plm("works ~ x | s(age)", own, family="logit")
        for own in (in_partitions(data), data)
    ]
    assert "The outcome is the same in all" in str(fits[0]) or "predicted perfectly" in str(fits[0])
    assert_same(*fits)


def test_separated_rows_and_collinear_columns_go_as_in_memory():
    data = census().assign(twice=lambda data: 2 * data.female, one=1.0)
    data.loc[data.year == 2003, "works"] = "no"
    formula = "works ~ C(year) + . - year - home - weight - y - visits - wealth | s(age)"
    fits = [semipar.plm(formula, own, family="logit") for own in (in_partitions(data), data)]
    assert "predicted perfectly" in str(fits[0])
    assert {"twice", "one"} <= fits[0].omitted.keys()
    assert_same(*fits)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_every_question_has_the_answer_that_memory_gives(family):
    data, formula = census(), "visits ~ x + female + I(z1**2) | s(log(wealth)) + s(age, by=sector)"
    split = in_partitions(data)
    fits = [
        semipar.additive(formula, own, family=family, weights="weight") for own in (split, data)
    ]
    fits[0] = pickle.loads(pickle.dumps(fits[0]))
    for ask in (
        lambda fit: [fit.llf, fit.aic, fit.deviance, fit.rsquared_adj],
        lambda fit: fit.fittedvalues,
        lambda fit: fit.predict(),
        lambda fit: fit.predict(data[:50]),
        lambda fit: fit.get_prediction().summary_frame(),
        lambda fit: fit.get_prediction().conf_int(obs=family == "gaussian"),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.test_equal("age").pvalue,
        lambda fit: fit.smooth("wealth").conf_int(simultaneous=True),
        lambda fit: fit.smooth("wealth").derivative(),
        lambda fit: fit.smooth("wealth").average_derivative(),
        lambda fit: fit.smooth("wealth").test(against="wealth").pvalue,
        lambda fit: fit.smooth("wealth").test("increasing").pvalue,
        lambda fit: fit.smooth("age", level="farm").peak().at,
        lambda fit: (fit.smooth("age", level="mill") - fit.smooth("age", level="farm")).conf_int(),
        lambda fit: fit.smooth("wealth").plot(residuals="binned").collections[0].get_offsets(),
        lambda fit: fit.smooth("age", level="mill").plot(kind="response").lines[0].get_xydata(),
    ):
        assert_close(*map(ask, fits))
    for fit in fits:
        assert_close(fit.predict(split), fits[1].predict(data))
        assert_close(fit.get_prediction(split).se_mean, fits[1].get_prediction(data).se_mean)
    assert len(fits[0].plot(residuals=True).axes) == 2
    assert len(fits[0].plot_residuals().axes) == 3
    assert str(semipar.compare(fits[:1])) == str(semipar.compare(fits[1:]))
    plt.close("all")


def test_effects_and_first_stages():
    data = census()
    split = in_partitions(data)
    fits = [semipar.plm("visits ~ x | fe(state)", own, family="poisson") for own in (split, data)]
    assert_close(*(fit.fixed_effects["state"] for fit in fits))
    assert_close(*(fit.marginal_effects() for fit in fits))
    assert_close(fits[0].predict(split), fits[1].predict(data))
    fits = [semipar.plm("y ~ x + iv(school ~ z1) | s(age)", own) for own in (split, data)]
    assert_same(*(fit.first_stage for fit in fits))
    assert_close(*(fit.anderson_rubin() for fit in fits))
