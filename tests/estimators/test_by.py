"""Curves by level and varying coefficients, in every model that has curves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import assert_covers, assert_share

import semipar
from semipar import FormulaError, IdentificationError, SemiparError, passes

AT = np.array([-1.2, 0.0, 1.2])


def sample(seed=0, rows=500, tilt=0.4):
    """Group b's curve is a's plus 0.5 + tilt * g."""
    generator = np.random.default_rng(seed)
    g, (x, z, first, noise) = generator.uniform(-2, 2, rows), generator.standard_normal((4, rows))
    b = generator.uniform(size=rows) < 0.4 + 0.1 * g
    y = x + 0.5 * z + np.sin(g) + b * (0.5 + tilt * g) + noise * (0.4 + 0.4 * b)
    data = pd.DataFrame({"y": y, "x": x + 0.0, "g": g, "group": np.where(b, "b", "a"), "z": z})
    return data.assign(
        firm=np.arange(rows) % 50, w=x + first, d=1 * (first + noise > -1), first=first
    )


def gap(fit):
    return fit.smooth("g", level="b") - fit.smooth("g", level="a")


def test_fixed_curves_equal_interactions():
    data = sample()
    ours = semipar.plm("y ~ x | s(g, by=group, df=3)", data, cluster="firm")
    theirs = semipar.plm("y ~ x + group * poly(g, 3)", data, cluster="firm")
    assert_allclose(ours.tidy(terms="x"), theirs.tidy(terms="x"), atol=1e-10)
    new = data[np.abs(data["g"]) < 1.8]
    assert_allclose(*(fit.get_prediction(new).summary_frame() for fit in (ours, theirs)), atol=1e-7)
    assert_allclose(
        ours.params["group[T.b]"], gap(ours).conf_int(data["g"]).dropna()["estimate"].mean()
    )
    assert_allclose(
        *(fit.marginal_effects().loc["group[T.b]"] for fit in (ours, theirs)), 1e-2, 1e-9
    )


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + group | s(g, by=group)",
        "y ~ x + z + C(group, contr.sum) | s(g, by=group)",
        "y ~ x + z + b | s(g, by=C(group))",
    ],
)
def test_the_gap_does_not_depend_on_the_coding(formula):
    data = sample().eval("b = group == 'b'")
    if " b " in formula:
        data["group"], formula = data["b"] * 1, formula.replace(" b ", " group ")
    fit, plain = semipar.plm(formula, data), semipar.plm("y ~ x + z | s(g, by=group)", sample())
    first, second = (fit.smooth(level=level) for level in sorted(data["group"].unique()))
    assert_allclose((second - first).conf_int(AT), gap(plain).conf_int(AT), rtol=1e-6)
    assert not fit.omitted


def test_the_gap_is_that_of_the_predictions():
    fit = pickle.loads(pickle.dumps(semipar.plm("y ~ x | s(g, by=group)", sample())))
    a, b = (fit.predict({"x": 0 * AT, "g": AT, "group": [level] * 3}) for level in "ab")
    assert_allclose(gap(fit).predict(AT), b - a)
    assert np.ptp(a - fit.smooth(level="a").predict(AT).to_numpy()) < 1e-10
    assert len(fit.plot().lines) == 4


def test_row_order_units_and_parts(monkeypatch):
    data, formula = sample(rows=5000), "y ~ x | s(g, by=group) + s(g, by=z) + fe(firm)"
    fit = semipar.plm(formula, data)
    monkeypatch.setattr(passes, "_PART", 2**10)
    other = semipar.plm(formula, data.eval("z = 100 * z").sample(frac=1, random_state=0))
    assert_allclose(
        gap(fit).conf_int(AT, simultaneous=True), gap(other).conf_int(AT, simultaneous=True), 1e-4
    )
    assert_allclose(fit.smooth(by="z").conf_int(AT), 100 * other.smooth(by="z").conf_int(AT), 1e-4)


def test_gaps_and_varying_coefficients_cover():
    fits = [semipar.plm("y ~ x | s(g, by=group) + s(g, by=z)", sample(seed)) for seed in range(150)]
    assert_covers([gap(fit).conf_int(AT) for fit in fits], 0.5 + 0.4 * AT, longest=1.8)
    assert_covers([fit.smooth(by="z").conf_int(AT) for fit in fits], 0.5, longest=1.9)
    assert_share([fit.smooth(by="z").test("constant").pvalue < 0.05 for fit in fits], 0.05)
    assert all(fit.smooth(by="z").test("zero").pvalue < 0.05 for fit in fits)
    assert np.mean([fit.test_equal("g").pvalue < 0.05 for fit in fits]) > 0.9


def test_equal_shapes_keep_their_size_with_several_levels():
    draws = (
        sample(seed, tilt=0).eval("kind = 2 * (group == 'b') + firm % 2") for seed in range(150)
    )
    fits = (semipar.plm("y ~ x + z | s(g, by=C(kind))", data) for data in draws)
    assert_share([fit.test_equal().pvalue < 0.05 for fit in fits], 0.05)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ z | s(g, by=group) + iv(x ~ w)", {}),
        ("y ~ x + z | s(g, by=group) + select(d ~ x + first2)", {}),
        ("y ~ x + z | s(g, by=group) + fe(firm)", {"cluster": "firm"}),
        ('y ~ x + z | s(g, by=group, shape="increasing")', {}),
        ("I(exp(y)) ~ x + z | s(g, by=group)", {"family": "poisson"}),
        ("y ~ . - w - d - first - first2 | s(g, by=group)", {"focus": "x", "wide": True}),
    ],
)
def test_other_models(formula, options):
    data, generator = sample(rows=1000), np.random.default_rng(1)
    data["first2"] = data["first"] + 0.3 * generator.standard_normal(1000)
    options = dict(options)
    if options.pop("wide", False):
        data = data.join(pd.DataFrame(generator.standard_normal((1000, 1200))).add_prefix("c"))
    fit = semipar.plm(formula, data, **options)
    found = gap(fit).difference([1.2], -1.2).iloc[0]
    assert abs(found["estimate"] - 0.96) < 3 * found["se"] < 1
    assert fit.test_equal("g").pvalue < 0.01
    assert "s(g):group[b]" in str(fit)
    assert "g" in fit.marginal_effects().index
    if "select" not in formula and "." not in formula:
        assert fit.bootstrap(3, progress=False).draws.shape[0] == 3


def test_effects_that_absorb_the_levels_leave_no_gap():
    data = sample().eval("firm = 2 * firm + (group == 'b')")
    fit = semipar.plm("y ~ x + z | s(g, by=group) + fe(firm)", data)
    assert fit.test_equal().pvalue < 0.01
    with pytest.raises(IdentificationError, match="only up to a constant"):
        gap(fit)


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ s(g, by=rare)", {}, IdentificationError, r"under 10 rows for 's\(g\):rare\[few\]'"),
        ("y ~ s(g) + s(g, by=group)", {}, FormulaError, "already hold"),
        ("y ~ s(g, by=z) + s(g, by=z)", {}, FormulaError, "twice"),
        ("y ~ g | s(g, by=group)", {}, IdentificationError, "absorbs"),
        ("y ~ s(g, by=g)", {}, FormulaError, "another variable"),
        ("y ~ s(g, by=z)", {"smoother": "kernel"}, SemiparError, "series smoother"),
        ("y ~ s(g, by=group)", {"cluster": "group"}, IdentificationError, "in one cluster"),
    ],
)
def test_refusals(formula, options, error, words):
    data = sample().assign(rare=["few"] * 6 + ["many"] * 494)
    with pytest.raises(error, match=words):
        semipar.plm(formula, data, **options)


def test_a_missing_level_lists_the_choices():
    fit = semipar.plm("y ~ x | s(g, by=group)", sample())
    for options in ({}, {"level": "c"}):
        with pytest.raises(SemiparError, match="level='a', level='b'"):
            fit.smooth("g", **options)


def test_levels_with_different_ranges_show_no_false_gap():
    data = sample(tilt=0).query("group == 'a' or g > 0").eval("y = y - 0.5 * (group == 'b') + g")
    fit = semipar.plm("y ~ x + z | s(g, by=group)", data)
    assert abs(fit.tvalues["group[T.b]"]) < 3
    assert fit.marginal_effects().loc["group[T.b]"].isna().all()


def test_separated_rows_do_not_centre_the_curves():
    data = sample().eval("y = exp(y / 2) * (firm > 9)").eval("g = g + 3 * (firm <= 9)")
    fits = (
        semipar.plm("y ~ x | s(g, by=z, df=4) + fe(firm)", own, family="poisson")
        for own in (data, data.query("y > 0"))
    )
    assert_allclose(*(fit.tidy() for fit in fits), rtol=1e-5, atol=1e-12)
