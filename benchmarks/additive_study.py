"""The coverage table of Gregory, Mammen and Wahl, and the default additive estimator beside it."""

from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from common import arguments, failure_notes, publish, run

import semipar
from semipar.simulate import Draw, GregoryMammenWahl
from semipar.smoothers import Series

FUNCTIONS = ("sine", "line", "expo", "quad")
POINTS = GregoryMammenWahl.points
#: Rows, curves and active curves; the slides' presmoothing and resmoothing sizes; and their
#: coverage, in hundredths, for the oracle, presmoothing and resmoothing.
SLIDES = {
    (100, 50, 3): (
        (75, 40),
        "95 95 94 94 95 95 93 91 93 94 94 94",
        "92 94 95 97 97 98 83 94 95 94 97 96",
        "92 92 92 93 98 97 78 93 88 93 93 92",
    ),
    (100, 200, 10): (
        (75, 57),
        "94 95 95 95 96 96 93 93 93 94 94 93",
        "92 88 92 97 98 98 70 88 85 88 92 90",
        "90 90 89 93 98 97 67 88 79 87 87 87",
    ),
    (500, 50, 3): (
        (200, 100),
        "97 94 95 93 94 93 94 94 95 93 95 95",
        "94 94 91 97 97 97 92 96 97 94 95 93",
        "94 92 92 96 97 96 90 94 94 92 93 94",
    ),
    (500, 200, 10): (
        (200, 129),
        "95 96 94 95 95 93 94 94 95 94 94 93",
        "90 89 94 98 100 99 80 97 99 93 99 96",
        "88 90 94 98 99 99 75 97 94 93 99 97",
    ),
    (1000, 50, 3): (
        (300, 147),
        "96 94 96 96 94 95 94 94 94 95 95 94",
        "93 92 93 97 96 96 90 94 93 91 94 94",
        "94 90 93 95 94 96 90 93 93 94 92 94",
    ),
    (1000, 200, 10): (
        (300, 162),
        "95 95 93 93 96 93 94 95 93 94 94 93",
        "88 89 93 99 98 99 78 97 99 92 97 94",
        "88 90 93 97 99 98 76 98 96 92 93 92",
    ),
}
HEADER = ["", *(f"{name} {at:g}" for name, at in product(FUNCTIONS, POINTS))]


def at_points(curve, points=POINTS):
    table = curve.conf_int(points)[["estimate", "lower", "upper"]].to_numpy()
    return {("x1", at): row for at, row in zip(points, table, strict=True)}


def band_covers(curve, truth, data):
    band = curve.conf_int(simultaneous=True).dropna()  # There is none inside a gap in the data.
    values = truth(band.index.to_numpy()) - truth(data["x1"].to_numpy()).mean()
    return ((band["lower"] <= values) & (values <= band["upper"])).all()


def default(design, data):
    curve = semipar.additive(design.formula, data).smooth("x1")
    return at_points(curve) | {"band": band_covers(curve, partial(design.curve, 1), data)}


def oracle(design, data, **options):
    """Knows every other curve."""
    others = sum(design.curve(j, data[f"x{j}"]) for j in range(2, design.active + 1))
    known = pd.DataFrame({"y": data["y"] - others, "x1": data["x1"]})
    return at_points(semipar.plm("y ~ s(x1)", known, **options).smooth())


def debiased(data):
    return at_points(semipar.additive("y ~ s(.)", data, method="debiased").smooth("x1"))


def studies(setting, estimators, runs, options):
    """One setting's report for the four functions, its lengths, and its failures."""
    reports, frames, notes = [], [], []
    for function in FUNCTIONS:
        design = GregoryMammenWahl(function, *setting)
        study = run(design, estimators(design), options, runs)
        reports.append(study.report())
        frames.append(study.frame.assign(function=function))
        notes += failure_notes(f"{function}, {label(setting)}", study)
    frame = pd.concat(frames).eval("length = upper - lower").dropna(subset="length")
    lengths = frame.groupby(["estimator", "function", "target"], sort=False)["length"].median()
    return (
        pd.concat(reports).sort_index(level=0, sort_remaining=False, kind="stable"),
        lengths,
        notes,
    )


