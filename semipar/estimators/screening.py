"""Finds the terms that the data cannot identify, before anything is estimated."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from semipar.arrays import ALL_ROWS, NO_POSITIONS, Array, ratio
from semipar.distribution import Distribution, range_at
from semipar.errors import DataError, IdentificationError, listing, needs_memory, shown
from semipar.estimators.absorption import ABSORBED, without_absorbed, without_absorbed_curves
from semipar.inference.series_model import SeriesRegression
from semipar.memory import MANY_COPIES, check_memory
from semipar.passes import glance, is_lazy
from semipar.sample import Sample
from semipar.smoothers.bases import thinned
from semipar.solvers.least_squares import NEGLIGIBLE, CollinearError
from semipar.terms.layout import LINEAR, Layout
from semipar.terms.linear import Regressors
from semipar.terms.smooth import SeriesTerm, Smooth

#: With more columns for each row, some are nearly collinear by chance.
FITTABLE_SHARE = 0.9
#: A column whose range is this share of its size varies by rounding only.
_ROUNDING = 1e-13
#: A curve needs more distinct values than a dummy or a parabola could fit.
_LEAST_VALUES = 4
#: So many rows clear most columns of suspicion.
_GLANCE = 100
#: A column that turns more often along an index has variation of its own, however many the rows.
_MOST_TURNS = 25
#: Above this many curves, only monotone relations between their variables are looked for.
_PAIRWISE_CURVES = 60
#: On partitions, a column's course is followed over so many values of an index.
_FOLLOWED = 8192


def screen(sample: Sample) -> Sample:
    """Leave out, or refuse, constant columns and functions of a smoothed variable."""
    if _constant(sample.response[:, None])[0]:
        raise DataError(
            f"The outcome {shown(sample.name)} has the same value in all {sample.size:,} usable "
            "rows, so there is nothing to explain."
        )
    constant = _constant(sample.linear.matrix)
    if constant.any() and not sample.linear.intercept:
        constant &= sample.linear.matrix.mean(axis=0) == 0
    empty = np.flatnonzero(constant).tolist()
    relations = {
        at: 1.0 * (np.arange(len(constant)) == at)
        for at in empty
        if sample.linear.typed[at] or sample.linear.focus[at]
    }
    linear = sample.linear.leave_out(dict.fromkeys(empty, "is constant"), relations)
    sample = _screen_curves(replace(sample, linear=linear))
    return replace(sample, linear=without_functions(sample.linear, sample.smooths.values()))


def without_functions(linear: Regressors, smooths: Iterable[Smooth]) -> Regressors:
    """Leave out, or refuse, the columns that are functions of a smoothed variable."""
    for smooth in (smooth for smooth in smooths if smooth.absorbs and linear.count):
        # With several variables, the surface absorbs functions of each.
        for values in smooth.whole.T:
            found = functions_of(values, linear.matrix).tolist()
            found = [at for at in found if not linear.terms[at].carries]
            found = [at for at in found if _whole_term_follows(values, linear, at)]
            linear = linear.leave_out(dict.fromkeys(found, _absorbed_by(smooth)))
    return linear


def _whole_term_follows(index: Array, linear: Regressors, column: int) -> bool:
    """One level can have a stretch of the index to itself, although the category is no function."""
    term = linear.terms[column]
    if not any(term.levels):
        return True
    steady, turns, _ = _course(index, linear.matrix[:, linear.columns_of[term]])
    # Where the levels are bins of the index, each rises once and falls once.
    return bool(steady.all() and np.median(turns) <= 2)


def _absorbed_by(smooth: Smooth) -> str:
    return f"is a function of {smooth.name}, so {smooth.label} absorbs it"


def functions_of(index: Array, columns: Array, among: Array | None = None) -> Array:
    """The columns, of all or of some, that are functions of an index.

    Such a column is constant where the index ties, and turns far more rarely along the index
    than chance would have it.
    """
    suspects = np.arange(columns.shape[1]) if among is None else among
    # A function is one on any part of the rows too, and a glance clears most columns.
    for size in (_GLANCE, *(n for n in (10 * _GLANCE, 100 * _GLANCE) if 2 * n < len(index))):
        if len(suspects) and len(some := index[rows := glance(index, size)]):
            steady, turns, _ = _course(some, columns[rows][:, suspects])
            suspects = suspects[steady & (turns <= _MOST_TURNS)]
    found, held = [], _FOLLOWED if is_lazy(index) else len(index)
    for part in np.array_split(suspects, 1 + len(suspects) * held // 2**22):
        if part.size:
            steady, turns, unusual = _course(index, columns[:, part])
            found += part[steady & (turns <= _MOST_TURNS) & (8 * (turns + 1) <= unusual)].tolist()
    return np.array(found, dtype=np.intp)


def _course(index: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Whether each column is steady in ties, and how often it turns and is off its mode."""
    if is_lazy(index):  # Two rows stand for those at one value: their least and their greatest.
        values = thinned(Distribution.of(index).lows, _FOLLOWED)
        index, columns = np.tile(values, 2), np.vstack(range_at(values, index, columns))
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
    """Columns that differ at a glance need no second look."""
    constant = np.ones(columns.shape[1], dtype=bool)
    for rows in (glance(columns, _GLANCE), glance(columns), ALL_ROWS):
        if constant.any() and len(part := columns[rows][:, constant]):
            low, high = part.min(axis=0), part.max(axis=0)
            constant[constant] = high - low <= _ROUNDING * np.maximum(high, -low) + 1e-140
    return constant


