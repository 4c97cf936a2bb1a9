"""Rows whose outcome some terms predict with certainty, so that a likelihood has no maximum."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from semipar.arrays import Array, as_dense
from semipar.errors import IdentificationError, listing, shown
from semipar.estimators.fit import Fit
from semipar.partitions.lazy import over_rows
from semipar.passes import look_up, row_wise, together
from semipar.sample import Sample
from semipar.terms.layout import LINEAR, Layout

#: A term takes part in a separation if it has this share of the largest term's part.
_TELLING_SHARE = 0.05
#: Outcomes at a bound are no accident once their chance is below e to the minus so many.
_NO_ACCIDENT = 5.0
#: A row is certain below this share of the mean information. A curve dives if it makes so large a
#: share of a stretch certain, with more degrees of freedom than a steep line would have.
_CERTAIN, _CERTAIN_SHARE, _NO_LINE = 1e-4, 0.1, 2.5


class Separation(NamedTuple):
    """A mask of such rows, and what predicts them: linear columns, curves or effects."""

    rows: Array
    names: list[str]


def in_effects(sample: Sample) -> Separation | None:
    """Levels of fixed effects whose outcomes are all at one bound."""
    sides, found = sample.family.sides(sample.response), {}
    for effect in (e for e in sample.inputs.effects if e.slope is None):
        rows, lows, highs = over_rows(_at_bounds, effect.codes, sides, effect.count)
        if (settled := (np.maximum(lows, highs) == rows) & (rows > 0)).any():
            found[f"fe({effect.name})"] = look_up(settled, effect.codes)
    return Separation(reduce(np.logical_or, found.values()), list(found)) if found else None


def _at_bounds(codes: Array, sides: Array, count: int) -> Array:
    """For each code: its rows, and those of them at the lower and at the upper bound."""
    lows, others, highs = np.bincount(3 * codes + sides + 1, None, 3 * count).reshape(-1, 3).T
    return np.array([lows + others + highs, lows, highs])


def one_sided(sample: Sample) -> tuple[Array, Array]:
    """Masks of the columns of one sign that are zero unless the outcome is at one bound.

    The first has those with too many rows for an accident, and the second the others.
    """
    matrix, family = sample.linear.matrix, sample.family
    sides, lone = family.sides(sample.response), np.zeros(sample.linear.count, dtype=bool)
    nonzero, surprise = matrix != 0, np.zeros(len(lone))
    for side in (-1, 1):
        own = ~nonzero[sides != side].any(axis=0)
        if own.any():
            surprise[own] = -np.log(np.mean(sides == side)) * nonzero[:, own].sum(axis=0)
        lone |= own
    lone &= (matrix.min(axis=0) >= 0) | (matrix.max(axis=0) <= 0)
    return lone & (surprise > _NO_ACCIDENT), lone & (surprise <= _NO_ACCIDENT)


def culprits(sample: Sample, layout: Layout, direction: Array) -> list[str]:
    """The terms that make up a separating direction, or those of them that suffice alone."""
    *curves, columns = layout.columns(sample.inputs)
    columns, sides = as_dense(columns), sample.family.sides(sample.response)
    names = [sample.linear.names[at] for at in layout.support]
    high, low = columns[sides >= 0], columns[sides <= 0]
    alone = (high.min(axis=0) >= low.max(axis=0)) | (high.max(axis=0) <= low.min(axis=0))
    if alone.any():
        return [name for name, own in zip(names, alone, strict=True) if own]
    sizes = dict(
        zip(names, np.abs(direction[layout.blocks[LINEAR]]) * columns.std(axis=0), strict=True)
    )
    for key, block in zip(layout.curves, curves, strict=True):
        sizes[key] = np.std(block @ direction[layout.blocks[key]])
    top = max(sizes.values(), default=0.0)
    return [name for name, size in sizes.items() if size > max(_TELLING_SHARE * top, 1e-4)]


def terms_of(sample: Sample, names: Collection[str]) -> list[str]:
    """Those names, with each column's term in its place."""
    terms = dict(zip(sample.linear.names, sample.linear.terms, strict=True))
    return list(dict.fromkeys(terms[name].name if name in terms else name for name in names))


