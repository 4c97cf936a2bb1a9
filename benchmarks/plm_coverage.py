"""Coverage of the default partially linear estimator's 95% intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import arguments, failure_notes, publish, run

import semipar
from semipar.simulate import Draw

POINTS = (-1.2, 0.0, 0.9)
CURVES = {"smooth": lambda g: np.sin(2 * g) + g**2 / 4, "kink": lambda g: np.abs(g)}


@dataclass(frozen=True)
class Design:
    """x1 is confounded with the curve and with x2, whose own effect is small; x4 has none."""

    rows: int
    columns: int
    noise: str = "normal"
    curve: str = "smooth"
    clusters: int = 0
    term: str = "s(g)"
    weighted: bool = False

    def __call__(self, generator):
        def normal(*shape):
            values = generator.standard_normal((self.rows, *shape))
            if not self.clusters:
                return values
            shared = generator.standard_normal((self.clusters, *shape))[cluster]
            return np.sqrt(0.7) * values + np.sqrt(0.3) * shared

        cluster = np.arange(self.rows) % max(self.clusters, 1)
        g, x, noise = generator.uniform(-2, 2, self.rows), normal(self.columns), normal()
        x[:, 0] = 0.8 * x[:, 0] + 0.6 * x[:, 1] + np.sin(2 * g) + g / 2
        if self.noise == "skewed":
            noise = (generator.chisquare(4, self.rows) - 4) / np.sqrt(8)
        if self.noise == "heteroskedastic":
            noise *= np.sqrt(0.2 + 0.3 * x[:, 0] ** 2 + 0.2 * g**2)
        coef, curve = np.array([1.0, 0.25, -0.7, 0.0]), CURVES[self.curve]
        data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(self.columns)])
        data = pd.concat([data, pd.DataFrame({"g": g, "cluster": cluster})], axis=1)
        data["y"] = x[:, :4] @ coef + curve(g) + noise
        data["w"] = generator.lognormal(0, 0.7, self.rows)
        truth = {f"x{j + 1}": value for j, value in enumerate(coef)}
        return Draw(data, truth | {("g", at): curve(at) - curve(g).mean() for at in POINTS})

    def fit(self, data):
        cluster = "cluster" if self.clusters else None
        formula, weights = f"y ~ . - cluster - w | {self.term}", "w" if self.weighted else None
        return semipar.plm(formula, data, cluster=cluster, weights=weights)


VARIANTS = {
    "normal noise": {},
    "skewed noise": {"noise": "skewed"},
    "heteroskedastic": {"noise": "heteroskedastic"},
    "50 clusters": {"clusters": 50},
    "sampling weights": {"weighted": True},
    "kink at 0": {"curve": "kink"},
}
SIZES = {"narrow": (250, 6), "wide": (250, 300)}

if __name__ == "__main__":
    options = arguments(__doc__, SIZES, runs=2000)
    rows, notes = [], []
    for size in options.parts:
        for name, variant in VARIANTS.items():
            design = Design(*SIZES[size], **variant)
            study = run(design, {"plm": design.fit}, options)
            rows.append([f"{size}, {name}", *(f"{c:.3f}" for c in study.report()["coverage"])])
            notes += failure_notes(rows[-1][0], study)
    header = ["design", "x1", "x2", "x3", "x4", *(f"g({at:g})" for at in POINTS)]
    notes.append(f"{options.runs:,} runs for each row.")
    publish("plm coverage", header, rows, options, notes)