def _screen_curves(sample: Sample) -> Sample:
    reasons: dict[str, str] = {}
    by_ranks: dict[bytes, Smooth] = {}
    smooths = list(sample.smooths.values())
    plain = [smooth for smooth in smooths if smooth.multiplier is None]
    single = [smooth for smooth in plain if smooth.index.shape[1] == 1]
    for smooth in smooths:
        if (count := smooth.distinct) < _LEAST_VALUES:
            reasons[smooth.key] = (
                f"has too few distinct values ({count}) for a curve, which needs "
                f"{_LEAST_VALUES}; enter the variable linearly or with C() instead"
            )
        elif (constant := _constant(np.array(smooth.ends))).any():
            reasons[smooth.key] = (
                f"has a variable that is constant, {smooth.variables[constant.argmax()]}"
            )
    for smooth, surface in product(plain, [s for s in plain if len(s.variables) > 1]):
        if smooth.typed and set(smooth.variables) < set(surface.variables):
            raise IdentificationError(
                f"{surface.label} already holds the effect of each variable alone, so it absorbs "
                f"{smooth.label}. Keep {surface.label}, and remove the curves in its variables."
            )
    single = sorted((s for s in single if s.key not in reasons), key=lambda s: not s.typed)
    if len(single) > _PAIRWISE_CURVES and not is_lazy(sample.response):
        for smooth in single:
            ranks = np.unique(smooth.index, return_inverse=True)[1].ravel()
            first = by_ranks.setdefault(
                min(ranks.tobytes(), (ranks.max() - ranks).tobytes()), smooth
            )
            if first is not smooth:
                reasons[smooth.key] = _absorbed_by(first)
    elif len(single) > 1:
        columns = np.hstack([smooth.index for smooth in single])
        for own, smooth in enumerate(single):
            others = np.delete(np.arange(len(single)), own)
            for at in (
                () if smooth.key in reasons else functions_of(smooth.index[:, 0], columns, others)
            ):
                reasons.setdefault(single[at].key, _absorbed_by(smooth))
    return sample.leave_out_curves(reasons) if reasons else sample


def full_regression(sample: Sample, curves: Mapping[str, SeriesTerm]) -> SeriesRegression:
    """Least squares on all terms, after leaving out, or refusing, the collinear ones."""
    while True:
        kept = {key: curves[key] for key in sample.smooths}
        layout = Layout(kept, np.arange(sample.linear.count), sample.linear.intercept)
        try:
            return SeriesRegression(sample, layout)
        except CollinearError as error:
            collinear = error.with_traceback(None)
        sample = _without_collinear(sample, layout, collinear)


def _without_collinear(sample: Sample, layout: Layout, error: CollinearError) -> Sample:
    linear, start = sample.linear, layout.blocks[LINEAR].start

    def name(position: int) -> str:
        if (key := layout.owner(position)) == LINEAR:
            return linear.terms[position - start].name
        return sample.smooths[key].label if key in layout.curves else key

    def reason(victim: int, relation: Array) -> str:
        members = dict.fromkeys(map(name, np.flatnonzero(relation).tolist()))
        effects = " and the fixed effects" * _needs_effects(
            sample, layout, ratio(relation, error.lengths)
        )
        if others := [other for other in members if other != name(victim)]:
            return f"is collinear with {listing(others)}{effects}"
        if effects and np.count_nonzero(relation) == 1 and victim >= start:
            return ABSORBED
        if victim >= start:
            return f"is collinear with the rest of {shown(name(victim))}{effects}"
        if effects:
            return "has parts that the fixed effects absorb; a lower df may do instead"
        return "has a basis that its values cannot support; a lower df may do instead"

    first, relations = error.dependent[0], error.relations.copy()
    if (key := layout.owner(first)) in layout.curves:
        if (screened := without_absorbed_curves(sample, [key])) is not sample:
            return screened
        return sample.leave_out_curves({key: reason(first, relations[0])})
    reasons, among_columns = {}, {}
    for at, relation in enumerate(relations):
        victim = start + _least_wanted(linear, np.flatnonzero(relation[start:]))
        reasons[victim - start] = reason(victim, relation)
        among_columns[victim - start] = ratio(relation, error.lengths)[start:]
        if not error.lengths[victim]:
            among_columns[victim - start][victim - start] = 1.0
        if relation[layout.intercept : start].any():
            # Dropping a column here would make the curve depend on that choice.
            linear.leave_out({victim - start: reasons[victim - start]})
        later = relations[at + 1 :]
        later -= np.outer(later[:, victim] / relation[victim], relation)
        later[np.abs(later) < NEGLIGIBLE] = 0.0
    return replace(sample, linear=linear.leave_out(reasons, among_columns, sample.effects))


