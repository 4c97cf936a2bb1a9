"""Coverage with instruments: weak and many, chosen from a wide list, and for a curve."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import arguments, publish
from joblib import Parallel, delayed
from scipy import special

import semipar

ROWS, CLUSTERS, ENDOGENEITY = 1000, 100, 0.8


def errors(draw, endogeneity=ENDOGENEITY):
    first = draw()
    return first, endogeneity * first + np.sqrt(1 - endogeneity**2) * draw()


def weak(strength, count, noise, seed):
    """Y = x + sin(2 g) + noise. ``strength`` is the population's robust first-stage F."""
    generator = np.random.default_rng(seed)
    cluster, g = np.arange(ROWS) % CLUSTERS, generator.uniform(-2, 2, ROWS)

    def draw():
        own = generator.standard_normal(ROWS)
        shared = generator.standard_normal(CLUSTERS)[cluster]
        return (own + shared) / np.sqrt(2) if noise == "clustered" else own

    z = np.array([draw() for _ in range(count)])
    signal, (first, second) = z.sum(axis=0) / np.sqrt(count), errors(draw)
    inflation = 1 + (ROWS / CLUSTERS - 1) / 4
    if noise == "heteroskedastic":
        spread, inflation = np.sqrt((1 + signal**2) / 2), 1 + 1 / count
        first, second = first * spread, second * spread
    x = signal * np.sqrt(strength * count * inflation / ROWS) + np.sin(2 * g) + first
    data = {f"z{j}": own + np.cos(2 * g) for j, own in enumerate(z)}
    data = pd.DataFrame({"y": x + np.sin(2 * g) + second, "x": x, "g": g, **data})
    options = {"cluster": "cluster"} if noise == "clustered" else {}
    data = data.assign(cluster=cluster) if options else data
    return leading(semipar.plm("y ~ s(g) + iv(x ~ .)", data, **options))


def leading(fit):
    """Whether the leading and the usual interval cover, the verdict, and the length."""
    lower, upper = fit.tidy(terms="x").iloc[0][["lower", "upper"]]
    pieces = fit.anderson_rubin() if fit._iv.leads_with_set else [(lower, upper)]
    covers, length = any(a < 1 < b for a, b in pieces), sum(b - a for a, b in pieces)
    return covers, lower < 1 < upper, fit.diagnostics.is_weak, length


def wide(rows, controls, instruments, decay, seed):
    """Coefficients fall as j to the minus ``decay``; neighbouring columns correlate by 0.5."""
    generator = np.random.default_rng(seed)

    def columns(count):
        values = generator.standard_normal((count, rows))
        for at in range(1, count):
            values[at] = 0.5 * values[at - 1] + np.sqrt(0.75) * values[at]
        return values, np.arange(1.0, count + 1) ** -decay @ values

    (w, confounder), (z, signal) = columns(controls), columns(instruments)
    z[: min(controls, instruments)] += 0.5 * w[: min(controls, instruments)]
    first, second = errors(partial(generator.standard_normal, rows), 0.6)
    x = 0.7 * signal + confounder + first
    data = {f"w{j}": own for j, own in enumerate(w)} | {f"z{j}": own for j, own in enumerate(z)}
    y = x + confounder + second * np.sqrt((1 + z[0] ** 2) / 2)
    formula = f"y ~ . | iv(x ~ {' + '.join(f'z{j}' for j in range(instruments))})"
    return leading(semipar.plm(formula, pd.DataFrame({"y": y, "x": x, **data})))


