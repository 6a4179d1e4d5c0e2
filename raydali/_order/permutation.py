"""A shuffle of any size that is computed place by place, and never stored."""

import math

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import mix, words

_ROUNDS = 8
_LEAST_SIDE = 4  # a smaller square reaches too few of the possible orders


def permute(
    places: NDArray[np.int64], size: int | NDArray[np.int64], key: int | NDArray[np.uint64]
) -> NDArray[np.int64]:
    """What stands at `places` in the permutation of `range(size)` that `key` selects.

    A Feistel network permutes the cells of the smallest square that holds `size` of them. A place
    that lands on a spare cell goes through again ("cycle walking"). The side is not rounded up to
    a power of two, so spare cells are rare and one pass is nearly always enough.

    Each place may have a size and a key of its own.
    """
    cells = places.astype(np.uint64)
    each = np.zeros_like(cells)
    # The square root of a float is exact below 2**52, which no block reaches.
    root = np.sqrt(size - 1) if isinstance(size, np.ndarray) else math.isqrt(size - 1)
    sides = np.maximum(each + np.asarray(root + 1).astype(np.uint64), np.uint64(_LEAST_SIDE))
    sizes = each + np.asarray(size, np.uint64)
    round_keys = words(each + np.asarray(key, np.uint64), np.arange(_ROUNDS)[:, None])
    walking = np.arange(len(cells))
    while walking.size:
        side = sides[walking]
        row, column = np.divmod(cells[walking], side)
        for round_key in round_keys[:, walking]:
            row, column = column, (row + mix(column ^ round_key) % side) % side
        cells[walking] = row * side + column
        walking = walking[cells[walking] >= sizes[walking]]
    return cells.astype(np.int64)
