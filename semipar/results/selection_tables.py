"""The parts of a summary that only selection models have."""

from collections.abc import Sequence

from semipar.covariance.estimates import Test
from semipar.estimators.diagnostics import Diagnostics
from semipar.estimators.heckman import HeckmanFit
from semipar.estimators.selection import SelectionFit
from semipar.estimators.treatment_effects import TreatmentEffects
from semipar.report.table import Table, number, with_error
from semipar.results.tables import LEVEL, names_in_words, per_restriction, verdict
from semipar.terms.layout import LINEAR
from semipar.terms.linear import INTERCEPT

#: Rules of thumb: Staiger and Stock's F of a strong instrument, the R-squared at which variances
#: are ten times as large, and the pseudo R-squared of an index that hardly moves.
_STRONG, _COLLINEAR, _FLAT_INDEX = 10, 0.9, 0.02


def _exclusion(found: Diagnostics, chosen: bool) -> str:
    if not found.excluded:
        return (
            "None. The correction then rests on normal errors alone, and is fragile: add a "
            "variable that affects selection but not the outcome."
        )
    test, strong = found.exclusion_test, False
    if test is not None:
        strong = per_restriction(test) >= _STRONG
    words = verdict(
        test,
        "They predict selection well, which identifies the model if they do not affect the outcome."
        if strong
        else f"They predict selection, but weakly (F under {_STRONG}): the result is fragile.",
        "There is no evidence that they predict selection, so they do not identify the model: "
        "do not trust the correction.",
    )
    return f"{names_in_words(found.excluded)}: {words}" + (
        " The Lasso chose them, so p is too small." * chosen
    )


def diagnostics(found: Diagnostics, fit: SelectionFit) -> Table:
    """Each diagnostic, with what this result means."""
    plain = "least squares" if fit.outcome.sample.family.is_linear else "a plain probit"
    selection = f"Selection biases {plain}.", f"No evidence that selection biases {plain}."
    remedy = "prefer plm to heckman" if isinstance(fit, HeckmanFit) else "heckman would be biased"
    is_one_side = bool((fit.step.signs > 0).all())
    rows = [
        (
            "Selected" if is_one_side else "Treated",
            f"{found.rows_selected:,} of {found.rows:,} ({found.rows_selected / found.rows:.0%})."
            + " Only these rows inform the outcome equation." * is_one_side,
        ),
        (
            "Probit fit",
            f"Pseudo R-squared {found.pseudo_r2:.3f}."
            + " The index varies too little to reveal selection." * (found.pseudo_r2 < _FLAT_INDEX),
        ),
        ("Excluded", _exclusion(found, bool(fit.chosen))),
        (
            "Collinearity",
            f"R-squared of the Mills ratio on the regressors {found.mills_r2:.3f}. "
            + (
                "It is nearly one of them, so the correction is imprecise."
                if found.mills_r2 > _COLLINEAR
                else "It has variation of its own."
            ),
        ),
        ("No selection", verdict(found.no_selection_test, *selection)),
    ]
    if found.rho_lr_test is not None:
        rows.append(("No selection, LR", verdict(found.rho_lr_test, *selection)))
    rows += [
        (
            "Normality",
            verdict(
                found.normality_test,
                f"The bias is not a multiple of the Mills ratio: {remedy}.",
                "No evidence against normal errors.",
            ),
        ),
        (
            "Overlap",
            f"{found.overlap:.0%} of the other rows have an index within the selected rows' range."
            + " For the rest, results are extrapolations." * (found.overlap < 0.995),
        ),
    ]
    return Table(
        rows, title="Selection diagnostics", notes=[f"Verdicts are at the {LEVEL:.0%} level."]
    )


def effect_notes(effects: TreatmentEffects, same_gains: Test) -> list[str]:
    """Whom the treatment effects are for, and whether people choose by their gains."""
    support = "{:.3f} to {:.3f}".format(*effects.support)
    notes = [
        "The effects on all, on the treated and on the untreated. "
        + (
            f"Beyond propensities of {support}, where both sides have rows, they rest on normal "
            "errors."
            if effects.is_normal
            else f"They are only for those whose resistance to treatment is {support}, where both "
            "sides have rows."
        )
    ]
    if effects.degree:
        notes.append(
            f"The excluded variables take only {effects.degree + 1} values, so the marginal effect "
            f"is assumed to be {'a line' if effects.degree == 1 else 'a parabola'}."
        )
    if same_gains.df_num:
        verdicts = (
            "The effect varies with the resistance.",
            "No evidence that it varies with the resistance.",
        )
        notes.append(f"Selection on gains: {verdict(same_gains, *verdicts)}")
    return notes


def with_first_step(facts: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Say in the last of some facts, on the standard errors, that they carry the probit's."""
    return [*facts[:-1], (facts[-1][0], f"{facts[-1][1]}, with the probit's error")]


def _error_names(fit: HeckmanFit) -> list[str]:
    sides = ["[0]", "[1]"] if len(fit.errors) > 1 else [""]
    names = ("rho", "sigma") if fit.outcome.sample.family.is_linear else ("rho",)
    return [name + side for name in names for side in sides]


def errors_facts(fit: HeckmanFit) -> list[tuple[str, str]]:
    """Rho and sigma; after maximum likelihood, with standard errors and the likelihood."""
    rhos, sigmas, raw_rhos = zip(*fit.errors, strict=True)
    cells = [
        f"{name} = {number(value)}"
        for name, value in zip(_error_names(fit), rhos + sigmas, strict=False)
    ]
    if not fit.maxima:
        words = ", ".join(cells)
        if abs(raw := max(raw_rhos, key=abs)) > 1:
            words += (
                f". The two-step formula gave rho = {number(raw)}, outside [-1, 1]; it is "
                "set to the boundary so that standard errors exist"
            )
        return [("Errors", words)]
    errors = fit.maxima[0].estimates.block("rho", "sigma").se
    words = ", ".join(f"{cell} (se {number(se)})" for cell, se in zip(cells, errors, strict=True))
    loglik = f"{fit.maxima[0].loglik:.3f}"
    if fit.boundary is not None:
        loglik += (
            f". It rises higher still towards rho = {fit.boundary:g}, where no standard errors are "
            "valid: compare the two-step estimate"
        )
    return [("Errors", words), ("Log-likelihood", loglik)]


def maxima(fit: HeckmanFit, names: Sequence[str]) -> Table:
    """The likelihood's maxima side by side."""
    rows = [["log-likelihood", *(f"{maximum.loglik:.3f}" for maximum in fit.maxima)]]
    found = [maximum.estimates.block("rho", "sigma", INTERCEPT, LINEAR) for maximum in fit.maxima]
    for at, name in enumerate([*_error_names(fit), *names]):
        rows.append([name, *(with_error(each.coef[at], each.se[at]) for each in found)])
    header = ["", "highest (reported)", *["local"] * (len(fit.maxima) - 1)]
    note = (
        "Programs that start from the two-step estimate, and textbooks that used them, may report "
        "a local one. Maxima far apart suggest that the errors are not normal."
    )
    return Table(rows, header, "The likelihood has several maxima", notes=[note])
