import json
import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import semipar

matplotlib.use("Agg")
REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def pytest_xdist_setupnodes():
    """Workers fill the cores, so BLAS threads of their own would slow them several times over."""
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def wages():
    return semipar.datasets.load("wage1")


@pytest.fixture
def mroz():
    return semipar.datasets.load("mroz")


@pytest.fixture
def houses():
    return semipar.datasets.load("hprice3")


@pytest.fixture(scope="session")
def shared():
    """The folder of further data sets and R's answers on them."""
    if not REFERENCE.is_dir():
        pytest.skip("R's reference values are not beside this checkout")
    return REFERENCE


@pytest.fixture(scope="session")
def extension(shared):
    """Loads a case of R's answers on panels and instruments, with its data."""
    cases = json.loads((shared / "extensions.json").read_text())["cases"]
    return lambda name: (cases[name], pd.read_csv(shared / cases[name]["data"]))


@pytest.fixture(scope="session")
def reference(shared):
    """Loads a case of R's answers, with its data."""
    cases = json.loads((REFERENCE / "reference.json").read_text())["cases"]

    def load(name):
        data = pd.read_csv(REFERENCE / cases[name]["data"])
        for column, expression in cases[name].get("assign", {}).items():
            data[column] = data.eval(expression).astype(float)
        return cases[name], data

    return load
