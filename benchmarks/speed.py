"""semipar beside its peers: the same data, one run, all cores for both. See install_peers.sh."""

import os
import subprocess
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import peers
from common import arguments, publish

import semipar
from semipar.families import PROBIT
from semipar.report.table import number
from semipar.simulate import GregoryMammenWahl, monte_carlo
from semipar.smoothers import BY_NAME, Lipschitz
from semipar.solvers.glm_lasso import GlmLasso
from semipar.solvers.lasso import Lasso

#: The largest duality gap along a path, as a share of the response's variance.
GAP = 1e-6


def timed(work, repeats=5, warm=True):
    """The seconds of each repeat, and the last result."""
    seconds = []
    for _ in range(repeats + warm):
        start = time.perf_counter()
        found = work()
        seconds.append(time.perf_counter() - start)
    return np.array(seconds[warm:]), found


def printed(fit, *given, **options):
    result = fit(*given, **options)
    str(result)
    return result


def spread(seconds):
    middle = np.median(seconds)
    return number(middle, 3) + (f" ±{np.ptp(seconds) / 2 / middle:.0%}" if len(seconds) > 1 else "")


def row(work, ours, peer, theirs, agreement=""):
    ratio = np.median(theirs) / np.median(ours)
    print(work, spread(ours), peer, spread(theirs), f"{ratio:.2f}", agreement, file=sys.stderr)
    return [work, spread(ours), peer, spread(theirs), number(ratio, 3), agreement]


def frame(rows, columns, shared=0.0, ties=False):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((columns, rows))
    for j in range(1, columns if shared else 0):
        x[j] = shared * x[j - 1] + np.sqrt(1 - shared**2) * x[j]
    g = generator.uniform(-2, 2, rows).round(1 if ties else 12)
    x[0] += np.sin(g)
    y = x[:5].sum(axis=0) + np.sin(2 * g) + generator.standard_normal(rows)
    return pd.DataFrame({"y": y, **{f"x{j}": column for j, column in enumerate(x)}, "g": g})


def beside_mgcv(work, formula, data, curves, tasks, repeats):
    ours, result = timed(partial(printed, semipar.plm, formula, data), max(repeats, 3))
    for task in tasks:
        theirs, fitted = peers.call(
            "R", task, repeats, curves, x=data.iloc[:, 1:], y=data.iloc[:, 0]
        )
        apart = np.std(result.fittedvalues[:1000] - fitted) / data.iloc[:, 0].std()
        yield row(work, ours, task, theirs, f"fits differ by {apart:.2f} sd")


def groups():
    data = frame(200_000, 1).assign(group=np.arange(200_000) % 50)[["y", "x0", "group", "g"]]
    data["y"] += np.cos(data["g"] * data["group"] / 20)
    formula = "y ~ x0 | s(g, by=C(group))"
    yield from beside_mgcv("plm, 50 groups on 200,000 rows", formula, data, 0, ["bam-by"], 1)


def one_curve():
    wages = semipar.datasets.load("wage1")[
        ["lwage", "educ", "tenure", "female", "married", "exper"]
    ]
    yield from beside_mgcv("plm, wage1", "lwage ~ . | s(exper)", wages, 1, ["gam"], 30)
    for rows, repeats in ((10_000, 5), (200_000, 3), (1_000_000, 1)):
        tasks = ["bam", "gam"] if rows == 10_000 else ["bam"]
        yield from beside_mgcv(
            f"plm, {rows:,} × 30", "y ~ . | s(g)", frame(rows, 30), 1, tasks, repeats
        )
    data = frame(50_000, 60, shared=0.9, ties=True)
    yield from beside_mgcv(
        "plm, 50,000 × 60, correlated, ties", "y ~ . | s(g)", data, 1, ["bam"], 3
    )


def wide():
    import doubleml
    from sklearn.linear_model import LassoCV

    data = frame(500, 5000)
    ours, result = timed(partial(printed, semipar.plm, "y ~ . | s(g)", data, focus="x1"))

    def double_ml():
        learners = LassoCV(n_jobs=-1), LassoCV(n_jobs=-1)
        return printed(
            lambda: doubleml.DoubleMLPLR(doubleml.DoubleMLData(data, "y", "x1"), *learners).fit()
        )

    theirs, found = timed(double_ml, 1, warm=False)
    estimates = f"{result.tidy(terms='x1')['estimate'].item():.2f} and {found.coef[0]:.2f}"
    yield row("plm, 500 × 5,000, one focus", ours, "DoubleML", theirs, estimates)
    for rows, columns, shared in ((250, 300, 0), (250, 300, 0.7), (200, 5000, 0), (500, 5000, 0)):
        data, part = frame(rows, columns, shared), min(columns, 300)
        ours, _ = timed(
            lambda data=data: semipar.plm("y ~ . | s(g)", data).tidy(), 1 if part < columns else 15
        )
        theirs, _ = peers.call("R", "nodewise", 3, part, x=data.iloc[:, 1:-1], y=data["y"])
        work = f"plm, {rows} × {columns:,}, all intervals" + ", correlated" * bool(shared)
        yield row(work, ours, "glmnet loop", theirs * columns / part)


