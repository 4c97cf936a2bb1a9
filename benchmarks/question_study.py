"""What users ask of a curve: the coverage of each interval, and the size and power of each test."""

from functools import partial

import numpy as np
import pandas as pd
from common import arguments, publish
from joblib import Parallel, delayed

import semipar
from semipar.smoothers import Difference

ROWS, CLUSTERS, AT = 600, 40, np.array([0.6, 1.1, 1.6, 2.1, 2.6])
NOISES = ("heteroskedastic", "clustered")


class Draw:
    """The index is skewed on (0.2, 3); x goes with it. Noise is skewed and unequal, or shared."""

    def __init__(self, noise, seed):
        generator, cluster = np.random.default_rng(seed), np.arange(ROWS) % CLUSTERS
        self.options = {"cluster": "cluster"} if noise == "clustered" else {}

        def normal():
            own, shared = generator.standard_normal(ROWS), generator.standard_normal(CLUSTERS)
            return 0.8 * own + 0.6 * shared[cluster] if self.options else own

        g = 0.2 + 2.8 * semipar.families.PROBIT.mean(normal()) ** 1.3
        columns = {"g": g, "x": normal() + np.sin(g), "z": normal(), "cluster": cluster}
        self.data = pd.DataFrame(columns).assign(kind=generator.integers(3, size=ROWS))
        unequal = (generator.gamma(4, 0.5, ROWS) - 2) * (0.2 + 0.2 * g)
        self.noise, self.g = 0.5 * normal() if self.options else unequal, g

    def frame(self, signal):
        return self.data.assign(y=signal + self.data["x"] + self.noise)

    def fit(self, signal, terms="s(g)", **options):
        return semipar.plm(f"y ~ x | {terms}", self.frame(signal), **self.options, **options)


def covers(table, truth):
    """The share of points covered, the length, and the squared error."""
    gaps = table[["estimate", "lower", "upper"]].to_numpy().T - truth
    return (
        np.nanmean((gaps[1] <= 0) & (gaps[2] >= 0)),
        np.nanmean(gaps[2] - gaps[1]),
        np.nanmean(gaps[0] ** 2),
    )


def intervals(noise, seed):
    draw = Draw(noise, seed)
    g, kind, z = draw.g, draw.data["kind"], draw.data["z"]
    fit = draw.fit(np.sin(1.3 * g))
    curve, slope = fit.smooth(), np.mean(1.3 * np.cos(1.3 * g))
    levels = draw.fit(np.sin(1.3 * g) + (kind == 1) * np.log(g) / 2, "s(g, by=C(kind))")
    gap, varying = (
        levels.smooth(level=1) - levels.smooth(level=0),
        draw.fit(z * np.cos(g), "s(g, by=z)"),
    )
    pieces, new = curve.peak().confidence_set, Draw(noise, seed + 10**6)
    ends = fit.get_prediction(new.data).conf_int(obs=True).dropna()
    outcomes = new.frame(np.sin(1.3 * new.g))["y"][ends.index]
    band = covers(gap.conf_int(AT, simultaneous=True), np.log(AT) / 2)
    return {
        "difference": covers(
            curve.difference(AT[1:], AT[0]), np.sin(1.3 * AT[1:]) - np.sin(1.3 * AT[0])
        ),
        "second derivative": covers(curve.derivative(AT, order=2), -1.69 * np.sin(1.3 * AT)),
        "average derivative": covers(curve.average_derivative(), slope),
        "marginal effect through a curve": covers(fit.marginal_effects().loc[["g"]], slope),
        "peak": (any(a <= np.pi / 2.6 <= b for a, b in pieces), np.nan, np.nan),
        "gap between levels": covers(gap.conf_int(AT), np.log(AT) / 2),
        "its band": (band[0] == 1, np.nan, np.nan),
        "average gap": covers(levels.tidy(terms="C(kind)[T.1]"), np.mean(np.log(g)) / 2),
        "varying coefficient": covers(varying.smooth().conf_int(AT), np.cos(AT)),
        "a new outcome": covers(ends.assign(estimate=ends.mean(axis=1)), outcomes.to_numpy()),
        "differencing": covers(draw.fit(np.sin(1.3 * g), smoother="difference").tidy(), 1),
    }


def tests(noise, seed):
    draw = Draw(noise, seed)
    g, kind, z = draw.g, draw.data["kind"], draw.data["z"]
    wave, tilt = 0.15 * np.sin(3 * g), 0.2 * (g - 1.5)

    def curve(signal):
        return draw.fit(signal).smooth()

    cases = {
        "quadratic": lambda off: curve(g**2 + off * wave).test("quadratic"),
        "against g + log(g)": lambda off: curve(np.log(g) + off * wave).test(against="g + log(g)"),
        "increasing, when flat": lambda off: curve(-off * tilt).test("increasing"),
        "concave, when straight": lambda off: curve(g + off * 5 * tilt**2).test("concave"),
        "three levels alike": lambda off: draw.fit(
            np.sin(g) + off * tilt * (kind == 1), "s(g, by=C(kind))"
        ).test_equal(),
        "a constant coefficient": lambda off: (
            draw.fit(z * (1 + off * tilt / 2), "s(g, by=z)").smooth().test("constant")
        ),
        "Yatchew's, of order 10": lambda off: draw.fit(
            g + off * wave, smoother=Difference(10)
        ).specification_test(),
    }
    return {name: [test(off).pvalue < 0.05 for off in (0, 1)] for name, test in cases.items()}


def means(measure, options):
    seeds = range(options.seed, options.seed + options.runs)
    found = [
        Parallel(options.jobs)(map(delayed(partial(measure, noise)), seeds)) for noise in NOISES
    ]
    return {
        name: [np.mean([run[name] for run in own], axis=0) for own in found] for name in found[0][0]
    }


def interval_cells(share, length, squares):
    return f"{share:.3f}", "" if np.isnan(length) else f"{length / 3.92 / squares**0.5:.2f}"


if __name__ == "__main__":
    options = arguments(__doc__, ("intervals", "tests"), 1000)
    notes = [f"{options.runs:,} runs for each noise."]
    for part, measure, cells, second in (
        ("intervals", intervals, interval_cells, "length"),
        ("tests", tests, lambda *shares: [f"{share:.3f}" for share in shares], "power"),
    ):
        if part in options.parts:
            found = means(measure, options).items()
            rows = [[name, *(cell for own in both for cell in cells(*own))] for name, both in found]
            publish(
                f"questions {part}",
                ["", NOISES[0], second, NOISES[1], second],
                rows,
                options,
                notes,
            )
