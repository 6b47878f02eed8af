"""The E-step on nodes that everyone shares, with a node in each lane and one person at a time.

A person's log joint is the prior plus the lines of a table that their *codes* pick. Lists of answers are codes already.
In a table of signs, one code stands for the answers to a whole `group` of items, as digits in base 3, or in base 2 if
none is missing. Several items then cost one addition. That is the method of the Four Russians (Arlazarov, Dinic,
Kronrod and Faradzev, 1970).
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
    increase,
    integer,
    lanes,
    load,
    maximum,
    number,
    put,
    rounded,
    scalar_log,
    store,
    synchronise,
    this_worker,
    total,
)
from pincvi.kernels.launching import Kernel

_RUN = 16  # codes that are added up before the peak is taken off, which keeps float32 sums small
_MIN_LOG_WEIGHT = -50.0
_NEARLY_ALL = 0.99  # of a mean square, that the square of the mean makes up


def encode(
    signs: Bytes, people: int, items: int, group: int, base: int, patterns: int, starts: Ints, codes: Ints
) -> None:
    """Lists the codes of the groups in which each person answered anything. A group's last item is its lowest digit."""
    count = 0
    synchronise()
    for person in range(people):
        put(starts, person, count)
        for place in range((items + group - 1) // group):
            digits = 0
            for item in range(place * group, place * group + group):  # the last item fills up the last group
                digits = base * digits + integer(signs, person * items + min(item, items - 1))
            # Digits of −1 and 1 in base 2 make an odd number, and those in base 3 make 0 only if all are 0.
            put(codes, count, place * patterns + (digits * (base - 1) + patterns - 1) // 2)
            count += min(digits * digits, 1)
    put(starts, people, count)
    synchronise()


def sum_over_grid(
    worker: int,
    workers: int,
    slab: int,
    # The people: a table of `signs` (person, item), or, where there is no `group`, lists as in `Answers`.
    signs: Bytes,
    items: int,
    group: int,
    base: int,
    patterns: int,  # `base` to the power of `group`
    starts: Longs,
    codes: Ints,
    people: int,
    task: int,  # people who meet every draw before the next ones meet any
    # The grid.
    table: Floats,  # (draw, line, row, lane): log chances by code, and last the log prior
    draws: int,
    rows: int,  # that the nodes fill
    lines: int,
    # The log-likelihood and the expected counts, unless there are no `copies`.
    copies: int,
    weights: Floats,  # (person,)
    log_likelihood: Doubles,  # (copy, draw)
    counts: Doubles,  # (copy, draw, line, row, lane)
    # Moments, unless nothing is `scored`.
    scored: int,
    values: Floats,  # (draw, quantity, row, lane)
    varying: int,  # of the quantities, the last so many, which have a variance at each node
    variances: Floats,  # (draw, varying, row, lane)
    powers: Doubles,  # (2 × quantity, person): the sums over draws of the means, and then of the mean squares
    log_marginals: Doubles,  # (draw, person)
    # Scratch.
    own_starts: Ints,
    own_codes: Ints,
    posterior: Floats,
) -> None:
    worker = this_worker(worker)
    own_starts, own_codes, posterior = own_starts + worker * slab, own_codes + worker * slab, posterior + worker * slab
    opening = worker * task
    while opening < people:
        closing = min(opening + task, people)
        if group != 0:
            encode(signs + opening * items, closing - opening, items, group, base, patterns, own_starts, own_codes)
        for draw in range(draws):
            subtotal = rounded(0.0)
            for person in range(opening, closing):
                if group != 0:
                    picks, first = own_codes, integer(own_starts, person - opening)
                    last = integer(own_starts, person - opening + 1)
                else:
                    picks, first, last = codes, integer(starts, person), integer(starts, person + 1)

                level = rounded(0.0)
                peak = level
                for run in range((last - first) // _RUN + 1):
                    top = lanes(-1e30)
                    for row in range(rows):
                        own = table + (draw * lines * rows + row) * LANES
                        log_weight = load(own, (lines - 1) * rows) if run == 0 else load(posterior, row) - lanes(peak)
                        for place in range(first + run * _RUN, min(first + run * _RUN + _RUN, last)):
                            log_weight += load(own, integer(picks, place) * rows)
                        store(posterior, row, log_weight)
                        top = maximum(top, log_weight)
                    peak = greatest(top)
                    level += peak
                mass = lanes(0.0)
                for row in range(rows):
                    weight = exp(maximum(load(posterior, row) - lanes(peak), _MIN_LOG_WEIGHT))
                    store(posterior, row, weight)
                    mass += weight
                whole = total(mass)
                level += scalar_log(whole)

                if copies == 0:
                    put(log_marginals, draw * people + person, level)
                else:
                    subtotal += level * number(weights, person)
                    for row in range(rows):
                        sums = counts + ((worker % copies * draws + draw) * lines * rows + row) * LANES
                        weight = load(posterior, row) * lanes(number(weights, person) / whole)
                        accumulate(sums, (lines - 1) * rows, weight)
                        for place in range(first, last):
                            accumulate(sums, integer(picks, place) * rows, weight)
                for quantity in range(scored):
                    # A small variance is lost in the rounding of two large moments, so they are then taken again.
                    own, centre, change, spread = (
                        values + (draw * scored + quantity) * rows * LANES,
                        peak * 0,
                        peak,
                        peak,
                    )
                    attempts = 2
                    while attempts > 0:
                        shift, square = lanes(0.0), lanes(0.0)
                        for row in range(rows):
                            departure = load(own, row) - lanes(centre)
                            weight = load(posterior, row) * departure
                            shift, square = shift + weight, square + weight * departure
                        for row in range(rows if quantity >= scored - varying else 0):
                            at = (draw * varying + quantity - scored + varying) * rows + row
                            square += load(posterior, row) * load(variances, at)
                        change, spread, attempts = total(shift) / whole, total(square) / whole, attempts - 1
                        if (attempts > 0) & (change * change > _NEARLY_ALL * spread):
                            centre = rounded(change)
                        else:
                            attempts = 0
                    increase(powers, quantity * people + person, centre + change)
                    second = spread + centre * (centre + 2 * change)
                    increase(powers, (scored + quantity) * people + person, second)
            if copies != 0:
                increase(log_likelihood, worker % copies * draws + draw, subtotal)
        opening += workers * task


SUM_OVER_GRID = Kernel(sum_over_grid)


def scratch_rows(task: int, groups: int, rows: int) -> dict[str, int]:
    return {"own_starts": task // LANES + 1, "own_codes": task * groups // LANES + 1, "posterior": rows}
