"""A family's first fit: the maximum on few terms, which shows whether there is one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semipar.arrays import NO_POSITIONS, Array, weighted_mean
from semipar.controls.policy import is_crowded, wants_penalty
from semipar.errors import IdentificationError
from semipar.estimators import separation
from semipar.estimators.screening import full_regression, screen_wide
from semipar.estimators.separation import Separation
from semipar.estimators.working import working_sample
from semipar.inference.series_model import SeriesRegression
from semipar.penalty.rules import Penalty
from semipar.sample import Sample
from semipar.smoothers.series import Series
from semipar.solvers.reweighted import Reweighted
from semipar.terms.layout import Layout
from semipar.terms.smooth import SeriesTerm

#: The first fit of a default curve has a function for so many rows of the rarer outcome.
_EVENTS_PER_FUNCTION = 20


class Start(NamedTuple):
    """The screened sample, its rule for a penalty, and an index; or the rows that have none."""

    sample: Sample
    penalty: Penalty
    point: Array
    separated: Separation | None


def first_fit(sample: Sample, series: Series, penalty: Penalty) -> Start:
    """Fit all the terms, or in a wide model those that no Lasso can leave out."""
    curves = {key: smooth.expanded(series) for key, smooth in sample.smooths.items()}
    if penalty == "auto":
        penalty = "plugin" if is_crowded(sample) or wants_penalty(sample, curves) else None
    if penalty is None:
        first = full_regression(_starting(sample), small := _small(sample, series, curves))
        sample = replace(sample, linear=first.sample.linear, smooths=first.sample.smooths)
    else:
        sample = _without_accidents(screen_wide(sample, curves))
        support = np.flatnonzero(sample.linear.unpenalised | separation.one_sided(sample)[0])
        curves = {k: curves[k] for k, s in sample.smooths.items() if s.focus or len(curves) == 1}
        layout = Layout(small := _small(sample, series, curves), support, sample.linear.intercept)
        first = SeriesRegression.on_independent(_starting(sample), layout)
    fixed = [key for key in small if small[key] is curves[key]]
    index, found = _maximum(sample, first, exact=penalty is None and len(fixed) == len(small))
    if found and len(fixed) < len(small):  # A penalty keeps a curve finite, but for its line.
        lines = {k: t if k in fixed else _line(t, series) for k, t in first.layout.curves.items()}
        layout = replace(first.layout, curves={key: term for key, term in lines.items() if term})
        index, found = _maximum(
            sample, SeriesRegression.on_independent(first.sample, layout), False
        )
    if found and (fixed := [key for key in fixed if key in found.names]):
        raise IdentificationError(
            f"{separation.predicts(sample, fixed)} in {found.rows.sum():,} rows (separation), so "
            "the curve has no finite estimate. Leave df and the smoother at their defaults, which "
            "penalise it; or drop the stretch where the outcome never varies."
        )
    return Start(sample, penalty, index, found)


def null_index(sample: Sample) -> Array:
    """That of a constant beside any offset."""
    if sample.offset is None:
        level = sample.family.link(weighted_mean(sample.response, sample.weights))
        return np.full_like(sample.response, level)
    sample = replace(sample, effects=None)
    return _maximum(sample, SeriesRegression(_starting(sample), Layout({}, NO_POSITIONS)), True)[0]


def _small(
    sample: Sample, series: Series, curves: Mapping[str, SeriesTerm]
) -> dict[str, SeriesTerm]:
    """The curves; those that will be penalised, on bases that the events can fit without that."""
    size = max(sample.events // _EVENTS_PER_FUNCTION // max(len(curves), 1), 3)
    return {
        key: term.smooth.expanded(series, min(size, term.size))
        if series.is_penalised and term.smooth.is_penalised
        else term
        for key, term in curves.items()
    }


def _line(term: SeriesTerm, series: Series) -> SeriesTerm | None:
    smooth = term.smooth
    return None if smooth.period or len(smooth.variables) > 1 else smooth.expanded(series, 1)


def _without_accidents(sample: Sample) -> Sample:
    """Among many rare columns some separate by chance. Dropping their rows would bias."""
    columns = np.flatnonzero(separation.one_sided(sample)[1] & ~sample.linear.unpenalised)
    sample = separation.as_separating(sample, [sample.linear.names[at] for at in columns])
    return replace(sample, linear=sample.linear.leave_out(dict.fromkeys(columns.tolist(), "")))


def _starting(sample: Sample) -> Sample:
    """The working sample half way from each outcome to their mean."""
    return working_sample(
        sample, sample.family.link((sample.response + sample.response.mean()) / 2)
    )


def _maximum(
    sample: Sample, first: SeriesRegression, exact: bool
) -> tuple[Array, Separation | None]:
    """Climb from a regression of the starting sample."""
    layout = first.layout
    columns = [*first.values.values(), *replace(layout, curves={}).columns(sample.inputs)]
    problem = Reweighted(
        sample.family,
        columns,
        sample.response,
        sample.all_weights,
        layout.intercept,
        sample.effects,
    )
    start = sample.with_offset(first.regression.fitted)
    index, rows, direction = problem.maximum(start, exact)
    return index, None if rows is None else Separation(
        rows, separation.culprits(sample, layout, direction)
    )
