"""Coverage of logit, probit and Poisson models, and their curves beside mgcv's."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from common import arguments, publish
from joblib import Parallel, delayed
from scipy import optimize

import semipar
from semipar.families import FAMILIES

AT, SLOPES = np.linspace(0.05, 0.95, 10), np.array([0.5, -0.5])
CURVES = {
    "sine": lambda g: np.sin(2 * np.pi * g),
    "line": lambda g: 1.5 * g,
    "parabola": lambda g: -5 * (g - 0.55) ** 2,
    "bump": lambda g: 1.5 * np.exp(-(((g - 0.35) / 0.12) ** 2)),
    "logarithm": lambda g: 0.7 * np.log(g + 0.03),
}
MGCV = """
suppressMessages(library(mgcv)); words <- commandArgs(TRUE)
data <- readBin(words[1], "double", file.size(words[1]) / 8)
data <- data.frame(matrix(data, ncol = 5, byrow = TRUE))
names(data) <- c("run", "y", "x", "d", "g")
new <- data.frame(x = 0, d = 0, g = seq(0.05, 0.95, 0.1))
cat(sapply(split(data, data$run), function(one) predict(gam(y ~ x + d + s(g), data = one,
  family = eval(parse(text = words[2])), method = "REML"), new, type = "terms")[, "s(g)"]))
