"""Unusual types of column, and how terms are coded."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import partially_linear, with_groups

import semipar


@pytest.mark.parametrize(
    "formula",
    [
        "educ * C(numdep > 1)",
        "0 + educ + C(female)",
        "C(smsa) / educ",
        "(educ + exper + female) ** 2",
        "C(south):C(female)",
    ],
)
def test_linear_formulas(wages, formula):
    result, expected = (
        semipar.plm(f"lwage ~ {formula}", wages),
        smf.ols(f"lwage ~ {formula}", wages).fit(),
    )
    assert len(result.params) == len(expected.params)
    assert_allclose(result.predict(wages[:20]), expected.fittedvalues[:20])


@pytest.mark.parametrize("argument", ["cluster", "weights"])
def test_an_arrow_nan_in_clusters_or_weights_is_missing(argument):
    pyarrow = pytest.importorskip("pyarrow")
    data = partially_linear()
    values = np.where(np.arange(len(data)) < 3, np.nan, 1.0 + np.arange(len(data)) % 30)
    arrow = pd.arrays.ArrowExtensionArray(pyarrow.array(values, from_pandas=False))
    plain, other = (
        semipar.plm("y ~ x0 | s(g)", data.assign(v=column), **{argument: "v"})
        for column in (values, arrow)
    )
    assert other.nobs == len(data) - 3
    assert str(other) == str(plain)


@pytest.mark.parametrize(
    "terms",
    [
        "C(a) * C(b)",
        "C(a) + C(a):C(b)",
        "C(a):x0 + C(b)",
        "C(a, Sum) * x0 + x0:x1 + C(b):x0:x1",
        "C(a) * bs(x0, df=4) + C(b, Helmert)",
    ],
)
def test_coded_terms_span_what_patsy_makes(generator, terms):
    data = partially_linear().assign(
        a=lambda d: generator.choice(list("pqr"), len(d)),
        b=lambda d: generator.integers(0, 4, len(d)),
    )
    result, expected = semipar.plm(f"y ~ {terms}", data), smf.ols(f"y ~ {terms}", data).fit()
    assert len(result.params) == len(expected.params)
    assert_allclose(result.fittedvalues, expected.fittedvalues, atol=1e-9)
    assert_allclose(result.predict(data[5:7]), expected.fittedvalues[5:7], atol=1e-9)


def test_big_endian_columns_as_categories_and_clusters():
    data = with_groups(partially_linear()).assign(kind=np.arange(300) % 3)
    swapped = data.astype({"kind": ">i4", "firm": ">i8", "g": ">f8", "x0": ">f8"})
    swapped.loc[0, "y"] = data.loc[0, "y"] = np.nan
    fits = (semipar.plm("y ~ x0 + C(kind) | s(g)", d, cluster="firm") for d in (data, swapped))
    assert len({str(fit) for fit in fits}) == 1


@pytest.mark.parametrize("formula", ["y ~ big", "big ~ x0", "y ~ x0 | s(big)", "y ~ log(big)"])
def test_an_integer_beyond_floats_is_named(formula):
    data = partially_linear().assign(big=pd.Series([10**400, *range(1, 300)], dtype=object))
    with pytest.raises(semipar.DataError, match=r"'big'.*digits"):
        semipar.plm(formula, data)


def test_an_interaction_with_a_single_level_is_refused():
    data = with_groups(partially_linear(), clusters=3).assign(one="a")
    with pytest.raises(semipar.IdentificationError, match="constant"):
        semipar.plm("y ~ x0:one:C(firm)", data)


@pytest.mark.parametrize("step", [1, -1])
def test_a_dot_names_the_first_of_several_identifiers(step):
    names = [f"{letter}_id" for letter in "abcdefgh"[::step]]
    data = partially_linear().assign(**dict.fromkeys(names, 1.0))
    with pytest.raises(semipar.DataError, match=f"'{names[0]}' looks like"):
        semipar.plm("y ~ .", data)
