"""One equation bound to a frame: its terms, its rows and its arrays."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from semipar.arrays import Array
from semipar.effects import Effect
from semipar.errors import FormulaError, IdentificationError, shown, suggestion
from semipar.formula.effects import EffectTerm
from semipar.formula.encoder import Encoder, Reading, is_plain
from semipar.formula.factor import Factor, variables_of
from semipar.formula.frame import Frame, quoted
from semipar.formula.index import Index, check_distinct, check_levels, check_new
from semipar.formula.limits import check_size, is_large_category
from semipar.formula.parse import ModelFormula, Span, parse_terms
from semipar.formula.terms import Expander, Term, label_of
from semipar.formula.values import Cells
from semipar.terms.layout import Inputs
from semipar.terms.linear import LinearTerm, Regressors
from semipar.terms.smooth import Smooth
from semipar.terms.varying import centred_together

#: ``s(.)`` gives a curve only to a column with at least this many distinct values.
CURVE_VALUES = 10


class Equation:
    """Knows how to build an equation's arrays, for the fit and for new rows."""

    def __init__(self, formula: ModelFormula, frame: Frame, scope: Mapping[str, Any]) -> None:
        self._formula = formula
        self._expander = Expander(frame, scope)
        self.response = self._expander.factor(formula.response)
        self.indexes = [
            Index(
                tuple(self._index_factor(span, frame) for span in term.variables),
                term,
                True,
                self._expander.factor(term.by) if term.by else None,
            )
            for term in formula.smooths
            if not term.is_dot
        ]
        self.effects: list[EffectTerm] = []
        for call in formula.effects:
            factors = tuple(dict.fromkeys(map(self._expander.factor, call.factors)))
            term = EffectTerm(factors, self._expander.factor(call.slope) if call.slope else None)
            if term.name not in (other.name for other in self.effects):
                self.effects.append(term)
        self.offsets = [self._expander.factor(span) for span in formula.offsets]
        self._endogenous = (
            self._expander.expand(formula.endogenous, ()) if formula.endogenous else {}
        )
        self._endogenous.pop(frozenset(), None)
        #: Columns that ``s(.)`` sent to the linear part.
        self.too_discrete: list[str] = []

    def expand(self, frame: Frame, reserved: Collection[str], absorbs_level: bool) -> None:
        """Work out the terms, now that it is known which columns the dot must skip."""
        dots = [term for term in self._formula.smooths if term.is_dot]
        terms = self._expander.expand(self._formula.linear, reserved, dotted=bool(dots))
        self.intercept = terms.pop(frozenset(), None) is not None
        self.exogenous = [term for term, _ in terms.values()]
        self.exogenous += [index.all_factors for index in self.indexes if not index.term.endogenous]
        terms = {**self._endogenous, **terms}
        for dot in dots:
            taken = {*reserved, *self._expander.removed}
            for term, typed in terms.values():
                if typed and len(variables := variables_of(term)) == 1:
                    taken.update(variables)
            chosen = self._expander.expand(parse_terms(dot.variables[0]), taken)
            for key, (term, _) in chosen.items():
                if len(term) == 1 and _can_be_curve(term[0], frame):
                    frame.check_for_dot(term[0].label)
                    self.indexes.append(Index(term, dot, False))
                    terms.pop(key, None)
                elif term:
                    self.too_discrete.append(term[0].label)
                    terms.setdefault(key, (term, False))
        self.intercept |= absorbs_level or bool(self.indexes or self.effects)
        self._typed = [typed for _, typed in terms.values()]
        typed_factors = {factor for term, typed in terms.values() if typed for factor in term}
        for name in variables_of(f for t, _ in terms.values() for f in t if f not in typed_factors):
            frame.check_for_dot(name)
        for index in self.indexes:
            if (
                index.by
                and {*index.by.variables} & {*index.variables}
                and index.by.expression is None
            ):
                raise index.term.span.error("by needs another variable than the curve's own.")
            if index.by and frozenset([index.by]) not in terms:
                terms[frozenset([index.by])] = (index.by,), False
                self._typed.append(False)
        absorbed = [i.factors for i in self.indexes if len(i.factors) == 1 and not i.by]
        absorbed += [(e.slope,) for e in self.effects if e.slope]
        self.encoder = Encoder([term for term, _ in terms.values()], self.intercept, absorbed)
        check_size(len(frame), sum(index.term.df or 10 for index in self.indexes), "The curves")
        del self._expander  # It holds the caller's frame and scope.

    def absorb_large_categories(
        self, levels: Callable[[Factor], int], rows: int, focus: Collection[str]
    ) -> None:
        """Treat a ``C()`` whose dummies would be very many as ``fe()``, if it stands alone."""
        uses = Counter(factor for term in self.encoder.terms for factor in term)
        uses.update(index.by for index in self.indexes if index.by)
        named = "\n".join(map(normalised, focus))
        for at, (factor, *others) in reversed([*enumerate(self.encoder.terms)]):
            alone = self.intercept and not others and uses[factor] == 1
            alone &= frozenset([factor]) not in self._endogenous
            if not alone or not factor.is_plain_category or normalised(factor.label) in named:
                continue
            if is_large_category(levels(factor), rows):
                self.effects.insert(0, EffectTerm((factor,), as_category=True))
                del self.encoder.terms[at], self._typed[at]

    @property
    def endogenous(self) -> list[Term]:
        """The linear terms and the curves that need instruments."""
        curves = [index.factors for index in self.indexes if index.term.endogenous]
        return [term for term, _ in self._endogenous.values()] + curves

    @property
    def special(self) -> list[Factor]:
        """The factors inside ``s()``, ``fe()`` and ``offset()``."""
        terms = [*(i.all_factors for i in self.indexes), *(e.all_factors for e in self.effects)]
        return [factor for term in terms for factor in term] + self.offsets

    def offset(self, frame: Frame, rows: Array) -> Array | None:
        """The sum of any offsets."""
        return (
            np.sum([f.numbers(frame, rows) for f in self.offsets], axis=0) if self.offsets else None
        )

    def transformed(self, frame: Frame) -> list[str]:
        """The columns that cannot be read back from the matrix and the indexes."""
        terms = [term for term in self.encoder.terms if not is_plain(term, frame)]
        factors = [f for term in terms for f in term] + self.offsets
        factors += [index.by for index in self.indexes if index.by]
        factors += [
            f for index in self.indexes for f in index.factors if f.expression or index.term.period
        ]
        return list(variables_of(factors))

    @property
    def factors(self) -> list[Factor]:
        """Every factor on the right-hand side."""
        return list(dict.fromkeys([*self.encoder.factors, *self.special]))

    @property
    def variables(self) -> list[str]:
        """Every column on the right-hand side."""
        return list(variables_of(self.factors))

    def column_variables(self, column: int) -> set[str]:
        """The data columns behind one column of the matrix."""
        return {*variables_of(self.encoder.terms[self.encoder.owners[column]])}

    def read(self, frame: Frame, with_response: bool) -> Reading:
        """Load the columns and find the missing values."""
        return Reading(frame, self.encoder.terms, [self.response] * with_response + self.special)

    def arrays(
        self, reading: Reading, rows: Array, focus: Collection[str]
    ) -> tuple[Regressors, dict[str, Smooth]]:
        """The right-hand side at the fit."""
        matrix, frame = self.encoder.matrix(reading, rows), reading.frame
        curves = [(i.values(frame, rows), i.by and i.by_values(frame, rows)) for i in self.indexes]
        return self.terms(matrix, curves, focus)

    def terms(
        self, matrix: Array, curves: Sequence[tuple[Array, Any]], focus: Collection[str]
    ) -> tuple[Regressors, dict[str, Smooth]]:
        """The same from the linear columns, and each index with the values of any ``by``."""
        names, owners = self.encoder.names, self.encoder.owners
        chosen = self._focused(focus)
        endogenous = [frozenset(term) in self._endogenous for term in self.encoder.terms]
        carried = map(self._carried, self.encoder.terms)
        terms = map(_linear_term, self.encoder.terms, self._typed, endogenous, carried, strict=True)
        regressors = Regressors(
            matrix,
            tuple(names),
            np.array([*terms], dtype=object)[owners],
            np.isin(np.arange(len(names)), list(chosen[0])),
            np.arange(len(names)),
            self.intercept,
        )
        pairs = zip(self.indexes, curves, strict=True)
        smooths = [s for index, own in pairs for s in index.smooths(*own, index in chosen[1])]
        check_levels(smooths)
        check_distinct(self.indexes)
        return regressors, {smooth.key: smooth for smooth in centred_together(smooths)}

    def _carried(self, term: Term) -> tuple[str, ...]:
        """The ``by`` variables whose curves a term gives their heights."""
        return tuple(
            by.label
            for by in (index.by for index in self.indexes if index.by)
            if term == (by,)
            or (
                by.levels is not None
                and {*variables_of(term)} == {*by.variables}
                and all(f.levels or f.expression is None for f in term)
            )
        )

    def _focused(self, focus: Collection[str]) -> tuple[set[int], set[Index]]:
        """The columns and the curves that ``focus`` names, by term or by coefficient."""
        columns: dict[str, set[int]] = {}
        curves: dict[str, set[Index]] = {}
        if not focus:
            return set(), set()
        for column, name in enumerate(self.encoder.names):
            term = self.encoder.terms[self.encoder.owners[column]]
            for spelling in (name, label_of(term)):
                columns.setdefault(normalised(spelling), set()).add(column)
        for index in self.indexes:
            curves[normalised(index.name)] = curves[normalised(f"s({index.name})")] = {index}
        exact = {name: {column} for column, name in enumerate(self.encoder.names)}
        for name in focus:
            if normalised(name) not in columns and normalised(name) not in curves:
                options = [*self.encoder.names, *(index.name for index in self.indexes)]
                raise FormulaError(
                    f"focus names {shown(name)}, which is not a term of the model. "
                    f"{suggestion(name, options)}"
                )
        return (
            {
                at
                for name in focus
                for at in exact.get(name) or columns.get(normalised(name), set())
            },
            {at for name in focus for at in curves.get(normalised(name), ())},
        )

    def new_reading(self, frame: Frame) -> Reading:
        """Load new rows, which must have every column: the caller's scope is not searched."""
        check_new(frame, self.factors)
        return self.read(frame, with_response=False)

    def moved(self, frame: Frame, fitted: Regressors, effects: tuple[Effect, ...]) -> Inputs:
        """The inputs of the fitted rows with other values, but in their own effects' levels."""
        reading = Reading(frame, self.encoder.terms, ())
        return self.new_arrays(reading, np.arange(len(frame)), fitted, effects)

    def new_arrays(
        self, reading: Reading, rows: Array, fitted: Regressors, effects: tuple[Effect, ...] = ()
    ) -> Inputs:
        """The columns that a fit kept, and the indexes, of new rows."""
        indexes: dict[str, Array] = {}
        multipliers: dict[str, Array] = {}
        for index in self.indexes:
            indexes |= dict.fromkeys(index.levels, index.values(reading.frame, rows))
            multipliers |= (
                index.multipliers(index.by_values(reading.frame, rows)) if index.by else {}
            )
        matrix = self.encoder.matrix(reading, rows)
        effects = effects or tuple(term.on_new(reading.frame, rows) for term in self.effects)
        for name, alias in fitted.aliases.items():
            if (broken := alias.broken_by(matrix, effects)).any():
                raise IdentificationError(
                    f"The fit says nothing about {reading.frame.describe_rows(rows[broken])} of "
                    f"the new data, whose combination of values it never saw: {shown(name)} "
                    f"{fitted.omitted[name]} in the fitted rows. Drop such rows."
                )
        return Inputs(
            matrix if fitted.count == matrix.shape[1] else matrix[:, fitted.origins],
            indexes,
            effects=effects,
            offset=self.offset(reading.frame, rows),
            multipliers=multipliers,
        )

    def _index_factor(self, span: Span, frame: Frame) -> Factor:
        if span.text not in frame and span.text.isdigit():
            raise span.error(f"For the curve's size write df={span.text}.")
        if span.text in frame and quoted(span.text) != span.text and "." not in span.text:
            raise span.error(f"Write this name in backticks: {quoted(span.text)}.")
        return self._expander.factor(span)


def normalised(name: str) -> str:
    """A term without the differences between how it is typed and how it is printed."""
    return "".join(name.replace("^", "**").replace('"', "'").replace("`", "").split())


def _linear_term(term: Term, typed: bool, endogenous: bool, carries: tuple[str, ...]) -> LinearTerm:
    levels = tuple(len(factor.levels or ()) for factor in term)
    bases = tuple(f"{factor.label}[{factor.base}]" for factor in term if factor.base is not None)
    return LinearTerm(
        tuple(factor.label for factor in term), levels, typed, bases, endogenous, carries=carries
    )


def _can_be_curve(factor: Factor, frame: Frame) -> bool:
    column = frame.column(factor.variables[0])
    if not frame.is_plain(factor.variables[0]):
        present = np.flatnonzero(~frame.missing(factor.variables[0]))
        column = Cells(factor.label, column.iloc[present], frame, present).cleaned()
        if column.dtype != np.float64:
            return False
    values = np.unique(column.to_numpy(dtype=float, na_value=np.nan))
    return len(values[~np.isnan(values)]) >= CURVE_VALUES
