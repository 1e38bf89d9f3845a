"""The levels of an absorbed factor, which may be a combination such as `firm:year`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from sweepreg._design.factors import Labels, Levels, union
from sweepreg._design.level_values import factorize
from sweepreg._numerics import Array, Indices


@dataclass(frozen=True, eq=False)
class Grouping:
    variables: tuple[Levels, ...]
    combinations: Levels | None
    """Of several variables, those that occur, each as a position in the grid of all."""

    @classmethod
    def of(cls, columns: Sequence[Labels], weights: Array | None) -> tuple[Grouping, Indices]:
        """Return the grouping, and each row's level in it."""
        variables, codes = zip(*(Levels.of(column, weights) for column in columns), strict=True)
        if len(variables) == 1:
            return cls(variables, None), codes[0]
        keys = np.asarray(np.ravel_multi_index(codes, [len(each) for each in variables]))
        combinations, levels = Levels.of(Labels.of(keys), weights)
        return cls(variables, combinations), levels

    @classmethod
    def join(cls, parts: Sequence[Grouping]) -> tuple[Grouping, list[Indices]]:
        """Return the grouping of all their levels, and the places of each one's levels in it."""
        members = [part._members() for part in parts]
        columns = []
        for i in range(len(parts[0].variables)):
            values = [
                part.variables[i].values[m[i]] for part, m in zip(parts, members, strict=True)
            ]
            are_names = any(part.variables[i].are_names for part in parts)
            leading = reduce(union, (part.variables[i].leading for part in parts))
            columns.append(Labels(*factorize(values), leading, are_names=are_names))
        joined, levels = cls.of(columns, None)
        return joined, np.split(levels, np.cumsum([len(part) for part in parts])[:-1])

    def __len__(self) -> int:
        return len(self.combinations or self.variables[0])

    def find(self, columns: Sequence[Labels]) -> Indices:
        """Return each row's level, or -1 if it is unseen."""
        pairs = zip(self.variables, columns, strict=True)
        codes = [known.positions(column.values).take(column.codes) for known, column in pairs]
        if self.combinations is None:
            return codes[0]
        keys = np.ravel_multi_index(codes, self._shape, mode="clip")
        return self.combinations.positions(np.where(np.min(codes, axis=0) < 0, -1, keys))

    def index(self, names: Sequence[str]) -> pd.Index[Any]:
        values = [v.values[m] for v, m in zip(self.variables, self._members(), strict=True)]
        if self.combinations is None:
            return pd.Index(values[0], name=names[0])
        return pd.MultiIndex.from_arrays(values, names=list(names))

    @property
    def _shape(self) -> list[int]:
        return [len(each) for each in self.variables]

    def _members(self) -> Sequence[Indices]:
        """For each variable, its level in each of ours."""
        if self.combinations is None:
            return [np.arange(len(self))]
        return np.unravel_index(self.combinations.values, self._shape)