def label(setting):
    return f"n = {setting[0]}, q = {setting[1]}"


def cells(values):
    return [f"{value:.2f}" for value in values.dropna()]


def default_table(options):
    rows, notes, coverage, ratios, bands = [], [], [], [], []
    for setting in SLIDES:
        report, lengths, failed = studies(
            setting,
            lambda design: {"default": partial(default, design), "oracle": partial(oracle, design)},
            options.runs,
            options,
        )
        ours, ratio = report.loc["default"], lengths["default"] / lengths["oracle"]
        rows += [[label(setting), *cells(ours["coverage"])], ["length", *cells(lengths["default"])]]
        rows.append(["÷ oracle's", *cells(ratio)])
        coverage += ours["coverage"].dropna().tolist()
        ratios, bands = [*ratios, *ratio], [*bands, *ours.loc["band", "mean"]]
        notes += failed
    notes.append(
        f"{options.runs} runs. Coverage is {min(coverage):.3f} to {max(coverage):.3f}, and "
        f"{np.mean(coverage):.3f} on average; {np.sum(np.array(coverage) < 0.92)} of the 72 cells "
        f"are under 0.92. The ratio of median lengths is {np.median(ratios):.2f} in the median "
        f"cell and at most {max(ratios):.2f}. Bands cover {min(bands):.3f} to {max(bands):.3f}."
    )
    publish("additive default", HEADER, rows, options, notes)


@cache
def cross_validated_eta(setting, size):
    """The nodewise Lassos ignore the outcome, so one pilot draw tunes them for a setting."""
    method = semipar.Debiased("legendre", df=size, nodewise_penalty="cv", resmooth=None)
    result = semipar.additive(
        "y ~ s(.)", GregoryMammenWahl("sine", *setting)(0).data, method=method
    )
    return float(result.smooth("x1").tuning.rpartition("eta = ")[2])


def slides_estimators(sizes, design):
    eta = cross_validated_eta((design.rows, design.curves, design.active), sizes[0])
    presmooth = partial(
        semipar.Debiased, "legendre", df=sizes[0], nodewise_penalty=eta, variance="slides"
    )
    coarse, levels = Series("legendre", df=sizes[1]), {}

    def fit(resmooth, data):
        """Both estimators have the same group Lasso, so a draw is cross-validated once."""
        draw = data["y"].to_numpy().tobytes()
        options = {"penalty": levels.get(draw, "cv"), "cov_type": "nonrobust"}
        result = semipar.additive("y ~ s(.)", data, method=presmooth(resmooth=resmooth), **options)
        levels[draw] = result.penalty_level
        return at_points(result.smooth("x1"))

    return {
        "oracle": partial(oracle, design, smoother=coarse, cov_type="nonrobust"),
        "presmoothing": partial(fit, None),
        "resmoothing": partial(fit, coarse),
    }


