"""From terms to a matrix. Plain columns go straight to numpy, categories through formulaic."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import types
from formulaic.transforms import C

from semipar.arrays import Array
from semipar.errors import DataError, FormulaError, listing, shown
from semipar.formula.factor import Category, Factor, variables_of
from semipar.formula.frame import Frame
from semipar.formula.limits import check_size
from semipar.formula.terms import Term, label_of
from semipar.formula.values import check_finite
from semipar.passes import sum_over_rows
from semipar.terms.linear import INTERCEPT


class Reading:
    """One pass over a frame: the plain columns of some terms, and which rows are complete."""

    def __init__(self, frame: Frame, terms: Sequence[Term], others: Sequence[Factor]) -> None:
        self.frame = frame
        self.plain = {
            term[0]: at for at, term in enumerate(term for term in terms if is_plain(term, frame))
        }
        self.block = frame.numbers([factor.label for factor in self.plain])
        names = [factor.label for factor in self.plain]
        with np.errstate(all="ignore"):
            squares = sum_over_rows(self._squares, len(frame), len(names))
        #: Rows of the block with a missing, infinite or huge value.
        self.suspect = np.flatnonzero(~(squares < 1e200))
        #: For each variable with missing values, where they are.
        self.missing = {names[at]: np.isnan(self.block[at]) for at in self.suspect}
        factors = [factor for term in terms for factor in term if factor not in self.plain]
        self.missing |= {name: frame.missing(name) for name in variables_of([*others, *factors])}

    def _squares(self, part: slice) -> Array:
        return np.einsum("ij,ij->i", self.block[:, part], self.block[:, part])

    def complete(self, rows: Array) -> Array:
        """Those of the rows that have every variable."""
        gaps = [missing for missing in self.missing.values() if missing.any()]
        return rows[~reduce(np.logical_or, gaps)[rows]] if gaps else rows


def is_plain(term: Term, frame: Frame) -> bool:
    """Whether a term is one numeric column as it stands."""
    factor = term[0]
    bare = len(term) == 1 and factor.expression is None and factor.levels is None
    return bare and frame.is_plain(factor.label)


class Encoder:
    """Builds the linear columns of one equation, at the fit and for new rows."""

    def __init__(self, terms: Sequence[Term], intercept: bool, absorbed: Sequence[Term]) -> None:
        self.terms = list(terms)
        # Terms that the model spans without a column decide how categories are coded.
        self._spanned: list[Term] = [()] * intercept + list(absorbed)
        self.names: list[str] = []
        #: For each column, the position of its term.
        self.owners: list[int] = []

    @property
    def factors(self) -> list[Factor]:
        """Those of its terms, each once."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    def matrix(self, reading: Reading, rows: Array) -> Array:
        """The columns on the given rows. The first call fixes levels and names."""
        frame, plain, block = reading.frame, reading.plain, reading.block
        block = block if len(rows) == len(frame) else block[:, rows]
        labels = [factor.label for factor in plain]
        for at in reading.suspect.tolist():
            check_finite(block[at], labels[at], frame, rows)
        for factor in plain:
            factor.learnt = True
        if len(plain) == len(self.terms):
            self._name(labels, list(range(len(labels))))
            return block.T
        values: dict[Factor, Any] = {factor: block[at] for factor, at in plain.items()}
        for term in self.terms:
            for factor in term:
                if factor not in values:
                    values[factor] = factor.values(frame, rows)
        widths = [prod(_width(values[factor]) for factor in term) for term in self.terms]
        widest = self.terms[int(np.argmax(widths))]
        check_size(len(rows), sum(widths), f"The formula, with {shown(label_of(widest))},")
        coded = self._code(values, len(rows))
        names: list[str] = []
        owners: list[int] = []
        for at, term in enumerate(self.terms):
            names += coded[term].names if term in coded else [label_of(term)]
            owners += [at] * (len(names) - len(owners))
        self._name(names, owners)
        matrix = np.empty((len(names), len(rows)))
        starts = np.searchsorted(owners, np.arange(len(self.terms) + 1))
        for term, columns in zip(self.terms, np.split(matrix, starts[1:-1]), strict=True):
            if _is_void(term, values):
                columns[:] = 1.0  # The estimator will name it as a constant.
                continue
            numbers = [values[f] for f in term if isinstance(values[f], np.ndarray)]
            if term in coded:
                # "clip" spares the copy that numpy makes in case of an error.
                coded[term].table.take(coded[term].cases, axis=1, out=columns, mode="clip")
            else:
                columns[:] = numbers.pop(0)
            with np.errstate(over="ignore", invalid="ignore"):
                for factor_values in numbers:
                    columns *= factor_values
            if len(term) > 1 and len(columns):
                check_finite(columns.T, label_of(term), frame, rows)
        return matrix.T

    def _name(self, names: list[str], owners: list[int]) -> None:
        if self.names:
            return
        _check_distinct([*names, INTERCEPT])
        self.names, self.owners = names, owners

    def _code(self, values: dict[Factor, Any], rows: int) -> dict[Term, _Coded]:
        """The terms that hold a category or several columns, with plain numbers set to one."""

        def numeric_part(term: Term) -> frozenset[Factor]:
            return frozenset(f for f in term if not isinstance(values.get(f), Category))

        wanted = [t for t in self.terms if not all(isinstance(values[f], np.ndarray) for f in t)]
        cases = {t: _cases([values[f] for f in t], rows) for t in wanted if not _is_void(t, values)}
        coded: dict[Term, _Coded] = {}
        if not cases:
            return coded
        parts = {numeric_part(term) for term in cases}
        margins = [t for t in (*self._spanned, *self.terms) if frozenset(t) in parts]
        terms = sorted(dict.fromkeys([*margins, *cases]), key=len)
        _check_distinct([factor.label for factor in {f for term in terms for f in term}])
        # formulaic is slow on many rows, so it sees one row for each case of each term.
        seen = np.unique(np.concatenate([examples for examples, _ in cases.values()]))
        context = {f.label: _for_formulaic(values[f], seen) for term in terms for f in term}
        formula = Formula([_formulaic_term(term) for term in terms], _ordering="none")
        try:
            result = formula.get_model_matrix(
                pd.DataFrame(index=range(len(seen))),
                context=context,
                output="numpy",
                na_action="ignore",
            )
        except (FormulaicError, ValueError, TypeError, AttributeError, IndexError) as error:
            terms_named = listing(map(label_of, cases))
            raise FormulaError(f"The contrasts in {terms_named} cannot be made: {error}") from None
        columns, start = np.asarray(result, dtype=float).T, 0
        for term, structure in zip(terms, result.model_spec.structure, strict=True):
            stop = start + len(structure.columns)
            if term in cases:
                examples, numbers = cases[term]
                table = columns[start:stop, np.searchsorted(seen, examples)]
                coded[term] = _Coded(list(structure.columns), table, numbers)
            start = stop
        return coded


