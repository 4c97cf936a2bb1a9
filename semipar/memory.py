"""What a fit will need of memory, estimated before it takes it."""

import os

from semipar.errors import FormulaError, SemiparError, shown

#: The gigabytes that a process may reach, unless this variable gives another number.
_GIGABYTES, _VARIABLE = 8.0, "SEMIPAR_MEMORY_GB"
#: Python and the libraries take so many of them.
_RESERVED = 1.2
#: The numbers held for each row, for each pair of coefficients, and for each level and column.
_PER_ROW, _PER_PAIR, _PER_LEVEL = 30, 16, 3
#: Least squares holds the caller's columns and one copy. Other estimators hold up to so many.
LEAN_COPIES, MANY_COPIES = 2, 9


class TooLargeError(FormulaError):
    """A fit would need too much memory. Steps that are optional do without it."""


def check_memory(
    rows: int, columns: int, copies: int = LEAN_COPIES, coefficients: int = 0, levels: int = 0
) -> None:
    """Refuse a fit that would need too much; ``coefficients`` are those estimated together."""
    numbers = rows * (copies * columns + _PER_ROW)
    numbers += coefficients * (_PER_PAIR * coefficients + _PER_LEVEL * levels)
    needed, limit = _RESERVED + 8 * numbers / 2**30, _limit()
    if needed > limit:
        raise TooLargeError(
            f"This model, with {max(columns, coefficients):,} columns on {rows:,} rows, would need "
            f"about {needed:.1f} GB of memory, and the limit is {limit:g} GB. Use fewer terms, or "
            f"fe() for many levels. On a larger machine, set the environment variable {_VARIABLE}."
        )


def _limit() -> float:
    try:
        return float(given := os.environ.get(_VARIABLE, _GIGABYTES))
    except ValueError:
        raise SemiparError(
            f"{_VARIABLE} must be a number such as 16, not {shown(given)}."
        ) from None
