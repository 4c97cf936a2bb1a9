"""Times this checkout beside 0.2.0, which it takes from git, in processes that take turns."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

ROOT, RELEASE, TURNS = Path(__file__).parent.parent, "db8568b", 3


def frame(rows, columns):
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.standard_normal((columns, rows)).T).add_prefix("x")
    data["g"], noise = generator.uniform(-2, 2, rows), generator.standard_normal(rows)
    return data.assign(y=data.iloc[:, :5].sum(axis=1) + np.sin(2 * data.g) + noise)


def works(semipar):
    for rows, columns in ((200, 5000), (20_000, 300)):
        path = partial(semipar.plm, "y ~ .", frame(rows, columns), penalty="cv")
        yield f"Lasso paths for cv, {rows:,} × {columns:,}", path

    def printed(fit, *given, **options):
        return lambda: str(fit(*given, **options))

    for name in ("kernel", "kernel-ridge", "lipschitz", "convex"):
        yield (
            f"{name}, 50,000 × 10",
            printed(semipar.plm, "y ~ . | s(g)", frame(50_000, 10), smoother=name),
        )
    data = frame(200_000, 10)
    data["d"] = data.x9 + 0.3 * (data.y - data.x2 - data.x3 - data.x4) + data.g / 2 > 0
    for method in ("twostep", "ml"):
        formula = "y ~ . - x9 - g | select(d ~ . - g)"
        yield (
            f"heckman {method}, 200,000 × 10",
            printed(semipar.heckman, formula, data, method=method),
        )
    data = frame(1_000_000, 5)
    small = semipar.plm("y ~ . | s(g)", data[:2000])
    yield "get_prediction, 1,000,000 rows", partial(small.get_prediction, data)
    yield "bootstrap, 499 × 2,000 rows", partial(small.bootstrap, progress=False)
    script = (
        "import semipar as s; print(s.plm('lwage ~ educ | s(exper)', s.datasets.load('wage1')))"
    )
    command = [sys.executable, "-c", script]
    yield "fresh process, wage1", partial(subprocess.run, command, check=True, capture_output=True)


def time_here():
    """The seconds of each work, with the package of the working directory."""
    sys.path.insert(0, ".")
    import semipar

    found = {}
    for name, work in works(semipar):
        for _ in range(1 if name.startswith(("get_prediction", "bootstrap")) else 2):
            start = time.perf_counter()
            work()
            found[name] = time.perf_counter() - start
    print(json.dumps(found))


def time_in(folder):
    subprocess.run([sys.executable, "-m", "compileall", "-q", "semipar"], cwd=folder, check=True)
    return json.loads(
        subprocess.check_output([sys.executable, Path(__file__).resolve(), "here"], cwd=folder)
    )


if __name__ == "__main__" and sys.argv[1:] == ["here"]:
    time_here()
elif __name__ == "__main__":
    from common import arguments, publish
    from speed import row

    options = arguments(__doc__, ["all"], TURNS)
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", RELEASE, "semipar"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        turns = [(time_in(ROOT), time_in(earlier)) for _ in range(options.runs)]
    ours, theirs = (pd.DataFrame(own) for own in zip(*turns, strict=True))
    rows = [row(name, ours[name].to_numpy(), "0.2.0", theirs[name].to_numpy())[:5] for name in ours]
    publish("speed release", ["work", "semipar, s", "peer", "peer, s", "ratio"], rows, options)
