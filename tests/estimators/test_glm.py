"""Logit, probit and Poisson models: statsmodels' and cvxpy's numbers, coverage and separation."""

import pickle
from functools import partial

import cvxpy
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import assert_covers

import semipar
from semipar import ConvergenceError, DataError, IdentificationError, SemiparError
from semipar.estimators.plm import fit_plm
from semipar.estimators.working import converged
from semipar.families import FAMILIES
from semipar.smoothers import Spline

THEIRS = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
}
AT = np.array([-1.5, 0.0, 1.0])
each_family = pytest.mark.parametrize("family", THEIRS)


def sample(family="logit", seed=0, rows=600, controls=0):
    """The index is 0.5 x - 0.5 d + sin(2 g) / 2."""
    generator = np.random.default_rng(seed)
    g, u = generator.uniform(-2, 2, rows), generator.uniform(size=rows)
    others = generator.standard_normal((controls, rows))
    confounder = 0.6 * others[:2].sum(axis=0)
    x, d = (
        generator.standard_normal(rows) + np.sin(g) + confounder,
        generator.integers(2, size=rows),
    )
    mean = FAMILIES[family].mean(0.5 * x - 0.5 * d + np.sin(2 * g) / 2 + confounder / 2)
    y = generator.poisson(mean) if family == "poisson" else 1 * (u < mean)
    data = pd.DataFrame({"y": y, "x": x, "d": d, "g": g})
    if controls:
        return data.join(pd.DataFrame(others.T).add_prefix("c"))
    return data.assign(firm=np.arange(rows) % 20, w=generator.uniform(0.5, 2, rows))


@each_family
@pytest.mark.parametrize("shares", [False, True])
def test_fixed_splines_equal_statsmodels(family, shares):
    data = sample(family)
    data = data.assign(y=(data["y"] + data["w"] / 2) / 2) if shares else data
    ours = semipar.plm(
        "y ~ x + d + offset(log(w)) | s(g, df=5)", data, family=family, weights="w", cov_type="HC0"
    )
    columns = ours._fit.layout.rows(ours._fit.sample.inputs)
    weights = data["w"] / data["w"].mean()
    model = sm.GLM(data["y"], columns, THEIRS[family], np.log(data["w"]), var_weights=weights)
    theirs = model.fit(tol=1e-12)
    assert_allclose(ours.params, theirs.params[-2:], rtol=1e-6)
    assert_allclose(ours.predict(data), theirs.fittedvalues, rtol=1e-6)
    assert_allclose(ours.fittedvalues + ours.resid, data["y"], atol=1e-12)
    bread, scores = np.array(theirs.normalized_cov_params), model.score_obs(theirs.params, scale=1)
    assert_allclose(ours.bse, np.sqrt(np.diag(bread @ scores.T @ scores @ bread))[-2:], rtol=1e-5)
    assert_allclose(ours.deviance, theirs.deviance)
    assert_allclose(ours.scale, theirs.pearson_chi2 / theirs.df_resid, rtol=1e-6)
    assert (ours.llf is None) == shares


@each_family
def test_classical_numbers_equal_statsmodels(family):
    data, formula = sample(family), "y ~ x + d + g"
    ours = semipar.plm(formula, data, family=family, cov_type="nonrobust")
    theirs = smf.glm(formula, data, family=THEIRS[family]).fit(tol=1e-12)
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-5)
    assert_allclose([ours.llf, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic_llf])
    assert_allclose(ours.rsquared, 1 - theirs.deviance / theirs.null_deviance)
    assert_allclose(*(fit.get_prediction(data[:5]).summary_frame() for fit in (ours, theirs)), 1e-5)
    assert_allclose(
        ours.predict(data, kind="link"), theirs.predict(data, which="linear"), atol=1e-6
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"cov_type": "nonrobust"}], ids=str)
def test_poisson_effects_equal_dummies(options):
    data = sample("poisson").assign(unit=np.arange(600) % 100)
    data.loc[data["unit"] < 3, "y"] = 0
    ours, dummies = (
        semipar.plm(
            f"y ~ x + d + {term} | s(g, df=4)", data, family="poisson", penalty=None, **options
        )
        for term in ("fe(unit)", "C(unit)")
    )
    assert ours.nobs == dummies.nobs == 6 * (data.groupby("unit")["y"].sum() > 0).sum() < 590
    assert_allclose(ours.tidy(), dummies.tidy(terms=["x", "d"]), rtol=1e-4, atol=1e-12)
    assert_allclose(ours.predict(data.loc[ours.resid.index]), dummies.fittedvalues, rtol=1e-5)
    assert_allclose(
        ours.marginal_effects()["estimate"], dummies.marginal_effects()["estimate"], 1e-5
    )
    if not options:
        assert_allclose(*(fit.marginal_effects()["se"] for fit in (ours, dummies)), rtol=0.05)
    with pytest.raises(IdentificationError, match="says nothing"):
        ours.predict(data[:1])


