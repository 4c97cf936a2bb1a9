"""Columns of polars and Arrow keep their types."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import partially_linear

import semipar

DATA = partially_linear()
COLUMNS = {name: DATA[name].to_numpy() for name in DATA}
IDS = [None, *(10**17 + at % 40 for at in range(1, 300))]
TABLES = {
    "polars": lambda: pl.DataFrame({**COLUMNS, "id": IDS}),
    "lazy": lambda: pl.LazyFrame({**COLUMNS, "id": IDS}),
    "128 bits": lambda: pl.DataFrame({**COLUMNS, "id": pl.Series(IDS, dtype=pl.Int128)}),
    "arrow": lambda: pa.table({**COLUMNS, "id": IDS}),
    "dict of lists": lambda: {**COLUMNS, "id": IDS},
    "dict of polars": lambda: {**COLUMNS, "id": pl.Series(IDS)},
}


@pytest.mark.parametrize("table", TABLES)
def test_long_identifiers_with_a_gap(table):
    plain = DATA.assign(id=np.r_[np.nan, np.arange(1, 300) % 40])
    for formula, cluster in (("y ~ x0 | s(g)", "id"), ("y ~ x0 + C(id)", None)):
        found, expected = (
            semipar.plm(formula, d, cluster=cluster) for d in (TABLES[table](), plain)
        )
        assert_allclose(found.tidy(), expected.tidy())


def test_a_polars_column_as_the_cluster():
    table = TABLES["polars"]()
    result = semipar.plm("y ~ .", table, cluster=table["id"])
    assert "40 clusters" in str(result) and "id" not in result.params


@pytest.mark.parametrize(("dtype", "first"), [("float64", 10**17), ("float32", 10**8)])
@pytest.mark.parametrize("use", [{"formula": "y ~ C(id)"}, {"formula": "y ~ x0", "cluster": "id"}])
def test_identifiers_that_floats_have_merged(dtype, first, use):
    data = DATA.assign(id=(first + np.arange(300) % 40).astype(dtype))
    with pytest.raises(semipar.DataError, match=f"id.* {dtype}, which has too few digits"):
        semipar.plm(data=data, **use)


def test_polars_needs_no_pyarrow_and_unused_columns_are_not_read():
    script = """
import sys
sys.modules["pyarrow"] = None
import numpy, polars, semipar
x, noise = numpy.random.default_rng(0).standard_normal((2, 90))
data = polars.DataFrame({"x": x, "y": x + noise, "k": ["b", "a", "c"] * 30, "n": [[1]] * 90})
c = polars.Series(["q", "p"] * 45, dtype=polars.Categorical)
data = data.with_columns(big=polars.lit(2**100, polars.Int128), c=c)
print(*semipar.plm("y ~ x + k + c", data).params.index)
"""
    found = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert found.split() == ["Intercept", "x", "k[T.b]", "k[T.c]", "c[T.q]"]


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("holder", ["pandas", "arrow"])
def test_an_arrow_dictionary_keeps_its_order_if_it_has_one(holder, ordered):
    column = pa.DictionaryArray.from_arrays(
        (np.arange(300) + 1) % 3, ["low", "mid", "high"], ordered=ordered
    )
    data = pa.table({**COLUMNS, "k": column})
    data = data.to_pandas(types_mapper=pd.ArrowDtype) if holder == "pandas" else data
    levels = ["k[T.mid]", "k[T.high]"] if ordered else ["k[T.low]", "k[T.mid]"]
    assert list(semipar.plm("y ~ k", data).params.index[1:]) == levels


def test_an_enum_keeps_its_order_and_a_record_batch_is_a_table():
    column = pl.Series(["mid", "high", "low"] * 100, dtype=pl.Enum(["low", "mid", "high"]))
    result = semipar.plm("y ~ k", pl.DataFrame({**COLUMNS, "k": column}))
    assert list(result.params.index[1:]) == ["k[T.mid]", "k[T.high]"]
    assert_allclose(
        *(semipar.plm("y ~ x0", data).params for data in (pa.record_batch(COLUMNS), DATA))
    )


def test_a_named_series_is_a_table_of_one_column():
    result = semipar.plm("y ~ s(g)", DATA)
    assert result.predict(DATA["g"][5:9]).equals(result.predict(DATA[5:9]))
    assert_allclose(result.predict(pl.Series("g", COLUMNS["g"])), result.fittedvalues)
