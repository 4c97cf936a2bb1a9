"""The tables and sentences that summaries are made of."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from semipar.covariance.estimates import Estimates, Test
from semipar.errors import listing
from semipar.estimators.fit import Fit
from semipar.estimators.penalised_curves import ResmoothedCurve
from semipar.formula.design import Design, Rows
from semipar.penalty.rules import RULE_NAMES
from semipar.report.table import Table, number, pvalue, statistic
from semipar.terms.linear import INTERCEPT, Regressors
from semipar.terms.smooth import SELECTION_BIAS, Smooth
from semipar.terms.varying import Varying

_MOST_NAMES = 8
#: That of the verdicts on diagnostic tests.
LEVEL = 0.05


def names_in_words(names: Sequence[str]) -> str:
    """The first few names, and a count of the rest."""
    return listing(names, _MOST_NAMES, str)


def verdict(test: Test | None, rejected: str, not_rejected: str) -> str:
    """A test's statistic and p-value, and what they mean."""
    if test is None or np.isnan(test.pvalue):
        return "Not available."
    name = f"chi2({test.df_num})" if np.isinf(test.df_denom) else "F"
    words = f"{name} = {statistic(test.statistic)}, p = {pvalue(test.pvalue)}.".replace("= <", "< ")
    return f"{words} {rejected if test.pvalue < LEVEL else not_rejected}"


def formula(design: Design) -> str:
    """The formula on one line, without the middle if it is very long."""
    text = " ".join(design.formula.split())
    return text if len(text) <= 400 else f"{text[:120]} [...] {text[-120:]}"


def title(fit: Fit) -> str:
    """What kind of model it is."""
    if len(fit.sample.smooths) > 1 or (fit.lasso and fit.lasso.curves is not None):
        return "Sparse additive model" if fit.lasso else "Additive model"
    if fit.sample.smooths:
        return "Partially linear model"
    return "Linear model after Lasso selection" if fit.lasso else "Linear model"


def rows_used(rows: Rows, verb: str = "used") -> str:
    """How many rows there are, and why others were dropped."""
    if not rows.dropped:
        return f"{len(rows.labels):,} {verb}"
    reasons = names_in_words([f"{count:,} {reason}" for reason, count in rows.dropped.items()])
    return f"{len(rows.labels):,} {verb}; {sum(rows.dropped.values()):,} dropped ({reasons})"


def absorbed(design: Design) -> list[tuple[str, str]]:
    """The absorbed effects, each with its number of levels."""
    words = [f"{term.words} ({term.count:,})" for term in design.outcome.effects]
    return [("Fixed effects", ", ".join(words))] * bool(words)


def estimator(fit: Fit, selected: Sequence[str]) -> list[tuple[str, str]]:
    """The smoother and the penalty."""
    keys = list(fit.sample.smooths)
    tuning = f", {fit.curve(keys[0]).estimate.tuning}" if len(keys) == 1 else ""
    facts = [("Smoother", fit.smoother + tuning)] if keys else []
    if fit.penalised is None:
        return [*facts, ("Penalty", "none")]
    lasso, effects = fit.penalised.lasso, int(fit.sample.linear.fixed_effects.sum())
    kind, curves = ("Lasso", 0) if lasso.curves is None else ("group Lasso", len(keys))
    words = (
        f"{kind}, {RULE_NAMES[lasso.rule]}, lambda = {number(lasso.level)}; keeps "
        f"{kept_terms(fit, selected):,} of {fit.sample.linear.count - effects + curves:,} terms"
    )
    words += ", and the fixed effects" * bool(effects)
    return [*facts, ("Penalty", words), ("Inference", fit.penalised.inference.description)]


def kept_terms(fit: Fit, selected: Sequence[str]) -> int:
    """How many of the selected terms are not fixed effects."""
    linear = fit.sample.linear
    return len(set(selected) - set(compress(linear.names, linear.fixed_effects)))


