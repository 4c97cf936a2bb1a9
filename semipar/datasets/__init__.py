"""Data sets from Wooldridge's *Introductory Econometrics*."""

from importlib.resources import files

import pandas as pd

from semipar.errors import check_choice

__all__ = ["describe", "load"]

_CREDITS = {
    "wage1": "526 workers in the 1976 Current Population Survey, collected by Henry Farber.",
    "mroz": "753 married women in 1975, from Thomas Mroz (1987) and the Panel Study of Income "
    "Dynamics. The wage is missing for the 325 who did not work (inlf is 0).",
    "hprice3": "321 house sales in 1978 and 1981 near the site of an incinerator, from "
    "K. A. Kiel and K. T. McClain (1995).",
    "wagepan": "4360 rows on 545 young men (nr) in each year from 1980 to 1987, from Francis Vella "
    "and Marno Verbeek (1998) and the National Longitudinal Survey of Youth.",
    "card": "3010 young men in 1976, with their schooling and whether they grew up near a college, "
    "from David Card (1995) and the National Longitudinal Survey of Young Men. The region's "
    "dummies are joined in one column.",
    "crime1": "2725 young men in California with an earlier arrest, and their arrests in 1986 "
    "(narr86), from Jeffrey Grogger (1991).",
    "catholic": "7430 pupils' twelfth-grade scores, and whether their high school was Catholic, "
    "from Joseph Altonji, Todd Elder and Christopher Taber (2005).",
}


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set.

    Parameters
    ----------
    name : {"wage1", "mroz", "hprice3", "wagepan", "card", "crime1", "catholic"}

    Returns
    -------
    pandas.DataFrame
        A new frame on every call.
    """
    check_choice("name", name, _CREDITS)
    with files(__name__).joinpath(f"{name}.csv").open("rb") as source:
        return pd.read_csv(source)


def describe(name: str) -> str:
    """Say what a data set is, who made it and under which licence it comes.

    Parameters
    ----------
    name : {"wage1", "mroz", "hprice3", "wagepan", "card", "crime1", "catholic"}
    """
    check_choice("name", name, _CREDITS)
    return (
        f"{_CREDITS[name]} Published with Jeffrey Wooldridge's Introductory Econometrics; this "
        "copy is from the wooldridge package (MIT licence, (c) 2021 Tetsu Haruyama)."
    )
