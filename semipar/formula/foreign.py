"""Columns of polars, Arrow and other libraries as pandas Series, with their types kept."""

from typing import Any

import numpy as np
import pandas as pd

from semipar.errors import DataError


def is_dask(data: Any) -> bool:
    """Whether it is a Dask frame, which is told without importing Dask."""
    from narwhals.dependencies import is_dask_dataframe

    return is_dask_dataframe(data)


def as_table(data: Any) -> Any:
    """A narwhals frame, if narwhals knows the data's library; else ``None``."""
    import narwhals as nw

    if hasattr(data, "__dask_graph__"):
        raise DataError(
            "A Dask frame serves plm and additive without a selection equation, and their "
            "predictions. Here, pass the columns in use after .compute()."
        )
    table = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(table, nw.Series):
        return table.to_frame()
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    if not isinstance(table, nw.DataFrame) and hasattr(data, "to_pandas"):
        return as_table(data.to_pandas())
    return table if isinstance(table, nw.DataFrame) else None


def is_number(dtype: Any) -> bool:
    """Whether a narwhals type holds numbers that a float can take without cleaning."""
    import narwhals as nw

    whole = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    return whole or dtype.is_float() or dtype == nw.Boolean


def to_series(values: Any) -> pd.Series:
    """A column of any library. Through floats, long identifiers would run together."""
    import narwhals as nw

    if hasattr(getattr(values, "type", None), "ordered"):  # An Arrow dictionary.
        # Unless it is ordered, it lists its levels as they come, and row order must not choose
        # the base level.
        found = values.to_pandas()
        levels = found.cat.categories
        return found if values.type.ordered else found.cat.reorder_categories(levels.sort_values())
    column = nw.from_native(values, pass_through=True, allow_series=True)
    if not isinstance(column, nw.Series):
        return pd.Series(values)
    dtype = column.dtype
    if dtype == nw.Categorical or isinstance(dtype, nw.Enum):
        levels = list(dtype.categories) if isinstance(dtype, nw.Enum) else None
        return pd.Series(pd.Categorical(pd.Series(column.to_list(), dtype=object), levels))
    if is_number(dtype) and not dtype.is_float() and column.null_count():
        found = pd.array(column.fill_null(False if dtype == nw.Boolean else 0).to_numpy())
        found[column.is_null().to_numpy()] = pd.NA
        return pd.Series(found)
    if is_number(dtype) or dtype == nw.String or dtype.is_temporal():
        return pd.Series(column.to_numpy())
    return pd.Series(np.fromiter(column.to_list(), object, len(column)), dtype=object)
