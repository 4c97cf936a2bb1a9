"""Finds the terms that the data cannot identify, before anything is estimated."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from semipar.arrays import Array, ratio
from semipar.errors import DataError, IdentificationError, listing, shown
from semipar.inference.series_model import Layout, SeriesRegression, owner
from semipar.sample import Regressors, Sample, Smooth
from semipar.smoothers.bases import Basis, thinned
from semipar.solvers.least_squares import CollinearError

#: A column whose range is this share of its size varies by rounding only.
_ROUNDING = 1e-13
#: A curve needs more distinct values than a dummy or a parabola could fit.
_LEAST_VALUES = 4
_GLANCE = 100
#: A column that turns more often along an index has variation of its own, however many the rows.
_MOST_TURNS = 25
#: Above this many curves, only monotone relations between their variables are looked for.
_PAIRWISE_CURVES = 60


def screen(sample: Sample) -> Sample:
    """Leave out, or refuse, constant columns and functions of a smoothed variable."""
    if _constant(sample.response[:, None])[0]:
        raise DataError(
            f"The outcome {shown(sample.name)} has the same value in all {sample.size:,} usable "
            "rows, so there is nothing to explain."
        )
    constant = _constant(sample.linear.matrix)
    if not sample.linear.intercept:
        constant &= ~sample.linear.matrix[0].astype(bool)
    linear = sample.linear.leave_out(
        dict.fromkeys(np.flatnonzero(constant).tolist(), "is constant")
    )
    sample = _screen_curves(replace(sample, linear=linear))
    linear = sample.linear
    for smooth in sample.smooths if linear.count else ():
        # With several variables, the surface absorbs functions of each.
        for values in smooth.index.T:
            found = functions_of(values, linear.matrix).tolist()
            linear = linear.leave_out(dict.fromkeys(found, _absorbed_by(smooth)))
    return replace(sample, linear=linear)


def _absorbed_by(smooth: Smooth) -> str:
    return f"is a function of {smooth.name}, so {smooth.label} absorbs it"


def functions_of(index: Array, columns: Array) -> Array:
    """The columns that are functions of an index.

    Such a column is constant where the index ties, and turns far more rarely along the index
    than chance would have it.
    """
    suspects = np.arange(columns.shape[1])
    # A function is one on any part of the rows too, and a glance clears most columns.
    for size in (_GLANCE, 100 * _GLANCE)[: 1 + (len(index) > 200 * _GLANCE)]:
        glance = thinned(np.arange(len(index)), size)
        steady, turns, _ = _course(index[glance], columns[np.ix_(glance, suspects)])
        suspects = suspects[steady & (turns <= _MOST_TURNS)]
    found = []
    for part in np.array_split(suspects, 1 + len(suspects) * len(index) // 2**22):
        if part.size:
            steady, turns, unusual = _course(index, columns[:, part])
            found += part[steady & (turns <= _MOST_TURNS) & (8 * (turns + 1) <= unusual)].tolist()
    return np.array(found, dtype=np.intp)


def _course(index: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Whether each column is steady in ties, and how often it turns and is off its mode."""
    order = np.argsort(index)
    ordered, new = columns[order], np.diff(index[order]) > 0
    steps = np.diff(ordered, axis=0)
    noise = 1e-7 * np.ptp(ordered, axis=0)
    signs = np.sign(steps) * (np.abs(steps) > noise)
    steady = ~signs[~new].any(axis=0)
    signs = signs[new]
    # Carry the last direction over flat stretches.
    last = np.maximum.accumulate((signs != 0) * np.arange(len(signs))[:, None], axis=0)
    held = np.take_along_axis(signs, last, axis=0)
    turns = (held[1:] * held[:-1] < 0).sum(axis=0)
    values = ordered[np.append(True, new)]
    middle = np.partition(values, len(values) // 2, axis=0)[len(values) // 2]
    return steady, turns, (np.abs(values - middle) > noise).sum(axis=0)


def _constant(columns: Array) -> Array:
    """Columns whose first rows differ need no second look."""
    constant = np.ones(columns.shape[1], dtype=bool)
    for rows in (slice(_GLANCE), slice(None)):
        part = columns[rows][:, constant]
        spread = np.ptp(part, axis=0) <= _ROUNDING * np.abs(part).max(axis=0) + 1e-140
        constant[constant] = spread
    return constant


def _screen_curves(sample: Sample) -> Sample:
    reasons: dict[int, str] = {}
    by_ranks: dict[bytes, Smooth] = {}
    single = [smooth for smooth in sample.smooths if smooth.index.shape[1] == 1]
    for smooth in sample.smooths:
        for values in smooth.index.T:
            count = len(np.unique(values[:_GLANCE]))
            count = count if count >= _LEAST_VALUES else len(np.unique(values))
            if count < _LEAST_VALUES or _constant(values[:, None])[0]:
                reasons[smooth.place] = (
                    f"has too few distinct values ({count}) for a curve, which needs "
                    f"{_LEAST_VALUES}; enter the variable linearly or with C() instead"
                )
    single = sorted((s for s in single if s.place not in reasons), key=lambda s: not s.typed)
    if len(single) > _PAIRWISE_CURVES:
        for smooth in single:
            ranks = np.unique(smooth.index, return_inverse=True)[1].ravel()
            first = by_ranks.setdefault(
                min(ranks.tobytes(), (ranks.max() - ranks).tobytes()), smooth
            )
            if first is not smooth:
                reasons[smooth.place] = _absorbed_by(first)
    elif len(single) > 1:
        columns = np.hstack([smooth.index for smooth in single])
        for smooth in single:
            for at in (
                functions_of(smooth.index[:, 0], columns) if smooth.place not in reasons else ()
            ):
                if single[at] is not smooth:
                    reasons.setdefault(single[at].place, _absorbed_by(smooth))
    return sample.leave_out_curves(reasons) if reasons else sample


def full_regression(sample: Sample, bases: Mapping[int, Basis]) -> SeriesRegression:
    """Least squares on all terms, after leaving out, or refusing, the collinear ones."""
    while True:
        kept = {place: bases[place] for place in sample.indexes}
        layout = Layout(kept, np.arange(sample.linear.count), sample.linear.intercept)
        try:
            return SeriesRegression(sample, layout)
        except CollinearError as error:
            sample = _without_collinear(sample, layout, error.partners)


def _without_collinear(sample: Sample, layout: Layout, partners: dict[int, list[int]]) -> Sample:
    linear, start = sample.linear, layout.linear.start

    def name(position: int) -> str:
        place = owner(layout, position)
        if place is not None:
            return sample.smooth(place).label
        column = position - start
        return linear.effects[column] or linear.names[column] if column >= 0 else "Intercept"

    def reason(victim: int, members: list[int]) -> str:
        others = [other for other in dict.fromkeys(map(name, members)) if other != name(victim)]
        if not others:
            return "has a basis that its values cannot support; a lower df may do instead"
        return f"is collinear with {listing(others)}"

    first = min(partners)
    if (place := owner(layout, first)) is not None:
        return sample.leave_out_curves({place: reason(first, partners[first])})
    reasons: dict[int, str] = {}
    for dependent, sources in partners.items():
        members = [*sources, dependent]
        asked = linear.typed | linear.focus
        # Columns from the dot go first. A variable that fixed effects absorb is the one to blame.
        victim = max(
            (at for at in members if at >= start),
            key=lambda at: (not asked[at - start], not linear.effects[at - start], at),
        )
        # Once an earlier column goes, later relations may no longer hold: they get a new round.
        if victim == dependent or not reasons:
            reasons[victim - start] = reason(victim, members)
        if victim != dependent:
            break
    return replace(sample, linear=linear.leave_out(reasons))


def screen_wide(sample: Sample, bases: Mapping[int, Basis]) -> Sample:
    """Screen for collinearity as far as the rows allow: all terms, else typed ones and copies."""
    linear, curves = sample.linear, sum(basis.size for basis in bases.values())
    if linear.count + curves + 1 < 0.9 * sample.size:
        return full_regression(sample, bases).sample
    asked = np.flatnonzero(linear.typed | linear.focus)
    if asked.size and asked.size + curves + 1 < 0.9 * sample.size:
        full_regression(replace(sample, linear=linear.subset(asked)), bases)
    return replace(sample, linear=_without_copies(linear))


def _without_copies(linear: Regressors) -> Regressors:
    """Leave out columns that are another in other units; such columns share a fingerprint."""
    if linear.count < 2:
        return linear
    centred = linear.matrix - linear.matrix.mean(axis=0)
    standard = ratio(centred, np.linalg.norm(centred, axis=0))
    prints = np.abs(np.random.default_rng(0).standard_normal(len(standard)) @ standard)
    order = np.argsort(prints)
    reasons, asked = {}, linear.typed | linear.focus
    runs = np.split(order, np.flatnonzero(np.diff(prints[order]) > 1e-6) + 1)
    for run in (run for run in runs if len(run) > 1):
        kept: list[int] = []
        for column in sorted(run.tolist(), key=lambda column: (not asked[column], column)):
            same = np.abs(standard[:, column] @ standard[:, kept]) > 1 - 1e-13
            if same.any():
                reasons[column] = f"is collinear with {shown(linear.names[kept[same.argmax()]])}"
            else:
                kept.append(column)
    return linear.leave_out(reasons)


def check_residuals(fit: SeriesRegression) -> None:
    """Refuse a model that fits exactly, whose standard errors would be rounding noise."""
    regression, linear = fit.regression, fit.sample.linear
    if regression.residual_squares <= 1e-13 * regression.total_squares:
        columns = linear.matrix[:, fit.layout.support]
        sizes = np.abs(regression.coef[fit.layout.linear]) * columns.std(axis=0)
        names = [
            linear.names[at] for at in fit.layout.support[sizes > 1e-4 * fit.sample.response.std()]
        ]
        names = names or [smooth.label for smooth in fit.sample.smooths]
        raise IdentificationError(
            f"The outcome {shown(fit.sample.name)} is an exact function of {listing(names)}, so "
            "there is no error to base standard errors on. Remove the term that defines it."
        )
