"""Wide designs that are hard for the choice of controls. In each, y = effect * x + confounders."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

CLUSTER_ROWS = 4


@dataclass(frozen=True)
class Wide:
    """A confounder has the same coefficient in x and in y, unless the effects cancel."""

    sizes: tuple[float, ...] | str
    columns: str = "normal"
    rows: int = 200
    count: int = 300
    #: "normal", "heteroskedastic", "clustered", "zero effect" or "cancelling".
    variant: str = "normal"

    @property
    def effect(self):
        return 0.0 if self.variant == "zero effect" else 0.5

    @property
    def coef(self):
        if self.sizes == "1/j":
            return 1 / np.arange(1, self.count + 1)
        return np.r_[self.sizes, np.zeros(self.count - len(self.sizes))]

    @property
    def options(self):
        return (
            {"cluster": np.arange(self.rows) // CLUSTER_ROWS} if self.variant == "clustered" else {}
        )

    def normal(self, generator, *shape):
        values = generator.standard_normal((self.rows, *shape))
        if self.variant != "clustered":
            return values
        shared = generator.standard_normal((self.rows, *shape))[self.options["cluster"]]
        return np.sqrt(0.6) * values + np.sqrt(0.4) * shared

    def controls(self, generator):
        z = self.normal(generator, self.count)
        if self.columns.startswith("AR"):
            link = float(self.columns[3:-1])
            for j in range(1, self.count):
                z[:, j] = link * z[:, j - 1] + np.sqrt(1 - link**2) * z[:, j]
        if self.columns == "correlated 0.8":
            z = np.sqrt(0.2) * z + np.sqrt(0.8) * self.normal(generator, 1)
        return {"lognormal": np.exp(z), "3% dummies": 1.0 * (z > 1.881)}.get(self.columns, z)

    def parts(self, generator):
        """The controls, x, what the controls add to y, and its noise."""
        z, own, noise = self.controls(generator), self.normal(generator), self.normal(generator)
        if self.variant == "heteroskedastic":
            spread = np.sqrt(0.3 + 0.7 * ((z[:, 0] - z[:, 0].mean()) / (z[:, 0].std() or 1)) ** 2)
            noise, own = noise * spread * np.sqrt(0.5 + 0.5 * own**2), own * np.sqrt(spread)
        # Where they cancel, the controls have no effect on y once x is left out.
        direct = z @ self.coef * (-self.effect if self.variant == "cancelling" else 1)
        return z, z @ self.coef + own, direct, noise

    def __call__(self, generator):
        z, x, direct, noise = self.parts(generator)
        names = ["y", "x", *(f"z{j}" for j in range(self.count))]
        return pd.DataFrame(
            np.column_stack([self.effect * x + direct + noise, x, z]), columns=names
        )

    @property
    def known(self):
        """The controls of an oracle: all that matter, or the largest twenty."""
        return [f"z{j}" for j in np.flatnonzero(self.coef)[: 20 if self.sizes == "1/j" else None]]

    def varied(self, variant):
        return replace(self, variant=variant)


VARIANTS = ("normal", "heteroskedastic", "clustered", "zero effect", "cancelling")
DESIGNS = {
    "5 of size 1": Wide((1,) * 5),
    "10 of size 1": Wide((1,) * 10),
    "20 of size 1": Wide((1,) * 20),
    "3 of size 0.25": Wide((0.25,) * 3),
    "5 of size 0.25": Wide((0.25,) * 5),
    "5 of size 1, lognormal": Wide((1,) * 5, "lognormal"),
    "5 of size 0.5, correlated 0.8": Wide((0.5,) * 5, "correlated 0.8"),
    "5 of size 2, 3% dummies": Wide((2,) * 5, "3% dummies"),
    "+1.5 and −1.5, AR(0.95)": Wide((0, 0, 1.5, -1.5), "AR(0.95)"),
    "5 of size 0.25, p = 2,000": Wide((0.25,) * 5, count=2000),
    "4 of size 0.7, n = 60, p = 100": Wide((0.7,) * 4, rows=60, count=100),
    "1/j": Wide("1/j"),
    "1/j, AR(0.5)": Wide("1/j", "AR(0.5)"),
    "1/j, p = 1,000": Wide("1/j", count=1000),
    "40 of size 0.1": Wide((0.1,) * 40),
}
