"""The same people at several sittings: matching them by id, and making sure that their tests share a scale."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from pincvi.calibration.examinees import answers
from pincvi.calibration.result import Fit, require_fit
from pincvi.data.cells import show
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import as_text, fold, label, listing, lost_zeros
from pincvi.data.responses.persons import Column, Facts, Persons
from pincvi.data.signs import Signs, as_sparse, stack
from pincvi.data.source import Source, option
from pincvi.errors import InputError, InputWarning
from pincvi.statistics.populations.held_items import affordable_draws, independent_draws

_JOINT_DRAWS, _DRAWS_PER_SHARED = 2048, 8
_KINDS = "slip", "guess", "height"
Key = tuple[Hashable, ...]
_FEW_MATCHED = 0.25  # of the smallest sitting


def fits_by_sitting(fit: Fit | Mapping[str, Fit], sittings: Mapping[str, TableLike]) -> dict[str, Fit]:
    """In the order of the sittings, by their names as text."""
    if not isinstance(sittings, Mapping) or len(sittings) < 2:
        raise InputError(
            'Growth needs two or more sittings. Give them by name and in order, as in {"autumn": first, "spring": '
            "second}."
        )
    if isinstance(fit, Mapping) and set(fit) != set(sittings):
        raise InputError(
            f"The fits are for {listing(fit)}, and the sittings are {listing(sittings)}. Give one for each."
        )
    fits = {label(name): require_fit(fit[name] if isinstance(fit, Mapping) else fit) for name in sittings}
    if len(fits) < len(sittings):
        raise InputError(f"Two of the sittings {listing(sittings)} have the same name. Give each its own.")
    (start, first), *later = ((name, each._contents) for name, each in fits.items())
    for name, other in later:
        kinds = [
            (each.model.population.binary, each.calibration.scorer.program.rule.complement, each.q.attributes)
            for each in (first, other)
        ]
        if kinds[0] != kinds[1]:
            one, two = (
                f"a {each.calibration.scorer.program.rule.name} {each.model.name} of {listing(each.q.attributes)}"
                for each in (first, other)
            )
            raise InputError(
                f"The models of {start!r} and {name!r} are not on one scale: one is {one}, and the other {two}. Fit "
                f"the later test with the earlier model as its {option('anchors')}."
            )
    return fits


def joint_item_draws(fits: Mapping[str, Fit], count: int, rng: np.random.Generator) -> Tensor:
    """Draws (count, parameter) of all the sittings' items, laid out as `HeldItems.structured` has them.

    Linked fits share anchors, and each keeps the earlier ones' populations. So an error in the scale is common to all,
    and mostly cancels in a gain. Each fit's draws are moved, by Matheron's rule, to agree with those before it there.
    """
    size = affordable_draws([fit._contents.calibration for fit in fits.values()], _JOINT_DRAWS)
    keys, seen = {name: _keys(fit) for name, fit in fits.items()}, dict[Key, Tensor]()
    waiting = list(fits)
    while waiting:
        if (name := next((each for each in waiting if not seen or seen.keys() & keys[each]), None)) is None:
            raise InputError(
                f"The model of {listing(waiting)} is not on one scale with that of {next(iter(fits))!r}: they share no "
                f"calibrated item. Give one model for every sitting, or fit the later test with the earlier model as "
                f"its {option('anchors')}."
            )
        waiting.remove(name)
        shared = {column: seen[key] for column, key in enumerate(keys[name]) if key in seen}
        if len(shared) < len(keys[name]):
            draws = independent_draws(fits[name]._contents.calibration.cohorts().posterior, size, rng)
            seen |= zip(keys[name], _conditioned(draws, shared).T, strict=True)
    columns = [seen[key] for kind in _KINDS for own in keys.values() for key in own if key[0] == kind]
    return torch.stack(columns, 1)[:count]


def _keys(fit: Fit) -> list[Key]:
    """One for each parameter of its `cohorts`. It is the same in any fit that holds that item, or that population."""
    cohorts, items = fit._contents.calibration.cohorts(), fit._contents.q.items
    mean, program = cohorts.mean.float().cpu().numpy(), cohorts.joint.members[0]
    pairs = list(zip(map(fold, items), *mean[: 2 * len(items)].reshape(2, -1).tolist(), strict=True))
    keys: list[Key] = [(name, *each) for name in _KINDS[:2] for each in pairs]
    keys += [("height", *pairs[item], corner) for item, corner in program.corners.listed[: program.corners.size]]
    for columns in cohorts.joint.columns:
        values = mean[columns[program.layout.shared :].cpu().numpy()]
        keys += [(values.tobytes(), place) for place in range(len(values))]
    return keys


def _conditioned(draws: Tensor, wanted: dict[int, Tensor]) -> Tensor:
    """The `draws`, moved so that some columns are as `wanted`. If those are many, the others follow only the last."""
    if not wanted:
        return draws
    shared, values, most = list(wanted), torch.stack(list(wanted.values()), 1), len(draws) // _DRAWS_PER_SHARED
    centred = draws - draws.mean(0)
    slopes = torch.linalg.pinv(centred[:, shared[-most:]], rtol=1e-6) @ centred
    moved = draws + (values - draws[:, shared])[:, -most:] @ slopes
    moved[:, shared] = values
    return moved


@dataclass(frozen=True)
class Panel:
    """Everyone who is in any sitting, in order of first appearance. A sitting that they missed has no answers."""

    parts: list[Signs]  # by sitting
    facts: Facts

    @classmethod
    def read(
        cls,
        fits: Mapping[str, Fit],
        tables: Sequence[TableLike],
        sources: Mapping[str, Column | None],
        persons: TableLike | None,
        allow_subset: bool,
    ) -> "Panel":
        if unkeyed := [role for role, each in sources.items() if not isinstance(each, str | pd.Series | None)]:
            raise InputError(
                f"People are matched by id, so give the {unkeyed[0]} as a column's name or a Series by id."
            )
        signs, facts, numbered = [], [], dict[str, Source]()
        for (name, fit), table in zip(fits.items(), tables, strict=True):
            try:
                own, known = zip(*answers(fit, table, Persons(sources, persons), allow_subset), strict=True)
            except InputError as error:
                raise InputError(f"Sitting {name!r}: {error}") from None
            signs.append(stack([batch.signs for batch in own]))
            facts.append(Facts.joined(known))
            numbered |= {name: Source.of(table)} if own[0].numbered else {}
        _check_numbered(numbered, even=len({len(each.people) for each in facts}) == 1)
        together = Facts.joined(facts)
        ids = as_text(together.people)
        person, first = ids.factorize()[0], np.flatnonzero(~ids.duplicated())
        rows = np.split(person, np.cumsum([len(each.people) for each in facts])[:-1])
        _require_overlap(list(fits), rows, facts)
        _require_agreement(together, first[person])
        people = together.people if len({each.people.dtype for each in facts}) == 1 else ids
        matched = Facts(people.rename(facts[0].people.name), together.by_role).rows(first)
        parts = [_placed(each, own, len(first)) for each, own in zip(signs, rows, strict=True)]
        _require_new_answers(dict(zip(fits, parts, strict=True)))
        return cls(parts, matched)

    @property
    def signs(self) -> Signs:
        """The sittings side by side."""
        dense = [each for each in self.parts if isinstance(each, np.ndarray)]
        return (
            np.hstack(dense)
            if len(dense) == len(self.parts)
            else sparse.hstack(list(map(as_sparse, self.parts)), "csr")
        )


def _placed(signs: Signs, rows: NDArray[np.intp], people: int) -> Signs:
    source = np.full(people, len(rows))
    source[rows] = np.arange(len(rows))
    blank = np.zeros((1, signs.shape[1]), np.int8)
    return stack([signs, blank if isinstance(signs, np.ndarray) else as_sparse(blank)])[source]


def _check_numbered(numbered: Mapping[str, Source], *, even: bool) -> None:
    """Rows' numbers match people only if every table has them all, in one order. A DataFrame's may be meant as ids."""
    if not even and (bare := [name for name, each in numbered.items() if not isinstance(each.data, pd.DataFrame)]):
        raise InputError(
            f"Sitting {listing(bare)} has no ids, and the sittings differ in length, so their rows cannot be matched. "
            f"Add a column of ids, or name it with {option('id')}."
        )
    if doubtful := [name for name, each in numbered.items() if each.path or (not even and len(numbered) > 1)]:
        message = (
            f"Sitting {listing(doubtful)} has no ids, so people are matched by their row's number. Check that each row "
            "is the same person at every sitting."
        )
        warnings.warn(message, InputWarning, stacklevel=2)


def _require_overlap(names: list[str], rows: list[NDArray[np.intp]], facts: list[Facts]) -> None:
    for one, other in combinations(range(len(rows)), 2):
        unmatched = (
            as_text(facts[own].people[~np.isin(rows[own], rows[rest], kind="table")])
            for own, rest in ((one, other), (other, one))
        )
        for cause in lost_zeros(*unmatched):
            raise InputError(
                f"Some people of {names[one]!r} and {names[other]!r} do not match. {cause} Write the ids alike."
            )
    shared = np.array([[np.isin(one, other, kind="table").any() for other in rows] for one in rows])
    part = csgraph.connected_components(shared, directed=False)[1]
    if part.any():
        ours, theirs = (as_text(facts[place].people) for place in (0, int(part.argmax())))
        raise InputError(
            f"The sittings {names[0]!r} and {names[part.argmax()]!r} have no id in common: one starts with "
            f"{listing(ours[:3])}, and the other with {listing(theirs[:3])}. Write the ids alike. To compare different "
            f"people, use `summarise`."
        )
    times = np.bincount(np.concatenate(rows))
    for name, own in zip(names, rows, strict=True):
        if (matched := int((times[own] > 1).sum())) < _FEW_MATCHED * min(map(len, rows)):
            message = f"Only {matched:,} of the {len(own):,} ids of {name!r} are in another sitting. Check them."
            warnings.warn(message, InputWarning, stacklevel=2)
            break


def _require_new_answers(parts: Mapping[str, Signs]) -> None:
    for (name, one), (later, other) in combinations(parts.items(), 2):
        if one.shape == other.shape and not (one != other).sum():
            raise InputError(
                f"Everyone's answers are the same at {name!r} and {later!r}, as in a copy. Give each sitting's own."
            )


def _require_agreement(facts: Facts, first: NDArray[np.intp]) -> None:
    """`first` has the row of each row's person at their first sitting."""
    for role, column in facts.by_role.items():
        codes, values = column.factorize(use_na_sentinel=False)
        alike = as_text(values).str.casefold().factorize()[0][codes]
        if (differs := alike != alike[first]).any():
            row = int(differs.argmax())
            raise InputError(
                f"{facts.place(role)(row)} is {show(column.iloc[first[row]])} at one sitting, and "
                f"{show(column.iloc[row])} at another. Give one value for each person, in a table of "
                f"{option('persons')}."
            )
