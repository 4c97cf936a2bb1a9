"""What a fit reads of a Dask frame, and what it says about one that it cannot use."""

import os
import pickle
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from samples import census, in_partitions

import semipar
from semipar.errors import DataError, FormulaError, IdentificationError, SemiparError


class Files:
    """Three partitions that note which of their columns are read."""

    def __init__(self, data):
        self.reads = []
        self._parts = [data[at::3].reset_index(drop=True) for at in range(3)]
        self.frame = dd.from_map(self._read, range(3), meta=data[:0], enforce_metadata=False)

    def _read(self, number, columns=None):
        self.reads.append(set(columns or self._parts[number]))
        return self._parts[number][columns or slice(None)]

    def __dask_tokenize__(self):
        return os.urandom(16)

    @property
    def passes(self):
        return len(self.reads) / 3


@pytest.mark.parametrize(
    ("formula", "options", "passes"),
    [
        ("y ~ z1 + z2", {"cov_type": "nonrobust"}, 2),
        ("y ~ z1 + z2", {}, 3),
        ("y ~ z1 | s(z2)", {}, 5),
        ("y ~ z1 | s(z2) + s(age) + s(school) + s(weight)", {}, 6),
    ],
)
def test_only_the_columns_in_use_are_read_in_few_passes(
    formula, options, passes, capsys, monkeypatch
):
    monkeypatch.setattr("semipar.formula.partitioned.source._MOST_ROWS", 10_000)
    files = Files(census(40_000))
    str(semipar.plm(formula, files.frame, **options))
    assert files.passes <= passes
    assert set.union(*files.reads) == {name for name in files.frame.columns if name in formula}
    assert f"pass {files.passes:.0f}" in capsys.readouterr().err


def test_results_for_each_row_are_lazy():
    files = Files(census())
    fit = semipar.plm("y ~ x | s(age)", files.frame)
    files.reads.clear()
    results = [fit.resid, fit.fittedvalues, fit.predict(), fit.predict(files.frame)]
    results.append(fit.get_prediction(files.frame).conf_int().lower)
    assert all(isinstance(each, dd.Series) for each in results)
    assert not files.reads
    both = files.frame.assign(mean=results[3]).compute()
    pd.testing.assert_series_equal(both["mean"], fit.predict(both), check_names=False)
    assert both["mean"].isna().equals(both.x.isna())


@pytest.mark.parametrize(
    ("column", "cell", "formula", "options", "words"),
    [
        ("z1", np.inf, "y ~ z1", {}, "'z1' is inf in row 7 of partition 2"),
        ("age", -1, "y ~ s(log(age))", {}, "no value in row 7 of partition 2"),
        ("age", 0, "y ~ scale(log(age))", {}, "is -inf in row 7 of partition 2"),
        ("weight", -1.0, "y ~ z1", {"weights": "weight"}, "negative in row 7 of partition 2"),
        ("visits", -9, "visits ~ z1", {"family": "poisson"}, "-9 in row 7 of partition 2"),
        ("works", "maybe", "works ~ z1", {"family": "logit"}, "'maybe' in row 7 of partition 2"),
        ("sector", ".", "y ~ sector", {}, r"'\.' in row 7 of partition 2"),
        ("sector", "Farm", "y ~ sector", {}, "one level typed in two ways"),
        ("text", "n/a", "y ~ text", {}, "'n/a' in row 7 of partition 2"),
    ],
)
def test_a_bad_cell_is_named(column, cell, formula, options, words, monkeypatch):
    monkeypatch.setattr("semipar.formula.partitioned.survey.MAX_LEVELS", 5)
    data = census().dropna().assign(text=lambda data: data.z1.astype(str))
    data.loc[data.index[3 * 7 + 2], column] = cell
    with pytest.raises(DataError, match=words):
        semipar.plm(formula, Files(data).frame, **options)


