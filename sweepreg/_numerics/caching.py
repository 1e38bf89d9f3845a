"""Deferred values. `cached_property` is as in Python 3.12 and later.

In 3.11 all instances of a class share a lock, which is slow and makes fits in threads take turns.
"""

import functools
from typing import TYPE_CHECKING, Any, TypeVar

Value = TypeVar("Value")

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


def given(value: Value) -> Value:
    """With `partial`, stands for a deferred computation whose result is at hand already."""
    return value
