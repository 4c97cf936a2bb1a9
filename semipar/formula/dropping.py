"""Why a model drops rows, and how many: the same in memory and on partitions."""

from collections.abc import Iterable, Mapping

import numpy as np

from semipar.arrays import Array
from semipar.errors import DataError, shown
from semipar.formula.frame import quoted
from semipar.formula.values import Cells


def checked_weights(cells: Cells) -> Array:
    """Some cells as weights."""
    weights = cells.numbers()
    if (weights < 0).any():
        where = cells.frame.describe_rows(cells.rows[weights < 0])
        raise DataError(f"The weights {shown(cells.name)} are negative in {where}. Correct them.")
    return weights


def no_rows() -> DataError:
    """The error for empty data."""
    return DataError("The data has no rows.")


def by_gaps(counts: Mapping[str, int], rows: int, complete: int) -> list[str]:
    """The variables with missing values, the worst first; or an error if no row is left."""
    worst = sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)
    if not complete:
        cause = "missing in every row" if counts[worst[0]] == rows else "missing most often"
        raise DataError(
            f"No row has all the variables of the model; {shown(worst[0])} is {cause}. "
            f"Leave it out: under a dot, write . - {quoted(worst[0])}."
        )
    return worst


def first_gaps(masks: Iterable[Array], rows: Array) -> Array:
    """For each of some variables' masks in turn, the rows that lack it and none before it."""
    counts = []
    for mask in masks:
        counts.append(np.count_nonzero(lost := mask[rows]))
        rows = rows[~lost]
    return np.array(counts)


def for_gaps(names: Iterable[str], counts: Iterable[int]) -> dict[str, int]:
    """The rows dropped for each of some variables, given those counts."""
    return {f"missing {name}": int(own) for name, own in zip(names, counts, strict=True) if own}


def for_zero_weights(weights: str, count: int, rows: int) -> dict[str, int]:
    """Those dropped for their weight; or an error if that is all of them."""
    if count == rows:
        raise DataError(f"The weights {shown(weights)} are all zero, so no row is left.")
    return {"zero weight": count}


def for_singletons(count: int) -> dict[str, int]:
    """Those dropped for being alone in their level."""
    return {f"singleton{'s' * (count > 1)}": count}


def without_gaps(
    rows: Array, kept: Array, missing: Mapping[str, Array]
) -> tuple[Array, dict[str, int]]:
    """Count each dropped row under the variable, of those it lacks, that is missing most."""
    if len(kept) == len(rows):
        return kept, {}
    counts = {name: int(np.count_nonzero(gaps[rows])) for name, gaps in missing.items()}
    worst = by_gaps(counts, len(rows), len(kept))
    return kept, for_gaps(worst, first_gaps((missing[name] for name in worst), rows))
