"""Coverage of treatment effects, with normal errors and without, and the time of the likelihood."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from common import arguments, publish
from joblib import Parallel, delayed
from scipy import special
from speed import printed, row, timed

import semipar

#: Standardised functions of the normal error in the choice.
SHAPES = {"normal": lambda v: v, "skewed": lambda v: (np.exp(0.6 * v) - 1.197) / 0.788}
RESISTANCES = (np.arange(2000) + 0.5) / 2000


@dataclass(frozen=True)
class Design:
    """The gain is 1 + 0.5 x, less a multiple of the resistance's shape; treat() has no 0.5 x."""

    model: str
    call: str = "switch"
    errors: str = "normal"
    rows: int = 2000
    method: str = ""
    clustered: bool = False
    controls: int = 0

    def draw(self, seed):
        generator, cluster = np.random.default_rng(seed), np.arange(self.rows) % 100

        def normal():
            own, shared = generator.standard_normal(self.rows), generator.standard_normal(100)
            return 0.87 * own + 0.493 * shared[cluster] if self.clustered else own

        (x, z, resistance, noise), shape = (normal() for _ in range(4)), SHAPES[self.errors]
        controls = generator.standard_normal((self.controls, self.rows))
        confounder = np.arange(1.0, self.controls + 1) ** -2 @ controls
        index = 0.4 * x + z + 0.5 * confounder - 0.2
        noise = noise if self.errors == "normal" else SHAPES["skewed"](noise)
        observed = 1 + 0.5 * x * (self.call == "switch")
        slope = -0.9 * (self.call == "switch" or self.model == "plm")
        gain = observed + slope * shape(resistance)
        y = x + confounder + 0.4 * shape(resistance) + noise + (index > resistance) * gain
        data = pd.DataFrame({"y": y, "d": 1 * (index > resistance), "x": x, "z": z})
        data = data.join(pd.DataFrame(controls.T).add_prefix("c"))
        data = data.assign(cluster=cluster) if self.clustered else data
        return data, special.ndtr(index), observed, lambda u: slope * shape(special.ndtri(u))

    def measured(self, seed):
        data, propensity, observed, unobserved = self.draw(seed)
        options = {"cluster": "cluster"} if self.clustered else {}
        options |= {"method": self.method} if self.method else {}
        fit = getattr(semipar, self.model)(f"y ~ . - z | {self.call}(d ~ .)", data, **options)
        effects, curve = fit.treatment_effects(), fit.mte()
        low, high = effects.iloc[0, -2:]
        grid = low + (high - low) * RESISTANCES
        treated = propensity[:, None] > grid
        truths = [
            (own.sum(axis=1) @ observed + own.sum(axis=0) @ unobserved(grid)) / own.sum()
            for own in (treated | True, treated, ~treated)
        ]
        at = np.linspace(*curve.predict().index[[0, -1]], 11)[1:-1]
        found = pd.concat([effects, curve.conf_int(at)])[["estimate", "lower", "upper"]]
        return found.to_numpy().T - np.append(truths, observed.mean() + unobserved(at))

    def __str__(self):
        words = [f"{self.model}, {self.call}()", self.method, f"{self.errors} errors"]
        words += ["clustered"] * self.clustered + [f"{self.rows:,} rows"] * (self.rows != 2000)
        return ", ".join(filter(None, [*words, f"{self.controls} controls" * bool(self.controls)]))


DESIGNS = [
    Design("heckman"),
    Design("heckman", method="twostep"),
    Design("heckman", "treat"),
    Design("heckman", clustered=True),
    Design("plm"),
    Design("plm", "treat"),
    Design("plm", clustered=True),
    Design("plm", rows=500),
    Design("heckman", errors="skewed"),
    Design("plm", errors="skewed"),
    Design("plm", errors="skewed", rows=10_000),
    Design("plm", rows=600, controls=400),
]


def coverage(design, options):
    seeds = range(options.seed, options.seed + options.runs // (3 if design.controls else 1))
    errors, lower, upper = np.swapaxes(
        Parallel(options.jobs)(map(delayed(design.measured), seeds)), 0, 1
    )
    covers = ((lower < 0) & (upper > 0)).mean(axis=0)
    length = np.median((upper - lower)[:, 0]) / (3.92 * np.sqrt(np.mean(errors[:, 0] ** 2)))
    cells = [
        str(design),
        *(f"{share:.3f}" for share in (*covers[:3], covers[3:].min())),
        f"{length:.2f}",
    ]
    print(*cells, flush=True)
    return cells


def speed():
    from statsmodels.api import Probit

    data = Design("heckman", rows=100_000, controls=18).draw(0)[0]
    columns = data.drop(columns=["y", "d"]).assign(constant=1.0)
    probit = timed(lambda: str(Probit(data["d"], columns).fit(disp=0).summary()))[0]
    times = {
        call: timed(partial(printed, semipar.heckman, f"y ~ . - z | {call}(d ~ .)", data))[0]
        for call in ("select", "treat", "switch")
    }
    for call in ("treat", "switch"):
        for peer, theirs in (("select()", times["select"]), ("statsmodels' Probit", probit)):
            yield row(f"heckman with {call}(), 100,000 × 20", times[call], peer, theirs)[:-1]


if __name__ == "__main__":
    options = arguments(__doc__, ("coverage", "speed"), 900)
    if "speed" in options.parts:
        publish(
            "speed treatments",
            ["work", "semipar, s", "peer", "peer, s", "ratio"],
            [*speed()],
            options,
        )
    if "coverage" in options.parts:
        header = ["", "ATE", "ATT", "ATU", "worst decile of the MTE", "ATE's length"]
        notes = [f"{options.runs:,} runs for each row, and a third as many for the last."]
        publish("treatments", header, [coverage(own, options) for own in DESIGNS], options, notes)
