"""What the summary says about instruments."""

import numpy as np

from semipar.covariance.estimates import Test
from semipar.estimators.iv import IVFit
from semipar.inference.weak_instruments import Strength
from semipar.report.table import Table, number
from semipar.results.tables import LEVEL, left_out, names_in_words, verdict

WEAK_BOOTSTRAP = "The instruments are weak, so these intervals can be far too short."


def facts(fit: IVFit) -> list[tuple[str, str]]:
    """The estimator, what it instruments, and by what."""
    sample, columns = fit.outcome.sample, fit.instruments.columns
    assert fit.given.instruments is not None
    curves = [smooth.label for smooth in sample.smooths.values() if smooth.endogenous]
    linear = [sample.linear.names[at] for at in np.flatnonzero(sample.linear.endogenous)]
    method = "LIML" if fit.instruments.liml else "sieve 2SLS" if curves else "2SLS"
    instruments = names_in_words(columns.names)
    if curves:
        instruments += f" ({len(fit.stages.explained):,} functions)"
    if fit.choice.instruments:
        instruments += f"; chosen from {fit.given.instruments.columns.count:,}"
    found = [("Estimator", method), ("Endogenous", names_in_words(curves + linear))]
    controls = sample.linear.count - len(linear), fit.given.linear.count - len(linear)
    chosen = "{:,} of {:,}, by double selection".format(*controls)
    return [*found, ("Instruments", instruments), *[("Controls", chosen)] * fit.choice.controls]


def notes(fit: IVFit) -> list[str]:
    """What a reader should know before the other notes on the coefficients."""
    found = []
    if fit.diagnostics.is_weak:
        state = "may be" if np.isnan(fit.diagnostics.effective_f) else "are"
        found.append(
            f"The instruments {state} weak, so these errors and intervals can be far too small."
            + " The Anderson-Rubin result above holds in any case." * fit.has_set
        )
    if any(fit.choice):
        found.append("The intervals assume that few of the terms that were chosen from matter.")
    return found + left_out(fit.instruments.columns)


def set_in_brief(pieces: list[tuple[float, float]], digits: int = 4) -> str:
    """A confidence set, with words for infinite ends."""

    def piece(lower: float, upper: float) -> str:
        if np.isinf(lower):
            return "any value" if np.isinf(upper) else f"up to {number(upper, digits)}"
        if np.isinf(upper):
            return f"from {number(lower, digits)} up"
        return f"[{number(lower, digits)}, {number(upper, digits)}]"

    return " or ".join(piece(*ends) for ends in pieces) or "empty"


def anderson_rubin(fit: IVFit, alpha: float) -> list[Table]:
    """The set, and the test of no effect; nothing unless there is one endogenous column."""
    if fit.anderson_rubin is None:
        return []
    pieces, at_zero = fit.anderson_rubin.confidence_set(alpha), fit.anderson_rubin.test(0.0)
    words = set_in_brief(pieces)
    agreement = fit.diagnostics.overidentification_test
    if not fit.anderson_rubin.is_known:
        words = "Not available: the clusters or rows are too few for so many instruments."
    elif not pieces:
        words += (
            ". No one slope fits all the instruments: some may be invalid, or the effect may "
            "differ between the people that they move."
        )
    elif np.isinf(pieces).any():
        words += ". The set is unbounded: the instruments are too weak to limit the effect."
    elif agreement and agreement.pvalue < 3 * alpha:
        words += ". It may be short only because the instruments nearly disagree."
    rows = [
        (f"{100 * (1 - alpha):g}% set", words),
        ("No effect", verdict(at_zero, "Zero is rejected.", "Zero is not rejected.")),
    ]
    title = f"Anderson-Rubin inference on {next(iter(fit.variables))}, valid with weak instruments"
    return [Table(rows, title=title)]


def diagnostics(fit: IVFit) -> Table:
    """Each test, with what its result means."""
    found = fit.diagnostics
    rows = [(f"Strength, {name}", _strength(own)) for name, own in found.strength.items()]
    needed = "Least squares is biased.", "No evidence that least squares is biased."
    rows += [
        ("Over-identification", _agreement(found.overidentification_test)),
        ("Endogeneity", verdict(found.endogeneity_test, *needed)),
    ]
    remark = " With weak instruments the last two are rough guides." * found.is_weak
    return Table(
        rows,
        title="Instrument diagnostics",
        notes=[f"Verdicts are at the {LEVEL:.0%} level.{remark}"],
    )


def _strength(own: Strength) -> str:
    if np.isnan(own.effective_f):
        return (
            "Not available: the instruments rest on single rows or clusters, whose residuals are "
            "zero by construction. Cluster more finely, or use instruments that vary across many."
        )
    if np.isinf(own.effective_f):
        return "The instruments and the other terms predict it exactly."
    return f"Effective F = {number(own.effective_f, 3)}, " + (
        f"under the {own.critical_value:.1f} that would rule out a large bias. Weak."
        if own.is_weak
        else f"over the {own.critical_value:.1f} that rules out a large bias. Strong."
    )


def _agreement(test: Test | None) -> str:
    if test is None:
        return "No instrument to spare, so the data cannot test that they are valid."
    return verdict(
        test,
        "The instruments disagree: some are invalid, or the effect differs between people.",
        "No evidence that the instruments disagree; they could still all be invalid.",
    )
