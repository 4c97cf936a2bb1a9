#!/usr/bin/env bash
# Installs what benchmarks/speed.py compares semipar with. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
micromamba create -y -p "$PWD/.peers/r" -c conda-forge r-base r-mgcv r-glmnet r-np r-fixest
# adelie needs an old numpy and Python, so the path solvers get an environment of their own.
micromamba create -y -p "$PWD/.peers/python" -c conda-forge python=3.12 pip
.peers/python/bin/pip install adelie skglm
python -m pip install doubleml cvxpy linearmodels mgcv-rust pyfixest scikit-learn
