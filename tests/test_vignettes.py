"""The vignettes and the README run, and print what they show."""

import re
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

REFRESH = runpy.run_path(str(Path(__file__).parents[1] / "vignettes" / "refresh.py"))
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")


@pytest.mark.parametrize("page", REFRESH["PAGES"], ids=lambda page: page.name)
def test_output_is_current(page):
    fresh, shown = REFRESH["rerun"](page), page.read_text(encoding="utf-8")
    assert NUMBER.sub("#", fresh).split() == NUMBER.sub("#", shown).split()
    # Another machine's rounding may move a last printed digit.
    numbers = [[float(found) for found in NUMBER.findall(text)] for text in (fresh, shown)]
    assert_allclose(*numbers, rtol=1e-2, atol=1e-2)
