"""A whole model bound to data: row masks, weights, clusters and both equations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semipar.arrays import Array
from semipar.covariance import Covariance
from semipar.effects import Effect, FixedEffects
from semipar.errors import DataError, FormulaError, listing, shown
from semipar.families import GAUSSIAN, PROBIT, Family
from semipar.formula.choice import Population, Sides
from semipar.formula.dependence import Dependence
from semipar.formula.dropping import (
    checked_weights,
    for_singletons,
    for_zero_weights,
    no_rows,
    without_gaps,
)
from semipar.formula.effects import bind_effects
from semipar.formula.equation import Equation
from semipar.formula.factor import variables_of
from semipar.formula.frame import Frame
from semipar.formula.instruments import expand_instrumented
from semipar.formula.parse import ModelFormula
from semipar.formula.values import Cells
from semipar.memory import MANY_COPIES, check_memory
from semipar.partitions.lazy import by_row
from semipar.sample import Instruments, Sample, SelectedSample
from semipar.terms.linear import Regressors
from semipar.terms.smooth import Smooth

_INDEPENDENT = Dependence()


@dataclass(frozen=True, eq=False)
class Rows:
    """The labels of the rows that an equation uses, and why others were dropped."""

    labels: pd.Index
    dropped: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Design:
    """All that a result needs to label its numbers and to read new rows."""

    formula: str
    outcome: Equation
    rows: Rows
    selection: Equation | None
    selection_rows: Rows | None
    weights: str | None
    #: The mean of the weights, which the sample holds divided by it.
    weight_scale: float
    #: Raw variables that curves and marginal effects are stated in, on the first equation's rows.
    raw: pd.DataFrame
    excluded: frozenset[str] = frozenset()
    #: The value of a binary outcome that counts as one, in words.
    event: str = ""
    #: With ``treat()`` or ``switch()``, how the outcome's columns become the regression's.
    sides: Sides | None = None

    def on(self, rows: Array, reason: str) -> Design:
        """The design of some of its rows, and why the others were dropped."""
        if not (lost := len(self.rows.labels) - len(rows)):
            return self
        kept = Rows(self.rows.labels[rows], {**self.rows.dropped, reason: lost})
        return replace(self, rows=kept, raw=by_row(pd.DataFrame.take, self.raw, rows))

    def variables(self, sample: Sample) -> pd.DataFrame:
        """The data behind the outcome equation; zero for a plain column that was left out."""
        blocks = {s.variables: s.whole for s in sample.smooths.values()}
        blocks = {sample.linear.names: sample.linear.matrix} | blocks
        return by_row(_variables, self.outcome.variables, blocks, self.raw)


def _variables(
    names: list[str], blocks: Mapping[tuple[str, ...], Array], raw: pd.DataFrame
) -> pd.DataFrame:
    found = dict.fromkeys(names, np.broadcast_to(0.0, len(next(iter(blocks.values())))))
    for own, block in blocks.items():
        found |= zip(own, block.T, strict=True)
    found |= {name: column.array for name, column in raw.items()}
    return pd.DataFrame({name: found[name] for name in names}, copy=False)


class Model(NamedTuple):
    """A formula's equations with their terms worked out, and the columns that options name."""

    outcome: Equation
    selection: Equation | None
    #: The excluded instruments.
    excluded: Equation | None
    weights: str | None
    groupings: list[str]

    @classmethod
    def of(
        cls,
        formula: ModelFormula,
        frame: Frame,
        scope: Mapping[str, Any],
        dependence: Dependence,
        weights: Any,
        absorbs_level: bool,
    ) -> Model:
        """Bind a formula to a frame's columns."""
        weights = None if weights is None else frame.named("weights", weights)
        groupings = dependence.columns(frame)
        outcome = Equation(formula, frame, scope)
        selection = Equation(formula.selection, frame, scope) if formula.selection else None
        equations = [selection, outcome] if selection else [outcome]
        used = variables_of([*outcome.special, *(equation.response for equation in equations)])
        reserved = {*filter(None, [weights]), *groupings, *used}
        excluded = Equation(formula.instruments, frame, scope) if formula.instruments else None
        if excluded:
            expand_instrumented(formula, outcome, excluded, frame, reserved)
        else:
            for equation in equations:
                equation.expand(frame, reserved, absorbs_level and equation is outcome)
        _check_sides(outcome, [*equations, *filter(None, [excluded])])
        if (
            selection
            and formula.choice != "select"
            and {*selection.response.variables} & {*outcome.variables}
        ):
            raise FormulaError(
                f"{formula.choice}() brings {shown(selection.response.label)} into the outcome "
                "equation, so leave it out there. switch() lets every coefficient differ by side."
            )
        return cls(outcome, selection, excluded, weights, groupings)

    def sample(
        self,
        family: Family,
        response: Array,
        offset: Array | None,
        terms: tuple[Regressors, dict[str, Smooth]],
        instruments: Regressors | None,
        effects: list[Effect],
        weights: Array | None,
        covariance: Covariance,
    ) -> Sample:
        """That of a model without a selection equation, from arrays in memory or lazy ones."""
        linear, smooths = terms
        return Sample(
            self.outcome.response.label,
            response - offset if offset is not None and family.is_linear else response,
            linear,
            covariance,
            smooths,
            weights,
            FixedEffects(effects, weights) if effects else None,
            Instruments(instruments) if instruments else None,
            offset,
            family,
        )


