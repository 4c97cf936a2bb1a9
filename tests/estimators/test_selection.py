"""Selection models against statsmodels, numerical derivatives and a known truth."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from samples import SELECTION, selected, with_groups
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import semipar
from semipar.simulate import Zhu
from semipar.smoothers import BY_NAME, Lipschitz

MROZ = (
    "lwage ~ educ + exper + I(exper^2)"
    " | select(inlf ~ educ + exper + I(exper^2) + nwifeinc + age + kidslt6 + kidsge6)"
)


def matrices(data):
    return sm.add_constant(data[["x0", "x1"]]).to_numpy(), sm.add_constant(
        data[["x0", "x1", "z"]]
    ).to_numpy()


def row_logliks(point, data):
    (x, w), sigma, rho = matrices(data), point[-2], point[-1]
    error, index = (data["y"].fillna(0).to_numpy() - x @ point[:3]) / sigma, w @ point[3:7]
    seen = (
        stats.norm.logpdf(error)
        - np.log(sigma)
        + stats.norm.logcdf((index + rho * error) / np.sqrt(1 - rho**2))
    )
    return np.where(data["d"], seen, stats.norm.logcdf(-index))


def test_wooldridge_example_17_5(mroz):
    result = semipar.heckman(MROZ, mroz, method="twostep")
    assert_allclose(
        result.params[["educ", "exper", "inverse_mills"]], [0.109, 0.044, 0.032], atol=5e-4
    )
    assert_allclose(
        result.bse[["educ", "exper", "inverse_mills"]], [0.016, 0.016, 0.134], atol=5e-4
    )
    assert round(result.diagnostics.mills_r2, 2) == 0.54


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_probit(cov_type):
    data = selected()
    expected = sm.Probit(data["d"], matrices(data)[1]).fit(disp=0, cov_type=cov_type)
    result = semipar.plm(SELECTION, data, cov_type=cov_type)
    assert_allclose(
        [result.selection.params, result.selection.bse], [expected.params, expected.bse], rtol=1e-6
    )
    assert_allclose(result.diagnostics.pseudo_r2, expected.prsquared)
    effects, theirs = result.marginal_effects("probability"), expected.get_margeff()
    assert_allclose(effects[["estimate", "se"]].T, [theirs.margeff, theirs.margeff_se], rtol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC0", "weights": "w", "cluster": "firm"}], ids=str
)
def test_likelihood_against_numerical_derivatives(options):
    data = with_groups(selected())
    result = semipar.heckman(SELECTION, data, **options)
    weights = (data["w"] / data["w"].mean()).to_numpy() if options else np.ones(len(data))
    point = np.r_[result.params, result.selection.params, result.sigma, result.rho]
    scores = approx_fprime(point, row_logliks, args=(data,), centered=True) * weights[:, None]
    cov = np.linalg.inv(-approx_hess(point, lambda at: weights @ row_logliks(at, data)))
    if options:
        sums = pd.DataFrame(scores).groupby(data["firm"]).sum().to_numpy()
        cov = cov @ sums.T @ sums @ cov
    assert_allclose(result.llf, weights @ row_logliks(point, data))
    assert abs(scores.sum(axis=0)).max() < 1e-5
    best = result.maxima[0]
    assert_allclose(
        np.r_[result.bse, result.selection.bse, best.sigma_se, best.rho_se],
        np.diag(cov) ** 0.5,
        rtol=1e-4,
    )


def test_two_step_against_heckmans_formula():
    data = selected()
    result, (x, w), seen = (
        semipar.heckman(SELECTION, data, method="twostep"),
        matrices(data),
        data["d"] == 1,
    )
    probit = sm.Probit(data["d"], w).fit(disp=0)
    index = (w @ probit.params.to_numpy())[seen]
    ratio = stats.norm.pdf(index) / stats.norm.cdf(index)
    x, delta = np.column_stack([x[seen], ratio]), ratio * (ratio + index)
    second = sm.OLS(data["y"][seen].to_numpy(), x).fit()
    variance = np.mean(second.resid**2) + second.params[-1] ** 2 * delta.mean()
    rho2, link, bread = (
        second.params[-1] ** 2 / variance,
        x.T * delta @ w[seen],
        np.linalg.inv(x.T @ x),
    )
    meat = x.T * (1 - rho2 * delta) @ x + rho2 * link @ probit.cov_params().to_numpy() @ link.T
    assert_allclose(result.params, second.params, rtol=1e-6)
    assert_allclose(result.cov_params(), variance * bread @ meat @ bread, rtol=1e-5)


def test_the_highest_of_several_maxima(mroz):
    data = mroz.assign(kids=mroz["kidslt6"] + mroz["kidsge6"] > 0)
    formula = "wage ~ exper + I(exper^2) + educ + city"
    formula += " | select(inlf ~ age + I(age^2) + faminc + kids + educ)"
    result = semipar.heckman(formula, data)
    assert_allclose([maximum.llf for maximum in result.maxima], [-1479.654, -1581.258], atol=1e-2)
    # Many rows take the path that first tries the starts on a part of them.
    many = semipar.heckman(formula, pd.concat([data] * 10))
    assert_allclose(
        [maximum.rho for maximum in many.maxima], [m.rho for m in result.maxima], atol=1e-6
    )


def test_strong_selection_in_small_samples():
    beyond = boundary = 0
    for seed in range(30):
        data = selected(seed, rows=60, rho=0.95)
        result = semipar.heckman(SELECTION, data, method="twostep")
        assert abs(result.rho) <= 1 and (result.bse > 0).all()
        beyond += "outside [-1, 1]" in " ".join(str(result).split())
        try:
            assert abs(semipar.heckman(SELECTION, data).rho) < 1
        except semipar.IdentificationError as error:
            boundary += "rises all the way" in str(error)
    assert beyond and boundary


@pytest.mark.parametrize("smoother", BY_NAME)
def test_any_smoother_removes_the_bias(smoother):
    data = with_groups(selected(rows=3000, rho=0.9))
    result = semipar.plm(SELECTION, data, smoother=smoother, weights="w", cluster="firm")
    plain = semipar.plm("y ~ x0 + x1", data)
    assert abs(result.params["x0"] - 1) < 3.5 * result.bse["x0"] < abs(plain.params["x0"] - 1)
    assert result.diagnostics.no_selection_test.pvalue < 1e-3
    assert result.diagnostics.no_selection_test == result.smooth().test("zero")
    assert_allclose(result.predict(data.dropna()), result.fittedvalues)
    assert result.get_prediction(data[:50]).se_mean.median() < 0.1


def test_a_curve_beside_the_selection(generator):
    data = selected(rows=2000).assign(g=generator.uniform(-2, 2, 2000)).eval("y = y + sin(2 * g)")
    result = semipar.plm("y ~ x0 + x1 | s(g) + select(d ~ x0 + x1 + z)", data)
    assert abs(result.params["x0"] - 1) < 3.5 * result.bse["x0"]
    assert np.std(result.smooth("g").predict(data["g"]) - np.sin(2 * data["g"].to_numpy())) < 0.15
    assert result.smooth().name == "selection index"


def test_exclusion_restriction():
    formula, data = "y ~ x0 + z | select(d ~ x0 + I(x0^2) + z)", selected()
    with pytest.raises(semipar.IdentificationError, match="exclusion restriction"):
        semipar.plm(formula, data)
    assert "normal errors alone" in " ".join(str(semipar.heckman(formula, data)).split())


def test_the_level_needs_normal_errors():
    result = semipar.plm(SELECTION, selected())
    with pytest.raises(semipar.IdentificationError, match="level of the outcome"):
        result.predict(kind="unconditional")
    assert_allclose(result.marginal_effects("unconditional"), result.tidy(), rtol=1e-6)


@pytest.mark.parametrize("entry", [semipar.plm, semipar.heckman])
def test_effects_are_changes_in_predictions(mroz, entry):
    result, working = (
        entry(MROZ.replace("kidslt6", "C(kidslt6 > 0)"), mroz),
        mroz.dropna(subset="lwage"),
    )
    effects = result.marginal_effects()["estimate"]
    ahead, behind = (
        result.predict(working.eval(f"exper = exper + {h}")).mean() for h in (1e-4, -1e-4)
    )
    assert_allclose(effects["exper"], (ahead - behind) / 2e-4, rtol=1e-4)
    one, none = (result.predict(working.assign(kidslt6=count)).mean() for count in (1, 0))
    assert_allclose(effects["kidslt6[T.1]"], one - none)


def test_zhus_algorithm_ends_near_her_table():
    design, found = Zhu("A", 0.9), []
    for seed in range(30):
        result = semipar.plm(
            design.formula, design(seed).data, smoother=Lipschitz(L=1), penalty="zhu"
        )
        coef = result.lasso_params
        found.append(
            [result.penalty_level, coef["x1"], coef["x200"], len(result.selection.selected)]
        )
    # Her means come from 100 runs.
    margin = 3.5 * np.std(found, axis=0) * np.sqrt(1 / 30 + 1 / 100)
    assert (abs(np.mean(found, axis=0) - [0.230, 0.686, 0.773, 4.2]) < margin).all()


def test_noise_is_no_exclusion_restriction(generator):
    data = selected(rows=300).drop(columns="z")
    noise = pd.DataFrame(
        np.linalg.qr(np.c_[np.ones(300), data[["d", "x0", "x1"]], generator.random((300, 80))])[0][
            :, 4:
        ]
    )
    with pytest.raises(semipar.IdentificationError, match="better than noise"):
        semipar.plm("y ~ x0 + x1 | select(d ~ .)", pd.concat([data, noise], axis=1))


def test_effects_do_not_see_later_changes_to_the_data():
    data = selected().fillna(0.0)
    values = data.to_numpy(copy=True)
    result = semipar.heckman(SELECTION, pd.DataFrame(values, columns=data.columns, copy=False))
    values[:] = 1.0
    assert_allclose(result.marginal_effects(), semipar.heckman(SELECTION, data).marginal_effects())


ENTRIES = {
    "ml": semipar.heckman,
    "twostep": partial(semipar.heckman, method="twostep"),
    "plm": semipar.plm,
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_the_clusters_own_dummies_have_no_standard_errors(entry):
    data = with_groups(selected(rows=6000), clusters=60)
    formula = "y ~ x0 + x1 + C(firm) | select(d ~ x0 + x1 + z + C(firm))"
    result, plain = (ENTRIES[entry](formula, data, cluster=cluster) for cluster in ("firm", None))
    for ours, theirs in ((result, plain), (result.selection, plain.selection)):
        assert ours.bse.filter(like="firm").isna().all()
        # The rows are independent, so only the noise of 60 clusters (9%) sets the two apart.
        assert_allclose(ours.bse[["x0", "x1"]], theirs.bse[["x0", "x1"]], rtol=0.3)
    for kind in ("probability", "conditional"):
        effects = result.marginal_effects(kind)
        assert list(effects.index) == ["x0", "x1", "z"]
        assert_allclose(effects["se"], plain.marginal_effects(kind)["se"], rtol=0.3)
    assert "No standard error" in repr(result.get_prediction(data[:2], "probability"))


@pytest.mark.parametrize("seed", range(30))
def test_a_wide_probit_keeps_one_of_two_near_copies(seed):
    generator = np.random.default_rng(seed)
    data = pd.DataFrame(generator.standard_normal((400, 60))).add_prefix("x")
    data["x1"] = data["x0"] + 1e-5 * data["x1"]
    data["d"] = 1 * (data["x0"] + data["x2"] + generator.standard_normal(400) > 0)
    result = semipar.plm("y ~ x3 | select(d ~ .)", data.assign(y=generator.standard_normal(400)))
    assert len({"x0", "x1"} & set(result.selection.selected)) == 1


def test_a_prediction_carries_both_equations_errors():
    data = selected()
    result, (x, w) = semipar.heckman(SELECTION, data), matrices(data[:5])
    point = np.r_[result.params, result.selection.params, result.sigma, result.rho]
    cov = np.linalg.inv(-approx_hess(point, lambda at: row_logliks(at, data).sum()))

    def conditional(at):
        return x @ at[:3] + at[-1] * at[-2] * stats.norm.pdf(w @ at[3:7]) / stats.norm.cdf(
            w @ at[3:7]
        )

    slopes = approx_fprime(point, conditional, centered=True)
    assert_allclose(
        result.get_prediction(data[:5]).se_mean, np.diag(slopes @ cov @ slopes.T) ** 0.5, rtol=1e-4
    )
    wald = (np.arctanh(result.rho) * (1 - result.rho**2)) ** 2 / cov[-1, -1]
    assert_allclose(result.diagnostics.rho_wald_test.statistic, wald, rtol=1e-4)


def test_effects_are_averaged_with_the_weights():
    data = selected().eval("w = exp(x0)")
    result = semipar.heckman(SELECTION, data, weights="w")
    index = stats.norm.ppf(result.predict(data, "probability"))
    expected = np.average(stats.norm.pdf(index), weights=data["w"]) * result.selection.params["z"]
    assert_allclose(result.marginal_effects("probability")["estimate"]["z"], expected, rtol=1e-5)
