"""Redundant columns, empty cells and fixed effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import partially_linear, selected
from sklearn.ensemble import RandomForestRegressor

import semipar


def panel(seed=0, states=25, years=22, columns=8):
    """The states' and years' effects confound x0, whose own effect is zero."""
    generator = np.random.default_rng(seed)
    state, year = np.divmod(np.arange(states * years), years)
    data = pd.DataFrame(generator.standard_normal((len(state), columns))).add_prefix("x")
    effects = generator.standard_normal(states)[state] + generator.standard_normal(years)[year]
    data["x0"] += effects
    density = np.exp(state + 20.0 * np.sign(state) + generator.normal(0, 3, len(state))) ** 0.1
    y = effects + data["x1"] + generator.standard_normal(len(state))
    return data.assign(state=state, year=year + 1980, density=density, y=y)


CONTROLS = "y ~ x0 + (x1 + x2 + x3 + x4 + x5)^2 + C(state) + C(year)"


@pytest.mark.parametrize("penalty", ["plugin", "cv", "sqrt", 0.5])
@pytest.mark.parametrize("curve", ["", "| s(x6)", "| s(x6) + s(x7)"])
def test_fixed_effects_stay_under_every_penalty(penalty, curve):
    if penalty == "sqrt" and "x7" in curve:
        penalty = 50.0  # Several curves have no square-root rule.
    data = panel()
    result = semipar.plm(CONTROLS + curve, data, penalty=penalty, focus="x0", cluster="state")
    assert sum(name.startswith("C(") for name in result.selected) == 24 + 21
    found = result.tidy(terms="x0").iloc[0]
    expected = (
        semipar.plm("y ~ x0 + x1 + C(state) + C(year)", data, cluster="state")
        .tidy(terms="x0")
        .iloc[0]
    )
    assert abs(found["estimate"] - expected["estimate"]) < expected["se"]
    assert_allclose(found["se"], expected["se"], rtol=0.3)
    assert abs(result.resid.groupby(data["state"]).mean()).max() < 1e-9
    assert "and the fixed effects" in " ".join(str(result).split())


@pytest.mark.parametrize("penalty", ["plugin", "zhu"])
def test_fixed_effects_stay_in_both_equations_of_a_selection_model(generator, penalty):
    noise = pd.DataFrame(generator.standard_normal((900, 90))).add_prefix("v")
    data = pd.concat([selected(rows=900), noise], axis=1).assign(k=np.arange(900) % 20)
    result = semipar.plm("y ~ . - z - k + C(k) | select(d ~ . - k + C(k))", data, penalty=penalty)
    assert len(result.selection.params) < 40
    for names in (result.selected, result.selection.selected, result.selection.params.index):
        assert sum(name.startswith("C(k)") for name in names) == 19


def test_a_state_at_the_end_of_the_index_is_no_function_of_it():
    data = panel()
    data["state"] = (data["state"] + 5) % 25
    assert data.nsmallest(22, "density")["state"].nunique() == 1
    result = semipar.plm("y ~ x0 + C(state) + C(year) | s(log(density), df=5)", data)
    expected = smf.ols("y ~ x0 + C(state) + C(year) + bs(np.log(density), df=5)", data).fit()
    assert_allclose(result.params["x0"], expected.params["x0"])


@pytest.mark.parametrize(
    "terms",
    ["C(year) | s(year)", "C(floor(x1)) | s(x1)", "C(year) + C(state) | s(I(year + state))"],
)
def test_a_category_that_leaves_a_curve_unidentified(terms):
    with pytest.raises(semipar.IdentificationError, match=r"s\("):
        semipar.plm(f"y ~ x0 + {terms}", panel())


def test_state_trends():
    formula, data = "y ~ x0 + C(state) + C(year) + C(state):year", panel()
    result, expected = (
        semipar.plm(formula, data),
        smf.ols(formula, data.eval("year = year - 1990")).fit(),
    )
    assert_allclose(result.params["x0"], expected.params["x0"])
    assert_allclose(result.predict(data), expected.fittedvalues, atol=1e-7)
    assert result.df_resid == expected.df_resid
    assert list(result.omitted) == ["C(state)[24]:year"]
    assert "relative to what was left out" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("terms", "blamed"),
    [
        ("C(state // 5) + C(state)", r"'C\(state // 5\)'"),
        ("I(state^2) + C(state % 5) * C(state // 5)", r"'I\(state \*\* 2\)'"),
        ("poly(year % 4, 2) + C(year % 4)", r"'poly\(year % 4, 2\)'"),
        ("C(year % 2) * C(year % 4 == 1)", r"'C\(year % 2\)\[T.1\]:"),
    ],
)
def test_a_term_with_nothing_left_is_an_error(terms, blamed):
    with pytest.raises(semipar.IdentificationError, match=f"The term {blamed}"):
        semipar.plm(f"y ~ x0 + {terms}", panel())


@pytest.mark.parametrize("penalty", [None, "plugin"])
@pytest.mark.parametrize("cell", [(0, 0), (0, 2), (2, 1)], ids=str)
@pytest.mark.parametrize("columns", [2, 400])
def test_an_empty_cell(cell, penalty, columns):
    everything = partially_linear(columns=columns).assign(
        a=np.arange(300) % 3, b=np.arange(300) // 75
    )
    empty = (everything["a"] == cell[0]) & (everything["b"] == cell[1])
    data, formula = everything[~empty], "y ~ x0 + x1 + C(a) * C(b)"
    result = semipar.plm(
        formula + " + ." * bool(penalty) + " - a - b - g" * bool(penalty), data, penalty=penalty
    )
    assert len(result.omitted) == 1 and ":" in next(iter(result.omitted))
    if penalty is None:
        assert_allclose(result.fittedvalues, smf.ols(formula, data).fit().fittedvalues)
    assert_allclose(result.predict(data), result.fittedvalues)
    with pytest.raises(semipar.IdentificationError, match="never saw"):
        result.predict(everything[empty][:1])


def test_a_resample_without_the_base_level_is_a_failure():
    data = partially_linear().assign(k=np.r_[0, 0, np.arange(298) % 2 + 1])
    data["y"] += 50 * (data["k"] > 0)
    found = semipar.plm("y ~ x0 + C(k)", data).bootstrap(60, terms="C(k)[T.1]", progress=False)
    assert found.failures and (abs(found.draws - 50) < 5).all(axis=None)


@pytest.mark.parametrize(
    "smoother", ["spline", "kernel", RandomForestRegressor(20, min_samples_leaf=10)]
)
def test_an_index_may_hold_a_dummy(smoother):
    data = partially_linear(rows=600).eval("b = x2 > 0").eval("y = y + 2 * b * g")
    result = semipar.plm("y ~ x0 + x1 | s(g, b)", data, smoother=smoother)
    assert abs(result.params["x1"] + 0.5) < 3.5 * result.bse["x1"] < 0.25
    with pytest.raises(semipar.IdentificationError, match="constant, b"):
        semipar.plm("y ~ x0 | s(g, b)", data.assign(b=1), smoother=smoother)


def test_guns(shared):
    guns = pd.read_csv(shared / "guns.csv")
    controls = "(prisoners + afam + cauc + male + population + income + density)^2"
    formula = "log(violent) ~ law + C(state) + C(year)"
    result = semipar.plm(
        f"{formula} + {controls}", guns, cluster="state", penalty="plugin", focus="law"
    )
    found, everything = (
        result.tidy(terms="law").iloc[0],
        semipar.plm(f"{formula} + {controls}", guns),
    )
    assert abs(found["estimate"] - everything.params["law[T.yes]"]) < found["se"] < 0.05
    assert (
        round(semipar.plm(f"{formula} + C(state):year", guns).params["law[T.yes]"], 6) == -0.007774
    )
    assert not semipar.plm(f"{formula} | s(log(density), df=5)", guns).omitted


def test_an_event_study_keeps_its_reference_year():
    data = panel().eval("treated = state < 9")
    term = "treated:C(year, contr.treatment(1990))"
    result = semipar.plm(f"y ~ C(state) + C(year) + {term}", data)
    gaps = data.groupby(["treated", "year"])["y"].mean().unstack().diff().iloc[1]
    assert_allclose(result.tidy(terms=term)["estimate"], (gaps - gaps[1990]).drop(1990))


@pytest.mark.parametrize("method", ["cluster", "wild"])
def test_the_bootstrap_leaves_out_the_clusters_own_trends(method):
    result = semipar.plm("y ~ x0 + C(state) + C(year) + C(state):year", panel(), cluster="state")
    found = result.bootstrap(5, method)
    assert list(found.draws) == ["x0"] and not found.failures


def test_a_treatment_that_the_dots_category_absorbs():
    data = panel().eval("x0 = sin(state)")
    with pytest.raises(semipar.IdentificationError, match=r"'x0' .* collinear with 'state'"):
        semipar.plm("y ~ .", data.assign(state="s" + data["state"].astype(str)), focus="x0")
