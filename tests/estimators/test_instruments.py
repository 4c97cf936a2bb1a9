"""Instruments: the textbook's numbers, intervals that hold when they are weak, and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import assert_covers, assert_share, instrumented

import semipar
from semipar import FormulaError, IdentificationError, SemiparError

MODEL = "y ~ w | s(g) + iv(x ~ z0 + z1 + z2)"
SCHOOLING = "lwage ~ exper + black + south | iv(educ ~ {})"
OPTIONS = [
    {},
    {"cov_type": "nonrobust"},
    {"cluster": "firm", "weights": "size"},
    {"cluster": ["firm", "year"]},
    {"cov_type": "HAC", "time": "year"},
    {"method": "liml"},
]


def sample(**options):
    data = instrumented(**options)
    return data.assign(year=np.arange(len(data)) // 8)


def test_two_endogenous_terms_with_weights():
    data = sample()
    fit = semipar.plm("y ~ g | iv(x + w ~ z0 + z1 + z2)", data, weights="size", cov_type="HC0")
    weighted = data.assign(Intercept=1.0).mul(np.sqrt(data["size"]), axis=0)
    x, z = weighted[fit.params.index].to_numpy(), weighted[["Intercept", "g", "z0", "z1", "z2"]]
    influence = np.linalg.pinv(z.to_numpy() @ np.linalg.pinv(z) @ x)
    coef = influence @ weighted["y"]
    assert_allclose(fit.params, coef)
    scores = influence * (weighted["y"].to_numpy() - x @ coef)
    assert_allclose(fit.cov_params(), scores @ scores.T)
    assert list(fit.first_stage) == list(fit.diagnostics.strength) == ["x", "w"]
    with pytest.raises(SemiparError, match="one endogenous column"):
        fit.anderson_rubin()


# From IVLIML of linearmodels 7.1, with debiased=True.
@pytest.mark.parametrize(
    ("kind", "errors"),
    [("nonrobust", [0.013012998589, 0.005643452388]), ("HC1", [0.013645871953, 0.005772661904])],
)
def test_liml(kind, errors):
    formula = SCHOOLING.format("nearc2 + nearc4 + fatheduc + motheduc")
    fit = semipar.plm(formula, semipar.datasets.load("card"), method="liml", cov_type=kind)
    assert_allclose(fit.params[["educ", "exper"]], [0.122957296634, 0.060517130154], rtol=1e-8)
    assert_allclose(fit.bse[["educ", "exper"]], errors, rtol=1e-8)


@pytest.mark.parametrize("options", [{"cov_type": "nonrobust"}, {"cov_type": "HC1"}, *OPTIONS[:1]])
@pytest.mark.parametrize("strength", [0.6, 0.15])
def test_anderson_rubin_ends_where_the_test_just_rejects(options, strength):
    data = sample(strength=strength)
    ends = np.ravel(
        semipar.plm("y ~ w | s(g, df=6) + iv(x ~ z0 + z1)", data, **options).anderson_rubin(0.1)
    )
    assert np.isfinite(ends).any()
    for end in ends[np.isfinite(ends)]:
        moved = data.assign(y=data["y"] - end * data["x"])
        test = semipar.plm("y ~ w + z0 + z1 | s(g, df=6)", moved, **options).wald_test
        found = test("z0 = 0, z1 = 0", small_sample=not options).pvalue
        assert_allclose(found, 0.1, rtol=1e-6 if options else 0.01)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_units_and_row_order(options):
    data = sample()
    moved = data.assign(x=1e4 * data["x"], z0=data["z0"] / 1e5 + 3).sample(frac=1, random_state=0)
    fit, other = (semipar.plm(MODEL, each, **options) for each in (data, moved))
    other = pickle.loads(pickle.dumps(other))
    assert_allclose(fit.tvalues, other.tvalues, rtol=1e-6)
    assert_allclose(fit.anderson_rubin(), 1e4 * np.array(other.anderson_rubin()), rtol=1e-6)
    assert str(fit).partition("diagnostics")[2] == str(other).partition("diagnostics")[2] != ""


@pytest.mark.parametrize("options", [{"cov_type": "nonrobust"}, {}, {"cluster": "firm"}], ids=str)
def test_effects_equal_dummies(options):
    ours, dummies = (
        semipar.plm(f"y ~ w + {term} + s(g, df=5) + iv(x ~ z0 + z1)", sample(), **options)
        for term in ("fe(firm)", "C(firm)")
    )
    assert_allclose(ours.tidy(terms=["x", "w"]), dummies.tidy(terms=["x", "w"]), rtol=1e-5)
    assert_allclose(ours.anderson_rubin(), dummies.anderson_rubin(), rtol=2e-3)
    assert_allclose(ours.diagnostics.effective_f, dummies.diagnostics.effective_f, rtol=1e-3)


def test_first_stage_and_least_squares():
    data = sample()
    fit = semipar.plm("y ~ w | iv(x ~ z0 + z1)", data)
    assert_allclose(fit.first_stage.tidy(), semipar.plm("x ~ z0 + z1 + w", data).tidy())
    assert "Effective F" in str(semipar.compare([fit.first_stage, fit]))
    line = next(line for line in str(fit).splitlines() if line.startswith("x "))
    assert_allclose(float(line.split()[-1]), semipar.plm("y ~ x + w", data).params["x"], rtol=1e-3)
    assert_allclose(fit.predict(data.drop(columns=["z0", "z1"])), fit.fittedvalues)


def test_strong_instruments_cover():
    fits = [semipar.plm(MODEL, instrumented(seed)) for seed in range(300)]
    assert_covers([fit.tidy() for fit in fits], [1.0, 0.5])
    assert_share([fit.diagnostics.overidentification_test.pvalue < 0.05 for fit in fits], 0.05)
    assert np.mean([fit.diagnostics.endogeneity_test.pvalue < 0.05 for fit in fits]) > 0.9
    assert_allclose(fits[0].bootstrap(200, progress=False).bse, fits[0].bse, rtol=0.2)


def test_weak_instruments_cover_and_lead():
    fits = [semipar.plm(MODEL, instrumented(seed, strength=0.05)) for seed in range(300)]
    assert_share([any(a < 1 < b for a, b in fit.anderson_rubin()) for fit in fits], 0.95)
    assert all(fit.diagnostics.is_weak for fit in fits)
    text = str(next(fit for fit in fits if np.isinf(fit.anderson_rubin()).any()))
    assert text.index("unbounded") < text.index("std err")


def test_invalid_instruments_give_an_empty_set():
    data = sample()
    fit = semipar.plm(MODEL, data.assign(y=data["y"] + data["z0"] - data["z1"]))
    assert fit.anderson_rubin() == []
    assert "empty" in str(fit)
    assert "The instruments disagree" in " ".join(str(fit).split())


def test_the_default_method_follows_the_instruments():
    assert semipar.plm(MODEL, sample()).method == "2sls"
    assert semipar.plm("y ~ w | s(g) + iv(x ~ .)", instrumented(instruments=8)).method == "liml"


def with_noise(data, prefix, count):
    noise = np.random.default_rng(len(prefix)).standard_normal((len(data), count))
    return data.join(pd.DataFrame(noise).add_prefix(prefix))


def test_wide():
    data = instrumented(rows=200, instruments=2, strength=1.0).drop(columns=["firm", "size"])
    narrow = semipar.plm("y ~ w | s(g) + iv(x ~ z0 + z1)", data)
    many = with_noise(data, "junk", 300)
    controls = semipar.plm("y ~ . | s(g) + iv(x ~ z0 + z1)", many)
    instruments = semipar.plm("y ~ w | s(g) + iv(x ~ .)", many)
    assert "w" in controls.controls("x")
    assert list(controls.params.index) == ["x"]
    assert instruments.instruments == ["z0", "z1"]
    for fit in (controls, instruments):
        assert abs(fit.params["x"] - narrow.params["x"]) < narrow.bse["x"]
    with pytest.raises(IdentificationError, match="None of the 300 instruments predicts 'x'"):
        semipar.plm("y ~ w | s(g) + iv(x ~ .)", many.drop(columns=["z0", "z1"]))


def test_an_endogenous_curve():
    at, tables = np.array([-1.0, 0.0, 1.0]), []
    for seed in range(100):
        z, first, other = np.random.default_rng(seed).standard_normal((3, 1000))
        data = pd.DataFrame({"z": z, "x": 0.8 * z + 0.6 * first}).eval("y = x**2 / 2")
        level, data["y"] = data["y"].mean(), data["y"] + first + other / 2
        curve = semipar.plm("y ~ iv(s(x) ~ z)", data).smooth()
        tables.append(curve.conf_int(at) - (at**2 / 2 - level)[:, None])
    lower, upper, estimate = (
        np.array([t[c] for t in tables]) for c in ("lower", "upper", "estimate")
    )
    assert np.mean((lower < 0) & (upper > 0), axis=0).min() > 0.88
    assert np.abs(estimate.mean(axis=0)).max() < 0.05
    assert np.median(upper - lower) < 0.6
    assert curve.test("linear").pvalue < 0.001
    convex = semipar.plm('y ~ iv(s(x, shape="convex") ~ z)', data).smooth().predict()
    assert np.diff(convex, 2).min() > -1e-9


@pytest.mark.parametrize(
    ("formula", "error", "words"),
    [
        ("y ~ iv(x + w ~ z0)", IdentificationError, "2 endogenous columns need"),
        ("y ~ z0 | iv(x ~ z0 + z1)", FormulaError, "'z0' is both a regressor and an instrument"),
        ("y ~ s(g) + iv(x ~ I(g^2))", IdentificationError, "absorbs"),
        ("y ~ x | iv(x ~ z0)", FormulaError, "'x' is endogenous"),
        ("y ~ I(x^2) | iv(x ~ z0)", FormulaError, "'x' is endogenous"),
        ("y ~ w | iv(x ~ z0 + I(2 * w))", IdentificationError, "adds nothing"),
        ("y ~ fe(firm) + iv(x ~ firm)", IdentificationError, "the fixed effects"),
        ("y ~ iv(s(x) ~ I(z0 > 0))", IdentificationError, "a binary instrument"),
        ("y ~ . | iv(x ~ .)", FormulaError, "both the controls and the instruments"),
        ("y ~ w | iv(x ~ y)", FormulaError, "explained by the model"),
    ],
)
def test_refusals(formula, error, words):
    with pytest.raises(error, match=words):
        semipar.plm(formula, sample())


@pytest.mark.parametrize("kind", ["HC1", "HC2"])
def test_instruments_that_mark_the_clusters_are_never_strong(kind):
    fit = semipar.plm("y ~ w | iv(x ~ C(firm))", sample(), cluster="firm", cov_type=kind)
    assert fit.diagnostics.is_weak
    assert fit.anderson_rubin() == [(-np.inf, np.inf)]
    assert "Strong" not in str(fit)


@pytest.mark.parametrize("formula", ["y ~ w | iv(x ~ .)", "y ~ . | iv(x ~ z0)"])
def test_a_dot_leaves_out_functions_of_the_endogenous(formula):
    data = sample()[["y", "x", "w", "z0"]]
    fit = semipar.plm(formula, data.assign(square=data["x"] ** 2))
    assert "endogenous" in fit.omitted["square"]
    assert_allclose(fit.params, semipar.plm(formula, data).params)
