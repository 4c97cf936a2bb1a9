"""Linear hypotheses in words, such as ``"educ = 2 * tenure, female = 0"``."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from semipar.arrays import Array
from semipar.errors import FormulaError, shown, suggestion
from semipar.formula.equation import normalised

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_EXAMPLE = 'Write a linear hypothesis such as "a = b" or "a = 0, 2 * b + c = 1".'


def read_hypothesis(hypothesis: Any, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """The coefficients involved, the restriction matrix on them, and the values it should give."""
    if isinstance(hypothesis, list | tuple) and all(isinstance(row, str) for row in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        involved, matrix, values = _from_text(hypothesis, names)
    else:
        involved, matrix, values = _from_arrays(hypothesis, len(names))
    if not matrix.any(axis=1).all():
        raise FormulaError(f"A restriction involves no coefficient. {_EXAMPLE}")
    return involved, matrix, values


def _from_arrays(hypothesis: Any, count: int) -> tuple[Array, Array, Array]:
    matrix, values = hypothesis if isinstance(hypothesis, tuple) else (hypothesis, 0.0)
    try:
        matrix = np.array(matrix, dtype=float, ndmin=2)
        values = np.broadcast_to(np.asarray(values, dtype=float).ravel(), len(matrix))
    except (ValueError, TypeError):
        matrix = np.empty((0, 0))
    if matrix.shape[1:] != (count,):
        raise FormulaError(f"A restriction matrix needs {count} columns of numbers. {_EXAMPLE}")
    involved = np.flatnonzero(matrix.any(axis=0))
    return involved, matrix[:, involved], values


def _from_text(hypothesis: str, names: Sequence[str]) -> tuple[Array, Array, Array]:
    text = normalised(hypothesis)
    # Where two names differ only in blanks, the one that was typed exactly wins.
    candidates = sorted(range(len(names)), key=lambda at: names[at] in hypothesis)
    places = {key: at for at in candidates if (key := normalised(names[at])) and key in text}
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
            return np.format_float_positional(float(piece[0]), trim="0")
        if places[piece[0]] not in involved:
            involved.append(places[piece[0]])
        return f"b{involved.index(places[piece[0]])}"

    pieces = rf"(?:{known})(?![\w.\[:])|(?P<number>{_NUMBER})|(?P<unknown>[^-+*/=,()]+)"
    code = re.sub(pieces, alias, text)
    # statsmodels users bracket each restriction; formulaic reads a leading minus only after 0.
    code = ",".join(re.sub(r"^\(([^=]*=.*)\)$", r"\1", row) for row in code.split(","))
    code = re.sub(r"(^|[=,(])-", r"\g<1>0-", code.replace("==", "="))
    try:
        parsed = LinearConstraints.from_spec(code, [f"b{at}" for at in range(len(involved))])
    except (FormulaicError, ValueError, RuntimeError, KeyError, TypeError, ZeroDivisionError):
        raise FormulaError(f"{shown(hypothesis)} cannot be read. {_EXAMPLE}") from None
    if not involved:
        raise FormulaError(f"{shown(hypothesis)} names no coefficient. {_EXAMPLE}")
    return np.array(involved), parsed.constraint_matrix, parsed.constraint_values.astype(float)
