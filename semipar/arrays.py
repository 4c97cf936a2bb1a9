"""Small array tools that every layer uses."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
#: Some columns of a regression.
type Block = Array | sparse.csr_array

NO_POSITIONS = np.empty(0, dtype=np.intp)
ALL_ROWS = slice(None)
_MANY_VALUES = 1500


def chunks(length: int, size: int = 4096) -> Iterator[slice]:
    """Slices that cover a range, so that temporaries stay in the cache."""
    for start in range(0, length, size):
        yield slice(start, min(start + size, length))


def slices(sizes: Iterable[int]) -> list[slice]:
    """Where blocks of these sizes lie, one after another."""
    return [*starmap(slice, pairwise(accumulate(sizes, initial=0)))]


def on_rows(variables: Array, rows: slice | Array) -> Array:
    """Variables that are each held as a row, on some rows of the data."""
    return variables[:, rows]


def as_dense(block: Block) -> Array:
    """An ordinary array."""
    return block if isinstance(block, np.ndarray) else block.toarray()


def weighted_mean(values: Array, weights: Array | None) -> Array:
    """The mean over the first axis."""
    return values.mean(axis=0) if weights is None else weights @ values / weights.sum()


def root_of(weights: Array | None, rows: int) -> Array:
    """The factor on each row that turns weighted least squares into ordinary least squares."""
    return np.ones(rows) if weights is None else np.sqrt(weights)


def row_norms(rows: Array) -> Array:
    """The Euclidean length along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", rows, rows))


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with zero where the divisor is zero."""
    return top / np.where(bottom == 0, np.inf, bottom)


def group_sums(values: Array, groups: Array, count: int = 0) -> Array:
    """Sum the last axis within groups that are numbered from zero."""
    count = count or int(groups.max()) + 1
    rows = values.reshape(-1, values.shape[-1])
    sums = np.array([np.bincount(groups, row, count) for row in rows])
    return sums.reshape(*values.shape[:-1], count)


def largest(values: Array, count: int) -> Array:
    """A mask of at most so many of the largest values."""
    mask = np.full(len(values), count >= len(values))
    if 0 < count < len(values):
        mask[np.argpartition(values, -count)[-count:]] = True
    return mask


def edges_below(edges: Array, values: Array) -> Array:
    """How many of some rising edges lie below each value.

    On many values, a bisection of all at once is four times as fast as numpy's search.
    """
    if len(values) < _MANY_VALUES:
        return edges.searchsorted(values)
    steps = 2 ** np.arange(len(edges).bit_length())[::-1]
    padded = np.append(edges, np.full(steps.sum() - len(edges), np.inf))
    found = np.zeros(len(values), dtype=np.intp)
    for part in chunks(len(values), 16_384):
        own, some = found[part], np.ascontiguousarray(values[part])
        for step in steps.tolist():
            own += (padded[step - 1 :].take(own, mode="clip") < some) * step
    return found


def numbered(keys: Array) -> tuple[Array, Array]:
    """Each whole number's position among the distinct ones, and those in rising order."""
    low, high = int(keys.min()), int(keys.max())
    if high - low > 4 * len(keys):
        distinct, codes = np.unique(keys, return_inverse=True)
        return codes, distinct
    shifted = np.subtract(keys, low, dtype=np.intp)
    present = np.zeros(high - low + 1, dtype=bool)
    present[shifted] = True
    codes = shifted if present.all() else (np.cumsum(present) - 1)[shifted]
    return codes, np.flatnonzero(present) + low


def canonical_order(*blocks: Array) -> Array:
    """An order of the rows that depends on their values, but not on their order or units.

    Rows are sorted on the first column; a signature of all columns breaks ties.
    """
    keys = np.column_stack(blocks)
    standard = ratio(keys - keys.mean(axis=0), keys.std(axis=0))
    mix = np.sqrt(np.arange(2, keys.shape[1] + 2))
    signatures = [np.round(part @ mix, 9) for part in (standard, np.abs(standard))]
    return np.lexsort((*signatures, keys[:, 0]))


def ranks_of(*blocks: Array) -> Array:
    """Each row's place in the canonical order."""
    return np.argsort(canonical_order(*blocks))
