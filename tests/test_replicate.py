"""The bootstrap and the Monte Carlo runner."""

import os
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from samples import SELECTION, partially_linear, selected, with_groups

import semipar
from semipar.simulate import Draw, GregoryMammenWahl, monte_carlo

DESIGN = GregoryMammenWahl("sine", rows=80, curves=2, active=1)
ESTIMATORS = {"plm": partial(semipar.plm, "y ~ x2 | s(x1)")}
study = partial(monte_carlo, progress=False)


def test_report_of_a_sample_mean():
    def design(generator):
        return Draw(pd.DataFrame({"y": generator.standard_normal(25)}), {"Intercept": 0.0})

    fits = {
        "ours": partial(semipar.plm, "y ~ 1"),
        "theirs": lambda data: smf.ols("y ~ 1", data).fit(),
    }
    found = study(design, fits, 300)
    ours, theirs = found.report().iloc[0], found.report().iloc[1]
    assert_allclose(ours, theirs)
    for measure, truth in (("bias", 0), ("rmse", 0.2), ("coverage", 0.95)):
        assert abs(ours[measure] - truth) < 3.5 * ours[f"{measure}_se"]
    assert "300 replications" in str(found)


def test_same_digits_on_any_number_of_workers():
    alone, shared = (study(DESIGN, ESTIMATORS, 12, seed=3, n_jobs=jobs).frame for jobs in (1, 2))
    assert alone.equals(shared) and not alone.equals(study(DESIGN, ESTIMATORS, 12, seed=4).frame)
    result = semipar.plm(SELECTION, selected())
    assert result.bootstrap(8, n_jobs=1).draws.equals(result.bootstrap(8, n_jobs=2).draws)


@pytest.mark.parametrize("formula", ["y ~ x0 + x1 | s(g)", "y ~ x0 | s(g) + s(x1)"])
def test_replications_give_the_coefficients_of_whole_fits(monkeypatch, formula):
    result = semipar.plm(formula, partially_linear())
    quick = result.bootstrap(6).draws
    monkeypatch.setattr("semipar.results.bootstrap.replace", lambda sample, **_: sample)
    assert quick.equals(result.bootstrap(6).draws)


def test_failures_are_counted_and_an_interrupted_study_is_kept():
    calls = []

    def moody(data):
        calls.append(1)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return semipar.plm("y ~ s(x1)" if len(calls) % 3 else "y ~ typo", data)

    found = study(DESIGN, {"moody": moody}, 100)
    assert (found.finished, sum(found.failures.values()), found.frame["replication"].nunique()) == (
        7,
        2,
        5,
    )
    assert "2 failed" in str(found) and "Interrupted after 7 of 100" in str(found)


def test_dask_loses_nothing_when_a_worker_dies(tmp_path):
    expected = study(DESIGN, ESTIMATORS, 40).frame
    fatal, flag = DESIGN(np.random.default_rng([0, 20])).data["y"][0], tmp_path / "died"

    def dies_once(data):
        if data["y"][0] == fatal and not flag.exists():
            flag.touch()
            os._exit(1)
        return semipar.plm("y ~ x2 | s(x1)", data)

    result = semipar.plm("y ~ x0 | s(g)", partially_linear())
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        found, draws = study(DESIGN, {"plm": dies_once}, 40).frame, result.bootstrap(6).draws
    assert flag.exists() and found.equals(expected)
    assert draws.equals(result.bootstrap(6).draws)


@pytest.mark.parametrize(
    ("formula", "options", "method"),
    [
        ("y ~ x0 + x1 | s(g)", {}, "pairs"),
        ("y ~ x0 + x1 | s(g)", {"weights": "w"}, "wild"),
        ("y ~ x0 + x1 | s(g)", {"cluster": "firm"}, "cluster"),
        ("y ~ x0 + x1 | s(g)", {"cluster": "firm"}, "wild"),
        (SELECTION, {}, "pairs"),
        (SELECTION, {"cluster": "firm", "weights": "w"}, "cluster"),
    ],
)
def test_bootstrap_agrees_with_the_formula(formula, options, method):
    data = with_groups(
        selected(rows=1000) if formula == SELECTION else partially_linear(rows=600), clusters=60
    )
    result = semipar.plm(formula, data, **options)
    found = result.bootstrap(300, method, progress=False)
    # A standard deviation from 300 draws is good to 4%.
    assert_allclose(found.bse, result.bse, rtol=0.15)
    shuffled = semipar.plm(formula, data.sample(frac=1, random_state=0), **options)
    assert_allclose(shuffled.bootstrap(5, method).draws, found.draws[:5], rtol=1e-6)


def test_the_wild_bootstrap_allows_for_the_coefficients_used():
    result = semipar.plm(
        "y ~ .", partially_linear(rows=40, columns=18), cov_type="HC1", penalty=None
    )
    assert_allclose(
        (result.bootstrap(600, "wild", progress=False).bse / result.bse).mean(), 1, rtol=0.05
    )
