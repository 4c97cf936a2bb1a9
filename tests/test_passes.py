"""Tall data is worked through in parts and on threads. Neither may show in a result."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

import semipar
from semipar import passes
from semipar.threads import free_threads


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2):
        yield


def tall(generator, rows):
    data = pd.DataFrame(generator.standard_normal((rows, 4)), columns=["a", "b", "g", "z"])
    first, second = generator.standard_normal((2, rows))
    data["y"] = data.a - data.b + np.sin(data.g) + (first + second) * (1 + data.a.abs() / 4)
    data["d"] = 1 * (data.z + data.a / 2 + first > 0)
    return data.assign(w=generator.uniform(0.2, 3, rows), firm=generator.integers(0, 900, rows))


@pytest.mark.parametrize("rows", [0, 1, 70_001, 300_000])
def test_every_row_counts_once(rows):
    values = np.arange(rows)
    found = passes.sum_over_rows(lambda part: (values[part].sum(), len(values[part])), rows, 10)
    assert found == (values.sum(), rows)
    doubled = passes.row_wise(lambda part: np.column_stack([part, 2 * part]), values)
    np.testing.assert_array_equal(doubled, np.outer(values, [1, 2]))


def test_threads_keep_the_callers_error_state():
    with np.errstate(divide="ignore"):
        assert np.isinf(passes.row_wise(np.log, np.zeros(300_000))).all()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        passes.row_wise(np.log, np.zeros(300_000))


def test_blas_gets_its_threads_back_after_errors_and_concurrent_calls():
    before = free_threads()
    with pytest.raises(ZeroDivisionError):
        passes.sum_over_rows(lambda part: 1 / part.start, 300_000, 10)
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda _: passes.sum_over_rows(lambda _: 1, 2**18, 8), range(50))
        assert set(counts) == {8}
    assert free_threads() == before


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC2", "HC3"])
def test_a_tall_fit_agrees_with_statsmodels(generator, cov_type):
    data = tall(generator, 150_000).sort_values("b")
    data["year"] = 2e6 + data.g
    data.loc[0, "a"] = 300.0
    result = semipar.plm("y ~ a + b + year", data, weights="w", cov_type=cov_type)
    columns = sm.add_constant(data[["a", "b", "year"]] - [0, 0, 2e6])
    expected = sm.WLS(data.y, columns, data.w).fit(cov_type=cov_type)
    np.testing.assert_allclose(result.params[1:], expected.params[1:], rtol=1e-9)
    np.testing.assert_allclose(result.bse[1:], expected.bse[1:], rtol=1e-9)
    assert result.rsquared == pytest.approx(expected.rsquared, rel=1e-10)


@pytest.mark.parametrize(
    ("entry", "formula", "options"),
    [
        (semipar.plm, "y ~ a + b + lone | s(g)", {"weights": "w"}),
        (semipar.plm, "y ~ a + b | s(g)", {"cluster": "firm"}),
        (semipar.plm, "y ~ a + b | s(g)", {"smoother": "lipschitz"}),
        (semipar.plm, "y ~ a + b | select(d ~ a + b + z)", {}),
        (semipar.heckman, "y ~ a + b | select(d ~ a + b + z)", {"method": "twostep"}),
        (semipar.heckman, "y ~ a + b | select(d ~ a + b + z)", {"weights": "w"}),
    ],
)
def test_parts_give_the_result_of_the_whole(generator, monkeypatch, entry, formula, options):
    data = tall(generator, 20_000).assign(lone=np.arange(20_000) == 7)
    found = []
    for size in (2**40, 1):
        monkeypatch.setattr(passes, "_PART", size)
        result = entry(formula, data, **options)
        found.append((result.conf_int(), result.predict(data), str(result)))
    np.testing.assert_allclose(found[1][0], found[0][0], rtol=1e-8)
    np.testing.assert_allclose(found[1][1], found[0][1], atol=1e-8)
    assert found[1][2] == found[0][2]


def test_a_thread_may_outlive_the_main_one():
    script = (
        "import threading, numpy, semipar.passes as p\n"
        "def work():\n"
        "    threading.main_thread().join()\n"
        "    print(p.row_wise(numpy.exp, numpy.zeros(10**6)).sum())\n"
        "threading.Thread(target=work).start()"
    )
    options = {"env": os.environ | {"OPENBLAS_NUM_THREADS": "2"}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", script], **options) == "1000000.0\n"


@pytest.mark.parametrize("periods", [4, 10, 12, 50])
def test_a_glance_meets_every_period_of_a_balanced_panel(periods):
    period = np.tile(np.arange(periods), 6000)
    seen = period[passes.glance(period, 100)]
    assert len(seen) <= 100 and len(set(seen)) == periods
