"""Two-way clusters and serial correlation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import SELECTION, assert_share, panel, selected

import semipar
from semipar import DataError, IdentificationError, SemiparError

TWO = ["unit", "year"]


def shocked(seed, units=30, periods=20, size=1.0):
    """Both x and the error have a shock for each unit and for each year."""
    generator = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    x, z, noise = (
        size * (generator.standard_normal(units)[unit] + generator.standard_normal(periods)[year])
        + generator.standard_normal(len(unit))
        for _ in range(3)
    )
    return pd.DataFrame({"y": x + noise, "x": x, "z": z, "unit": unit, "year": year})


def series(seed, rows=200, memory=0.5):
    x, noise = np.random.default_rng(seed).standard_normal((2, rows))
    for at in range(1, rows):
        x[at], noise[at] = x[at] + memory * x[at - 1], noise[at] + memory * noise[at - 1]
    return pd.DataFrame({"y": x + noise, "x": x, "t": np.arange(rows)})


def sandwich(data, linked):
    fit = smf.ols("y ~ x + z", data).fit()
    scores = fit.model.exog @ fit.normalized_cov_params.to_numpy() * fit.resid.to_numpy()[:, None]
    return scores.T @ linked @ scores


def same(values):
    return values.to_numpy()[:, None] == values.to_numpy()


@pytest.mark.parametrize("copies", [1, 2])
def test_two_way_is_the_double_sum(copies):
    data = pd.concat([shocked(seed) for seed in range(copies)], ignore_index=True)
    fit = semipar.plm("y ~ x + z", data, cluster=TWO, cov_type="HC0")
    assert_allclose(fit.cov_params(), sandwich(data, same(data.unit) | same(data.year)))
    assert_allclose(
        semipar.plm("y ~ x + z", data, cluster=data[TWO[::-1]], cov_type="HC0").bse, fit.bse
    )


@pytest.mark.parametrize("cov_type", ["HC1", "HC2"])
def test_two_way_stays_positive_whatever_the_basis(cov_type):
    negative = 0
    for seed in range(20):
        data = shocked(seed, 5, 5, size=0)
        negative += np.linalg.eigvalsh(sandwich(data, same(data.unit) | same(data.year)))[0] < 0
        fit = semipar.plm("y ~ x + z", data, cluster=TWO, cov_type=cov_type)
        assert np.linalg.eigvalsh(fit.cov_params())[0] > 1e-6
        turned = semipar.plm("y ~ x + I(100 * z + 7)", data, cluster=TWO, cov_type=cov_type)
        assert_allclose(turned.bse["x"], fit.bse["x"], rtol=1e-6)
    assert negative > 5


def test_curve_errors_do_not_depend_on_its_basis():
    data, at = panel(), [-1, 0, 1]
    fits = [
        semipar.plm("y ~ x | s(g) + fe(unit) + fe(year)", data, cluster=TWO, smoother=smoother)
        for smoother in (semipar.smoothers.Series(degree=3), semipar.smoothers.Spline(df=3))
    ]
    assert_allclose(*(fit.smooth().conf_int(at) for fit in fits), rtol=1e-6)


def test_nested_clusters_are_the_coarser():
    fits = [semipar.plm("y ~ x", panel(), cluster=c) for c in (["unit", "state"], "state")]
    assert_allclose(*(fit.tidy() for fit in fits))


def test_two_way_in_every_model(generator):
    data = selected(rows=1500).assign(
        unit=generator.integers(60, size=1500), year=generator.integers(50, size=1500)
    )
    wide = data.join(pd.DataFrame(generator.standard_normal((1500, 30))).add_prefix("c"))
    for fit in (
        lambda **o: semipar.heckman(SELECTION, data, **o),
        lambda **o: semipar.heckman(SELECTION, data, method="twostep", **o),
        lambda **o: semipar.plm(SELECTION, data, **o),
        lambda **o: semipar.plm("y ~ x0 | s(z)", data, smoother="kernel", **o),
        lambda **o: semipar.additive("y ~ x0 + s(x1) + s(z)", data, method="debiased", **o),
        lambda **o: semipar.plm("y ~ . - d - unit - year", wide, penalty="plugin", **o),
    ):
        two, none = fit(cluster=TWO), fit(cov_type="HC1")
        assert "clustered by unit and year" in str(two)
        assert 0.7 < two.bse["x0"] / none.bse["x0"] < 1.4 and two.bse["x0"] != none.bse["x0"]


def test_two_way_covers():
    tables = [
        semipar.plm("y ~ x + z", shocked(seed), cluster=TWO).conf_int().loc["x"]
        for seed in range(400)
    ]
    assert_share([lower < 1 < upper for lower, upper in tables], 0.95)
    assert np.median(np.ptp(tables, axis=1)) < 1.25 * 3.92 * np.std(np.mean(tables, axis=1))


def test_newey_west_is_statsmodels():
    data = series(0)
    fit = semipar.plm(
        "y ~ x", data.sample(frac=1, random_state=0), cov_type="HAC", time="t", lags=4
    )
    options = {"maxlags": 4, "use_correction": True}
    assert_allclose(
        fit.cov_params(), smf.ols("y ~ x", data).fit(cov_type="HAC", cov_kwds=options).cov_params()
    )
    assert "Newey-West over t, 4 lags" in str(fit)


def test_driscoll_kraay_counts_gaps():
    data = shocked(0).query("year not in (5, 6, 11)")
    apart = np.abs(data.year.to_numpy()[:, None] - data.year.to_numpy())
    factor = 17 / 16 * (len(data) - 1) / (len(data) - 3)
    fit = semipar.plm("y ~ x + z", data, cov_type="HAC", time="year", lags=2)
    assert_allclose(fit.cov_params(), factor * sandwich(data, (1 - apart / 3).clip(0)))
    assert "Driscoll-Kraay" in str(fit)


MONTHS = pd.period_range("1990-01", periods=200, freq="M")
TIMES = {
    "every five": 1000 + 5 * np.arange(200),
    "decimal": (1990 + np.arange(200) / 12).round(3),
    "periods": MONTHS,
    "month ends": MONTHS.to_timestamp(how="end").normalize(),
    "quarters": pd.date_range("1950", periods=200, freq="QS"),
    "dates": pd.date_range("2020", periods=200).date,
    "weeks": pd.date_range("2020", periods=200, freq="W-FRI"),
    "working days": pd.bdate_range("2020", periods=200, tz="Europe/Paris"),
    "hours": pd.date_range("2020", periods=200, freq="h"),
    "yyyymm": MONTHS.year * 100 + MONTHS.month,
    "yyyymmdd": MONTHS.year * 10_000 + MONTHS.month * 100 + 1,
}


@pytest.mark.parametrize("kind", TIMES)
def test_kinds_of_time(kind):
    data = series(0).assign(when=TIMES[kind]).drop([3, 50, 51, 52, 120])
    fits = [semipar.plm("y ~ x", data, cov_type="HAC", time=time) for time in ("t", "when")]
    assert_allclose(*(fit.tidy() for fit in fits))


def test_default_lags_cover():
    tables = [
        semipar.plm("y ~ x", series(seed), cov_type="HAC", time="t").conf_int()
        for seed in range(500)
    ]
    assert_share([(t[0] < [0, 1]) & (t[1] > [0, 1]) for t in tables], 0.95)
    tables = np.array(tables)
    assert (
        np.median(np.ptp(tables, axis=2), axis=0) < 1.2 * 3.92 * tables.mean(axis=2).std(axis=0)
    ).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cov_type": "HAC"}, SemiparError, "time="),
        ({"time": "year"}, SemiparError, "HAC"),
        ({"lags": 2}, SemiparError, "HAC"),
        ({"cov_type": "HAC", "time": "year", "cluster": "unit"}, SemiparError, "Leave out cluster"),
        ({"cov_type": "HAC", "time": "year", "lags": -1}, SemiparError, "whole number"),
        ({"cov_type": "HAC", "time": "year", "lags": 6}, IdentificationError, "6 periods"),
        ({"cov_type": "HAC", "time": "text"}, DataError, "to_datetime"),
        ({"cluster": ["unit", "year", "job"]}, SemiparError, "one column or two"),
        ({"cluster": ["unit", "yaer"]}, DataError, "Did you mean 'year'"),
    ],
)
def test_refusals(options, error, message):
    data = panel().assign(text=lambda d: d.year.astype(str) + "-01-01")
    with pytest.raises(error, match=message):
        semipar.plm("y ~ x", data, **options)
