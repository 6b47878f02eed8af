"""Importance sampling, with a person in each lane. Every particle is placed, weighed and counted before the next.

One sparse matrix takes the rows of `values` to each item's P(right), and then to each attribute's logit or probit.
Those rows are a 1, each attribute's factor, the products of factors that items need, and the latent coordinates.
"""

import math

from pincvi.kernels import tilted
from pincvi.kernels.language import (
    LANES,
    Bytes,
    Doubles,
    Floats,
    Ints,
    Lanes,
    absolute,
    accumulate,
    exp,
    exponent,
    gather,
    increase,
    integer,
    lane_numbers,
    lanes,
    load,
    log,
    mantissa,
    maximum,
    minimum,
    normal_cdf,
    number,
    store,
    this_worker,
    total,
    where,
)
from pincvi.kernels.launching import Kernel
from pincvi.kernels.rows import add, blend, clear, combination, read_table
from pincvi.kernels.tilted import add_movement, dot, factorise, subtract_own_moments

TILTED = False  # whether guides are tilted normals and mastery is Φ(·); otherwise they are Betas, and it is logistic

_LOG_2 = math.log(2)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_MIN_CHANCE = 1e-7  # the product of four stays a normal float
# These keep clear of subnormal floats, which slow some processors a hundredfold.
_MIN_PRODUCT, _MIN_LOG_WEIGHT, _MAX_LOGIT, _MAX_PROBIT = 1e-9, -40.0, 20.0, 8.0


def log_logistic(logit: Lanes) -> Lanes:
    return minimum(logit, 0.0) - log(1.0 + exp(-minimum(absolute(logit), _MAX_LOGIT)))


def multiply_factors(parents: Ints, factors: Ints, first: int, terms: int, values: Floats) -> None:
    """Each product is an earlier one times a factor."""
    for term in range(first, terms):
        product = load(values, integer(parents, term)) * load(values, integer(factors, term))
        store(values, term, maximum(product, _MIN_PRODUCT))


def place(offsets: Floats, summary: Floats, guide: Floats, size: int, latent: Floats) -> Lanes:
    """Sets a particle's `latent` coordinates, and returns the sum of their squares."""
    squares = lanes(0.0)
    for k in range(size):
        if TILTED:
            at = load(guide, k) + dot(guide + (size + k * (size + 1)) * LANES, 1, offsets + k * LANES, 1, size - k)
        else:
            at = load(summary, k) + load(summary, size + k) * load(offsets, k)
        store(latent, k, at)
        squares += at * at
    return squares


def log_likelihood(
    starts: Ints,
    columns: Ints,
    coefficients: Floats,
    values: Floats,
    slots: int,
    slot_items: Ints,
    slot_signs: Floats,
    chances: Floats,
    keep: int,
) -> Lanes:
    """It may `keep` each answer's chance. They are multiplied, and only their product's exponent is set aside."""
    product, doublings = lanes(1.0), lanes(0.0)
    for slot in range(slots):
        sign, right = (
            load(slot_signs, slot),
            combination(starts, columns, coefficients, values, integer(slot_items, slot)),
        )
        chance = maximum(where(sign > 0.0, right, 1.0 + sign * right), _MIN_CHANCE)
        if keep != 0:
            store(chances, slot, chance)
        product *= chance
        if slot & 3 == 3:
            doublings += exponent(product)
            product = mantissa(product)
    return log(product) + _LOG_2 * doublings


def blend_moments(moments: Floats, scored: int, place: int, value: Lanes, share: Lanes) -> None:
    """One step of a running mean and variance (West, 1979)."""
    change = value - load(moments, place)
    add(moments, place, share * change)
    store(moments, scored + place, (1.0 - share) * (load(moments, scored + place) + share * change * change))


def pull_to_factors(parents: Ints, factors: Ints, first: int, terms: int, values: Floats, by_values: Floats) -> None:
    """The chain rule through `multiply_factors`."""
    for back in range(terms - first):
        term = terms - 1 - back
        parent, factor = integer(parents, term), integer(factors, term)
        add(by_values, parent, load(by_values, term) * load(values, factor))
        add(by_values, factor, load(by_values, term) * load(values, parent))


