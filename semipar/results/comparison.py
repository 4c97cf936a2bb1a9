"""Several models side by side, as a table or as a picture."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from semipar.errors import SemiparError, check_choice, check_count, shown, suggestion
from semipar.formula.equation import normalised
from semipar.report import plots
from semipar.report.render import Summary
from semipar.report.table import Math, Table, number
from semipar.results.coefficients import Coefficients, check_alpha
from semipar.results.regression import Results

_STARS = ((0.01, "***"), (0.05, "**"), (0.1, "*"))
_STATS = {"llf": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
_LEVEL = re.compile(r"\[[^\]]*\]")
#: What the colons of an interaction join.
_FACTOR = re.compile(r"(?:\[[^\]]*\]|\([^()]*\)|[^:])+")


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    *,
    terms: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    stats: Sequence[str] = (),
    stars: bool = False,
    digits: int = 4,
) -> Summary:
    """Set results side by side in one table.

    Parameters
    ----------
    models : dict or list
        Results of semipar or statsmodels, or frames from ``tidy`` or ``marginal_effects``. A
        dict's keys head the columns.
    terms : list of str, optional
        The rows, in order; a category's name stands for all its levels. By default
        every coefficient that some model's summary shows.
    drop : list of str
        Terms or coefficients to leave out.
    labels : dict, optional
        New names for terms. They are text, unless they are :class:`Math`.
    stats : list of {"llf", "aic", "bic"}
        Further rows, for the models that have a likelihood.
    stars : bool
        Mark p-values under 0.1, 0.05 and 0.01.
    digits : int
        Significant digits.

    Returns
    -------
    Summary
        Prints as text, and has ``as_html``, ``as_latex`` and ``as_markdown``.
    """
    check_count("digits", digits, 1, 15)
    if not isinstance(stars, bool):
        raise SemiparError("stars is True or False; they mark p-values under 0.1, 0.05 and 0.01.")
    models = _named(models)
    names, found = _collect(models, terms, labels, 0.05, drop)
    rows = []
    for name in names:
        cells = [table.loc[name] if name in table.index else None for table in found.values()]
        rows.append(
            [name, *("" if cell is None else _estimate(cell, digits, stars) for cell in cells)]
        )
        rows.append(
            ["", *("" if cell is None else f"({number(cell.se, digits)})" for cell in cells)]
        )
    stats = [stats] if isinstance(stats, str) else stats
    for name in stats:
        check_choice("stats", name, _STATS)
    facts = [_facts(model, digits) | _stats(model, stats) for model in models.values()]
    order = (
        "Family",
        "Curves",
        "Fixed effects",
        "Selection",
        "rho",
        "ATE",
        "ATT",
        "ATU",
        "Resistances",
        "Instruments",
        "Effective F",
        "Anderson-Rubin 95%",
        "Lasso keeps",
        "Rows",
        "Selected rows",
        "Treated rows",
        "R-squared",
        "Within R-squared",
        "Pseudo R-squared",
        *_STATS.values(),
        "Weights",
        "Std errors",
    )
    below = [[label, *(fact.get(label, "") for fact in facts)] for label in order]
    notes = ["Standard errors in parentheses." + " * p < 0.1, ** p < 0.05, *** p < 0.01." * stars]
    table = [*rows, *(row for row in below if any(row[1:]))]
    return Summary([Table(table, ["", *models], rules=[len(rows)] * bool(rows), notes=notes)])


def plot_coefficients(
    models: Mapping[str, Any] | Sequence[Any],
    *,
    terms: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """Draw several models' coefficients with their intervals, and return the axes.

    Parameters
    ----------
    models, terms, labels
        As for :func:`compare`; by default the intercept is left out.
    alpha : float
        One less the confidence level.
    ax : matplotlib Axes, optional
    """
    check_alpha(alpha)
    found = _collect(_named(models), terms, labels, alpha)[1]
    if not all({"lower", "upper"} <= {*table} for table in found.values()):
        raise SemiparError("A frame needs the columns lower and upper to be drawn, as tidy() has.")
    if terms is None:
        found = {name: t.drop(index="Intercept", errors="ignore") for name, t in found.items()}
    return plots.coefficients(plots.panels(1, ax)[0], found, 1 - alpha)


def _named(models: Any) -> dict[str, Any]:
    if not isinstance(models, Mapping):
        models = models if isinstance(models, list | tuple) else [models]
        models = {f"({at + 1})": model for at, model in enumerate(models)}
    if not models:
        raise SemiparError('There is nothing to compare. Pass results, as in {"OLS": a, "PLM": b}.')
    for name, model in models.items():
        tidy = isinstance(model, pd.DataFrame) and {"estimate", "se", "pvalue"} <= {*model}
        if not (
            tidy
            or isinstance(model, Coefficients)
            or isinstance(getattr(model, "bse", 0), pd.Series)
        ):
            raise SemiparError(
                f"{shown(name)} is not a result with named coefficients. A statsmodels model "
                "needs a formula or a frame, and .fit()."
            )
    return {str(name): model for name, model in models.items()}


def _collect(
    models: dict[str, Any],
    terms: Sequence[str] | None,
    labels: Mapping[str, str] | None,
    alpha: float,
    drop: Sequence[str] = (),
) -> tuple[list[str], dict[str, pd.DataFrame]]:
    """The rows' labels, and each model's table on those that it has."""
    owned = {name: _by_key(terms_of(model)) for name, model in models.items()}
    known = {key: _display(term) for own in reversed(owned.values()) for key, term in own.items()}
    if terms is None:
        terms = [term for model in models.values() for term in terms_of(model, shown_only=True)]
    renamed = {}
    for term, label in (labels or {}).items():
        keys = _keys_of(term, known)
        for key in keys:
            levels = re.findall(r"\[(?:T\.)?([^\]]*)\]", known[key])
            text = f"{label}: {', '.join(levels)}" if len(keys) > 1 else str(label)
            renamed[key] = Math(text) if isinstance(label, Math) else text
    keys, dropped = _keys_of_all(terms, known), {*_keys_of_all(drop, known)}
    rows = {key: renamed.get(key, known[key]) for key in keys if key not in dropped}
    if len(set(rows.values())) < len(rows):
        raise SemiparError("labels gives two terms the same name. Make the names differ.")
    found = {}
    for name, model in models.items():
        keys = [key for key in rows if key in owned[name]]
        table = tidy_of(model, [owned[name][key] for key in keys], alpha)
        found[name] = table.set_axis(pd.Index([rows[key] for key in keys], dtype=object))
    return list(rows.values()), found


def _by_key(terms: list[str]) -> dict[str, str]:
    """A model's coefficients by their keys; two that would share one keep their own names."""
    keys = [_key(term) for term in terms]
    counts = Counter(keys)
    return {key if counts[key] == 1 else term: term for key, term in zip(keys, terms, strict=True)}