class _Coded(NamedTuple):
    """A term's column names, those columns on each distinct case, and each row's case."""

    names: list[str]
    table: Array
    cases: Array


def _is_void(term: Term, values: dict[Factor, Any]) -> bool:
    """Whether a term holds a category with only one level."""
    return any(isinstance(values[f], Category) and _width(values[f]) < 2 for f in term)


def _cases(factors: Sequence[Any], rows: int) -> tuple[Array, Array]:
    """A row for each combination of a term's levels, and each row's combination."""
    if any(isinstance(factor, dict) for factor in factors):
        return np.arange(rows), np.arange(rows)
    categories = [factor for factor in factors if isinstance(factor, Category)]
    codes = np.ravel_multi_index([c.values.codes for c in categories], [*map(_width, categories)])
    cases, distinct = pd.factorize(codes)
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[cases] = np.arange(rows)
    return examples, cases


def _check_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"Two terms would be named {shown(name)}: a column has the name of another term "
                "or of the intercept. Rename the column, or leave it out."
            )


def _width(values: Any) -> int:
    if isinstance(values, Category):
        return len(values.values.categories)
    return len(values) if isinstance(values, dict) else 1


def _for_formulaic(values: Any, rows: Array) -> Any:
    if isinstance(values, Category):
        return C(pd.Series(values.values[rows]), values.contrasts)
    if isinstance(values, dict):
        return {name: column[rows] for name, column in values.items()}
    return np.ones(len(rows))


def _formulaic_term(term: Term) -> types.Term:
    """Factors are looked up by label, so that no name is ever parsed."""
    # formulaic tells factors apart by their text, and a column may be named 1.
    constant = [types.Factor("((1))", eval_method="literal")]
    return types.Term([types.Factor(f.label, eval_method="lookup") for f in term] or constant)
