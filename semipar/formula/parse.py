"""The grammar: formula text to a ``ModelFormula``, before any data is seen."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from formulaic.errors import FormulaSyntaxError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from semipar.errors import FormulaError, shown, suggestion
from semipar.formula.limits import MAX_DF, MAX_FORMULA_LENGTH, MAX_NESTING
from semipar.smoothers.shapes import SHAPES

STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_QUOTED = re.compile(rf"`[^`]*`|{STRING}")
_PRECEDENCE = (("+", "-"), ("*", "/", "%in%"), (":",), ("**", "^"))
_EXAMPLE = 'A formula looks like "y ~ x1 + x2 | s(g)".'


@dataclass(frozen=True)
class Span:
    """A stretch of the formula, which can point at itself in an error."""

    formula: str
    #: The formula with quoted text blotted out, so that it is never taken for syntax.
    masked: str
    start: int
    stop: int

    @property
    def text(self) -> str:
        """The text as typed."""
        return self.formula[self.start : self.stop]

    @property
    def syntax(self) -> str:
        """The text with quoted parts blotted out."""
        return self.masked[self.start : self.stop]

    def part(self, start: int, stop: int) -> Span:
        """The stretch between two positions of the formula, less surrounding blanks."""
        text = self.masked[start:stop]
        start += len(text) - len(text.lstrip())
        return Span(self.formula, self.masked, start, start + len(text.strip()))

    def split(self, separator: str) -> list[Span]:
        """Cut at a character that stands outside all brackets."""
        cuts = [self.start - 1]
        cuts += [at for at, char, depth in self._marks() if char == separator and depth == 0]
        return [self.part(left + 1, right) for left, right in pairwise([*cuts, self.stop])]

    def arguments(self, function: str) -> Span | None:
        """What stands in the brackets, if this is one call of the function."""
        opening = re.match(rf"{function}\(", self.syntax)
        if opening is None:
            return None
        closing = next(at for at, char, depth in self._marks() if char == ")" and depth == 0)
        return self.part(self.start + opening.end(), closing) if closing == self.stop - 1 else None

    def check_brackets(self) -> None:
        """Refuse brackets that do not pair up or that nest too deep."""
        opened: list[tuple[int, str]] = []
        for at, char, _ in self._marks():
            if char in "([{":
                opened.append((at, ")]}"["([{".index(char)]))
                if len(opened) > MAX_NESTING:
                    raise self.part(at, at + 1).error(f"Brackets nest at most {MAX_NESTING} deep.")
            elif char in ")]}" and (not opened or opened.pop()[1] != char):
                raise self.part(at, at + 1).error("This bracket closes nothing. Remove it.")
        if opened:
            raise self.part(opened[-1][0], opened[-1][0] + 1).error("This bracket is never closed.")

    def _marks(self) -> Iterator[tuple[int, str, int]]:
        depth = 0
        for mark in re.finditer(r"[()\[\]{},~|]", self.syntax):
            depth -= mark[0] in ")]}"
            yield self.start + mark.start(), mark[0], depth
            depth += mark[0] in "([{"

    def error(self, message: str) -> FormulaError:
        """An error with this stretch marked under the formula."""
        first = max(self.start - 36, 0)
        line = re.sub(r"[\s\x00-\x1f]", " ", self.formula[first : first + 76])
        marks = " " * (self.start - first) + "^" * min(max(self.stop - self.start, 1), 40)
        return FormulaError(f"{message}\n    {line}\n    {marks}")


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of equal precedence; each operator precedes its operand."""

    span: Span
    links: tuple[tuple[str, Chain | Span], ...]


@dataclass(frozen=True)
class SmoothTerm:
    """An ``s()`` call."""

    span: Span
    variables: tuple[Span, ...]
    df: int | None
    shape: tuple[str, ...]
    period: float | None
    by: Span | None = None
    endogenous: bool = False

    @property
    def is_dot(self) -> bool:
        """Whether it is ``s(.)``, with or without columns taken off."""
        first = self.variables[0].syntax
        return len(self.variables) == 1 and first.partition("-")[0].strip() == "."


@dataclass(frozen=True)
class EffectCall:
    """An ``fe()`` call, and the variable that it may give slopes to."""

    span: Span
    factors: tuple[Span, ...]
    slope: Span | None = None


