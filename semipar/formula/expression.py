"""Python expressions inside a formula: aliases for columns, R's power, and the caller's names."""

import ast
import builtins
import keyword
import math
import re
from collections.abc import Mapping
from copy import deepcopy
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from semipar.errors import FormulaError, SemiparError, shown, suggestion
from semipar.formula.frame import Frame
from semipar.formula.functions import (
    CONVERSIONS,
    FUNCTIONS,
    Rewriter,
    is_logical,
    may_see_other_rows,
    waiting,
)
from semipar.formula.limits import MAX_DF, MAX_EXPRESSION_LENGTH, check_size
from semipar.formula.parse import STRING, Span

_PIECES = re.compile(
    rf"(?<![\w.])Q\(\s*(?P<q>{STRING})\s*\)|{STRING}|`(?P<ticked>[^`]*)`|(?P<power>\^)|(?P<gap>\s+)"
    r"|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?=(?P<next>\s*\(|\s*=(?!=))?)"
)
_ALIAS = re.compile(r"_semipar(\d+)_")
_TRANSLATIONS = {"factor": "C", "as.factor": "C", "ln": "log", "ifelse": "np.where", "ns": "cr"}
_TRANSLATIONS |= {"pmin": "np.minimum", "pmax": "np.maximum", "ordered": "C", "i": "C"}
_AS_A_COLUMN = (
    "Compute it as a column first, on rows in time order: data['x'].shift(1) or .diff(), after "
    ".groupby('id') in a panel."
)
#: What works in place of other programs' functions.
_ROUTES = {
    **dict.fromkeys(("te", "ti", "t2"), "For a surface in two variables write s(a, b)."),
    **dict.fromkeys(("lag", "lead", "diff", "L", "F", "D", "l", "d"), _AS_A_COLUMN),
    "relevel": 'For another base level write C(x, contr.treatment("level")).',
    "interaction": "For every combination of two categories write C(a):C(b).",
    "cut": "For bins write C(np.digitize(x, [10, 20])), or compute them with pandas.cut.",
    "fe": "fe() is a term of its own, added with +. For slopes write fe(a):x.",
    "iv": "iv() is a term of its own, added with +. Put any interactions inside it.",
    "offset": "offset() is a term of its own, added with +. To subtract, write offset(I(-x)).",
    "as.numeric": "Convert the column first, with pandas.to_numeric.",
}
_R_CONSTANTS = {"TRUE": "True", "FALSE": "False", "T": "True", "F": "False", "NULL": "None"}
_MANY_COLUMNS = ("poly", "bs", "cr", "cs", "cc")
_ON_MISSING = ("fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num")


def _holds_column(node: ast.AST) -> bool:
    return any(_ALIAS.fullmatch(getattr(each, "id", "")) for each in ast.walk(node))


def _needs_one_truth(node: ast.AST) -> bool:
    """Whether Python would ask a whole column if it is true."""
    if isinstance(node, ast.Compare):
        asks = len(node.ops) > 1 or isinstance(node.ops[0], ast.In | ast.NotIn)
    else:
        asks = isinstance(node, ast.BoolOp | ast.IfExp) or isinstance(
            getattr(node, "op", 0), ast.Not
        )
    return asks and _holds_column(getattr(node, "test", node))


