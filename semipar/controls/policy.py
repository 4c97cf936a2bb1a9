"""The one rule for when a model counts as wide."""

from collections.abc import Mapping

from semipar.controls.double_selection import DoubleSelection
from semipar.sample import Sample
from semipar.terms.linear import affordable_columns
from semipar.terms.smooth import SeriesTerm

#: So few columns are never worth a penalty, and so few curves count only for their columns.
_FEW = 5
#: A likelihood's maximum is biased, and soon separated, with fewer events for each column.
_EVENTS_PER_COLUMN, _FEW_FOR_EVENTS = 5, 20


def affords_all(sample: Sample, curves: Mapping[str, SeriesTerm], more: int = 0) -> bool:
    """Whether least squares on every term, and ``more``, leaves enough residuals for its errors.

    Selection can leave a bias even then (Wüthrich and Zhu 2023), so it is the last resort.
    """
    columns = sample.linear.intercept + sample.linear.count + sum(t.size for t in curves.values())
    return columns + more <= affordable_columns(sample.free_rows) and sample.covariance.affords(
        sample.linear.matrix
    )


def uses_all(
    sample: Sample, curves: Mapping[str, SeriesTerm], automatic: bool, selection: DoubleSelection
) -> bool:
    """Whether the intervals after a Lasso are those of least squares on every term."""
    return (automatic or selection.would_take_most) and affords_all(sample, curves)


def wants_penalty(sample: Sample, curves: Mapping[str, SeriesTerm]) -> bool:
    """Whether ``penalty="auto"`` runs a Lasso: once the columns pass half the rows.

    Categories that stay in the model only use up rows. Many curves are seldom all needed, so
    beyond five each counts for more.
    """
    kept = int(sample.linear.kept_categories.sum())
    columns = sample.linear.count - kept
    if columns <= _FEW and len(curves) <= 1:
        return False
    load = columns + sum(term.size for term in curves.values()) * max(len(curves) / _FEW, 1)
    return load > (sample.free_rows - kept) / 2 or not affords_all(sample, curves)


def columns_for_events(sample: Sample) -> float:
    """The most columns that a family's events afford."""
    return max(sample.events / _EVENTS_PER_COLUMN, _FEW_FOR_EVENTS)


def is_crowded(sample: Sample) -> bool:
    """Whether a family's events are too few for all the columns that a Lasso could leave out."""
    return bool((~sample.linear.kept_categories).sum() > columns_for_events(sample))
