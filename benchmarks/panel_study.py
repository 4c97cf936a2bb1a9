"""Coverage on panels and time series, beside fixest's defaults on the same draws."""

import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from common import arguments, publish
from joblib import Parallel, delayed

import semipar

AT = np.linspace(-1.6, 1.6, 9)
FIXEST = """
suppressMessages({library(fixest); library(splines)}); setFixest_notes(FALSE); setFixest_nthreads(1)
words <- commandArgs(TRUE); data <- readBin(words[1], "double", file.size(words[1]) / 8)
data <- data.frame(matrix(data, ncol = 6, byrow = TRUE))
names(data) <- c("run", "y", "x", "g", "unit", "year")
errors <- if (words[3] == "hetero") "hetero" else as.formula(words[3])
ends <- suppressWarnings(sapply(split(data, data$run), function(one)
  unlist(confint(feols(as.formula(words[2]), one, vcov = errors), "x"))))
cat(mean(!is.na(ends[1, ]) & ends[1, ] < 1 & ends[2, ] > 1))
"""


@dataclass(frozen=True)
class Design:
    """y = x + sin(2 g) + effects + noise, where x goes with the effects and the curve."""

    units: int
    periods: int
    effects: str = "unit year"
    options: dict = field(default_factory=dict)
    #: The autocorrelation of x, of g and of the noise, and of any shocks common to a year.
    memory: float = 0.0
    #: The size of shocks to x and the noise that a year shares, and a unit.
    shocks: tuple = (0.0, 0.0)
    #: "heteroskedastic" (and skewed), "treatment" (x is a staggered dummy), "unbalanced" or "wide".
    kind: str = ""

    def draw(self, seed):
        generator = np.random.default_rng(seed)
        unit, year = np.divmod(np.arange(self.units * self.periods), self.periods)

        def serial(count):
            values = generator.standard_normal((self.periods, count))
            for at in range(1, self.periods):
                values[at] = self.memory * values[at - 1] + np.sqrt(1 - self.memory**2) * values[at]
            return values.T.ravel()

        def dependent():
            # Units load on the shocks differently, so that effects do not remove them.
            by_year = serial(1)[year] * loadings[0][unit]
            by_unit = generator.standard_normal(self.units)[unit] * loadings[1][year]
            return serial(self.units) + self.shocks[0] * by_year + self.shocks[1] * by_unit

        loadings = [generator.normal(1, 1, count) for count in (self.units, self.periods)]
        effects = np.zeros(len(unit))
        for name in self.effects.split():
            codes = unit if name == "unit" else year
            effects += generator.standard_normal(codes.max() + 1)[codes]
        g, x, noise = serial(self.units) + 0.3 * effects, dependent(), dependent()
        if self.kind == "heteroskedastic":
            noise = (generator.exponential(size=len(x)) - 1) * (0.3 + np.abs(x))
        x += 0.5 * effects + 0.5 * np.sin(2 * g)
        if self.kind == "treatment":
            x = 1.0 * (year >= generator.integers(2, 2 * self.periods, self.units)[unit])
        data = {"x": x, "g": g, "unit": unit, "year": year}
        if self.kind == "wide":
            controls = [serial(self.units) + effects for _ in range(len(x))]
            shift = 0.5 * np.sum(controls[:5], axis=0)
            x, noise = x + shift, noise + shift
            data |= {"x": x, **{f"c{j}": column for j, column in enumerate(controls)}}
        data = pd.DataFrame({"y": x + np.sin(2 * g) + effects + noise, **data})
        if self.kind == "unbalanced":
            data = data[year < 2 + generator.lognormal(1.5, 0.9, self.units)[unit]]
        return data

    def measured(self, seed):
        data, wide = self.draw(seed), self.kind == "wide"
        effects = "".join(f" + fe({name})" for name in self.effects.split())
        formula = f"y ~ {'.' if wide else 'x'} | s(g){effects}"
        fit = semipar.plm(formula, data, focus="x", **self.options)
        own, curve = fit.tidy(terms="x").iloc[0], fit.smooth().conf_int(AT)
        truth = np.sin(2 * AT) - np.sin(2 * data.g[fit.resid.index]).mean()
        covered = ((curve.lower < truth) & (truth < curve.upper)).where(curve.se.notna())
        return own.estimate, own.upper - own.lower, own.lower < 1 < own.upper, *covered

    def fixest(self, seeds):
        cluster = np.atleast_1d(self.options.get("cluster", []))
        errors = "~" + "+".join(cluster) if len(cluster) else "hetero"
        if "time" in self.options:
            errors = "NW ~ year" if self.units == 1 else "DK ~ year"
        formula = (
            "y ~ x + bs(g, df = 8)" + " | " * bool(self.effects) + "+".join(self.effects.split())
        )
        with tempfile.TemporaryDirectory() as folder:
            draws = [np.insert(self.draw(seed).to_numpy(float), 0, seed, axis=1) for seed in seeds]
            np.vstack(draws).tofile(path := Path(folder) / "data")
            command = [peers.RSCRIPT, "-e", FIXEST, path, formula, errors]
            return float(subprocess.run(command, capture_output=True, check=True).stdout)


