"""Any two features work together, through every interface, or are refused in our own words."""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import semipar

#: Each adds a term, or options.
FEATURES = {
    "surface": "s(g, h)",
    "shape": 's(h, shape="increasing")',
    "period": "s(month, period=12)",
    "by level": "s(g, by=group)",
    "by number": "s(g, by=w)",
    "fe": "fe(firm)",
    "iv": "iv(e ~ z)",
    "iv curve": "iv(s(e) ~ z)",
    "offset": "offset(w)",
    "select": "select(d ~ x + z)",
    "treat": "treat(d ~ x + z)",
    "switch": "switch(d ~ x + z)",
    "logit": {"family": "logit"},
    "poisson": {"family": "poisson"},
    "weights": {"weights": "w"},
    "clusters": {"cluster": "firm"},
    "two-way": {"cluster": ["firm", "month"]},
    "HAC": {"cov_type": "HAC", "time": "year"},
    "penalty": {"penalty": "plugin"},
    "kernel": {"smoother": "kernel"},
    "difference": {"smoother": "difference"},
}


@pytest.fixture(scope="module")
def data():
    generator, rows = np.random.default_rng(0), np.arange(300)
    x, z, g, h, first, noise = generator.standard_normal((6, 300))
    columns = {"x": x, "z": z, "g": g, "h": h, "e": z + first / 2, "d": 1 * (z > first)}
    columns |= {"firm": rows % 15, "month": rows // 25, "year": rows // 5}
    columns |= {"group": np.where(rows % 2, "a", "b"), "w": generator.uniform(0.5, 1, 300)}
    return pd.DataFrame({"y": 1 * (x + np.sin(g) + noise > 0), **columns})


@pytest.mark.parametrize("pair", list(combinations(FEATURES, 2)), ids=", ".join)
def test_pair(data, pair):
    own = [FEATURES[name] for name in pair]
    terms = [each for each in own if isinstance(each, str)]
    terms += ["s(g)"] * all("(g," not in term for term in terms)
    options = {k: v for each in own if isinstance(each, dict) for k, v in each.items()}
    try:
        fit = semipar.plm(f"y ~ x | {' + '.join(terms)}", data, **options)
    except semipar.SemiparError:
        return
    assert np.isfinite(fit.bse).all()
    assert "nan" not in str(fit)
    if "kernel" not in pair:
        assert np.allclose(fit.predict(data.loc[fit.resid.index]), fit.fittedvalues, atol=1e-6)
    with suppress(semipar.SemiparError):
        assert len(fit.marginal_effects())
    with suppress(semipar.SemiparError):
        assert len(fit.get_prediction(data[:3]).conf_int()) == 3
    with suppress(semipar.SemiparError):
        assert np.isfinite(fit.bootstrap(2, progress=False).bse).all()
