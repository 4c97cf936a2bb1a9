"""Fixed effects, which are partialled out without ever forming their dummies."""

from semipar.effects.absorb import FixedEffects, Projection
from semipar.effects.dummies import Dummies, Effect, effects_at

__all__ = ["Dummies", "Effect", "FixedEffects", "Projection", "effects_at"]
