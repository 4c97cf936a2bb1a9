"""Data as users hold it: the numbers that clean data gives, or an error that names the cause."""

# Each case is one line of a table.
# ruff: noqa: E501

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import semipar
from semipar import DataError, FormulaError, IdentificationError, SemiparError

pytestmark = pytest.mark.filterwarnings("error", "ignore:::matplotlib")

ROWS = 160
ROW = np.arange(ROWS)
TAILS = {"plm": "s(g)", "heckman": "select(d ~ x + z)", "additive": "s(g) + s(h)"}
entries = pytest.mark.parametrize("entry", TAILS)


def clean():
    generator = np.random.default_rng(0)
    x, z, u, g, h, first, other = generator.standard_normal((7, ROWS))
    d = 0.5 + 0.5 * x + z + first > 0
    data = pd.DataFrame({"y": 9 + x + np.sin(g) + 0.4 * first + other, "d": d * 1.0})
    data = data.assign(x=x, z=z, u=np.exp(u), g=g, h=h, age=generator.integers(20, 65, ROWS) * 1.0)
    data = data.assign(k=ROW % 3 + 1.0, b=ROW % 2 * 1.0, e=ROW % 5 // 3 * 1.0)
    data["c"] = np.array(["a", "b", "c"], dtype=object)[generator.integers(3, size=ROWS)]
    # Selected rows come first, so that a cell spoilt near the top is in both equations.
    return data.sort_values("d", ascending=False, kind="stable", ignore_index=True)


CLEAN = clean()
x, z, u, g, h, y, d, age, k, b, e, c = (CLEAN[name] for name in [*"xzughyd", "age", *"kbec"])


def having(**columns):
    return CLEAN.assign(**columns)


def named(columns):
    return pd.concat([CLEAN, pd.DataFrame(columns)], axis=1)


def spoilt(column, cell, row=3):
    column = column if isinstance(cell, float) else column.astype(object)
    return column.mask(row == ROW, cell)


def without(*rows):
    return CLEAN.drop(index=list(rows))


def only(*names):
    return CLEAN[["y", "d", "x", "z", "g", "h", *names]]


def fit(entry, formula, data=CLEAN, **options):
    return getattr(semipar, entry)(f"{formula} | {TAILS[entry]}", data, **options)


def assert_same(found, expected, tolerance=1e-7):
    assert found.nobs == expected.nobs
    for attribute in ("params", "bse", "fittedvalues"):
        assert_allclose(getattr(found, attribute), getattr(expected, attribute), rtol=tolerance)


def assert_refused(call, error, phrases):
    with pytest.raises(error) as caught:
        call()
    assert "\x1b" not in str(caught.value)
    for phrase in phrases:
        assert phrase in str(caught.value)


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


SHUFFLED = u.sample(frac=1, random_state=0)
NUMBERS = CLEAN.columns.drop("c")
ALL = "y ~ x + I(age^2) + b + C(k) + c + log(u)"
ALL_PLAIN = (ALL, CLEAN)
PLAIN_V = "y ~ x + v"
DOT = "y ~ . - z - g - h - d"

# A formula and its data; then a plainer formula and data that must give the same numbers.
SAME = {
    "dot": (DOT, only("u", "c"), "y ~ x + u + c", CLEAN),
    "dot, outcome in a call": ("scale(y) ~ . - z - g - h - d", only(), "scale(y) ~ x", CLEAN),
    "dot, dotted outcome": ("log(`a.b`) ~ . - z - g - h - d", only().rename(columns={"y": "a.b"}), "log(y) ~ x", CLEAN),
    "caret": ("y ~ x + I(k^2)", CLEAN, PLAIN_V, having(v=k**2)),
    "caret, then divide": ("y ~ x + I(age^2/100)", CLEAN, PLAIN_V, having(v=age**2 / 100)),
    "caret on brackets": ("y ~ x + I((2*x)^2)", CLEAN, PLAIN_V, having(v=4 * x**2)),
    "caret in a call": ("y ~ x + log(1 + x^2)", CLEAN, PLAIN_V, having(v=np.log1p(x**2))),
    "caret in a level": ("y ~ x + I(c == '^')", having(c=c.replace("a", "^")), PLAIN_V, having(v=c == "a")),
    "sqrt": ("y ~ x + sqrt(u)", CLEAN, PLAIN_V, having(v=u**0.5)),
    "log to a base": ("y ~ x + log(u, 10)", CLEAN, PLAIN_V, having(v=np.log10(u))),
    "exp10": ("y ~ x + exp10(k)", CLEAN, PLAIN_V, having(v=10**k)),
    "one transform twice": ("y ~ I(center(u) * center(u))", CLEAN, "y ~ I(center(u)^2)", CLEAN),
    "formula order": ("y ~ x:u + b", CLEAN, "y ~ v + b", having(v=x * u)),
    "several lines": ("y ~ x +\n\tu\n", CLEAN, "y ~ x + u", CLEAN),
    "hyphen in a name": (DOT, only().assign(**{"a-x": u}), "y ~ x + u", CLEAN),
    "code as a name": (DOT, only().assign(**{"exit(1)": u}), "y ~ x + u", CLEAN),
    "column named 1": ("y ~ x + `1`*c", named({"1": u}), "y ~ x + u*c", CLEAN),
    "columns named as calls": ("y ~ s + C + I + exp + C(k) + I(x^2) + exp(x)", having(s=x, C=u, I=b, exp=age), "y ~ x + u + b + age + C(k) + I(x^2) + exp(x)", CLEAN),
    "near-twin names": ("y ~ center(`a b`) + center(`a.b`)", named({"a b": x, "a.b": age}), "y ~ center(x) + center(age)", CLEAN),
    "near-twin unused": ("y ~ scale(`a b`)", named({"a b": x, "a_b": age}), "y ~ scale(x)", CLEAN),
    "dotted name": ("y ~ x + log(a.b)", named({"a.b": u}), "y ~ x + log(u)", CLEAN),
    "keyword as a name": ("y ~ x + C(class)", named({"class": k}), "y ~ x + C(k)", CLEAN),
    "keyword beside itself": ("y ~ x + I(lambda * 2)", named({"lambda": u}), "y ~ x + I(u * 2)", CLEAN),
    "accents": ("y ~ x + log(größe) + 年", having(größe=u, 年=age), "y ~ x + log(u) + age", CLEAN),
    "numbers as labels": (DOT, only("u", "b").rename(columns={"u": 0, "b": 1}), "y ~ x + u + b", CLEAN),
    "unused twin columns": ("y ~ x", named({"u": u}), "y ~ x", CLEAN),
    "NaN before scale": ("y ~ scale(u)", having(u=spoilt(u, np.nan)), "y ~ scale(u)", having(y=spoilt(y, np.nan))),
    "NaN in a comparison": ("y ~ I(u > 1)", having(u=spoilt(u, np.nan)), "y ~ v", having(v=spoilt((u > 1) * 1.0, np.nan))),
    "None in a comparison": ("y ~ I(c == 'a')", having(c=spoilt(c, None)), "y ~ v", having(v=spoilt((c == "a") * 1.0, np.nan))),
    "repeated index": ("y ~ x", having(x=spoilt(x, np.nan)).set_axis(ROW // 2), "y ~ x", without(3)),
    "int8": ("y ~ I(age**2) + age:k", CLEAN.astype({"age": "int8", "k": "int8"}), "y ~ v + w", having(v=age**2, w=age * k)),
    "int64 cube": ("y ~ I(v**3)", having(v=(age * 1e6).astype("int64")), "y ~ v", having(v=(age * 1e6) ** 3)),
    "unsigned": ("y ~ I(k - age)", CLEAN.astype({"age": "uint8", "k": "uint8"}), "y ~ v", having(v=k - age)),
    "float32": (ALL, CLEAN.astype({"age": "float32"}), *ALL_PLAIN),
    "bool sum": ("y ~ I(b + e)", CLEAN.astype({"b": bool, "e": bool}), "y ~ v", having(v=b + e)),
    "sum of conditions": ("y ~ I((x > 0) + (u > 1))", CLEAN, "y ~ v", having(v=1.0 * (x > 0) + (u > 1))),
    "nullable": (ALL, CLEAN.astype({"b": "boolean"}).convert_dtypes(), *ALL_PLAIN),
    "nullable with NA": (ALL, having(x=spoilt(x, np.nan)).convert_dtypes(), ALL, without(3)),
    "NA in text and bool": (ALL, having(c=spoilt(c, None).astype("string"), b=spoilt(b, np.nan, 4).astype("boolean")), ALL, having(y=y.mask(np.isin(ROW, [3, 4])))),
    "Arrow": (ALL, CLEAN.convert_dtypes(dtype_backend="pyarrow"), *ALL_PLAIN),
    "Arrow with null": (ALL, having(x=spoilt(x, np.nan)).convert_dtypes(dtype_backend="pyarrow"), ALL, without(3)),
    "Arrow bool and int with null": ("y ~ b + age", having(b=spoilt(b == 1, None).astype("bool[pyarrow]"), age=spoilt(age, np.nan).astype("int8[pyarrow]")), "y ~ b + age", having(y=spoilt(y, np.nan))),
    "Arrow with NaN": (ALL, having(x=pd.arrays.ArrowExtensionArray(pa.array(spoilt(x, np.nan).to_numpy()))), ALL, without(3)),
    "Arrow dictionary": (ALL, having(c=pd.arrays.ArrowExtensionArray(pa.array(c.tolist()).dictionary_encode())), *ALL_PLAIN),
    "sparse": (ALL, CLEAN.astype({"b": pd.SparseDtype(float, 0), "age": pd.SparseDtype(float)}), *ALL_PLAIN),
    "objects": (ALL, CLEAN.astype(object), *ALL_PLAIN),
    "Decimal": (ALL, having(x=x.map(Decimal), u=u.map(Decimal), y=y.map(Decimal)), *ALL_PLAIN),
    "Decimal beside float": (ALL, having(x=spoilt(x, Decimal(x[3]))), *ALL_PLAIN),
    "fractions as text": (ALL, having(x=x.map(repr), u=u.map(repr), g=g.map(repr)), *ALL_PLAIN),
    "polars": (ALL, pl.from_pandas(CLEAN), *ALL_PLAIN),
    "polars with null": (ALL, pl.from_pandas(having(x=spoilt(x, np.nan))), ALL, without(3)),
    "polars categories": (ALL, pl.from_pandas(CLEAN).with_columns(pl.col("c").cast(pl.Categorical)), *ALL_PLAIN),
    "pyarrow": (ALL, pa.Table.from_pandas(CLEAN), *ALL_PLAIN),
    "dict of arrays": (ALL, {name: column.to_numpy() for name, column in CLEAN.items()}, *ALL_PLAIN),
    "dict of lists": (ALL, CLEAN.to_dict("list"), *ALL_PLAIN),
    "records": (ALL, CLEAN.to_records(index=False), *ALL_PLAIN),
    "strided, read-only": ("y ~ x + u", pd.DataFrame(np.broadcast_to(np.repeat(CLEAN[NUMBERS].to_numpy(), 2, axis=0)[::2], (ROWS, 11)), columns=NUMBERS, copy=False), "y ~ x + u", CLEAN),
    "unused base level": (ALL, having(c=pd.Categorical(c, ["_", "a", "b", "c"])), *ALL_PLAIN),
    "level in a dropped row": (ALL, having(c=spoilt(c, "_"), x=spoilt(x, np.nan)), ALL, without(3)),
    "long whole numbers as levels": ("y ~ C(v)", having(v=k.astype("int64") + 10**17), "y ~ C(k)", CLEAN),
    "reference level": ("y ~ C(c, contr.treatment('b'))", CLEAN, "y ~ I(c == 'a') + I(c == 'c')", CLEAN),
    "patsy's reference level": ("y ~ C(c, Treatment(reference='b'))", CLEAN, "y ~ I(c == 'a') + I(c == 'c')", CLEAN),
}  # fmt: skip


@entries
@cases(SAME)
def test_same_numbers_as_clean_data(entry, case):
    formula, data, plain_formula, plain = case
    before = pickle.dumps(data) if isinstance(data, pd.DataFrame) else None
    found = fit(entry, formula, data)
    assert_same(found, fit(entry, plain_formula, plain))
    # A few rows on their own must be read as they were at the fit.
    top = pd.DataFrame(data).head(3) if isinstance(data, dict) else data[:3]
    assert_allclose(found.predict(top), found.predict()[:3], rtol=1e-9)
    if before:
        pd.testing.assert_frame_equal(data, pickle.loads(before))


WIDE = pd.concat([only(), pd.DataFrame(np.ones((ROWS, 500))).add_prefix("v")], axis=1)
DATES = pd.date_range("2020-01-01", periods=ROWS)

# A formula and its data; then the error, and what its message must say.
REFUSED = {
    "typo": ("y ~ agee", CLEAN, FormulaError, "'agee'", "Did you mean 'age'"),
    "typo after a minus": ("y ~ . - agee", CLEAN, FormulaError, "Did you mean 'age'"),
    "letter case": ("y ~ AGE", CLEAN, FormulaError, "Did you mean 'age'"),
    "outcome on the right": ("y ~ y + x", CLEAN, FormulaError, "'y'", "Remove"),
    "outcome in a call on the right": ("log(y) ~ x + I(y^2)", CLEAN, FormulaError, "Remove"),
    "arithmetic on the left": ("y - g ~ x", CLEAN, FormulaError, "I(y - g)"),
    "bare caret": ("y ~ x^2", CLEAN, FormulaError, "I(x^2)"),
    "bare stars": ("y ~ x**2", CLEAN, FormulaError, "I(x**2)"),
    "self-product": ("y ~ x*x", CLEAN, FormulaError, "I(x^2)"),
    "factor": ("y ~ factor(k)", CLEAN, FormulaError, "C(k)"),
    "number as a term": ("y ~ x + 2", CLEAN, FormulaError, "I(x + 2)", "^"),
    "blank in a name": ("y ~ a b", named({"a b": u}), FormulaError, "backticks"),
    "unbracketed conditions": ("y ~ I(x > 0 & u > 1)", CLEAN, FormulaError, "brackets"),
    "filling in a formula": ("y ~ I(u.fillna(0))", having(u=spoilt(u, np.nan)), FormulaError, "as a column"),
    "open bracket": ("y ~ log(u", CLEAN, FormulaError, "never closed"),
    "open quote": ("y ~ `u", CLEAN, FormulaError, "never closed"),
    "no tilde": ("y + x", CLEAN, FormulaError, "~"),
    "column named Intercept": ("y ~ Intercept", having(Intercept=u), DataError, "'Intercept'", "Rename"),
    "column named x:u": ("y ~ `x:u` + x:u", named({"x:u": age}), DataError, "'x:u'", "Rename"),
    "column named as a term": ("y ~ `log(u)`:c + log(u):C(k)", named({"log(u)": x}), DataError, "'log(u)'", "Rename"),
    "twin columns": ("y ~ u", named({"u": u}), DataError, "'u'", "Rename"),
    "twin columns in a call": ("y ~ log(u)", named({"u": u}), DataError, "'u'", "Rename"),
    "absent column named as a function": ("y ~ x + exp", CLEAN, FormulaError, "no column 'exp'"),
    "column in the index": ("y ~ v", having(v=u).set_index("v"), FormulaError, "reset_index"),
    "log(0)": ("y ~ log(u)", having(u=spoilt(u, 0.0)), DataError, "'log(u)'", "row 3"),
    "log(-1)": ("y ~ log(u)", having(u=spoilt(u, -1.0)), DataError, "'log(u)'", "row 3"),
    "1/0": ("y ~ I(1/u)", having(u=spoilt(u, 0.0)), DataError, "'I(1 / u)'", "row 3"),
    "log(-1) in a comparison": ("y ~ I(log(u) > 0)", having(u=spoilt(u, -1.0)), DataError, "row 3"),
    "log(-1) as a level": ("y ~ C(floor(log(u)))", having(u=spoilt(u, -1.0)), DataError, "row 3"),
    "comparison with a basis": ("y ~ I(k == bs(u))", CLEAN, FormulaError, "single columns"),
    "inf": ("y ~ u", having(u=spoilt(u, np.inf)), DataError, "'u'", "row 3"),
    "inf in the outcome": ("y ~ x", having(y=spoilt(y, -np.inf)), DataError, "'y'", "row 3"),
    "empty column": (DOT, only().assign(v=np.nan), DataError, "'v'", ". - v"),
    "no rows": ("y ~ x", CLEAN[:0], DataError, "no rows"),
    "not a table": ("y ~ x", "wages.csv", DataError, "pandas"),
    "ragged dict": ("y ~ x", {"y": [1, 2], "x": [1]}, DataError, "equal length"),
    "dot among numbers": ("y ~ u", having(u=spoilt(u.map(repr), ".")), DataError, "'.'", "row 3", "na_values"),
    "word among numbers": ("y ~ u", having(u=spoilt(u, "n.a.")), DataError, "'n.a.'", "row 3", "na_values"),
    "decimal comma": ("y ~ u", having(u=spoilt(u.map(repr), "1,5")), DataError, "'1,5'", "row 3", "decimal"),
    "decimal comma in a call": ("y ~ log(u)", having(u=spoilt(u, "1,5")), DataError, "'1,5'", "decimal"),
    "text compared with a number": ("y ~ I(k == 1)", having(k=spoilt(k.astype(int), "1")), DataError, "'k'", "to_numeric"),
    "whole numbers as text": ("y ~ k", having(k=k.astype(int).astype(str)), DataError, "C(k)", "to_numeric"),
    "whole numbers as text in a call": ("y ~ log(k)", having(k=k.astype(int).astype(str)), DataError, "'k'", "to_numeric"),
    "text outcome": ("c ~ x", CLEAN, DataError, "'c' should hold numbers"),
    "some values labelled": ("y ~ k", having(k=pd.Categorical(k.astype(object).replace(1, "none"))), DataError, "C(k)", "convert_categoricals=False"),
    "id under the dot": (DOT, only().assign(id=ROW), DataError, ". - id"),
    "names under the dot": (DOT, only().assign(who=[f"p{at}" for at in ROW]), DataError, ". - who"),
    "dates under the dot": (DOT, only().assign(day=DATES), DataError, "dates", ". - day"),
    "dates as text": (DOT, only().assign(day=DATES.astype(str)), DataError, "dates", ". - day"),
    "saved index": (DOT, only().assign(**{"Unnamed: 0": ROW}), DataError, ". - `Unnamed: 0`"),
    "blank levels": ("y ~ c", having(c=spoilt(spoilt(c, "a "), "", 4)), DataError, "'a '", "'a'", "''"),
    "empty level": ("y ~ C(c)", having(c=spoilt(c, "")), DataError, "''", "row 3"),
    "levels in two cases": ("y ~ c", having(c=spoilt(c, "A")), DataError, "'A'", "'a'"),
    "accent typed in two ways": ("y ~ c", having(c=spoilt(c.replace("a", "é"), "e\u0301")), DataError, "normalize"),
    "level with a full stop": ("y ~ c", having(c=spoilt(c, "a.")), DataError, "'a.'", "'a'"),
    "degree beyond the values": ("y ~ poly(k, 3)", CLEAN, FormulaError, "distinct values, 3"),
    "missing turned into text": ("y ~ c", having(c=spoilt(c, "nan")), DataError, "'nan' in row 3"),
    "Python's and": ("y ~ I(x > 0 and u > 1)", CLEAN, FormulaError, "joined by &"),
    "double inequality": ("y ~ I(0 < x < 2)", CLEAN, FormulaError, "joined by &"),
    "lists in cells": ("y ~ v", having(v=[[at] for at in ROW]), DataError, "'v'", "one value"),
    "complex": ("y ~ v", having(v=u + 1j), DataError, "complex"),
    "complex levels": ("y ~ C(k + 2j)", CLEAN, DataError, "complex"),
    "collinear": ("y ~ x + v", having(v=0.3 * x), IdentificationError, "'v'", "'x'"),
    "constant regressor": ("y ~ x + v", having(v=0.1), IdentificationError, "'v'", "constant"),
    "one level": ("y ~ x + v", having(v="a"), IdentificationError, "'v'", "constant"),
    "constant outcome": ("y ~ x", having(y=0.1), DataError, "'y'", "same value"),
    "exact fit": ("y ~ x + v", having(v=y - x), IdentificationError, "exact function", "'v'"),
    "all triples": ("y ~ (.)**3", WIDE, FormulaError, "limits are"),
    "many stars": ("y ~ " + "*".join(WIDE.columns[6:46]), WIDE, FormulaError, "limits are"),
    "huge df": ("y ~ s(u, df=10**9)", CLEAN, FormulaError, "1 to 500"),
    "huge basis": ("y ~ bs(u, df=10**9)", CLEAN, FormulaError, "up to 500"),
    "huge degree": ("y ~ poly(u, 1000000000)", CLEAN, FormulaError, "up to 500"),
    "tower of powers": ("y ~ I(x * 9**9**9**9)", CLEAN, FormulaError, "cannot be computed"),
    "long formula": ("y ~ x" + " + x" * 300_000, CLEAN, FormulaError, "limit is"),
    "long expression": ("y ~ I(x" + " + x" * 400 + ")", CLEAN, FormulaError, "as a column"),
    "deep brackets": ("y ~ " + "(" * 5000 + "x" + ")" * 5000, CLEAN, FormulaError, "nest"),
    "deep calls": ("y ~ " + "abs(" * 31 + "x" + ")" * 31, CLEAN, FormulaError, "nest"),
}  # fmt: skip


@entries
@cases(REFUSED)
def test_refusal_names_the_cause(entry, case):
    formula, data, error, *phrases = case
    assert_refused(partial(fit, entry, formula, data), error, phrases)


FIRM = ROW % 20
# Options and data; then others that must give the same numbers.
SAME_OPTIONS = {
    "cluster, dropped row": ({"cluster": "f"}, having(f=FIRM, x=spoilt(x, np.nan)), {"cluster": "f"}, having(f=FIRM).drop(index=3)),
    "NaN in the cluster": ({"cluster": "f"}, having(f=np.where(ROW == 3, np.nan, FIRM)), {"cluster": "f"}, having(f=FIRM).drop(index=3)),
    "cluster as text": ({"cluster": "f"}, having(f=[f"f{at}" for at in FIRM]), {"cluster": FIRM}, CLEAN),
    "cluster as a category": ({"cluster": "f"}, having(f=pd.Categorical(FIRM, range(30))), {"cluster": FIRM}, CLEAN),
    "cluster as dates": ({"cluster": "f"}, having(f=DATES[FIRM]), {"cluster": FIRM}, CLEAN),
    "zero weights": ({"weights": "w"}, having(w=u * (ROW % 2)), {"weights": "u"}, CLEAN[1::2]),
    "NaN weight": ({"weights": "u"}, having(u=spoilt(u, np.nan)), {"weights": "u"}, without(3)),
    "weights in other units": ({"weights": u * 1e9}, CLEAN, {"weights": "u"}, CLEAN),
    "weights by label": ({"weights": SHUFFLED}, CLEAN, {"weights": "u"}, CLEAN),
    "weights from polars": ({"weights": pl.Series(u.to_numpy())}, CLEAN, {"weights": "u"}, CLEAN),
}  # fmt: skip
REFUSED_OPTIONS = {
    "one cluster": ({"cluster": np.ones(ROWS)}, SemiparError, "cluster"),
    "cluster typo": ({"cluster": "agee"}, DataError, "Did you mean 'age'"),
    "three cluster columns": ({"cluster": ["k", "c", "age"]}, SemiparError, "one column or two"),
    "negative weight": ({"weights": spoilt(u, -1.0)}, DataError, "negative", "row 3"),
    "all weights zero": ({"weights": u * 0}, DataError, "all zero"),
    "short weights": ({"weights": u.to_numpy()[1:]}, DataError, "160 rows"),
    "weights with other labels": ({"weights": u.set_axis(ROW + 1)}, DataError, "aligned"),
    "misspelt option": ({"covtype": "HC3"}, TypeError, "covtype"),
    "misspelt value": ({"cov_type": "hc1"}, SemiparError, "Did you mean 'HC1'"),
}


@entries
@cases(SAME_OPTIONS)
def test_same_numbers_with_weights_and_clusters(entry, case):
    options, data, plain_options, plain = case
    assert_same(fit(entry, "y ~ x", data, **options), fit(entry, "y ~ x", plain, **plain_options))


@entries
@cases(REFUSED_OPTIONS)
def test_refused_options(entry, case):
    options, error, *phrases = case
    assert_refused(partial(fit, entry, "y ~ x", **options), error, phrases)


SELECT = "y ~ x | select(d ~ x + z)"
SELECT_V = "y ~ x | select(d ~ x + z + v)"
selectors = pytest.mark.parametrize("front", [semipar.plm, semipar.heckman])
SAME_SELECTION = {
    "outcome missing if not selected": (SELECT, having(y=y.where(d == 1)), SELECT),
    "log(0) if not selected": ("log(y) ~ x | select(d ~ x + z)", having(y=y * d), "log(y) ~ x | select(d ~ x + z)"),
    "text if not selected": (SELECT, having(y=y.astype(object).where(d == 1, ".")), SELECT),
    "regressor missing if not selected": ("y ~ u | select(d ~ z)", having(u=u.where(d == 1)), "y ~ u | select(d ~ z)"),
    "level only if not selected": ("y ~ c | select(d ~ z)", having(c=c.where(d == 1, "_")), "y ~ c | select(d ~ z)"),
    "bool": (SELECT, having(d=d == 1), SELECT),
    "nullable bool": (SELECT, having(d=d.astype("boolean")), SELECT),
    "yes and no": (SELECT, having(d=np.where(d, "Yes", "No")), SELECT),
    "labelled": (SELECT, having(d=pd.Categorical(np.where(d, "yes", "no"), ["yes", "no"])), SELECT),
    "condition": ("y ~ x | select(I(d == 1) ~ x + z)", having(d=2 - d), SELECT),
    "dots": ("y ~ . - z | select(d ~ .)", CLEAN[["y", "d", "x", "z"]], SELECT),
}  # fmt: skip
REFUSED_SELECTION = {
    "1 and 2": (SELECT, having(d=d + 1), DataError, "I(d == 2)"),
    "other labels": (SELECT, having(d=np.where(d, "works", "home")), DataError, "I(d == 'works')"),
    "undefined": ("y ~ x | select(I(d * u / u) ~ z)", having(u=spoilt(u, 0.0)), DataError, "row 3"),
    "all selected": (SELECT, having(d=1), DataError, "'d' is 1 in all"),
    "seen only if selected": (SELECT_V, having(v=u.where(d == 1)), DataError, "missing v"),
    "collinear": (SELECT_V, having(v=0.3 * x), IdentificationError, "'v'", "'x'"),
    "quasi-separation": (SELECT_V, having(v=ROW < 9), IdentificationError, "'v'"),
    "separation": (SELECT, having(d=x > 0), IdentificationError, "'x'"),
}


@selectors
@cases(SAME_SELECTION)
def test_same_selection(front, case):
    formula, data, plain_formula = case
    assert_same(front(formula, data), front(plain_formula, CLEAN))


@selectors
@cases(REFUSED_SELECTION)
def test_refused_selection(front, case):
    formula, data, error, *phrases = case
    assert_refused(partial(front, formula, data), error, phrases)


def test_heckman_honours_or_refuses_its_options():
    plain = semipar.heckman(SELECT, CLEAN)
    assert not np.allclose(semipar.heckman(SELECT, CLEAN, weights="u").params, plain.params)
    assert_refused(partial(semipar.heckman, SELECT, CLEAN, cov_type="HC3"), SemiparError, ["HC1"])


def test_twostep_with_rho_beyond_one_says_so():
    # An outcome that is nearly the Mills ratio leaves too little variance for its coefficient.
    data = having(y=3 * np.exp(-np.clip(0.5 + 0.5 * x + z, 0, None)) + 0.05 * u)
    result = semipar.heckman(SELECT, data, method="twostep")
    assert result.rho == 1
    assert (result.bse > 0).all()
    assert "beyond" in str(result) or "outside" in str(result)


curve_entries = pytest.mark.parametrize("entry", ["plm", "additive"])
REFUSED_BESIDE_A_CURVE = {
    "polynomial": ("y ~ g + I(g**2)", CLEAN, "'g'", "s(g) absorbs"),
    "log": ("y ~ log(g + 9)", CLEAN, "'log(g + 9)'", "s(g) absorbs"),
    "stored log": (PLAIN_V, having(v=np.log(g + 9)), "'v'", "s(g) absorbs"),
    "stored square, rounded": (PLAIN_V, having(v=(g**2).astype("float32")), "'v'", "s(g) absorbs"),
    "three values": ("y ~ x", having(g=k), "'s(g)'", "too few distinct values (3)"),
}


@curve_entries
@cases(REFUSED_BESIDE_A_CURVE)
def test_refused_beside_a_curve(entry, case):
    formula, data, *phrases = case
    assert_refused(partial(fit, entry, formula, data), IdentificationError, phrases)


def test_columns_that_only_resemble_a_function_of_the_index_are_kept():
    index, noise, other = np.random.default_rng(0).standard_normal((3, 5000))
    columns = {"fuzzy": index + 0.1 * noise > 0, "outlier": np.append(1e9, other[1:])}
    assert not semipar.plm("y ~ . | s(g)", {"y": index + other, "g": index, **columns}).omitted


def test_dot_leaves_out_what_the_curve_absorbs(wages):
    result = semipar.plm("lwage ~ . - wage | s(exper)", wages)
    assert not {"exper", "expersq", "wage", "lwage"} & set(result.params.index)
    assert "s(exper)" in result.omitted["expersq"]
    assert "expersq" in str(result)


def test_curve_for_each_column():
    result = semipar.additive("y ~ s(.)", only("b", "c").drop(columns="d"))
    assert list(result.params.index) == ["b", "c[T.b]", "c[T.c]"]
    assert [result.smooth(name).name for name in "xzgh"] == list("xzgh")


@curve_entries
def test_mostly_tied_index(entry):
    result = fit(entry, "y ~ x", having(g=g.where(ROW % 5 == 0, 0)))
    assert abs(result.params["x"] - 1) < 3 * result.bse["x"]


@entries
def test_extreme_units(entry):
    found = fit(entry, "y ~ x + u", having(x=x * 1e9, z=z * 1e-9, u=u * 1e-9, g=g * 1e9))
    plain = fit(entry, "y ~ x + u")
    assert_allclose(found.tvalues, plain.tvalues, rtol=1e-7)
    assert_allclose(found.params[["x", "u"]] * [1e9, 1e-9], plain.params[["x", "u"]], rtol=1e-7)


@entries
def test_cubic_in_calendar_year(entry):
    cubic = "y ~ x + t + I(t^2) + I(t^3)"
    found, centred = (fit(entry, cubic, having(t=ROW % 40 + start)) for start in (1980, -20))
    assert_allclose(found.resid, centred.resid, atol=1e-6)
    assert_allclose(found.bse[["x", "I(t ** 3)"]], centred.bse[["x", "I(t ** 3)"]], rtol=1e-6)


@curve_entries
def test_dummy_for_one_row_has_no_robust_error(entry):
    result = fit(entry, PLAIN_V, having(v=ROW == 3))
    assert np.isnan(result.bse["v"])
    assert result.bse["x"] > 0
    assert "single row" in " ".join(str(result).split())


@curve_entries
def test_two_clusters(entry):
    result = fit(entry, "y ~ x + b", cluster="b", cov_type="HC1")
    assert "2 clusters" in " ".join(str(result).split())
    assert result.t_test("x = 0").df_denom == 1


@entries
def test_zero_weights_are_reported(entry):
    assert "80 zero weight" in " ".join(str(fit(entry, "y ~ x", weights=ROW % 2)).split())


@entries
def test_names(entry):
    result = fit(entry, "y ~ x:u + I(age^2) + C(k) + c", having(k=spoilt(k, np.nan)))
    names = ["x:u", "I(age ** 2)", "C(k)[T.2]", "C(k)[T.3]", "c[T.b]", "c[T.c]"]
    assert list(result.params.index.drop("Intercept", errors="ignore")) == names


@entries
def test_rows_keep_their_labels(entry):
    result = fit(entry, "y ~ x", having(x=spoilt(x, np.nan)).set_axis(ROW // 2))
    assert list(result.resid.index[:5]) == [0, 0, 1, 2, 2]


@entries
@pytest.mark.parametrize("term", ["SHUFFLED", "I(SHUFFLED + 0 * x)"])
def test_outside_series_is_aligned_by_label(entry, term):
    result = fit(entry, f"y ~ x + {term}")
    assert_same(result, fit(entry, "y ~ x + u"))
    assert_refused(partial(result.predict, CLEAN), DataError, ["no column 'SHUFFLED'"])


def test_callers_variables_do_not_break_the_grammar():
    expected = semipar.plm("y ~ I(x^2) + C(k) | s(g)", CLEAN)
    I, C, s, power = np.eye(2), 3, "text", 2  # noqa: E741, F841
    assert_same(semipar.plm("y ~ I(x^power) + C(k) | s(g)", CLEAN), expected)


def test_identifier_on_a_million_rows():
    data = pd.DataFrame({"y": np.zeros(10**6), "id": np.arange(10**6)})
    assert_refused(partial(semipar.plm, "y ~ C(id)", data), DataError, ["over 10,000 levels"])


# A formula, new rows, and what the message must say.
REFUSED_PREDICTION = {
    "unseen level": ("y ~ c", having(c="new"), DataError, "'new'", "'a', 'b', 'c'"),
    "text for a number level": ("y ~ C(k)", having(k="2"), DataError, "'2'", "1, 2, 3"),
    "number for a text level": ("y ~ c", having(c=1), DataError, "'a', 'b', 'c'"),
    "text in a comparison": ("y ~ I(k == 2)", having(k="2"), DataError, "to_numeric"),
    "text for a number": ("y ~ u", having(u="many"), DataError, "'many'"),
    "the new rows' mean": ("y ~ I(u - u.mean())", CLEAN[:1], FormulaError, "center(x)"),
    "the new rows' median": ("y ~ I(u > np.median(u))", CLEAN, FormulaError, "all the rows"),
    "column only in the caller's scope": ("y ~ u", CLEAN.drop(columns="u"), DataError, "'u'"),
    "log(0)": ("y ~ log(u)", having(u=0), DataError, "'log(u)'", "rows 0, 1, 2"),
    "inf": ("y ~ u", having(u=np.inf), DataError, "'u'", "rows 0, 1, 2"),
}


@entries
@cases(REFUSED_PREDICTION)
def test_refused_prediction(entry, case):
    formula, new, error, *phrases = case
    assert_refused(partial(fit(entry, formula).predict, new), error, phrases)


@entries
def test_missing_values_in_new_rows(entry):
    result = fit(entry, ALL)
    new = having(u=spoilt(u, np.nan, 1), c=spoilt(c, None, 2))[:4].set_axis(list("aabb"))
    expected = result.predict()[:4].mask([False, True, True, False]).set_axis(new.index)
    pd.testing.assert_series_equal(result.predict(new), expected)
    assert result.predict(new.assign(u=None)).isna().tolist() == [True] * 4
    assert result.predict(new[:0]).empty


@entries
@pytest.mark.parametrize("term", ["poly(u, 3)", "bs(u, df=4)", "cr(u, df=3)", "scale(log(u))"])
def test_transforms_remember_the_fit(entry, term):
    result = fit(entry, f"y ~ {term}")
    assert_allclose(result.predict(CLEAN.iloc[5].to_dict()), result.predict()[5], rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x | s(u)", "y ~ x + bs(u, df=5)", "y ~ s(x) + s(u)"])
def test_curves_keep_their_value_beyond_the_data(formula):
    predicted = semipar.plm(formula, CLEAN).predict({"x": [0, 0], "u": [u.max(), 1000]})
    assert predicted[1] == pytest.approx(predicted[0], rel=1e-12)


# A hypothesis as typed; then the weights on the coefficients, and the value.
HYPOTHESES = {
    "x = -0.5": ({"x": 1}, -0.5),
    "-x = 1e-3": ({"x": -1}, 0.001),
    "x - -2 * b = -1": ({"x": 1, "b": 2}, -1),
    "x * -2 = 1": ({"x": -2}, 1),
    "x / 2 + 1 = b": ({"x": 0.5, "b": -1}, -1),
    "x == b": ({"x": 1, "b": -1}, 0),
    "(x = b)": ({"x": 1, "b": -1}, 0),
    "I(x^2) = 0": ({"I(x ** 2)": 1}, 0),
    "I(x**2)": ({"I(x ** 2)": 1}, 0),
    "`my age` = 2*x": ({"my age": 1, "x": -2}, 0),
    "c[T.b] = c[T.c]": ({"c[T.b]": 1, "c[T.c]": -1}, 0),
    "`x-b` = x - b": ({"x-b": 1, "x": -1, "b": 1}, 0),
    "x:b + x = 0": ({"x:b": 1, "x": 1}, 0),
    'I(k == 2) = log(`my age`)': ({"I(k == 2)": 1, "log(`my age`)": -1}, 0),
}  # fmt: skip


@pytest.fixture(scope="module", params=TAILS)
def many_names(request):
    formula = "y ~ x*b + I(x^2) + `my age` + log(`my age`) + c + `x-b` + I(k == 2)"
    return fit(request.param, formula, named({"my age": age, "x-b": u}))


@pytest.mark.parametrize("hypothesis", HYPOTHESES)
def test_hypothesis_as_typed(many_names, hypothesis):
    weights, value = HYPOTHESES[hypothesis]
    row = pd.Series(weights).reindex(many_names.params.index, fill_value=0)
    expected = (row @ many_names.params - value) / np.sqrt(row @ many_names.cov_params() @ row)
    assert_allclose(many_names.t_test(hypothesis).statistic, expected, rtol=1e-9)


def test_chain_of_equalities_is_a_joint_hypothesis(many_names):
    chained, listed = (many_names.wald_test(text) for text in ("x = b = 0", "x = 0, b = 0"))
    assert_allclose(chained.statistic, listed.statistic, rtol=1e-9)


@pytest.mark.parametrize(
    "hypothesis", ["xx = 0", "x * b = 0", "x > 0", "x = ", "", "1 = 2", "x = x", "x / 0 = 1", "x^2 = 1", "x = 1e999"]
)  # fmt: skip
def test_unreadable_hypothesis(many_names, hypothesis):
    with pytest.raises(FormulaError, match=r"Did you mean|Choose from|linear hypothesis"):
        many_names.t_test(hypothesis)


@entries
def test_names_are_escaped_in_every_output(entry):
    data = named({"<b>&^": u, "pay_$_to_$": age, "v": b * 1000})
    result = fit(entry, "y ~ `<b>&^` + `pay_$_to_$` + v", data)
    summary = result.summary()
    assert "&lt;b&gt;&amp;^" in summary.as_html()
    assert "<b>&^" not in summary.as_html() + summary.as_latex()
    figure = result.plot_coefficients().figure
    figure.canvas.draw()
    pytest.importorskip("matplotlib.pyplot").close(figure)
    line = next(line for line in str(result).splitlines() if line.startswith("v "))
    assert float(line.split()[1]) == pytest.approx(result.params["v"], rel=0.005)


@entries
def test_result_is_cut_off_from_the_caller(entry):
    data = CLEAN.astype({"c": "category"})
    result, expected = (fit(entry, f"{ALL} + bs(age, df=4, degree=1)", d) for d in (data, CLEAN))
    data.iloc[:, :-1] = 0.0
    for attribute in ("params", "bse", "resid", "fittedvalues"):
        handed = getattr(result, attribute)
        handed *= 100
    assert_same(result, expected)
    assert str(result) == str(expected)


def test_threads_give_the_same_digits():
    def digits(entry):
        result = fit(entry, f"{ALL} + poly(u, 2)")
        return np.concatenate([result.params, result.bse, result.predict(CLEAN)])

    expected = {entry: digits(entry) for entry in TAILS}
    with ThreadPoolExecutor(6) as pool:
        for entry, found in zip([*TAILS] * 4, pool.map(digits, [*TAILS] * 4), strict=True):
            assert_array_equal(found, expected[entry])


def squared(values):
    return values**2


def test_pickles_work_in_another_process():
    formula = "y ~ scale(u) + bs(age, df=4) + C(c, contr.sum) + np.tanh(x)"
    results = [fit(entry, formula) for entry in TAILS]
    code = (
        "import pickle, sys; results, data = pickle.load(sys.stdin.buffer); "
        "pickle.dump([(str(r), r.predict(data)) for r in results], sys.stdout.buffer)"
    )
    sent = pickle.dumps((results, CLEAN))
    answer = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True)
    assert answer.returncode == 0, answer.stderr.decode()
    for result, (text, predicted) in zip(results, pickle.loads(answer.stdout), strict=True):
        assert text == str(result)
        assert_array_equal(predicted, result.predict(CLEAN))


@entries
def test_pickle_names_the_function_that_it_lost(entry):
    result = fit(entry, "y ~ squared(x)")
    loaded = pickle.loads(pickle.dumps(result))
    assert_same(loaded, result)
    assert_refused(partial(loaded.predict, CLEAN), SemiparError, ["'squared'"])
