"""How much a regression's clusters can show of each term's sampling error."""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pincvi.calibration.examinees import Examinees, Piece
from pincvi.data.names import listing
from pincvi.errors import FitWarning

_LEAST_SHOWN = 0.25  # one cluster set against others shows under a sixth, and two against two show half

Floats = NDArray[np.float64]


def cluster_corrections(examinees: Examinees) -> tuple[Floats, Floats]:
    """For each term, a factor on its clustered standard error, and its degrees of freedom.

    A cluster that decides a term's effect has little residual left, so a sandwich misses its noise (Bell and McCaffrey,
    2002). This finds the part that is shown as a linear model would, and the effective number of clusters (Carter,
    Schnepel and Steigerwald, 2017). The factor is NaN where too little is shown.
    """
    design, known = examinees.design, dict[str, int]()
    assert design is not None

    def weighted_terms(piece: Piece) -> tuple[Floats, Floats]:
        terms = design.centred(piece.covariates)
        return piece.facts.weights() * piece.telling, np.column_stack([np.ones(len(terms)), terms])

    products = sum((terms.T * weights) @ terms for weights, terms in map(weighted_terms, examinees.pieces()))
    inverse, sums = np.linalg.inv(products), np.zeros((0, 2 * len(design.terms) + 1))
    for piece in examinees.pieces():
        (weights, terms), clusters = weighted_terms(piece), piece.facts.numbered("cluster", known)
        members = sparse.coo_array((weights, (clusters, np.arange(len(weights)))), (len(known), len(weights)))
        sums = np.pad(sums, [(0, len(known) - len(sums)), (0, 0)])
        sums += members @ np.hstack([terms, np.square(terms @ inverse[:, 1:])])

    totals, squares = np.split(sums[sums[:, 0] > 0], [len(inverse)], 1)
    leverage = (totals @ inverse * totals).sum(1) / totals[:, 0]  # of each cluster's mean
    share, between = (each / squares.sum(0) for each in (squares, np.square(totals @ inverse[:, 1:]) / totals[:, :1]))
    shown = 1 - leverage @ between - np.square(share - between).sum(0)
    if (hidden := shown < _LEAST_SHOWN).any():
        message = (
            f"The effect of {listing([term.name for term, each in zip(design.terms, hidden, strict=True) if each])} "
            "rests on a single cluster, and so cannot be told from that cluster's own. It has no standard error."
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    shown[hidden] = np.nan
    return np.sqrt((1 - 1 / len(totals)) / shown), shown / np.square(share).sum(0)