def build_design(
    formula: ModelFormula,
    data: Any,
    scope: Mapping[str, Any],
    dependence: Dependence = _INDEPENDENT,
    *,
    focus: Iterable[str] = (),
    weights: Any = None,
    absorbs_level: bool = False,
    absorbs_categories: bool = False,
    family: Family = GAUSSIAN,
) -> tuple[Design, Sample | SelectedSample]:
    """Bind a formula to data. Missing values go first, and then terms are computed."""
    frame = Frame(data)
    if len(frame) == 0:
        raise no_rows()
    frame.check_alignment()
    model = Model.of(formula, frame, scope, dependence, weights, absorbs_level)
    outcome, selection, excluded, weights, groupings = model
    first = (selection or outcome).read(frame, with_response=True)
    for name in filter(None, (weights, *groupings)):
        first.missing[name] = frame.missing(name)
    if excluded:
        first.missing |= (more := excluded.read(frame, with_response=False)).missing
    rows = np.arange(len(frame))
    rows, dropped = without_gaps(rows, first.complete(rows), first.missing)
    weight_values = checked_weights(Cells.of_column(frame, weights, rows)) if weights else None
    if weight_values is not None and (zero := int(np.sum(weight_values == 0))):
        dropped |= for_zero_weights(str(weights), zero, len(rows))
        rows, weight_values = rows[weight_values > 0], weight_values[weight_values > 0]
    if absorbs_categories:
        outcome.absorb_large_categories(
            lambda f: f.labels(frame, rows).count, len(rows), focus_names(focus)
        )
    effects, repeated = bind_effects(outcome.effects, frame, rows)
    if singletons := int(np.sum(~repeated)):
        dropped |= for_singletons(singletons)
        rows, weight_values = (
            rows[repeated],
            None if weight_values is None else weight_values[repeated],
        )
    scale = 1.0 if weight_values is None else float(weight_values.mean())
    weight_values = None if weight_values is None else weight_values / scale
    known = {effect.factor: effect.codes for effect in effects}
    covariance = dependence.covariance(groupings, frame, rows, known)
    kept = Rows(frame.labels_of(rows), dropped)
    text = formula.response.formula

    if selection is None:
        response, event = outcome.response.outcome(frame, rows, family)
        offset = outcome.offset(frame, rows)
        terms = outcome.arrays(first, rows, focus_names(focus))
        raw = frame.subset(outcome.transformed(frame), rows)
        instruments = excluded.arrays(more, rows, ())[0] if excluded else None
        sample = model.sample(
            family, response, offset, terms, instruments, effects, weight_values, covariance
        )
        return Design(text, outcome, kept, None, None, weights, scale, raw, event=event), sample

    chosen = selection.response.indicator(frame, rows)
    _check_both_groups(selection.response.label, chosen, dropped)
    regressors, _ = selection.arrays(first, rows, ())
    check_memory(len(rows), regressors.count, MANY_COPIES)
    second = outcome.read(frame, with_response=True)
    selected = rows[chosen == 1] if formula.choice == "select" else rows
    seen, lost = without_gaps(selected, second.complete(selected), second.missing)
    observed = np.searchsorted(rows, seen) if len(rows) < len(frame) else seen
    response, event = outcome.response.outcome(frame, seen, family)
    linear, smooths = outcome.arrays(second, seen, focus_names(focus))
    seen_weights = None if weight_values is None else weight_values[observed]
    included = set(outcome.variables)
    both = SelectedSample(
        Sample(
            outcome.response.label,
            response,
            linear,
            covariance.on(observed),
            smooths,
            None if seen_weights is None else seen_weights / seen_weights.mean(),
            family=family,
        ),
        Sample(
            selection.response.label,
            chosen,
            regressors,
            covariance,
            {},
            weight_values,
            family=PROBIT,
        ),
        observed,
        frozenset(
            name
            for column, name in enumerate(regressors.names)
            if selection.column_variables(column) - included
        ),
    )
    raw = frame.subset(dict.fromkeys([*outcome.variables, *selection.variables]), rows)
    seen_rows = Rows(frame.labels[seen], lost)
    design = Design(
        text, outcome, seen_rows, selection, kept, weights, scale, raw, both.excluded, event
    )
    if formula.choice == "select":
        return design, both
    sides, both = _on_both_sides(
        design, both, frame, rows, formula.choice == "switch", absorbs_level
    )
    return replace(design, sides=sides), both


