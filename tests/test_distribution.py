from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest

import semipar
from semipar import distribution
from semipar.distribution import Distribution, quantiles_of

ROWS = 300_000


def columns():
    generator = np.random.default_rng(0)
    normal = generator.standard_normal(ROWS)
    return {
        "normal": normal,
        "skewed": np.exp(3 * normal),
        "heavy": generator.standard_cauchy(ROWS),
        "seconds": 1.7e9 + 1e4 * generator.random(ROWS),
        "zeros and a top code": np.exp(normal).clip(max=7.3) * (generator.random(ROWS) > 0.3),
        "two scales": generator.random(ROWS) + 1e6 * (normal > 0),
        "a gap": normal + 20 * (normal > 1),
    }


@pytest.mark.parametrize("name", columns())
def test_many_values_are_binned_alike_however_they_are_split(name):
    values = columns()[name]
    whole = distribution._tally(values)
    parts = reduce(add, map(distribution._tally, np.array_split(np.sort(values)[::-1], 7)))
    assert whole.bits == parts.bits > 0
    for field in ("lows", "highs", "counts"):
        np.testing.assert_array_equal(getattr(parts, field), getattr(whole, field))

    found, distinct = Distribution.of(values), np.unique(values)
    assert (found.size, *found.values[[0, -1]]) == (ROWS, values.min(), values.max())
    assert len(found.lows) < 10_000
    assert found.counts[found.lows < found.highs].max() < ROWS / 1000
    ranks = distinct.searchsorted(found.distinct) / len(distinct)
    assert np.abs(ranks - np.linspace(0, 1, len(ranks))).max() < 1e-3
    shares = np.array([0, 0.001, 0.25, 0.5, 0.975, 1])
    for method in ("linear", "weibull"):
        expected = np.quantile(values, shares, method=method)
        np.testing.assert_allclose(quantiles_of(values, shares, method), expected, rtol=1e-12)


@pytest.mark.parametrize("term", ["s(g)", "s(g, df=8)"])
def test_bins_and_units_move_a_curve_by_a_small_share_of_its_error(term, monkeypatch):
    generator = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.exp(generator.standard_normal(ROWS) / 2)})
    data["y"] = np.sin(data.g) + generator.standard_normal(ROWS)
    at = np.quantile(data.g, np.linspace(0.01, 0.99, 50))
    binned = semipar.plm(f"y ~ {term}", data).smooth().conf_int(at)
    other = (
        semipar.plm(f"y ~ {term}", data.assign(g=3 + 0.7 * data.g)).smooth().predict(3 + 0.7 * at)
    )
    monkeypatch.setattr(distribution, "MOST_VALUES", ROWS + 1)
    exact = semipar.plm(f"y ~ {term}", data).smooth().predict(at)
    for found in (other, exact):
        assert 0 < np.max(np.abs(found.to_numpy() - binned.estimate) / binned.se) < 0.05
