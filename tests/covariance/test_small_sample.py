"""Degrees of freedom and joint tests, against their definitions and by simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import SELECTION, assert_share, partially_linear, selected, with_groups
from scipy import linalg

import semipar
from semipar.covariance import by_cluster, hat


def by_definition(columns, clusters, contrasts, power=0.5):
    """Pustejovsky and Tipton's Wishart degrees of freedom, from n by n matrices."""
    pull = np.linalg.pinv(columns)
    rest, parts = np.eye(len(columns)) - columns @ pull, []
    for rows in pd.Series(clusters).groupby(clusters).indices.values():
        values, vectors = np.linalg.eigh(rest[np.ix_(rows, rows)])
        gain = np.where(values > 1e-8, values.clip(1e-8) ** -power, 0)
        parts.append(contrasts @ pull[:, rows] @ (vectors * gain @ vectors.T) @ rest[rows])
    parts = linalg.inv(linalg.sqrtm(sum(part @ part.T for part in parts))) @ np.array(parts)
    pairs = np.einsum("gsi,hti->ghst", parts, parts, optimize=True)
    total = np.einsum("ghst,ghts", pairs, pairs) + np.sum(np.einsum("ghss->gh", pairs) ** 2)
    return len(contrasts) * (len(contrasts) + 1) / total


def frame(columns, generator):
    data = pd.DataFrame(columns).add_prefix("x")
    return data.assign(y=generator.standard_normal(len(data)))


def test_one_outlying_row(generator):
    data = frame(np.r_[10, np.linspace(-1, 1, 89)], generator)
    assert round(semipar.plm("y ~ x0", data).t_test("x0 = 0").df_denom, 2) == 1.73


@pytest.mark.parametrize("columns", [3, 12, 60])
@pytest.mark.parametrize("clusters", [None, 14, 70])
def test_exact_degrees_of_freedom(generator, columns, clusters):
    """The sizes take each way of summing over pairs; one control is constant within clusters."""
    firm = np.arange(240) if clusters is None else generator.zipf(1.2, 240) % clusters
    values = generator.lognormal(size=(240, columns))
    values[:, 2] = generator.standard_normal(240)[firm]
    result = semipar.plm("y ~ .", frame(values, generator), cluster=clusters and firm)
    design, unit = np.column_stack([np.ones(240), values]), np.eye(columns + 1)
    expected = [by_definition(design, firm, unit[[at]]) for at in range(4)]
    assert_allclose(result.t_test(unit).df_denom[:4], expected, rtol=1e-8)
    assert_allclose(
        result.wald_test(unit[1:3]).df_denom + 1, by_definition(design, firm, unit[1:3])
    )


@pytest.mark.parametrize("clusters", [None, 25])
def test_the_bound_for_costly_cases_errs_on_the_safe_side(generator, monkeypatch, clusters):
    data = frame(generator.standard_normal((200, 6)), generator)
    options = {"cluster": clusters and np.arange(200) % clusters}

    def df():
        result = semipar.plm("y ~ .", data, **options)
        return np.r_[result.t_test("x0, x1").df_denom, result.wald_test("x0, x1, x2").df_denom]

    exact = df()
    monkeypatch.setattr(hat, "_LARGEST_SIDE", 0)
    assert (df() < exact).all() and (df() > 0.85 * exact).all()


def test_many_rows_keep_the_degrees_of_freedom_of_a_rare_dummy(generator):
    data = frame(generator.standard_normal((60_000, 8)), generator).assign(
        rare=np.arange(60_000) < 4
    )
    found = semipar.plm("y ~ .", data).t_test("rare, x0").df_denom
    assert abs(found[0] - 3) < 0.01 and 15_000 < found[1] < 60_000


@pytest.mark.parametrize("columns", [4, 200])
def test_each_row_of_a_t_test_is_as_in_the_table(columns):
    data = partially_linear(columns=columns).assign(d=np.arange(300) < 4)
    result = semipar.plm("y ~ .", data)
    test, table = result.t_test("x0 = 0, d = 0"), result.tidy(terms=["x0", "d"])
    assert_allclose(test.pvalue, table["pvalue"])
    assert_allclose(test.conf_int(), table[["lower", "upper"]])
    assert_allclose(result.wald_test("d = 0").pvalue, table["pvalue"]["d"])
    assert "c1" in str(test)


def clustered(seed, clusters, restrictions, shared=0.5, size=10):
    generator, firm = np.random.default_rng(seed), np.arange(clusters * size) % clusters
    values = np.sqrt(shared) * generator.standard_normal((clusters, restrictions + 1))[firm]
    values += np.sqrt(1 - shared) * generator.standard_normal(values.shape)
    return pd.DataFrame(values[:, 1:]).add_prefix("x").assign(y=values[:, 0], firm=firm)


