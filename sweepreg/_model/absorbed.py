"""A fit's absorbed factors: their effects on the targets, and any rows with those taken off."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweepreg._design import Absorption
from sweepreg._numerics import Array, cached_property
from sweepreg._reduce import Groups, Layout, Rows
from sweepreg._solve import Solution


@dataclass(frozen=True)
class WithinRows(Rows):
    """Rows less their levels' effects, which are still known."""

    absorption: Absorption = field(kw_only=True)
    groups: Groups = field(kw_only=True)
    given_targets: Array = field(kw_only=True)

    @classmethod
    def of(cls, rows: Rows, absorption: Absorption, groups: Groups) -> WithinRows:
        left = absorption.residuals(rows, groups)
        fields: dict[str, Any] = {name: getattr(left, name) for name in Rows.__dataclass_fields__}
        return cls(**fields, absorption=absorption, groups=groups, given_targets=rows.Y)

    @property
    def observed(self) -> Array:
        return self.given_targets

    @cached_property
    def absorbed_variances(self) -> Array:
        return self.absorption.absorber.variances(self.groups)


def intercepts(absorption: Absorption, layout: Layout, parameters: Array) -> Array:
    """Return each target's prediction at zero features, with every factor at its average."""
    effects = absorption.effects
    averages = effects.by_level[effects.groups.n_levels :].sum(axis=0)
    return _left(effects.shift, layout, parameters) + _left(averages, layout, parameters)


def target_effects(absorption: Absorption, layout: Layout, parameters: Array) -> Array:
    """Return levels by targets. Each factor's weighted average, and so an unseen level's, is 0."""
    groups = absorption.effects.groups
    effects = _left(absorption.effects.by_level, layout, parameters)
    for f, span in enumerate(groups.spans):
        effects[span] -= effects[groups.n_levels + f]
    effects[groups.n_levels :] = 0.0
    return effects


def shortest_with_effects(absorption: Absorption, solution: Solution, parameters: Array) -> Array:
    """Move along the aliases to the least norm of coefficients and effects together.

    So a feature that is constant within firms still speaks for a firm that training never saw.
    """
    layout = solution.layout
    aliases = solution.aliases
    moves = np.zeros((len(aliases.aliased), layout.n_features))
    moves[:, aliases.kept] = -aliases.coefs
    moves[np.arange(len(moves)), aliases.aliased] = 1.0
    by_level = absorption.effects.by_level
    centred = np.vstack(
        [by_level[s] - by_level[s].mean(axis=0) for s in absorption.effects.groups.spans]
    )
    changes = np.vstack([moves.T, -centred[:, layout.features] @ moves.T])
    values = np.vstack([parameters.T, _left(centred, layout, parameters)])
    norms = np.linalg.norm(changes, axis=0)
    steps = np.linalg.lstsq(changes / norms, -values, rcond=None)[0]
    return np.asarray(parameters + steps.T / norms @ moves)


def _left(values: Array, layout: Layout, parameters: Array) -> Array:
    return np.asarray(values[..., layout.targets] - values[..., layout.features] @ parameters.T)
