"""Coverage in wide designs that a model wrote without sight of the tuning, before any was run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import arguments, failure_notes, publish, run

import semipar
from semipar.simulate import Draw

EFFECT, ORACLE_RUNS = 0.5, 60


def chain(rng, n, p, rho=0.5):
    """Normal columns whose correlation is rho to the power of their distance."""
    z = rng.standard_normal((n, p))
    for j in range(1, p):
        z[:, j] = rho * z[:, j - 1] + np.sqrt(1 - rho**2) * z[:, j]
    return z


def take_up(rng):
    z = chain(rng, 200, 200)
    x = z[:, :4] @ [1.0, 0.7, -0.6, 0.5] - 2 + rng.logistic(size=200) > 0
    return z, x, z[:, :4] @ [0.8, 0.5, -0.4, 0.3] + (1 + 0.5 * x) * rng.normal(size=200), {}


def visits(rng):
    z = chain(rng, 150, 200, 0.3)
    x = rng.poisson(np.exp(z[:, :3] @ [0.5, 0.4, 0.3]) * rng.gamma(2, 0.5, 150))
    return z, x, z[:, :3] @ [0.6, 0.3, 0.5] + np.sqrt(0.5 + 0.4 * x) * rng.normal(size=150), {}


def macro(rng):
    z = rng.normal(size=(120, 3)) @ rng.normal(0.6, 0.4, (3, 150))
    z += 0.6 * rng.normal(size=z.shape)
    x = z[:, :4] @ [0.5, 0.4, -0.4, 0.3] + rng.normal(size=120)
    return z, x, z[:, :4] @ [0.4, 0.5, -0.3, 0.4] + rng.normal(size=120), {}


def firms(rng):
    z = np.exp(chain(rng, 150, 200))
    x = z[:, :4] @ [0.4, 0.2, 0.2, 0.1] + rng.standard_t(3, 150)
    return z, x, z[:, :4] @ [0.2, 0.4, 0.1, 0.2] + rng.standard_t(3, 150), {}


def census(rng):
    z = chain(rng, 200, 240)
    z[:, 1::2] = z[:, 1::2] > np.resize([0.0, 1.6, 0.8, 1.9], 120)
    x = z[:, :6] @ [0.4, 0.8, 0.2, 1.2, 0.0, -0.6] + rng.normal(size=200)
    return z, x, z[:, :6] @ [0.3, 0.6, 0.4, 1.2, 0.3, -0.5] + rng.exponential(size=200), {}


def occupations(rng):
    z, share = chain(rng, 200, 170), 1 / np.arange(2, 42)
    job = rng.choice(40, 200, p=share / share.sum())
    premium = np.r_[0.0, 1.0, -0.8, 0.0, 1.2, 0.0, 0.0, -1.0, np.zeros(32)][job]
    x = z[:, :2] @ [0.5, 0.3] + premium + rng.normal(size=200)
    y = z[:, :2] @ [0.4, 0.4] + 0.8 * premium + rng.normal(size=200)
    return z, x, y, {"job": [f"job {j:02d}" for j in job]}


def strong_and_weak(rng):
    z = chain(rng, 200, 250, 0.2)
    x = z[:, :8] @ np.r_[3.0, 0.1, np.full(6, 0.25)] + rng.normal(size=200)
    return z, x, z[:, :8] @ np.r_[0.1, 3.0, np.full(6, 0.2)] + rng.normal(size=200), {}


def districts(rng):
    size = np.ceil(40 / np.arange(1, 31) ** 0.8).astype(int)
    group = np.repeat(np.arange(30), size)
    n = len(group)
    z = chain(rng, n, 240)
    z[:, ::2] = chain(rng, 30, 120)[group]
    u, v = 0.6 * rng.normal(size=(2, 30))[:, group] + 0.8 * rng.normal(size=(2, n))
    x, y = z[:, :4] @ [0.6, 0.5, 0.3, 0.3] + v, z[:, :4] @ [0.5, 0.3, 0.5, 0.3] + u
    return z, x, y, {"cluster": group}


def survey(rng):
    z = chain(rng, 250, 250)
    w = np.exp(0.5 * z[:, 0] + 0.8 * rng.normal(size=250))
    x = z[:, :4] @ [0.6, 0.4, 0.3, 0.2] + rng.normal(size=250) > 0
    return z, x, z[:, :4] @ [0.5, 0.5, 0.3, 0.3] + rng.normal(size=250), {"w": w}


def countries(rng):
    z, decay = chain(rng, 50, 80, 0.7), 1 / np.arange(1, 81) ** 1.5
    return z, z @ decay + rng.normal(size=50), z @ decay + rng.normal(size=50), {}


@dataclass(frozen=True)
class Design:
    """``make`` gives the controls, x, y less x's effect, and other columns; confounders lead."""

    make: object
    confounders: int

    def __call__(self, generator):
        z, x, rest, others = self.make(generator)
        columns = pd.DataFrame({"y": EFFECT * x + rest, "x": x.astype(float), **others})
        controls = pd.DataFrame(z, columns=[f"z{j}" for j in range(z.shape[1])])
        return Draw(pd.concat([columns, controls], axis=1), {"x": EFFECT})

    def fit(self, data, **options):
        roles = {key: at for key, at in (("cluster", "cluster"), ("weights", "w")) if at in data}
        formula = " - ".join(["y ~ .", *roles.values()])
        return semipar.plm(formula, data, focus="x", **roles, **options)

    def oracle(self, data):
        last = data.columns.get_loc("z0") + self.confounders
        return self.fit(data.iloc[:, :last], penalty=None)


DESIGNS = {
    "binary take-up of a fifth": Design(take_up, 4),
    "overdispersed count treatment": Design(visits, 3),
    "three common factors": Design(macro, 4),
    "lognormal controls, t(3) noise": Design(firms, 4),
    "rare dummies and continuous": Design(census, 6),
    "40 text categories": Design(occupations, 2),
    "2 strong, 6 weak confounders": Design(strong_and_weak, 8),
    "30 uneven clusters": Design(districts, 4),
    "sampling weights, binary x": Design(survey, 4),
    "50 rows, decaying effects": Design(countries, 8),
}


def measures(study):
    lengths = study.frame["upper"] - study.frame["lower"]
    return study.report()["coverage"].iloc[0], lengths.median()


if __name__ == "__main__":
    options = arguments(__doc__, ["all"], runs=300)
    rows, notes, few = [], [], min(ORACLE_RUNS, options.runs)
    for name, design in DESIGNS.items():
        default = run(design, {"plm": design.fit}, options)
        oracle = run(design, {"oracle": design.oracle}, options, few)
        (coverage, length), (best, shortest) = measures(default), measures(oracle)
        rows.append([name, f"{coverage:.3f}", f"{length / shortest:.2f}", f"{best:.3f}"])
        notes += failure_notes(name, default) + failure_notes(name, oracle)
    header = ["design", "coverage", "median length / oracle's", "oracle's coverage"]
    notes.append(f"{options.runs:,} runs for each row, and {few} for the oracle.")
    notes.append("The oracle is least squares on the confounders (with 50 rows, the largest 8).")
    publish("wide held out", header, rows, options, notes)