@each_family
def test_lasso_equals_cvxpy(family):
    data = sample(family, rows=150, controls=200).drop(columns="g")
    found = semipar.plm("y ~ .", data, family=family, penalty=0.08).lasso_params
    x, y = data.iloc[:, 1:].to_numpy(), data["y"].to_numpy()
    if family == "probit":  # cvxpy only approximates its likelihood; so check optimality.
        score = sm.Probit(y, sm.add_constant(x)).score(found.to_numpy())[1:] / 150 / x.std(axis=0)
        assert_allclose(score[found[1:] != 0], 0.08 * np.sign(found[1:][found[1:] != 0]), 1e-4)
        assert np.abs(score).max() < 0.08 + 1e-5
        return
    coef = cvxpy.Variable(1 + x.shape[1])
    index = coef[0] + x @ coef[1:]
    loss = cvxpy.sum((cvxpy.logistic if family == "logit" else cvxpy.exp)(index)) - y @ index
    penalty = 0.08 * x.std(axis=0) @ cvxpy.abs(coef[1:])
    cvxpy.Problem(cvxpy.Minimize(loss / 150 + penalty)).solve(cvxpy.CLARABEL)
    assert np.count_nonzero(found) > 3
    assert_allclose(found, coef.value, atol=2e-4)


@each_family
def test_units_and_row_order(family):
    data = sample(family)
    moved = data.assign(x=data["x"] * 1e6, g=data["g"] / 1e3 + 5).sample(frac=1, random_state=0)
    moved["y"] *= 1e-7 if family == "poisson" else 1
    fit, other = (semipar.plm("y ~ x + d | s(g)", own, family=family) for own in (data, moved))
    other = pickle.loads(pickle.dumps(other))
    assert_allclose(fit.tvalues, other.tvalues, rtol=1e-3)
    assert_allclose(fit.smooth().conf_int(AT), other.smooth().conf_int(AT / 1e3 + 5), atol=1e-3)


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_default_fit_covers(family):
    tables, effects = [], []
    for seed in range(200):
        data = sample(family, seed)
        fit = semipar.plm("y ~ x + d | s(g)", data, family=family)
        index = 0.5 * data["x"] - 0.5 * data["d"] + np.sin(2 * data["g"]) / 2
        truth = 0.5 * FAMILIES[family].mean_slope(index).mean()
        tables.append(fit.tidy())
        effects.append(fit.marginal_effects().loc[["x"]] - truth)
    assert_covers(tables, [0.5, -0.5])
    assert_covers(effects, 0.0)


def test_wide_fit_covers():
    fits = (
        semipar.plm(
            "y ~ . | s(g)", sample(seed=seed, rows=400, controls=150), family="logit", focus="x"
        )
        for seed in range(100)
    )
    assert_covers([fit.tidy(terms="x") for fit in fits], 0.5, longest=1.2)


def test_shapes_bootstrap_and_plot():
    data = sample()
    fit = semipar.plm('y ~ d + s(x, shape="increasing") + s(g)', data, family="logit")
    assert np.diff(fit.smooth("x").predict()).min() > -1e-9
    heights = fit.smooth("x").plot(kind="response").lines[0].get_ydata()
    assert 0 < heights.min() < 0.3 < 0.7 < heights.max() < 1
    fit = semipar.plm("y ~ x + d", data, family="probit")
    assert_allclose(fit.bootstrap(200, progress=False).bse, fit.bse, rtol=0.2)
    with pytest.raises(SemiparError, match="wild bootstrap would not"):
        fit.bootstrap(20, "wild")


@each_family
@pytest.mark.parametrize("term", ["rare", "C(kind)", "a + b"])
def test_separated_rows_are_dropped(family, term):
    data = sample(family)
    rare = (data["y"] == 0) & (data["firm"] < 2)
    data = data.assign(rare=1 * rare, kind=np.where(rare, 0, 1 + data["d"]), a=data["w"])
    data["b"] = data["a"] + rare * data["w"]
    fit = semipar.plm(f"y ~ x + {term} | s(g)", data, family=family)
    left = {"rare": "1", "C(kind)": "d", "a + b": "a"}[term]
    expected = semipar.plm(f"y ~ x + {left} | s(g)", data[~rare], family=family)
    assert fit.resid.index.equals(expected.resid.index)
    assert_allclose(fit.tidy(terms="x"), expected.tidy(terms="x"), rtol=1e-4, atol=1e-12)
    assert f"{rare.sum()} predicted perfectly" in str(fit)
    with pytest.raises(IdentificationError, match="says nothing"):
        fit.predict(data[rare])


