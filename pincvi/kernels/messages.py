"""Loopy belief propagation, as `MessagePassing.propagate` does it, with a person in each lane.

An answer's chance is a sum of products, and so a line in any one factor, once the others stand at their cavity means.
"""

import math

from pincvi.kernels.language import (
    LANES,
    Bytes,
    Doubles,
    Floats,
    Ints,
    Lanes,
    Longs,
    accumulate,
    exp,
    exponent,
    gather,
    increase,
    integer,
    lane_numbers,
    lanes,
    load,
    mantissa,
    maximum,
    number,
    sqrt,
    store,
    this_worker,
    total,
    where,
)
from pincvi.kernels.launching import Kernel
from pincvi.kernels.rows import clear, read_lists, read_table

_LOG_2 = math.log(2)
_MIN_LOG_BELIEF, _MIN_MESSAGE = -50.0, 1e-9


def product_of(parents: Ints, factors: Ints, cavities: Floats, term: int, left_out: int) -> tuple[Lanes, int]:
    """The term at the `cavities`, without the factor that is `left_out`, and whether that is among its factors."""
    product, found = lanes(1.0), 0
    while term > 0:
        factor = integer(factors, term)
        if factor == left_out:
            found = 1
        else:
            product *= load(cavities, factor)
        term = integer(parents, term)
    return product, found


