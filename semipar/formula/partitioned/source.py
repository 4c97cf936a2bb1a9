"""Passes over a Dask frame, on whichever scheduler is current."""

import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, reduce
from io import BytesIO
from itertools import batched, product
from math import ceil
from typing import Any

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import get_scheduler
from dask.callbacks import Callback
from tqdm import tqdm

from semipar.arrays import Array, chunks
from semipar.formula.expression import Expression
from semipar.formula.partitioned.frame import PartitionFrame, Usable
from semipar.partitions.lazy import Lazy
from semipar.partitions.parts import Part, Reader, Work, added
from semipar.threads import one_blas_thread

#: A part's arrays hold about so many numbers in all, on rows between these limits.
_NUMBERS, _FEWEST_ROWS, _MOST_ROWS = 2**24, 2**11, 2**17
#: With fewer variables to read the upper limit rises in proportion, as adding results takes time.
_FEW_VARIABLES = 8
#: A shuffle holds several copies of a table, so tables have at most about so many numbers.
_SHUFFLED = 2**22


@dataclass(frozen=True, eq=False)
class Partitions:
    """The usable rows of a Dask frame."""

    data: Any
    usable: Usable = field(default_factory=Usable)
    #: The rows of ``glance``, once a pass has drawn them.
    at_hand: PartitionFrame | None = None
    made: Counter[str] = field(default_factory=Counter)

    def __reduce__(self) -> tuple[Any, ...]:
        # A Dask graph can hold functions that an ordinary pickle refuses.
        return _unpickled, (cloudpickle.dumps(self.data), self.usable, self.at_hand)

    @cached_property
    def glance(self) -> Part:
        """Some thousands of rows from all over the data."""
        assert self.at_hand is not None
        return Part((self.at_hand, np.arange(len(self.at_hand))), len(self.at_hand))

    def total(self, work: Work) -> Any:
        """Add up what ``work`` returns for each part."""
        return self._added(self._tasks(work))

    def total_by_group(
        self, split: Work, finish: Callable[[Array], Any], rows: int, width: int, groups: int
    ) -> Any:
        """The same for work on whole groups of rows, which Dask's shuffle puts together."""
        batches = ceil(rows * width / _SHUFFLED)
        tasks = self._tasks(split, ceil(batches / self.data.npartitions))
        tables = [dask.delayed(_as_table)(task, width) for task in tasks]
        pieces = dd.from_delayed(tables, _as_table(None, width), verify_meta=False)
        joined = pieces.shuffle("0", ignore_index=True, npartitions=min(batches, groups))
        held, finished = dask.delayed(cloudpickle.dumps(finish)), dask.delayed(_finished)
        whole = [dask.delayed(_first)(task) for task in tasks]
        return self._added(whole + [finished(held, own) for own in joined.to_delayed()])

    def lazily(self, work: Work, example: Any, variables: Iterable[str] | None = None) -> Any:
        """The pandas objects that ``work`` returns, as a Dask one."""
        job = _Job.of(work, self.usable)
        data = self._columns(job.variables if variables is None else variables)
        return data.map_partitions(
            job.joined, example[:0], meta=example[:0], enforce_metadata=False
        )

    def _columns(self, variables: Iterable[str]) -> Any:
        wanted, labels = set(variables), self.data.columns
        return self.data[[label for label in labels if str(label) in wanted] or [*labels[:1]]]

    def _tasks(self, work: Work, cuts: int = 1) -> list[Any]:
        """So many for each partition."""
        job = _Job.of(work, self.usable)
        # Dask would join the partitions of a few columns, and a message could not name them.
        with dask.config.set({"optimization.tune.active": False}):
            partitions = self._columns(job.variables).to_delayed()
        held, total = dask.delayed(job, traverse=False), dask.delayed(_Job.total)
        places = product(enumerate(partitions), range(cuts))
        return [total(held, own, at, len(partitions), cut, cuts) for (at, own), cut in places]

    def _added(self, tasks: list[Any]) -> Any:
        """The order of the sums is fixed, so that no scheduler or lost worker changes a digit."""
        sums = tasks
        while len(sums) > 1:
            sums = [dask.delayed(reduce)(added, [*own]) for own in batched(sums, 2, strict=False)]
        self.made["passes"] += 1
        with tqdm(total=len(tasks), desc=f"pass {self.made['passes']}", leave=False) as bar:
            return _computed(sums[0], tasks, bar)


