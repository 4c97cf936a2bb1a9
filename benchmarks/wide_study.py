"""Coverage and length of intervals in wide models, on designs that are hard for selection."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from common import arguments, failure_notes, publish, run
from scipy import stats
from wide_designs import DESIGNS, VARIANTS, Wide

import semipar
from semipar.simulate import Draw

POINT = 1.0


def interval(table):
    return {"x": table[["estimate", "lower", "upper"]].to_numpy()[0]}


@dataclass(frozen=True)
class Coefficient:
    """The effect of x."""

    design: Wide
    tail = ""

    def __call__(self, generator):
        return Draw(self.design(generator), {"x": self.design.effect})

    def ours(self, data):
        return interval(self.fit(".", data, focus="x").tidy(terms="x"))

    def oracle(self, data):
        return interval(
            self.fit(" + ".join(["x", *self.design.known]), data, penalty=None).tidy(terms="x")
        )

    def fit(self, terms, data, **options):
        return semipar.plm(f"y ~ {terms}{self.tail}", data, **self.design.options, **options)


class Selected(Coefficient):
    """Twice the rows, of which x, two controls and an excluded variable select about half."""

    def __call__(self, generator):
        design = replace(self.design, rows=2 * self.design.rows)
        z, x, direct, noise = design.parts(generator)
        w, first = design.normal(generator), design.normal(generator)
        chosen = (
            0.5 * stats.zscore(x)
            + 0.4 * (stats.zscore(z[:, 0]) - stats.zscore(z[:, 7]))
            + w
            + first
            > 0
        )
        y = np.where(chosen, design.effect * x + direct + 0.8 * noise + 0.6 * first, np.nan)
        names = ["y", "d", "w", "x", *(f"z{j}" for j in range(design.count))]
        return Draw(
            pd.DataFrame(np.column_stack([y, chosen, w, x, z]), columns=names), {"x": design.effect}
        )

    def fit(self, terms, data, **options):
        formula = (
            "y ~ . - w | select(d ~ .)"
            if terms == "."
            else f"y ~ {terms} | select(d ~ x + z0 + z7 + w)"
        )
        return semipar.plm(formula, data, **replace(self.design, rows=len(data)).options, **options)


class Curve(Coefficient):
    """A curve in x, one standard deviation above its mean, beside linear controls."""

    def __call__(self, generator):
        z, x, direct, noise = self.design.parts(generator)
        u = stats.zscore(x)

        def curve(at):
            return self.design.effect * (x.std() * at + np.cos(at))

        names = ["y", "x", *(f"z{j}" for j in range(self.design.count))]
        data = pd.DataFrame(
            np.column_stack([curve(u) + self.bent(z, direct) + noise, u, z]), columns=names
        )
        return Draw(data, {"x": curve(POINT) - curve(u).mean()})

    def bent(self, z, direct):
        return direct

    def ours(self, data):
        return interval(self.fit(". | s(x)", data).smooth().conf_int(POINT))

    def oracle(self, data):
        terms = " + ".join(self.design.known)
        return interval(self.fit(f"{terms} | s(x)", data, penalty=None).smooth().conf_int(POINT))


class Additive(Curve):
    """The same with a curve in each of a third as many controls, the first of which bends."""

    def __init__(self, design):
        super().__init__(replace(design, count=design.count // 3))

    def bent(self, z, direct):
        return direct + np.sin(z[:, 0])

    def ours(self, data):
        return interval(self.fit("s(.)", data).smooth("x").conf_int(POINT))

    def oracle(self, data):
        terms = " + ".join(f"s({name})" for name in ["x", *self.design.known[:10]])
        return interval(self.fit(terms, data, penalty=None).smooth("x").conf_int(POINT))


def plain_lasso(columns, target):
    """The plug-in Lasso of Belloni, Chernozhukov and Hansen, with iterated loadings."""
    from sklearn.linear_model import Lasso

    rows, count = columns.shape
    level = 1.1 * stats.norm.isf(0.1 / np.log(rows) / (2 * count)) / np.sqrt(rows)
    kept = np.argsort(-np.abs(target @ columns))[:5]
    for _ in range(4):
        resid = target - columns[:, kept] @ np.linalg.lstsq(columns[:, kept], target, rcond=None)[0]
        loadings = np.sqrt(resid**2 @ columns**2 / rows)
        kept = np.flatnonzero(
            Lasso(level, fit_intercept=False).fit(columns / loadings, target).coef_
        )
    return kept


def plain_double_selection(data):
    controls = data.iloc[:, 2:].loc[:, lambda frame: frame.std() > 0]
    columns = stats.zscore(controls.to_numpy())
    kept = np.union1d(*(plain_lasso(columns, stats.zscore(data[name].to_numpy())) for name in "yx"))
    formula = f"y ~ {' + '.join(['x', *controls.columns[kept]])}"
    return interval(semipar.plm(formula, data, penalty=None, cov_type="HC1").tidy(terms="x"))


def double_ml(data):
    import doubleml
    from sklearn.linear_model import LassoCV

    learners = (LassoCV(alphas=15, eps=0.02, cv=3, tol=1e-3) for _ in range(2))
    folds = np.arange(len(data)) % 5
    splits = [(np.flatnonzero(folds != at), np.flatnonzero(folds == at)) for at in range(5)]
    model = doubleml.DoubleMLPLR(
        doubleml.DoubleMLData(data, "y", "x"), *learners, draw_sample_splitting=False
    )
    model = model.set_sample_splitting(splits).fit()
    return {"x": [model.coef[0], *model.confint().iloc[0]]}


def cell(task, options, notes, runs=None, label=""):
    """Coverage, and in brackets the median length over the oracle's."""
    ours = run(task, {"semipar": task.ours}, options, runs)
    oracle = run(task, {"oracle": task.oracle}, options, 60)
    notes += failure_notes(label, ours)
    lengths = [study.frame.eval("upper - lower").median() for study in (ours, oracle)]
    return f"{ours.report()['coverage'].item():.2f} ({lengths[0] / lengths[1]:.2f})"


