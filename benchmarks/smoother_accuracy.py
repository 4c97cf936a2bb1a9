"""Bias, coverage and time of every smoother, and its error in the curve."""

import time
from functools import partial

import numpy as np
import pandas as pd
from common import arguments, failure_notes, publish, run
from sklearn.ensemble import ExtraTreesRegressor

import semipar
from semipar.simulate import Draw
from semipar.smoothers import BY_NAME, Kernel, KernelRidge, Series

ROWS = 500
POINTS = (0.2, 0.5, 0.8)
SMOOTHERS = {name: ("", smoother) for name, smoother in BY_NAME.items()} | {
    'Series("fourier")': ("", Series("fourier")),
    'Series("legendre")': ("", Series("legendre")),
    "Kernel(degree=0)": ("", Kernel(degree=0)),
    'KernelRidge("sobolev")': ("", KernelRidge("sobolev")),
    "extra trees": ("", ExtraTreesRegressor(20, min_samples_leaf=10)),
    "spline, increasing": (', shape="increasing"', "spline"),
    "spline, convex": (', shape="convex"', "spline"),
}


def curve(g):
    return np.exp(2 * g) / 2


def design(generator):
    """Every projection is increasing and convex, so that all the smoothers' classes hold."""
    g, noise = generator.uniform(0, 1, ROWS), generator.standard_normal((3, ROWS))
    x1, x2 = 2 * g**2 + noise[0], g + 0.5 * noise[0] + noise[1]
    data = pd.DataFrame({"g": g, "x1": x1, "x2": x2, "y": x1 + 0.5 * x2 + curve(g) + noise[2]})
    return Draw(data, {"x1": 1.0} | {("g", at): curve(at) - curve(g).mean() for at in POINTS})


def measure(shape, smoother, data):
    start = time.perf_counter()
    result = semipar.plm(f"y ~ x1 + x2 | s(g{shape})", data, smoother=smoother)
    str(result)
    found = {"seconds": time.perf_counter() - start}
    found["x1"] = result.tidy().loc["x1", ["estimate", "lower", "upper"]].to_numpy()
    truth = curve(data["g"].to_numpy())
    miss = result.smooth().predict(data["g"]).to_numpy() - (truth - truth.mean())
    found["error"] = np.sqrt(np.mean(miss**2))
    if not np.isnan(result.smooth().edf):
        table = result.smooth().conf_int(POINTS)[["estimate", "lower", "upper"]].to_numpy()
        found |= {("g", at): row for at, row in zip(POINTS, table, strict=True)}
    return found


if __name__ == "__main__":
    options = arguments(__doc__, SMOOTHERS, runs=1000)
    rows, notes = [], []
    for name in options.parts:
        fits = {name: partial(measure, *SMOOTHERS[name])}
        study = run(design, fits, options)
        report = study.report().loc[name]
        slope, points = report.loc["x1"], report["coverage"].filter(like="s(g)")
        times = study.frame.query("target == 'seconds'")["estimate"]
        rows.append(
            [
                name,
                f"{slope['bias']:.4f}",
                f"{slope['coverage']:.3f}",
                f"{report.loc['error', 'mean']:.3f}",
                f"{points.min():.3f} to {points.max():.3f}" if len(points) else "no intervals",
                f"{1000 * times.median():.0f}",
            ]
        )
        notes += failure_notes(name, study)
    header = ["smoother", "bias of β", "coverage of β", "RMSE of g", "coverage of g", "ms"]
    notes.append(
        f"{options.runs:,} runs; the bias has a Monte Carlo error of {slope['bias_se']:.4f}."
    )
    publish("smoothers", header, rows, options, notes)