@pytest.mark.parametrize(("clusters", "count"), [(10, 3), (20, 5), (50, 10)])
def test_size_and_power_of_joint_tests(clusters, count):
    def rejects(seed, effect):
        data = clustered(seed, clusters, count).eval(f"y = y + {effect} * x0")
        result = semipar.plm("y ~ . - firm", data, cluster="firm")
        return result.wald_test(np.eye(count + 1)[1:]).pvalue < 0.05

    assert_share([rejects(seed, 0) for seed in range(400)], 0.05)
    assert np.mean([rejects(seed, 1) for seed in range(40)]) > 0.8


@pytest.mark.parametrize(("cov_type", "power"), [("HC0", 0), ("HC1", 0), ("HC3", 1)])
def test_other_types_are_freed_of_their_bias(cov_type, power):
    """With equal errors, the corrected covariance has the classical one as its mean."""
    data = clustered(0, 12, 2, shared=0.9, size=4)
    design, chosen = np.column_stack([np.ones(48), data[["x0", "x1"]]]), np.eye(3)[1:]

    def fit(y):
        return semipar.plm("y ~ x0 + x1", data.assign(y=y), cluster="firm", cov_type=cov_type)

    mean = sum(fit(row).cov_params().to_numpy()[1:, 1:] for row in np.eye(48))
    result, whiten = (
        fit(data["y"]),
        linalg.inv(linalg.sqrtm(np.linalg.inv(design.T @ design)[1:, 1:])),
    )
    gaps = linalg.sqrtm(whiten @ mean @ whiten) @ whiten @ result.params[1:]
    wald = gaps @ np.linalg.solve(whiten @ result.cov_params().to_numpy()[1:, 1:] @ whiten, gaps)
    df, test = (
        by_definition(design, data["firm"].to_numpy(), chosen, power),
        result.wald_test(chosen),
    )
    assert_allclose([test.fvalue, test.df_denom], [wald * (df - 1) / df / 2, df - 1])


def test_too_many_restrictions_for_the_clusters():
    result = semipar.plm("y ~ . - firm", clustered(0, 10, 10), cluster="firm")
    for count in (8, 10):
        with pytest.raises(semipar.IdentificationError, match=f"These {count} .* too few clusters"):
            result.wald_test(np.eye(11)[1 : count + 1])


@pytest.mark.parametrize("model", ["ml", "twostep", "semiparametric", "wide"])
def test_joint_tests_of_other_models_keep_their_size(model):
    """The textbook test rejects about a quarter of these true nulls."""
    names = [f"v{at}" for at in range(6)]
    formula = SELECTION.replace("y ~", f"y ~ {' + '.join(names)} +")

    def rejects(seed):
        noise = (
            clustered(seed + 1000, 20, 6, size=20)
            .drop(columns="y")
            .set_axis([*names, "firm"], axis=1)
        )
        data = pd.concat([selected(seed, 400), noise], axis=1)
        if model == "wide":
            result = semipar.plm("y ~ . - firm - d", data, cluster="firm", penalty="plugin")
        elif model == "semiparametric":
            result = semipar.plm(formula, data, cluster="firm")
        else:
            result = semipar.heckman(formula, data, cluster="firm", method=model)
        return result.wald_test(names).pvalue < 0.05

    assert_share([rejects(seed) for seed in range(200)], 0.05)


def test_the_exclusion_test_is_the_probits_joint_test():
    data = with_groups(selected(), clusters=12)
    result = semipar.plm("y ~ x0 | select(d ~ x0 + x1 + z)", data, cluster="firm")
    test = result.diagnostics.exclusion_test
    assert test.df_denom < 10
    assert_allclose(test.pvalue, result.selection.wald_test("x1, z").pvalue)


def test_clusters_beyond_the_most_influential_count_as_alike(generator, monkeypatch):
    data, firm = frame(generator.standard_normal((600, 2)), generator), np.arange(600) % 200
    exact = semipar.plm("y ~ .", data, cluster=firm).t_test("Intercept").df_denom
    monkeypatch.setattr(by_cluster, "INFLUENTIAL_UNITS", 20)
    assert_allclose(
        semipar.plm("y ~ .", data, cluster=firm).t_test("Intercept").df_denom, exact, rtol=0.02
    )
    alike = {"y": data["y"], "x": firm < 50}
    assert_allclose(
        semipar.plm("y ~ x", alike, cluster=firm).t_test("Intercept").df_denom, 149, rtol=0.25
    )
