"""The default curve beside mgcv's REML fit and an unpenalised spline, on the same draws."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from common import arguments, publish
from joblib import Parallel, delayed

import semipar
from semipar.smoothers import Series

INDEXES = {
    "uniform": lambda draw, rows: draw.uniform(size=rows),
    "beta": lambda draw, rows: draw.beta(1.2, 2.2, rows),
    "normal": lambda draw, rows: draw.normal(size=rows),
    "lognormal": lambda draw, rows: draw.lognormal(0, 0.9, rows),
    "count": lambda draw, rows: 1.0 * draw.negative_binomial(2, 0.2, rows),
}
CURVES = {
    "2x": ("uniform", lambda x: 2 * x),
    "rise and fall": ("beta", lambda x: 2.5 * (1 - np.exp(-6 * x)) - 1.2 * x**2),
    "sin 3πx": ("uniform", lambda x: np.sin(3 * np.pi * x)),
    "0.3 sin 2πx": ("uniform", lambda x: 0.3 * np.sin(2 * np.pi * x)),
    "exp 0.8x": ("normal", lambda x: np.exp(0.8 * x)),
    "kink": ("normal", lambda x: 1.5 * np.abs(x)),
    "narrow peak": ("uniform", lambda x: x + 2.5 * np.exp(-(((x - 0.45) / 0.05) ** 2))),
    "ramp": ("uniform", lambda x: 2 / (1 + np.exp(-50 * (x - 0.6)))),
    "log x": ("lognormal", np.log),
    "parabola": ("normal", lambda x: 0.4 * x**2),
    "plateau": ("beta", lambda x: 6 * np.minimum(x, 0.3)),
    "root of a count": ("count", np.sqrt),
}
QUANTILES = np.linspace(0.02, 0.98, 21)
MGCV = """
suppressMessages(library(mgcv)); folder <- commandArgs(TRUE)[1]
data <- read.csv(file.path(folder, "data.csv")); at <- read.csv(file.path(folder, "at.csv"))
model <- as.formula(commandArgs(TRUE)[2])
found <- lapply(split(data, data$run), function(one) {
  new <- cbind(one[1, names(one) != "g"], at)
  fit <- predict(gam(model, data = one, method = "REML"),
                 new, "terms", terms = "s(g)", se.fit = TRUE)
  c(fit$fit, fit$se.fit)
})
write.csv(do.call(rbind, found), file.path(folder, "found.csv"), row.names = FALSE)
"""


@dataclass(frozen=True)
class Design:
    curve: str
    rows: int
    #: "normal", "skewed" (and heteroskedastic), "clustered" or "five curves".
    noise: str = "normal"

    @property
    def formula(self):
        others = " + s(a) + s(b) + s(c) + s(d)" * (self.noise == "five curves")
        return f"y ~ x1 + x2 + s(g){others}"

    @property
    def points(self):
        return np.quantile(
            INDEXES[CURVES[self.curve][0]](np.random.default_rng(0), 10**5), QUANTILES
        )

    def draw(self, seed):
        generator, (index, curve) = np.random.default_rng(seed), CURVES[self.curve]
        g, (x1, x2, noise, *others) = (
            INDEXES[index](generator, self.rows),
            generator.normal(size=(7, self.rows)),
        )
        rank, firm = pd.Series(g).rank(pct=True).to_numpy(), np.arange(self.rows) % 50
        if self.noise == "skewed":
            noise = (generator.chisquare(4, self.rows) - 4) / np.sqrt(8) * (0.5 + rank)
        if self.noise == "clustered":  # Clusters have like values of the index.
            firm = (
                np.argsort(np.argsort(rank + generator.normal(0, 0.15, self.rows)))
                * 50
                // self.rows
            )
            noise = np.sqrt(0.7) * noise + np.sqrt(0.3) * generator.normal(size=50)[firm]
        data = pd.DataFrame(
            {"g": g, "x1": x1 + rank, "x2": x2, "firm": firm, "y": curve(g) + x1 + rank + noise}
        )
        if self.noise == "five curves":
            data = data.assign(
                **{name: 2.5 * rank + 0.7 * own for name, own in zip("abcd", others, strict=True)}
            )
            data["y"] += np.sin(2 * data["a"]) + 0.3 * data["b"] ** 2 + 0.5 * data["c"]
        return data, curve(self.points) - curve(g).mean()

    def ours(self, seed):
        (data, truth), found = self.draw(seed), []
        for smoother in ("spline", Series("bspline")):
            options = {
                "smoother": smoother,
                "cluster": "firm" if self.noise == "clustered" else None,
            }
            curve = semipar.plm(self.formula, data, penalty=None, **options).smooth("g")
            table = curve.conf_int(self.points)
            band = curve.conf_int(self.points, simultaneous=True) if smoother == "spline" else table
            found.append(
                [table["estimate"], table["lower"], table["upper"], band["lower"], band["upper"]]
            )
        return np.array(found) - truth

    def mgcv(self, seeds):
        draws = [self.draw(seed) for seed in seeds]
        with tempfile.TemporaryDirectory() as folder:
            pd.concat(data.assign(run=at) for at, (data, _) in enumerate(draws)).to_csv(
                Path(folder, "data.csv"), index=False
            )
            pd.DataFrame({"g": self.points}).to_csv(Path(folder, "at.csv"), index=False)
            Path(folder, "fit.R").write_text(MGCV)
            subprocess.run(
                [peers.RSCRIPT, Path(folder, "fit.R"), folder, self.formula],
                check=True,
                capture_output=True,
            )
            estimate, se = np.hsplit(pd.read_csv(Path(folder, "found.csv")).to_numpy(), 2)
        return estimate - [truth for _, truth in draws], se


def measure(design, runs, seed):
    """Errors over mgcv's, coverage, and length over the unpenalised spline's."""
    seeds = [[seed, design.rows, run] for run in range(runs)]
    ours, plain = np.array([design.ours(each) for each in seeds]).transpose(1, 2, 0, 3)
    errors, se = design.mgcv(seeds[: runs // 4])

    def error(gaps):
        return np.sqrt(np.mean(gaps[: len(errors)] ** 2))

    known = ~np.isnan(ours[1])  # A point can lie beyond a small sample's range.
    covers = ((ours[1] <= 0) & (ours[2] >= 0)).sum(axis=0) / known.sum(axis=0)
    return [
        error(ours[0]) / error(errors),
        error(plain[0]) / error(errors),
        covers.mean(),
        covers.min(),
        (np.abs(errors) < 1.96 * se).mean(axis=0).min(),
        (~((ours[3] > 0) | (ours[4] < 0))).all(axis=1).mean(),
        np.nanmean(ours[2] - ours[1]) / np.nanmean(plain[2] - plain[1]),
    ]


SOME = ("rise and fall", "sin 3πx", "kink", "log x")
PARTS = {
    "curves": [Design(curve, rows) for rows in (100, 250, 2000) for curve in CURVES],
    "other noise": [
        Design(curve, 250, noise)
        for noise in ("skewed", "clustered", "five curves")
        for curve in SOME
    ],
}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS, runs=300)
    for part in options.parts:
        jobs = (delayed(measure)(design, options.runs, options.seed) for design in PARTS[part])
        found = np.array(Parallel(options.jobs)(jobs))
        names = [
            f"{d.curve}, {f'n = {d.rows:,}' if d.noise == 'normal' else d.noise}"
            for d in PARTS[part]
        ]
        rows = [
            [name, *(f"{value:.2f}" for value in row)]
            for name, row in zip(names, found, strict=True)
        ]
        rows.append(
            [
                "geometric mean",
                *(f"{value:.2f}" for value in np.exp(np.log(found.clip(0.01)).mean(axis=0))),
            ]
        )
        header = [
            "",
            "error",
            "unpenalised",
            "covers",
            "worst point",
            "mgcv's worst",
            "band",
            "length",
        ]
        notes = [
            f"{options.runs} runs; errors and mgcv's coverage on the first {options.runs // 4}."
        ]
        publish(f"default {part}", header, rows, options, notes)