def predicts(sample: Sample, names: Collection[str]) -> str:
    """The start of a message that some terms separate."""
    terms = terms_of(sample, names)
    subject = listing(terms) if terms else "The fixed effects"
    return f"{subject} predict{'s' * (len(terms) == 1)} {shown(sample.name)} perfectly"


def without_rows(sample: Sample, found: Separation) -> Sample:
    """The sample without those rows; the columns that predict them may then be left out."""
    left, names = sample.response[~found.rows], found.names
    if not len(left) or left.min() == left.max():
        raise IdentificationError(
            f"{predicts(sample, names)} (separation), so the {sample.family.name} has no "
            "maximum. Remove the term; if the rows are few for the terms, use fewer."
        )
    for smooth in sample.smooths.values():
        if found.rows[smooth.rows].all():
            raise IdentificationError(
                f"{predicts(sample, names)} in all the rows of {smooth.label} (separation), so "
                "that curve has no finite estimate. Drop those rows."
            )
    return as_separating(sample.only(~found.rows), names)


def as_separating(sample: Sample, names: Collection[str]) -> Sample:
    """The sample in which the terms of some columns are known to predict the outcome perfectly."""
    linear = sample.linear
    own = (linear.terms[linear.positions[name]] for name in names if name in linear.positions)
    marked = {term: replace(term, typed=True, separates=True) for term in own}
    terms = np.array([marked.get(term, term) for term in linear.terms], dtype=object)
    return replace(sample, linear=replace(linear, terms=terms))


def in_curves(sample: Sample, fit: Fit) -> Separation | None:
    """A stretch where a penalised curve dives towards a bound, which spoils its level elsewhere."""
    keys = [key for key, curve in fit.curves.items() if curve.estimate.edf > _NO_LINE]
    information = sample.family.information(fit.index)
    if not keys or information.min() >= (least := _CERTAIN * information.mean()):
        return None
    for key, rows in zip(keys, settled_stretches(sample, keys), strict=True):
        if rows is not None and np.mean(information[rows] < least) > _CERTAIN_SHARE:
            return Separation(rows, [key])
    return None


def settled_stretches(sample: Sample, keys: Collection[str]) -> list[Array | None]:
    """For each curve, a mask of any stretch whose outcomes are at one bound by no accident."""
    return together(sample.response, (partial(_settled_stretch, sample, key) for key in keys))


def _settled_stretch(sample: Sample, key: str) -> Array | None:
    smooth = sample.smooths[key]
    if len(smooth.variables) > 1:
        return None
    values, sides = smooth.distributions[0], sample.family.sides(sample.response[smooth.rows])
    cells = row_wise(values.cells, smooth.index[:, 0])
    counts, lows, highs = over_rows(_at_bounds, cells, sides, len(values.lows))
    states = 1 * (highs == counts) - (lows == counts)
    starts = np.flatnonzero(np.diff(states, prepend=2))
    shares = np.array([counts.sum(), highs.sum(), lows.sum()]) / counts.sum()
    surprise = -np.add.reduceat(counts, starts) * np.log(shares[states[starts]])
    if surprise[best := surprise.argmax()] < 2 * _NO_ACCIDENT + np.log(sample.size):
        return None
    low, beyond = values.lows[starts[best]], np.append(values.lows[starts], np.inf)[best + 1]
    found = (smooth.whole[:, 0] >= low) & (smooth.whole[:, 0] < beyond)
    return found if smooth.multiplier is None else found & (smooth.multiplier != 0)


def stretches(sample: Sample, found: Separation) -> list[tuple[str, float, float]]:
    """The ends of the separated rows in each curve that predicts them; infinite at its edges."""
    ends = []
    for key in (key for key in found.names if key in sample.smooths):
        values = sample.smooths[key].index[:, 0]
        lost = found.rows[sample.smooths[key].rows]
        low, high = values[lost].min(initial=np.inf), values[lost].max(initial=-np.inf)
        if not ((values > low) & (values < high) & ~lost).any():
            ends.append(
                (
                    key,
                    -np.inf if low == values.min() else low,
                    np.inf if high == values.max() else high,
                )
            )
    return ends
