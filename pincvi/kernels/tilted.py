"""Each person's guide in the family `TiltedNormal`, and the derivatives that pass through it.

The probits are location + R × latent. With the person's pulls h and precisions Λ, the guide has the precision matrix
P = I + Rᵀ Λ R, and the mean m = P⁻¹ Rᵀ (h − Λ location). Particles are m + U × offset, where U is upper triangular and
U Uᵀ = P⁻¹. A matrix takes size² rows, line after line. `work` has room for `WORK` of them.
"""

from pincvi.kernels.language import LANES, Floats, Lanes, lanes, load, log, maximum, number, sqrt, store
from pincvi.kernels.rows import add, clear

WORK = 6


def dot(one: Floats, one_step: int, other: Floats, other_step: int, count: int) -> Lanes:
    result = lanes(0.0)
    for place in range(count):
        result += load(one, place * one_step) * load(other, place * other_step)
    return result


def link_entry(line: int) -> int:
    """Where a probit's coefficients begin: its location, and then its line of R up to the diagonal."""
    return line * (line + 3) // 2


def factorise(link: Floats, summary: Floats, size: int, mean: Floats, spread: Floats, work: Floats) -> Lanes:
    """Sets m and U, and returns log det U. It leaves R, Λ R and h − Λ location at the start of `work`."""
    square = size * size * LANES
    root, scaled, residual, lower, pull = work, work + square, work + 2 * square, work + 3 * square, work + 4 * square
    clear(work, 2 * size * size)
    clear(spread, size * size)
    for i in range(size):
        precision = load(summary, size + i)
        store(residual, i, load(summary, i) - precision * number(link, link_entry(i)))
        for j in range(i + 1):
            loading = lanes(number(link, link_entry(i) + 1 + j))
            store(root, i * size + j, loading)
            store(scaled, i * size + j, precision * loading)

    # The Cholesky factor L of P. Line i of its inverse, which is column i of U, needs only its first i lines.
    log_determinant = lanes(0.0)
    for i in range(size):
        line, below = lower + i * size * LANES, i * size * LANES
        for j in range(i + 1):
            rest = dot(root + below + i * LANES, size, scaled + below + j * LANES, size, size - i)
            rest -= dot(line, 1, lower + j * size * LANES, 1, j)
            if j < i:
                store(line, j, rest * load(spread, j * size + j))
            else:
                store(spread, i * size + i, 1.0 / sqrt(1.0 + maximum(rest, 0.0)))
        diagonal = load(spread, i * size + i)
        log_determinant += log(diagonal)
        for j in range(i):
            store(spread, j * size + i, -diagonal * dot(line + j * LANES, 1, spread + j * (size + 1) * LANES, 1, i - j))
        store(mean, i, dot(root + i * LANES, size, residual, 1, size))
    solve(spread, size, mean, pull)
    return log_determinant


def solve(spread: Floats, size: int, vector: Floats, spare: Floats) -> None:
    """Multiplies the `vector` by P⁻¹."""
    for i in range(size):
        store(spare, i, dot(spread + i * LANES, size, vector, 1, i + 1))
    for i in range(size):
        store(vector, i, dot(spread + i * size * LANES, 1, spare, 1, size))


def subtract_own_moments(link: Floats, size: int, mean: Floats, spread: Floats, work: Floats, moments: Floats) -> None:
    """Takes the guide's own means of the probits, and of their squares, off those `moments`."""
    for i in range(size):
        line = work + i * size * LANES
        centre = number(link, link_entry(i)) + dot(line, 1, mean, 1, i + 1)
        square = centre * centre
        for j in range(size):
            loading = dot(line, 1, spread + j * LANES, size, min(i, j) + 1)
            square += loading * loading
        add(moments, i, -centre)
        add(moments, size + i, -square)


def add_movement(size: int, mean: Floats, spread: Floats, work: Floats, by_guide: Floats, by_link: Floats) -> None:
    """Adds to the gradient `by_link` what comes from the particles' moving with the location and R.

    `by_guide` holds the gradient in m, and then in U, and is overwritten. U moves by −U × the upper triangle of
    Uᵀ dP U, with half its diagonal.
    """
    square = size * size * LANES
    scaled, residual, inner, half, outer = (
        work + square,
        work + 2 * square,
        work + 3 * square,
        work + 4 * square,
        work + 5 * square,
    )
    by_pull, by_spread = by_guide, by_guide + size * LANES
    solve(spread, size, by_pull, inner)
    for i in range(size):
        for j in range(i, size):
            store(inner, i * size + j, dot(spread + i * LANES, size, by_spread + j * LANES, size, i + 1))
        store(inner, i * size + i, 0.5 * (load(inner, i * size + i) + 1.0))  # the 1 is from log det U
    for i in range(size):
        for j in range(size):
            at = (i * size + i) * LANES
            store(half, i * size + j, dot(spread + at, 1, inner + (i * size + j) * LANES, size, j - i + 1))
    clear(outer, size * size)  # less the gradient in P, plus its transpose
    for i in range(size):
        for j in range(size):
            entry = dot(half + i * size * LANES, 1, spread + j * size * LANES, 1, size)
            entry += load(by_pull, i) * load(mean, j)
            add(outer, i * size + j, entry)
            add(outer, j * size + i, entry)
    for i in range(size):
        line = scaled + i * size * LANES
        add(by_link, link_entry(i), -dot(line, 1, by_pull, 1, i + 1))
        for j in range(i + 1):
            change = load(residual, i) * load(by_pull, j) - dot(line, 1, outer + j * LANES, size, i + 1)
            add(by_link, link_entry(i) + 1 + j, change)
