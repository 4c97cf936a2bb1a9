"""Linear hypotheses in words, such as ``"educ = 2 * tenure, female = 0"``."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from semipar.arrays import Array
from semipar.errors import FormulaError, shown, suggestion
from semipar.formula.equation import normalised

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SIGN_IN_NAME = re.compile(r"[^(\[]*[-+*/=,]")
_EXAMPLE = 'Write a linear hypothesis such as "a = b" or "a = 0, 2 * b + c = 1".'


def read_hypothesis(
    hypothesis: Any, names: Sequence[str], terms: Mapping[str, list[int]]
) -> tuple[Array, Array, Array]:
    """The coefficients involved, the restriction matrix on them, and the values it should give.

    ``terms`` has the coefficients that a term's name stands for.
    """
    if isinstance(hypothesis, list | tuple) and all(isinstance(row, str) for row in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        involved, matrix, values = _from_text(hypothesis, [*names, *terms])
        members = [
            [at] if at < len(names) else [*terms.values()][at - len(names)] for at in involved
        ]
        involved, matrix, values = _for_each_member(members, matrix, values)
    else:
        involved, matrix, values = _from_arrays(hypothesis, len(names))
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise FormulaError(f"A restriction holds a number that is not finite. {_EXAMPLE}")
    if not matrix.any(axis=1).all():
        raise FormulaError(f"A restriction involves no coefficient. {_EXAMPLE}")
    return involved, matrix, values


def _for_each_member(members: list[list[int]], matrix: Array, values: Array) -> tuple[Array, ...]:
    """A restriction on a term holds for each of its coefficients."""
    involved = list(dict.fromkeys(at for own in members for at in own))
    rows = []
    for weights, value in zip(matrix, values, strict=True):
        used = [(weight, own) for weight, own in zip(weights, members, strict=True) if weight]
        counts = {len(own) for _, own in used} - {1}
        if len(counts) > 1:
            raise FormulaError(f"A restriction joins terms of different sizes. {_EXAMPLE}")
        for step in range(max(counts, default=1)):
            rows.append(np.append(np.zeros(len(involved)), value))
            for weight, own in used:
                rows[-1][involved.index(own[step % len(own)])] += weight
    return np.array(involved, dtype=np.intp), np.array(rows)[:, :-1], np.array(rows)[:, -1]


def _from_arrays(hypothesis: Any, count: int) -> tuple[Array, Array, Array]:
    matrix, values = hypothesis if isinstance(hypothesis, tuple) else (hypothesis, 0.0)
    try:
        matrix = np.array(matrix, dtype=float, ndmin=2)
        values = np.broadcast_to(np.asarray(values, dtype=float).ravel(), len(matrix))
    except ValueError, TypeError:
        matrix = np.empty((0, 0))
    if matrix.shape[1:] != (count,):
        raise FormulaError(f"A restriction matrix needs {count} columns of numbers. {_EXAMPLE}")
    involved = np.flatnonzero(matrix.any(axis=0))
    return involved, matrix[:, involved], values


def _from_text(hypothesis: str, names: Sequence[str]) -> tuple[Array, Array, Array]:
    text, keys = hypothesis, [normalised(name) for name in names]
    # The column a-b is not a - b: a name with a sign counts only as it is spelt.
    for at in sorted(range(len(names)), key=lambda at: -len(names[at])):
        if _SIGN_IN_NAME.match(names[at]):
            keys[at] = f"\0{at}\0"
            if names[at] in text:
                text = re.sub(rf"(?<![\w.]){re.escape(names[at])}(?![\w.])", keys[at], text)
    text = normalised(text)
    # Where two names differ only in blanks, the one that was typed exactly wins.
    candidates = sorted(range(len(names)), key=lambda at: names[at] in hypothesis)
    places = {keys[at]: at for at in candidates if keys[at] and keys[at] in text}
    # A bare number is a number, unless it stands in backticks.
    places = {
        key: at
        for key, at in places.items()
        if not re.fullmatch(_NUMBER, key) or f"`{key}`" in hypothesis
    }
    known = "|".join(map(re.escape, sorted(places, key=len, reverse=True))) or "(?!)"
    involved: list[int] = []

    def alias(piece: re.Match[str]) -> str:
        if piece["unknown"]:
            raise FormulaError(
                f"The model has no coefficient {shown(piece[0])}. {suggestion(piece[0], names)}"
            )
        if piece["number"]:
            return repr(float(piece[0]))
        if places[piece[0]] not in involved:
            involved.append(places[piece[0]])
        return f" b{involved.index(places[piece[0]])} "

    pieces = rf"(?:{known})(?![\w.\[:])|(?P<number>{_NUMBER})|(?P<unknown>[^-+*/=,()]+)"
    code = re.sub(pieces, alias, text)
    try:
        tree = ast.parse(re.sub("=+", "==", code).strip() + ",", mode="eval")
        with np.errstate(all="ignore"):
            rows = np.array(_restrictions(tree.body, len(involved)))
    except SyntaxError, ValueError, RecursionError:
        raise FormulaError(f"{shown(hypothesis)} cannot be read. {_EXAMPLE}") from None
    return np.array(involved), rows[:, :-1], -rows[:, -1]


def _restrictions(node: ast.expr, count: int) -> list[Array]:
    """Forms that should be zero. As in Stata, a = b = 0 is two restrictions."""
    if isinstance(node, ast.Tuple) and node.elts:
        return [row for part in node.elts for row in _restrictions(part, count)]
    if isinstance(node, ast.Compare):
        sides = [_form(side, count) for side in (node.left, *node.comparators)]
        return [left - right for left, right in pairwise(sides)]
    return [_form(node, count)]


def _form(node: ast.expr, count: int) -> Array:
    """A linear form's weight on each coefficient, followed by its constant."""
    match node:
        case ast.Constant(value=float(value)):
            return np.append(np.zeros(count), value)
        case ast.Name(id=name):
            return 1.0 * (np.arange(count + 1) == int(name[1:]))
        case ast.UnaryOp(op=sign):
            return _form(node.operand, count) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=operator):
            left, right = _form(node.left, count), _form(node.right, count)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult | ast.Div) and not right[:-1].any():
                return left * right[-1] if isinstance(operator, ast.Mult) else left / right[-1]
            if isinstance(operator, ast.Mult) and not left[:-1].any():
                return right * left[-1]
    raise ValueError("not linear")
