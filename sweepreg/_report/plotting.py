"""matplotlib, imported only when something is drawn."""

from typing import Any


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is sweepreg's 'plot' extra: pip install matplotlib"
        ) from error
    return pyplot
