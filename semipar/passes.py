"""Passes over many rows: in parts that fit the cache, on threads or on a frame's partitions.

On partitions an array over the rows is ``Lazy``, and a part of the rows is no slice but a ``Part``.
Either way ``array[part]`` is an ordinary array, so the work is written once.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import pairwise, starmap
from math import ceil, isqrt
from typing import Any

import numpy as np
from scipy import sparse

from semipar.arrays import ALL_ROWS, Array, Block, chunks
from semipar.partitions import sharing
from semipar.partitions.lazy import Lazy, LazyRows, by_row
from semipar.partitions.parts import Part, added
from semipar.threads import MOST_THREADS, in_threads

#: The numbers in one part.
_PART = 2**18
#: Dask's workers hand freed memory back at once, and get it anew far faster in large pages.
_ON_WORKERS = 4
#: On wider parts the products outweigh all else, and BLAS shares those out well by itself.
_WIDE = 512
#: The temporaries of work on single columns count as this width.
_VECTORS = 8


def is_lazy(array: Any) -> bool:
    """Whether an array's rows are in partitions."""
    return type(array) is Lazy


def rows_of(array: Any) -> int | LazyRows:
    """The rows of an array's first axis, as a pass takes them."""
    return array.rows if is_lazy(array) else array.shape[0]


def is_sparse(block: Any) -> bool:
    """Whether a block, or each part of it, is a sparse matrix."""
    return sparse.issparse(block.example if is_lazy(block) else block)


def entries_per_row(block: Block) -> float:
    """About how many numbers a sparse block holds for each row."""
    some = at_hand(block)
    return some.nnz / max(some.shape[0], 1)


def glance(array: Any, count: int = 10_000) -> Any:
    """An index of at most so many rows from all over an array, which costs no pass.

    Its step is prime, since a round one meets only some of a panel's periods or groups.
    """
    drawn = array.rows.source.glance if is_lazy(array) else None
    step = ceil((drawn.size if drawn else array.shape[0]) / count) or 1
    while any(step % divisor == 0 for divisor in range(2, isqrt(step) + 1)):
        step += 1
    some = slice(None, None, step)
    return drawn.cut(some) if drawn else some


def at_hand(array: Any) -> Any:
    """All the rows of an array in memory; of a lazy one, those of a glance."""
    return array[glance(array)] if is_lazy(array) else array


def look_up(table: Array, codes: Array) -> Array:
    """Each row's entry in a table."""
    return by_row(np.take, table, codes, axis=0)


def on_parts(work: Callable[[Any], Any], like: Any) -> Any:
    """What ``work`` makes of an array's rows; it must treat each on its own."""
    return Lazy(work, like.rows) if is_lazy(like) else work(ALL_ROWS)


def over_parts(work: Callable[[Any], Any], like: Any) -> Any:
    """The same for work whose results add up. In memory it gets all the rows at once."""
    return like.rows.total(work) if is_lazy(like) else work(ALL_ROWS)


def together(like: Any, tasks: Iterable[Callable[[], Any]]) -> list[Any]:
    """What each task returns. On the partitions of an array, the tasks share their passes."""
    return sharing.shared(like.rows.source, [*tasks]) if is_lazy(like) else [t() for t in tasks]


def sum_over_rows(work: Callable[[Any], Any], rows: int | LazyRows, width: int) -> Any:
    """Add up what ``work`` returns for each part of the rows: an array, or a tuple of them.

    ``width`` is roughly how many numbers it handles for each row. In memory it may write to its own
    rows of an array, but to nothing else that is shared.
    """
    if isinstance(rows, LazyRows):
        return rows.total(partial(_sum_within, work, rows, _ON_WORKERS * _part_rows(width)))
    if is_one_part(rows, width):
        return work(slice(0, rows))
    parts = list(chunks(rows, _part_rows(width)))
    # Few shares hold few results at once; their number must not depend on the threads, or the
    # last digits would.
    count = min(len(parts) // 2, MOST_THREADS) if width <= _WIDE else 1
    shares = list(chunks(len(parts), ceil(len(parts) / count)))
    return reduce(added, in_threads(lambda share: reduce(added, map(work, parts[share])), shares))


def sum_of(function: Callable[..., Any], *vectors: Array) -> Any:
    """Add up what a function of some vectors returns for each part of their rows."""
    return sum_over_rows(partial(_on_part, function, vectors), rows_of(vectors[-1]), _VECTORS)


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


def as_rows(work: Callable[[Any], Array], count: int, rows: int | LazyRows) -> Any:
    """So many variables, each as a row, which ``work`` gives for any part."""
    if isinstance(rows, LazyRows):
        return Lazy(work, rows, is_transposed=True)
    return fill_rows(work, np.empty((count, rows)))


def row_wise(function: Callable[[Array], Array], values: Array) -> Array:
    """Apply a function that treats each of the values, or each of their rows, on its own."""
    if is_lazy(values):
        return by_row(function, values)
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


def _on_part(function: Callable[..., Any], vectors: Iterable[Array], part: Any) -> Any:
    return function(*(each[part] for each in vectors))


def _sum_within(work: Callable[[Part], Any], rows: LazyRows, size: int, whole: Part) -> Any:
    parts = map(whole.cut, chunks(whole.size, size))
    return reduce(added, (work(part) for part in parts if rows.count(part)))
