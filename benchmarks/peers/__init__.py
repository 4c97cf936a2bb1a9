"""Runs the peers in their own processes, on arrays passed as raw files."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".peers"
RSCRIPT = INSTALLED / "r/bin/Rscript"


def call(program, task, repeats, *settings, **arrays):
    """The seconds of each repeat, and the numbers that the peer found."""
    command = {
        "R": [RSCRIPT, HERE / "peers.R"],
        "python": [INSTALLED / "python/bin/python", HERE / "paths.py"],
    }[program]
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            values = np.asarray(values, dtype=float)
            np.append(len(values), values.ravel(order="F")).tofile(f"{folder}/{name}")
        words = [*command, task, repeats, *settings]
        done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[-2000:])
        return np.fromfile(f"{folder}/seconds"), np.fromfile(f"{folder}/found")
