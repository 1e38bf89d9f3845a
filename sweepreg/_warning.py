"""Warnings that point at the user's line."""

import inspect
import warnings


def warn(message: str | Warning, category: type[Warning] | None = None) -> None:
    """Warn from the first frame outside the package, however deep the call is."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("sweepreg."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
