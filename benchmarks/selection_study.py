"""Zhu's Table 1, the default selection estimator on the same draws, and the diagnostics."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from common import arguments, failure_notes, publish, run

import semipar
from semipar.simulate import Draw, Zhu
from semipar.smoothers import Lipschitz

#: Table 1 of Zhu (2017), from 100 runs.
PAPER = {
    ("A", 0.0): (0.234, 0.723, 0.767, 0, 0.373, 2, 4.2),
    ("A", 0.9): (0.230, 0.686, 0.773, 0, 0.398, 2, 4.2),
    ("B", 0.0): (0.230, 0.734, 0.768, 3e-6, 0.374, 3.1, 4.2),
    ("B", 0.9): (0.222, 0.668, 0.782, -3e-6, 0.412, 2.4, 4.2),
}
COLUMNS = ("λ", "β₁", "β₂₀₀", "other β", "l2 error", "β selected", "θ selected")


def by_paper(design, data):
    result = semipar.plm(design.formula, data, smoother=Lipschitz(L=1), penalty="zhu")
    coef = result.lasso_params
    values = (
        result.penalty_level,
        coef.iloc[0],
        coef.iloc[-1],
        coef.iloc[1:-1].mean(),
        np.linalg.norm(coef - design.coefficients),
        len(result.selected),
        len(result.selection.selected),
    )
    return dict(zip(COLUMNS, values, strict=True))


def by_default(design, data):
    result = semipar.plm(design.formula, data)
    table = result.tidy(terms=design.coefficients.index[[0, 1, 3, -1]])
    found = dict(zip(table.index, table[["estimate", "lower", "upper"]].to_numpy(), strict=True))
    return found | {"l2": np.linalg.norm(result.post_lasso_params - design.coefficients)}


def by_oracle(design, data):
    """Knows which terms have large coefficients, in both equations."""
    coef = semipar.plm("y ~ x1 + x200 | select(d ~ x1 + x2 + x3 + z1)", data).params
    return {"l2": np.linalg.norm(design.coefficients.sub(coef, fill_value=0))}


def table_one(options):
    rows, default_rows, notes, default_notes, apart = [], [], [], [], []
    for (name, rho), printed in PAPER.items():
        design, label = Zhu(name, rho), f"{name}, ρ = {rho:g}"
        fits = {"zhu": partial(by_paper, design), "default": partial(by_default, design)}
        study = run(design, fits | {"oracle": partial(by_oracle, design)}, options)
        oracle = study.report().loc[("oracle", "l2"), "mean"] / printed[4]
        ours, default = study.report().loc["zhu"], study.report().loc["default"]
        cells = [f"{row['mean']:.3g} ({row['mean_se']:.1g})" for _, row in ours.iterrows()]
        rows += [[label, *cells], ["paper", *(f"{value:g}" for value in printed)]]
        # The paper's own 100 runs have a Monte Carlo error too.
        error = ours["mean_se"] * np.sqrt(1 + ours["runs"] / 100)
        apart += [
            f"{column} in {label}"
            for column in ours.index[abs(ours["mean"] - np.array(printed)) > 2 * error]
        ]
        l2 = default.loc["l2", "mean"]
        covers = (f"{value:.3f}" for value in default["coverage"].drop("l2"))
        default_rows.append(
            [label, f"{l2:.3f}", f"{l2 / printed[4]:.3f}", f"{oracle:.3f}", *covers]
        )
        for note in failure_notes(label, study):
            (default_notes if "default:" in note[0] else notes).append(note)
    notes.append(f"{options.runs:,} runs; Monte Carlo errors in parentheses.")
    notes.append(
        f"More than two joint Monte Carlo errors from the paper: {'; '.join(apart) or 'none'}."
    )
    publish("zhu table", ["design", *COLUMNS], rows, options, notes)
    design = Correlated()
    study = run(design, {"default": partial(by_default, design)}, options)
    default = study.report().loc["default"]
    covers = (f"{value:.3f}" for value in default["coverage"].drop("l2"))
    default_rows.append(["correlated", f"{default.loc['l2', 'mean']:.3f}", "", "", *covers])
    header = [
        "design",
        "l2 error",
        "share of the paper's",
        "oracle's share",
        "β₁",
        "β₂",
        "β₄",
        "last β",
    ]
    default_notes += [f"{options.runs:,} runs.", *failure_notes("correlated", study)]
    publish("zhu default", header, default_rows, options, default_notes)


class Correlated:
    """400 rows of 300 normal columns, correlated 0.5 with their neighbours; 150 are excluded."""

    coefficients = pd.Series(0.0, [f"x{j + 1}" for j in range(150)])
    coefficients.iloc[[0, 2, 9, -1]] = 1.0, -0.6, 0.5, 0.8
    formula = f"y ~ {' + '.join(coefficients.index)} | select(d ~ .)"

    def __call__(self, generator):
        columns = generator.standard_normal((400, 300))
        for j in range(1, 300):
            columns[:, j] = 0.5 * columns[:, j - 1] + np.sqrt(0.75) * columns[:, j]
        first, other = generator.standard_normal((2, 400))
        chosen = columns[:, [0, 1, 20, 160, 200]] @ [0.4, 0.4, -0.5, 0.6, -0.5] + 0.3 + first > 0
        y = columns[:, :150] @ self.coefficients.to_numpy() - 0.7 * first + np.sqrt(0.51) * other
        names = ["y", "d", *self.coefficients.index, *(f"z{j + 1}" for j in range(150))]
        data = pd.DataFrame(
            np.column_stack([np.where(chosen, y, np.nan), chosen, columns]), columns=names
        )
        return Draw(data, self.coefficients.iloc[[0, 1, 3, -1]].to_dict())


@dataclass(frozen=True)
class Narrow:
    """The outcome's error is `tie` times a function of the selection error, plus noise."""

    rows: int
    bias: str = "normal"
    tie: float = 0.7
    instrument: float = 1.0

    formula = "y ~ x1 + x2 | select(d ~ x1 + x2 + z)"

    def __call__(self, generator):
        x1, x2, z, first, other = generator.standard_normal((5, self.rows))
        chosen = 0.3 + 0.8 * x1 - 0.5 * x2 + self.instrument * z + first > 0
        shared = first if self.bias == "normal" else 1.5 * (first**2 - 1) + 0.5 * first
        y = np.where(chosen, 1 + x1 + 0.5 * x2 + self.tie * shared + 0.7 * other, np.nan)
        data = pd.DataFrame({"y": y, "d": chosen, "x1": x1, "x2": x2, "z": z})
        return Draw(data, {"x1": 1.0, "x2": 0.5})


