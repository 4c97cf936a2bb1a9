"""2SLS beside fixest, pyfixest and linearmodels, to a summary with diagnostics."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd
import peers
from common import arguments, publish
from speed import printed, spread, timed

import semipar

#: Rows, controls and instruments.
DESIGNS = [(10**4, 5, 1), (10**4, 20, 3), (10**6, 5, 1), (10**6, 20, 3)]


def frame(rows, controls, instruments):
    generator = np.random.default_rng(0)
    w, z, (first, other) = (
        generator.standard_normal((n, rows)) for n in (controls, instruments, 2)
    )
    x = z.sum(axis=0) + w[0] + first
    columns = {f"w{j}": own for j, own in enumerate(w)} | {f"z{j}": own for j, own in enumerate(z)}
    return pd.DataFrame({"y": x + w[0] + first + other, "x": x, **columns})


def pyfixest_summary(formula, data):
    import pyfixest

    with contextlib.redirect_stdout(io.StringIO()):
        fit = pyfixest.feols(formula, data, vcov="hetero")
        fit.IV_Diag()
        fit.summary()


def linearmodels_summary(data):
    from linearmodels.iv import IV2SLS

    exogenous = data.filter(regex="^w").assign(constant=1.0)
    fit = IV2SLS(data["y"], exogenous, data["x"], data.filter(regex="^z")).fit(debiased=True)
    return str(fit.summary), fit.first_stage.diagnostics, fit.sargan, fit.wooldridge_regression


def timings(design):
    data, repeats = frame(*design), 15 if design[0] < 10**6 else 3
    controls, instruments = (" + ".join(data.filter(regex=f"^{letter}")) for letter in "wz")
    formula = f"y ~ {controls} | iv(x ~ {instruments})"
    ours, result = timed(partial(printed, semipar.plm, formula, data, cov_type="HC1"), repeats)
    formula = f"y ~ {controls} | x ~ {instruments}"
    fixest, found = peers.call(
        "R", "feols", repeats, 0, formula, "hetero", *data.columns, x=data.iloc[:, 1:], y=data["y"]
    )
    assert np.allclose(found, [result.params["x"], result.bse["x"]]), found
    others = partial(pyfixest_summary, formula, data), partial(linearmodels_summary, data)
    theirs = [fixest, *(timed(work, repeats // 3, warm=repeats > 3)[0] for work in others)]
    ratio = min(map(np.median, theirs)) / np.median(ours)
    return ["{:,} × {}; {}".format(*design), *map(spread, (ours, *theirs)), f"{ratio:.1f}"]


if __name__ == "__main__":
    options = arguments(__doc__, ())
    names = "semipar", "fixest", "pyfixest", "linearmodels"
    header = ["rows × controls; instruments", *(f"{name}, s" for name in names), "ratio"]
    publish("speed instruments", header, [*map(timings, DESIGNS)], options)
