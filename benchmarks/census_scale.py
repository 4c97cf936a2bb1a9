"""Fits on Parquet files of a million rows each (15 GB in all), on two Dask workers of 2 GB."""

import logging
import os
import resource
import tempfile
import threading
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from common import arguments, publish
from distributed import Client, LocalCluster

import semipar

FOLDER = Path(tempfile.gettempdir()) / "semipar-census"
ROWS, FILES, FEW = 1_000_000, 100, 10
LINEAR = " + ".join(f"x{at}" for at in range(18))
COLUMNS = ["y", "g", *LINEAR.split(" + ")]
CLASSICAL = {"cov_type": "nonrobust"}
MODELS = {
    "least squares, classical": (f"y ~ {LINEAR} + g", CLASSICAL),
    "s(g, df=10), classical": (f"y ~ {LINEAR} | s(g, df=10)", CLASSICAL),
    "s(g), classical": (f"y ~ {LINEAR} | s(g)", CLASSICAL),
    "s(g), HC2": (f"y ~ {LINEAR} | s(g)", {}),
    "50 clusters": (f"y ~ {LINEAR} + g", {"cluster": "state"}),
    "100,000 effects and clusters": (f"y ~ {LINEAR} + g | fe(town)", {"cluster": "town"}),
    "iv()": (f"y ~ {LINEAR[5:]} + iv(x0 ~ g)", {}),
    "logit": (f"I(y > 0) ~ {LINEAR} + g", {"family": "logit"}),
}


def write(number):
    if (path := FOLDER / f"{number:03}.parquet").exists():
        return
    generator = np.random.default_rng(number)
    data = pd.DataFrame(generator.standard_normal((len(COLUMNS), ROWS)).T, columns=COLUMNS)
    data["g"] = np.exp(data.g / 2)
    data["x0"] += data.g
    data["y"] += data.x0 - data.x1 / 2 + np.sin(2 * data.g) - 1
    data["town"] = generator.integers(100_000, size=ROWS, dtype=np.int32)
    data["state"] = data.town % 50
    data.to_parquet(path, use_dictionary=False)


def products(partition):
    matrix = partition.to_numpy()
    return matrix.T @ matrix


def one_pass(data):
    return sum(dask.compute(*map(dask.delayed(products), data[COLUMNS].to_delayed())))


def fit(name, data):
    formula, options = MODELS[name]
    found = semipar.plm(formula, data, **options)
    str(found)
    return found


def on_cluster(work, files, kill_after=None):
    """The seconds, the result, and the most memory that a worker's process has held."""
    data = dd.read_parquet(sorted(FOLDER.glob("*.parquet"))[:files])
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "silence_logs": logging.CRITICAL}
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None, **settings)
    with cluster, Client(cluster) as client:
        fit("least squares, classical", dd.from_pandas(data.head(1000), 4))  # For the imports.
        if kill_after:
            victim = next(iter(client.run(os.getpid).values()))
            threading.Timer(kill_after, os.kill, (victim, 9)).start()
        start = time.perf_counter()
        found = work(data)
        seconds = time.perf_counter() - start
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        assert not kill_after or victim not in client.run(os.getpid).values()
    return seconds, found, max(peaks.values()) / 2**20


def rows_for(files, names, kill=False):
    bare, rows = min(on_cluster(one_pass, files)[0] for _ in range(2)), []
    for name in names:
        seconds, found, memory = on_cluster(lambda data, name=name: fit(name, data), files)
        passes = found._fit.resid.rows.source.made["passes"]
        cells = f"{seconds:.1f}", f"{bare:.1f}", f"{seconds / bare:.1f}", f"{memory:.2f}"
        rows.append([name, f"{files * ROWS:,}", str(passes), *cells])
        print(*rows[-1], flush=True)
        if kill and name == names[0]:
            again = on_cluster(lambda data, name=name: fit(name, data), files, seconds / 2)[1]
            assert again.tidy().equals(found.tidy())
    return rows


if __name__ == "__main__":
    options = arguments(__doc__, ("models", "large"))
    FOLDER.mkdir(exist_ok=True)
    files = FILES if "large" in options.parts else FEW
    dask.compute(*map(dask.delayed(write), range(files)))
    header = ["model", "rows", "passes", "fit, s", "X′X pass, s", "ratio", "worker's peak, GB"]
    if "models" in options.parts:
        publish("census models", header, rows_for(FEW, [*MODELS]), options)
    if "large" in options.parts:
        publish("census large", header, rows_for(FILES, [*MODELS][:3], kill=True), options)