BY_UNIT, TWO_WAY = {"cluster": "unit"}, {"cluster": ["unit", "year"]}
HAC = {"cov_type": "HAC", "time": "year"}
PARTS = {
    "effects": {
        "300 × 2": Design(300, 2),
        "200 × 3, heteroskedastic": Design(200, 3, kind="heteroskedastic"),
        "the same, clustered": Design(200, 3, options=BY_UNIT, kind="heteroskedastic"),
        "100 × 6, heteroskedastic": Design(100, 6, kind="heteroskedastic"),
        "20 clusters × 15, serial": Design(20, 15, options=BY_UNIT, memory=0.8),
        "50 clusters × 10, serial": Design(50, 10, options=BY_UNIT, memory=0.8),
        "30 clusters of 2 to 40, serial": Design(30, 40, "unit", BY_UNIT, 0.8, kind="unbalanced"),
        "25 clusters × 10, staggered treatment": Design(
            25, 10, options=BY_UNIT, memory=0.8, kind="treatment"
        ),
        "100 × 3, 300 controls": Design(100, 3, kind="wide"),
        "40 clusters × 8, 320 controls, serial": Design(
            40, 8, options=BY_UNIT, memory=0.6, kind="wide"
        ),
    },
    "two-way": {
        "50 × 30": Design(50, 30, options=TWO_WAY, shocks=(0.7, 0.7)),
        "50 × 30, no effects": Design(50, 30, "", TWO_WAY, shocks=(0.7, 0.7)),
        "15 × 15": Design(15, 15, options=TWO_WAY, shocks=(0.7, 0.7)),
        "100 × 8": Design(100, 8, options=TWO_WAY, shocks=(0.7, 0.7)),
        "100 × 8, shocks to units only": Design(100, 8, options=TWO_WAY, shocks=(0, 0.7)),
        "20 × 20, no shocks": Design(20, 20, options=TWO_WAY),
    },
    "serial": {
        "one series of 100, memory 0.5": Design(1, 100, "", HAC, 0.5),
        "one series of 100, memory 0.8": Design(1, 100, "", HAC, 0.8),
        "one series of 500, memory 0.8": Design(1, 500, "", HAC, 0.8),
        "30 × 20, memory 0.5": Design(30, 20, options=HAC, memory=0.5, shocks=(1, 0)),
        "20 × 60, memory 0.5": Design(20, 60, "unit", HAC, 0.5, (1, 0)),
        "20 × 60, memory 0.8": Design(20, 60, "unit", HAC, 0.8, (1, 0)),
    },
}


def row(name, design, options):
    seeds = range(options.seed, options.seed + options.runs)
    found = np.array(Parallel(options.jobs)(map(delayed(design.measured), seeds)), dtype=float)
    length = np.nanmedian(found[:, 1]) / (3.92 * np.sqrt(np.mean((found[:, 0] - 1) ** 2)))
    points = np.nanmean(found[:, 3:], axis=0)
    theirs = "" if design.kind == "wide" else f"{design.fixest(seeds):.3f}"
    return [
        name,
        f"{found[:, 2].mean():.3f}",
        theirs,
        f"{length:.2f}",
        f"{points.mean():.3f}",
        f"{points.min():.3f}",
    ]


if __name__ == "__main__":
    options = arguments(__doc__, PARTS, 1000)
    for part in options.parts:
        rows = [row(name, design, options) for name, design in PARTS[part].items()]
        header = ["units × periods", "covers", "fixest", "length", "curve", "worst point"]
        publish(f"panels {part}", header, rows, options, [f"{options.runs:,} runs for each row."])