@dataclass(frozen=True)
class ModelFormula:
    """One equation, and the selection equation that may go with it."""

    response: Span
    linear: Chain
    smooths: tuple[SmoothTerm, ...]
    selection: ModelFormula | None
    effects: tuple[EffectCall, ...] = ()
    #: The linear terms on the left of ``iv()``, and those on its right as an equation.
    endogenous: Chain | None = None
    instruments: ModelFormula | None = None
    offsets: tuple[Span, ...] = ()
    #: The call that holds the selection equation: "select", "treat" or "switch".
    choice: str = "select"

    @property
    def has_dot(self) -> bool:
        """Whether it takes in all other columns."""
        return _has_dot(self.linear) or any(s.variables[0].text[:1] == "." for s in self.smooths)


def _has_dot(node: Chain | Span) -> bool:
    return node.text == "." if isinstance(node, Span) else any(_has_dot(n) for _, n in node.links)


def parse(formula: str) -> ModelFormula:
    """Read a formula."""
    if not isinstance(formula, str):
        raise FormulaError(f"The formula must be text, not {type(formula).__name__}. {_EXAMPLE}")
    if len(formula) > MAX_FORMULA_LENGTH:
        raise FormulaError(
            f"The formula has {len(formula):,} characters, and the limit is "
            f"{MAX_FORMULA_LENGTH:,}. Write . for all other columns."
        )
    masked = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), formula)
    whole = Span(formula, masked, 0, len(formula))
    if stray := re.search("[`'\"]", masked):
        raise whole.part(*stray.span()).error("This quote is never closed.")
    whole.check_brackets()
    return _equation(whole)


def parse_terms(span: Span) -> Chain:
    """Read a sum of terms."""
    reader = _Reader(span)
    terms = reader.chain(0)
    reader.expect_end()
    assert isinstance(terms, Chain)
    return terms


def _equation(span: Span) -> ModelFormula:
    sides = span.split("~")
    if len(sides) != 2 or not sides[0].text:
        raise span.error(f"An equation needs one ~, with the outcome on its left. {_EXAMPLE}")
    return _right_side(*sides)


def _right_side(response: Span, right: Span) -> ModelFormula:
    parts = right.split("|")
    linear, smooths, effects, offsets = [], [], [], []
    selections: list[ModelFormula] = []
    endogenous, instruments, choice = None, None, "select"
    for part in parts:
        for sign, term in parse_terms(part).links:
            smooth = term.arguments("s") if isinstance(term, Span) else None
            call = (
                re.match(r"(select|treat|switch)\(", term.syntax)
                if isinstance(term, Span)
                else None
            )
            selection = term.arguments(call[1]) if call and isinstance(term, Span) else None
            where = term if isinstance(term, Span) else term.span
            if sign == "+" and smooth is not None:
                smooths.append(_smooth(where, smooth))
            elif sign == "+" and call and selection is not None:
                selections.append(_selection(where, selection, bool(selections)))
                choice = call[1]
            elif sign == "+" and isinstance(term, Span) and (inside := term.arguments("iv")):
                if instruments:
                    raise term.error("Write one iv() with all the terms: iv(a + b ~ z1 + z2).")
                endogenous, curves, instruments = _instrumented(term, inside, response)
                smooths = [*curves, *smooths]
            elif sign == "+" and isinstance(term, Span) and (inside := term.arguments("offset")):
                offsets.append(_single_term(inside, "An offset"))
            elif sign == "+" and (calls := _effects(term)):
                effects += calls
            elif part is parts[0] or sign == "-":
                linear.append((sign, term))
            elif isinstance(term, Span) and term.arguments("te"):
                raise term.error("For a surface, write s(a, b) in place of te(a, b).")
            else:
                raise where.error(
                    "Only s(), fe(), iv(), offset(), select(), treat() and switch() can follow the "
                    "bar. Write "
                    f"s({where.text}) for a curve or fe({where.text}) for fixed effects, or move "
                    "the term before the bar."
                )
    return ModelFormula(
        _single_term(response),
        Chain(right, tuple(linear)),
        tuple(smooths),
        selections[0] if selections else None,
        tuple(effects),
        endogenous,
        instruments,
        tuple(offsets),
        choice,
    )


