"""Public data sets."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pooch

from pincvi.errors import InputError

_SOURCE = "https://raw.githubusercontent.com/tmsalab/edmdata/3c0036e4a665b61adde011aac2215b62bd5da33d/data-raw/ecpe/"
_CHECKSUMS = {
    "ecpe_item_data.dat": "c8ac4d6d9a7f6ff30bf14b22d238ae19d7ec831405405e991563c194893615c9",
    "qmatrix_ecpe.txt": "b67c6f12a9cfa8008b7403928ff300bcbb44cdf235120634c566bc541241ef74",
}
_ATTRIBUTES = ("morphosyntactic", "cohesive", "lexical")


class Dataset(NamedTuple):
    """A data set holds a test's responses and its Q-matrix, and unpacks as ``responses, q``.

    Attributes:
        responses: A row for each person and a column for each item, with 1 for right and 0 for wrong.
        q: A row for each item and a column for each attribute, with 1 where the item needs the attribute.
    """

    responses: pd.DataFrame
    q: pd.DataFrame


def ecpe() -> Dataset:
    """Loads the grammar section of the Examination for the Certificate of Proficiency in English (ECPE).

    It has 2,922 people, 28 items and 3 attributes, and was collected by the English Language Institute of the
    University of Michigan (Templin & Hoffman, 2013). It is read from the folder that the environment variable
    ``PINCVI_DATA`` names, if that is set. Otherwise it is downloaded once, from the repository tmsalab/edmdata (MIT
    licence) into the user's cache, and checked against its checksum.

    Returns:
        The DataFrames ``(responses, q)``, as a named tuple. The items are ``E1`` to ``E28``, and the attributes are
        ``morphosyntactic``, ``cohesive`` and ``lexical``.

    Examples:
        >>> responses, q = pincvi.datasets.ecpe()  # doctest: +SKIP
    """
    folder = os.environ.get("PINCVI_DATA")
    if folder and all((Path(folder) / "ecpe" / f"{part}.csv").is_file() for part in Dataset._fields):
        return Dataset(*(pd.read_csv(Path(folder) / "ecpe" / f"{part}.csv", index_col=0) for part in Dataset._fields))
    paths = [_local(Path(folder), name) if folder else _downloaded(name) for name in _CHECKSUMS]
    responses, q = (np.loadtxt(path, np.int64) for path in paths)
    items = pd.Index([f"E{number}" for number in range(1, len(q) + 1)])
    return Dataset(
        pd.DataFrame(responses, pd.RangeIndex(1, len(responses) + 1, name="id"), items),
        pd.DataFrame(q, items.rename("item"), _ATTRIBUTES),
    )


def _local(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.is_file():
        raise InputError(
            f"PINCVI_DATA is {folder}, which holds neither {name} nor ecpe/responses.csv and ecpe/q.csv. Put "
            f"{' and '.join(_CHECKSUMS)} from {_SOURCE} there, or unset PINCVI_DATA to download them."
        )
    if pooch.file_hash(path) != _CHECKSUMS[name]:
        raise InputError(f"{path} is not the published file: its checksum differs. Copy it again from {_SOURCE}{name}.")
    return path


def _downloaded(name: str) -> Path:
    try:
        return Path(pooch.retrieve(_SOURCE + name, _CHECKSUMS[name], name, pooch.os_cache("pincvi")))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {name}, or it was not the published file. If this machine is offline, fetch "
            f"{' and '.join(_SOURCE + each for each in _CHECKSUMS)} elsewhere, put both in one folder, and set the "
            "environment variable PINCVI_DATA to that folder."
        ) from error
