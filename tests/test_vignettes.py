"""The vignettes and the README run, and print what they show."""

import re
import runpy
from decimal import Decimal
from pathlib import Path

import pytest

REFRESH = runpy.run_path(str(Path(__file__).parents[1] / "vignettes" / "refresh.py"))
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")


@pytest.mark.parametrize("page", REFRESH["PAGES"], ids=lambda page: page.name)
def test_output_is_current(page):
    fresh, shown = REFRESH["rerun"](page), page.read_text(encoding="utf-8")
    assert NUMBER.sub("#", fresh).split() == NUMBER.sub("#", shown).split()
    for ours, theirs in zip(NUMBER.findall(fresh), NUMBER.findall(shown), strict=True):
        # Another machine's rounding may move the last printed digit by one.
        last_digit = Decimal(1).scaleb(Decimal(theirs).as_tuple().exponent)
        assert abs(Decimal(ours) - Decimal(theirs)) <= last_digit