def _keys_of(term: str, known: Mapping[str, str]) -> list[str]:
    """The row of a coefficient, or the rows of a term."""
    if known.get(term) == term:
        return [term]
    wanted = _key(term)
    keys = [wanted] if wanted in known else [key for key in known if _LEVEL.sub("", key) == wanted]
    if not keys:
        raise SemiparError(f"No model has a term {shown(term)}. {suggestion(term, known.values())}")
    return keys


def _keys_of_all(terms: Sequence[str], known: Mapping[str, str]) -> list[str]:
    terms = [terms] if isinstance(terms, str) else terms
    return [key for term in terms for key in _keys_of(term, known)]


def _display(term: str) -> str:
    return "Intercept" if term == "const" else str(term)


def _key(term: str) -> str:
    """The same for a term as statsmodels and as semipar name it."""
    factors = []
    for factor in _FACTOR.findall(_display(term)):
        factor = re.sub(r"""^Q\((['"])(.*)\1\)""", r"\2", factor.removesuffix("[T.True]"))
        factor = re.sub(r"(\[(?:T\.)?-?\d+)\.0\]$", r"\1]", factor)
        factors.append(normalised(factor.replace("np.", "")) if "(" in factor else factor)
    return ":".join(sorted(factors))


def terms_of(model: Any, shown_only: bool = False) -> list[str]:
    """The coefficients of a result of ours or of statsmodels, or of a tidy frame."""
    if not isinstance(model, Coefficients):
        return list(model.index if isinstance(model, pd.DataFrame) else model.params.index)
    return model._shown_names if shown_only else list(model._names)


def tidy_of(model: Any, terms: list[str], alpha: float) -> pd.DataFrame:
    """Some of them as a tidy frame."""
    if isinstance(model, Coefficients):
        return model.tidy(alpha, terms)
    if isinstance(model, pd.DataFrame):
        return model.loc[terms]
    columns = [model.params, model.bse, model.pvalues, model.conf_int(alpha)]
    names = ["estimate", "se", "pvalue", "lower", "upper"]
    return pd.DataFrame(np.column_stack(columns), model.params.index, names).loc[terms]


def _estimate(cell: pd.Series, digits: int, stars: bool) -> str:
    marks = next((marks for level, marks in _STARS if stars and cell.pvalue < level), "")
    return number(cell.estimate, digits) + marks


def _stats(model: Any, wanted: Sequence[str]) -> dict[str, str]:
    found = {} if isinstance(model, pd.DataFrame) else {n: getattr(model, n, None) for n in wanted}
    return {_STATS[name]: f"{value:,.2f}" for name, value in found.items() if value is not None}


def _facts(model: Any, digits: int) -> dict[str, str]:
    if isinstance(model, pd.DataFrame):
        return {}
    facts = {"Rows": f"{int(model.nobs):,}", "Std errors": str(getattr(model, "cov_type", ""))}
    if hasattr(model, "rsquared"):
        facts["R-squared"] = number(model.rsquared, digits)
    return facts | (model._facts(digits) if isinstance(model, Results) else {})
