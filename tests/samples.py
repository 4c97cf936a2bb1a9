"""Simulated frames with a known truth."""

from functools import partial
from itertools import pairwise, starmap

import numpy as np
import pandas as pd


def partially_linear(seed=0, rows=300, columns=4):
    """Y = x0 - 0.5 x1 + sin(2 g) + noise, with x0 confounded with g and x1."""
    generator = np.random.default_rng(seed)
    g, x = generator.uniform(-2, 2, rows), generator.standard_normal((rows, columns))
    x[:, 0] += np.sin(2 * g) + 0.5 * x[:, 1]
    y = x[:, 0] - 0.5 * x[:, 1] + np.sin(2 * g) + generator.standard_normal(rows) * 0.7
    return pd.DataFrame(
        np.column_stack([y, g, x]), columns=["y", "g", *(f"x{j}" for j in range(columns))]
    )


def with_groups(data, seed=0, clusters=30):
    generator = np.random.default_rng(seed)
    rows = len(data)
    return data.assign(
        w=generator.uniform(0.5, 3, rows), firm=generator.integers(clusters, size=rows)
    )


SELECTION = "y ~ x0 + x1 | select(d ~ x0 + x1 + z)"


def selected(seed=0, rows=600, rho=0.6):
    """Y = 1 + x0 + 0.5 x1 + noise, seen where 0.3 + 0.8 x0 + z + a correlated error is positive."""
    x0, x1, z, first, other = np.random.default_rng(seed).standard_normal((5, rows))
    d = 0.3 + 0.8 * x0 + z + first > 0
    y = 1 + x0 + 0.5 * x1 + rho * first + np.sqrt(1 - rho**2) * other
    return pd.DataFrame({"y": np.where(d, y, np.nan), "d": d * 1, "x0": x0, "x1": x1, "z": z})


def assert_share(outcomes, chance):
    """Each column's share of successes is within three and a half standard errors of a chance."""
    found = np.mean(outcomes, axis=0)
    assert (abs(found - chance) < 3.5 * np.sqrt(chance * (1 - chance) / len(outcomes))).all(), found


def assert_covers(tables, truths, longest=1.1):
    """95% intervals cover, and are at most so many times as long as the estimates' spread needs.

    The bound on length also allows for the Monte Carlo error of that spread.
    """
    estimate, lower, upper = np.array(
        [t[["estimate", "lower", "upper"]].T for t in tables]
    ).swapaxes(0, 1)
    assert_share((lower <= truths) & (truths <= upper), 0.95)
    needed = 2 * 1.96 * np.sqrt(np.mean((estimate - truths) ** 2, axis=0))
    lengths = np.median(upper - lower, axis=0) / needed
    assert (lengths < longest * (1 + 2 / np.sqrt(2 * len(tables)))).all(), lengths


def incomes(seed, rows):
    """Skewed and rounded, so that most rows crowd on few of the distinct values."""
    return np.random.default_rng(seed).lognormal(10, 1, rows).round(-2)


def panel(seed=0, units=40, periods=6, keep=0.85):
    """An unbalanced panel in which x and g go with both effects; y = x + sin(2 g) + ...."""
    generator = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    effects = generator.standard_normal(units)[unit] + generator.standard_normal(periods)[year]
    x, z, noise = generator.standard_normal((3, len(unit)))
    g = generator.uniform(-2, 2, len(unit)) + 0.3 * np.tanh(effects)
    x += 0.5 * effects + 0.5 * np.sin(2 * g)
    data = pd.DataFrame(
        {
            "y": x + np.sin(2 * g) + effects + 0.7 * noise,
            "x": x,
            "z": z,
            "g": g,
            "unit": unit,
            "year": 2000 + year,
            "state": unit // 4,
            "job": generator.integers(5, size=len(unit)),
            "w": generator.uniform(0.5, 3, len(unit)),
        }
    )
    data = data[generator.uniform(size=len(data)) < keep]
    return data[data.groupby("unit")["y"].transform("size") > 2].reset_index(drop=True)


def instrumented(seed=0, rows=400, instruments=3, strength=0.6):
    """Y = x + 0.5 w + sin(2 g) + noise, where x shares the noise and the z move x and go with g."""
    generator = np.random.default_rng(seed)
    g, (w, first, other) = generator.uniform(-2, 2, rows), generator.standard_normal((3, rows))
    z = generator.standard_normal((instruments, rows)) + np.sin(2 * g)
    x = strength * z.sum(axis=0) / np.sqrt(instruments) + 0.5 * w + first
    y = x + 0.5 * w + np.sin(2 * g) + (0.7 * first + 0.7 * other) * (1 + 0.5 * np.tanh(z[0]))
    data = {"y": y, "x": x, "w": w, "g": g, **{f"z{j}": own for j, own in enumerate(z)}}
    return pd.DataFrame(data).assign(firm=np.arange(rows) % 40, size=generator.uniform(1, 3, rows))


def census(rows=1500, seed=0):
    """People with skewed, discrete and missing values, in households and states."""
    generator = np.random.default_rng(seed)
    normal = partial(generator.standard_normal, rows)
    home = generator.integers(rows // 4, size=rows)
    data = pd.DataFrame(
        {
            "home": home,
            "state": home % 12,
            "year": generator.integers(2000, 2006, rows),
            "sector": generator.choice(["farm", "mill", "shop"], rows, p=[0.6, 0.3, 0.1]),
            "age": generator.integers(18, 66, rows),
            "wealth": np.exp(normal()),
            "x": normal(),
            "female": generator.integers(2, size=rows),
            "z1": normal(),
            "z2": generator.uniform(-2, 2, rows),
            "weight": generator.uniform(0.3, 3, rows) * (generator.random(rows) > 0.01),
        }
    )
    shock = normal()
    data["school"] = data.z1 + data.z2 + 0.5 * shock + normal()
    index = 0.4 * data.x + np.sin(data.age / 7) + 0.3 * np.log(data.wealth) + 0.2 * data.female
    noise = shock * (1 + data.female) + generator.standard_normal(rows // 4)[home] / 2
    data["y"] = index + 0.3 * data.school + (data.sector == "mill") * data.age / 40 + noise
    data["works"] = np.where(index + generator.logistic(size=rows) > 0, "yes", "no")
    data["visits"] = generator.poisson(np.exp(index / 2))
    for name, share in (("x", 0.03), ("wealth", 0.02), ("sector", 0.01)):
        data[name] = data[name].mask(generator.random(rows) < share)
    return data.set_axis(np.arange(rows) + 1000)


def in_partitions(data, seed=0, by=None):
    """A Dask frame of the rows in another order, cut at random, with empty partitions."""
    import dask.dataframe as dd

    generator = np.random.default_rng(seed)
    data = data.sample(frac=1, random_state=seed) if by is None else data.sort_values(by)
    cuts = np.sort(generator.integers(len(data), size=generator.integers(1, 3)))
    ends = [0, 0, 1, *cuts.clip(1), len(data), len(data)]
    return dd.from_map(data.iloc.__getitem__, [*starmap(slice, pairwise(ends))], meta=data[:0])