@pytest.mark.parametrize(
    ("formula", "options", "remedy"),
    [
        ("y ~ x | s(age)", {"smoother": "kernel"}, "Use the default"),
        ("y ~ x | s(age)", {"smoother": "difference"}, "Use the default"),
        ("y ~ x", {"penalty": "cv"}, "Leave penalty out"),
        ("y ~ x | s(age, x)", {}, "a curve in each variable"),
        ("y ~ s(age, shape='increasing')", {}, "Leave shape out"),
        ("y ~ x | fe(home) + fe(year)", {}, r"write C\(\) for the others"),
        ("y ~ x", {"cluster": ["state", "year"]}, "Cluster one way"),
        ("y ~ x", {"cov_type": "HAC", "time": "year"}, "Cluster by"),
        ("y ~ x", {"weights": np.ones(1500)}, "Make it a column"),
        ("y ~ I(age.clip(upper=age.quantile(0.99)))", {}, "as a column"),
        ("y ~ I(x - np.mean(x))", {}, "as a column"),
        ("y ~ I(x / max(x))", {}, "as a column"),
        ("y ~ I(sector.cat.codes)", {}, "as a column"),
        ("y ~ x | select(female ~ x + z1)", {}, "select"),
        ("y ~ x | treat(female ~ x + z1)", {}, "treat"),
    ],
)
def test_what_needs_memory_is_refused_before_anything_is_read(formula, options, remedy):
    files = Files(census())
    with pytest.raises(SemiparError, match=f"{remedy}.*compute"):
        semipar.plm(formula, files.frame, **options)
    assert not files.reads


def top_coded(values):
    return values.clip(upper=values.quantile(0.999))


def test_the_summary_and_a_pickle_need_the_data_no_more():
    files = Files(census())
    data = files.frame.map_partitions(lambda rows: rows)
    for formula, family in (
        ("y ~ x + iv(school ~ z1) | s(age)", "gaussian"),
        ("visits ~ x | s(age)", "poisson"),
    ):
        fit = semipar.plm(formula, data, family=family)
        files.reads.clear()
        assert str(fit) and str(semipar.compare([fit])) and not files.reads
        assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_other_refusals():
    data = census()
    split = in_partitions(data)
    for call, error, words in (
        (lambda: semipar.heckman("y ~ x | select(female ~ x + z1)", split), DataError, "compute"),
        (lambda: semipar.additive("y ~ s(x)", split, method="debiased"), SemiparError, "debiased"),
        (lambda: semipar.plm("y ~ x", split).bootstrap(), SemiparError, "own intervals"),
        (lambda: semipar.plm("y ~ cr(x, df=4)", split), SemiparError, r"Use s\(\)"),
        (lambda: semipar.plm("y ~ top_coded(x)", split), FormulaError, "partitions would be"),
        (lambda: semipar.plm("y ~ s(x)", split).smooth().predict(split.x), DataError, "compute"),
        (lambda: semipar.plm("y ~ x + I(age**2) | s(age)", split), IdentificationError, "absorbs"),
        (lambda: semipar.plm("y ~ state | fe(home)", split), IdentificationError, "absorbed"),
        (lambda: semipar.plm("y ~ s(state) + fe(home)", split), IdentificationError, "absorbed"),
        (
            lambda: semipar.plm("y ~ I(2 * z) ", split.assign(z=split.y)),
            IdentificationError,
            "exact",
        ),
        (lambda: semipar.plm("y ~ wage", split), FormulaError, "no column 'wage'"),
        (lambda: semipar.plm("y ~ x", split[split.age < 0]), DataError, "no rows"),
        (lambda: semipar.plm("y ~ x", split[split.x.isna()]), DataError, "missing in every row"),
        (lambda: semipar.plm("y ~ x", split).predict(split[["y"]]), DataError, "no column 'x'"),
        (
            lambda: semipar.plm("y ~ . - works", in_partitions(data[:25])),
            SemiparError,
            "penalty=None",
        ),
    ):
        with pytest.raises(error, match=words):
            call()