def _needs_effects(sample: Sample, layout: Layout, weights: Array) -> bool:
    """Whether a combination of columns of length one is constant only within fixed effects."""
    if sample.effects is None:
        return False
    values = layout.rows(sample.inputs[glance(sample.response)]) @ weights
    return bool(len(values) and np.ptp(values) * sample.size**0.5 > 10 * NEGLIGIBLE)


def _least_wanted(linear: Regressors, columns: Array) -> int:
    """Which of some collinear columns should go.

    First a single one from the dot; an interaction before its margins; then the term that the
    others absorb, which is the narrowest that is no fixed effect. In it, a base level goes first.
    """
    terms = [set(term.factors) for term in set(linear.terms[columns])]

    def rank(column: int) -> tuple[int, ...]:
        term = linear.terms[column]
        is_margin = any(set(term.factors) < other for other in terms)
        width = len(linear.columns_of[term])
        asked = term.typed or linear.focus[column] or (any(term.levels) and width > 1)
        is_base = any(base in linear.names[column] for base in term.bases)
        named = linear.focus[column] and width > 1
        return (
            not asked,
            not is_margin,
            not named,
            not term.is_fixed_effect,
            -width,
            is_base,
            column,
        )

    return max(columns.tolist(), key=rank)


def screen_wide(sample: Sample, curves: Mapping[str, SeriesTerm]) -> Sample:
    """Screen for collinearity as far as the rows allow: all terms, else typed ones and copies."""
    check_in_memory(sample)
    check_memory(sample.size, Layout(curves, np.arange(sample.linear.count)).size, MANY_COPIES)
    sample = without_absorbed(sample)
    curves = {key: curves[key] for key in sample.smooths}
    linear, room = (
        sample.linear,
        FITTABLE_SHARE * sample.free_rows - Layout(curves, NO_POSITIONS).size,
    )
    if linear.count < room and sample.covariance.affords(linear.matrix):
        return full_regression(sample, curves).sample
    asked = np.flatnonzero(linear.typed | linear.focus)
    if 0 < asked.size < room and sample.covariance.affords(linear.matrix[:, asked]):
        left = full_regression(replace(sample, linear=linear.subset(asked)), curves).sample.linear
        kept = np.isin(linear.origins, left.origins) | ~(linear.typed | linear.focus)
        linear = replace(
            linear.subset(np.flatnonzero(kept)), omitted=left.omitted, aliases=left.aliases
        )
    return replace(sample, linear=_without_copies(linear))


def check_in_memory(sample: Sample) -> None:
    """Refuse to choose terms on partitions."""
    if is_lazy(sample.response):
        raise needs_memory(
            "This model has so many terms for its rows, events or clusters that it would choose "
            "among them. That",
            "Use fewer terms, or penalty=None.",
        )


def _without_copies(linear: Regressors) -> Regressors:
    """Leave out columns that are another in other units; such columns share a fingerprint."""
    if linear.count < 2:
        return linear
    centred = linear.matrix - linear.matrix.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    standard = ratio(centred, lengths)
    prints = np.abs(np.random.default_rng(0).standard_normal(len(standard)) @ standard)
    order = np.argsort(prints)
    reasons, relations, asked = {}, {}, linear.typed | linear.focus
    starts = np.flatnonzero(np.diff(prints[order], prepend=-np.inf, append=np.inf) > 1e-6)
    for run in (order[starts[at] : starts[at + 1]] for at in np.flatnonzero(np.diff(starts) > 1)):
        kept: list[int] = []
        for column in sorted(run.tolist(), key=lambda column: (not asked[column], column)):
            cosines = standard[:, column] @ standard[:, kept]
            if (same := np.abs(cosines) > 1 - 1e-13).any():
                pair = [column, kept[same.argmax()]]
                reasons[column] = f"is collinear with {shown(linear.names[pair[1]])}"
                if asked[column]:
                    relations[column] = np.zeros(linear.count)
                    relations[column][pair] = [1, -cosines[same.argmax()]] / lengths[pair]
            else:
                kept.append(column)
    return linear.leave_out(reasons, relations)


def check_residuals(fit: SeriesRegression) -> None:
    """Refuse a model that fits exactly, whose standard errors would be rounding noise."""
    regression, linear = fit.regression, fit.sample.linear
    if regression.total_squares <= 1e-13 * regression.squares_absorbed:
        raise IdentificationError(
            f"The outcome {shown(fit.sample.name)} does not vary within the fixed effects, so "
            "there is nothing left to explain. Remove an effect."
        )
    if regression.residual_squares <= 1e-13 * regression.total_squares:
        columns = linear.matrix[:, fit.layout.support]
        sizes = np.abs(fit.coef(LINEAR)) * columns.std(axis=0)
        names = [
            linear.names[at] for at in fit.layout.support[sizes > 1e-4 * fit.sample.response.std()]
        ]
        names = names or [smooth.label for smooth in fit.sample.smooths.values()]
        raise IdentificationError(
            f"The outcome {shown(fit.sample.name)} is an exact function of {listing(names)}, so "
            "there is no error to base standard errors on. Remove the term that defines it."
        )