def pass_messages(
    worker: int,
    workers: int,
    slab: int,
    # The people: a table of `signs` (person, item), or else lists as in `Answers`.
    listed: int,
    signs: Bytes,
    answer_starts: Longs,
    codes: Ints,
    people: int,
    # The model, as in `Polynomials`.
    items: int,
    attributes: int,
    parents: Ints,
    factors: Ints,
    starts: Ints,
    columns: Ints,
    coefficients: Floats,
    edge_starts: Ints,  # (item + 1,)
    edge_attributes: Ints,  # (edge,)
    rule: Floats,  # (mastery or factor or log prior, attribute, node)
    prior_means: Floats,  # (attribute,), of the factors
    nodes: int,
    rounds: int,
    step: Floats,  # (1,), as in `Level`
    # Without `copies` it finds moments. With them it finds weighted sums.
    moments: Floats,  # (mean or SD, attribute, tile, lane)
    copies: int,
    weights: Floats,  # (person,)
    longest: int,  # of an item's lists of coefficients
    by_item: Doubles,  # (copy, coefficient, 1 + longest): the gradient, and its products with the item's others
    moves: int,  # whether to fill the next
    by_rule: Doubles,  # (copy, factor or log prior, attribute, node, lane): the gradient in the rule
    # Scratch.
    slot_of: Ints,
    slot_items: Ints,
    slot_signs: Floats,
    by_edge: Floats,  # for each edge of each slot: the cavity mean, and then the pull
    cavities: Floats,
    beliefs: Floats,
    gradients: Floats,
) -> None:
    worker = this_worker(worker)
    own, tiles, size = worker * slab, (people + LANES - 1) // LANES, attributes * nodes
    slot_of, slot_items, slot_signs, by_edge = slot_of + own, slot_items + own, slot_signs + own, by_edge + own
    cavities, beliefs, gradients = cavities + own, beliefs + own, gradients + own
    doublings, copy = beliefs + size * LANES, worker % max(copies, 1)
    rule_sums = by_rule + copy * 2 * size * LANES
    tile = worker
    while tile < tiles:
        first, present, weight = tile * LANES, min(people - tile * LANES, LANES), lanes(0.0)
        if listed != 0:
            slots = read_lists(answer_starts + first, codes, items, present, slot_of, slot_items, slot_signs)
        else:
            slots = read_table(signs + first * items, items, present, slot_items, slot_signs)
        if copies != 0:
            weight = where(lane_numbers() < present, gather(weights + first, 1, present), 0.0)

        for turn in range(rounds):
            # Beliefs are products of messages, kept as a mantissa and an exponent.
            for row in range(size):
                store(beliefs, row, lanes(1.0))
            clear(doublings, size)
            passed = 0
            for slot in range(slots):
                item, sign = integer(slot_items, slot), load(slot_signs, slot)
                begin, end = integer(edge_starts, item), integer(edge_starts, item + 1)
                for edge in range(begin, end):
                    k = integer(edge_attributes, edge)
                    cavity = lanes(number(prior_means, k)) if turn == 0 else load(by_edge, 2 * (passed + edge - begin))
                    store(cavities, 1 + k, cavity)
                for edge in range(begin, end):
                    k, constant, slope = integer(edge_attributes, edge), lanes(0.0), lanes(0.0)
                    for entry in range(integer(starts, item), integer(starts, item + 1)):
                        product, found = product_of(parents, factors, cavities, integer(columns, entry), 1 + k)
                        if found != 0:
                            slope += product * number(coefficients, entry)
                        else:
                            constant += product * number(coefficients, entry)
                    pull = sign * slope / where(sign > 0.0, constant, 1.0 + sign * constant)
                    store(by_edge, 2 * (passed + edge - begin) + 1, pull)
                    for row in range(k * nodes, k * nodes + nodes):
                        belief = load(beliefs, row) * maximum(1.0 + pull * number(rule, size + row), _MIN_MESSAGE)
                        store(doublings, row, load(doublings, row) + exponent(belief))
                        store(beliefs, row, mantissa(belief))
                passed += end - begin

            for k in range(attributes):
                peak, most, mass = lanes(-1e30), lanes(-1e30), lanes(0.0)
                for row in range(k * nodes, k * nodes + nodes):
                    most = maximum(most, load(doublings, row))
                for row in range(k * nodes, k * nodes + nodes):
                    level = _LOG_2 * (load(doublings, row) - most) + number(rule, 2 * size + row)
                    store(doublings, row, level)
                    peak = maximum(peak, level)
                for row in range(k * nodes, k * nodes + nodes):
                    belief = load(beliefs, row) * exp(maximum(load(doublings, row) - peak, _MIN_LOG_BELIEF))
                    store(beliefs, row, belief)
                    mass += belief
                for row in range(k * nodes, k * nodes + nodes):
                    store(beliefs, row, load(beliefs, row) / mass)

            closing = turn == rounds - 1
            passed = 0
            for slot in range(0 if closing and copies == 0 else slots):
                item, sign = integer(slot_items, slot), load(slot_signs, slot)
                for edge in range(integer(edge_starts, item), integer(edge_starts, item + 1)):
                    k, pull = integer(edge_attributes, edge), load(by_edge, 2 * passed + 1)
                    mass, moment = lanes(0.0), lanes(0.0)
                    for row in range(k * nodes, k * nodes + nodes):
                        share = load(beliefs, row) / maximum(1.0 + pull * number(rule, size + row), _MIN_MESSAGE)
                        mass, moment = mass + share, moment + share * number(rule, size + row)
                        if closing and moves != 0:
                            accumulate(rule_sums, row, weight * share * pull)
                    cavity = lanes(number(prior_means, k)) if turn == 0 else load(by_edge, 2 * passed)
                    cavity += number(step, 0) * (moment / mass - cavity)
                    store(by_edge, 2 * passed, cavity)
                    store(cavities, 1 + k, cavity)
                    passed += 1
                if closing:
                    # Given the cavity means, an answer's gradient is that of a regression on their products.
                    begin, end, right = integer(starts, item), integer(starts, item + 1), lanes(0.0)
                    for entry in range(begin, end):
                        product, found = product_of(parents, factors, cavities, integer(columns, entry), 0)
                        store(gradients, entry - begin, product)
                        right += product * number(coefficients, entry)
                    slope = sign / where(sign > 0.0, right, 1.0 + sign * right)
                    for entry in range(begin, end):
                        sums = by_item + (copy * integer(starts, items) + entry) * (1 + longest)
                        weighted = weight * slope * load(gradients, entry - begin)
                        increase(sums, 0, total(weighted))
                        for other in range(end - begin):
                            increase(sums, 1 + other, total(weighted * slope * load(gradients, other)))

        for row in range(moves * size):
            accumulate(rule_sums, size + row, weight * load(beliefs, row))
        for k in range(attributes if copies == 0 else 0):
            mean, variance = lanes(0.0), lanes(0.0)
            for row in range(k * nodes, k * nodes + nodes):
                mean += load(beliefs, row) * number(rule, row)
            for row in range(k * nodes, k * nodes + nodes):
                variance += load(beliefs, row) * (number(rule, row) - mean) * (number(rule, row) - mean)
            store(moments, k * tiles + tile, mean)
            store(moments, (attributes + k) * tiles + tile, sqrt(variance))
        tile += workers


PASS_MESSAGES = Kernel(pass_messages)


def scratch_rows(items: int, slots: int, edges: int, attributes: int, nodes: int, longest: int) -> dict[str, int]:
    """For tiles with at most that many `slots`, and `edges` in all."""
    return {
        "slot_of": items // LANES + 1,
        "slot_items": slots // LANES + 1,
        "slot_signs": slots,
        "by_edge": 2 * edges,
        "cavities": 1 + attributes,
        "beliefs": 2 * attributes * nodes,
        "gradients": longest,
    }
