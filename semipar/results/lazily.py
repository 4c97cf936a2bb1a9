"""Results for each row of a Dask frame, as Dask objects that are computed when they are used."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.families import Family
from semipar.partitions.lazy import by_row
from semipar.partitions.parts import Part, Reader
from semipar.passes import is_lazy
from semipar.results.coefficients import check_alpha
from semipar.results.prediction import Points, Prediction
from semipar.terms.layout import Inputs


def labelled(values: Array, labels: Any) -> Any:
    """A Series of the fitted rows; a Dask one if they are in partitions."""
    return for_user(by_row(pd.Series, values, labels, copy=True))


def for_user(found: Any) -> Any:
    """A pandas object as it is, and a lazy one as Dask's."""
    return (
        found.rows.source.lazily(partial(_if_any, found), found.example)
        if is_lazy(found)
        else found
    )


def on_fitted(function: Callable[[Points], Any], labels: Any, inputs: Inputs, part: Any) -> Any:
    """A function of some of the fitted rows."""
    return function(Points(own := labels[part], np.arange(len(own)), inputs[part]))


def on_partitions(
    function: Callable[[Any], Any], data: Any, names: Iterable[str], example: Any
) -> Any:
    """A function of each partition's rows, which needs some columns and gives such a result."""
    from semipar.formula.partitioned.frame import PartitionFrame
    from semipar.formula.partitioned.source import Partitions

    function(PartitionFrame(data._meta))  # So that an absent column is an error at once.
    work = Reader(lambda frame, _: function(frame), ())
    return Partitions(data).lazily(work, example[:0].set_axis(data._meta.index), names)


@dataclass(frozen=True, eq=False, repr=False)
class LazyPrediction(Prediction):
    """Predictions whose Series and frames are Dask's."""

    @property
    def predicted_mean(self) -> Any:
        """The predictions."""
        return self._mapped(attrgetter("predicted_mean"))

    @property
    def se_mean(self) -> Any:
        """Their standard errors."""
        return self._mapped(attrgetter("se_mean"))

    def summary_frame(self, alpha: float = 0.05) -> Any:
        """Both, with the intervals."""
        check_alpha(alpha)
        return self._mapped(methodcaller("summary_frame", alpha))

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def _for_means(self, alpha: float) -> Any:
        return self._mapped(methodcaller("_for_means", alpha))

    def _for_outcomes(self, noise: float, multiples: Array) -> Any:
        return self._mapped(methodcaller("_for_outcomes", noise, multiples))

    def _mapped(self, method: Callable[[Prediction], Any]) -> Any:
        return self._index.map_partitions(
            partial(_of_partition, method, self._family), self._se, self._df
        )


def _of_partition(method: Callable[[Prediction], Any], family: Family, *columns: pd.Series) -> Any:
    index, se, df = columns
    return method(Prediction(index, se, df, family))


def _if_any(found: Any, part: Part) -> Any:
    return found[part] if found.rows.count(part) else None
