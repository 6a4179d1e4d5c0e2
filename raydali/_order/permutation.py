"""A shuffle of any size that is computed place by place, and never stored."""

import math

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import mix, words

_ROUNDS = 8
_LEAST_SIDE = 4  # a smaller square reaches too few of the possible orders


def permute(places: NDArray[np.int64], size: int, key: int) -> NDArray[np.int64]:
    """What stands at `places` in the permutation of `range(size)` that `key` selects.

    A Feistel network permutes the cells of the smallest square that holds `size` of them. A place
    that lands on a spare cell goes through again ("cycle walking"). The side is not rounded up to
    a power of two, so spare cells are rare and one pass is nearly always enough.
    """
    side = np.uint64(max(math.isqrt(size - 1) + 1, _LEAST_SIDE))
    round_keys = words(np.array([key], np.uint64), np.arange(_ROUNDS))
    cells = places.astype(np.uint64)
    walking = np.arange(len(cells))
    while walking.size:
        row, column = np.divmod(cells[walking], side)
        for round_key in round_keys:
            row, column = column, (row + mix(column ^ round_key) % side) % side
        cells[walking] = row * side + column
        walking = walking[cells[walking] >= size]
    return cells.astype(np.int64)
