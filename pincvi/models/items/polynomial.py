"""Items' response functions as sums of products of factors, the form that the fused kernels work in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import torch
from torch import Tensor


@dataclass(frozen=True)
class Polynomials:
    """Which products each item has a coefficient for. All tensors are int32.

    A *term* is a product: term 0 is 1, the next are the attributes' factors, and each later one is its parent times a
    factor. Items that need the same product share its term, so a kernel computes it once, by one multiplication.

    After the items come the lines of the population's `Link`, whose columns past the terms are latent coordinates.
    """

    parents: Tensor  # (term,)
    factors: Tensor  # (term,): the term of the factor
    starts: Tensor  # (item + attribute + 1,): where each line's coefficients begin
    columns: Tensor  # (coefficient,): the term that each multiplies

    @classmethod
    def of(
        cls, products: Iterable[Sequence[tuple[int, ...]]], loadings: Sequence[Iterable[int]], device: torch.device
    ) -> "Polynomials":
        """`products` lists each item's, as attributes in ascending order; `loadings` is as in `Population`."""
        terms: dict[tuple[int, ...], int] = {(): 0} | {(each,): 1 + each for each in range(len(loadings))}

        def term(product: tuple[int, ...]) -> int:
            for length in range(2, len(product) + 1) if product not in terms else ():
                terms.setdefault(product[:length], len(terms))
            return terms[product]

        columns = [list(map(term, own)) for own in products]
        columns += [[0, *(len(terms) + coordinate for coordinate in own)] for own in loadings]
        parts = (
            [terms[product[:-1]] for product in terms],
            [terms[product[-1:]] for product in terms],
            [0, *accumulate(map(len, columns))],
            list(chain.from_iterable(columns)),
        )
        return cls(*(torch.tensor(each, dtype=torch.int32, device=device) for each in parts))
