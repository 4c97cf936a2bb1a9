"""What an expression can call, and the conversions that make its operators mean what they say."""

import ast
import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from semipar.errors import SemiparError


@dataclass(frozen=True, eq=False)
class Declared:
    """What ``C()`` returns: values to be coded as a category once their levels are checked."""

    data: Any
    contrasts: Any = None
    levels: Any = None


class UndefinedError(ArithmeticError):
    """A comparison met NaN, which it would count as false. The argument marks the rows."""


class UnlearntError(SemiparError):
    """A call of a transform that waits to be told its state."""

    def __init__(self, function: Any, arguments: Any, options: Any, state: dict[str, Any]) -> None:
        self.function, self.arguments, self.options, self.state = (
            function,
            arguments,
            options,
            state,
        )


def waiting(names: Mapping[str, Any]) -> dict[str, Any]:
    """Some names, among which transforms with an empty state raise that error."""
    return {
        name: partial(_if_learnt, own) if _has_state(own) else own for name, own in names.items()
    }


def _if_learnt(function: Any, *arguments: Any, _state: dict[str, Any], **options: Any) -> Any:
    if not _state:
        raise UnlearntError(function, arguments, options, _state)
    return function(*arguments, _state=_state, **options)


def _has_state(function: Any) -> bool:
    return hasattr(function, "__is_stateful_transform__")


def _number(value: Any) -> Any:
    """Make True + True two, and keep text out of arithmetic."""
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        value = value.astype(object).infer_objects()
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("O", "U", "S") or isinstance(value, str | list | tuple | dict):
        raise TypeError("arithmetic needs numbers")
    return value.astype(float) if kind in ("b", "i", "u") else value


def _base(value: Any) -> Any:
    """Keep a power of whole numbers from growing without bound."""
    return float(value) if isinstance(value, int) else _number(value)


def _truth(value: Any) -> Any:
    """Let & and | work on 0/1 columns, which are held as floats."""
    if not np.isin(value, (0, 1)).all():
        raise TypeError("&, | and ~ need conditions or 0/1 columns")
    return value == 1


def _defined(value: Any) -> Any:
    if isinstance(value, dict):
        raise TypeError("a comparison needs single columns")
    if np.ndim(value) == 1 and (gaps := np.asarray(pd.isna(value))).any():
        raise UndefinedError(gaps)
    return value


def _log(value: Any, base: Any = None) -> Any:
    """R's log. numpy would take the base for a place to write to."""
    return np.log(value) if base is None else np.log(value) / np.log(base)


def check_degree(degree: int, distinct: int) -> None:
    """Refuse a polynomial that would scale rounding noise up into a column."""
    if distinct <= degree:
        raise ValueError(f"the degree must be below the number of distinct values, {distinct}")


@stateful_transform
def _poly(value: Any, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    if not _state and not raw:
        check_degree(degree, len(np.unique(value)))
    return TRANSFORMS["poly"](value, degree, raw, _state=_state)


def _with_defaults(name: str, **defaults: Any) -> Any:
    return stateful_transform(partial(TRANSFORMS[name], **defaults))


FUNCTIONS = {
    # lag() would run over the rows left after dropping, and Q() is read with the names.
    **{name: value for name, value in TRANSFORMS.items() if name not in ("lag", "hashed", "Q")},
    **{name: getattr(np, name) for name in ("sqrt", "log1p", "abs", "sin", "cos", "floor")},
    "C": Declared,
    "log": _log,
    "poly": _poly,
    # formulaic's exp10 is x ** 10, and its bs refuses new rows beyond the fitted range.
    "exp10": partial(np.power, 10.0),
    "bs": _with_defaults("bs", extrapolation="clip"),
    # Uncentred, these bases add up to the intercept.
    **{name: _with_defaults(name, constraints="center") for name in ("cr", "cs", "cc")},
}
CONVERSIONS = {function.__name__: function for function in (_number, _base, _truth, _defined)}


#: The functions of numpy and Python, and the methods of a column, that take each row on its own.
_NUMPY_ON_ROWS = {"where", "clip", "digitize", "round", "isin", "select", "asarray", "array"}
_BUILTINS_ON_ROWS = {"abs", "round", "pow"}
_METHODS_ON_ROWS = {
    *("abs", "astype", "between", "clip", "isin", "map", "mask", "replace", "round", "where"),
    *("add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge"),
    *("str", "dt", "values", "to_numpy", "apply"),
}


def may_see_other_rows(node: ast.AST, holds_column: Callable[[ast.AST], bool]) -> bool:
    """Whether a step of an expression is numpy's, pandas' or Python's, and may mix rows."""
    if isinstance(node, ast.Attribute) and holds_column(node.value):
        return node.attr not in _METHODS_ON_ROWS and getattr(node.value, "attr", "") not in (
            "str",
            "dt",
        )
    if isinstance(node, ast.Subscript):
        return holds_column(node.value) and getattr(node.value, "attr", "") != "str"
    if not isinstance(node, ast.Call) or not holds_column(node):
        return False
    module, _, name = ast.unparse(node.func).rpartition(".")
    if module in ("np", "numpy"):
        return name not in _NUMPY_ON_ROWS and not isinstance(getattr(np, name, None), np.ufunc)
    return not module and hasattr(builtins, name) and name not in _BUILTINS_ON_ROWS


class Rewriter(ast.NodeTransformer):
    """Pass each operand through the conversion that it needs, and give transforms a memory."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names
        #: One for each call of a stateful transform; the code finds them as ``_states``.
        self.states: list[dict[str, Any]] = []

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Compute in floats, but combine conditions as conditions."""
        self.generic_visit(node)
        convert = "_truth" if is_logical(node) else "_number"
        node.left = _converted("_base" if isinstance(node.op, ast.Pow) else convert, node.left)
        node.right = _converted(convert, node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        """As for two operands."""
        self.generic_visit(node)
        convert = "_truth" if isinstance(node.op, ast.Invert) else "_number"
        node.operand = _converted(convert, node.operand)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Neither NaN, nor text that is compared with a number, may pass as false."""
        sides = [node.left, *node.comparators]
        numeric = any(type(getattr(side, "value", None)) in (int, float) for side in sides)
        sides = [_converted("_defined", self.visit(side)) for side in sides]
        node.left, *node.comparators = (
            [_converted("_number", s) for s in sides] if numeric else sides
        )
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Keep state by call: formulaic keeps it by text, and so loses it for a repeated call."""
        self.generic_visit(node)
        if _has_state(self._names.get(getattr(node.func, "id", ""))):
            state = ast.Subscript(
                ast.Name("_states", ast.Load()), ast.Constant(len(self.states)), ast.Load()
            )
            node.keywords.append(ast.keyword("_state", state))
            self.states.append({})
        return node


def is_logical(node: ast.AST) -> bool:
    """Whether a node is an ``&`` or an ``|``."""
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _converted(function: str, operand: ast.expr) -> ast.expr:
    # The result of arithmetic is a number already, and long sums must not nest.
    if function == "_number" and isinstance(operand, ast.BinOp) and not is_logical(operand):
        return operand
    return ast.Call(ast.Name(function, ast.Load()), [operand], [])
