"""The parts of a summary that only selection models have."""

import numpy as np

from semipar.estimators.diagnostics import Diagnostics
from semipar.estimators.heckman import HeckmanFit
from semipar.estimators.selection import SelectionFit
from semipar.inference.estimates import Test
from semipar.report.table import Table, number, pvalue, statistic
from semipar.results.tables import names_in_words


def _test(test: Test | None) -> str:
    if test is None or np.isnan(test.pvalue):
        return "Not available."
    name = f"chi2({test.df_num})" if np.isinf(test.df_denom) else "F"
    return f"{name} = {statistic(test.statistic)}, p = {pvalue(test.pvalue)}.".replace("= <", "< ")


def diagnostics(found: Diagnostics, fit: SelectionFit) -> Table:
    """Each diagnostic, with a line on how to read it."""
    excluded = (
        "None. The correction then rests on normal errors alone, and is fragile: add a variable "
        "that affects selection but not the outcome."
    )
    if found.excluded:
        chosen = " The Lasso chose them, so p is too small." if fit.chosen else ""
        excluded = (
            f"{names_in_words(found.excluded)}: {_test(found.exclusion_test)} They identify the "
            f"model; with a statistic under about 10 each, they are weak.{chosen}"
        )
    rows = [
        (
            "Selected",
            f"{found.rows_selected:,} of {found.rows:,} ({found.rows_selected / found.rows:.0%}). "
            "Only these rows inform the outcome equation.",
        ),
        (
            "Probit fit",
            f"Pseudo R-squared {found.pseudo_r2:.3f}. Near 0, the index varies too little to "
            "reveal selection.",
        ),
        ("Excluded", excluded),
        (
            "Collinearity",
            f"R-squared of the Mills ratio on the regressors {found.mills_r2:.3f}. Above 0.9, the "
            "correction is imprecise.",
        ),
        (
            "No selection",
            f"{_test(found.no_selection_test)} A small p says that selection biases least squares.",
        ),
    ]
    if found.rho_lr_test is not None:
        rows.append(
            ("No selection, LR", f"{_test(found.rho_lr_test)} The same, as a likelihood ratio.")
        )
    rows += [
        (
            "Normality",
            f"{_test(found.normality_test)} A small p says that the bias is not a multiple of the "
            "Mills ratio: prefer plm to heckman.",
        ),
        (
            "Overlap",
            f"{found.overlap:.0%} of the other rows have an index within the selected rows' range. "
            "For the rest, results are extrapolations.",
        ),
    ]
    return Table(rows, title="Selection diagnostics")


def errors_fact(fit: HeckmanFit) -> str:
    """Rho and sigma, with standard errors after maximum likelihood."""
    if not fit.maxima:
        words = f"rho = {number(fit.rho)}, sigma = {number(fit.sigma)}"
        if abs(fit.raw_rho) > 1:
            words += (
                f". The two-step formula gave rho = {number(fit.raw_rho)}, outside [-1, 1]; it is "
                "set to the boundary so that standard errors exist"
            )
        return words
    sigma_se, rho_se = fit.maxima[0].estimates.se[-2:]
    return (
        f"rho = {number(fit.rho)} (se {number(rho_se)}), "
        f"sigma = {number(fit.sigma)} (se {number(sigma_se)})"
    )


def maxima(fit: HeckmanFit, names: list[str], positions: list[int]) -> Table:
    """The likelihood's maxima side by side."""
    rows = [["log-likelihood", *(f"{maximum.loglik:.3f}" for maximum in fit.maxima)]]
    for name, at in zip(["rho", "sigma", *names], [-1, -2, *positions], strict=True):
        found = [(m.estimates.coef[at], m.estimates.se[at]) for m in fit.maxima]
        rows.append([name, *(f"{number(coef)} ({number(se)})" for coef, se in found)])
    header = ["", "highest (reported)", *["local"] * (len(fit.maxima) - 1)]
    note = (
        "Programs that start from the two-step estimate, and textbooks that used them, may report "
        "a local one. Maxima far apart suggest that the errors are not normal."
    )
    return Table(rows, header, "The likelihood has several maxima", notes=[note])
