"""How fast oversized models are refused, and how time and memory grow with rows and columns.

Refusals run under a 1 GB cap on the address space, which needs Linux.
"""

import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from common import arguments, publish

import semipar

CAP = 10**9


def sample(rows, columns, seed):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((columns, rows))
    g, z, first, other = generator.standard_normal((4, rows))
    y = x[0] - x[1] + np.sin(g) + 0.5 * first + other
    data = pd.DataFrame(x.T).add_prefix("x")
    return data.assign(y=y, g=g, z=z, d=0.5 + x[0] / 2 + z + first > 0)


# What is tried: a formula, and the rows and columns of its data.
REFUSALS = {
    "(.)**3 on 500 columns": ("y ~ (.)**3", 1000, 500),
    ".:.:. on 500 columns": ("y ~ .:.:.", 1000, 500),
    "x0*x1*...*x39": ("y ~ " + "*".join(f"x{j}" for j in range(40)), 1000, 40),
    "s(g, df=10**9)": ("y ~ s(g, df=10**9)", 1000, 2),
    "bs(g, df=1000000000)": ("y ~ bs(g, df=1000000000)", 1000, 2),
    "C(person), a million numbers": ("y ~ C(person)", 10**6, 2),
    "name, a million texts": ("y ~ name", 10**6, 2),
    "dummies for 5,000 levels on a million rows": ("y ~ C(town, contr.treatment)", 10**6, 2),
    "a stray + after 20,000 typed terms": (
        "y ~ " + "".join(f"x{j} + " for j in range(20_000)),
        100,
        20_000,
    ),
    "2 million characters": ("y ~ x0" + " + x0" * 400_000, 1000, 2),
    "100,000 nested brackets": ("y ~ " + "(" * 10**5 + "x0" + ")" * 10**5, 1000, 2),
}


def refuse(formula, rows, columns, seed):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    data = sample(rows, columns, seed)
    if rows == 10**6:
        person = np.arange(rows)
        data = data.assign(person=person, town=person % 5000, name=[f"p{at}" for at in person])
    start = time.perf_counter()
    try:
        semipar.plm(formula, data)
    except semipar.SemiparError as error:
        return type(error).__name__, f"{time.perf_counter() - start:.3f}"
    raise AssertionError(f"{formula:.40} was not refused")


def refusals(options):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        rows = [
            [label, *pool.submit(refuse, *case, options.seed).result()]
            for label, case in REFUSALS.items()
        ]
    publish("refusals", ["request", "error", "seconds"], rows, options)


# A front door, its formula, and the usual rows and columns.
FITS = {
    "plm": (semipar.plm, "y ~ . - d | s(g)", 100_000, 10),
    "plm, wide": (semipar.plm, "y ~ . - d | s(g)", 500, 2000),
    "plm with select()": (semipar.plm, "y ~ . - z | select(d ~ .)", 20_000, 10),
    "heckman": (semipar.heckman, "y ~ . - z | select(d ~ .)", 20_000, 10),
    "additive": (semipar.additive, "y ~ s(. - d)", 10_000, 5),
    "additive, wide": (semipar.additive, "y ~ s(. - d)", 300, 100),
}


def measure(door, formula, data, runs):
    """The best time of a fit with its summary, and the peak of what it allocates, in MB."""
    fit = partial(door, formula, data)
    tracemalloc.start()
    str(fit())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        str(fit())
        times.append(time.perf_counter() - start)
    return min(times), peak / 1e6


def growth(options):
    table = []
    for label, (door, formula, rows, columns) in FITS.items():
        # Imports and compiled kernels load on the first call.
        str(door(formula, sample(rows, columns, options.seed)))
        sizes = [(rows, columns), (10 * rows, columns), (rows, 10 * columns)]
        found = [
            measure(door, formula, sample(*size, options.seed), options.runs) for size in sizes
        ]
        cells = [f"{seconds:.2f} s, {peak:,.0f} MB" for seconds, peak in found]
        table.append([label, f"{rows:,} x {columns:,}", *cells])
    header = ["model", "usual rows x columns", "usual", "10 x rows", "10 x columns"]
    publish("growth", header, table, options)


if __name__ == "__main__":
    parts = {"refusals": refusals, "growth": growth}
    options = arguments(__doc__, parts, runs=2)
    for part in options.parts:
        parts[part](options)
