"""Passes over many rows: in parts that fit the cache, on as many threads as BLAS may use."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise, starmap
from math import ceil
from operator import add
from typing import Any

import numpy as np

from semipar.arrays import Array, chunks
from semipar.threads import MOST_THREADS, in_threads

#: The numbers in one part.
_PART = 2**18
#: On wider parts the products outweigh all else, and BLAS shares those out well by itself.
_WIDE = 512
#: The temporaries of work on single columns count as this width.
_VECTORS = 8


def sum_over_rows(work: Callable[[slice], Any], rows: int, width: int) -> Any:
    """Add up what ``work`` returns for each part of the rows: an array, or a tuple of them.

    ``width`` is roughly how many numbers it handles for each row. It may write to its own rows of
    an array, but to nothing else that is shared.
    """
    if is_one_part(rows, width):
        return work(slice(0, rows))
    parts = list(chunks(rows, _part_rows(width)))
    # Few shares hold few results at once; their number must not depend on the threads, or the
    # last digits would.
    count = min(len(parts) // 2, MOST_THREADS) if width <= _WIDE else 1
    shares = list(chunks(len(parts), ceil(len(parts) / count)))
    return reduce(_add, in_threads(lambda share: reduce(_add, map(work, parts[share])), shares))


def for_each_part(work: Callable[[slice], object], rows: int, width: int) -> None:
    """The same for work that only writes."""
    sum_over_rows(lambda part: bool(work(part)), rows, width)


def map_over_runs(work: Callable[[slice], Any], sizes: Array, width: int) -> list[Any]:
    """What ``work`` returns for each part of some runs of rows, which are never cut."""
    ends = np.cumsum(sizes)
    if is_one_part(ends[-1], width):
        return [work(slice(0, len(sizes)))]
    cuts = ends.searchsorted(np.arange(0, ends[-1], _part_rows(width)), "right")
    return in_threads(work, [*starmap(slice, pairwise(np.union1d(cuts, len(sizes))))])


def fill_rows(work: Callable[[slice], Array], out: Array, width: int | None = None) -> Array:
    """Fill the last axis of ``out``, which runs over the rows, with what ``work`` returns."""

    def fill(part: slice) -> None:
        out[..., part] = work(part)

    for_each_part(fill, out.shape[-1], width or int(np.prod(out.shape[:-1])))
    return out


def row_wise(function: Callable[[Array], Array], values: Array) -> Array:
    """Apply a function that treats each of the values, or each of their rows, on its own."""
    if is_one_part(len(values), _VECTORS):
        return function(values)
    first = function(values[:1])
    out = np.empty((*first.shape[1:], len(values)), first.dtype)
    return fill_rows(lambda part: function(values[part]).T, out, _VECTORS + first.size).T


def is_one_part(rows: int, width: int) -> bool:
    """Whether so many rows are too few to be worth splitting."""
    return rows <= 2 * _part_rows(width)


def _part_rows(width: int) -> int:
    return max(_PART // max(width, _VECTORS), 2048)


def _add(total: Any, more: Any) -> Any:
    return tuple(map(add, total, more, strict=True)) if isinstance(total, tuple) else total + more
