"""Absorbed factors: their levels, demeaning, their effects and their degrees of freedom."""

from sweepreg._fixed_effects.absorbed import AbsorbedEffects, absorb, absorb_parts
from sweepreg._fixed_effects.effects import LevelEffects, compact_effects, recombine
from sweepreg._fixed_effects.interface import NO_FIXED_EFFECTS, FixedEffects
from sweepreg._fixed_effects.levels import Grouping, Groups, is_nested