def left_out(linear: Regressors) -> list[str]:
    """A note for each reason why terms were left out."""
    by_reason, omitted = defaultdict(list), linear.omitted
    for name, reason in omitted.items():
        by_reason[reason].append(name)
    notes = [
        f"Left out {names_in_words(names)}: {'each' if len(names) > 1 else 'it'} {reason}."
        for reason, names in by_reason.items()
    ]
    more = [f"More were left out: {len(omitted):,} in all, listed in omitted."]
    notes = notes if len(notes) <= _MOST_NAMES else notes[:_MOST_NAMES] + more
    if terms := dict.fromkeys(term.name for term in linear.terms[linear.normalised]):
        notes.append(
            f"Coefficients of {names_in_words(list(terms))} are relative to what was left out, "
            "and another choice would change them."
        )
    return notes


def fixed_effects(linear: Regressors) -> list[str]:
    """A note on the fixed effects, if there are any."""
    effects = [term.name for term in linear.columns_of if term.is_fixed_effect]
    return [f"Fixed effects for {names_in_words(effects)} are in params."] * bool(effects)


def _controls(fit: Fit, shown: Sequence[str]) -> list[str]:
    """How many controls stand behind each focus term, and what that assumes."""
    if fit.penalised is None:
        return []
    linear, total = fit.sample.linear, fit.sample.linear.count + len(fit.sample.smooths) - 1
    if not fit.penalised.inference.assumes_sparsity:
        return [
            f"Each estimate has all {total:,} controls, so none assumes that few of them matter."
        ]
    focus = [
        *compress(linear.names, linear.focus),
        *(k for k, s in fit.sample.smooths.items() if s.focus),
    ]
    names = focus or [name for name in shown if name != INTERCEPT]
    counts = names_in_words([f"{len(fit.controls(name)):,} for {name}" for name in names])
    return [
        f"Controls used, of {total:,}: {counts}. " * bool(names) + "The intervals assume that few "
        "controls matter; many small confounders would bias them. controls(term) lists a term's."
    ]


def coefficient_notes(design: Design, fit: Fit, shown: Sequence[str], ols: bool) -> list[str]:
    """What a reader should know about the coefficient table."""
    notes, linear = [], fit.sample.linear
    if ols:
        parts = ["each curve as a straight line"] * bool(fit.sample.own_smooths)
        parts += ["no correction for selection"] * (SELECTION_BIAS in fit.sample.smooths)
        parts += ["no instruments"] * bool(fit.sample.instruments)
        notes.append(f"OLS: least squares with {' and '.join(parts) or 'all terms'}.")
    if large := [term.factors[0].label for term in design.outcome.effects if term.as_category]:
        notes.append(f"Absorbed for their size, and in fixed_effects: {names_in_words(large)}.")
    if shown and any(isinstance(curve, ResmoothedCurve) for curve in fit.curves.values()):
        layout = getattr(fit.coefficients, "layout", None)
        source = "differences" if layout and not layout.curves else "unpenalised splines"
        notes.append(f"The coefficients are from {source}; predict uses the penalised fit.")
    notes += fixed_effects(linear) + _controls(fit, shown)
    hidden = len({*compress(linear.names, ~linear.fixed_effects)} & {*fit.names} - {*shown})
    if hidden and fit.penalised:
        notes.append(
            f"{hidden:,} more coefficients are in params. Each p-value is for a term chosen in "
            "advance, not adjusted for the Lasso's search among all of them."
        )
    if design.outcome.too_discrete:
        names = names_in_words(design.outcome.too_discrete)
        notes.append(f"Entered linearly (categories, or under 10 distinct values): {names}.")
    return notes + left_out(fit.sample.linear)


