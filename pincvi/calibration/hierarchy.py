"""Prerequisites among binary attributes (Leighton, Gierl and Hunka, 2004)."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from pincvi.data.names import hint, listing, speller
from pincvi.errors import InputError
from pincvi.models.populations.base import Population
from pincvi.models.populations.saturated import Saturated


def with_prerequisites(population: Population, attributes: Sequence[str]) -> Population:
    """The population for a test with those attributes, in which any hierarchy's names have become numbers."""
    if not (isinstance(population, Saturated) and (hierarchy := population.hierarchy)):
        return population
    spell, direct = speller(attributes), {name: set[str]() for name in attributes}
    pairs = [(spell(first), spell(second)) for first, second in hierarchy]
    if unknown := sorted({name for pair in pairs for name in pair} - set(attributes)):
        raise InputError(
            f"The hierarchy names {listing(unknown)}, which is no attribute.{hint(unknown, attributes)} Choose from "
            f"{listing(attributes, 10)}."
        )
    for first, second in pairs:
        direct[second].add(first)
    try:
        for name in list(TopologicalSorter(direct).static_order()):
            direct[name] = direct[name].union(*(direct[each] for each in direct[name]))
    except CycleError as error:
        cycle = " before ".join(map(repr, error.args[1]))
        raise InputError(f"The hierarchy has a cycle: {cycle}. Remove one of those pairs.") from None
    numbers = tuple(tuple(sorted(map(list(attributes).index, direct[name]))) for name in attributes)
    return replace(population, _prerequisites=numbers)
