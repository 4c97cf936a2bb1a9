"""A term's name works wherever a coefficient's does, and tables line up across libraries."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import partially_linear

import semipar

DATA = partially_linear().assign(
    law=np.tile(["no", "yes"], 150), f=np.arange(300) % 5 < 2, k=np.arange(300) % 3 * 1.0
)
RESULT = semipar.plm("y ~ x0 + law + C(k)", DATA)
LEVELS = ["C(k)[T.1]", "C(k)[T.2]"]


def test_tables_plots_and_the_bootstrap():
    names = ["law[T.yes]", *LEVELS]
    assert RESULT.tidy(terms=["law", "C(k)"]).equals(RESULT.tidy().loc[names])
    assert list(RESULT.bootstrap(3, terms=["law", "C(k)"]).draws) == names
    axes = RESULT.plot_coefficients(terms="C(k)")
    assert [label.get_text() for label in axes.get_yticklabels()] == LEVELS
    text = str(semipar.compare([RESULT], labels={"law": "Law", "C(k)": "Kind"}))
    assert "\nLaw " in text and "\nKind: 1 " in text and "\nKind: 2 " in text


def test_hypotheses():
    assert_allclose(RESULT.t_test("law = x0").pvalue, RESULT.t_test("law[T.yes] = x0").pvalue)
    assert_allclose(
        RESULT.wald_test("C(k) = 0, law").pvalue, RESULT.wald_test([*LEVELS, "law"]).pvalue
    )
    assert_allclose(
        RESULT.t_test("C(k) - law = 1").effect, RESULT.params[LEVELS] - RESULT.params["law[T.yes]"]
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("f", "f"),
        ("C(k)", "C(k)"),
        ("C(f)", "C(f)"),
        ("I(x1 > 0)", "I(x1>0)"),
        ("x0 * f", "f * x0"),
        ("x1 * C(k)", "C(k) * x1"),
        ("`a b`", "Q('a b')"),
    ],
)
def test_one_row_beside_statsmodels(ours, theirs):
    data = DATA.assign(**{"a b": DATA["x2"]})
    fits = semipar.plm(f"y ~ {ours}", data), smf.ols(f"y ~ {theirs}", data).fit()
    rows = semipar.compare(fits).tables[0].rows[: 2 * len(fits[0].params) : 2]
    assert [row[1] for row in rows] == [row[2] for row in rows]
    assert [row[0] for row in rows] == list(fits[0].params.index)


@pytest.mark.parametrize(
    ("strength", "verdict"), [(0, "do not identify"), (0.06, "weakly"), (1, "selection well")]
)
def test_the_diagnostics_say_what_this_result_means(generator, strength, verdict):
    x, z, first, other = generator.standard_normal((4, 4000))
    # Each row has a twin with the opposite z, unless z moves it across the threshold.
    x, z, first = np.tile(x[:2000], 2), np.r_[z[:2000], -z[:2000]], np.tile(first[:2000], 2)
    data = {"y": x + other, "x": x, "z": z, "d": x + strength * z + first > 0}
    result = semipar.heckman("y ~ x | select(d ~ x + z)", data, method="twostep")
    assert verdict in " ".join(str(result).split())