def coefficients(
    names: Sequence[str],
    estimates: Estimates,
    alpha: float,
    title: str = "",
    plain: Mapping[str, float] | None = None,
    notes: Sequence[str] = (),
) -> Table:
    """Estimates with their tests and intervals, and least squares beside them."""
    letter = "z" if np.isinf(estimates.df).all() else "t"
    header = [
        "",
        "coef",
        "std err",
        letter,
        f"P>|{letter}|",
        f"[{alpha / 2:g}",
        f"{1 - alpha / 2:g}]",
    ]
    lower, upper = estimates.interval(alpha)
    columns = [
        names,
        map(number, estimates.coef),
        map(number, estimates.se),
        map(statistic, estimates.tvalues),
        map(pvalue, estimates.pvalues),
        map(number, lower),
        map(number, upper),
    ]
    if plain is not None:
        header.append("OLS")
        columns.append([number(plain[name]) if name in plain else "" for name in names])
    notes, unknown = list(notes), np.isnan(estimates.coef)
    if unknown.any():
        notes.append(
            f"No estimate for {names_in_words(np.array(names)[unknown].tolist())}: a combination "
            "of other terms, from which it cannot be told apart."
        )
    if (blind := np.isnan(estimates.se) & ~unknown).any():
        notes.append(
            f"No standard error for {names_in_words(np.array(names)[blind].tolist())}: it rests on "
            "a single row or cluster, or on other rows that the model fits exactly."
        )
    rows = list(zip(*columns, strict=True))
    return Table(rows, header if rows else (), title, notes=notes)


def per_restriction(test: Test) -> float:
    """A Wald statistic on the scale of an F."""
    return test.statistic / (test.df_num if np.isinf(test.df_denom) else 1)


def curves(fit: Fit, shown: Sequence[Smooth]) -> Table:
    """Each curve's degrees of freedom and its two tests."""
    own = fit.sample.own_smooths.values()
    searched = len(own) > 1 and (len(shown) < len(own) or not all(s.typed for s in own))
    rows = []
    for smooth in shown:
        edf = fit.curve(smooth.key).estimate.edf
        row = [smooth.label, "n/a" if np.isnan(edf) else f"{edf:.1f}"]
        for hypothesis in ("constant", "linear"):
            test = fit.curve(smooth.key).series.test(hypothesis)
            adjusted = np.minimum(test.pvalue * (len(own) if searched else 1), 1.0)
            row += [statistic(per_restriction(test)), pvalue(adjusted)]
        rows.append(row)
    notes = ["A small p rejects that the curve is zero, or that it is a straight line."]
    if searched:
        notes.append(
            f"These p-values are multiplied by {len(own):,}, the number of curves (Bonferroni)."
        )
    elif len(own) > 1:
        notes.append("These p-values are for one curve at a time, with no adjustment.")
    if len(shown) < len(own):
        notes.append(f"{len(own) - len(shown):,} curves were not selected; smooth(name) gives any.")
    notes += _by_notes(fit, [smooth for smooth in shown if isinstance(smooth, Varying)])
    if any(smooth.shape for smooth in shown):
        notes.append("The tests use the fit without its shape.")
    for smooth in shown:
        if smooth.shape and _shape_rejected(fit, smooth):
            notes.append(
                f"The data contradict the shape of {smooth.label}: the fit with it leaves the "
                "95% band of the fit without it."
            )
    if any("n/a" in row[2:] for row in rows):
        notes.append(
            "n/a: the curve is a line by design, or too few rows or clusters inform it, or it fits "
            "its rows exactly."
        )
    header = ["curve", "edf", "F (zero)", "p", "F (linear)", "p"]
    return Table(rows, header if rows else (), notes=notes)


def _by_notes(fit: Fit, smooths: Sequence[Varying]) -> list[str]:
    notes = []
    for smooth in smooths:
        if smooth.level is None:
            notes.append(
                f"{smooth.label} is how the coefficient of {smooth.by} moves round its average; "
                "zero means that it is constant."
                + f" Rows where {smooth.by} is 0 have no curve: for one in each level, "
                f"write by=C({smooth.by})."
                * (
                    len(smooth.index) < fit.sample.size
                    and f"s({smooth.name})" not in fit.sample.smooths
                )
            )
        elif smooth.absorbs:
            notes.append(
                f"Coefficients of {smooth.by} are gaps between its curves, averaged over the range "
                f"of {smooth.name} that they share, or else between their nearest ends. "
                "test_equal() tests that the curves have one shape."
            )
    return notes


def _shape_rejected(fit: Fit, smooth: Smooth) -> bool:
    curve = fit.curve(smooth.key)
    free = curve.errors if curve.has_errors and curve.errors.shift is not None else curve.series
    points = free.landmarks[::10]
    _, below, above = free.interval(points, free.band_alpha(0.05))
    gaps = curve.estimate(points) - free.function(points)
    return bool(((gaps < below) | (gaps > above)).any())
