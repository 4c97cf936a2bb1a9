"""A model of one equation on a Dask frame: a survey of the rows, and then lazy arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from semipar.arrays import Array
from semipar.covariance import Covariance, make_covariance
from semipar.covariance.split_clusters import SplitClusters
from semipar.effects import Effect
from semipar.errors import needs_memory, shown
from semipar.families import Family
from semipar.formula.dependence import HAC, Dependence
from semipar.formula.design import Design, Model, Rows, focus_names
from semipar.formula.dropping import by_gaps, for_singletons, for_zero_weights
from semipar.formula.effects import EffectTerm, bind_effects
from semipar.formula.encoder import Reading
from semipar.formula.equation import CURVE_VALUES, Equation
from semipar.formula.factor import Factor, variables_of
from semipar.formula.frame import Frame
from semipar.formula.parse import ModelFormula
from semipar.formula.partitioned import transforms
from semipar.formula.partitioned.frame import PartitionFrame, Usable
from semipar.formula.partitioned.source import Partitions
from semipar.formula.partitioned.survey import Survey, Wanted, dropped_for_gaps, with_first_values
from semipar.partitions.lazy import Lazy, LazyRows
from semipar.partitions.parts import Reader
from semipar.passes import together
from semipar.sample import Sample
from semipar.terms.linear import Regressors
from semipar.terms.smooth import Smooth


def build_partitioned(
    formula: ModelFormula,
    data: Any,
    scope: Mapping[str, Any],
    dependence: Dependence,
    *,
    focus: Iterable[str],
    weights: Any,
    family: Family,
    **_: bool,
) -> tuple[Design, Sample]:
    """Bind a formula to a Dask frame, with the rows, levels and states that memory would give."""
    dependence, source = _checked(formula, dependence), Partitions(data.copy())
    has_dot = any(term.is_dot for term in formula.smooths)
    schema = with_first_values(source, CURVE_VALUES) if has_dot else PartitionFrame(data._meta)
    model = Model.of(formula, schema, scope, dependence, weights, absorbs_level=False)
    rows, outcome = _Rows(source, model, schema, family, focus_names(focus)), model.outcome

    response = rows.read(partial(_response, outcome.response, family), outcome.response.variables)
    offset = rows.read(outcome.offset, variables_of(outcome.offsets)) if outcome.offsets else None
    shares = None
    if model.weights:
        shares = rows.numbers(Factor(model.weights)) / rows.survey.mean_weight
    effects = [*map(rows.effect, outcome.effects)]
    terms = rows.terms(outcome, focus_names(focus))
    covariance = rows.covariance(dependence.cov_type, effects)
    instruments = rows.terms(model.excluded, [])[0] if model.excluded else None
    sample = model.sample(family, response, offset, terms, instruments, effects, shares, covariance)
    names = outcome.transformed(schema)
    kept = Rows(rows.read(Frame.labels_of, ()), rows.dropped)
    raw, scale = rows.read(partial(_subset, names), names), rows.survey.mean_weight
    text, event = formula.response.formula, rows.survey.event
    return Design(text, outcome, kept, None, None, model.weights, scale, raw, event=event), sample


class _Rows:
    """The rows that a model uses, once its factors have learnt from all of them."""

    def __init__(
        self, source: Partitions, model: Model, schema: Frame, family: Family, focus: list[str]
    ) -> None:
        self._source, self._model, self._family = source, model, family
        self._equations = [model.outcome, *filter(None, [model.excluded])]
        self._clusters = [EffectTerm((Factor(name),), as_category=True) for name in model.groupings]
        # In the order in which a frame in memory is searched for missing values.
        readings = [each.read(schema, each is model.outcome) for each in self._equations]
        names = [[*(f.label for f in own.plain), *own.missing] for own in readings]
        self._names = [
            *dict.fromkeys(
                [*names[0], *filter(None, [model.weights]), *model.groupings, *names[-1]]
            )
        ]
        self._plain = {factor for own in readings for factor in own.plain}
        factors = [model.outcome.response, *(f for each in self._equations for f in each.factors)]
        self._expressions = [factor for factor in dict.fromkeys(factors) if factor.expression]
        for factor in self._expressions:
            if factor.expression and factor.expression.may_mix_rows:
                raise needs_memory(
                    f"{shown(factor.label)} may depend on other rows than its own, and so",
                    "Use center(x) or scale(x), or compute the term as a column.",
                )
        self._waiting = [f for f in self._expressions if f.expression and f.expression.wait()]
        if any(f in self._waiting for term in model.outcome.effects for f in term.all_factors):
            raise needs_memory("A transform inside fe()", "Compute it as a column.")

        self.dropped: dict[str, int] = {}
        self._drop_incomplete()
        examples = self.survey.examples
        model.outcome.absorb_large_categories(
            lambda factor: len(examples[factor,].frame), self.survey.usable, focus
        )
        self._drop_singletons()
        self._learn()

    def read(self, function: Callable[[Frame, Array], Any], variables: Iterable[str]) -> Any:
        """The lazy array that a function makes of a frame's usable rows."""
        return Lazy(Reader(function, tuple(variables)), self._rows)

    def numbers(self, factor: Factor) -> Array:
        """One column of numbers."""
        return self.read(factor.numbers, factor.variables)

    def effect(self, term: EffectTerm) -> Effect:
        """A term on these rows."""
        if term.levels is None:  # The search for singletons has numbered one term already.
            self._number(term)
        codes = self.read(term.codes, variables_of(term.factors))
        return term.with_rows(codes, self.numbers(term.slope) if term.slope else None)

    def terms(self, equation: Equation, focus: list[str]) -> tuple[Regressors, dict[str, Smooth]]:
        """The right-hand side of an equation."""
        matrix = self.read(partial(_matrix, equation), variables_of(equation.encoder.factors))
        curves = [
            (self.read(i.values, i.variables), i.by and self.read(i.by_values, i.by.variables))
            for i in equation.indexes
        ]
        return equation.terms(matrix, curves, focus)

    def covariance(self, kind: str, effects: list[Effect]) -> Covariance:
        """That of a type, with any clusters."""
        if not self._clusters:
            return make_covariance(kind)
        own, known = self.effect(self._clusters[0]), {e.factor: e.codes for e in effects}
        clusters = {own.factor: known.get(own.factor, own.codes)}
        return make_covariance(kind, clusters, partial(SplitClusters, numbered=own.count))

    def _survey(self) -> None:
        model, known = self._model, lambda factor: factor not in self._waiting
        linear = (f for each in self._equations for f in each.encoder.factors)
        wanted: dict[tuple[Factor, ...], Wanted] = {
            (f,): Wanted((f,), f.variables, f.is_plain_category)
            for f in linear
            if known(f) and f not in self._plain
        }
        for term in (*model.outcome.effects, *self._clusters):
            wanted[term.factors] = Wanted(term.factors, variables_of(term.factors), True)
        response = model.outcome.response
        outcome = (response, self._family) if self._family.is_binary and known(response) else None
        self.survey = Survey.of(
            self._source, self._names, model.weights, [*wanted.values()], outcome
        )

    def _use(self, usable: Usable) -> None:
        self._source = replace(self._source, usable=usable, at_hand=self.survey.glance)
        self._rows = LazyRows(self._source, self.survey.usable)

    def _drop_incomplete(self) -> None:
        self._survey()
        found, weights = self.survey, self._model.weights
        missing = {
            name: found.missing[name] for name in by_gaps(found.missing, found.size, found.complete)
        }
        self.dropped = dropped_for_gaps(self._source, missing)
        if zeros := found.complete - found.usable:
            self.dropped |= for_zero_weights(str(weights), zeros, found.complete)
        self._use(Usable(tuple(missing), weights if zeros else None))

    def _drop_singletons(self) -> None:
        typed = [term for term in self._model.outcome.effects if not term.as_category]
        if typed and (singletons := self._number(typed[0])):
            self.dropped |= for_singletons(singletons)
            self._survey_again(replace(self._source.usable, effect=typed[0]))

    def _survey_again(self, usable: Usable) -> None:
        self._source = replace(self._source, usable=usable)
        self._survey()
        self._use(usable)

    def _number(self, term: EffectTerm) -> int:
        """Let a term learn its levels, and count its singletons."""
        examples, levels = self.survey.examples[term.factors], replace(term, slope=None)
        rows = np.repeat(examples.rows, np.minimum(examples.frame.counts, 2))
        kept, term.levels = bind_effects([levels], examples.frame, rows)[1], levels.levels
        return int(np.sum(~kept))

    def _learn(self) -> None:
        glance, rows = self._source.glance.table
        waiting, self._waiting = self._waiting, []
        tasks = (partial(transforms.learn, factor, glance, self.read) for factor in waiting)
        together(self.read(Frame.labels_of, ()), tasks)
        labelled = [factor for factor in self._expressions if factor.cells(glance, rows)]
        for factor in self._expressions:
            factor.check_row_wise("the partitions would be treated differently from each other")
        if {*waiting} & {*labelled, *[self._model.outcome.response] * self._family.is_binary}:
            self._survey_again(self._source.usable)
        for equation in self._equations:
            for factor in equation.encoder.factors:
                if examples := self.survey.examples.get((factor,)):
                    factor.values(examples.frame, examples.rows)