"""


@dataclass(frozen=True)
class Design:
    """The index is a level + 0.5 x - 0.5 d + a curve in g; x goes with g, and d is a dummy."""

    family: str
    rows: int
    mean: float
    curve: str = "sine"
    #: "overdispersed", "clustered" (50 clusters share noise and part of x), or "shares".
    kind: str = ""
    controls: int = 0

    def draw(self, seed):
        generator, family = np.random.default_rng(seed), FAMILIES[self.family]
        cluster = np.arange(self.rows) % 50

        def normal(shared):
            own, common = generator.standard_normal(self.rows), generator.standard_normal(50)
            return np.sqrt(1 - shared) * own + np.sqrt(shared) * common[cluster]

        shared, g = 0.4 * (self.kind == "clustered"), generator.uniform(size=self.rows)
        x, d = normal(shared) + np.cos(3 * g), 1.0 * (generator.uniform(size=self.rows) < 0.4)
        controls = generator.standard_normal((self.controls, self.rows))
        confounder = np.arange(1.0, self.controls + 1) ** -2 @ controls
        x += 0.8 * confounder
        index = SLOPES @ [x, d] + CURVES[self.curve](g) + 0.6 * confounder
        index += optimize.brentq(lambda level: family.mean(index + level).mean() - self.mean, -9, 9)
        mean, chance = family.mean(index), FAMILIES["probit"].mean(normal(shared))
        if self.family == "poisson":
            y = generator.poisson(mean * np.exp(0.8 * normal(shared) - 0.32 if self.kind else 0))
        else:
            y = generator.beta(5 * mean, 5 * (1 - mean)) if self.kind == "shares" else chance < mean
        data = pd.DataFrame({"y": 1.0 * y, "x": x, "d": d, "g": g, "cluster": cluster})
        jump = family.mean(index + SLOPES[1] * (1 - d)) - family.mean(index - SLOPES[1] * d)
        effects = [SLOPES[0] * family.mean_slope(index).mean(), jump.mean()]
        return data.join(pd.DataFrame(controls.T).add_prefix("c")), np.array(effects)

    def truth(self, data):
        return CURVES[self.curve](AT) - CURVES[self.curve](data["g"]).mean()

    def measured(self, seed):
        (data, effects), cluster = self.draw(seed), "cluster" if self.kind == "clustered" else None
        try:
            fit = semipar.plm(
                "y ~ . - cluster | s(g)",
                data,
                family=self.family,
                cluster=cluster,
                focus=["x", "d"],
            )
            tables = [fit.tidy(terms=["x", "d"]), fit.marginal_effects().loc[["x", "d"]]]
        except semipar.SemiparError:
            return np.full((3, 4 + len(AT)), np.nan)
        found = pd.concat([*tables, fit.smooth().conf_int(AT)])
        errors = found[["estimate", "lower", "upper"]].to_numpy().T
        return errors - np.concatenate([SLOPES, effects, self.truth(data)])

    def mgcv(self, seeds):
        family = {"poisson": "poisson()"}.get(self.family, f"binomial('{self.family}')")
        family = (
            "quasi" * ((self.kind != "" and self.family == "poisson") or self.kind == "shares")
            + family
        )
        draws = [self.draw(seed)[0].iloc[:, :4] for seed in seeds]
        with tempfile.TemporaryDirectory() as folder:
            rows = [np.insert(own.to_numpy(), 0, at, axis=1) for at, own in enumerate(draws)]
            np.vstack(rows).tofile(path := Path(folder) / "data")
            command = [peers.RSCRIPT, "-e", MGCV, path, family]
            alone = os.environ | {"OMP_NUM_THREADS": "1"}
            found = subprocess.check_output(command, env=alone).split()
        return np.array(found, float).reshape(-1, len(AT)) - [*map(self.truth, draws)]

    def __str__(self):
        words = [self.family, f"{self.rows:,}", f"mean {self.mean:g}", self.curve, self.kind]
        return ", ".join(filter(None, [*words, f"{self.controls} controls" * bool(self.controls)]))


PARTS = {
    "narrow": [
        Design("logit", 300, 0.5),
        Design("logit", 3000, 0.5, "bump"),
        Design("logit", 300, 0.05, "line"),
        Design("logit", 3000, 0.05),
        Design("probit", 300, 0.5, "parabola"),
        Design("probit", 3000, 0.05, "logarithm"),
        Design("logit", 1000, 0.3, "parabola", "clustered"),
        Design("logit", 300, 0.3, "bump", "shares"),
        Design("poisson", 300, 2, "bump"),
        Design("poisson", 300, 2, "logarithm", "overdispersed"),
        Design("poisson", 3000, 0.5, "sine", "overdispersed"),
        Design("poisson", 1000, 3, "line", "clustered"),
    ],
    "wide": [
        Design("logit", 400, 0.5, controls=500),
        Design("probit", 400, 0.3, "parabola", controls=500),
        Design("logit", 1000, 0.1, "line", controls=200),
        Design("poisson", 300, 2, "parabola", "overdispersed", controls=400),
    ],
}
#: mgcv gets so many of the draws.
COMPARED = 150


def row(design, options):
    seeds = range(options.seed, options.seed + options.runs)
    errors, lower, upper = np.swapaxes(
        Parallel(options.jobs)(map(delayed(design.measured), seeds)), 0, 1
    )
    covers = np.nanmean(np.where(np.isnan(lower), np.nan, (lower < 0) & (upper > 0)), axis=0)
    lengths = np.nanmedian(upper - lower, axis=0) / (3.92 * np.sqrt(np.nanmean(errors**2, axis=0)))
    ratio, ours = "", errors[:COMPARED, 4:]
    if not design.controls:
        halves = np.array_split(seeds[:COMPARED], 2)
        theirs = np.vstack(Parallel(2, prefer="threads")(map(delayed(design.mgcv), halves)))
        ratio = f"{np.sqrt(np.nanmean(ours**2) / np.nanmean((theirs + 0 * ours) ** 2)):.2f}"
    shares = *covers[:4], covers[4:].mean(), covers[4:].min()
    cells = [*(f"{share:.3f}" for share in shares), f"{lengths[:4].mean():.2f}", ratio]
    print(design, *cells, lengths[4:].mean().round(2), flush=True)
    return [str(design), *cells, str(np.isnan(errors[:, 0]).sum())]


if __name__ == "__main__":
    options = arguments(__doc__, PARTS, 1000)
    header = ["", "x", "d", "effect of x", "of d", "curve", "worst point", "length"]
    for part in options.parts:
        rows = [row(design, options) for design in PARTS[part]]
        notes = [f"{options.runs:,} runs for each row."]
        publish(f"families {part}", [*header, "error over mgcv's", "refused"], rows, options, notes)
