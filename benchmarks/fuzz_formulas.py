"""Feed the formula parser and the design builder generated formulas, on tiny frames.

Each case must give finite arrays or a SemiparError, without a warning and without hanging. A
formula is code, so every piece comes from the harmless vocabulary below. Needs a Unix timer.
"""

import random
import re
import signal
import sys
import time
import traceback
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from common import arguments, publish

from semipar import SemiparError
from semipar.formula.design import build_design
from semipar.formula.frame import Frame
from semipar.formula.parse import parse

HANG_SECONDS = 5
GOOD = ["x", "z", "g", "k", "b", "c", "a.b", "`a b`", "class", "s", "cat", "nul"]
ODD = ["y", "d", "I", "C", "`1`", "`x:z`", "é", "mix", "day", "gap", "absent", "np", "v", "two"]
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "1e9", "1e999", "99", "01", "2j", "True", "None"]
TEXTS = ["'a'", '"b"', "''", "'`'", "'^'", "'x'", "'\\\\'", "[1, 2]", "['b', 'a', 'a']", "()"]
ONE_COLUMN = ["I", "log", "exp", "sqrt", "abs", "scale", "center", "np.tanh", "C"]
CALLS = [*ONE_COLUMN, "poly", "bs", "cr", "cc", "Q", "s", "select", "factor", "np.where", "max"]
CHOICES = ["select", "treat", "switch"]
CALLS += ["fe", "iv", "offset", "treat", "switch"]
OPTIONS = ["by=c", "df=4", "df=0", "degree=2", "shape='convex'", "levels=['b', 'a']", "levels=2"]
OPTIONS += ["contr.sum", "contr.poly", "contr.treatment('b')", "Treatment(2)", "raw=True"]
OPTIONS += ["knots=[0]", "include_intercept=True", "contrasts=[[1], [0]]", "contr.helmert"]
METHODS = [".mean()", ".rank()", ".astype(str)", ".isin([1])", ".str.lower()", "[0]", ".T", ".real"]
ARITHMETIC = ["+", "-", "*", "/", "^", "**", "%", "//", ">", "==", "!=", "&", "|", "@"]
ALGEBRA = ["+", "+", "+", "+", "-", ":", ":", "*", "/", "%in%"]
MARKS = [*"~|+-*/:^.,=()[]{}`'\"%!#$\\ \n\t\0;<−²", "%in%", "**", "if", "not", "lambda"]
VOCABULARY = GOOD + ODD + NUMBERS + TEXTS + CALLS + OPTIONS + MARKS * 2


