"""Which variables of an ``iv()`` formula are endogenous, which instruments and which controls."""

from collections.abc import Sequence

from semipar.errors import FormulaError, shown
from semipar.formula.equation import Equation
from semipar.formula.factor import variables_of
from semipar.formula.frame import Frame
from semipar.formula.parse import ModelFormula
from semipar.formula.terms import Term, label_of


def expand_instrumented(
    formula: ModelFormula,
    outcome: Equation,
    instruments: Equation,
    frame: Frame,
    reserved: set[str],
) -> None:
    """Work out both lists of terms; a dot in either skips the other's variables."""
    assert formula.instruments is not None
    endogenous = _own_variables(outcome.endogenous)
    if not outcome.endogenous:
        raise FormulaError("iv() needs an endogenous term on its left, as in iv(educ ~ near).")
    if not formula.instruments.has_dot:
        instruments.expand(frame, reserved, True)
        outcome.expand(frame, reserved | endogenous | _own_variables(instruments.exogenous), False)
    elif formula.has_dot:
        raise FormulaError(
            "A dot cannot stand for both the controls and the instruments. Write out one of the "
            'lists, as with " + ".join(names).'
        )
    else:
        outcome.expand(frame, reserved, False)
        instruments.expand(frame, {*reserved, *outcome.variables}, True)

    own = {_labels(term) for term in outcome.endogenous}
    alone = _alone(outcome.endogenous)
    controls = {_labels(term) for term in outcome.exogenous}
    for term in instruments.exogenous:
        if _labels(term) in own:
            raise FormulaError(
                f"{shown(label_of(term))} is on both sides of iv(). If it is exogenous, write it "
                "outside, as in black + iv(educ + educ:black ~ near + near:black)."
            )
    for role, terms in (("a control", outcome.exogenous), ("an instrument", instruments.exogenous)):
        for term in terms:
            if (shared := alone.intersection(variables_of(term))) or _labels(term) in own:
                raise FormulaError(
                    f"{shown(min(shared, default=label_of(term)))} is endogenous, so "
                    f"{shown(label_of(term))} cannot be {role}. Remove it, or move it to the left "
                    "side of iv() with an instrument of its own."
                )
    for term in instruments.exogenous:
        if _labels(term) in controls:
            raise FormulaError(
                f"{shown(label_of(term))} is both a regressor and an instrument. iv() lists only "
                "the instruments that are excluded from the equation: keep it in one place."
            )


def _own_variables(terms: Sequence[Term]) -> set[str]:
    """Those of the terms, less any that only interact with them, as a control may."""
    alone = _alone(terms)
    return alone.union(*(own for own in map(variables_of, terms) if alone.isdisjoint(own)))


def _alone(terms: Sequence[Term]) -> set[str]:
    """The variables that have a term to themselves."""
    return {own[0] for own in map(variables_of, terms) if len(own) == 1}


def _labels(term: Term) -> frozenset[str]:
    return frozenset(factor.label for factor in term)
