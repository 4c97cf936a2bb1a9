"""Fit generated formulas in memory and on a Dask frame: the numbers agree, or Dask's is refused."""

import os
import random
import sys
import traceback
from collections import Counter

os.environ["TQDM_DISABLE"] = "1"

import dask
import dask.dataframe as dd
import numpy as np
from common import arguments, publish
from fuzz_formulas import formula, frame

import semipar

OPTIONS = [{}, {}, {"cluster": "k"}, {"cluster": "nul"}, {"weights": "nul"}, {"family": "poisson"}]


def outcome(text, data, split, options):
    try:
        expected = semipar.plm(text, data, **options)
        str(expected)
    except semipar.SemiparError:
        return None
    try:
        found = semipar.plm(text, split, **options)
    except semipar.SemiparError as error:
        if "Dask frame" in str(error) or "partitions" in str(error):
            return "refused"
        raise
    assert list(found.params.index) == list(expected.params.index)
    np.testing.assert_allclose(found.params, expected.params, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.rsquared, expected.rsquared, atol=1e-6)
    return "equal"


if __name__ == "__main__":
    options, counts = arguments(__doc__, ["formulas"], runs=1000), Counter()
    draw, data = random.Random(options.seed), frame(150)
    dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False})
    split = dd.from_pandas(data.sort_values("x").reset_index(drop=True), 3)
    while counts.total() < options.runs:
        case = formula(draw), data, split, draw.choice(OPTIONS)
        try:
            counts.update(filter(None, [outcome(*case)]))
        except Exception as error:
            counts["fault"] += 1
            print(repr(case[0]), case[3], traceback.format_exception(error)[-2:], file=sys.stderr)
    header = ["fitted in memory", "equal on partitions", "refused there, with a remedy", "other"]
    cells = counts.total(), counts["equal"], counts["refused"], counts["fault"]
    publish("fuzzing partitions", header, [[f"{count:,}" for count in cells]], options)