def test_a_separated_stretch_of_a_curve():
    data = sample().eval("y = y * (g > 0)")
    fit = semipar.plm("y ~ x + d | s(g)", data, family="logit")
    assert fit.nobs == (data["g"] >= data.query("y == 1")["g"].min()).sum()
    assert fit.smooth().predict().abs().max() < 3
    with pytest.raises(IdentificationError, match="that was dropped"):
        fit.predict(data)
    with pytest.raises(IdentificationError, match=r"'s\(g\)' predicts 'y' perfectly"):
        semipar.plm("y ~ x | s(g, df=8)", data, family="logit")


@pytest.mark.parametrize(
    ("outcome", "words"),
    [("x > 0", "'x' predicts"), ("x + w > 1", "'x', 'w' predict"), ("abs(g) > 1", r"s\(g\)")],
)
def test_complete_separation_names_the_terms(outcome, words):
    with pytest.raises((IdentificationError, ConvergenceError), match=words):
        semipar.plm("y ~ x + w | s(g)", sample().eval(f"y = {outcome}"), family="logit")


@pytest.mark.parametrize("cells", [(False, True), ("no", "yes"), (" No", "Yes ")])
@pytest.mark.parametrize("kind", [object, "category"])
def test_outcomes_as_typed(cells, kind):
    data = sample()
    typed = data.assign(y=data["y"].map(dict(enumerate(cells))).astype(kind))
    fit = semipar.plm("y ~ x", typed, family="binomial")
    assert_allclose(fit.params, semipar.plm("y ~ x", data, family="logit").params)
    assert f"the event is y = {str(cells[1]).strip()}" in str(fit)


@pytest.mark.parametrize(("family", "cell"), [("logit", 2), ("logit", "maybe"), ("poisson", -9)])
def test_a_bad_outcome_shows_its_row(family, cell):
    data = sample().astype({"y": object})
    data.loc[7, "y"] = cell
    with pytest.raises(DataError, match=f"{cell}'? in row 7"):
        semipar.plm("y ~ x", data, family=family)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x | fe(unit)", {}, "incidental parameter"),
        ("y ~ x + C(unit)", {}, "incidental parameter"),
        ("y ~ iv(x ~ w)", {}, r"iv\(\) cannot be combined"),
        ("y ~ x | s(g)", {"smoother": "kernel"}, "has no form"),
        ("y ~ x | select(d ~ x + w)", {}, "linear outcome"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(SemiparError, match=words):
        semipar.plm(formula, sample().assign(unit=np.arange(600) // 6), family="probit", **options)


def test_a_gaussian_offset():
    data = sample("poisson")
    fit = semipar.plm("y ~ . | s(g) + offset(log(w))", data)
    plain = semipar.plm("y ~ . | s(g)", data.eval("y = y - log(w)").drop(columns="w"))
    assert_allclose(fit.tidy(), plain.tidy())
    assert_allclose(fit.predict(data), plain.fittedvalues + np.log(data["w"]))
    assert_allclose(fit.fittedvalues + fit.resid, data["y"], atol=1e-12)


def test_curve_tests_keep_their_size_with_ten_events():
    draws = (sample(seed=seed).assign(y=np.arange(600) < 10) for seed in range(40))
    curves = [semipar.plm("y ~ x | s(g)", data, family="logit").smooth() for data in draws]
    for null in ("zero", "linear", "increasing"):
        assert sum(curve.test(null).pvalue < 0.05 for curve in curves) <= 6


def test_the_fit_returns_from_a_start_far_out():
    given = (fit := semipar.plm("y ~ x + d | s(g)", sample(), family="logit"))._input
    start = np.where(given.smooths["s(g)"].index[:, 0] > 1.8, -70.0, fit._fit.index)
    found = converged(given, start, partial(fit_plm, smoother=Spline(), penalty=None))
    assert_allclose(found.index, fit._fit.index, atol=0.05)


@pytest.mark.parametrize(
    ("rows", "mean", "events"), [(3000, 3, 3), (50_000, 2, 5), (50_000, 20, 1)]
)
@pytest.mark.parametrize("curve", ["+ g", "| s(g)"])
def test_a_rare_term_has_the_error_that_its_events_give(rows, mean, events, curve):
    generator = np.random.default_rng(0)
    g, rare = generator.uniform(-1, 1, rows), np.arange(rows) < 30
    y = np.where(rare, np.arange(rows) < events, generator.poisson(mean * np.exp(0.3 * g)))
    data = pd.DataFrame({"y": y, "g": g, "rare": 1.0 * rare})
    fit = semipar.plm(f"y ~ rare {curve}", data, family="poisson", cov_type="nonrobust")
    assert_allclose(fit.bse["rare"], events**-0.5, rtol=0.005)
