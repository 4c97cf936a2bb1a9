"""A bundled data set, saved as people and programs save it and read back with pandas."""

# Each case is one line of a table.
# ruff: noqa: E501

from functools import cache
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semipar

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

COLUMNS = ["lwage", "inlf", "educ", "exper", "nwifeinc", "faminc", "kidslt6"]
MROZ = semipar.datasets.load("mroz")[COLUMNS].assign(
    area=np.where(semipar.datasets.load("mroz")["city"], "city", "rural")
)
MODELS = {
    "plm": "lwage ~ . - inlf | s(exper)",
    "heckman": "lwage ~ educ + area | select(inlf ~ educ + log(faminc) + nwifeinc + kidslt6 + area)",
    "additive": "lwage ~ area + faminc | s(educ) + s(nwifeinc)",
}
CSV = MROZ.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines()
EMPTY = "," * HEADER.count(",")


def lines(*parts):
    return "\n".join(parts)


def saved(data=MROZ, **options):
    return data.to_csv(index=False, **options)


def csv(text, encoding="utf-8", **options):
    return lambda: pd.read_csv(BytesIO(text.encode(encoding)), **options)


def through(write, read, data=MROZ, reading=None, **options):
    @cache
    def round_trip():
        file = BytesIO()
        write(data, file, **options)
        return read(BytesIO(file.getvalue()), **(reading or {}))

    return round_trip


def stata(data=MROZ, write_index=False, **options):
    return through(pd.DataFrame.to_stata, pd.read_stata, data, write_index=write_index, **options)


def excel(**options):
    return through(pd.DataFrame.to_excel, pd.read_excel, index=False, **options)


GROUPED = MROZ.assign(faminc=MROZ["faminc"].map("{:,.0f}".format))
SAME = {
    "plain": csv(CSV),
    "Windows line ends": csv(CSV.replace("\n", "\r\n")),
    "byte order mark": csv(CSV, "utf-8-sig"),
    "UTF-16 with tabs": lambda: pd.read_csv(BytesIO(saved(sep="\t").encode("utf-16")), sep="\t", encoding="utf-16"),
    "all quoted": csv(saved(quoting=1)),
    "blank lines": csv(lines("", HEADER, "", *LINES, "", "")),
    "rows of commas": csv(lines(HEADER, *LINES[:9], EMPTY, *LINES[9:], EMPTY, EMPTY)),
    "note under the table": csv(lines(HEADER, *LINES, "", "Source: PSID")),
    "rows reversed": csv(lines(HEADER, *LINES[::-1])),
    "R's NA": csv(saved(na_rep="NA")),
    "Excel's #N/A": csv(saved(na_rep="#N/A")),
    "TRUE and FALSE": csv(saved(MROZ.assign(inlf=np.where(MROZ["inlf"], "TRUE", "FALSE")))),
    "levels in capitals": csv(lines(HEADER, *map(str.upper, LINES))),
    "decimal commas, declared": csv(saved(sep=";", decimal=","), sep=";", decimal=","),
    "thousands, declared": csv(saved(GROUPED), thousands=","),
    "title, skipped": csv(lines("Mroz 1987", CSV), skiprows=1),
    "nullable types": csv(CSV, dtype_backend="numpy_nullable"),
    "Arrow types": csv(CSV, dtype_backend="pyarrow"),
    "Stata": stata(),
    "Stata, compressed": stata(MROZ.astype({"educ": "int8", "exper": "int8", "inlf": "int8"})),
    "Stata, labelled": stata(MROZ.astype({"area": "category"}), value_labels={"inlf": {0: "no", 1: "yes"}}),
    "Excel": excel(),
    "Parquet": through(pd.DataFrame.to_parquet, pd.read_parquet),
}  # fmt: skip

# How the frame is made, and what the message must say.
REFUSED = {
    "semicolons": (csv(saved(sep=";")), "sep=';'"),
    "tabs": (csv(saved(sep="\t")), r"sep='\t'"),
    "bars": (csv(saved(sep="|")), "sep='|'"),
    "blanks": (csv(saved(sep=" ")), "sep=' '"),
    "decimal commas": (csv(saved(sep=";", decimal=","), sep=";"), "decimal=','"),
    "thousands": (csv(saved(GROUPED)), "thousands=','"),
    "header in capitals": (csv(lines(HEADER.upper(), *LINES)), "Did you mean 'LWAGE'"),
    "blanks after commas": (csv(CSV.replace(",", ", ")), "skipinitialspace"),
    "title line": (csv(lines("Mroz 1987", CSV)), "skiprows"),
    "title with commas": (csv(lines("Mroz 1987" + EMPTY, EMPTY, CSV)), "skiprows"),
    "Excel's sep line": (csv(lines("sep=;", saved(sep=";"))), "skiprows"),
    "no header": (csv(lines(*LINES)), "names="),
    "comma after each row": (csv(lines(HEADER, *(line + "," for line in LINES))), "index_col=False"),
    "two files joined": (csv(CSV + CSV), "header line"),
    "byte order mark read as Latin-1": (lambda: pd.read_csv(BytesIO(CSV.encode("utf-8-sig")), encoding="latin-1"), "Did you mean 'ï»¿lwage'"),
    "Stata's dot": (csv(CSV.replace("\n1.2", "\n.,1,12,1,1.5,9,0,city\n1.2", 1)), "na_values"),
    "Excel's #DIV/0!": (csv(lines(HEADER, "#DIV/0!,1,12,1,1.5,9,0,city", *LINES)), "'#DIV/0!' in row 0"),
    "Excel with a title": (excel(startrow=2), "skiprows"),
    "Stata, some values labelled": (stata(value_labels={"educ": {12: "school"}}), "convert_categoricals=False"),
}  # fmt: skip

# Columns that only a dot would pick up.
EXTRA = {
    "pandas' index": (csv(MROZ.to_csv()), ". - `Unnamed: 0`"),
    "Stata with the index": (stata(write_index=True), ". - index"),
    "comma after every line": (csv(CSV.replace("\n", ",\n")), ". - `Unnamed: 8`"),
}


@cache
def expected(entry):
    return getattr(semipar, entry)(MODELS[entry], MROZ)


@pytest.mark.parametrize("entry", MODELS)
@pytest.mark.parametrize("read", SAME.values(), ids=SAME)
def test_same_result(entry, read):
    result = getattr(semipar, entry)(MODELS[entry], read())
    assert result.nobs == expected(entry).nobs
    assert_allclose(result.tidy(), expected(entry).tidy(), rtol=1e-6)


@pytest.mark.parametrize("entry", MODELS)
@pytest.mark.parametrize(("read", "remedy"), REFUSED.values(), ids=REFUSED)
def test_message_names_the_cause(entry, read, remedy):
    with pytest.raises(semipar.SemiparError) as caught:
        getattr(semipar, entry)(MODELS[entry], read())
    assert remedy in str(caught.value)


@pytest.mark.parametrize(("read", "remedy"), EXTRA.values(), ids=EXTRA)
def test_extra_column_matters_only_under_a_dot(read, remedy):
    with pytest.raises(semipar.DataError) as caught:
        semipar.plm(MODELS["plm"], read())
    assert remedy in str(caught.value)
    result = semipar.heckman(MODELS["heckman"], read())
    assert_allclose(result.params, expected("heckman").params, rtol=1e-6)
