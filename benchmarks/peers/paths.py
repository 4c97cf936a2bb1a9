"""Usage: paths.py task repeats solver tolerance. Lasso paths by adelie and skglm."""

import os
import sys
import time

import numpy as np


def read(name):
    values = np.fromfile(name)
    return values[1:].reshape(int(values[0]), -1, order="F")


def by_adelie(x, y):
    import adelie

    glm = adelie.glm.binomial(y, link="probit") if task == "probit" else adelie.glm.gaussian(y)
    groups = np.arange(0, x.shape[1], int(read("size").item()))
    tight = {"tol": tolerance, "irls_tol": tolerance, "max_iters": 10**7}
    whole = {
        "early_exit": False,
        "progress_bar": False,
        "n_threads": int(os.environ.get("OPENBLAS_NUM_THREADS", os.cpu_count())),
    }
    state = adelie.grpnet(
        x, glm, groups=groups, penalty=np.ones(len(groups)), lmda_path=levels, **tight, **whole
    )
    return np.column_stack([state.intercepts, state.betas.toarray()])


def by_skglm(x, y):
    import skglm

    coefs = skglm.Lasso(tol=tolerance, fit_intercept=False, max_iter=1000).path(x, y, levels)[1]
    return np.column_stack([np.zeros(len(levels)), coefs.T])


task, repeats, solver, tolerance = sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4])
x, y, levels = np.asfortranarray(read("x")), read("y").ravel(), read("levels").ravel()
work = {"adelie": by_adelie, "skglm": by_skglm}[solver]
work(np.asfortranarray(x[:200]), y[:200].copy())  # Imports and compiles.
seconds = []
for _ in range(repeats):
    start = time.perf_counter()
    found = work(x, y)
    seconds.append(time.perf_counter() - start)
np.array(seconds).tofile("seconds")
found.tofile("found")
