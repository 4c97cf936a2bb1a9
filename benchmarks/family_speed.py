"""Logit beside bam and mgcv-rust, and Poisson beside fixest and pyfixest, from frame to summary."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd
import peers
from common import arguments, publish
from scipy import special
from speed import printed, row, rust_summary, timed

import semipar


def logit(rows, linear, curves):
    generator = np.random.default_rng(0)
    x, g = generator.standard_normal((linear, rows)), generator.uniform(-2, 2, (curves, rows))
    index = 0.4 * x[:5].sum(axis=0) + np.sin(2 * g[:4]).sum(axis=0)
    data = pd.DataFrame(np.vstack([x, g]).T).add_prefix("x")
    data.insert(0, "y", 1.0 * (generator.uniform(size=rows) < special.expit(index)))
    terms = [f"x{j}" if j < linear else f"s(x{j})" for j in range(linear + curves)]
    work = f"logit, {rows:,} rows, {linear} columns, {curves} curve{'s' * (curves > 1)}"
    ours, fit = timed(
        partial(printed, semipar.plm, f"y ~ {'+'.join(terms)}", data, family="logit"), 3
    )
    bam, fitted = peers.call("R", "bam-logit", 2, curves, x=data.iloc[:, 1:], y=data["y"])
    apart = f"probabilities differ by {np.std(fit.fittedvalues[:1000] - fitted):.3f}"
    yield row(work, ours, "bam", bam, apart)
    rust = timed(partial(rust_summary, data, linear, "binomial"), 1, False)[0]
    yield row(work, ours, "mgcv-rust", rust)


def pyfixest_summary(formula, data):
    import pyfixest

    with contextlib.redirect_stdout(io.StringIO()):
        pyfixest.fepois(formula, data, vcov={"CRV1": "unit"}).summary()


def poisson(rows, columns):
    generator = np.random.default_rng(0)
    unit, firm = np.arange(rows) // 10, generator.integers(1000, size=rows)
    effects = sum(generator.normal(0, 0.5, codes.max() + 1)[codes] for codes in (unit, firm))
    x = {f"x{j}": generator.standard_normal(rows) + 0.5 * effects for j in range(columns)}
    y = generator.poisson(np.exp(0.3 * x["x0"] + effects))
    data, linear = pd.DataFrame({"y": y, **x, "unit": unit, "firm": firm}), f"y ~ {'+'.join(x)} | "
    options = {"family": "poisson", "cluster": "unit", "cov_type": "HC1"}
    ours, fit = timed(
        partial(printed, semipar.plm, linear + "fe(unit) + fe(firm)", data, **options), 2
    )
    formula, work = linear + "unit + firm", f"Poisson, {rows:,} × {columns}, two factors"
    fixest, found = peers.call(
        "R", "fepois", 2, 0, formula, "~unit", *data, x=data.iloc[:, 1:], y=y
    )
    assert np.allclose(found, [fit.params["x0"], fit.bse["x0"]], rtol=1e-3), found
    yield row(work, ours, "fixest", fixest, "the same numbers")
    yield row(work, ours, "pyfixest", timed(partial(pyfixest_summary, formula, data), 1, False)[0])


if __name__ == "__main__":
    options = arguments(__doc__, ())
    parts = logit(200_000, 20, 1), logit(2000, 0, 20), poisson(10**6, 5), poisson(10**6, 20)
    header = ["work", "semipar, s", "peer", "peer, s", "ratio", "agreement"]
    publish("speed families", header, [cells for part in parts for cells in part], options)