def _checked(formula: ModelFormula, dependence: Dependence) -> Dependence:
    """Refuse what needs memory, before anything is read."""
    cluster = dependence.cluster
    if isinstance(cluster, list | tuple) and len(cluster) == 1:
        cluster = cluster[0]
    effects = {frozenset(span.text for span in call.factors) for call in formula.effects}
    for refused, what, remedy in (
        (formula.selection, f"A model with {formula.choice}()", ""),
        (dependence.cov_type == HAC, "A HAC covariance", "Cluster by the unit or by the period."),
        (
            isinstance(cluster, list | tuple) and len(cluster) == 2,
            "Clustering two ways",
            "Cluster one way.",
        ),
        (
            len(effects) > 1,
            "Absorbing several factors",
            "Keep fe() for the largest, and write C() for the others.",
        ),
        (
            any(len(term.variables) > 1 for term in formula.smooths),
            "A surface",
            "Use a curve in each variable, or by=.",
        ),
        (any(term.shape for term in formula.smooths), "A curve with a shape", "Leave shape out."),
    ):
        if refused:
            raise needs_memory(what, remedy)
    return replace(dependence, cluster=cluster)


def _response(factor: Factor, family: Family, frame: Frame, rows: Array) -> Array:
    return factor.outcome(frame, rows, family)[0]


def _matrix(equation: Equation, frame: Frame, rows: Array) -> Array:
    return equation.encoder.matrix(Reading(frame, equation.encoder.terms, ()), rows)


def _subset(names: list[str], frame: Frame, rows: Array) -> Any:
    return frame.subset(names, rows)
