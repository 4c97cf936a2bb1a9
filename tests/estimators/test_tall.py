"""On ample rows some passes are left out, which must change no number."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import census

import semipar
from semipar.inference import presmooth


@pytest.mark.parametrize("effects", ["", " + fe(year)"])
def test_least_squares_beside_the_estimates_comes_from_the_splines(effects):
    data = census(30_000).query("weight > 0").eval("age = age + 1e6")
    fit = semipar.plm(f"y ~ x + female | s(wealth) + s(age){effects}", data, weights="weight")
    formula = "y ~ x + female + wealth + age" + effects.replace("fe", "C")
    expected = smf.wls(formula, data, weights=data.weight).fit().params[["x", "female"]]
    assert_allclose(fit._fit.plain, expected, rtol=1e-7)


@pytest.mark.parametrize("turns", [1, 40])
def test_rich_bases_at_once_give_the_fit_that_lean_ones_lead_to(turns, monkeypatch):
    data = census(30_000)
    data["y"] += np.sin(turns * data.z2)
    found = semipar.plm("y ~ x | s(z2)", data)
    monkeypatch.setattr(presmooth, "_TALL", np.inf)
    assert str(found) == str(semipar.plm("y ~ x | s(z2)", data))
    assert (found.smooth().edf > 60) == (turns == 40)
