"""Additive models against statsmodels and against a known truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import with_groups

import semipar
from semipar.simulate import GregoryMammenWahl
from semipar.smoothers import Kernel, Series

DESIGN = GregoryMammenWahl("quad", rows=300, curves=40)


def test_few_curves_are_least_squares():
    data = DESIGN(0).data
    result = semipar.plm("y ~ x9 | s(x1, df=5) + s(x2, df=6)", data)
    expected = smf.ols("y ~ x9 + bs(x1, df=5) + bs(x2, df=6)", data).fit(cov_type="HC2")
    assert result.penalty_level is None
    assert_allclose(result.fittedvalues, expected.fittedvalues, atol=1e-9)
    assert_allclose(result.bse["x9"], expected.bse["x9"])


def test_selects_curves_and_gives_any_other():
    result = semipar.additive("y ~ s(.)", DESIGN(0).data, focus="x30")
    assert result.selected == ["s(x1)", "s(x2)", "s(x3)", "s(x30)"]
    assert "Bonferroni" in str(result)
    band = result.smooth("x17").conf_int(simultaneous=True)
    assert ((band["lower"] < 0) & (band["upper"] > 0)).all()
    assert (band["upper"] > result.smooth("x17").conf_int()["upper"]).all()


@pytest.mark.parametrize("penalty", ["auto", "cv", 0.3])
def test_linear_terms_categories_and_discrete_columns(generator, penalty):
    data = with_groups(DESIGN(1).data).assign(
        region=generator.choice(list("abc"), 300),
        kids=generator.integers(4, size=300),
        tied=generator.poisson(6, 300),
    )
    data["y"] += 0.5 * data["kids"] + (data["region"] == "b")
    result = semipar.additive("y ~ s(.)", data, weights="w", cluster="firm", penalty=penalty)
    assert list(result.params.index) == ["region[T.b]", "region[T.c]", "kids"]
    assert (abs(result.params - [1, 0, 0.5]) < 3.5 * result.bse).all()
    assert (abs(result.lasso_params - [1, 0, 0.5]) < 3.5 * result.bse).all()
    assert "Entered linearly" in str(result)
    assert (result.smooth("tied").conf_int([3, 6, 9])["se"] < 0.5).all()
    assert_allclose(result.predict(data), result.fittedvalues)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resmooth": None},
        {"resmooth": Kernel(degree=0)},
        {"resmooth": Kernel()},
        {"basis": "legendre", "resmooth": Series("legendre", df=7)},
        {"nodewise_penalty": "cv", "variance": "slides"},
    ],
    ids=str,
)
def test_debiased_variants(options):
    draw = DESIGN(2)
    result = semipar.additive("y ~ s(.)", draw.data, method=semipar.Debiased(**options))
    found = result.smooth("x1").conf_int(DESIGN.points)
    assert (abs(found["estimate"] - list(draw.truth.values())) < 3.5 * found["se"]).all()
    assert (found["se"] < 0.6).all()


def test_corrected_variance_is_the_derivative_of_the_estimator():
    data = GregoryMammenWahl("line", rows=60, curves=6)(0).data
    method = semipar.Debiased(df=5, nuisance_df=4, resmooth=None, nodewise_penalty=0.05)

    def at_points(outcome):
        result = semipar.additive(
            "y ~ s(.)", data.assign(y=outcome), method=method, penalty=0.2, cov_type="nonrobust"
        )
        return result.smooth("x1").conf_int([-1, 0, 1])

    base = at_points(data["y"])
    slopes = [
        (at_points(data["y"] + step)["estimate"] - base["estimate"]) / 1e-3
        for step in 1e-3 * np.eye(60)
    ]
    noise = base["se"] / np.linalg.norm(slopes, axis=0)
    assert_allclose(noise, noise.mean(), rtol=2e-3)


def test_linear_lasso_coefficients_are_optimal():
    data = GregoryMammenWahl("line", rows=100, curves=60)(0).data
    formula = "y ~ . - x1 - x2 | s(x1, df=1) + s(x2, df=1)"
    grouped = semipar.additive(formula, data, penalty=0.1, focus=["x9", "x1", "x2"]).lasso_params
    # With blocks of one column it is a Lasso, on what the unpenalised terms leave of each.
    fixed = smf.ols("y ~ x1 + x2 + x9", data).fit().model.exog
    columns = data[grouped.index.drop("x9")]
    left = columns - fixed @ np.linalg.lstsq(fixed, columns, rcond=None)[0]
    pull = left.T @ (data["y"] - columns @ grouped.drop("x9")) / 100 / left.std(ddof=0)
    assert_allclose(pull[grouped.drop("x9") != 0].abs(), 0.1, rtol=1e-5)


def test_a_curve_in_a_function_of_another(houses):
    result = semipar.additive("lprice ~ s(.) - price", houses)
    assert result.omitted["s(agesq)"].startswith("is a function of age")
    with pytest.raises(semipar.IdentificationError, match="absorbs"):
        semipar.additive("lprice ~ s(area) + s(larea)", houses)


@pytest.mark.parametrize("penalty", ["auto", "cv"])
def test_curves_in_near_copies_of_a_column(penalty):
    for seed in range(12):
        generator = np.random.default_rng(seed)
        x = generator.standard_normal((300, 1)) + 0.01 * generator.standard_normal((300, 12))
        data = (
            pd.DataFrame(x)
            .add_prefix("x")
            .assign(y=np.sin(x[:, 0]) + generator.standard_normal(300))
        )
        result = semipar.additive("y ~ s(.)", data, penalty=penalty)
        assert result.selected and np.std(result.fittedvalues - np.sin(x[:, 0])) < 0.5


def test_the_p_values_of_searched_curves_are_multiplied():
    result = semipar.additive("y ~ s(.)", DESIGN(0).data, focus="x30")
    row = next(row for row in result.summary().tables[-1].rows if row[0] == "s(x30)")
    assert result.smooth("x30").test().pvalue < 1
    assert float(row[3]) == round(min(40 * result.smooth("x30").test().pvalue, 1), 3)


def test_a_curves_confounder_is_controlled_though_the_outcome_hides_it(generator):
    """Its effect is too weak for the outcome's Lasso, but it drives x1."""
    data = GregoryMammenWahl("line", rows=400, curves=40, active=1)(0).data
    data["x1"] = data["x2"] + 0.2 * data["x1"]
    data["y"] = data["x9"] + generator.standard_normal(400)
    fits = (
        semipar.additive("y ~ s(.)", data, penalty="plugin"),
        semipar.additive("y ~ s(x1) + s(x2) + s(x9)", data),
    )
    assert_allclose(*(fit.smooth("x1").conf_int([-2, 2])["se"] for fit in fits), rtol=0.3)
