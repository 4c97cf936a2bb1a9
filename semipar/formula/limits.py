"""Limits on a model's size, checked before the memory is taken."""

from semipar.errors import FormulaError
from semipar.memory import check_memory
from semipar.terms.linear import FIXED_EFFECT_LEVELS

MAX_FORMULA_LENGTH = 300_000
MAX_EXPRESSION_LENGTH = 2_000
MAX_NESTING = 30
MAX_COLUMNS = 200_000
MAX_CELLS = 500_000_000
MAX_LEVELS = 10_000
MAX_DF = 500
#: A category is absorbed from so many levels on, or from so many cells of dummies.
_LARGE_LEVELS, _LARGE_CELLS = 500, 100_000_000


def is_large_category(levels: int, rows: int) -> bool:
    """Whether dummies would take seconds and gigabytes, and the column is no identifier."""
    costly = levels >= FIXED_EFFECT_LEVELS and levels * rows > _LARGE_CELLS
    return levels < rows and (levels >= _LARGE_LEVELS or costly)


def check_size(rows: int, columns: int, cause: str) -> None:
    """Refuse a design matrix beyond the limits."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise FormulaError(
            f"{cause} would make {columns:,} columns on {rows:,} rows. The limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells: use fewer terms or levels."
        )
    check_memory(rows, columns)