def worst_gap(task, x, y, levels, size, found):
    """The largest duality gap of a path whose rows are an intercept and coefficients."""
    index = found[:, :1] + found[:, 1:] @ x.T
    resid = PROBIT.derivatives(index, y)[1] if task == "probit" else y - index
    score, coef = resid @ x / len(y), found[:, 1:]
    pull, norms = (
        np.linalg.norm(part.reshape(len(levels), -1, size), axis=2) for part in (score, coef)
    )
    share = 1 / np.maximum(pull.max(axis=1) / levels, 1)
    gaps = 0.5 * (resid**2).mean(axis=1) * (1 - share) ** 2 + levels * norms.sum(axis=1)
    return (gaps - share * (score * coef).sum(axis=1)).max() / (1 if task == "probit" else y.var())


def our_path(task, x, y, levels, size):
    if task == "probit":
        solver = GlmLasso(PROBIT, x.T, y, np.ones(len(y)))
        fits = ((solver.solve(np.full(x.shape[1], level), GAP), solver.level) for level in levels)
        return np.array([np.append(level, coef) for coef, level in fits])
    sizes = np.full(x.shape[1] // size, size)
    return np.insert(Lasso(x.T, sizes).path(y, np.ones(len(sizes)), levels, GAP), 0, 0.0, axis=1)


def path(task, rows, columns, size, solvers, end):
    data = frame(rows, columns, shared=0.5)
    x, y = data.iloc[:, 1:-1].to_numpy(), data["y"].to_numpy()
    blocks = (x - x.mean(axis=0)).reshape(rows, -1, size).transpose(1, 0, 2)
    x = np.asfortranarray(
        np.linalg.qr(blocks)[0].transpose(1, 0, 2).reshape(rows, -1) * np.sqrt(rows)
    )
    y = (
        (y + 3 * np.random.default_rng(1).standard_normal(rows) > 0) * 1.0
        if task == "probit"
        else y - y.mean()
    )
    top = np.linalg.norm((y @ x / rows).reshape(-1, size), axis=1).max() * (
        1.6 if task == "probit" else 1
    )
    levels, repeats = top * np.geomspace(1, end, 50), 3 if rows > 10_000 else 15
    ours, found = timed(partial(our_path, task, x, y, levels, size), repeats)
    gap, best = worst_gap(task, x, y, levels, size, found), None
    for solver in solvers:
        # Each peer gets the loosest of its tolerances that reaches the gap.
        for tolerance in 10.0 ** -np.arange(*((4, 10) if solver == "skglm" else (8, 22, 2))):
            settings = (
                ("R", task, repeats, tolerance)
                if solver == "glmnet"
                else ("python", task, repeats, solver, tolerance)
            )
            theirs, found = peers.call(*settings, x=x, y=y, levels=levels, size=[size])
            reached = worst_gap(task, x, y, levels, size, found.reshape(len(levels), -1))
            beaten = best is not None and np.median(theirs) > np.median(best[1])
            if reached <= GAP or beaten:
                break
        if reached <= GAP and not beaten:
            best = solver, theirs, reached
    name = {"lasso": "Lasso", "probit": "probit Lasso"}[task] if size == 1 else "group Lasso"
    work = f"{name} path, {rows:,} × {columns // size:,}"
    return row(work, ours, *best[:2], f"gaps {gap:.0e} and {best[2]:.0e}")


def paths():
    yield path("lasso", 200, 5000, 1, ("glmnet", "adelie", "skglm"), 0.01)
    yield path("lasso", 100_000, 500, 1, ("glmnet", "adelie", "skglm"), 0.001)
    yield path("probit", 200, 5000, 1, ("adelie", "glmnet"), 0.1)
    yield path("probit", 100_000, 500, 1, ("adelie",), 0.01)
    yield path("lasso", 1000, 1600, 8, ("adelie",), 0.01)


def additive():
    for curves in (20, 50):
        data = GregoryMammenWahl("sine", 2000, curves)(0).data
        yield from beside_mgcv(
            f"additive, 2,000 × {curves} curves", "y ~ s(.)", data, curves, ["bam"], 2
        )


def rust_summary(data, linear, family="gaussian"):
    from mgcv_rust import Gam

    bases = dict.fromkeys(data.columns[1 : 1 + linear], "parametric")
    model = Gam(list(data.columns[1:]), "y", family=family, predictor_basis_map=bases)
    return str(model.fit(data.iloc[:, 1:], data["y"]).summary())


def rust():
    for rows, curves in ((3000, 1), (3000, 5), (3000, 20), (3000, 50), (100_000, 5), (10**6, 1)):
        generator, repeats = np.random.default_rng(0), 5 if rows * curves < 50_000 else 2
        data = pd.DataFrame(generator.gamma(4, 0.5, (rows, curves))).add_prefix("x")
        data.insert(0, "y", np.sin(data.iloc[:, :4]).sum(axis=1) + generator.standard_normal(rows))
        theirs = timed(partial(rust_summary, data, 0), repeats)[0]
        for errors in ("nonrobust", "HC2"):
            fit = partial(printed, semipar.additive, "y ~ s(.)", data, cov_type=errors)
            work = f"{rows:,} × {curves} curve{'s' * (curves > 1)}, {errors}"
            yield row(work, timed(fit, repeats)[0], "mgcv-rust", theirs)


def smoothers():
    import cvxpy as cp

    wages = semipar.datasets.load("wage1")[
        ["lwage", "educ", "tenure", "female", "married", "exper"]
    ]
    ours, result = timed(
        partial(printed, semipar.plm, "lwage ~ . | s(exper)", wages, smoother="kernel"), 20
    )
    theirs, coef = peers.call("R", "npplreg", 2, x=wages.iloc[:, 1:], y=wages["lwage"])
    apart = (abs(result.params - coef) / result.bse).max()
    yield row("kernel, wage1", ours, "npplreg", theirs, f"within {apart:.2f} se")
    for rows in (2000, 20_000):
        data = frame(rows, 5).sort_values("g")
        index, target = data[["g"]].to_numpy(), data[["y"]].to_numpy()

        def by_cvxpy(index=index, target=target):
            values = cp.Variable(len(index))
            bound = cp.abs(cp.diff(values)) <= np.diff(index[:, 0])
            cp.Problem(cp.Minimize(cp.sum_squares(target[:, 0] - values)), [bound]).solve(
                "CLARABEL"
            )
            return values.value

        ours, fit = timed(partial(Lipschitz(L=1).fit, index, target), 20)
        theirs, values = timed(by_cvxpy, 3)
        apart = abs(values - fit.fitted[:, 0]).max()
        yield row(f"Lipschitz, {rows:,} points", ours, "cvxpy", theirs, f"within {apart:.0e}")


def heckman():
    import statsmodels.formula.api as smf

    for rows, repeats in ((20_000, 7), (1_000_000, 3)):
        data = frame(rows, 17)
        data["d"] = 1.0 * (
            data["x16"] + 0.3 * (data["y"] - data[["x2", "x3", "x4"]].sum(axis=1)) + data["g"] / 2
            > 0
        )
        terms = [f"x{j}" for j in range(17)]
        selection = f"d ~ {' + '.join(terms)}"
        formula = f"y ~ {' + '.join(terms[:-1])} | select({selection})"

        def probit(selection=selection, data=data):
            found = smf.probit(selection, data).fit(disp=0)
            str(found.summary())
            return found

        theirs, expected = timed(probit, repeats)
        for method in ("twostep", "ml"):
            fit = partial(printed, semipar.heckman, formula, data, method=method)
            ours, result = timed(fit, repeats)
            apart = (abs(result.selection.params - expected.params) / expected.bse).max()
            work, agreement = f"heckman {method}, {rows:,} × 17", f"probits within {apart:.2f} se"
            yield row(work, ours, "statsmodels' Probit", theirs, agreement)


def start_up():
    def fresh(script):
        return timed(
            partial(subprocess.run, [sys.executable, "-c", script], check=True, capture_output=True)
        )[0]

    ours = fresh(
        "import semipar as s; print(s.plm('lwage ~ educ | s(exper)', s.datasets.load('wage1')))"
    )
    theirs = fresh(
        "import pandas, statsmodels.formula.api as smf; "
        f"data = pandas.read_csv({semipar.datasets.__path__[0] + '/wage1.csv'!r}); "
        "print(smf.ols('lwage ~ educ + exper', data).fit().summary())"
    )
    yield row("fresh process, wage1", ours, "statsmodels' ols", theirs)


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def tall():
    """A tall fit beside its floor, the two taking turns so that they meet the same machine."""
    data = frame(1_000_000, 100)
    size = semipar.plm("y ~ . | s(g)", data, cov_type="nonrobust")._fit.layout.size
    x, square = np.random.default_rng(0).standard_normal((len(data), size)), np.eye(size)

    def products(cov_type):
        x.T @ x
        for start in range(0, len(x), 8192) if cov_type == "HC2" else ():
            basis = x[start : start + 8192] @ square
            basis.T @ basis

    for cov_type in ("HC2", "nonrobust"):
        fit = partial(printed, semipar.plm, "y ~ . | s(g)", data, cov_type=cov_type)
        memory = peak_megabytes(fit) * 1e6 / (8 * data.size)
        floor, ours, system = [], [], []
        for _ in range(5):
            floor += [*timed(partial(products, cov_type), 1, warm=False)[0]]
            before = os.times().system
            ours += [*timed(fit, 1, warm=False)[0]]
            system.append(os.times().system - before)
        times = np.median(ours) / np.median(floor)
        shares = [number(value, 3) for value in (times, memory)]
        yield [cov_type, spread(ours), f"{np.median(system):.2f}", spread(floor), *shares]


def alone():
    """What has no peer: seconds, and the peak of memory that numpy and Python allocate."""

    def line(name, work):
        memory = peak_megabytes(work)
        found = [name, spread(timed(work, 3, warm=False)[0]), f"{memory:,.0f}"]
        print(*found, file=sys.stderr)
        return found

    fit = partial(printed, semipar.plm, "y ~ . | s(g)")
    data = frame(1_000_000, 100)
    small = semipar.plm("y ~ x0 + x1 + x2 + x3 + x4 | s(g)", data[:2000])
    yield line("predict, 1,000,000 rows", partial(small.predict, data))
    yield line("get_prediction, 1,000,000 rows", partial(small.get_prediction, data))
    yield line("simultaneous band", lambda: small.smooth().conf_int(simultaneous=True))
    yield line("compare, 5 models", partial(printed, semipar.compare, [small] * 5))
    yield line("bootstrap, 499 × 2,000 rows", partial(small.bootstrap, progress=False))
    data = frame(200_000, 20)
    for name in BY_NAME:
        yield line(f"{name}, 200,000 × 20", partial(fit, data, smoother=name))
    yield line(
        "shape, 200,000 × 20", partial(printed, semipar.plm, "y ~ . | s(g, shape='convex')", data)
    )
    grouped = data.assign(firm=np.arange(len(data)) // 10, region=np.arange(len(data)) % 199)
    yield line(
        "20,000 clusters, 200,000 × 20",
        partial(fit, grouped.drop(columns="region"), cluster="firm"),
    )
    yield line(
        "199 levels, 200,000 × 20",
        partial(printed, semipar.plm, "y ~ . - firm - region + C(region) | s(g)", grouped),
    )
    yield line(
        "199 clusters, 200,000 × 20", partial(fit, grouped.drop(columns="firm"), cluster="region")
    )
    data = frame(100, 20_000)
    yield line("plm, 100 × 20,000", partial(fit, data))
    written = f"y ~ {' + '.join(data.columns[1:-1])} | s(g)"
    yield line("the same with every term written out", partial(printed, semipar.plm, written, data))
    data = GregoryMammenWahl("sine", 500, 100)(0).data
    debiased = partial(printed, semipar.additive, "y ~ s(.)", data, method="debiased")
    yield line("debiased, 500 × 100 curves", debiased)
    data = GregoryMammenWahl("sine", 1000, 2000)(0).data
    yield line(
        "additive, 1,000 × 2,000 curves", partial(printed, semipar.additive, "y ~ s(.)", data)
    )


def workers():
    design = GregoryMammenWahl("sine", 500, 50)
    fits = {"additive": partial(semipar.additive, design.formula)}
    study = partial(monte_carlo, design, fits, 200, progress=False)
    theirs, ours = (timed(partial(study, n_jobs=jobs), 2)[0] for jobs in (1, 2))
    yield row("monte_carlo, two workers", ours, "one worker", theirs)


RACES = (one_curve, groups, wide, paths, additive, rust, smoothers, heckman, start_up, workers)
PARTS = {part.__name__: part for part in (*RACES, tall, alone)}
HEADERS = {
    "tall": [
        "cov_type",
        "plm, s",
        "of it in the system",
        "products, s",
        "time over them",
        "memory over X",
    ],
    "alone": ["work", "seconds", "peak MB"],
}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for name in options.parts:
        header = ["work", "semipar, s", "peer", "peer, s", "ratio", "agreement"]
        publish(f"speed {name}", HEADERS.get(name, header), list(PARTS[name]()), options)
