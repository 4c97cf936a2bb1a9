"""Finds the curve that a user names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from semipar.errors import SemiparError, listing, shown, suggestion
from semipar.formula.equation import normalised
from semipar.formula.index import Index
from semipar.formula.values import as_level
from semipar.terms.smooth import SELECTION_BIAS, Smooth
from semipar.terms.varying import Varying


class Lookup(NamedTuple):
    """A model's curves, the term of each, and why others were left out."""

    smooths: list[Smooth]
    indexes: Mapping[str, Index]
    omitted: Mapping[str, str]

    def one(self, name: str | None, level: Any = None, by: str | None = None) -> Smooth:
        """By what stands inside ``s()`` or by its label; and by its level or its ``by``."""
        if (
            name is None
            and level is None
            and by is None
            and SELECTION_BIAS in (s.key for s in self.smooths)
        ):
            return self.smooths[-1]
        found = named = self._named(name)
        if level is None and by is None:
            found = [smooth for smooth in named if not isinstance(smooth, Varying)] or named
        if level is not None:
            level = str(as_level(level))
            found = [s for s in found if isinstance(s, Varying) and s.level == level]
        if by is not None:
            found = [
                s
                for s in found
                if (own := self.indexes[s.key].by) and _names(by, own.label, own.variables)
            ]
        if len(found) == 1:
            return found[0]
        if name is None and len({smooth.name for smooth in named}) > 1:
            names = dict.fromkeys(smooth.name for smooth in named)
            raise SemiparError(f"The model has several curves: name one of {listing(names)}.")
        choices = listing(map(_choice, named), 12, str)
        raise SemiparError(f"Say which curve in {shown(named[0].name)} is wanted: {choices}.")

    def levels(self, name: str | None) -> list[Smooth]:
        """The curves of one term's levels."""
        found: list[Smooth] = [s for s in self._named(name) if isinstance(s, Varying) and s.levels]
        if len(names := dict.fromkeys(smooth.name for smooth in found)) > 1:
            raise SemiparError(f"Several terms have curves by level: name one of {listing(names)}.")
        if len(found) < 2:
            raise SemiparError(
                "test_equal needs curves by level, as from s(x, by=C(group)). For a varying "
                'coefficient, use smooth("x", by="z").test("constant").'
            )
        return found

    def _named(self, name: str | None) -> list[Smooth]:
        if not self.smooths:
            raise SemiparError("The model has no curve. Add s(x) to the formula for one.")
        if name is None:
            return self.smooths
        name = str(name)
        wanted = normalised(name)
        found = [s for s in self.smooths if name == s.name]
        found = found or [
            s for s in self.smooths if wanted in map(normalised, (s.name, s.label, f"s({s.name})"))
        ]
        found = found or [
            s for s in self.smooths if (name,) == getattr(self.indexes.get(s.key), "variables", ())
        ]
        if found and (name in (s.name for s in found) or len({s.name for s in found}) == 1):
            return found
        reason = self.omitted.get(f"s({name})")
        hint = (
            f"It was left out: it {reason}."
            if reason
            else suggestion(name, [s.name for s in self.smooths])
        )
        raise SemiparError(f"The model has no curve in {shown(name)}. {hint}")


def _names(given: str, label: str, variables: tuple[str, ...]) -> bool:
    return normalised(str(given)) == normalised(label) or (given,) == variables


def _choice(smooth: Smooth) -> str:
    if not isinstance(smooth, Varying):
        return "no level or by"
    return f"by={smooth.by!r}" if smooth.level is None else f"level={smooth.level!r}"