def _unpickled(data: bytes, usable: Usable, at_hand: PartitionFrame | None) -> Partitions:
    return Partitions(pickle.loads(data), usable, at_hand)


def _computed(total: Any, tasks: list[Any], bar: tqdm) -> Any:
    client = getattr(get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        keys = {task.key for task in tasks}
        with Callback(posttask=lambda key, *_: bar.update(key in keys)):
            return total.compute()
    from distributed import as_completed

    assert client is not None
    # Small results of their own mark the tasks' ends, so that the large ones need not be kept.
    with _large_graphs():
        found, *ends = client.compute([total, *map(dask.delayed(type), tasks)])
    for end in as_completed(ends):
        end.result()
        bar.update()
    return found.result()


@contextmanager
def _large_graphs() -> Iterator[None]:
    """Tables of levels travel with the tasks, where the loss of a worker cannot take them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@dataclass(frozen=True)
class _Job:
    """Some work as it travels, the columns that it reads, and the rows of its parts."""

    pickled: bytes
    variables: tuple[str, ...]
    rows: int

    @classmethod
    def of(cls, work: Work, usable: Usable) -> _Job:
        pickler = _Pickler(buffer := BytesIO())
        pickler.dump((work, usable))
        variables = (*pickler.variables, *usable.variables)
        most = _MOST_ROWS * max(_FEW_VARIABLES // max(len(variables), 1), 1)
        rows = min(max(_NUMBERS // pickler.width, _FEWEST_ROWS), most)
        return cls(buffer.getvalue(), variables, rows)

    def total(self, partition: pd.DataFrame, number: int, count: int, cut: int, cuts: int) -> Any:
        own = partition.iloc[cut * len(partition) // cuts : (cut + 1) * len(partition) // cuts]
        return reduce(added, self._results(own, number, count), None)

    def joined(self, partition: pd.DataFrame, empty: Any, partition_info: Any = None) -> Any:
        results = self._results(partition, partition_info["number"], 1)
        found = [each for each in results if each is not None]
        return pd.concat(found) if found else empty.set_axis(partition.index[:0])

    def _results(self, partition: pd.DataFrame, number: int, count: int) -> Iterator[Any]:
        work, usable = _Unpickler(BytesIO(self.pickled)).load()
        with one_blas_thread():  # Dask runs the threads.
            for some in chunks(len(partition), self.rows):
                share = (some.stop - some.start) / len(partition) / count
                frame = PartitionFrame(partition.iloc[some], number, share=share)
                if len(rows := usable.rows(frame)):
                    yield work(Part((frame, rows), len(rows)))


class _Pickler(cloudpickle.Pickler):
    """Leaves the data behind, takes the caller's functions along, and notes what the work reads."""

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file)
        self.variables: dict[str, None] = {}
        self.width = 1

    def persistent_id(self, value: Any) -> str | None:
        return "source" if isinstance(value, Partitions) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Reader):
            self.variables |= dict.fromkeys(value.variables)
        elif isinstance(value, Lazy):
            self.width += value.example.size
        elif isinstance(value, Expression):
            return object.__new__, (Expression,), vars(value)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, _: Any) -> None:
        return None


def _first(found: Any) -> Any:
    return found and found[0]


def _as_table(found: Any, width: int) -> pd.DataFrame:
    table = found[1].table if found and found[1] else np.empty((0, width))
    return pd.DataFrame(table, columns=[*map(str, range(width))], copy=False)


def _finished(finish: bytes, table: pd.DataFrame) -> Any:
    with one_blas_thread():
        return pickle.loads(finish)(table.to_numpy()) if len(table) else None
