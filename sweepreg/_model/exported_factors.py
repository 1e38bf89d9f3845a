"""A factor as scikit-learn objects that find the model's level in a value, or else raise.

`OneHotEncoder` alone takes a missing value, or a level in another dtype, for an unseen level. For
levels that are text or integers, only steps that convert to ONNX are used to prevent that.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, TargetEncoder

from sweepreg._design import (
    MAX_EXACT_INTEGER,
    Levels,
    as_levels,
    as_number,
    float32_twin,
    is_text,
    reprints,
)
from sweepreg._numerics import Array, Indices, cached_property

# How dates, periods, times, durations and intervals print.
_NAME_OF_OBJECT = re.compile(
    r"\d{4}(-(0[1-9]|1[0-2])\b|Q[1-4]$)|\d\d:\d\d:|-?\d+ days |[(\[].+, .+[)\]]$"
)


apply = partial(FunctionTransformer, feature_names_out="one-to-one")


@dataclass(frozen=True, eq=False)
class ExportedFactor:
    values: Array
    """Numbers, or else text."""
    is_strict: bool
    """Whether only the levels themselves are taken, since other values could stand for them."""

    @classmethod
    def of(cls, levels: Levels) -> ExportedFactor | None:
        """Return None if the levels are neither text, numbers nor booleans."""
        values = levels.values
        if levels.are_names:
            numbers = [as_number(value) for value in values]
            return cls(np.array(numbers), False) if {*numbers} <= {0, 1} else None
        if is_text(values):
            return cls(values, any(map(_NAME_OF_OBJECT.match, values)))
        if any(isinstance(value, str) for value in values):
            return cls(np.array(levels.names, dtype=object), True)
        return cls(values, max(map(abs, values.tolist())) >= MAX_EXACT_INTEGER)

    @cached_property
    def _levels_by_value(self) -> dict[Any, int]:
        """Sorted, as an encoder wants them."""
        levels = {value: j for j, value in enumerate(self.values.tolist())}
        if self.values.dtype.kind == "f":
            twins = {float32_twin(value): j for value, j in levels.items()}
            levels = {twin: j for twin, j in twins.items() if twin is not None} | levels
        return dict(sorted(levels.items()))

    @property
    def categories(self) -> list[Any]:
        return list(self._levels_by_value)

    @property
    def order(self) -> Indices:
        """The level of each category."""
        return np.array(list(self._levels_by_value.values()))

    def encoder(self) -> Any:
        handle_unknown = "error" if self.is_strict else "ignore"
        dummies = OneHotEncoder(categories=[self.categories], handle_unknown=handle_unknown)
        return dummies if is_text(self.values) else make_pipeline(*self._readers(), dummies)

    def guard(self) -> Any:
        """Return a branch that gives 0, or NaN for a refused value, on which `predict` raises."""
        if not self._refused:
            return None
        return make_pipeline(*self._readers(), TargetEncoder(target_type="continuous", smooth=1.0))

    def finish_guard(self, guard: Pipeline | None) -> None:
        """Give a fitted guard its table."""
        if guard is None:
            return
        # ONNX has the keys as text, so a level such as "None" is there twice. It must win, whether
        # a runtime takes the first or the last.
        twins = sorted(set(map(str, self._refused)).intersection(self.categories))
        keys = [*twins, *self._refused, *twins]
        lookup = guard[-1]
        lookup.categories_ = [np.array(keys, dtype=self.values.dtype)]
        lookup.encodings_ = [np.pad(np.full(len(self._refused), np.nan), len(twins))]

    def _readers(self) -> list[Any]:
        """Return the steps that bring a column of any dtype to that of the levels."""
        if is_text(self.values) or self.is_strict:
            # Fitted on objects, this imputer changes no value. It makes objects of a column with
            # no rounding, and raises on NaN and pandas' NA.
            first = self.categories[0] if is_text(self.values) else 0.0
            options = {"strategy": "constant", "keep_empty_features": True}
            return [SimpleImputer(missing_values=first, fill_value=first, **options)]
        # The first check gives an array, and the second makes numbers of any text in it.
        checks = [apply(validate=True), apply(validate=True)]
        if self.values.dtype.kind != "f":
            return checks
        # By way of text, float32's 0.1 becomes float64's.
        casts = [apply(np.asarray, kw_args={"dtype": t}) for t in (None, "U", "f8")]
        return [*casts, checks[0]]

    @cached_property
    def _refused(self) -> list[Any]:
        """The values that are no level to the encoder, though to the model they are not unseen."""
        if self.is_strict or self.values.dtype.kind == "f":
            return []
        if not is_text(self.values):
            others = _in_float32(self.values)
        else:
            numbers = [number for number in map(as_number, self.values) if number is not None]
            texts = [text for value in self.values for text in reprints(value)]
            decimals = [Decimal(str(number)) for number in numbers]
            floats = _in_float32(np.array([float(number) for number in decimals]))
            others = [None, *texts, *numbers, *decimals, *floats]
        known = set(self.categories)
        refused = [value for value in dict.fromkeys(others) if value not in known]
        return refused if is_text(self.values) else sorted(refused)


def _in_float32(numbers: Array) -> list[Any]:
    """Return the exact value of each float32 whose level is one of these numbers."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    return list(rounded[as_levels(rounded) == numbers].tolist())
