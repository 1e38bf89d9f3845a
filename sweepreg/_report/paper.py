"""The plug-in attributes by which `maketables` puts a summary into a paper's table."""

from typing import Any

import numpy as np
import pandas as pd

_STATISTICS = {"N": "n", "r2_within": "within_r2", "ll": "log_likelihood", "fvalue": "f"}
_STATISTICS |= {"f_pvalue": "f_p_value", "rmse": "sigma"}


class MaketablesPlugin:
    @property
    def __maketables_coef_table__(self: Any) -> pd.DataFrame:
        """Such a table has no mark for what is not identified, so those rows get no test."""
        table: pd.DataFrame = self.coefficients
        if not self._fit.departs_from_sweep:
            table = table[~table.aliased]
        interval = f"ci{100 * self.level:g}"
        names = {"std_error": "se", "t": "t", "p_value": "p"}
        names |= {"ci_low": f"{interval}l", "ci_high": f"{interval}u"}
        tests = table[list(names)].rename(columns=names).where(table.identified, axis=0)
        tests.insert(0, "b", table.estimate)
        has_intercept = self._fit.layout.intercept and "Intercept" not in tests.index
        return tests.rename(index={tests.index[0]: "Intercept"}) if has_intercept else tests

    def __maketables_stat__(self: Any, key: str) -> float | None:
        if key == "n_clusters":
            return min(self._clusters.values(), default=None)
        value = self._statistics.get(_STATISTICS.get(key, key), np.nan)
        if np.isnan(value):
            return None
        return int(value) if key == "N" and value == int(value) else float(value)

    @property
    def __maketables_depvar__(self: Any) -> str:
        return str(self._response)

    @property
    def __maketables_fixef_string__(self: Any) -> str | None:
        return "+".join(self._absorbed_levels) or None

    @property
    def __maketables_vcov_info__(self: Any) -> dict[str, str | None]:
        return {"vcov_type": self.cov_type, "clustervar": "+".join(self._clusters) or None}
