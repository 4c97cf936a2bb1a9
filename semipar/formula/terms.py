"""The algebra of terms: ``+``, ``-``, ``:``, ``*``, ``/``, ``**`` and the dot."""

import re
from collections.abc import Collection, Mapping
from itertools import combinations
from math import comb, prod
from typing import Any

from semipar.errors import shown
from semipar.formula.factor import Factor
from semipar.formula.frame import Frame
from semipar.formula.limits import check_size
from semipar.formula.parse import Chain, Span

Term = tuple[Factor, ...]
#: Terms in formula order, each with whether it was typed. The key makes a:b and b:a one term.
Terms = dict[frozenset[Factor], tuple[Term, bool]]

INTERCEPT: Terms = {frozenset(): ((), True)}


def label_of(term: Term) -> str:
    """A term as the formula has it."""
    return ":".join(factor.label for factor in term)


class Expander:
    """Expands the terms of one equation. The same factor is always the same object."""

    def __init__(self, frame: Frame, scope: Mapping[str, Any]) -> None:
        self._frame = frame
        self._scope = scope
        self._factors: dict[tuple[str, bool], Factor] = {}
        self._reserved: Collection[str] = ()
        self._dotted = False
        #: Columns that the formula subtracts by name.
        self.removed: set[str] = set()

    def factor(self, span: Span) -> Factor:
        """The factor that a token stands for."""
        return self._shared(Factor.read(span, self._frame, self._scope))

    def expand(self, chain: Chain, reserved: Collection[str], dotted: bool = False) -> Terms:
        """The terms of a sum, starting from the intercept. The dot skips reserved columns."""
        self._reserved, self._dotted = reserved, dotted
        return self._sum(chain, dict(INTERCEPT))

    def dot(self, reserved: Collection[str]) -> Terms:
        """A term for every column that is not reserved."""
        factors = (self._shared(Factor(name)) for name in self._frame.names if name not in reserved)
        return {frozenset((factor,)): ((factor,), False) for factor in factors}

    def _shared(self, factor: Factor) -> Factor:
        return self._factors.setdefault((factor.label, factor.expression is None), factor)

    def _terms(self, node: Chain | Span) -> Terms:
        if isinstance(node, Span):
            if node.text == ".":
                self._dotted = True
                return self.dot(self._reserved)
            if node.text == "1":
                return dict(INTERCEPT)
            factor = self.factor(node)
            return {frozenset((factor,)): ((factor,), True)}
        if node.links[-1][0] in "+-":
            return self._sum(node, {})
        terms, rest = self._terms(node.links[0][1]), node.links[1:]
        if rest[0][0] in ("**", "^"):
            for _, exponent in rest:
                terms = self._power(terms, exponent, node.span)
            return terms
        operands = [(operator, self._terms(operand)) for operator, operand in rest]
        # Each star doubles the terms, so they are counted before any is made.
        count = prod(len(right) + 1 for operator, right in operands[:60] if operator == "*")
        check_size(len(self._frame), (len(terms) + 1) * count - 1, shown(node.span.text))
        for operator, right in operands:
            terms = self._cross(operator, terms, right, node.span)
        return terms

    def _sum(self, chain: Chain, terms: Terms) -> Terms:
        for sign, operand in chain.links:
            span = operand if isinstance(operand, Span) else operand.span
            if span.text == "0":
                sign, found = "-" if sign == "+" else "+", INTERCEPT
            else:
                found = self._terms(operand)
            if sign == "+":
                _merge(terms, found)
                check_size(len(self._frame), len(terms), "The formula")
                continue
            if not self._dotted and not any(key in terms or key in INTERCEPT for key in found):
                raise span.error(
                    "A minus removes a term, and this one is not in the model. "
                    "For a difference write I(a - b), and for a name with a hyphen `a-b`."
                )
            for key, (term, _) in found.items():
                terms.pop(key, None)
                if len(term) == 1 and term[0].expression is None:
                    self.removed.add(term[0].label)
        return terms

    def _cross(self, operator: str, left: Terms, right: Terms, span: Span) -> Terms:
        if len(left) == 1 and left.keys() == right.keys():
            raise span.error("A term crossed with itself is that term. For a square write I(x^2).")
        if operator == "%in%":
            left, right, operator = right, left, "/"
        terms = {} if operator == ":" else dict(left)
        if operator == "*":
            _merge(terms, right)
        parents = [_product(*left.values())] if operator == "/" else list(left.values())
        check_size(len(self._frame), len(terms) + len(parents) * len(right), shown(span.text))
        for parent in parents:
            for child in right.values():
                _add(terms, _product(parent, child))
        return terms

    def _power(self, base: Terms, exponent: Chain | Span, span: Span) -> Terms:
        whole = isinstance(exponent, Span) and re.fullmatch("[1-9][0-9]?", exponent.text)
        if len(base) < 2 or not whole:
            raise span.error(
                f"For a power write I({span.text}). Outside I(), (a + b + c)^2 means all "
                "interactions up to that order."
            )
        orders = range(1, min(int(whole[0]), len(base)) + 1)
        count = sum(comb(len(base), order) for order in orders)
        check_size(len(self._frame), count, shown(span.text))
        terms: Terms = {}
        for order in orders:
            for parts in combinations(base.values(), order):
                _add(terms, _product(*parts))
        return terms


def _product(*parts: tuple[Term, bool]) -> tuple[Term, bool]:
    factors = tuple(dict.fromkeys(factor for term, _ in parts for factor in term))
    return factors, all(typed for _, typed in parts)


def _add(terms: Terms, entry: tuple[Term, bool]) -> None:
    _merge(terms, {frozenset(entry[0]): entry})


def _merge(terms: Terms, more: Terms) -> None:
    for key, (term, typed) in more.items():
        if key not in terms or (typed and not terms[key][1]):
            terms[key] = (term, typed)
