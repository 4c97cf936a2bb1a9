"""Chosen treatments, and a binary outcome under selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import assert_covers, assert_share
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import semipar
from semipar import FormulaError, IdentificationError, SemiparError

SWITCH, TREAT = (f"y ~ x | {call}(d ~ x + z)" for call in ("switch", "treat"))
BINARY = "high ~ x | select(d ~ x + z)"
FITS = [
    (semipar.heckman, SWITCH, {}),
    (semipar.heckman, TREAT, {"weights": "w"}),
    (semipar.heckman, SWITCH, {"method": "twostep", "cluster": "firm"}),
    (semipar.plm, TREAT, {"cluster": "firm"}),
    (semipar.plm, SWITCH + " + s(g)", {"weights": "w"}),
]


def sample(seed=0, rows=1000, slope=0.8):
    """The gain is 1 + 0.5 x - slope * v, and those with a low v choose the treatment."""
    generator = np.random.default_rng(seed)
    x, z, v, noise = generator.standard_normal((4, rows))
    d = 0.4 * x + z > v
    y = x + 0.4 * v + noise + d * (1 + 0.5 * x - slope * v)
    data = pd.DataFrame({"y": y, "d": 1 * d, "x": x, "z": z, "high": 1 * (y > 1.5)})
    return data.assign(
        g=generator.uniform(size=rows), w=generator.uniform(1, 2, rows), firm=np.arange(rows) % 50
    )


def test_a_model_of_one_effect_cannot_test_that():
    effect = semipar.heckman(TREAT, sample()).mte()
    with pytest.raises(IdentificationError, match="assumes that form"):
        effect.test("constant")
    assert effect.test("zero").pvalue < 0.001


def test_switching_equals_a_plain_optimiser():
    data = sample(rows=400)
    y, d, x, z = data[["y", "d", "x", "z"]].to_numpy().T

    def rows(point):
        level, slope, sigma, rho = (np.where(d, point[7 + at], point[3 + at]) for at in range(4))
        error, index = (y - level - slope * x) / sigma, point[0] + point[1] * x + point[2] * z
        tilted = (2 * d - 1) * (index + rho * error) / np.sqrt(1 - rho**2)
        return stats.norm.logpdf(error) - np.log(sigma) + special.log_ndtr(tilted)

    fit = semipar.heckman(SWITCH, data, cov_type="HC0")
    point = np.r_[fit.selection.params, *(np.r_[r.params, r.sigma, r.rho] for r in fit.regimes)]
    assert_allclose(fit.llf, rows(point).sum())
    assert (
        -optimize.minimize(lambda p: -rows(p).sum(), point, method="Nelder-Mead").fun
        < fit.llf + 1e-6
    )
    influence = approx_fprime(point, rows, centered=True) @ np.linalg.inv(
        approx_hess(point, lambda p: rows(p).sum())
    )
    assert_allclose(fit.bse, np.linalg.norm(influence, axis=0)[[3, 4, 7, 8]], rtol=1e-4)
    assert_allclose(fit.aic, 22 - 2 * fit.llf)

    def on_treated(point):
        index = point[0] + point[1] * x + point[2] * z
        gains = special.ndtr(index) * (point[7] - point[3] + (point[8] - point[4]) * x)
        gains += (point[9] * point[10] - point[5] * point[6]) * stats.norm.pdf(index)
        return gains.sum() / special.ndtr(index).sum()

    expected = (
        on_treated(point),
        np.linalg.norm(influence @ approx_fprime(point, on_treated, centered=True)),
    )
    assert_allclose(fit.treatment_effects().loc["ATT"].iloc[:2], expected, rtol=1e-4)


def test_one_error_gives_one_effect():
    fit = semipar.heckman(TREAT, sample())
    assert_allclose(fit.treatment_effects().iloc[:, :2], [[fit.params["d"], fit.bse["d"]]] * 3)
    assert_allclose(fit.mte().predict(), fit.params["d"])


@pytest.mark.parametrize(("model", "formula", "options"), FITS)
def test_units_row_order_and_predictions(model, formula, options):
    data = sample()
    moved = data.eval("y = 100 * y + 7").eval("x = x / 50 + 3").sample(frac=1, random_state=0)
    moved["d"] = moved["d"].map({0: "no", 1: "yes"})
    fit, other = (model(formula, own, **options) for own in (data, moved))
    other = pickle.loads(pickle.dumps(other))
    columns = ["estimate", "lower", "upper"]
    assert_allclose(
        100 * fit.treatment_effects()[columns], other.treatment_effects()[columns], 1e-5
    )
    assert_allclose(100 * fit.mte().conf_int(), other.mte().conf_int(), atol=1e-2)
    assert_allclose(fit.predict(data), fit.fittedvalues, atol=1e-9)
    assert_allclose(fit.get_prediction(data).se_mean, fit.get_prediction().se_mean)
    assert fit.predict(data.assign(d=np.nan)).isna().all()
    assert_allclose(
        fit.bootstrap(100, progress=False).bse, fit.tidy(terms=fit.params.index)["se"], 0.3
    )
    assert "ATT" in str(fit) + str(semipar.compare([fit]))
    assert fit.marginal_effects().loc["z", "pvalue"] < 1e-6
    assert len(fit.plot().axes) == 2


def test_each_side_is_a_selection_model():
    data = sample()
    fit = semipar.plm(SWITCH, data)
    for side, regime in enumerate(fit.regimes):
        alone = semipar.plm(f"y ~ x | select(I(d == {side}) ~ x + z)", data, penalty=None)
        assert_allclose(regime.tidy().iloc[:, :2], alone.tidy().iloc[:, :2], rtol=0.01)
    assert list(fit.params.index) == ["d[0]:x", "d[1]:x"]


def test_each_side_has_its_curve():
    data = sample(rows=3000).eval("y = y + d * 2 * g")
    fit = semipar.plm(SWITCH + " + s(g)", data)
    slopes = [fit.smooth("g", level=side).average_derivative().iloc[0] for side in (0, 1)]
    assert all(
        own["lower"] < truth < own["upper"] for own, truth in zip(slopes, (0, 2), strict=True)
    )
    assert abs(fit.treatment_effects().iloc[0, 0] - 2) < 0.3


@pytest.mark.parametrize("model", [semipar.heckman, semipar.plm])
def test_effects_cover(model):
    at, effects, curves, same = np.array([0.3, 0.5, 0.7]), [], [], []
    for seed in range(150):
        fit = model(SWITCH, data := sample(seed))
        table = fit.treatment_effects().iloc[:1]
        ends, observed = table.iloc[0, -2:].to_numpy(), 1 + 0.5 * data["x"].mean()
        effects.append(
            table - observed - 0.8 * np.diff(stats.norm.pdf(special.ndtri(ends)))[0] / np.ptp(ends)
        )
        curves.append(fit.mte().conf_int(at) - observed)
        same.append(model(SWITCH, sample(seed, slope=0)).mte().test("constant").pvalue < 0.05)
    assert_covers(effects, 0.0)
    assert_covers(curves, -0.8 * special.ndtri(at))
    assert_share(same, 0.05)
    assert model(SWITCH, sample(rows=4000)).mte().test("constant").pvalue < 0.01


def test_nothing_is_said_off_the_support():
    fit = semipar.plm(SWITCH, sample())
    low, high = fit.treatment_effects().iloc[0, -2:]
    assert 0 < low < 0.2 < 0.8 < high < 1
    assert fit.mte().conf_int([low / 2, 0.5]).isna().all(axis=1).tolist() == [True, False]
    assert f"{low:.3f} to {high:.3f}" in " ".join(str(fit).split())


@pytest.mark.parametrize("call", ["switch", "treat"])
def test_wide(call):
    data = sample(rows=600)[["y", "d", "x", "z"]]
    narrow = semipar.plm(f"y ~ x | {call}(d ~ x + z)", data).treatment_effects()
    noise = pd.DataFrame(np.random.default_rng(1).standard_normal((600, 600))).add_prefix("c")
    fit = semipar.plm(f"y ~ . - z | {call}(d ~ .)", data.join(noise))
    assert (abs(fit.treatment_effects() - narrow)["estimate"] < narrow["se"]).all()
    assert len(fit.lasso_params) == 601 * (1 + (call == "switch"))
    assert "ATE" in str(fit)


def test_a_level_on_one_side_has_no_effect():
    data = sample().eval("rare = 1 * (d == 1) * (firm == 0)")
    with pytest.raises(IdentificationError, match="d = 0, 'rare' is constant"):
        semipar.plm("y ~ x + rare | switch(d ~ x + z)", data)
    fit = semipar.heckman("y ~ . - z | switch(d ~ x + z)", data[["y", "d", "x", "z", "rare"]])
    with pytest.raises(IdentificationError, match="one side only"):
        fit.treatment_effects()
    assert "one side only" in " ".join(str(fit).split())


def test_rows_without_an_outcome_stay_in_the_population():
    data = sample(rows=20_000).eval("y = y + 3 * d * x")
    gaps = data.assign(y=data["y"].mask((data["d"] == 1) & (data["g"] < 0.5)))
    whole, part = (semipar.plm(SWITCH, own).treatment_effects() for own in (data, gaps))
    assert (abs(whole - part)["estimate"] < 2 * part["se"]).all()


@pytest.mark.parametrize(
    ("model", "formula", "error", "words"),
    [
        (semipar.plm, "y ~ x | switch(d ~ x)", IdentificationError, "exclusion restriction"),
        (semipar.heckman, "y ~ x + d | treat(d ~ x + z)", FormulaError, "leave it out there"),
        (semipar.heckman, "y ~ x | treat(d ~ z) + select(d ~ z)", FormulaError, "only"),
        (semipar.plm, "y ~ s(g, by=x) | switch(d ~ z)", FormulaError, "takes no by"),
        (semipar.plm, "seen ~ x | switch(d ~ z)", SemiparError, r"use select\(\)"),
    ],
)
def test_refusals(model, formula, error, words):
    data = sample()
    with pytest.raises(error, match=words):
        model(formula, data.assign(seen=data["y"].where(data["d"] == 1)))


def test_without_an_excluded_variable_it_says_what_it_rests_on():
    fit = semipar.heckman("y ~ x + z | treat(d ~ x + z)", sample())
    assert "rests on normal errors alone" in " ".join(str(fit).split())


def test_a_binary_outcome_equals_numerical_integration():
    data = sample(rows=300)
    high, d, x, z = data[["high", "d", "x", "z"]].to_numpy().T
    fit = semipar.heckman(BINARY, data, family="probit", cov_type="HC0")
    nodes, weights = np.polynomial.legendre.leggauss(40)

    def both(first, second, rho):
        """Plackett's integral of the density over the correlation."""
        r = rho * (nodes[:, None] + 1) / 2
        density = np.exp(-(first**2 - 2 * r * first * second + second**2) / (2 - 2 * r**2))
        return special.ndtr(first) * special.ndtr(second) + rho / 2 * (
            weights @ (density / np.sqrt(1 - r**2))
        ) / (2 * np.pi)

    def rows(point):
        index, sign = point[2] + point[3] * x + point[4] * z, 2 * high - 1
        return np.log(
            np.where(
                d,
                both(index, sign * (point[0] + point[1] * x), sign * point[5]),
                special.ndtr(-index),
            )
        )

    def effect(point):
        ahead, behind = (
            both(
                index := point[2] + point[3] * own + point[4] * z,
                point[0] + point[1] * own,
                point[5],
            )
            / special.ndtr(index)
            for own in (x + 1e-4, x - 1e-4)
        )
        return np.mean((ahead - behind)[d == 1]) / 2e-4

    point = np.r_[fit.params, fit.selection.params, fit.rho]
    scores = approx_fprime(point, rows, centered=True)
    assert_allclose(fit.llf, rows(point).sum())
    assert_allclose(scores.sum(axis=0), 0, atol=1e-5)
    influence = scores @ np.linalg.inv(approx_hess(point, lambda p: rows(p).sum()))
    assert_allclose(
        [*fit.bse, fit.maxima[0].rho_se], np.linalg.norm(influence, axis=0)[[0, 1, 5]], 1e-4
    )
    expected = (
        effect(point),
        np.linalg.norm(influence @ approx_fprime(point, effect, centered=True)),
    )
    assert_allclose(fit.marginal_effects().loc["x"].iloc[:2], expected, rtol=1e-3)
    assert_allclose(
        fit.predict(kind="unconditional"), special.ndtr(point[0] + point[1] * x[d == 1])
    )
    assert "the event is high = 1" in str(fit)
    assert not (fit.predict({"x": [0, 0, 0], "z": [-5, -9, -40]}) > 1).any()


def test_a_binary_outcome_covers():
    fits = [semipar.heckman(BINARY, sample(seed), family="probit") for seed in range(150)]
    assert_covers([fit.tidy() for fit in fits], np.array([-0.5, 1.5]) / np.hypot(0.4, 1))
    assert_allclose(fits[0].bootstrap(60, progress=False).bse, fits[0].bse, rtol=0.35)


def test_a_binary_instrument_gives_a_straight_marginal_effect():
    fit = semipar.plm(
        "y ~ x | switch(d ~ x * z)", sample(rows=3000).eval("z = z > 0").eval("y = y + x**2")
    )
    assert_allclose(np.diff(fit.mte().predict()[1:-1], 2), 0, atol=1e-7)
    assert "assumed to be a line" in " ".join(str(fit).split())