@dataclass(frozen=True)
class Curve:
    """The regressor and its instrument are normal, or their probabilities are uniform."""

    truth: object
    rows: int
    correlation: float
    noise: float
    uniform: bool = False
    heteroskedastic: bool = False

    def measured(self, seed):
        generator = np.random.default_rng(seed)
        z = generator.standard_normal(self.rows)
        first, second = errors(partial(generator.standard_normal, self.rows), 0.5)
        x = self.correlation * z + np.sqrt(1 - self.correlation**2) * first
        second *= self.noise * (np.exp(z / 3) if self.heteroskedastic else 1)
        at = special.ndtri(np.arange(1, 10) / 10)
        if self.uniform:
            x, z, at = map(special.ndtr, (x, z, at))
        data = pd.DataFrame({"y": self.truth(x) + second, "x": x, "z": z})
        truth = self.truth(at) - self.truth(x).mean()
        found = semipar.plm("y ~ iv(s(x) ~ z)", data).smooth().conf_int(at)
        sieves = (semipar.plm(f"y ~ iv(s(x, df={df}) ~ z)", data).smooth() for df in SIEVES)
        fits = [found["estimate"], *(curve.predict(at) for curve in sieves)]
        covers = (found["lower"] < truth) & (truth < found["upper"])
        length = np.mean(found["upper"] - found["lower"])
        return *covers, length, *(np.mean((fit - truth) ** 2) for fit in fits)


SIEVES = range(1, 7)
CURVES = {
    "Newey and Powell's, n = 400": Curve(
        lambda x: np.log(np.abs(x - 1) + 1) * np.sign(x - 1), 400, 0.7, 1.0
    ),
    "a sine, uniform, n = 1,000": Curve(lambda x: np.sin(2 * np.pi * x), 1000, 0.7, 0.5, True),
    "an Engel curve, heteroskedastic, n = 1,500": Curve(
        lambda x: special.expit(-2 * x), 1500, 0.6, 0.3, heteroskedastic=True
    ),
    "a parabola, n = 500": Curve(lambda x: x**2 / 3, 500, 0.8, 1.0),
    "a bump, uniform, n = 5,000": Curve(
        lambda x: np.exp(-(((x - 0.4) / 0.15) ** 2)), 5000, 0.85, 0.5, True
    ),
    "a kink, n = 2,000": Curve(lambda x: np.abs(x - 0.25), 2000, 0.8, 0.7),
    "held out: a logarithm, uniform, n = 800": Curve(
        lambda x: np.log(0.1 + x), 800, 0.65, 0.5, True
    ),
    "held out: a wave, heteroskedastic, n = 3,000": Curve(
        lambda x: np.sin(1.5 * x), 3000, 0.75, 1.0, heteroskedastic=True
    ),
}
WIDE = [
    (200, 300, 1, 2),
    (200, 300, 3, 1.5),
    (200, 5, 150, 2),
    (500, 5, 600, 1),
    (250, 300, 200, 2),
]


def draws(measure, options):
    seeds = range(options.seed, options.seed + options.runs)
    return np.array(Parallel(options.jobs)(map(delayed(measure), seeds)), dtype=float)


def shares(found):
    return [*(f"{share:.3f}" for share in found[:, :3].mean(0)), f"{np.median(found[:, 3]):.2f}"]


def tables(options):
    header = ["leading covers", "usual covers", "called weak", "median length"]
    if "weak" in options.parts:
        cases = product(("heteroskedastic", "clustered"), (1, 30), (1, 5, 10, 20, 50))
        rows = [
            [noise, str(count), str(f), *shares(draws(partial(weak, f, count, noise), options))]
            for noise, count, f in cases
        ]
        yield "weak", ["noise", "instruments", "F", *header], rows
    if "wide" in options.parts:
        rows = [[*map(str, case), *shares(draws(partial(wide, *case), options))] for case in WIDE]
        yield "wide", ["rows", "controls", "instruments", "decay", *header], rows
    if "curves" in options.parts:
        rows = []
        for name, design in CURVES.items():
            found = draws(design.measured, options).mean(axis=0)
            covers, length, (own, *sieves) = found[:9], found[9], np.sqrt(found[10:])
            cells = covers.mean(), covers.min(), length / (3.92 * own), own / min(sieves)
            rows.append([name, *(f"{cell:.2f}" for cell in cells), str(SIEVES[np.argmin(sieves)])])
        header = ["covers", "worst decile", "length", "error over best sieve's", "its df"]
        yield "curves", ["design", *header], rows


if __name__ == "__main__":
    options = arguments(__doc__, ("weak", "wide", "curves"), 1000)
    for name, header, rows in tables(options):
        publish(
            f"instruments {name}", header, rows, options, [f"{options.runs:,} runs for each row."]
        )
