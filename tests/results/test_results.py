"""What results hand out: predictions, curves, summaries and copies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import partially_linear, with_groups
from scipy import stats

import semipar
from semipar.covariance.estimates import critical_value


@pytest.mark.parametrize("smoother", ["spline", "series", "kernel"])
def test_a_gap_in_the_data_is_bridged_without_an_interval(smoother):
    data = partially_linear()
    data.loc[0, "g"] = 9.0
    curve = semipar.plm("y ~ x0 | s(g)", data, smoother=smoother).smooth()
    found = curve.conf_int(np.linspace(data["g"][1:].max(), 9, 3))
    assert_allclose(found["estimate"].iloc[1], found["estimate"].iloc[::2].mean())
    assert found["se"].isna().tolist() == [False, True, False]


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


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_many_predictions_have_the_intervals_of_few(cluster):
    """Many are sorted, use moments, and interpolate their critical values."""
    data, new = with_groups(partially_linear(rows=1500)), partially_linear(1, rows=200_000)
    result = semipar.plm("y ~ x0 + x1 | s(g)", data, cluster=cluster)
    many = result.get_prediction(new).conf_int(0.01)
    few = result.get_prediction(new[::400]).conf_int(0.01)
    assert_allclose(many[::400], few, atol=1e-6)


def test_a_row_of_zeros_is_predicted_exactly():
    found = semipar.plm("y ~ 0 + x0", partially_linear()).get_prediction({"x0": [0.0]})
    assert not found.summary_frame().to_numpy().any()


def test_the_interval_at_a_row_of_nearly_all_leverage_keeps_its_digits():
    data = partially_linear(rows=6000).assign(w=np.append(1e8, np.ones(5999)))
    fits = [semipar.plm("y ~ x0 | s(g)", own, weights="w") for own in (data, data[::-1])]
    widths = [np.ptp(fit.get_prediction(data[:1]).conf_int().to_numpy()) for fit in fits]
    assert_allclose(*widths, rtol=1e-5)


@pytest.mark.parametrize("size", ["", ", df=5"])
def test_a_group_whose_outcome_never_varies_is_not_significant(size):
    data = partially_linear(rows=600).assign(k=np.tile([*"abc"], 200)).eval("y = y * (k != 'b')")
    fit = semipar.plm(f"y ~ 1 | s(g, by=k{size})", data)
    assert np.isnan(fit.smooth(level="b").test().pvalue)
    assert fit.smooth(level="b").edf <= 5
    assert fit.smooth(level="a").test().pvalue < 0.001


def test_many_critical_values_equal_scipys():
    df = np.append(np.geomspace(1, 1e7, 9000), [np.inf, np.nan])
    for alpha in (0.9, 0.05, 1e-8):
        assert_allclose(critical_value(alpha, df), stats.t.isf(alpha / 2, df), rtol=1e-11)


def test_a_label_is_on_every_panel():
    figure = semipar.additive("y ~ s(g) + s(x0)", partially_linear()).plot(label="ours")
    assert [ax.get_legend_handles_labels()[1] for ax in figure.axes] == [["ours"], ["ours"]]


def test_a_parametric_form_takes_no_offset():
    curve = semipar.plm("y ~ x0 | s(g)", partially_linear()).smooth()
    with pytest.raises(semipar.FormulaError, match="terms in g alone"):
        curve.test(against="g + offset(g)")


def test_a_tensor_product_is_pointed_to_the_surface():
    with pytest.raises(semipar.FormulaError, match=r"write s\(a, b\)"):
        semipar.plm("y ~ x0 | te(g, x1)", partially_linear())


@pytest.mark.parametrize("clusters", [12, 3000])
def test_a_prediction_has_the_interval_of_the_same_coefficient(clusters):
    data = partially_linear(rows=6000).assign(firm=np.arange(6000) % clusters)
    result = semipar.plm("y ~ x0 + x1", data, cluster="firm")
    found = result.get_prediction({"x0": [0.0], "x1": [0.0]}).conf_int().to_numpy()
    # Beyond a thousand clusters, those of least leverage count as equal.
    rtol = 1e-9 if clusters < 1000 else 1e-4
    assert_allclose(np.ptp(found), np.ptp(result.conf_int().loc["Intercept"].to_numpy()), rtol=rtol)


def test_a_model_of_curves_alone_has_no_bootstrap():
    with pytest.raises(semipar.SemiparError, match="only curves"):
        semipar.additive("y ~ s(g) + s(x0)", partially_linear()).bootstrap()


def test_a_band_is_labelled_with_its_exact_level():
    axes = semipar.plm("y ~ x0 | s(g)", partially_linear()).plot(alpha=0.025)
    assert "97.5% pointwise" in axes.get_legend_handles_labels()[1]


def test_the_slope_in_a_column_far_from_zero():
    data = partially_linear().eval("t = 100 * (g + 3)").eval("stamp = t + 1e9")
    near, far = (semipar.plm(f"y ~ s(sqrt({t}))", data).smooth() for t in ("t", "stamp - 1e9"))
    assert_allclose(far.derivative(1e9 + 200), near.derivative(200), rtol=5e-3)
