"""Tables in every format, other packages' table makers, and plots."""

import html
import shutil
import subprocess

import maketables
import nbformat
import numpy as np
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from nbclient import NotebookClient
from samples import SELECTION, partially_linear, selected
from statsmodels.iolib.summary2 import summary_col

import semipar
from semipar.report.table import number

AWKWARD = ["<b>a&b</b>", "pay_$_to_$", "[x]^2 50% #1", "a|b*c\\d{e}~", 'it\'s "so"--\nlong ' * 6]


@pytest.fixture
def awkward():
    data = partially_linear(columns=4).set_axis(["y", *AWKWARD[1::-1], *AWKWARD[2:]], axis=1)
    return semipar.plm("y ~ . | s(`pay_$_to_$`)", data, penalty="cv", focus=AWKWARD[2:])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.00085, "0.0008500"),
        (-12345.6, "-12346"),
        (999.96, "1000"),
        (3e-7, "3.000e-07"),
        (0, "0"),
        (np.nan, "n/a"),
    ],
)
def test_significant_digits(value, text):
    assert number(value) == text


def test_text_fits_80_columns(awkward):
    heckman = semipar.heckman(SELECTION, selected().eval("x0 = x0 * 1e9"))
    wide = semipar.compare({f"a rather long title {k}": awkward for k in range(7)}, stars=True)
    for shown in (awkward, heckman, wide):
        assert max(map(len, str(shown).splitlines())) <= 80
    assert str(wide).count("title") == 7


def test_names_stay_text(awkward):
    summary = awkward.summary()
    assert html.escape(AWKWARD[0]) in summary.as_html() and "<b>a" not in summary.as_html()
    rows = [
        line for line in summary.as_markdown().splitlines() if "0.975" in line or "a&#124;b" in line
    ]
    assert [row.count("|") for row in rows] == [9, 9, 0]  # The last is the note on controls.
    assert "$" not in summary.as_markdown() and "<" not in summary.as_markdown()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    tables = [
        awkward.summary(),
        semipar.compare([awkward] * 2, stars=True),
        semipar.heckman(SELECTION, selected()).summary(),
    ]
    body = "\n".join(table.as_latex("50% & more", "tab:a") for table in tables)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(start + body + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_a_notebook_shows_html():
    code = (
        "import semipar\n"
        "data = semipar.datasets.load('wage1').rename(columns={'educ': '<b>$a$ & b'})\n"
        "semipar.plm('lwage ~ `<b>$a$ & b` | s(exper)', data)"
    )
    notebook = NotebookClient(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    ).execute()
    assert "&lt;b&gt;$a$ &amp; b</td>" in notebook.cells[0].outputs[0].data["text/html"]


def test_compare_lines_up_with_statsmodels(wages):
    ols = smf.ols("lwage ~ educ + np.log(tenure + 1)", wages).fit()
    ours = semipar.plm("lwage ~ educ + log(tenure + 1) | s(exper)", wages)
    table = semipar.compare(
        {"OLS": ols, "PLM": ours},
        terms=["log(tenure+1)"],
        labels={"log(tenure+1)": "Tenure"},
        stars=True,
    )
    assert table.tables[0].rows[:2] == [
        ["Tenure", *(f"{number(result.params.iloc[-1])}***" for result in (ols, ours))],
        ["", *(f"({number(result.bse.iloc[-1])})" for result in (ols, ours))],
    ]
    with pytest.raises(semipar.SemiparError, match="Did you mean 'educ'"):
        semipar.compare([ols, ours], terms=["edcu"])


def test_compare_takes_effects_and_whole_categories(wages):
    effects = semipar.heckman(SELECTION, selected()).marginal_effects("probability")
    rows = semipar.compare({"AME": effects}).tables[0].rows
    assert rows[0] == ["x0", number(effects["estimate"]["x0"])]
    table = semipar.compare([semipar.plm("lwage ~ educ + C(numdep)", wages)], terms=["C(numdep)"])
    assert str(table).count("C(numdep)[T.") == 6


def test_other_table_makers_accept_results():
    results = [
        semipar.plm("y ~ x0 | s(g)", partially_linear()),
        semipar.heckman(SELECTION, selected()),
    ]
    for result in results:
        assert f"{result.params['x0']:.4f}" in summary_col(results).as_text()
        assert f"{result.params['x0']:.3f}" in maketables.ETable(results).make("tex")
        assert result.params.index.name is None


def test_plots_draw_awkward_names(awkward):
    ax = pyplot.subplots()[1]
    assert awkward.plot(ax, residuals=True) is ax
    drawn = ax.lines[0].get_xydata()
    np.testing.assert_allclose(drawn[:, 1], awkward.smooth().predict(drawn[:, 0]))
    assert ax.get_xlabel() == "pay_$_to_$"
    both = semipar.plot_coefficients({"_$a": awkward, "$b_$": awkward})
    figures = [
        ax.figure,
        both.figure,
        awkward.plot_coefficients().figure,
        awkward.plot_path(),
        awkward.plot_residuals(),
    ]
    figures += [entry(SELECTION, selected()).plot() for entry in (semipar.plm, semipar.heckman)]
    figures.append(semipar.plm("y ~ s(g, x0) + s(x1)", partially_linear()).plot())
    for figure in figures:
        figure.canvas.draw()
    assert [len(figure.axes) for figure in figures] == [1, 1, 1, 2, 3, 2, 2, 3]
