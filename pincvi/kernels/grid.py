"""The E-step on nodes that everyone shares, with a node in each lane and one person at a time.

A *code* stands for an answer: it is the item's number if the answer is right, and that plus `items` if it is wrong.
One more code, 2 × `items`, stands for the prior, and belongs to everyone.
"""

from pincvi.kernels.language import (
    LANES,
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    accumulate,
    exp,
    greatest,
    integer,
    lanes,
    load,
    log,
    maximum,
    number,
    put,
    store,
    synchronise,
    this_worker,
    total,
)
from pincvi.kernels.launching import Kernel

TASK = 16  # people
_RUN = 32  # codes that are added up before the peak is taken off, which keeps float32 sums small
_MIN_LOG_WEIGHT = -50.0


def sum_over_grid(
    worker: int,
    workers: int,
    slab: int,
    # The people: a table of `signs` (person, item), or else lists as in `Answers`.
    listed: int,
    signs: Bytes,
    starts: Longs,
    codes: Ints,
    people: int,
    items: int,
    # The grid.
    table: Floats,  # (draw, row, code, lane): log chances
    draws: int,
    rows: int,  # that the nodes fill
    log_marginal: Doubles,  # (draw, person)
    # Expected counts, unless there are no `copies`.
    copies: int,
    weights: Floats,  # (person,)
    counts: Doubles,  # (copy, draw, row, code, lane)
    # Moments, unless nothing is `scored`.
    scored: int,
    values: Floats,  # (draw, quantity, row, lane)
    varying: int,  # of the quantities, the last so many, which have a variance at each node
    variances: Floats,  # (draw, varying, row, lane)
    powers: Doubles,  # (2 × quantity, person): the draws' means, and then their mean squares, are added to it
    # Scratch.
    own_codes: Ints,
    posterior: Floats,
) -> None:
    worker = this_worker(worker)
    own_codes, posterior, width = own_codes + worker * slab, posterior + worker * slab, 2 * items + 1
    for draw in range(draws):
        for task in range(worker, (people + TASK - 1) // TASK, workers):
            for person in range(task * TASK, min(task * TASK + TASK, people)):
                synchronise()
                put(own_codes, 0, 2 * items)
                count = 1 + 0 * items
                if listed != 0:
                    for answer in range(integer(starts, person), integer(starts, person + 1)):
                        put(own_codes, count, integer(codes, answer))
                        count += 1
                else:
                    for item in range(items):
                        sign = integer(signs, person * items + item)
                        put(own_codes, count, item + (items & (sign >> 1)))
                        count += sign & 1
                synchronise()

                level = total(lanes(0.0))
                peak = level
                for first in range(0, count, _RUN):
                    top = lanes(-1e30)
                    for row in range(rows):
                        log_weight = lanes(0.0)
                        if first > 0:
                            log_weight = load(posterior, row) - peak
                        for place in range(first, min(first + _RUN, count)):
                            log_weight += load(table, (draw * rows + row) * width + integer(own_codes, place))
                        store(posterior, row, log_weight)
                        top = maximum(top, log_weight)
                    peak = greatest(top)
                    level += peak
                mass = lanes(0.0)
                for row in range(rows):
                    weight = exp(maximum(load(posterior, row) - peak, _MIN_LOG_WEIGHT))
                    store(posterior, row, weight)
                    mass += weight
                whole = total(mass)
                put(log_marginal, draw * people + person, level + greatest(log(lanes(whole))))

                if copies != 0:
                    for row in range(rows):
                        weight = load(posterior, row) * (number(weights, person) / whole)
                        for place in range(count):
                            code = integer(own_codes, place)
                            accumulate(counts, ((worker % copies * draws + draw) * rows + row) * width + code, weight)
                for quantity in range(scored):
                    # A variance is the small difference of two moments, so they are taken about a rough mean.
                    own, rough = values + (draw * scored + quantity) * rows * LANES, lanes(0.0)
                    for row in range(rows):
                        rough += load(posterior, row) * load(own, row)
                    centre = greatest(lanes(total(rough) / whole))
                    shift, square = lanes(0.0), lanes(0.0)
                    for row in range(rows):
                        departure = load(own, row) - centre
                        shift += load(posterior, row) * departure
                        square += load(posterior, row) * departure * departure
                        if quantity >= scored - varying:
                            at = (draw * varying + quantity - scored + varying) * rows + row
                            square += load(posterior, row) * load(variances, at)
                    change, at = total(shift) / whole, quantity * people + person
                    put(powers, at, number(powers, at) + centre + change)
                    at += scored * people
                    put(powers, at, number(powers, at) + total(square) / whole + centre * (centre + 2 * change))


SUM_OVER_GRID = Kernel(sum_over_grid)


def scratch_rows(items: int, rows: int) -> dict[str, int]:
    return {"own_codes": (items + 2) // LANES + 1, "posterior": rows}
