"""Terms that depend on the order of the rows, and other programs' syntax."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import SELECTION, partially_linear, selected

import semipar

SERIES = pd.DataFrame({"x": [1.0, 4, 2, 8, 5, 7, 3, 9], "id": [0, 1] * 4})
SERIES["y"] = 2 * SERIES["x"].shift(1, fill_value=0) + 1e-3 * np.cos(np.arange(8))


def previous(values):
    return np.r_[0, values[:-1]]


@pytest.mark.parametrize(
    "term",
    [
        "x.shift(1, fill_value=0)",
        "np.cumsum(x)",
        "previous(x)",
        "I(x.groupby(id).cumsum() > 6)",
        "scale(x.cummax())",
    ],
)
def test_a_lag_never_skips_a_dropped_row(term):
    with pytest.raises(semipar.FormulaError, match="order of the rows, and would skip"):
        semipar.plm(f"y ~ {term}", SERIES.assign(y=SERIES["y"].mask(SERIES.index == 3)))


def test_a_lag_never_skips_the_rows_that_are_not_selected():
    with pytest.raises(semipar.FormulaError, match="order of the rows"):
        semipar.plm(SELECTION.replace("y ~", "y ~ np.cumsum(x1) +"), selected())


def test_a_lag_on_all_rows():
    assert_allclose(
        semipar.plm("y ~ x.shift(1, fill_value=0)", SERIES).params.iloc[1], 2, rtol=1e-3
    )
    with pytest.raises(semipar.FormulaError, match="order of the rows, and has no value"):
        semipar.plm("y ~ x.shift(1)", SERIES)


@pytest.mark.parametrize("term", ["I(x - x.mean())", "x.rank()", "C(np.where(x > 4, 'a', 'b'))"])
def test_terms_that_ignore_the_order_may_lose_rows(term):
    gap = SERIES.assign(y=SERIES["y"].mask(SERIES.index == 3))
    assert_allclose(*(semipar.plm(f"y ~ {term}", data).params for data in (gap, gap.dropna())))


@pytest.mark.parametrize(
    ("terms", "route"),
    [
        ("ti(x0, x1)", "write s(a, b)"),
        ("te(x0, x1)", "write s(a, b)"),
        ("lag(x0)", ".shift(1)"),
        ("L.x0", ".shift(1)"),
        ("i.x0", "write C(x)"),
        ("poly(x0, 2, raw=TRUE)", "Write True"),
        ("pmax(x0, 0)", "np.maximum(x0, 0)"),
        ("s(x0, k=10)", "df="),
        ("s(x0) + s(x1) + s(x0, x1)", "Keep s(x0, x1)"),
    ],
)
def test_errors_name_the_route_that_works(terms, route):
    with pytest.raises(semipar.SemiparError, match=re.escape(route)):
        semipar.plm(f"y ~ {terms}", partially_linear())


def test_a_running_sum_cannot_be_predicted():
    result = semipar.plm("y ~ np.cumsum(x0)", partially_linear().assign(x0=np.arange(300) == 150))
    with pytest.raises(semipar.FormulaError, match="depends on all the rows"):
        result.predict({"x0": [0, 0]})