ESTIMATORS = {
    "semiparametric": partial(semipar.plm, Narrow.formula),
    "two-step": partial(semipar.heckman, Narrow.formula, method="twostep"),
    "ML": partial(semipar.heckman, Narrow.formula),
}


def other_bias(options):
    rows, notes = [], []
    for bias, size in (("normal", 1000), ("skewed", 400), ("skewed", 1500), ("skewed", 10_000)):
        label, study = f"{bias}, n = {size:,}", run(Narrow(size, bias), ESTIMATORS, options)
        report = study.report()
        cells = [
            f"{report.loc[(e, 'x1'), 'coverage']:.3f} ({report.loc[(e, 'x1'), 'bias']:+.3f})"
            for e in ESTIMATORS
        ]
        rows.append([label, *cells])
        notes += failure_notes(label, study)
    notes.append(f"Coverage for x1, with the bias in parentheses; {options.runs:,} runs.")
    publish("selection bias", ["errors", *ESTIMATORS], rows, options, notes)


TESTS = {
    "excluded variables": (
        "semiparametric",
        "exclusion_test",
        {"instrument": 0},
        {"instrument": 0.15},
    ),
    "no selection, plm": ("semiparametric", "no_selection_test", {"tie": 0}, {"tie": 0.4}),
    "no selection, two-step": ("two-step", "no_selection_test", {"tie": 0}, {"tie": 0.4}),
    "ρ = 0, Wald": ("ML", "rho_wald_test", {"tie": 0}, {"tie": 0.4}),
    "ρ = 0, likelihood ratio": ("ML", "rho_lr_test", {"tie": 0}, {"tie": 0.4}),
    "normality": ("semiparametric", "normality_test", {}, {"bias": "skewed"}),
}


def rejects(estimator, test, data):
    return {"rejects": getattr(ESTIMATORS[estimator](data).diagnostics, test).pvalue < 0.05}


def diagnostics(options):
    rows, notes = [], []
    for name, (estimator, test, *variants) in TESTS.items():
        fits = {name: partial(rejects, estimator, test)}
        studies = [run(Narrow(1000, **variant), fits, options) for variant in variants]
        rows.append([name, *(f"{study.report()['mean'].item():.3f}" for study in studies)])
        notes += [note for study in studies for note in failure_notes(name, study)]
    notes.append(f"Rejections at 5%, n = 1,000; {options.runs:,} runs.")
    publish("selection tests", ["test", "size", "power"], rows, options, notes)


PARTS = {"table1": table_one, "bias": other_bias, "tests": diagnostics}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS, runs=1000)
    for part in options.parts:
        PARTS[part](options)