def table(name, kind, designs, variants, options, runs, peers=()):
    rows, notes = [], []
    for label, design in designs.items():
        cells = [cell(kind(design.varied(each)), options, notes, runs, label) for each in variants]
        for peer, count in zip(peers, (runs, max(runs // 10, 2)), strict=False):
            found = run(kind(design), {"": peer}, options, count).report()
            cells.append(f"{found['coverage'].item():.2f}")
        rows.append([label, *cells])
    header = ["confounders", *variants, *["plug-in Lassos", "DoubleML"][: len(peers)]]
    notes.append(
        f"{runs:,} runs"
        + f"; the peers on the first variant, DoubleML with {runs // 10}" * bool(peers)
        + "."
    )
    publish(name, header, rows, options, notes)


def coefficients(options):
    peers = (plain_double_selection, double_ml)
    table("wide coefficients", Coefficient, DESIGNS, VARIANTS, options, options.runs, peers)


def cliff(options):
    counts, rows, notes = (50, 100, 158, 159, 200, 600), [], []
    for label in ("5 of size 1", "5 of size 0.25", "5 of size 1, lognormal"):
        tasks = (Coefficient(replace(DESIGNS[label], count=count)) for count in counts)
        rows.append([label, *(cell(task, options, notes, label=label) for task in tasks)])
    header = ["confounders", *(f"p = {count}" for count in counts)]
    publish("wide cliff", header, rows, options, [*notes, f"{options.runs:,} runs."])


SOME = (
    "5 of size 1",
    "5 of size 0.25",
    "5 of size 1, lognormal",
    "5 of size 0.5, correlated 0.8",
    "1/j",
)


def others(name, kind, options):
    designs = {label: DESIGNS[label] for label in SOME}
    table(name, kind, designs, VARIANTS[:3], options, options.runs // 2)


def lasso_finds(data):
    return {
        "kept": len({f"z{j}" for j in range(5)} & {*semipar.plm("y ~ .", data, focus="x").selected})
    }


def lasso(options):
    rows = []
    for columns in ("normal", "lognormal", "AR(0.9)", "correlated 0.8"):
        designs = (Wide((1,) * 5, columns, variant=variant) for variant in VARIANTS[:3])
        found = (
            run(design, {"": lasso_finds}, options, 100).report()["mean"].item()
            for design in designs
        )
        rows.append([columns, *(f"{kept:.1f}" for kept in found)])
    publish("wide lasso", ["columns", *VARIANTS[:3]], rows, options, ["100 runs."])


PARTS = {
    "coefficients": coefficients,
    "cliff": cliff,
    "curves": partial(others, "wide curves", Curve),
    "additive": partial(others, "wide additive", Additive),
    "selection": partial(others, "wide selection", Selected),
    "lasso": lasso,
}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS, runs=400)
    for part in options.parts:
        PARTS[part](options)