def frame(rows):
    generator, at = np.random.default_rng(rows), np.arange(rows)
    names = ["y", "x", "z", "g", "a.b", "a b", "s", "I", "C", "1", "x:z", "é"]
    data = pd.DataFrame(generator.uniform(0.5, 3, (rows, len(names))), columns=names)
    letters = np.array(["a", "b", "c"], dtype=object)
    return data.assign(
        d=at % 4 > 0,
        k=(at % 3).astype("int8"),
        b=at % 5 > 1,
        c=letters[at // 2 % 3],
        cat=pd.Categorical(letters[at // 3 % 2], ["c", "b", "a"]),
        nul=pd.Series(at, dtype="Int64").mask(at == 2),
        mix=pd.Series([1, "2", 2.5, "a", None] * rows, dtype=object)[:rows],
        day=pd.date_range("2020-01-01", periods=rows),
        gap=np.nan,
        **{"class": at % 2},
    )


def name(draw):
    return draw.choice(GOOD if draw.random() < 0.85 else ODD)


def expression(draw, depth):
    kind = draw.random() if depth else 0
    if kind < 0.45:
        return name(draw)
    if kind < 0.55:
        return draw.choice(NUMBERS + TEXTS)
    if kind < 0.78:
        left, right = expression(draw, depth - 1), expression(draw, depth - 1)
        return draw.choice(["{} {} {}", "({}{}{})"]).format(left, draw.choice(ARITHMETIC), right)
    if kind < 0.85:
        return draw.choice([name(draw) + draw.choice(METHODS), draw.choice("-~") + name(draw)])
    return call(draw, depth - 1)


def call(draw, depth):
    if draw.random() < 0.5:
        return f"{draw.choice(ONE_COLUMN)}({expression(draw, depth)})"
    more = draw.choices([*OPTIONS, *NUMBERS, name(draw)], k=draw.choice([0, 1, 1, 1, 2]))
    return f"{draw.choice([*CALLS, 'C', 'C'])}({', '.join([expression(draw, depth), *more])})"


def terms(draw, depth):
    kind = draw.random() * (1 if depth else 0.62)
    if kind < 0.35:
        return name(draw)
    if kind < 0.55:
        return call(draw, 2)
    if kind < 0.62:
        return draw.choice([".", "0", "1", "{" + expression(draw, 2) + "}"])
    if kind < 0.67:
        return f"({terms(draw, depth - 1)}){draw.choice(['', '', '^2', '**2'])}"
    return f"{terms(draw, depth - 1)} {draw.choice(ALGEBRA)} {terms(draw, depth - 1)}"


def formula(draw):
    """Mostly grammatical, then often with a few pieces changed; sometimes pieces at random."""
    if draw.random() < 0.05:
        return "y ~ " + "".join(draw.choices(VOCABULARY, k=draw.randrange(8)))
    tail = draw.choice(
        [
            "",
            " | s(g)",
            " + s(.)",
            f" | s({expression(draw, 1)}) + s({name(draw)}, df=3)",
            f" | {draw.choice(CHOICES)}({draw.choice(['d', call(draw, 1)])} ~ {terms(draw, 1)})",
            f" | s(g, by={expression(draw, 1)}) + offset({expression(draw, 1)})",
            f" | fe({expression(draw, 1)}) + iv({terms(draw, 1)} ~ {terms(draw, 1)})",
        ]
    )
    text = f"{'y' if draw.random() < 0.9 else call(draw, 1)} ~ {terms(draw, 3)}{tail}"
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(draw.choice([0, 0, 0, 0, 1, 1, 3])):
        at = draw.randrange(len(pieces))
        pieces[at : at + draw.randrange(2)] = [draw.choice([*VOCABULARY, *[""] * 30])]
    return "".join(pieces)


def check(text, data):
    """Build the design; reading the same rows as new ones must then give the same columns."""
    scope = {"v": np.arange(len(data)), "two": 2}
    design, sample = build_design(parse(text), data, scope)
    sample = getattr(sample, "outcome", sample)
    for values in (sample.response, sample.linear.matrix, *sample.inputs.indexes.values()):
        assert len(values) == sample.size and np.isfinite(values).all()
    assert sample.linear.matrix.shape[1] == len(set(sample.linear.names))
    reading = design.outcome.new_reading(Frame(data))
    rows = design.rows.labels.to_numpy()[:2]
    if design.sides:  # Its regression has other columns than the formula.
        return
    matrix = design.outcome.new_arrays(reading, rows, sample.linear).matrix
    np.testing.assert_allclose(matrix, sample.linear.matrix[:2], rtol=1e-7, atol=1e-9)


class Hang(BaseException):
    """Not an Exception, so that nothing on the way can turn it into a refusal."""


def hang(*_):
    raise Hang


def main():
    options = arguments(__doc__, ["formulas"], runs=100_000)
    frames = [frame(rows) for rows in (1, 3, 24, 24)]
    frames += [frames[-1].drop(columns=["mix", "day", "gap", "x:z"])] * 6
    frames += [frames[-1].convert_dtypes(), frames[-1].convert_dtypes(dtype_backend="pyarrow")]
    outcomes, faults, slowest = Counter(), set(), 0.0
    signal.signal(signal.SIGALRM, hang)
    for case in range(options.runs):
        draw = random.Random(f"{options.seed} {case}")
        text, which = formula(draw), draw.randrange(len(frames))
        start = time.perf_counter()
        signal.alarm(HANG_SECONDS)
        try:
            # Recorded, because a warning that is raised would come back as a refusal.
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                check(text, frames[which])
            if caught:
                raise caught[0].message
            outcomes["built"] += 1
        except SemiparError:
            outcomes["refused"] += 1
        except (Exception, Hang) as error:
            outcomes["hang" if isinstance(error, Hang) else "fault"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (fault := (type(error), place.filename, place.lineno)) not in faults:
                faults.add(fault)
                print(
                    f"case {case}, frame {which}: {text!r}\n  {place.name}: {error!r:.200}",
                    flush=True,
                )
        signal.alarm(0)
        slowest = max(slowest, time.perf_counter() - start)
    counts = [options.runs, *(outcomes[kind] for kind in ("built", "refused", "fault", "hang"))]
    header = ["cases", "built", "SemiparError", "other exception or warning", "hang", "slowest (s)"]
    publish("fuzzing", header, [[*(f"{n:,}" for n in counts), f"{slowest:.2f}"]], options)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
