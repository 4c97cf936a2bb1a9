"""Fixed effects, which are partialled out without ever forming their dummies."""

from semipar.effects.absorb import FixedEffects, Projection
from semipar.effects.dummies import CONSTANT, Dummies, Effect, effects_at, least_rank

__all__ = [
    "CONSTANT",
    "Dummies",
    "Effect",
    "FixedEffects",
    "Projection",
    "effects_at",
    "least_rank",
]
