"""Arrays over partitioned rows, which stand in for numpy's wherever an estimator has one.

Work on single rows gives another lazy array. A sum over the rows makes a pass. Whatever would need
all the rows at once is an error, so nothing is collected by accident.
"""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from operator import getitem, matmul
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from semipar.arrays import ALL_ROWS, Array, as_dense
from semipar.errors import DataError, needs_memory
from semipar.partitions import sharing
from semipar.partitions.moments import Moments
from semipar.partitions.parts import Part, Source, Work


class LazyRows:
    """The rows of a source, or those of them in a mask."""

    def __init__(self, source: Source, size: int | None = None, mask: Lazy | None = None) -> None:
        self.source, self._size, self._mask = source, size, mask

    def __int__(self) -> int:
        if self._size is None:
            self.total(bool)
        return self._size or 0

    def count(self, part: Part) -> int:
        """How many of them a part has."""
        if self._mask is None:
            return part.size
        return self._mask.rows.count(part) and int(np.count_nonzero(self._mask[part]))

    def total(self, work: Work) -> Any:
        """Add up what ``work`` returns for each part that has rows; ``None`` if none has."""
        found, size = sharing.total(self.source, partial(self._counted, work)) or (None, 0)
        if self._size not in (None, size):
            raise DataError(
                f"The data had {self._size:,} usable rows in one pass and {size:,} in the next, so "
                "it changes as it is read. Write it to Parquet files, and read those."
            )
        self._size = size
        return found

    def _counted(self, work: Work, part: Part) -> tuple[Any, int] | None:
        return (work(part), size) if (size := self.count(part)) else None


class Lazy(NDArrayOperatorsMixin):
    """A recipe for an array on any part. Its rows are its first axis, unless it is transposed."""

    __hash__ = object.__hash__

    def __init__(self, compute: Work, rows: LazyRows, is_transposed: bool = False) -> None:
        self._compute, self.rows = compute, rows
        with np.errstate(all="ignore"):
            #: Its value on one row.
            self.example = compute(rows.source.glance.cut(slice(1), is_example=True))
        self.is_transposed = is_transposed and self.ndim == 2
        #: What has been derived from it, and need not cost another pass.
        self.known: dict[Any, Any] = {}

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.example.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole array."""
        own = self.example.shape
        return (own[0], int(self.rows)) if self.is_transposed else (int(self.rows), *own[1:])

    @property
    def size(self) -> int:
        """The number of its cells."""
        return self.example.size * int(self.rows)

    @property
    def T(self) -> Lazy:
        """The transpose."""
        return _transposed(self) if self.ndim == 2 else self

    def __len__(self) -> int:
        return len(self.example) if self.is_transposed else int(self.rows)

    def __iter__(self) -> Iterator[Lazy]:
        if not self.is_transposed:
            raise needs_memory("This step")
        return (self.T[:, at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Part):
            return self.example if key.is_example else key.once(self._compute)
        key = key if isinstance(key, tuple) else (key,)
        rows = (*key, ALL_ROWS)[self.is_transposed]
        if isinstance(rows, Part):
            return self[rows]
        if isinstance(rows, Lazy):
            return Lazy(partial(_taken, self, rows), _rows_in(rows), self.is_transposed)
        if not isinstance(rows, slice) or rows != ALL_ROWS:
            raise needs_memory("This step")
        if all(own is None or isinstance(own, slice | int | np.integer) for own in key):
            return self if all(own == ALL_ROWS for own in key) else _columns(self, key)
        return _like(self, getitem, self, key)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        """Nothing is changed in place, so ``out`` gets nothing: use the result."""
        if method != "__call__":
            raise needs_memory("This step")
        if ufunc is np.matmul:
            return _product(*inputs)
        model = max(_lazy_among(inputs), key=lambda each: each.ndim)
        return _like(model, ufunc, *inputs)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function in _ON_SINGLE_ROWS:
            return by_row(function, *arguments, **options)
        if function in _OTHERS:
            return _OTHERS[function](*arguments, **options)
        raise needs_memory("This step")

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise needs_memory("This step")

    def __bool__(self) -> bool:
        raise needs_memory("This step")

    def toarray(self) -> Lazy:
        """It with dense parts."""
        return by_row(as_dense, self)

    def clip(self, *ends: Any, **named: Any) -> Lazy:
        """As numpy's."""
        return _like(self, np.ndarray.clip, self, *ends, **named)

    def sum(self, axis: int | None = None) -> Any:
        """As numpy's; like those below, over all cells or along the rows."""
        found = self._reduced(np.sum, _moments(self).total, axis)
        return found if self.example.dtype.kind == "f" else found.astype(np.int64)

    def mean(self, axis: int | None = None) -> Any:
        """As numpy's."""
        return self._reduced(np.mean, _moments(self).total / int(self.rows), axis)

    def std(self, axis: int | None = None) -> Any:
        """As numpy's, along the rows."""
        assert self.ndim == 1 or axis == self.is_transposed
        return np.sqrt(_moments(self).squares / int(self.rows))

    def min(self, axis: int | None = None, initial: float = np.inf) -> Any:
        """As numpy's."""
        return np.minimum(self._reduced(np.min, _moments(self).low, axis), initial)

    def max(self, axis: int | None = None, initial: float = -np.inf) -> Any:
        """As numpy's."""
        return np.maximum(self._reduced(np.max, _moments(self).high, axis), initial)

    def all(self, axis: int | None = None) -> Any:
        """As numpy's, for a mask."""
        return self.min(axis) > 0

    def any(self, axis: int | None = None) -> Any:
        """As numpy's, for a mask."""
        return self.max(axis) > 0

    def _reduced(self, over_columns: Callable[[Array], Any], found: Array, axis: int | None) -> Any:
        assert axis is None or axis % self.ndim == self.is_transposed
        return over_columns(found) if axis is None else found


