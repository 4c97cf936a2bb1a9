"""The caller's data, read by position and never changed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from semipar.arrays import Array, on_rows
from semipar.errors import DataError, SemiparError, listing, shown, suggestion
from semipar.formula.foreign import as_table, is_number, to_series
from semipar.passes import fill_rows

_NATIVE = (pd.DataFrame, pd.Series, Mapping, list, np.ndarray)
_UNNAMED = re.compile(r"Unnamed: \d+")


def _to_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series) and isinstance(data.name, str):
        return data.to_frame()
    if not isinstance(data, Mapping | list) and not (
        isinstance(data, np.ndarray) and data.dtype.names
    ):
        raise DataError(
            f"data must be a table with named columns (pandas, polars, pyarrow or a dict of "
            f"arrays), not {type(data).__name__}. Read a file with pandas first; for one row of a "
            "frame, write data.iloc[[0]]."
        )
    if isinstance(data, Mapping) and all(np.isscalar(value) for value in data.values()):
        data = [data]
    elif isinstance(data, Mapping):
        data = {name: _own_type(values) for name, values in data.items()}
    try:
        return pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise DataError(f"data is not a table of columns of equal length: {error}.") from None


def _own_type(values: Any) -> Any:
    """Values in a form whose type pandas will keep."""
    if isinstance(values, list | tuple):
        return pd.array(values, dtype=object) if any(v is None for v in values) else values
    foreign = hasattr(values, "null_count") and not isinstance(values, pd.Series)
    return to_series(values).array if foreign else values


class Frame:
    """Columns by name, with vectors from the caller's scope beside them."""

    @classmethod
    def of(cls, data: Any) -> Frame:
        """Some data as a frame, unless it is one."""
        return data if isinstance(data, Frame) else cls(data)

    def __init__(self, data: Any) -> None:
        #: A table of another library, whose columns are converted only as they are needed.
        self._foreign = None if isinstance(data, _NATIVE) else as_table(data)
        if self._foreign is None:
            self.table = _to_pandas(data)
            names, self._dtypes = self.table.columns, self.table.dtypes.tolist()
            self._plain = [dtype.kind in "fiub" for dtype in self._dtypes]
        else:
            self.table = pd.DataFrame(index=range(len(self._foreign)))
            names, schema = pd.Index(self._foreign.columns), self._foreign.schema
            self._plain = [is_number(schema[name]) for name in names]
        if isinstance(names, pd.MultiIndex):
            raise DataError("The columns have several levels of names. Flatten them to one.")
        self.names = [str(label) for label in names.tolist()]
        self.labels: pd.Index = self.table.index
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._repeated = {
            name for position, name in enumerate(self.names) if self._positions[name] != position
        }
        #: Vectors from the caller's scope, and columns that have been converted.
        self._outside: dict[str, pd.Series] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def __contains__(self, name: object) -> bool:
        return name in self._positions or name in self._outside

    def is_plain(self, name: str) -> bool:
        """Whether a column's type is a number, so that its cells need no cleaning."""
        return name in self._positions and self._plain[self._positions[name]]

    def column(self, name: str) -> pd.Series:
        """One column with the values that the caller holds."""
        if name in self._outside:
            return self._outside[name]
        position = self._position(name)
        if self._foreign is not None:
            return self._outside.setdefault(name, to_series(self._foreign[name].to_native()))
        column = self.table.iloc[:, position]
        if isinstance(column.dtype, pd.ArrowDtype) and hasattr(
            column.dtype.pyarrow_dtype, "ordered"
        ):
            return self._outside.setdefault(name, to_series(column.array.__arrow_array__()))
        # pandas cannot hash numbers in another byte order, as some file formats store them.
        swapped = isinstance(column.dtype, np.dtype) and not column.dtype.isnative
        return column.astype(column.dtype.newbyteorder()) if swapped else column

    def missing(self, name: str) -> Array:
        """A mask of a column's missing values."""
        column = self.column(name)
        # Arrow and nullable floats can hold a NaN that pandas does not count as missing.
        if column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype):
            return np.isnan(column.to_numpy(dtype=float, na_value=np.nan))
        return np.asarray(column.array.isna())

    def numbers(self, names: Sequence[str]) -> Array:
        """A copy of plain columns, one in each row of the result."""
        positions = np.array([self._position(name) for name in names], dtype=np.intp)
        block = np.empty((len(names), len(self)))
        if self._foreign is not None:
            for row, name in zip(block, names, strict=True):
                row[:] = self._foreign[name].to_numpy()
            return block
        # A run of neighbouring columns is a view, so that its numbers are copied once only.
        runs = np.split(np.arange(len(names)), np.flatnonzero(np.diff(positions) != 1) + 1)
        for run in runs if names else ():
            first, last = positions[run[[0, -1]]]
            source = self.table.iloc[:, first if first == last else slice(first, last + 1)]
            # Only nullable and Arrow columns need na_value, which costs a copy.
            native = all(isinstance(dtype, np.dtype) for dtype in self._dtypes[first : last + 1])
            values = source.to_numpy(float, **({} if native else {"na_value": np.nan}))
            columns = values.reshape(len(self), len(run)).T
            fill_rows(partial(on_rows, columns), block[run[0] : run[-1] + 1])
        return block

    def attach(self, name: str, values: Any) -> None:
        """Add a vector from outside: a Series by label, anything else by position."""
        values = _own_type(values)
        if isinstance(values, pd.Series) and not values.index.equals(self.labels):
            if not (values.index.is_unique and self.labels.isin(values.index).all()):
                raise DataError(
                    f"The Series {shown(name)} cannot be aligned with the data: its index lacks "
                    "or repeats some of the data's labels. Add it to the data as a column."
                )
            values = values.reindex(self.labels)
        if np.ndim(values) != 1 or len(values) != len(self):
            raise DataError(
                f"{shown(name)} has shape {np.shape(values)}, but the data has {len(self):,} rows. "
                "Add it to the data as a column."
            )
        self._outside[name] = pd.Series(values)

    def named(self, argument: str, given: Any) -> str:
        """The name of the column that an argument stands for; a vector joins the frame."""
        if isinstance(given, list | tuple) and len(given) < len(self):
            raise SemiparError(f'{argument} takes the name of one column, as in {argument}="name".')
        if np.isscalar(given):
            if str(given) not in self:
                raise DataError(f"{argument} names a column. {self.absent(str(given))}")
            return str(given)
        # data["w"] is the column w, which the dot must then skip.
        name = str(getattr(given, "name", None))
        self.attach(f"<{argument}>", given)
        same = name in self and self.column(f"<{argument}>").array.equals(self.column(name).array)
        return name if same else f"<{argument}>"

    def labels_of(self, rows: Array) -> pd.Index:
        """The labels of some rows, in rising order."""
        return self.labels if len(rows) == len(self) else self.labels[rows]

    def subset(self, names: Iterable[str], rows: Array) -> pd.DataFrame:
        """A copy of some columns and rows."""
        whole = len(rows) == len(self)
        columns = {name: self.column(name).array[slice(None) if whole else rows] for name in names}
        return pd.DataFrame(columns, index=self.labels_of(rows), copy=whole)

    def count(self, rows: Array) -> int:
        """How many of the data's rows some of these stand for."""
        return len(rows)

    def describe_rows(self, rows: Array) -> str:
        """Name rows by their labels."""
        more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
        return f"row{'s' * (len(rows) > 1)} {listing(self.labels[rows[:3]].tolist())}{more}"

    def absent(self, name: str) -> str:
        """Say that a column is not there, and why that may be."""
        start = f"There is no column {shown(name)}."
        if name in self.labels.names:
            return f"{start} It is the frame's index: use data.reset_index()."
        for header, separator in product(self.names, ",;\t| "):
            fields = [field.strip('" ') for field in header.split(separator)]
            if name in fields and len(fields) > len(self.names):
                return (
                    f"{start} The column {shown(header)} seems to hold whole lines of a file: "
                    f"read it again with sep={separator!r}."
                )
        top = self.table.iloc[:10, :200].reset_index(allow_duplicates=True).to_numpy().ravel()
        if self._foreign is not None:
            top = [cell for row in self._foreign[:10, :200].rows() for cell in row]
        if any(isinstance(cell, str) and name in re.split(r"[,;\t]", cell) for cell in top):
            return (
                f"{start} That name stands in the first rows, so a title or an empty line was "
                "taken for the header: read the file again with skiprows= or header=."
            )
        if f" {name}" in self:
            return f"{start} It has a blank in front: read the file with skipinitialspace=True."
        if any(re.fullmatch(r"-?\d+\.\d+", header) for header in self.names[:200]):
            start += " If the file has no header line, read it with names=[...]."
        return f"{start} {suggestion(name, self.names)}"

    def check_alignment(self) -> None:
        """Refuse the frame that pandas makes of rows with one more separator than their header."""
        labels = self.labels
        if labels.name is not None or labels.nlevels > 1 or not self.names:
            return
        measured = labels.dtype.kind == "f" or not labels.is_unique
        if measured and self.table.iloc[:, -1].isna().all():
            raise DataError(
                f"The last column, {shown(self.names[-1])}, is empty and the index looks like "
                "data, so each name may stand over its neighbour's values. If the file's rows end "
                "in a separator, read it with index_col=False; else drop the empty column."
            )

    def check_for_dot(self, name: str) -> None:
        """Refuse a column that ``.`` would turn into a meaningless regressor."""
        numbering = _UNNAMED.fullmatch(name) or name in ("", "index", "rownames", "level_0")
        if numbering or re.search(r"(?:^|[\W_])(?i:id)$|[a-z]I[Dd]$", name):
            raise DataError(
                f"The column {shown(name)} looks like a row number, an identifier or an empty "
                f"column, and . would make it a regressor. Write . - {quoted(name)} to leave it "
                "out, or rename it if it is a real variable."
            )

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise DataError(self.absent(name))
        if name in self._repeated:
            raise DataError(f"Several columns are named {shown(name)}. Rename or drop all but one.")
        return self._positions[name]


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Tables one after the other. Categories that they do not list alike are sorted."""
    whole = pd.concat(tables)
    labelled = (name for name, dtype in tables[0].dtypes.items() if dtype == "category")
    return whole.astype({name: "category" for name in labelled if whole[name].dtype != "category"})


def quoted(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if name.isidentifier() else f"`{name}`"
