"""One table model, and how numbers are written in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite


class Math(str):
    """A label in which what stands between dollar signs is mathematics, in LaTeX and in plots.

    Examples
    --------
    >>> semipar.compare(models, labels={"I(exper^2)": semipar.Math("Experience$^2$")})
    """

    def __str__(self) -> str:
        return self


@dataclass(frozen=True)
class Table:
    """Rows of text. With a header, the columns after the first hold numbers; without, facts."""

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    title: str = ""
    #: Rows that a rule stands above.
    rules: Sequence[int] = ()
    notes: Sequence[str] = ()


def number(value: float, digits: int = 4) -> str:
    """So many significant digits, without an exponent wherever that is no longer."""
    if not isfinite(value):
        return "n/a"
    if value == 0 or 10 ** (digits - 1) <= abs(value) < 1e8:
        return f"{value + 0.0:.0f}"
    return f"{value:#.{digits}g}".rstrip(".").replace(".e", "e")


def with_error(value: float, se: float, digits: int = 4) -> str:
    """An estimate, and its standard error in brackets."""
    return f"{number(value, digits)} ({number(se, digits)})"


def pvalue(value: float) -> str:
    """Three decimals."""
    if not isfinite(value):
        return "n/a"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def statistic(value: float) -> str:
    """Two decimals."""
    return f"{value:.2f}" if abs(value) < 1e4 else number(value, 3)
