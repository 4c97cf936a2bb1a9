"""The size of wald_test with few clusters."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import arguments, publish, run

import semipar

#: Clusters, and the numbers of restrictions tried with them.
SIZES = {10: (2, 3, 5, 8), 20: (2, 5, 10), 50: (5, 10, 20), 100: (10, 20, 40)}
SHARED = {"mixed": 0.5, "constant": 1.0}


def draw(clusters, count, even, shared, generator):
    sizes = np.full(clusters, 10) if even else generator.lognormal(2, 0.8, clusters).round().clip(2)
    firm = np.repeat(np.arange(clusters), sizes.astype(int))
    share = np.r_[np.full(count, shared), 0.3]
    values = np.sqrt(share) * generator.standard_normal((clusters, count + 1))[firm]
    values += np.sqrt(1 - share) * generator.standard_normal(values.shape)
    return pd.DataFrame(np.column_stack([values, firm]), columns=[*range(count), "y", "firm"])


def rejects(data):
    result = semipar.plm("y ~ .", data, cluster="firm")
    return {"rejects": result.wald_test(np.eye(len(result.params))[1:]).pvalue < 0.05}


def cell(design, options):
    try:
        report = run(design, {"": rejects}, options).report().iloc[0]
    except semipar.SemiparError, IndexError:  # Every run was refused.
        return "refused"
    return f"{report['mean']:.3f}" if report["runs"] > options.runs / 2 else "refused"


if __name__ == "__main__":
    options = arguments(__doc__, ["size"], runs=1000)
    kinds = list(product(SHARED, (True, False)))
    rows = [
        [
            f"{clusters} clusters, {count} restrictions",
            *(cell(partial(draw, clusters, count, even, SHARED[x]), options) for x, even in kinds),
        ]
        for clusters, counts in SIZES.items()
        for count in counts
    ]
    header = ["", *(f"{x}, {'even' if even else 'uneven'}" for x, even in kinds)]
    notes = [f"{options.runs:,} runs. Refused: more than half of them ended in an error."]
    publish("joint tests", header, rows, options, notes)