def blend_guide_gradient(
    latent: Floats, by_latent: Floats, offsets: Floats, size: int, share: Lanes, by_guide: Floats
) -> None:
    """Counts a particle in the gradient in a tilted guide's m and U."""
    for k in range(size):
        slope = load(by_latent, k) - load(latent, k)
        blend(by_guide, k, slope, share)
        for j in range(k, size):
            blend(by_guide, size + k * size + j, slope * load(offsets, j), share)


def add_pairs(
    starts: Ints, slots: int, slot_items: Ints, scores: Floats, count: int, entries: int, sums: Doubles
) -> None:
    """Sums the products of different items' scores, two entries by two, so each item must have an even number.

    `scores` has a line of `count` + 1 rows for the particles' weights, and then one for each entry.
    """
    pitch = count + 1  # a power of two would crowd the lines into a few sets of the cache
    for slot in range(slots):
        item = integer(slot_items, slot)
        for pair in range(integer(starts, item) // 2, integer(starts, item + 1) // 2):
            own = scores + (1 + 2 * pair) * pitch * LANES
            for earlier in range(slot):
                other_item = integer(slot_items, earlier)
                for other_pair in range(integer(starts, other_item) // 2, integer(starts, other_item + 1) // 2):
                    other = scores + (1 + 2 * other_pair) * pitch * LANES
                    a, b, c, d = lanes(0.0), lanes(0.0), lanes(0.0), lanes(0.0)
                    for node in range(count):
                        one, two = load(own, node) * load(scores, node), load(own, pitch + node) * load(scores, node)
                        a, b = a + one * load(other, node), b + one * load(other, pitch + node)
                        c, d = c + two * load(other, node), d + two * load(other, pitch + node)
                    corner = sums + 2 * (pair * entries + other_pair)
                    increase(corner, 0, total(a))
                    increase(corner, 1, total(b))
                    increase(corner, entries, total(c))
                    increase(corner, entries + 1, total(d))


def sample_people(
    worker: int,
    workers: int,
    slab: int,
    # The people.
    signs: Bytes,  # (person, item)
    weights: Floats,  # (person,)
    guides: Floats,  # (person, 2 × latent): the family's summary
    shifted: int,  # whether each summary goes on with what to add to the person's probits
    people: int,
    # Their base points: (tile, node, latent + 1, lane), with the log volume last.
    points: Floats,
    point_tiles: int,
    first_tile: int,
    nodes: int,
    count: int,  # of the nodes that each draw takes
    stride: int,  # from one draw's first node to the next's
    # The model.
    items: int,
    attributes: int,
    size: int,  # of the latent coordinates
    terms: int,
    parents: Ints,  # (term,)
    factors: Ints,  # (term,)
    starts: Ints,  # (item + attribute + 1,)
    columns: Ints,  # (entry,)
    complement: int,  # whether a factor is 1 − mastery
    beta: int,  # whether mastery has Beta densities; otherwise the latent coordinates are standard normal
    alike: int,  # whether all the Betas have the same a + b, and so can share one logarithm
    parameters: Floats,  # (draw, width): the matrix's entries; then any Betas' a and b, or the normal that guides tilt
    draws: int,
    width: int,
    # What to find. Results are rows: the log marginal likelihood, the mean log weight, and those that begin at each of
    # the next four places that is not 0.
    moments_at: int,  # the means of the `scored` masteries and traits, and then their variances
    particles_at: int,  # particle after particle, its log weight but for a constant, and its masteries
    wake_at: int,  # the guide's sufficient statistics
    gradient_at: int,  # the gradient in the `parameters`
    scored: int,  # 0 unless moments are wanted
    moves: int,  # whether the gradient covers the population's parameters
    found: int,  # of result rows
    kept: int,  # of those that go to `by_person`. If that leaves out the gradient, it is weighted and added to `sums`.
    by_person: Floats,  # (draw, kept, tile, lane)
    sums: Doubles,  # (copy, draw, width, lane)
    copies: int,
    paired: int,  # whether to fill the next, for one draw
    second: Doubles,  # (copy, entry, entry): the sum of E[s sᵀ] over the items' entries, below the items' own blocks
    # Scratch.
    slot_items: Ints,
    slot_signs: Floats,
    chances: Floats,
    values: Floats,
    by_values: Floats,
    linear: Floats,
    summary: Floats,
    results: Floats,
    guide: Floats,
    by_guide: Floats,
    work: Floats,
    scores: Floats,
) -> None:
    worker = this_worker(worker)
    own, tiles = worker * slab, (people + LANES - 1) // LANES
    slot_items, slot_signs, chances, values = slot_items + own, slot_signs + own, chances + own, values + own
    by_values, linear, summary, results = by_values + own, linear + own, summary + own, results + own
    guide, by_guide, work, scores = guide + own, by_guide + own, work + own, scores + own
    latent, masteries, spread = values + terms * LANES, linear + attributes * LANES, guide + size * LANES
    moments, wake, gradient = results + moments_at * LANES, results + wake_at * LANES, results + gradient_at * LANES
    link, shapes, turn = integer(starts, items), integer(starts, items + attributes), 1 - 2 * complement
    given = (2 + shifted) * size
    store(values, 0, lanes(1.0))

    tile = worker
    while tile < tiles:
        first, present = tile * LANES, min(people - tile * LANES, LANES)
        slots = read_table(signs + first * items, items, present, slot_items, slot_signs)
        for k in range(given):
            store(summary, k, gather(guides + first * given + k, given, present))
        weight = where(lane_numbers() < present, gather(weights + first, 1, present), 0.0)

        for draw in range(draws):
            coefficients, first_node = (
                parameters + draw * width,
                (first_tile + tile) % point_tiles * nodes + draw * stride,
            )
            peak, mass, sum_of_logs, log_spread = lanes(-1e30), lanes(0.0), lanes(0.0), lanes(0.0)
            clear(results, found)
            if TILTED:
                clear(by_guide, size + size * size)
                log_spread = factorise(coefficients + shapes, summary, size, guide, spread, work)
            else:
                for k in range(size):
                    log_spread += log(load(summary, size + k))

            for node in range(count):
                # The particle, its mastery and its weight.
                offsets = points + (first_node + node) * (size + 1) * LANES
                log_weight = load(offsets, size) - 0.5 * (1 - beta) * place(offsets, summary, guide, size, latent)
                norm = lanes(1.0)
                for k in range(attributes):
                    z = combination(starts, columns, coefficients, values, items + k)
                    if TILTED:
                        if shifted != 0:
                            z += load(summary, 2 * size + k)
                        mastery = normal_cdf(maximum(minimum(z, _MAX_PROBIT), -_MAX_PROBIT))
                    else:
                        odds = exp(-minimum(absolute(z), _MAX_LOGIT))
                        mastery = where(z > 0.0, 1.0, odds) / (1.0 + odds)
                        if beta != 0:
                            a, b = number(coefficients, shapes + k), number(coefficients, shapes + attributes + k)
                            log_weight += where(z > 0.0, -b, a) * z
                            norm *= 1.0 + odds
                            if (alike == 0) | (k == attributes - 1):
                                log_weight, norm = log_weight - (a + b) * log(norm), lanes(1.0)
                    store(linear, k, z)
                    store(masteries, k, mastery)
                    store(values, 1 + k, complement + turn * mastery)
                multiply_factors(parents, factors, 1 + attributes, terms, values)
                log_weight += log_likelihood(
                    starts, columns, coefficients, values, slots, slot_items, slot_signs, chances, gradient_at
                )

                # Its share of the weight so far, by which it counts in every running mean.
                ratio = exp(maximum(-absolute(log_weight - peak), _MIN_LOG_WEIGHT))
                own_mass = where(log_weight > peak, 1.0, ratio)
                mass = where(log_weight > peak, ratio, 1.0) * mass + own_mass
                peak, share, sum_of_logs = maximum(log_weight, peak), own_mass / mass, sum_of_logs + log_weight

                for k in range(1 + attributes if particles_at != 0 else 0):
                    value = log_weight if k == 0 else load(masteries, k - 1)
                    store(results, particles_at + node * (1 + attributes) + k, value)
                for k in range(scored):
                    value = load(masteries, k) if k < attributes else load(latent, k - attributes)
                    blend_moments(moments, scored, k, value, share)
                for k in range(size if wake_at != 0 else 0):
                    if TILTED:
                        one, other = load(linear, k), load(linear, k) * load(linear, k)
                    else:
                        one, other = log_logistic(load(latent, k)), load(latent, k)
                    blend(wake, k, one, share)
                    blend(wake, size + k, other, share)

                clear(by_values, moves * (terms + size))
                for slot in range(slots if gradient_at != 0 else 0):
                    item, slope = integer(slot_items, slot), load(slot_signs, slot) / load(chances, slot)
                    constant = integer(starts, item)
                    blend(gradient, constant, slope, share)
                    if paired != 0:
                        store(scores, (1 + constant) * (count + 1) + node, slope)
                    for entry in range(constant + 1, integer(starts, item + 1)):
                        score = slope * load(values, integer(columns, entry))
                        blend(gradient, entry, score, share)
                        if moves != 0:
                            add(by_values, integer(columns, entry), slope * number(coefficients, entry))
                        if paired != 0:
                            store(scores, (1 + entry) * (count + 1) + node, score)
                if paired != 0:
                    store(scores, node, log_weight)
                if moves != 0:
                    pull_to_factors(parents, factors, 1 + attributes, terms, values, by_values)
                    for k in range(attributes):
                        z, mastery, slope = load(linear, k), load(masteries, k), turn * load(by_values, 1 + k)
                        if TILTED:
                            slope *= _NORMAL_PEAK * exp(maximum(-0.5 * z * z, _MIN_LOG_WEIGHT))
                        else:
                            slope *= mastery * (1.0 - mastery)
                            if beta != 0:
                                a, b = number(coefficients, shapes + k), number(coefficients, shapes + attributes + k)
                                slope, log_mastery = slope + a - (a + b) * mastery, log_logistic(z)
                                blend(gradient, shapes + k, log_mastery, share)
                                blend(gradient, shapes + attributes + k, log_mastery - z, share)
                        for entry in range(integer(starts, items + k), integer(starts, items + k + 1)):
                            blend(gradient, entry, slope * load(values, integer(columns, entry)), share)
                            if TILTED:
                                add(by_values, integer(columns, entry), slope * number(coefficients, entry))
                    if TILTED:
                        blend_guide_gradient(latent, by_values + terms * LANES, offsets, size, share, by_guide)

            store(results, 0, peak + log_spread + log(mass))
            store(results, 1, sum_of_logs / count + log_spread)
            if paired != 0:
                for node in range(count):
                    store(scores, node, exp(maximum(load(scores, node) - peak, _MIN_LOG_WEIGHT)) * weight / mass)
                add_pairs(starts, slots, slot_items, scores, count, link, second + worker % copies * link * link)
            if TILTED:
                if wake_at != 0:
                    subtract_own_moments(coefficients + shapes, size, guide, spread, work, wake)
                if moves != 0:
                    add_movement(size, guide, spread, work, by_guide, gradient + shapes * LANES)
            for row in range(kept):
                store(by_person, (draw * kept + row) * tiles + tile, load(results, row))
            for row in range(found - kept):
                accumulate(sums, (worker % copies * draws + draw) * width + row, weight * load(gradient, row))
        tile += workers


SAMPLE_PEOPLE = {tilt: Kernel(sample_people, TILTED=tilt) for tilt in (False, True)}


def scratch_rows(
    items: int, attributes: int, size: int, terms: int, found: int, tilt: bool, scores: int
) -> dict[str, int]:
    square = size * size * tilt
    return {
        "slot_items": items // LANES + 1,
        "slot_signs": items,
        "chances": items,
        "values": terms + size,
        "by_values": terms + size,
        "linear": 2 * attributes,
        "summary": 3 * size,
        "results": found,
        "guide": size + square,
        "by_guide": size + square,
        "work": tilted.WORK * square,
        "scores": scores,
    }
