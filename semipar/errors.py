"""The package's errors, and the phrases that they share."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


class SemiparError(ValueError):
    """Base of every error that semipar raises for a mistake in a call or in the data."""


class FormulaError(SemiparError):
    """The formula cannot be read, or names something that does not exist."""


class DataError(SemiparError):
    """A column or a cell cannot be used as it is."""


class IdentificationError(SemiparError):
    """The data cannot tell the quantity asked for apart from something else."""


class ConvergenceError(SemiparError):
    """An optimiser did not reach a solution."""


def needs_memory(what: str, remedy: str = "") -> SemiparError:
    """The error for something that a Dask frame cannot have."""
    return SemiparError(
        f"{what} needs all the rows in memory, and data is a Dask frame. "
        + (f"{remedy} Or fit" if remedy else "Fit")
        + " on the columns in use, or on a sample of the rows, after .compute()."
    )


def shown(value: object) -> str:
    """Quote a name or a cell so that blanks are visible and long text is cut."""
    text = repr(str(value)) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else f"{text[:45]}...{text[-10:]}"


def listing(items: Iterable[object], most: int = 6, write: Callable[[Any], str] = shown) -> str:
    """The first few items, quoted unless ``write`` says otherwise, and a count of the rest."""
    items = list(items)
    head = ", ".join(map(write, items[:most]))
    return head if len(items) <= most else f"{head} and {len(items) - most:,} more"


def suggestion(name: object, options: Iterable[str]) -> str:
    """A sentence with the option nearest to a mistyped name, or else with the options."""
    folded = {option.casefold().strip(): option for option in options}
    near = get_close_matches(str(name).casefold().strip(), folded, n=1)
    if near:
        return f"Did you mean {shown(folded[near[0]])}?"
    return f"Choose from {listing(folded.values(), 12)}." if folded else "There are none."


def check_choice(argument: str, value: object, options: Collection[str]) -> None:
    """Refuse a value that is not one of an argument's named options."""
    if not isinstance(value, str) or value not in options:
        raise SemiparError(f"{argument}={shown(value)} is not known. {suggestion(value, options)}")


def check_count(argument: str, value: Any, least: int, most: int) -> None:
    """Refuse a value that is not a whole number within limits."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise SemiparError(
            f"{argument} must be a whole number from {least} to {most:,}, not {shown(value)}."
        )


def check_positive(argument: str, value: Any, below: float = float("inf")) -> None:
    """Refuse a value that is not a number above zero and under a limit."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < below:
        limit = f" and below {below:g}" if below < float("inf") else ""
        raise SemiparError(f"{argument} must be a number above 0{limit}, not {shown(value)}.")