def _on_both_sides(
    design: Design,
    both: SelectedSample,
    frame: Frame,
    rows: Array,
    switches: bool,
    absorbs_level: bool,
) -> tuple[Sides, SelectedSample]:
    """Effects are for all the rows that have the regressors, with an outcome or without."""
    assert design.selection is not None
    reading, inputs = design.outcome.read(frame, with_response=False), both.outcome.inputs
    if len(known := reading.complete(rows)) > both.outcome.size:
        inputs = design.outcome.new_arrays(reading, known, both.outcome.linear)
    excluded = sorted({*design.selection.variables} - {*design.outcome.variables})
    values = design.raw.groupby(excluded, observed=True).ngroups if excluded else 1
    population = Population(inputs, np.searchsorted(rows, known))
    return Sides.split(replace(both, excluded_values=values), switches, absorbs_level, population)


def focus_names(focus: Any) -> list[str]:
    """The terms that ``focus`` names."""
    if focus is None:
        return []
    return [str(name) for name in ([focus] if np.isscalar(focus) else focus)]


def _check_sides(outcome: Equation, equations: list[Equation]) -> None:
    for equation in equations:
        for response in dict.fromkeys((outcome.response, equation.response)):
            for factor in equation.factors:
                same = factor.label == response.label
                alone = len(response.variables) == 1 and response.variables[0] in factor.variables
                if same or alone:
                    raise FormulaError(
                        f"{shown(response.label)} is explained by the model, so "
                        f"{shown(factor.label)} cannot be a regressor. Remove it from the right."
                    )


def _check_both_groups(name: str, chosen: Array, dropped: Mapping[str, int]) -> None:
    if chosen.min() == chosen.max():
        cause = "Pass the rows that are not selected too."
        if dropped:
            cause = (
                f"Rows were dropped for {listing(dropped)}: a variable that is seen only in "
                "selected rows cannot be in the selection equation."
            )
        raise DataError(
            f"The selection indicator {shown(name)} is {chosen[0]:g} in all {len(chosen):,} usable "
            f"rows, and a selection model needs rows of both kinds. {cause}"
        )
