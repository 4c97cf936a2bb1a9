"""The choice of controls: what it finds, what it leaves, and what the intervals then cover."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import assert_covers, partially_linear, with_groups

import semipar
from semipar.controls.candidates import Candidates
from semipar.controls.forward import Selection
from semipar.covariance import make_covariance
from semipar.smoothers import Series

KNOTS = Series(knots=[-1, 0, 1])


def confounded(seed, sizes, rows=200, count=300, columns=lambda z: z):
    """Each confounder has the same coefficient in x and in y = 0.5 x + ..."""
    generator = np.random.default_rng(seed)
    z = columns(generator.standard_normal((rows, count)))
    shared, (own, noise) = z[:, : len(sizes)] @ sizes, generator.standard_normal((2, rows))
    frame = pd.DataFrame({"y": 1.5 * shared + 0.5 * own + noise, "x": shared + own})
    return pd.concat([frame, pd.DataFrame(z).add_prefix("z")], axis=1)


def neighbours(z):
    for j in range(1, z.shape[1]):
        z[:, j] = 0.95 * z[:, j - 1] + np.sqrt(1 - 0.95**2) * z[:, j]
    return z


def test_each_step_lowers_the_residual_squares_most(generator):
    rows = generator.standard_normal((30, 50)) + 0.5 * generator.standard_normal(50)
    target, fixed = rows[:8].sum(axis=0) + generator.standard_normal(50), np.full((1, 50), 50**-0.5)
    candidates = Candidates(rows.copy(), np.arange(30), np.arange(50), make_covariance("HC2"))
    found, expected = Selection(candidates, fixed).until(target, 0.0, 0.0, 11), []
    for _ in range(10):
        sets = (np.vstack([fixed, rows[[*expected, at]]]).T for at in range(30))
        expected.append(
            np.argmin([np.linalg.norm(target - x @ np.linalg.pinv(x) @ target) for x in sets])
        )
    assert found.columns == expected


@pytest.mark.parametrize("noise", ["normal", "heteroskedastic", "clustered"])
def test_the_entry_test_admits_little_noise(noise):
    """A classical test would admit a dozen columns or more under the last two."""
    firm, counts = np.arange(400) // 8, []
    for seed in range(40):
        values = np.random.default_rng(seed).standard_normal((2, 201, 400))
        rows = {
            "normal": values[0],
            "heteroskedastic": values[0] * np.exp(0.6 * values[1, 0]),
            "clustered": values[0] + values[1][:, firm],
        }[noise]
        covariance = make_covariance("HC2", {"firm": firm} if noise == "clustered" else None)
        start = Selection(
            Candidates(rows[1:], np.arange(200), np.arange(400), covariance), np.empty((0, 400))
        )
        counts.append(len(start.extended(rows[0], 10.1, 200).columns))
    assert np.mean(counts) < 2


@pytest.mark.parametrize(
    ("sizes", "options", "longest"),
    [
        (np.ones(20), {}, 1.1),
        (np.ones(5), {"columns": np.exp}, 1.1),
        (np.array([1.5, -1.5]), {"columns": neighbours}, 1.1),
        (np.full(5, 0.25), {}, 1.1),
        (np.full(4, 0.7), {"rows": 60, "count": 100}, 1.2),
    ],
    ids=["twenty", "lognormal", "neighbours", "weak", "small"],
)
def test_coverage(sizes, options, longest):
    fits = (
        semipar.plm("y ~ .", confounded(seed, sizes, **options), focus="x") for seed in range(150)
    )
    tables = [fit.tidy(terms="x") for fit in fits]
    assert_covers(tables, 0.5, longest)
    # An oracle's standard error is about one over the root of its residual rows.
    oracle = (options.get("rows", 200) - len(sizes)) ** -0.5
    assert (
        np.median([table["se"] for table in tables]) < (1.2 if abs(sizes[0]) >= 1 else 2) * oracle
    )


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "firm"}, {"weights": "w", "cov_type": "HC3"}], ids=str
)
def test_a_coefficient_is_least_squares_on_its_controls(options):
    data = with_groups(partially_linear(rows=200, columns=250))
    result = semipar.plm("y ~ . - w - firm | s(g)", data, smoother=KNOTS, **options)
    assert result.selected[:2] == ["x0", "x1"] and len(result.selected) < 4
    for term in ("x0", "x7"):
        formula = f"y ~ {' + '.join([term, *result.controls(term)])}"
        narrow = semipar.plm(formula, data, smoother=KNOTS, penalty=None, **options)
        assert_allclose(result.tidy().loc[term], narrow.tidy().loc[term], rtol=1e-7)
    narrow = semipar.plm(
        f"y ~ s(g) + {' + '.join(result.controls('g'))}",
        data,
        smoother=KNOTS,
        penalty=None,
        **options,
    )
    assert_allclose(result.smooth().conf_int(), narrow.smooth().conf_int())
    assert_allclose(result.tidy(terms=["x9", "x0"]), result.tidy().loc[["x9", "x0"]])
    refit = semipar.plm(
        f"y ~ {' + '.join(result.selected)} | s(g)", data, smoother=KNOTS, **options
    )
    assert_allclose(result.post_lasso_params[result.selected], refit.params)
    assert_allclose(result.predict(data), refit.fittedvalues)


def test_every_control_is_used_while_the_rows_afford_it():
    data = confounded(0, np.ones(5), count=158)
    result, expected = (
        semipar.plm("y ~ .", data, focus="x"),
        semipar.plm("y ~ .", data, penalty=None),
    )
    assert_allclose(result.tidy(), expected.tidy())
    assert len(result.selected) < 12 and len(result.controls("x")) == 158
    assert "all 158 controls" in " ".join(str(result).split())
    for fit in (
        semipar.plm("y ~ .", data, focus="x", penalty="plugin"),
        semipar.plm("y ~ .", confounded(0, np.ones(5), count=159), focus="x"),
    ):
        assert {"z0", "z4"} <= set(fit.controls("x")) and len(fit.controls("x")) < 80
        assert f"{len(fit.controls('x'))} for x. The intervals assume" in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("model", "formula", "columns"), [(semipar.plm, "y ~ .", 40), (semipar.additive, "y ~ s(.)", 4)]
)
def test_ample_rows_get_every_control_under_any_penalty(model, formula, columns):
    data = partially_linear(rows=4000, columns=columns)
    ample, few = (model(formula, own, penalty="cv") for own in (data, data[:400]))
    assert "every control" in str(ample)
    assert "double selection" in str(few)
    plain = model(formula, data, penalty=None)
    if model is semipar.plm:
        assert_allclose(ample.conf_int(), plain.conf_int())
    else:
        assert_allclose(*(fit.smooth("x3").conf_int() for fit in (ample, plain)), atol=1e-3)


def test_controls_that_are_constant_within_clusters_use_up_the_clusters(generator):
    data = (
        confounded(0, np.ones(3), rows=80, count=100)
        .loc[np.arange(800) // 10]
        .reset_index(names="firm")
    )
    result = semipar.plm(
        "y ~ .", data.eval("y = y + @generator.standard_normal(800)"), cluster="firm", focus="x"
    )
    found = result.tidy(terms="x").iloc[0]
    assert not result.omitted and abs(found["estimate"] - 0.5) < 3.5 * found["se"] < 1


@pytest.mark.parametrize("levels", [19, 20])
def test_a_typed_category_stays_at_any_size(generator, levels):
    data = confounded(0, np.ones(2), rows=100, count=120).assign(k=np.arange(100) % levels)
    result = semipar.plm("y ~ . - k + C(k)", data, focus="x")
    for names in (result.selected, result.controls("x")):
        assert sum(name.startswith("C(k)") for name in names) == levels - 1


def test_three_categories_on_few_rows(generator):
    data = pd.DataFrame(generator.integers(19, size=(120, 3)), columns=[*"abc"])
    shared = generator.standard_normal(19)[data.to_numpy()].sum(axis=1)
    data = data.assign(x=shared + generator.standard_normal(120)).eval(
        "y = @shared + @generator.standard_normal(120)"
    )
    formula = "y ~ x + C(a) + C(b) + C(c)"
    assert_allclose(
        semipar.plm(formula, data).params["x"], smf.ols(formula, data).fit().params["x"]
    )


@pytest.mark.parametrize("level", "ac")
def test_a_category_from_the_dot_enters_whole(level):
    data = (
        confounded(0, np.ones(2))
        .assign(k=np.tile([*"abcdefghij"], 20))
        .eval(f"x = x + 1.5 * (k == '{level}')")
    )
    assert {f"k[T.{other}]" for other in "bcdefghij"} <= set(
        semipar.plm("y ~ .", data, focus="x").controls("x")
    )


@pytest.mark.parametrize("focus", ["x", ()])
@pytest.mark.parametrize(
    "columns", [np.exp, lambda z: z + 2 * z[:, -1:]], ids=["skewed", "correlated"]
)
def test_the_lasso_finds_strong_confounders(columns, focus):
    fits = (
        semipar.plm("y ~ .", confounded(seed, np.ones(5), columns=columns), focus=focus)
        for seed in range(20)
    )
    assert np.mean([len({f"z{j}" for j in range(5)} & {*fit.selected}) for fit in fits]) > 4.5


def test_the_intercept_of_a_wide_model():
    fits = (
        semipar.plm("y ~ .", confounded(seed, np.ones(2), 100, 120, lambda z: z + 0.3))
        for seed in range(100)
    )
    assert_covers([fit.tidy(terms="Intercept") for fit in fits], 0, 1.2)
