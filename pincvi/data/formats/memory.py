"""Tables in memory, however they are held."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pincvi.data.formats.files import PathLike
from pincvi.data.source import Source
from pincvi.errors import InputError

TableLike: TypeAlias = pd.DataFrame | ArrayLike | Mapping[str, Any] | PathLike | Source


def as_table(source: Any, where: str) -> pd.DataFrame | NDArray[Any]:
    """A DataFrame if the source names its columns, otherwise an array. A Series or a vector is one row."""
    if sparse.issparse(source):
        raise InputError(
            f"{where}: a sparse matrix cannot tell a 0 from a gap. Give responses as a long table, with the columns "
            "person, item and response, and a Q-matrix as an array."
        )
    try:
        table = _convert(source)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{where}: this is no table ({error}). Give rows of equal length.") from None
    if table.ndim not in (1, 2):
        raise InputError(
            f"{where}: a {type(source).__name__} of shape {table.shape} is no table. Give a DataFrame, a "
            "two-dimensional array, or the path of a file."
        )
    return table if table.ndim == 2 else table[None]


def _flat(record: Any) -> dict[Any, Any]:
    """A mapping within it, such as that from items to responses, gives a cell for each of its keys."""
    parts = (value.items() if isinstance(value, Mapping) else [(name, value)] for name, value in record.items())
    return dict(pair for part in parts for pair in part)


def _convert(source: Any) -> pd.DataFrame | NDArray[Any]:
    if hasattr(type(source), "to_pandas"):  # Arrow, Polars, xarray
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame().T
    if isinstance(source, Mapping):
        return pd.DataFrame(dict(source) if any(map(pd.api.types.is_list_like, source.values())) else [source])
    if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping | pd.Series):
        return pd.DataFrame(list(map(_flat, source)))
    if isinstance(source, np.ma.MaskedArray):
        return np.ma.filled(source.astype(float), np.nan)
    array = np.asarray(source)
    return pd.DataFrame(array) if array.dtype.names else array
