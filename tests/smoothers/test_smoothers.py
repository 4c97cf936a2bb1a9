"""Every smoother through the front entry, and shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import incomes, partially_linear, with_groups
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.neighbors import KNeighborsRegressor

import semipar
from semipar.smoothers import BY_NAME, Kernel, KernelRidge, Series
from semipar.smoothers.base import Pool, effective_rows

TREES = ExtraTreesRegressor(5, min_samples_leaf=8)
ALL = [
    *BY_NAME,
    Series("fourier"),
    Series("legendre"),
    Kernel(degree=0),
    KernelRidge("sobolev"),
    TREES,
]


def convex_sample(rows, columns):
    data = with_groups(partially_linear(rows=rows, columns=columns))
    g = data["g"].round(1)
    x0 = data["x0"] - np.sin(2 * data["g"]) + np.exp(g / 2)
    return data.assign(
        g=g, x0=x0, y=data["y"] - data["x0"] - np.sin(2 * data["g"]) + x0 + np.exp(g) / 2
    )


@pytest.mark.parametrize("columns", [3, 160])
@pytest.mark.parametrize("smoother", ALL, ids=lambda smoother: str(smoother)[:30])
def test_recovers_the_truth_with_ties_and_weights(smoother, columns):
    data = convex_sample(300, columns)
    result = semipar.plm("y ~ . - firm | s(g)", data, smoother=smoother, weights="w")
    table = result.tidy(terms=["x0", "x1"])
    assert (abs(table["estimate"] - [1, -0.5]) < 3.5 * table["se"]).all()
    # 160 controls use up over half the rows, and so lengthen the errors by half.
    assert (table["se"] < 0.08 * np.sqrt(300 / (300 - columns))).all()
    truth = np.exp(data["g"].to_numpy()) / 2
    assert np.std(result.smooth().predict(data["g"]) - truth) < 0.25
    # A learner's fitted values are out of fold, so its residuals are honest.
    assert np.allclose(result.predict(data), result.fittedvalues) == (smoother is not TREES)
    assert result.smooth().tuning in " ".join(str(result).split())


@pytest.mark.parametrize("smoother", ALL, ids=lambda smoother: str(smoother)[:30])
def test_row_order_and_units_change_nothing(smoother):
    data = partially_linear(rows=150)
    moved = data.sample(frac=1, random_state=1).assign(x0=lambda frame: 1000 * frame["x0"])
    if smoother is not TREES:
        moved["g"] = 7 * moved["g"] + 1990
    first, second = (
        semipar.plm("y ~ . | s(g)", frame, smoother=smoother) for frame in (data, moved)
    )
    assert_allclose(first.tvalues, second.tvalues, rtol=1e-5)
    assert_allclose(first.fittedvalues, second.fittedvalues.sort_index(), atol=1e-6)
    if smoother is not TREES:
        bands = [r.smooth().conf_int(simultaneous=True) for r in (first, second)]
        assert_allclose(*bands, atol=1e-4)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize(("rows", "error"), [(200, 1e-4), (3000, 5e-3)])
def test_kernel_against_its_definition(generator, degree, rows, error):
    index, weights = (
        generator.standard_normal(rows).clip(-2.5, 2.5),
        generator.uniform(0.5, 2, rows),
    )
    target = np.sin(2 * index) + generator.standard_normal(rows)
    fitted = Kernel(degree, 0.3).fit(index[:, None], target[:, None], weights).fitted[:50, 0]
    for point, found in zip(index, fitted, strict=False):
        local = np.sqrt(weights * np.exp(-0.5 * ((index - point) / 0.3) ** 2))
        assert abs(found - np.polyfit(index - point, target, degree, w=local)[-1]) < error


def test_degree_one_is_the_linear_class():
    data = partially_linear()
    result, linear = (
        semipar.plm("y ~ x0 | s(g)", data, smoother=Series(degree=1)),
        semipar.plm("y ~ x0 + g", data),
    )
    assert_allclose(result.tidy(), linear.tidy(terms=["x0"]))


@pytest.mark.parametrize(
    "smoother", ["spline", "kernel", "kernel-ridge", KNeighborsRegressor(15)], ids=str
)
def test_surface(generator, smoother):
    lat, lon, x, noise = generator.uniform(-1, 1, (4, 800))
    surface = np.sin(2 * lat) * lon * 2
    data = {"lat": lat, "lon": lon, "x": x + surface, "y": x + 2 * surface + 0.5 * noise}
    result = semipar.plm("y ~ x | s(lat, lon)", data, smoother=smoother)
    assert abs(result.params["x"] - 1) < 3.5 * result.bse["x"]
    assert np.std(result.smooth().predict(data) - surface) < 0.12
    assert result.smooth().test("linear").pvalue < 1e-6


@pytest.mark.parametrize("smoother", ["lipschitz", "monotone", "convex", "lasso-series"])
def test_one_variable_smoothers_say_so(smoother):
    with pytest.raises(semipar.SemiparError, match="at most 1"):
        semipar.plm("y ~ x0 | s(g, x1)", partially_linear(), smoother=smoother)


@pytest.mark.parametrize("smoother", ["spline", "kernel", "series"])
@pytest.mark.parametrize("direction", ["", "increasing", "decreasing"])
@pytest.mark.parametrize("curvature", ["", "convex", "concave"])
def test_shape_holds_between_points(smoother, direction, curvature):
    data = partially_linear(rows=120).eval("y = y + g - g ** 2")
    shape = f", shape='{direction} {curvature}'" if direction or curvature else ""
    result = semipar.plm(f"y ~ x0 + x1 | s(g{shape})", data, smoother=smoother)
    steps = np.diff(result.smooth().predict(np.linspace(data["g"].min(), data["g"].max(), 5000)))
    assert (steps * {"": 0, "increasing": 1, "decreasing": -1}[direction] >= -1e-10).all()
    assert (np.diff(steps) * {"": 0, "convex": 1, "concave": -1}[curvature] >= -1e-10).all()
    assert_allclose(result.predict(data), result.fittedvalues)
    assert abs(result.smooth().predict(data["g"]).mean()) < 1e-10


def test_a_shape_that_holds_already_changes_nothing():
    data = partially_linear().eval("y = y + 9 * g")
    free, bound = (
        semipar.plm(f"y ~ x0 | s(g{shape})", data) for shape in ("", ", shape='increasing'")
    )
    assert_allclose(bound.smooth().conf_int(), free.smooth().conf_int(), atol=1e-8)


def test_a_learner_takes_many_variables():
    data = partially_linear(columns=6)
    result = semipar.plm("y ~ x0 + x1 | s(g, x2, x3, x4, x5)", data, smoother=TREES)
    assert result.smooth().test("zero").pvalue < 1e-3
    assert result.scale > 0.49


def test_a_learner_has_no_curve_intervals():
    curve = semipar.plm("y ~ x0 | s(g)", partially_linear(), smoother=TREES).smooth()
    with pytest.raises(semipar.IdentificationError, match="smoothing bias is unknown"):
        curve.conf_int()


@pytest.mark.parametrize("smoother", ["spline", "kernel"])
def test_sampling_weights_do_not_pass_for_signal(smoother):
    for seed in range(4):
        data = partially_linear(seed, rows=20_000)
        data["w"] = np.random.default_rng(seed).lognormal(0, 1.2, len(data))
        weighted, plain = (
            semipar.plm("y ~ x0 + x1 | s(g)", data, smoother=smoother, weights=weights).smooth().edf
            for weights in ("w", None)
        )
        assert weighted < 2 * plain


def test_effective_rows_under_both_kinds_of_weights(generator):
    index, noise = generator.uniform(size=(100_000, 1)), generator.standard_normal(100_000)
    weights = generator.choice([0.2, 5.0], 100_000, p=[0.8, 0.2])
    found = effective_rows(index, np.column_stack([noise / np.sqrt(weights), noise]), weights)
    np.testing.assert_allclose(
        found, [100_000, weights.sum() ** 2 / (weights @ weights)], rtol=0.05
    )


def test_a_polynomial_stops_where_skewed_values_cannot_support_it():
    # One income lies far beyond the others in this draw.
    data = partially_linear(rows=50_000).assign(g=incomes(11, 50_000))
    with pytest.raises(semipar.IdentificationError):
        semipar.plm("y ~ x0 | s(g, df=15)", data, smoother="series")
    assert 3 <= semipar.plm("y ~ x0 | s(g)", data, smoother="series").smooth().edf < 15


def test_a_kernel_curve_carries_the_error_of_the_slopes():
    """Where a regressor moves with the index, nearly all of the curve's error is its slope's."""
    data = partially_linear().eval("x2 = 20 * g + x2")
    kernel, spline = (
        semipar.plm("y ~ x0 + x1 + x2 | s(g)", data, smoother=name) for name in ("kernel", "spline")
    )
    assert_allclose(
        *(fit.smooth().conf_int([-1.5, 1.5])["se"] for fit in (kernel, spline)), rtol=0.1
    )
    assert_allclose(
        *(fit.get_prediction(data[:99]).se_mean.mean() for fit in (kernel, spline)), rtol=0.2
    )


def test_pools_of_parts_add_up_to_that_of_all_rows():
    generator = np.random.default_rng(0)
    index, columns = generator.random((200, 1)), generator.standard_normal((200, 2))
    given = index, columns, generator.random(200), (index[:, 0] * 5).astype(int)
    first, rest = (
        Pool.of_cells(*(own[rows] for own in given), 6) for rows in np.split(np.arange(200), [3])
    )
    for field in ("index", "weights", "means", "within"):
        expected = getattr(Pool.of_cells(*given), field)
        np.testing.assert_allclose(getattr((first + rest).occupied, field), expected)
