"""One column of values, `k`, in every container and dtype that can hold them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

# Four distinct values of each kind, in order.
VALUES = {
    "small": [1, 2, 10, 30],
    "fractions": [0.1, 0.3, 0.7, 2.2],
    "long": [10**18, 10**18 + 1, 10**18 + 2, 10**18 + 3],
    "unsigned": [2**63 - 1, 2**63, 2**63 + 1, 2**63 + 2],
    "huge": [10**30, 10**30 + 1, 10**30 + 2, 10**30 + 3],
    "text": ["None", "b", "c", "d"],
}
# Dtypes of pandas, Arrow and Polars.
_INT64 = (["int64", "Int64"], [pa.int64()], [pl.Int64])
_UINT64 = (["uint64", "UInt64"], [pa.uint64()], [pl.UInt64])
_INT8 = (["int8", "Int8"], [pa.int8()], [pl.Int8])
_INT128 = ([], [], [pl.Int128])
_FLOAT = (["float32", "float64", "Float32"], [pa.float32()], [pl.Float32, pl.Float64])
_TEXT = (["string"], [pa.string(), pa.large_string(), pa.string_view()], [pl.Categorical])
_DTYPES = {
    "small": [_INT8, _INT64, _UINT64, _FLOAT],
    "fractions": [_FLOAT],
    "long": [_INT64, _UINT64, _INT128],
    "unsigned": [_UINT64, _INT128],
    "huge": [_INT128],
    "text": [_TEXT],
}


def forms(kind, values, as_text=False, **others):
    """Return tables by name. A value may be None. `others` are further columns."""
    objects = pd.Series(values, dtype=object)
    ours = {"object": objects, "category": objects.astype("category")}
    arrow, polars = {}, {}
    for own, arrow_types, polars_types in _DTYPES[kind]:
        holding = [d for d in own if None not in values or not d.startswith(("int", "uint"))]
        ours |= {dtype: objects.astype(dtype) for dtype in holding}
        arrow |= {str(dtype): pa.array(values, dtype) for dtype in arrow_types}
        polars |= {str(dtype): pl.Series(values, dtype=dtype) for dtype in polars_types}
    if arrow:
        arrow["dictionary"] = next(iter(arrow.values())).dictionary_encode()
    if kind != "text":
        decimals = [None if value is None else Decimal(str(value)) for value in values]
        ours["decimal"] = pd.Series(decimals, dtype=object)
        arrow["decimal"] = pa.array(decimals, pa.decimal128(38, 2))
        polars["decimal"] = pl.Series(decimals, dtype=pl.Decimal(38, 2))
    if as_text or kind == "text":
        texts = [None if value is None else str(value) for value in values]
        ours["text"] = pd.Series(texts)
        polars["text"] = pl.Series(texts)
    ours |= {f"{k}[pyarrow]": pd.Series(pd.arrays.ArrowExtensionArray(v)) for k, v in arrow.items()}
    others = {name: np.asarray(column) for name, column in others.items()}
    return (
        {f"pandas {name}": pd.DataFrame({"k": k} | others) for name, k in ours.items()}
        | {f"arrow {name}": pa.table({"k": k} | others) for name, k in arrow.items()}
        | {f"polars {name}": pl.DataFrame({"k": k} | others) for name, k in polars.items()}
    )