def _instrumented(
    call: Span, inside: Span, response: Span
) -> tuple[Chain, list[SmoothTerm], ModelFormula]:
    """The endogenous linear terms and curves of ``iv()``, and its instruments."""
    sides = inside.split("~")
    if len(sides) != 2 or not all(side.text for side in sides) or len(inside.split("|")) > 1:
        raise call.error("iv() holds the endogenous terms and their instruments: iv(educ ~ near).")
    left, right = (_right_side(response, side) for side in sides)
    special = any(f.effects or f.selection or f.instruments or f.offsets for f in (left, right))
    if left.has_dot or special:
        raise call.error("iv() takes named terms on its left, and no fe(), offset() or select().")
    if any(curve.by for curve in left.smooths):
        raise call.error("An endogenous curve takes no by. Fit each level's rows on their own.")
    if right.smooths:
        raise right.smooths[0].span.error(
            "An instrument takes no s(). For an endogenous curve, a bare number gets a spline by "
            "itself; otherwise write bs(z, df=5)."
        )
    return left.linear, [replace(curve, endogenous=True) for curve in left.smooths], right


def _effects(term: Chain | Span) -> list[EffectCall]:
    """``fe(a)``, ``fe(a):x`` or both, as ``fe(a)*x``; nothing for any other term."""
    links = term.links if isinstance(term, Chain) else (("+", term),)
    operands = [operand for _, operand in links if isinstance(operand, Span)]
    calls = [(span, inside) for span in operands if (inside := span.arguments("fe"))]
    if not calls:
        return []
    where, (call, inside) = term if isinstance(term, Span) else term.span, calls[0]
    slopes = [span for span in operands if span is not call]
    crossed = len(links) == 2 and len(slopes) == 1 and links[1][0] in ":*"
    if len(calls) > 1 or (len(links) > 1 and not crossed):
        raise where.error(
            "Write fe(a, b) for each combination of two factors, and fe(a):x for a slope in one "
            "variable for each level."
        )
    factors = tuple(inside.split(","))
    if any(re.fullmatch(r"\.?|\w+\s*(?:=(?!=)|[+:*^]).*", factor.syntax) for factor in factors):
        raise call.error(
            "fe() takes columns and no options. Write fe(a) + fe(b) for two sets of effects, and "
            "fe(a, b) for one effect for each combination."
        )
    found = [EffectCall(where, factors, slope) for slope in slopes]
    return found if slopes and links[1][0] == ":" else [EffectCall(where, factors), *found]


def _single_term(span: Span, role: str = "The outcome") -> Span:
    (sign, term), *rest = parse_terms(span).links
    if rest or sign == "-" or isinstance(term, Chain) or term.text == ".":
        raise span.error(
            f"{role} must be one column or expression. For arithmetic write I({span.text}); "
            "for a name with blanks or signs, use backticks."
        )
    return term


def _selection(call: Span, inside: Span, repeated: bool) -> ModelFormula:
    if repeated:
        raise call.error("A model can have one select(), treat() or switch() only.")
    if len(inside.split("~")) != 2:
        name = call.text.partition("(")[0]
        raise call.error(f"{name}() holds an equation, such as {name}(works ~ age + kids).")
    equation = _equation(inside)
    if equation.effects:
        raise call.error("A probit cannot absorb effects. If each level has many rows, write C().")
    if equation.smooths or equation.selection or equation.instruments or equation.offsets:
        raise call.error(
            "The selection equation is a probit with linear terms. For a curve in it, "
            "use poly(x, 3) or bs(x, df=5)."
        )
    return equation


def _smooth(call: Span, inside: Span) -> SmoothTerm:
    variables, options = [], {}
    for argument in inside.split(","):
        keyword = re.match(r"(\w+)\s*=(?!=)", argument.syntax)
        if not argument.text:
            raise call.error("s() lacks a variable here. Write it as s(g) or s(g, df=6).")
        if keyword is None:
            variables.append(argument)
        elif keyword[1] in ("df", "shape", "period", "by") and keyword[1] not in options:
            options[keyword[1]] = argument.part(argument.start + keyword.end(), argument.stop)
        else:
            route = " For mgcv's k=, write df= with one less." * (keyword[1] == "k")
            raise argument.error(
                f"The options of s() are df=, shape=, period= and by=, once each.{route}"
            )
    if not variables:
        raise call.error("s() needs a variable, as in s(g, df=6).")
    df = _size(options["df"]) if "df" in options else None
    shape = _shape(options["shape"]) if "shape" in options else ()
    if shape and len(variables) > 1:
        raise call.error("A shape describes a curve in one variable. Remove shape= or a variable.")
    period = _period(options["period"]) if "period" in options else None
    if period and (shape or len(variables) > 1):
        raise call.error("A periodic curve has one variable, and no shape.")
    if "by" in options and (not options["by"].text or variables[0].text[:1] == "."):
        raise call.error("by needs a named variable on each side, as in s(exper, by=sex).")
    by = _single_term(options["by"], "by") if "by" in options else None
    return SmoothTerm(call, tuple(variables), df, shape, period, by)


