"""Heavy libraries load late."""

import subprocess
import sys


def test_a_narrow_fit_loads_nothing_heavy():
    script = (
        "import sys, semipar; wages = semipar.datasets.load('wage1');"
        "str(semipar.plm('lwage ~ educ | s(exper)', wages));"
        "heavy = 'numba', 'statsmodels', 'matplotlib', 'joblib', 'dask';"
        "print([m for m in heavy if m in sys.modules])"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
        == "[]\n"
    )