def once_for_each[Found](function: Callable[..., Found]) -> Callable[..., Found]:
    """Let a lazy array, as a function's first argument, remember the result."""

    @wraps(function)
    def remembered(values: Any, *options: Any) -> Found:
        if not isinstance(values, Lazy):
            return function(values, *options)
        if (key := (function.__qualname__, *options)) not in values.known:
            values.known[key] = function(values, *options)
        return values.known[key]

    return remembered


def by_row(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function that treats each row on its own, and returns them along the first axis.

    If some arguments, or their items, are lazy, so is the result; it has the rows of the last.
    """
    if not (lazy := _lazy_among(arguments)):
        return function(*arguments, **options)
    return Lazy(partial(_applied, function, arguments, options), lazy[-1].rows)


def over_rows(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function whose results for parts of the rows add up to that for all."""
    if not (lazy := _lazy_among(arguments)):
        return function(*arguments)
    return lazy[-1].rows.total(partial(_applied, function, arguments, {}))


def positions(values: Array) -> Array:
    """An index of all of an array's rows."""
    return by_row(_numbers, values)


def on_part(value: Any, part: Any) -> Any:
    """A lazy array, or those in a container, on a part. Anything else is left as it is."""
    if isinstance(value, Lazy):
        return value[part]
    if type(value) in (list, tuple):
        return type(value)(on_part(item, part) for item in value)
    return {k: on_part(v, part) for k, v in value.items()} if type(value) is dict else value


def _lazy_among(values: Any) -> list[Lazy]:
    found = []
    for value in values:
        if type(value) is Lazy:
            found.append(value)
        elif type(value) in (list, tuple, dict):
            found += _lazy_among(value.values() if type(value) is dict else value)
    return found


def _applied(function: Callable[..., Any], arguments: Any, options: Any, part: Part) -> Any:
    return function(*on_part(arguments, part), **options)


def _like(model: Lazy, function: Callable[..., Any], *arguments: Any, **options: Any) -> Lazy:
    return Lazy(partial(_applied, function, arguments, options), model.rows, model.is_transposed)


@once_for_each
def _transposed(values: Lazy) -> Lazy:
    compute = partial(_applied, np.transpose, (values,), {})
    found = Lazy(compute, values.rows, not values.is_transposed)
    found.known[("_transposed",)] = values
    return found


@once_for_each
def _columns(values: Lazy, key: tuple[Any, ...]) -> Lazy:
    return _like(values, getitem, values, key)


@once_for_each
def _moments(values: Lazy) -> Moments:
    values = values.T if values.is_transposed else values
    return over_rows(Moments.of, values) or Moments.of(values.example[:0])


@once_for_each
def _rows_in(index: Lazy) -> LazyRows:
    """The rows that a mask, or some positions, take."""
    return LazyRows(index.rows.source, mask=index) if index.example.dtype == bool else index.rows


def _taken(values: Lazy, index: Lazy, part: Part) -> Any:
    if part.is_example:
        return values.example
    own = values[part]
    return own[:, index[part]] if values.is_transposed else own[index[part]]


def _product(left: Any, right: Any) -> Any:
    if isinstance(left, Lazy) and isinstance(right, Lazy):
        return over_rows(matmul, left, right)
    return _like(left if isinstance(left, Lazy) else right, matmul, left, right)


def _numbers(values: Array) -> Array:
    return np.arange(len(values))


def _stacked(arrays: list[Lazy]) -> Lazy:
    return Lazy(partial(_applied, np.vstack, (arrays,), {}), arrays[-1].rows, is_transposed=True)


_ON_SINGLE_ROWS = {np.where, np.hstack, np.column_stack, np.ones_like, np.zeros_like, np.full_like}
_OTHERS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): getattr(Lazy, name) for name in ("sum", "mean", "std")},
    np.vstack: _stacked,
    np.flatnonzero: lambda values: positions(values)[values != 0],
    # Only with the rows as the axis that is summed.
    np.einsum: partial(over_rows, np.einsum),
}