def _period(span: Span) -> float:
    if not re.fullmatch(r"\d{1,15}(?:\.\d*)?(?:e-?\d{1,2})?", span.text) or not float(span.text):
        raise span.error("period must be written as a positive number, as in s(month, period=12).")
    return float(span.text)


def _size(span: Span) -> int:
    if not re.fullmatch("[0-9]{1,9}", span.text) or not 1 <= int(span.text) <= MAX_DF:
        raise span.error(f"df must be written as a whole number from 1 to {MAX_DF}.")
    return int(span.text)


def _shape(span: Span) -> tuple[str, ...]:
    try:
        words = re.findall(r"\w+", str(ast.literal_eval(span.text)))
    except ValueError, SyntaxError, TypeError:
        words = []
    if not words:
        raise span.error('Write shape="increasing", or a pair: shape=("increasing", "concave").')
    for word in words:
        if word not in SHAPES:
            raise span.error(f"The shape {shown(word)} is not known. {suggestion(word, SHAPES)}")
    if {*words} >= {"increasing", "decreasing"} or {*words} >= {"convex", "concave"}:
        raise span.error("These shapes contradict each other. Pair a direction with a curvature.")
    return tuple(shape for shape in SHAPES if shape in words)


def _tokens(span: Span) -> Iterator[Span]:
    # Braces and what stands in a call are Python; formulaic need only find where they end.
    syntax = re.sub(r"\{[^{}]*\}|%in%", lambda match: "_" * len(match[0]), span.syntax)
    try:
        tokens = list(tokenize(syntax))
    except FormulaSyntaxError:
        raise span.error("These terms cannot be read. Put arithmetic inside I().") from None
    for token in tokens:
        start, stop = span.start + token.source_start, span.start + token.source_end + 1
        if token.kind is Token.Kind.OPERATOR:
            for operator in re.finditer(r"\*\*|\S", span.masked[start:stop]):
                yield span.part(start + operator.start(), start + operator.end())
        else:
            yield span.part(start, stop)


class _Reader:
    """Precedence climbing over formulaic's tokens. Long sums stay flat."""

    def __init__(self, span: Span) -> None:
        self.tokens = [*_tokens(span), span.part(span.stop, span.stop)]
        self.at = 0

    def chain(self, level: int) -> Chain | Span:
        if level == len(_PRECEDENCE):
            return self._operand()
        first = self.tokens[self.at]
        sign = self._take().text if level == 0 and first.text in _PRECEDENCE[0] else "+"
        links = [(sign, self.chain(level + 1))]
        while self.tokens[self.at].text in _PRECEDENCE[level]:
            links.append((self._take().text, self.chain(level + 1)))
        if level > 0 and len(links) == 1:
            return links[0][1]
        stop = self.tokens[self.at - 1].stop
        return Chain(Span(first.formula, first.masked, first.start, stop), tuple(links))

    def expect_end(self, end: str = "") -> None:
        token = self._take()
        if token.text != end:
            raise token.error(
                "Expected + or another operator here. A name with blanks or signs needs "
                "backticks (`my name`), and arithmetic or a comparison needs I(). A chain of "
                "methods, as for a lag by group, is best computed as a column."
            )

    def _operand(self) -> Chain | Span:
        token = self._take()
        if token.text == "(":
            inner = self.chain(0)
            self.expect_end(")")
            return inner
        if not re.match(r"[\w.{]", token.syntax):
            raise token.error("A term is missing here. For no linear terms, write 1.")
        return token

    def _take(self) -> Span:
        self.at += 1
        return self.tokens[self.at - 1]