def test_an_error_in_a_shared_pass_leaves_no_thread_waiting():
    data = census().assign(age=lambda data: data.age.mask(data.index == 1900, 0))
    with pytest.raises(DataError, match="row 1900"):
        semipar.plm("y ~ s(z1) + s(z2) + s(log(age))", in_partitions(data))
    for thread in (each for each in threading.enumerate() if each.name == "shared pass"):
        thread.join(10)
        assert not thread.is_alive()


def test_a_cluster_that_no_worker_could_hold_is_refused(monkeypatch):
    monkeypatch.setattr("semipar.covariance.split_clusters._MOST_HELD", 500)
    with pytest.raises(SemiparError, match="reach across"):
        semipar.plm("y ~ x | fe(home)", in_partitions(census()), cluster="year")


def test_data_that_change_between_passes_are_refused():
    sizes = iter([1000, 900])
    changing = dd.from_map(lambda _: census()[: next(sizes)], [0], meta=census()[:0])
    with pytest.raises(DataError, match="changes as it is read"):
        semipar.plm("y ~ z1", changing)


def test_files_with_their_own_categories_and_types(tmp_path):
    data = census().astype({"age": "Int16", "x": "float32", "female": bool})
    data["grade"] = pd.Categorical.from_codes(data.year % 3, ["low", "mid", "high"], ordered=True)
    for at, (_, rows) in enumerate(data.groupby("sector")):
        rows.astype({"sector": "category"}).to_parquet(tmp_path / f"{at}.parquet")
    data.to_csv(tmp_path / "all.csv", index=False)

    def halved(values):
        return values / 2

    formula = (
        "y ~ halved(x) + I(z1.clip(-1, 1)) + C(works.str[:1]) + female + sector + grade | s(age)"
    )
    for stored, whole in (
        (dd.read_parquet(tmp_path / "*.parquet"), data.dropna(subset="sector")),
        (dd.read_csv(tmp_path / "all.csv", blocksize=60_000), pd.read_csv(tmp_path / "all.csv")),
    ):
        with dask.config.set(scheduler="threads"):
            found = semipar.plm(formula, stored)
        pd.testing.assert_frame_equal(found.tidy(), semipar.plm(formula, whole).tidy(), rtol=1e-6)


def test_predictions_join_the_rows_of_their_files(tmp_path):
    data = census()
    dd.from_pandas(data, 7).to_parquet(tmp_path / "in", write_index=False)
    stored = dd.read_parquet(tmp_path / "in")
    fit = semipar.plm("y ~ x | s(age)", stored)
    stored.assign(mean=fit.predict(stored)).to_parquet(tmp_path / "out")
    found = pd.read_parquet(tmp_path / "out")
    np.testing.assert_allclose(found["mean"], fit.predict(found))
    np.testing.assert_allclose(stored.assign(mean=fit.predict(stored))["mean"], fit.predict(data))
    stored["y"] = 0.0
    assert abs(fit.resid.mean().compute()) < 1e-9


def test_a_cluster_that_loses_workers_changes_no_digit(tmp_path):
    parts = [census(400, seed) for seed in range(6)]

    def read_or_die(number, folder, dying):
        with (log := folder / f"{number}.log").open("a") as file:
            file.write("x")
        if number == 3 and log.stat().st_size in dying:
            os._exit(1)
        return parts[number]

    def fit(folder, dying):
        (tmp_path / folder).mkdir()
        data = dd.from_map(
            read_or_die, range(6), args=[tmp_path / folder, dying], meta=census()[:0]
        )
        return semipar.plm("y ~ x + sector | s(age)", data, cluster="state").tidy()

    expected = fit("local", ())
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, dask.config.set(scheduler=client):
        found = fit("cluster", (4,))
    assert (tmp_path / "cluster/3.log").stat().st_size > (tmp_path / "local/3.log").stat().st_size
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12)
