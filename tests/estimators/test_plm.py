"""The partially linear model against statsmodels and against a known truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import partially_linear

import semipar
from semipar.smoothers import Series

KNOTS = Series(knots=[-1, 0, 1])
SPLINE = "y ~ x0 + x1 + bs(g, knots=[-1, 0, 1])"


def test_fixed_effects_are_not_penalised(generator):
    data = partially_linear(rows=120, columns=100).assign(unit=np.arange(120) // 2)
    effects = generator.standard_normal(60)[data["unit"]]
    data = data.assign(x0=data["x0"] + effects, y=data["y"] + 3 * effects)
    result = semipar.plm("y ~ x0 + x1 + C(unit)", data, cluster="unit")
    assert_allclose(result.params["x0"], smf.ols("y ~ x0 + x1 + C(unit)", data).fit().params["x0"])
    assert "[T." not in str(result) and "Fixed effects for C(unit)" in str(result)
    assert list(result.bootstrap(5).draws) == ["x0", "x1"]
    wide = semipar.plm("y ~ . - unit + C(unit) | s(g)", data).tidy(terms="x0").loc["x0"]
    assert abs(wide["estimate"] - 1) < 3.5 * wide["se"]
    with pytest.raises(semipar.IdentificationError, match=r"'size' .* collinear with .*C\(unit\)'"):
        semipar.plm("y ~ x0 + size + C(unit)", data.assign(size=effects))


def test_classical_curve_tests_are_f_tests():
    data = partially_linear()
    curve = semipar.plm("y ~ x0 + x1 | s(g)", data, smoother=KNOTS, cov_type="nonrobust").smooth()
    for hypothesis, null in (("zero", "y ~ x0 + x1"), ("linear", "y ~ x0 + x1 + g")):
        expected = smf.ols(SPLINE, data).fit().compare_f_test(smf.ols(null, data).fit())
        test = curve.test(hypothesis)
        assert_allclose([test.statistic, test.pvalue, test.df_num], expected, rtol=1e-6)


def test_spline_grows_for_a_wiggly_curve(generator):
    g = generator.uniform(0, 1, 2000)
    data = {"g": g, "y": np.sin(40 * g) + 0.3 * generator.standard_normal(2000)}
    curve = semipar.plm("y ~ s(g)", data).smooth()
    assert curve.edf > 25
    assert np.std(curve.predict(g) - np.sin(40 * g)) < 0.07


def test_cross_validation_keeps_its_path():
    result = semipar.plm("y ~ . | s(g)", partially_linear(rows=120, columns=200), penalty="cv")
    assert result.cv_error["error"].idxmin() == result.penalty_level
    assert {"x0", "x1"} <= set(result.selected)
    assert (result.path.iloc[0].abs() < 1e-12).all()


@pytest.mark.parametrize(
    ("rows", "columns", "size"), [(200, 300, 100), (1000, 50, 3000), (200, 30, 1e6)]
)
def test_cross_validation_sees_small_terms_beside_a_dominant_one(rows, columns, size, generator):
    data = pd.DataFrame(generator.standard_normal((rows, columns))).add_prefix("x")
    data["y"] = size * data.x0 + data.x1 + data.x2 + generator.standard_normal(rows)
    result = semipar.plm("y ~ .", data, penalty="cv")
    assert {"x0", "x1", "x2"} <= set(result.selected)
    assert result.cv_error["error"].min() < 1.5


def test_a_confounder_is_controlled_though_the_outcome_hides_it():
    data = partially_linear(rows=200, columns=250).eval("x5 = x6 + 0.2 * x5")
    wide, narrow = (
        semipar.plm(f"y ~ {terms} | s(g)", data) for terms in (".", "x0 + x1 + x5 + x6")
    )
    assert "x6" not in wide.selected
    assert_allclose(wide.tidy(terms="x5")["se"], narrow.bse["x5"], rtol=0.15)