def slides_table(options):
    rows, notes, runs = [], [], max(2 * options.runs // 5, 2)
    for setting, (sizes, *printed) in SLIDES.items():
        report, _, failed = studies(setting, partial(slides_estimators, sizes), runs, options)
        rows.append([label(setting), *[""] * 12])
        for name, theirs in zip(("oracle", "presmoothing", "resmoothing"), printed, strict=True):
            rows.append([name, *cells(report.loc[name, "coverage"])])
            rows.append(["published", *(f"{int(value) / 100:.2f}" for value in theirs.split())])
        notes += failed
    publish("additive slides", HEADER, rows, options, [*notes, f"{runs} runs."])


def debiased_table(options):
    rows, notes, runs = [], [], max(options.runs // 5, 2)
    for setting in list(SLIDES)[:4]:
        fits = {"debiased": debiased}
        report, _, failed = studies(setting, lambda _, fits=fits: fits, runs, options)
        rows.append([label(setting), *cells(report["coverage"])])
        notes += failed
    publish("additive debiased", HEADER, rows, options, [*notes, f"{runs} runs."])


def skewed_curve(x):
    return 2 * np.log1p(x)


def skewed(generator):
    """400 rows of 100 gamma-like columns, correlated 0.6 with their neighbours."""
    normal = generator.standard_normal((400, 100))
    for j in range(1, 100):
        normal[:, j] = 0.6 * normal[:, j - 1] + 0.8 * normal[:, j]
    x = np.exp(0.6 * normal)
    noise = (generator.chisquare(5, 400) - 5) / np.sqrt(10) * (0.4 + 0.4 * x[:, 0])
    y = skewed_curve(x[:, 0]) + np.sin(2 * x[:, 1]) + 0.6 * x[:, 4] + np.sqrt(x[:, 9]) + noise
    return with_truth(x, y)


def skewed_again(generator):
    """600 rows of 60 gamma columns in groups of four; gamma noise that grows with x1 and x2."""
    x = (
        generator.gamma(1.5, size=(600, 15)).repeat(4, axis=1) + generator.gamma(1, size=(600, 60))
    ) / 2
    noise = (
        (generator.gamma(2, size=600) - 2)
        / np.sqrt(2)
        * np.sqrt(0.3 + 0.3 * x[:, 0] + 0.2 * x[:, 1])
    )
    y = skewed_curve(x[:, 0]) + np.tanh(x[:, 1] - 1) + 0.5 * x[:, 4] - np.exp(-x[:, 20]) * 2 + noise
    return with_truth(x, y)


def with_truth(x, y):
    names = ["y", *(f"x{j + 1}" for j in range(x.shape[1]))]
    level = skewed_curve(x[:, 0]).mean()
    truth = {("x1", at): skewed_curve(at) - level for at in (0.5, 1.0, 2.0)}
    return Draw(pd.DataFrame(np.column_stack([y, x]), columns=names), truth)


def on_skewed(data):
    result = semipar.additive("y ~ s(.)", data)
    return at_points(result.smooth("x1"), (0.5, 1.0, 2.0)) | {
        "band covers": band_covers(result.smooth("x1"), skewed_curve, data),
        "size, zero (x3)": result.smooth("x3").test("zero").pvalue < 0.05,
        "size, linear (x5)": result.smooth("x5").test("linear").pvalue < 0.05,
    }


def lone_signal(function, rows, curves, generator):
    """The slides' columns with one curve only, so that x2 is null but correlated 0.9 with it."""
    design = GregoryMammenWahl(function, rows, curves, 3)
    data = design(generator).data
    return data.assign(y=data["y"] - design.curve(2, data["x2"]) - design.curve(3, data["x3"]))


def rejections(data):
    result = semipar.additive("y ~ s(.)", data)
    pairs = (("x10", "zero"), ("x2", "zero"), ("x1", "linear"), ("x1", "zero"))
    return {f"{name} {null}": result.smooth(name).test(null).pvalue < 0.05 for name, null in pairs}


def tests_table(options):
    long_run = partial(run, options=options, runs=2 * options.runs)
    rows = []
    for size in ((100, 50), (500, 50), (1000, 10)):
        line, quad = (
            long_run(partial(lone_signal, function, *size), {"": rejections})
            .report()["mean"]
            .to_numpy()
            for function in ("line", "quad")
        )
        rows.append(
            [label(size), *(f"{value:.3f}" for value in (*line[:3], quad[1], line[3], quad[2]))]
        )
    header = ["", "zero: unrelated", "zero: beside a line", "linear", "zero: beside a parabola"]
    notes = [f"Rejections at 5%; {2 * options.runs:,} runs."]
    publish("additive tests", [*header, "power, zero", "power, linear"], rows, options, notes)
    rows, notes = [], [f"Coverage, and rejections at 5%; {2 * options.runs:,} runs."]
    for name, design in (("lognormal", skewed), ("gamma, held out", skewed_again)):
        study = long_run(design, {"": on_skewed})
        report = study.report().loc[""]
        rows.append(
            [name, *(f"{value:.3f}" for value in report["coverage"].fillna(report["mean"]))]
        )
        notes = notes + failure_notes(name, study)
    publish("additive skewed", ["columns", *report.index], rows, options, notes)


PARTS = {
    "default": default_table,
    "tests": tests_table,
    "debiased": debiased_table,
    "slides": slides_table,
}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS, runs=500)
    for part in options.parts:
        PARTS[part](options)
