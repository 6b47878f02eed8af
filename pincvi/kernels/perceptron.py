"""The built-in encoder, with a person in each lane: its outputs, their moments, and the errors that train it."""

from pincvi.kernels.language import (
    LANES,
    Bytes,
    Floats,
    Lanes,
    absolute,
    exp,
    gather,
    lanes,
    load,
    log,
    maximum,
    minimum,
    number,
    sqrt,
    store,
    this_worker,
    where,
)
from pincvi.kernels.launching import Kernel

OUTPUTS, MOMENTS, ERRORS = range(3)
OUTPUT_BOUND = 12.0  # keeps a and b finite and positive in float32

_MAX_INPUT = 30.0  # of the logistic function, which is flat beyond
_STEP = 0.01  # of a central difference in an output


def multiply(weights: Floats, step: int, across: int, given: Floats, inputs: int, result: Floats, outputs: int) -> None:
    """The weight from input i to output o is entry i × `step` + o × `across`. Four outputs share each load."""
    for block in range((outputs + 3) // 4):
        last = outputs - 1
        a, b, c, d = 4 * block, min(4 * block + 1, last), min(4 * block + 2, last), min(4 * block + 3, last)
        first, second, third, fourth = lanes(0.0), lanes(0.0), lanes(0.0), lanes(0.0)
        for place in range(inputs):
            value, own = load(given, place), weights + place * step
            first += value * number(own, a * across)
            second += value * number(own, b * across)
            third += value * number(own, c * across)
            fourth += value * number(own, d * across)
        store(result, a, first)
        store(result, b, second)
        store(result, c, third)
        store(result, d, fourth)


def activate(biases: Floats, hidden: Floats, slopes: Floats, width: int) -> None:
    """SiLU, in place, and its derivative."""
    for unit in range(width):
        value = load(hidden, unit) + number(biases, unit)
        gate = 1.0 / (1.0 + exp(-maximum(minimum(value, _MAX_INPUT), -_MAX_INPUT)))
        store(hidden, unit, value * gate)
        store(slopes, unit, gate * (1.0 + value * (1.0 - gate)))


def moments(log_a: Lanes, log_b: Lanes, trait: bool) -> tuple[Lanes, Lanes]:
    """As `beta.moments`, or for a `trait` as `beta.logit_moments`."""
    a = exp(maximum(minimum(log_a, OUTPUT_BOUND), -OUTPUT_BOUND))
    b = exp(maximum(minimum(log_b, OUTPUT_BOUND), -OUTPUT_BOUND))
    if trait:
        mean = log((a + 0.5) / (b + 0.5)) - 1.0 / a + 1.0 / b
        variance = 1.0 / (a + 0.5) + 1.0 / (b + 0.5) + 1.0 / (a * a) + 1.0 / (b * b)
    else:
        mean, variance = a / (a + b), a * b / ((a + b + 1.0) * (a + b) * (a + b))
    return mean, sqrt(variance)


def encode_people(
    worker: int,
    workers: int,
    slab: int,
    signs: Bytes,  # (person, item)
    people: int,
    items: int,
    first: Floats,  # each layer's weights are (input, output)
    second: Floats,
    last: Floats,
    first_bias: Floats,
    second_bias: Floats,
    last_bias: Floats,
    width: int,
    betas: int,
    attributes: int,  # of the Betas; the rest are of traits
    wanted: int,  # OUTPUTS, MOMENTS or ERRORS
    targets: Floats,  # (person, 2 × Beta): means, and then SDs
    emphasis: Floats,  # (Beta,): the weights of their squared errors
    found: Floats,  # (row, tile, lane): the outputs or their moments; or every layer's inputs, then its gradient
    # Scratch.
    layers: Floats,
    slopes: Floats,
) -> None:
    worker = this_worker(worker)
    layers, slopes, tiles = layers + worker * slab, slopes + worker * slab, (people + LANES - 1) // LANES
    hidden, across = layers + 2 * items * LANES, width * LANES
    by_hidden, output = hidden + 2 * across, hidden + 4 * across
    tile = worker
    while tile < tiles:
        present = min(people - tile * LANES, LANES)
        for item in range(items):
            sign = gather(signs + tile * LANES * items + item, items, present)
            store(layers, item, sign)
            store(layers, items + item, absolute(sign))
        multiply(first, width, 1, layers, 2 * items, hidden, width)
        activate(first_bias, hidden, slopes, width)
        multiply(second, width, 1, hidden, width, hidden + across, width)
        activate(second_bias, hidden + across, slopes + across, width)
        multiply(last, 2 * betas, 1, hidden + across, width, output, 2 * betas)
        for k in range(betas):
            one = load(output, k) + number(last_bias, k)
            other = load(output, betas + k) + number(last_bias, betas + k)
            if wanted != OUTPUTS:
                mean, sd = moments(one, other, k >= attributes)
                if wanted == MOMENTS:
                    one, other = mean, sd
                else:
                    own, scale = targets + tile * LANES * 2 * betas + k, number(emphasis, k) / _STEP
                    by_mean = (mean - gather(own, 2 * betas, present)) * scale
                    by_sd = (sd - gather(own + betas, 2 * betas, present)) * scale
                    by_one, by_other = lanes(0.0), lanes(0.0)
                    for end in range(4):  # up and down in log a, and then in log b
                        side, in_b = lanes(1 - 2 * (end & 1)), lanes(end >> 1) > 0.0
                        moved = where(in_b, one, one + _STEP * side), where(in_b, other + _STEP * side, other)
                        mean, sd = moments(moved[0], moved[1], k >= attributes)
                        change = side * (by_mean * mean + by_sd * sd)
                        by_one, by_other = by_one + where(in_b, 0.0, change), by_other + where(in_b, change, 0.0)
                    one, other = by_one, by_other
            store(output, k, one)
            store(output, betas + k, other)

        kept, count = output, 2 * betas
        if wanted == ERRORS:
            multiply(last, 1, 2 * betas, output, 2 * betas, by_hidden + across, width)
            for unit in range(width, 2 * width):
                store(by_hidden, unit, load(by_hidden, unit) * load(slopes, unit))
            multiply(second, 1, width, by_hidden + across, width, by_hidden, width)
            for unit in range(width):
                store(by_hidden, unit, load(by_hidden, unit) * load(slopes, unit))
            kept, count = layers, 2 * items + 4 * width + 2 * betas
        for row in range(count):
            store(found, row * tiles + tile, load(kept, row))
        tile += workers


ENCODE_PEOPLE = Kernel(encode_people)


def scratch_rows(items: int, width: int, betas: int) -> dict[str, int]:
    return {"layers": 2 * items + 4 * width + 2 * betas, "slopes": 2 * width}
