"""A column of times, as periods that are whole steps apart."""

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.errors import DataError, shown
from semipar.formula.values import Cells

#: The times' common divisor is their step, unless the usual gap is over so many times that.
_FINEST = 4
#: A gap within this share of a whole number of steps is that number, as with 2001.083 for a month.
_ROUNDING = 0.1
#: Whole numbers such as 20013, 200107 or 20010731: the year's place, and the last of what follows.
_CALENDAR_CODES = {10: 4, 100: 12, 10_000: 1231}


def read_periods(cells: Cells) -> tuple[Array, Array]:
    """Each row's period, numbered in time, and each period's time in steps from the first."""
    codes, labels = cells.numbered()
    if isinstance(labels, pd.PeriodIndex):
        times = labels.asi8
    elif labels.inferred_type in ("datetime64", "datetime", "date"):
        times = _of_dates(pd.DatetimeIndex(labels))
    else:
        times = _of_numbers(cells, codes)
    times, order = np.unique(times, return_inverse=True)
    return order[codes], np.append(0.0, np.cumsum(_in_steps(np.diff(times))))


def _of_numbers(cells: Cells, codes: Array) -> Array:
    try:
        values = cells.numbers()
    except DataError as error:
        raise DataError(
            f"time needs numbers, dates or periods. If {shown(cells.name)} holds dates as text, "
            f"convert it with pandas.to_datetime. {error}"
        ) from None
    times = np.empty(codes.max() + 1)
    times[codes] = values
    for place, last in _CALENDAR_CODES.items():
        years, rest = np.divmod(times, place)
        dated = (years >= 1500) & (years <= 2200) & (rest >= 1) & (rest <= last) & (rest % 1 == 0)
        if dated.all() and place < 10_000:
            return years * last + rest
        if dated.all():
            dates = pd.to_datetime(times.astype(int).astype(str), format="%Y%m%d", errors="coerce")
            return times if dates.hasnans else _of_dates(dates)
    return times


def _of_dates(dates: pd.DatetimeIndex) -> Array:
    """Months if no two dates share one, working days if none is on a weekend, else their time."""
    months = np.asarray(dates.year * 12 + dates.month)
    if len(np.unique(months)) == len(months):
        return months
    days = dates.tz_localize(None).to_numpy().astype("datetime64[D]")
    if len(np.unique(days)) < len(days):
        return np.asarray((dates - dates.min()).total_seconds())
    return np.busday_count(days.min(), days) if np.is_busday(days).all() else days.astype(int)


def _in_steps(gaps: Array) -> Array:
    if not len(gaps):
        return gaps
    usual = np.quantile(gaps, 0.5, method="lower")
    divisor = np.gcd.reduce(gaps.astype(np.int64)) if (gaps % 1 == 0).all() else 0
    steps = gaps / (divisor if usual <= _FINEST * divisor else usual)
    whole = steps.round().clip(1)
    return whole if (np.abs(steps - whole) <= _ROUNDING * whole).all() else steps
