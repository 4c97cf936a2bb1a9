"""Levels of a category whose rows are all selected, or none."""

from functools import partial

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import assert_covers, selected
from scipy import stats

import semipar

FORMULA = "y ~ x0 + x1 | select(d ~ x0 + x1 + z + C(k))"
MODELS = {
    "plm": semipar.plm,
    "ml": semipar.heckman,
    "twostep": partial(semipar.heckman, method="twostep"),
}


def with_rare_levels(seed=0):
    """The base level and level 1 are always selected, and level 2 never."""
    data, generator = selected(seed, 700), np.random.default_rng(seed + 1000)
    data["k"] = np.r_[np.repeat([0, 1, 2], [12, 8, 10]), generator.integers(3, 25, 670)]
    data.loc[:19, "y"] = (1 + data["x0"] + 0.5 * data["x1"] + generator.standard_normal(700))[:20]
    data.loc[:29, "d"] = 1 * (data["k"][:30] < 2)
    return data


@pytest.mark.parametrize("model", MODELS)
def test_such_rows_leave_the_probit_and_stay_in_the_outcome(model):
    data = with_rare_levels()
    result = MODELS[model](FORMULA, data)
    assert (result.nobs, result.nobs_selected) == (700, data["d"].sum())
    text = " ".join(str(result).split())
    assert (
        "20 rows are in levels of which all" in text
        and "10 rows are in levels of which none" in text
    )
    chances = result.predict(data, "probability")
    assert_allclose(chances[:30], data["d"][:30], atol=1e-12)
    assert_allclose(chances, result.predict(kind="probability"))
    assert_allclose(result.predict(data[data["d"] == 1]), result.fittedvalues)
    if model != "ml":
        expected = smf.probit("d ~ x0 + x1 + z + C(k)", data[30:]).fit(
            disp=0, cov_type=result.cov_type.replace("2", "0")
        )
        assert_allclose(chances[30:], expected.predict(), rtol=1e-6)
        assert_allclose(
            result.selection.bse["z"], expected.bse["z"], rtol=1e-6 if model == "twostep" else 0.05
        )


def test_their_mills_ratio_is_zero():
    data = with_rare_levels()
    index = smf.probit("d ~ x0 + x1 + z + C(k)", data[30:]).fit(disp=0).fittedvalues
    data["mills"] = np.r_[np.zeros(30), stats.norm.pdf(index) / stats.norm.cdf(index)]
    expected = smf.ols("y ~ x0 + x1 + mills", data[data["d"] == 1]).fit()
    assert_allclose(MODELS["twostep"](FORMULA, data).params, expected.params, rtol=1e-6)


def test_they_add_a_normal_density_to_the_likelihood():
    data = with_rare_levels()
    result = semipar.heckman(FORMULA, data)
    error = (data["y"] - result.predict(data, "unconditional")) / result.sigma
    index = stats.norm.ppf(result.predict(data, "probability"))
    chance = stats.norm.logcdf((index + result.rho * error) / np.sqrt(1 - result.rho**2))
    rows = np.where(
        data["d"],
        stats.norm.logpdf(error) - np.log(result.sigma) + chance,
        stats.norm.logcdf(-index),
    )
    assert_allclose(result.llf, rows.sum())


@pytest.mark.parametrize("model", MODELS)
def test_coverage(model):
    tables = [
        MODELS[model](FORMULA, with_rare_levels(seed)).tidy(terms=["x0", "x1"])
        for seed in range(400)
    ]
    assert_covers(tables, [1, 0.5])


def test_a_level_that_is_settled_once_another_is_set_aside():
    data = with_rare_levels().assign(h=np.arange(700) % 3 + 1)
    data.loc[[0, 1, 40, 41], ["h", "d"]] = [[0, 1], [0, 1], [0, 0], [0, 0]]
    result = semipar.plm(FORMULA.replace("C(k)", "C(h) + C(k)"), data)
    assert_allclose(
        result.predict(data.loc[[0, 1, 40, 41]], "probability"), [1, 1, 0, 0], atol=1e-12
    )


def test_a_category_that_settles_all_its_levels_but_one():
    with pytest.raises(semipar.IdentificationError, match=r"C\(k < 2\).*separation"):
        semipar.plm(FORMULA.replace("C(k)", "C(k < 2)"), with_rare_levels())


@pytest.mark.parametrize("terms", ["C(h) + C(k)", "C(k) + C(h)"])
def test_what_such_levels_leave_unknown(terms):
    data = with_rare_levels().assign(h=np.arange(700) % 3 + 1)
    data.loc[40:45, ["h", "d"]] = 0
    result = MODELS["twostep"](FORMULA.replace("C(k)", terms), data)
    new = data.loc[[0, 0, 25]].assign(h=[0, 1, 1])
    assert_allclose(result.predict(new, "probability"), [np.nan, 1, 0], atol=1e-12)
    assert result.get_prediction(new).summary_frame().isna().all(axis=1).tolist() == [
        True,
        False,
        True,
    ]


def test_hc1_does_not_depend_on_where_such_rows_stand():
    data = with_rare_levels()
    assert_allclose(
        *(MODELS["twostep"](FORMULA, d, cov_type="HC1").bse for d in (data, data[::-1]))
    )