class Expression:
    """A call or arithmetic from the formula, bound to columns and to the caller's scope."""

    def __init__(self, span: Span, frame: Frame, scope: Mapping[str, Any]) -> None:
        self.span = span
        self.variables: list[str] = []
        self._context: dict[str, Any] = {}
        self._lost: list[str] = []
        self._waits = False
        tree = self._read(frame, scope)
        #: With aliases for the columns, and before any rewriting.
        self._source = ast.unparse(tree)
        self.label = _ALIAS.sub(self._restore, self._source)
        self._check(tree, len(frame))
        #: Whether it is ``C()`` of a bare column, whose cells are then labels and not numbers.
        self.only_labels = bool(re.fullmatch(rf"C\({_ALIAS.pattern}(,.*)?\)", self._source))
        self.options = "," in self._source
        #: Whether it calls a method or a function that may look at neighbouring rows.
        self.may_use_order = not all(map(self._ignores_order, ast.walk(tree)))
        rewriter = Rewriter(FUNCTIONS | self._context)
        self._code, self._states = ast.unparse(rewriter.visit(tree)), rewriter.states
        if not self.variables:
            raise span.error(
                "This is not a column, nor a function of one. The only numbers that a formula "
                "takes are 1 and 0 for the intercept; put arithmetic inside I(), as in I(x + 2)."
            )

    def __call__(self, columns: Mapping[str, pd.Series]) -> Any:
        """Evaluate on cleaned columns. Transforms learn their state on the first call."""
        if self._lost:
            raise SemiparError(
                f"{shown(self.label)} uses your {shown(self._lost[0])}, which a pickle does not "
                "keep. Fit the model in this process to predict from it."
            )
        aliases = {f"_semipar{at}_": columns[name] for at, name in enumerate(self.variables)}
        with np.errstate(all="ignore"):
            names = {**FUNCTIONS, **self._context, **CONVERSIONS}
            names = waiting(names) if self._waits else names
            return eval(self._code, names | aliases | {"_states": self._states})

    @property
    def may_mix_rows(self) -> bool:
        """Whether it has a step that may look at any other rows, as a mean or a quantile does."""
        nodes = ast.walk(ast.parse(self._source, mode="eval"))
        return any(may_see_other_rows(node, _holds_column) for node in nodes)

    def failure(self, cause: Exception) -> FormulaError:
        """The error for whatever its code has raised."""
        return self.span.error(f"This term cannot be computed: {cause}")

    def wait(self) -> bool:
        """Keep its transforms from learning on the rows of one call; say if it has any."""
        self._waits = bool(self._states)
        return self._waits

    def __getstate__(self) -> dict[str, Any]:
        # The caller's functions and modules need not exist where the pickle is opened.
        lost = [
            name
            for name, value in self._context.items()
            if isinstance(value, ModuleType)
            or (callable(value) and not isinstance(value, np.ufunc))
        ]
        kept = {name: value for name, value in self._context.items() if name not in lost}
        return {**self.__dict__, "_context": kept, "_lost": self._lost + lost}

    def _read(self, frame: Frame, scope: Mapping[str, Any]) -> ast.Expression:
        text = self.span.text
        if len(text) > MAX_EXPRESSION_LENGTH or len(re.findall(r"[-+*/^~.&|@%]", text)) > 150:
            raise self.span.error(
                f"One expression may have {MAX_EXPRESSION_LENGTH:,} characters and 150 operators. "
                "Compute it as a column first."
            )
        text = text[1:-1] if text[0] == "{" and text[-1] == "}" else text
        try:
            code = _PIECES.sub(lambda piece: self._translate(piece, frame, scope), text)
            return ast.parse(code.strip(), mode="eval")
        except SemiparError:
            raise
        except SyntaxError, ValueError:
            raise self.span.error(
                "This is not a valid expression. A name with blanks or signs needs backticks."
            ) from None

    def _translate(self, piece: re.Match[str], frame: Frame, scope: Mapping[str, Any]) -> str:
        if piece["power"] or piece["gap"]:
            return "**" if piece["power"] else " "
        if piece["q"] or piece["ticked"] is not None:
            name = ast.literal_eval(piece["q"]) if piece["q"] else piece["ticked"]
            if name not in frame:
                raise self.span.error(frame.absent(name))
            return self._alias(name)
        name, following = piece["name"], (piece["next"] or "").strip()
        if name is None or following == "=":
            return piece[0]
        parts = name.split(".")
        # A call is the function and a bare name the column; in x.mean(), x is the column.
        for length in range(len(parts) - (following == "("), 0, -1):
            head = ".".join(parts[:length])
            if head in frame and not (head in ("np", "contr") and length < len(parts)):
                return self._alias(head) + name[len(head) :]
        if following == "(" and (len(parts) == 1 or name in _TRANSLATIONS or name in _ROUTES):
            self._bind_function(name, scope)
        elif self._bind_value(parts[0], name, frame, scope):
            return self._alias(parts[0]) + name[len(parts[0]) :]
        return name

    def _bind_function(self, name: str, scope: Mapping[str, Any]) -> None:
        own = scope.get(name)
        if name in ("s", "select"):
            raise self.span.error(
                f"{name}() must be a term of its own, joined by +. It cannot be subtracted, "
                "interacted or put inside another call."
            )
        # math.log takes one number only, and I and C are part of the grammar.
        usable = callable(own) and own is not getattr(math, name, None) and name not in ("I", "C")
        if usable and own is not FUNCTIONS.get(name):
            self._context[name] = own
        elif not (name in FUNCTIONS or hasattr(builtins, name) or keyword.iskeyword(name)):
            hint = _ROUTES.get(name) or suggestion(name, FUNCTIONS)
            if name in _TRANSLATIONS:
                hint = f"Write {_TRANSLATIONS[name]}{self.span.text.partition(name)[2]} instead."
            raise self.span.error(f"There is no function {shown(name)}. {hint}")

    def _bind_value(self, name: str, dotted: str, frame: Frame, scope: Mapping[str, Any]) -> bool:
        """Capture a name from the caller's scope; say whether it joined the data as a column."""
        if keyword.iskeyword(name) or name in ("float", "int", "str", "bool"):
            return False
        known = FUNCTIONS.get(name)
        if isinstance(known, type | ModuleType) and scope.get(name, known) is known:
            return False
        if name in _R_CONSTANTS and name not in scope:
            raise self.span.error(
                f"Write {_R_CONSTANTS[name]} for R's {name}. {frame.absent(name)}"
            )
        if name not in scope and re.fullmatch(r"(?:i|c|[LFD]\d*)\.\w+", dotted):
            route = {"i": "For a category write C(x).", "c": "Write the name alone."}
            raise self.span.error(f"This is Stata's syntax. {route.get(name, _AS_A_COLUMN)}")
        if name not in scope:
            raise self.span.error(frame.absent(dotted))
        value = scope[name]
        if isinstance(value, pd.DataFrame):
            raise self.span.error(f"{shown(name)} is a whole frame. Write the column's name alone.")
        sized = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
        if hasattr(value, "to_frame") or (sized and len(value) == len(frame)):
            frame.attach(name, value)
            return True
        changeable = isinstance(value, list | dict | set | np.ndarray)
        self._context[name] = deepcopy(value) if changeable else value
        return False

    def _ignores_order(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return not isinstance(node, ast.Subscript)
        name = ast.unparse(node.func)
        found = getattr(np, name[3:], None) if name.startswith("np.") else self._context.get(name)
        return isinstance(found, np.ufunc) or (name in FUNCTIONS and found is None)

    def _alias(self, name: str) -> str:
        if name not in self.variables:
            self.variables.append(name)
        return f" _semipar{self.variables.index(name)}_"

    def _restore(self, alias: re.Match[str]) -> str:
        at = int(alias[1])
        name = self.variables[at] if at < len(self.variables) else alias[0]
        return f"`{name}`" if f"`{name}`" in self.span.text or not name.isidentifier() else name

    def _check(self, tree: ast.AST, rows: int) -> None:
        for node in ast.walk(tree):
            if getattr(node, "attr", "") in _ON_MISSING:
                raise self.span.error(
                    "Rows with a missing value are dropped before any term is computed. Compute "
                    "this term as a column first."
                )
            if isinstance(node, ast.Compare) and any(
                map(is_logical, [node.left, *node.comparators])
            ):
                raise self.span.error(
                    "Put each comparison in brackets, as in I((a > 1) & (b < 2)): "
                    "in Python & and | bind more tightly than a comparison."
                )
            if _needs_one_truth(node):
                raise self.span.error(
                    "Conditions on columns are joined by &, | and ~, as in I((0 < x) & (x < 2)). "
                    "For a choice write np.where(x > 0, a, b), and for a set x.isin([1, 2])."
                )
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _MANY_COLUMNS:
                sizes = [option.value for option in node.keywords if option.arg in ("df", "degree")]
                for size in node.args[1:2] + sizes:
                    count = getattr(size, "value", self._context.get(getattr(size, "id", "")))
                    if not isinstance(count, int | np.integer) or not 0 <= count <= MAX_DF:
                        raise self.span.error(f"The size must be a whole number up to {MAX_DF}.")
                    check_size(rows, int(count), shown(self.label))
