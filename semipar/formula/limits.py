"""Limits on a model's size, checked before the memory is taken."""

from semipar.errors import FormulaError

MAX_FORMULA_LENGTH = 300_000
MAX_EXPRESSION_LENGTH = 2_000
MAX_NESTING = 30
MAX_COLUMNS = 200_000
MAX_CELLS = 500_000_000
MAX_LEVELS = 10_000
MAX_DF = 500


def check_size(rows: int, columns: int, cause: str) -> None:
    """Refuse a design matrix beyond the limits."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise FormulaError(
            f"{cause} would make {columns:,} columns on {rows:,} rows. The limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells: use fewer terms or levels."
        )
