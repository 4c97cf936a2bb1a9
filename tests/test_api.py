"""For generated frames and formulas, an entry point gives a sound result or a SemiparError."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import semipar

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)

SHAPES = {
    "normal": lambda draws: draws,
    "skewed": lambda draws: np.exp(1.5 * draws),
    "counts": lambda draws: np.round(3 * np.abs(draws)),
    "mostly zero": lambda draws: np.maximum(draws - 0.5, 0),
    "dummy": lambda draws: 1.0 * (draws > 0.5),
    "one row": lambda draws: 1.0 * (draws == draws.max()),
    "year": lambda draws: 2000 + np.round(8 * draws),
}
TERMS = ["b", "c", "I(a^2)", "a:b", "a:c", "poly(b, 2)", "scale(b)", "`a long name, with blanks`"]
SMOOTHERS = ["spline", "series", "kernel", "kernel-ridge", "lasso-series", "lipschitz", "monotone"]
PENALTIES = ["auto", "auto", "cv", "sqrt"]
METHODS = ["double-selection", "debiased"]
ENTRIES = {
    "plm": (semipar.plm, ["s(g)", "s(g)", "s(g, df=4)"], {"smoother": SMOOTHERS}),
    "linear": (semipar.plm, [""], {"penalty": PENALTIES}),
    "selection": (
        semipar.plm,
        ["select(d ~ a + z)", "select(d ~ .)"],
        {"penalty": ["auto", "zhu"]},
    ),
    "heckman": (semipar.heckman, ["select(d ~ a + z)"], {"method": ["ml", "twostep"]}),
    "additive": (
        semipar.additive,
        ["s(g) + s(z)", "s(.)"],
        {"method": METHODS, "penalty": PENALTIES[:3]},
    ),
}


@dataclass
class Case:
    entry: str
    formula: str
    options: dict
    data: pd.DataFrame = field(repr=False)

    def fit(self, data):
        """The coefficient table and fitted values, or the kind of refusal."""
        try:
            result = ENTRIES[self.entry][0](self.formula, data, **self.options)
            return result, result.tidy(), result.fittedvalues.sort_index()
        except semipar.SemiparError as error:
            return type(error)


@st.composite
def cases(draw, entry, wide):
    generator = np.random.default_rng(draw(st.integers(0, 10_000)))
    rows = draw(st.sampled_from([60, 40] if wide else [120, 60, 25, 8, 2]))
    names = ["a", "b", "g", "z", "a long name, with blanks"]
    shapes = st.sampled_from(["normal"] * 3 + list(SHAPES))
    draws = generator.standard_normal((len(names) + 2, rows))
    columns = {name: SHAPES[draw(shapes)](draws[at]) for at, name in enumerate(names)}
    columns |= {f"v{at}": generator.standard_normal(rows) for at in range(70 * wide)}
    data = pd.DataFrame(columns).assign(
        c=generator.choice(["p", "q", "r"], rows, p=[0.6, 0.3, 0.1]),
        d=0.7 + draws[3] + draws[-1] > 0,
        y=2 * draws[0] + np.sin(2 * draws[2]) + 0.5 * draws[-1] + draws[-2],
    )
    data.loc[generator.choice(rows, draw(st.integers(0, 2))), "b"] = np.nan
    _, tails, choices = ENTRIES[entry]
    options = {name: draw(st.sampled_from(values)) for name, values in choices.items()}
    extra = draw(st.sampled_from(["", "", "weights", "cluster"]))
    if extra:
        data[extra] = generator.integers(1, 12, rows)
        options[extra] = extra
    terms = draw(st.lists(st.sampled_from(TERMS), max_size=2, unique=True))
    right = " + ".join(["a", *terms]) + (" + . - z - d" if wide or draw(st.booleans()) else "")
    tail = draw(st.sampled_from(tails))
    return Case(entry, f"y ~ {right}{' | ' * bool(tail)}{tail}", options, data)


def assert_sound(result, table, fitted):
    text, penalised = str(result), getattr(result, "penalty_level", None) is not None
    assert max(map(len, text.splitlines())) <= 80
    # With about as many terms as rows, a term's controls can span it.
    explained = penalised and "No estimate for" in text
    assert explained or np.isfinite(table["estimate"]).all()
    assert np.isfinite(fitted).all()
    known = table[table["se"].notna()]
    assert np.isfinite(known).all(axis=None)
    assert (known["se"] > 0).all()
    if len(known) < len(table) and not penalised:
        assert "No standard error" in " ".join(text.split())


@pytest.mark.parametrize(
    ("entry", "wide"),
    [
        (entry, wide)
        for entry in ENTRIES
        for wide in (False, True)
        if (entry, wide) != ("heckman", True)
    ],
)
def test_results_are_sound_and_invariant(entry, wide):
    fitted_cases = []

    @settings(seeded, max_examples=seeded.max_examples // (5 if wide else 1))
    @given(cases(entry, wide), st.sampled_from([1e-6, 0.3, 1e7]), st.sampled_from([1e5, 7.0, 1e-4]))
    def check(case, unit, outcome_unit):
        data = case.data
        first = case.fit(data)
        moved = {"a": data["a"] * unit, "z": data["z"] / unit, "y": data["y"] * outcome_unit}
        if "s(" in case.formula and "s(.)" not in case.formula:
            moved["g"] = data["g"] * 3 + 1000
        second = case.fit(data.assign(**moved).sample(frac=1, random_state=0))
        if isinstance(first, type) or isinstance(second, type):
            assert first is second
            return
        fitted_cases.append(case)
        assert_sound(*first)
        (_, table, fitted), (_, other, other_fitted) = first, second
        # Iterative solvers stop at a tolerance, far below any standard error.
        assert list(other.index) == list(table.index)
        assert_allclose(other["statistic"], table["statistic"], rtol=1e-4, atol=1e-4)
        assert_allclose(other["se"]["a"] * unit / outcome_unit, table["se"]["a"], rtol=1e-4)
        assert_allclose(other_fitted / outcome_unit, fitted, atol=1e-4 * data["y"].std())

    check()
    assert fitted_cases, "every case was refused"


def test_memory_is_checked_before_it_is_taken(monkeypatch, generator):
    data = {f"x{j}": generator.standard_normal(2000) for j in range(100)}
    monkeypatch.setenv("SEMIPAR_MEMORY_GB", "1.21")
    semipar.plm("x0 ~ .", data)
    with pytest.raises(semipar.FormulaError, match="SEMIPAR_MEMORY_GB"):
        semipar.plm("x0 ~ .", data, penalty="cv")
