"""The partially linear model against statsmodels and against a known truth."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import partially_linear, with_groups
from scipy import linalg

import semipar
from semipar.smoothers import Series

KNOTS = Series(knots=[-1, 0, 1])
SPLINE = "y ~ x0 + x1 + bs(g, knots=[-1, 0, 1])"


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_every_covariance(cov_type, weights):
    data = with_groups(partially_linear())
    ours = (
        {"cov_type": "HC1", "cluster": "firm"} if cov_type == "cluster" else {"cov_type": cov_type}
    )
    result = semipar.plm("y ~ x0 + x1 | s(g)", data, smoother=KNOTS, weights=weights, **ours)
    extra = {"cov_kwds": {"groups": data["firm"]}} if cov_type == "cluster" else {}
    model = smf.wls(SPLINE, data, weights=data[weights] if weights else 1.0)
    expected, names = model.fit(cov_type=cov_type, use_t=True, **extra), ["x0", "x1"]
    for name in ("params", "bse", "tvalues"):
        assert_allclose(getattr(result, name), getattr(expected, name)[names], rtol=1e-7)
    assert_allclose(result.cov_params(), expected.cov_params().loc[names, names])
    assert_allclose(result.resid, expected.resid, atol=1e-10)
    for name in ("rsquared", "rsquared_adj", "scale"):
        assert_allclose(getattr(result, name), getattr(expected, name))
    ours, theirs = result.get_prediction(data[:9]), expected.get_prediction(data[:9])
    assert_allclose([ours.predicted_mean, ours.se_mean], [theirs.predicted_mean, theirs.se_mean])
    if cov_type == "HC2":  # It has its own degrees of freedom, which the next test checks.
        return
    assert_allclose(result.pvalues, expected.pvalues[names], rtol=1e-7)
    assert_allclose(result.conf_int(0.1), expected.conf_int(0.1).loc[names])
    assert_allclose(result.t_test("x0 = -2 * x1").pvalue, expected.t_test("x0 = -2 * x1").pvalue)
    joint = "x0 = 1, x1 = -0.5"
    assert_allclose(
        result.wald_test(joint, small_sample=False).pvalue, expected.f_test(joint).pvalue
    )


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


@pytest.mark.parametrize("smoother", ["spline", "series", "kernel"])
def test_a_gap_in_the_data_is_bridged_without_an_interval(smoother):
    data = partially_linear()
    data.loc[0, "g"] = 9.0
    curve = semipar.plm("y ~ x0 | s(g)", data, smoother=smoother).smooth()
    found = curve.conf_int(np.linspace(data["g"][1:].max(), 9, 3))
    assert_allclose(found["estimate"].iloc[1], found["estimate"].iloc[::2].mean())
    assert found["se"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("clusters", [8, 150])
@pytest.mark.parametrize(("cov_type", "power"), [("HC2", -0.5), ("HC3", -1)])
def test_leverage_adjusted_clusters(clusters, cov_type, power):
    data = with_groups(partially_linear(), clusters=clusters)
    columns = sm.add_constant(data[["x0", "x1"]]).to_numpy()
    pull = np.linalg.pinv(columns)
    resid, cov = data["y"].to_numpy() - columns @ pull @ data["y"], 0
    for rows in data.groupby("firm").indices.values():
        rest = np.eye(len(rows)) - columns[rows] @ pull[:, rows]
        score = pull[:, rows] @ linalg.fractional_matrix_power(rest, power).real @ resid[rows]
        cov += np.outer(score, score)
    result = semipar.plm("y ~ x0 + x1", data, cluster="firm", cov_type=cov_type)
    assert_allclose(result.cov_params(), cov, rtol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        "educ * C(numdep > 1)",
        "0 + educ + C(female)",
        "C(smsa) / educ",
        "(educ + exper + female) ** 2",
        "C(south):C(female)",
    ],
)
def test_linear_formulas(wages, formula):
    result, expected = (
        semipar.plm(f"lwage ~ {formula}", wages),
        smf.ols(f"lwage ~ {formula}", wages).fit(),
    )
    assert len(result.params) == len(expected.params)
    assert_allclose(result.predict(wages[:20]), expected.fittedvalues[:20])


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


def test_curve_is_stated_in_the_units_of_its_column():
    data = partially_linear().assign(size=lambda frame: np.exp(frame["g"]))
    plain, logged = (semipar.plm(f"y ~ x0 | s({g})", data).smooth() for g in ("g", "log(size)"))
    at = np.array([-1.0, 0.3])
    assert_allclose(logged.conf_int(np.exp(at)), plain.conf_int(at))
    assert_allclose(
        logged.derivative(np.exp(at)) * np.exp(at)[:, None], plain.derivative(at), rtol=1e-4
    )
    steps = (plain.predict(at + 1e-4).to_numpy() - plain.predict(at - 1e-4).to_numpy()) / 2e-4
    assert_allclose(plain.derivative(at)["estimate"], steps, rtol=1e-5)
    assert abs(plain.predict(data["g"]).mean()) < 1e-12


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "firm"}, {"weights": "w", "cov_type": "HC3"}], ids=str
)
def test_wide_coefficient_is_least_squares_on_both_selections(options):
    data = with_groups(partially_linear(rows=200, columns=150))
    result = semipar.plm("y ~ . - w - firm | s(g)", data, smoother=KNOTS, **options)
    assert result.selected == ["x0", "x1"]
    # x7 is independent of the rest, so its nodewise Lasso adds nothing.
    narrow = semipar.plm("y ~ x0 + x1 + x7 | s(g)", data, smoother=KNOTS, **options)
    assert_allclose(result.tidy().loc["x7"], narrow.tidy().loc["x7"], rtol=1e-7)
    assert_allclose(result.tidy(terms=["x9", "x0"]), result.tidy().loc[["x9", "x0"]])
    refit = semipar.plm("y ~ x0 + x1 | s(g)", data, smoother=KNOTS, **options)
    assert_allclose(result.post_lasso_params[:2], refit.params)
    assert_allclose(result.predict(data), refit.fittedvalues)
    assert_allclose(result.cov_params().iloc[:2, :2], refit.cov_params(), rtol=1e-7)


def test_cross_validation_keeps_its_path():
    result = semipar.plm("y ~ . | s(g)", partially_linear(rows=120, columns=200), penalty="cv")
    assert result.cv_error["error"].idxmin() == result.penalty_level
    assert {"x0", "x1"} <= set(result.selected)
    assert (result.path.iloc[0].abs() < 1e-12).all()


def test_a_wide_summary_shows_focus_and_selected_rows():
    text = str(semipar.plm("y ~ . | s(g)", partially_linear(rows=250, columns=300), focus=["x77"]))
    assert [line.split()[0] for line in text.splitlines() if line[:1] == "x"] == ["x0", "x1", "x77"]
    assert "297 more" in text


def test_results_cannot_be_changed(wages):
    result = semipar.plm("lwage ~ educ | s(exper)", wages)
    before = str(result)
    for name in ("params", "bse", "resid", "fittedvalues"):
        values = getattr(result, name)
        values *= 100
    with pytest.raises(AttributeError):
        result.params = 0
    assert str(result) == before == str(pickle.loads(pickle.dumps(result)))


def test_a_narrow_fit_loads_nothing_heavy():
    script = (
        "import sys, semipar; wages = semipar.datasets.load('wage1');"
        "str(semipar.plm('lwage ~ educ | s(exper)', wages));"
        "print([m for m in ('numba', 'statsmodels', 'matplotlib', 'joblib') if m in sys.modules])"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
        == "[]\n"
    )


@pytest.mark.parametrize(("name", "rows"), [("wage1", 526), ("mroz", 753), ("hprice3", 321)])
def test_datasets(name, rows):
    assert isinstance(semipar.datasets.load(name), pd.DataFrame)
    assert len(semipar.datasets.load(name)) == rows
    assert str(rows) in semipar.datasets.describe(name)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_a_predicted_interval_does_not_depend_on_the_other_rows(cluster):
    data = with_groups(partially_linear())
    data["rare"] = np.arange(len(data)) % 97 == 0
    result = semipar.plm("y ~ x0 + rare | s(g)", data, cluster=cluster)
    alone = result.get_prediction(data[:3]).summary_frame()
    among = result.get_prediction(pd.concat([data] * 60)).summary_frame()
    assert_allclose(among[:3], alone)
    assert_allclose(among[-len(data) :][:3], alone)
    assert (alone["mean_ci_upper"] - alone["mean"]).iloc[0] > 2.3 * alone["mean_se"].iloc[0]


@pytest.mark.parametrize("clusters", [12, 3000])
def test_a_prediction_has_the_interval_of_the_same_coefficient(clusters):
    data = partially_linear(rows=6000).assign(firm=np.arange(6000) % clusters)
    result = semipar.plm("y ~ x0 + x1", data, cluster="firm")
    found = result.get_prediction({"x0": [0.0], "x1": [0.0]}).conf_int().to_numpy()
    # Beyond a thousand clusters, those of least leverage count as equal.
    rtol = 1e-9 if clusters < 1000 else 1e-4
    assert_allclose(np.ptp(found), np.ptp(result.conf_int().loc["Intercept"].to_numpy()), rtol=rtol)


@pytest.mark.parametrize("argument", ["cluster", "weights"])
def test_an_arrow_nan_in_clusters_or_weights_is_missing(argument):
    pyarrow = pytest.importorskip("pyarrow")
    data = partially_linear()
    values = np.where(np.arange(len(data)) < 3, np.nan, 1.0 + np.arange(len(data)) % 30)
    arrow = pd.arrays.ArrowExtensionArray(pyarrow.array(values, from_pandas=False))
    plain, other = (
        semipar.plm("y ~ x0 | s(g)", data.assign(v=column), **{argument: "v"})
        for column in (values, arrow)
    )
    assert other.nobs == len(data) - 3
    assert str(other) == str(plain)


@pytest.mark.parametrize(
    "terms",
    [
        "C(a) * C(b)",
        "C(a) + C(a):C(b)",
        "C(a):x0 + C(b)",
        "C(a, Sum) * x0 + x0:x1 + C(b):x0:x1",
        "C(a) * bs(x0, df=4) + C(b, Helmert)",
    ],
)
def test_coded_terms_span_what_patsy_makes(generator, terms):
    data = partially_linear().assign(
        a=lambda d: generator.choice(list("pqr"), len(d)),
        b=lambda d: generator.integers(0, 4, len(d)),
    )
    result, expected = semipar.plm(f"y ~ {terms}", data), smf.ols(f"y ~ {terms}", data).fit()
    assert len(result.params) == len(expected.params)
    assert_allclose(result.fittedvalues, expected.fittedvalues, atol=1e-9)
    assert_allclose(result.predict(data[5:7]), expected.fittedvalues[5:7], atol=1e-9)


def test_big_endian_columns_as_categories_and_clusters():
    data = with_groups(partially_linear()).assign(kind=np.arange(300) % 3)
    swapped = data.astype({"kind": ">i4", "firm": ">i8", "g": ">f8", "x0": ">f8"})
    swapped.loc[0, "y"] = data.loc[0, "y"] = np.nan
    fits = (semipar.plm("y ~ x0 + C(kind) | s(g)", d, cluster="firm") for d in (data, swapped))
    assert len({str(fit) for fit in fits}) == 1


@pytest.mark.parametrize("formula", ["y ~ big", "big ~ x0", "y ~ x0 | s(big)", "y ~ log(big)"])
def test_an_integer_beyond_floats_is_named(formula):
    data = partially_linear().assign(big=pd.Series([10**400, *range(1, 300)], dtype=object))
    with pytest.raises(semipar.DataError, match=r"'big'.*digits"):
        semipar.plm(formula, data)


def test_a_model_of_curves_alone_has_no_bootstrap():
    with pytest.raises(semipar.SemiparError, match="only curves"):
        semipar.additive("y ~ s(g) + s(x0)", partially_linear()).bootstrap()


def test_a_band_is_labelled_with_its_exact_level():
    axes = semipar.plm("y ~ x0 | s(g)", partially_linear()).plot(alpha=0.025)
    assert "97.5% pointwise" in axes.get_legend_handles_labels()[1]


def test_an_interaction_with_a_single_level_is_refused():
    data = with_groups(partially_linear(), clusters=3).assign(one="a")
    with pytest.raises(semipar.IdentificationError, match="constant"):
        semipar.plm("y ~ x0:one:C(firm)", data)
