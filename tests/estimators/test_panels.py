"""Absorbed effects give what dummies give, and refuse what they cannot."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import assert_covers, panel

import semipar
from semipar import DataError, FormulaError, IdentificationError, SemiparError, passes
from semipar.covariance import equations

AT = [-1.5, 0.0, 1.0]
EFFECTS = {
    "fe(unit)": "C(unit)",
    "fe(unit) + fe(year)": "C(unit) + C(year)",
    "fe(unit) + fe(year) + fe(job)": "C(unit) + C(year) + C(job)",
    "fe(state, year) + fe(unit)": "C(unit) + C(state):C(year)",
    "fe(unit) + fe(state):year": "C(unit) + C(state):year",
    "fe(state)*z + fe(year)": "C(state) + C(state):z + C(year)",
    "fe(state):z": "C(state):z",
}
OPTIONS = [
    {},
    {"cov_type": "nonrobust"},
    {"cov_type": "HC1", "weights": "w"},
    {"cov_type": "HC3"},
    {"cluster": "state"},
    {"cluster": "unit", "weights": "w"},
    {"cluster": "job"},
    {"cluster": "state", "cov_type": "HC0"},
]


def both(effects, data, curve="s(g, df=5)", **options):
    return (
        semipar.plm(f"y ~ x | {curve} + {effects}", data, **options),
        semipar.plm(f"y ~ x + {EFFECTS[effects]} | {curve}", data, penalty=None, **options),
    )


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("effects", EFFECTS)
def test_equals_dummies(effects, options):
    data = panel(len(effects), keep=0.95)
    ours, dummies = both(effects, data, **options)
    assert list(ours.params.index) == ["x"]
    assert (ours.nobs, ours.df_resid) == (dummies.nobs, dummies.df_resid)
    assert_allclose(ours.tidy(), dummies.tidy(terms="x"), rtol=1e-6, atol=1e-12)
    assert_allclose(ours.smooth().conf_int(AT), dummies.smooth().conf_int(AT), rtol=1e-3)
    assert_allclose(ours.resid, dummies.resid, atol=1e-8)
    assert_allclose(ours.rsquared_adj, dummies.rsquared_adj)
    new = data.sample(30, random_state=0).assign(x=1.0, g=0.3)
    assert_allclose(ours.predict(new), dummies.predict(new), atol=1e-7)
    assert_allclose(ours.predict(), ours.fittedvalues, atol=1e-8)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("effects", ["fe(unit)", "fe(unit) + fe(year)"])
def test_leverage_of_many_effects_is_near_that_of_dummies(monkeypatch, effects, options):
    monkeypatch.setattr(equations, "_EXACT_ROWS", 0)
    ours, dummies = both(effects, panel(units=100), **options)
    # Five clusters that cut across the effects are the approximation's worst case.
    rtol = 0.05 if options.get("cluster") == "job" else 0.02
    assert_allclose(ours.bse["x"], dummies.bse["x"], rtol=rtol)
    widths = [np.ptp(fit.conf_int().loc["x"]) for fit in (ours, dummies)]
    assert_allclose(*widths, rtol=1.5 * rtol)


@pytest.mark.parametrize("exact_rows", [0, 20_000])
@pytest.mark.parametrize("cov_type", ["HC1", "HC2"])
def test_one_treated_cluster_has_no_error(monkeypatch, exact_rows, cov_type):
    monkeypatch.setattr(equations, "_EXACT_ROWS", exact_rows)
    data = panel(units=80).eval("d = (state == 3) & (year > 2002)")
    fit = semipar.plm("y ~ d + x | fe(unit) + fe(year)", data, cluster="state", cov_type=cov_type)
    assert np.isnan(fit.bse["d"]) and fit.bse["x"] > 0


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "state"}, {"cluster": ["unit", "job"]}], ids=str
)
def test_row_order_units_labels_and_parts(monkeypatch, options):
    data, formula = panel(units=900), "y ~ x + z | s(g) + fe(unit) + fe(year) + fe(job):z"
    formula = formula.replace(" + z |", " |")
    fit = semipar.plm(formula, data, weights="w", **options)
    other = data.sample(frac=1, random_state=0).assign(
        x=lambda d: 1e4 + d.x / 1000,
        unit=lambda d: "u" + d.unit.astype(str),
        year=lambda d: pd.to_datetime(d.year.astype(str)),
        job=lambda d: pd.Categorical(d.job, [9, 4, 3, 2, 1, 0]),
    )
    monkeypatch.setattr(passes, "_PART", 1)
    again = semipar.plm(formula, other, weights="w", **options)
    assert_allclose(again.conf_int() / 1000, fit.conf_int(), rtol=1e-5)
    assert_allclose(again.smooth().conf_int(AT), fit.smooth().conf_int(AT), rtol=1e-4)
    assert_allclose(again.predict(other).sort_index(), fit.fittedvalues, atol=1e-5)


def test_effects_add_up_to_predictions():
    data = panel()
    fit = pickle.loads(
        pickle.dumps(semipar.plm("y ~ x | s(g) + fe(unit) + fe(state, year) + fe(job):z", data))
    )
    effects = fit.fixed_effects
    assert list(effects) == ["unit", "state, year", "job:z"]
    data = data.loc[fit.resid.index]
    cells = effects["state, year"].loc[list(zip(data.state, data.year, strict=True))].to_numpy()
    total = data.unit.map(effects["unit"]) + cells + data.job.map(effects["job:z"]) * data.z
    total += fit.intercept + fit.params["x"] * data.x + fit.smooth().predict(data.g).to_numpy()
    assert_allclose(total, fit.fittedvalues, atol=0.1)  # The slope of predict is penalised.
    assert abs(data.unit.map(effects["unit"]).mean()) < 1e-8


def test_within_rsquared_and_summary():
    data = panel()
    fit = semipar.plm("y ~ x | fe(unit)", data)
    within = data[["y", "x"]] - data.groupby("unit")[["y", "x"]].transform("mean")
    assert_allclose(fit.rsquared_within, within.corr().iloc[0, 1] ** 2)
    assert f"unit ({data.unit.nunique()})" in str(fit) and "Intercept" not in str(fit)
    table = str(semipar.compare([fit, semipar.plm("y ~ x | fe(state, year)", data)]))
    assert "state by year" in table and "Within R-squared" in table


def test_singletons_are_dropped_in_turn():
    data = panel()
    extra = data.iloc[:3].assign(unit=[100, 100, 101], year=[2000, 1990, 2001])
    fit = semipar.plm("y ~ x | fe(unit) + fe(year)", pd.concat([data, extra]), cluster="unit")
    assert "3 dropped (3 singletons)" in str(fit)
    assert_allclose(
        fit.tidy(), semipar.plm("y ~ x | fe(unit) + fe(year)", data, cluster="unit").tidy()
    )
    with pytest.raises(DataError, match=r"'unit' = 101.*singleton"):
        fit.predict(extra.iloc[2:])


def test_levels_that_nothing_links_cannot_be_predicted():
    data = panel().eval("plant = 2 * state + job % 2")
    fit = semipar.plm("y ~ x | fe(unit) + fe(plant)", data)
    assert fit.df_resid == semipar.plm("y ~ x + C(unit) + C(plant)", data, penalty=None).df_resid
    assert np.isfinite(fit.predict(data.iloc[:1].assign(plant=[1]))).all()
    with pytest.raises(IdentificationError, match="no fitted rows link"):
        fit.predict(data.iloc[:1].assign(plant=[7]))


def test_event_study_names_its_normalisation():
    data = panel(keep=1).eval("since = year - 2001 - unit % 3")
    fit = semipar.plm("y ~ x + C(since) | fe(unit) + fe(year)", data)
    assert len(fit.omitted) == 1 and "relative to what was left out" in str(fit)
    assert_allclose(fit.predict(data), fit.fittedvalues, atol=1e-8)
    with pytest.raises(IdentificationError, match="never saw"):
        fit.predict(data.iloc[:1].assign(since=2))


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ x + state | fe(unit)", IdentificationError, "'state'.*absorbed by the fixed effects"),
        ("y ~ age | fe(unit) + fe(year)", IdentificationError, "'age'.*absorbed by the fixed"),
        ("y ~ age + year | fe(unit)", IdentificationError, "collinear with 'age' and the fixed"),
        ("y ~ x + C(year) | fe(year)", IdentificationError, r"'C\(year\)'.*absorbed"),
        ("y ~ x | s(age) + fe(unit) + fe(year)", IdentificationError, r"straight-line.*bs\(age"),
        ("y ~ x | s(state) + fe(unit)", IdentificationError, r"s\(state\).*absorbed"),
        ("state ~ x | fe(unit)", IdentificationError, "does not vary within"),
        ("y ~ x | fe(z)", IdentificationError, "Every row is alone"),
        ("y ~ x | unit", FormulaError, r"s\(unit\).*fe\(unit\)"),
        ("y ~ x | fe(unit + year)", FormulaError, r"fe\(a\) \+ fe\(b\)"),
        ("y ~ x | fe(unit):fe(year)", FormulaError, r"fe\(a, b\)"),
        ("y ~ x | fe()", FormulaError, r"fe\(\)"),
        ("y ~ x | fe(unit) + select(I(z > 0) ~ g)", FormulaError, "cannot absorb"),
        ("y ~ x | fe(y)", FormulaError, "cannot be a regressor"),
    ],
)
def test_refusals(formula, error, message):
    with pytest.raises(error, match=message):
        semipar.plm(formula, panel().eval("age = year - 1950 - unit % 17"))


def test_what_cannot_be_combined_says_so():
    data = panel()
    with pytest.raises(SemiparError, match="cannot be combined with fe"):
        semipar.plm("y ~ x | s(g) + fe(unit)", data, smoother="kernel")
    with pytest.raises(FormulaError, match="debiased"):
        semipar.additive("y ~ s(x) + s(g) + fe(unit)", data, method="debiased")
    fit = semipar.plm("y ~ x | fe(unit)", data)
    with pytest.raises(IdentificationError, match="no standard errors"):
        fit.get_prediction()
    with pytest.raises(SemiparError, match="wild"):
        fit.bootstrap(method="pairs")


def test_dot_skips_the_effects_and_names_what_they_absorb():
    fit = semipar.plm("y ~ . | s(g) + fe(unit) + fe(year)", panel())
    assert list(fit.params.index) == ["x", "z", "job", "w"]
    assert fit.omitted == {"state": "is absorbed by the fixed effects"}


@pytest.mark.parametrize("options", [{}, {"cluster": "state", "cov_type": "HC1"}], ids=str)
def test_large_category_is_absorbed(options):
    data = pd.concat([panel(units=520, periods=3, keep=1), panel().iloc[:1].assign(unit=-1)])
    fit = semipar.plm("y ~ x + C(unit) + C(job)", data, **options)
    dummies = semipar.plm("y ~ x + C(unit, contr.treatment) + C(job)", data, **options)
    assert len(fit.params) == 5 and fit.nobs == dummies.nobs
    assert_allclose(fit.tidy().iloc[:, :2], dummies.tidy(terms=fit.params.index).iloc[:, :2], 1e-3)
    effects = fit.fixed_effects["unit"]
    assert_allclose(
        effects.iloc[1:] - effects.iloc[0], dummies.params.filter(like="unit"), atol=1e-8
    )
    with pytest.raises(SemiparError, match="fixed_effects"):
        fit.tidy(terms="C(unit)")


def test_shapes_and_several_curves():
    data = panel(units=150).eval("y = y + 2 * z")
    formula = 'y ~ x | s(g, df=6) + s(z, df=4, shape="increasing") + '
    ours = semipar.additive(formula + "fe(unit)", data)
    dummies = semipar.additive(formula.replace("x |", "x + C(unit) |")[:-2], data, penalty=None)
    assert_allclose(ours.smooth("z").predict(AT), dummies.smooth("z").predict(AT), atol=1e-7)
    assert_allclose(ours.resid.groupby(data.unit).mean(), 0, atol=1e-9)
    assert_allclose(ours.predict(data), ours.fittedvalues, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "unit"}, {"cluster": "unit", "method": "wild"}], ids=str
)
def test_bootstrap_agrees_in_a_short_panel(options):
    data = panel(units=300, periods=3, keep=1)
    fit = semipar.plm("y ~ x + z | fe(unit) + fe(year)", data, cluster=options.get("cluster"))
    found = fit.bootstrap(400, options.get("method"), n_jobs=1, progress=False)
    assert_allclose(found.bse, fit.bse, rtol=0.12)


def test_default_fit_covers():
    fits = [
        semipar.plm("y ~ x | s(g) + fe(unit) + fe(year)", panel(seed, 100, 3, 1), cluster="unit")
        for seed in range(300)
    ]
    assert_covers([fit.tidy() for fit in fits], 1.0)


def test_wide_controls_beside_effects_cover():
    def table(seed):
        data, generator = panel(seed, 80, 3, 1), np.random.default_rng(seed + 1000)
        controls = (
            generator.standard_normal((240, 250))
            + 2 * generator.standard_normal((80, 250))[data.unit]
        )
        shift = 0.7 * controls[:, :4].sum(axis=1)
        data = data[["y", "x", "g", "unit"]].assign(x=data.x + shift, y=data.y + 2 * shift)
        data = data.join(pd.DataFrame(controls).add_prefix("c")).assign(year=np.arange(240) % 3)
        return semipar.plm(
            "y ~ . | s(g) + fe(unit) + fe(year)", data, focus="x", cluster="unit"
        ).tidy(terms="x")

    assert_covers([table(seed) for seed in range(150)], 1.0, longest=1.2)


def test_many_curves_beside_effects():
    data = panel(units=60, keep=1)[["y", "x", "g", "unit"]]
    noise = np.random.default_rng(1).standard_normal((len(data), 60))
    fit = semipar.additive("y ~ s(.) + fe(unit)", data.join(pd.DataFrame(noise).add_prefix("c")))
    assert {"s(x)", "s(g)"} <= set(fit.selected)
    assert len(fit.selected) < 6


def test_folds_keep_levels_whole():
    sample = semipar.plm("y ~ x | fe(unit)", panel())._fit.sample
    folds = pd.Series(sample.folds(10))
    assert folds.nunique() == 10
    assert (folds.groupby(sample.effects.first[0].codes).nunique() == 1).all()


def test_slopes_alone_add_up_to_the_prediction():
    data = panel()
    fit = semipar.plm("y ~ x | fe(state):z", data)
    slopes = fit.fixed_effects["state:z"][data["state"]].to_numpy()
    assert_allclose(fit.intercept + fit.params["x"] * data["x"] + slopes * data["z"], fit.predict())


def test_wild_bootstrap_ignores_row_order_when_only_levels_tell_rows_apart():
    data = panel(units=100).eval("y = y > 0").eval("x = x > 0")
    fits = (semipar.plm("y ~ x | fe(unit)", d) for d in (data, data.sample(frac=1, random_state=0)))
    assert_allclose(*(fit.bootstrap(20, progress=False).draws for fit in fits))


def test_hours_across_a_change_of_the_clocks():
    data = panel(units=1, periods=100, keep=1)
    hours = pd.date_range("2020-10-23", periods=100, freq="h", tz="Europe/Berlin")
    fits = (semipar.plm("y ~ x", data, cov_type="HAC", time=t) for t in ("year", "hour"))
    data["hour"] = hours
    assert_allclose(*(fit.bse for fit in fits))


def test_a_mistyped_memory_limit_is_named(monkeypatch):
    monkeypatch.setenv("SEMIPAR_MEMORY_GB", "16GB")
    with pytest.raises(SemiparError, match="SEMIPAR_MEMORY_GB must be a number"):
        semipar.plm("y ~ x", panel())


def test_two_way_errors_need_no_repair_for_the_effects():
    # From pyfixest's feols, which needs no repair here.
    formula, men = "lwage ~ black + educ | fe(region) + fe(exper)", semipar.datasets.load("card")
    fit = semipar.plm(formula, men, cluster=["region", "age"], cov_type="HC1")
    assert_allclose(fit.bse, [0.02722047, 0.00453292], rtol=1e-4)
