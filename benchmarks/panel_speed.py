"""Fixed effects beside fixest and pyfixest: the same columns and covariance, frame to summary."""

import contextlib
import io
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import peers
from common import arguments, publish
from speed import printed, spread, timed

import semipar

#: Rows, regressors, factors, and how workers move between firms.
DESIGNS = {
    "small": [
        (10**5, 3, "unit", None),
        (10**5, 20, "unit year", None),
        (10**5, 10, "unit firm year", "few"),
    ],
    "medium": [
        (10**6, 3, "unit", None),
        (10**6, 3, "unit year", None),
        (10**6, 20, "unit", None),
        (10**6, 20, "unit firm", "random"),
        (10**6, 10, "unit firm year", "random"),
        (10**6, 10, "unit firm", "few"),
    ],
    "large": [(10**7, 5, "unit year", None), (10**7, 10, "unit firm year", "random")],
}


def frame(rows, columns, factors, moves):
    """Ten years for each unit. With few movers, 2% move each year, and to a nearby firm."""
    generator = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(rows), 10)
    firms = rows // (1000 if moves == "random" else 200)
    firm = generator.integers(firms, size=rows)
    if moves == "few":
        steps = (generator.uniform(size=rows) < 0.02) * generator.integers(-10, 11, rows)
        firm = (firm[::10, None] + steps.reshape(-1, 10).cumsum(axis=1)).ravel().clip(0, firms - 1)
    levels = {name: {"unit": unit, "firm": firm, "year": year}[name] for name in factors.split()}
    effects = sum(generator.standard_normal(codes.max() + 1)[codes] for codes in levels.values())
    x = {f"x{j}": generator.standard_normal(rows) + 0.5 * effects for j in range(columns)}
    return pd.DataFrame({"y": x["x0"] + effects + generator.standard_normal(rows), **x, **levels})


def pyfixest_summary(formula, data, errors, few_movers=False):
    import pyfixest

    # Its default solver does not converge with few movers.
    demeaner = pyfixest.LsmrDemeaner() if few_movers else pyfixest.MapDemeaner()
    with contextlib.redirect_stdout(io.StringIO()):
        pyfixest.feols(formula, data, vcov=errors, demeaner=demeaner).summary()


def timings(design):
    rows, columns, factors, moves = design
    data, repeats = frame(*design), 7 if rows < 10**6 else 3 if rows < 10**7 else 1
    linear = "y ~ " + " + ".join(f"x{j}" for j in range(columns)) + " | "
    formula = linear + " + ".join(f"fe({name})" for name in factors.split())
    theirs = linear + " + ".join(factors.split())
    fit = partial(printed, semipar.plm, formula, data, cluster="unit")
    ours, result = timed(partial(fit, cov_type="HC1"), repeats)
    default = timed(fit, repeats, warm=False)[0]
    tracemalloc.start()
    fit()
    memory = tracemalloc.get_traced_memory()[1] / data.size / 8
    tracemalloc.stop()
    repeats = 1 if moves == "few" else repeats
    fixest, found = peers.call(
        "R", "feols", repeats, 0, theirs, "~unit", *data.columns, x=data.iloc[:, 1:], y=data["y"]
    )
    assert np.allclose(found, [result.params["x0"], result.bse["x0"]], rtol=1e-3), found
    work = partial(pyfixest_summary, theirs, data, {"CRV1": "unit"}, moves == "few")
    pyfixest = timed(work, repeats, warm=rows < 10**6)[0]
    label = f"{rows:,} × {columns}; {factors.replace(' ', ', ')}" + f"; {moves} moves" * bool(moves)
    ratios = np.array([min(np.median(fixest), np.median(pyfixest)), np.median(default)])
    cells = [
        *map(spread, (ours, fixest, pyfixest)),
        *(f"{r:.1f}" for r in ratios / np.median(ours)),
    ]
    print(label, *cells, memory, file=sys.stderr)
    return [label, *cells, f"{memory:.1f}"]


if __name__ == "__main__":
    options = arguments(__doc__, DESIGNS)
    header = ["", "semipar, s", "fixest, s", "pyfixest, s", "ratio", "default over HC1", "memory"]
    rows = [timings(design) for part in options.parts for design in DESIGNS[part]]
    publish("speed panels", header, rows, options)
