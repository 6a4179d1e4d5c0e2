"""Random numbers as a pipeline's data."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from raydali._graph.draws import Draws
from raydali._graph.samples import Array, Samples
from raydali._kernels.registry import Argument, Context, kernel, require
from raydali._kernels.saturate import saturate


@kernel("coin_flip")
def coin_flip(
    context: Context,
    like: Samples | None = None,
    *,
    draws: Draws,
    probability: Argument,
    shape: Argument,
    dtype: str,
) -> Samples:
    chance = context.rows("probability", probability, 1, np.float64)
    return _generate(context, draws, like, shape, dtype, lambda numbers: numbers < chance)


@kernel("uniform")
def uniform(
    context: Context,
    like: Samples | None = None,
    *,
    draws: Draws,
    bounds: Argument,
    values: Argument | None,
    shape: Argument,
    dtype: str,
) -> Samples:
    def pick(numbers: NDArray[np.float64]) -> Array:
        if values is not None:
            table = context.rows("values", values, dtype=np.float64)
            return np.take_along_axis(table, (numbers * table.shape[1]).astype(np.int64), axis=1)
        low, high = np.hsplit(context.rows("range", bounds, 2, np.float64), 2)
        require(low <= high, "range must go from low to high")
        drawn: Array = low + (high - low) * numbers
        if np.dtype(dtype).kind == "f":  # rounding must not reach the excluded end
            drawn = np.minimum(drawn, np.nextafter(high.astype(dtype), low.astype(dtype)))
        return drawn

    return _generate(context, draws, like, shape, dtype, pick)


def _generate(
    context: Context,
    draws: Draws,
    like: Samples | None,
    shape: Argument,
    dtype: str,
    convert: Callable[[NDArray[np.float64]], Array],
) -> Samples:
    if like is None:
        extents = context.rows("shape", shape, dtype=np.int64)
        require(extents >= 0, "shape must not be negative")
        shapes = [tuple(row) for row in extents.tolist()]
    else:
        shapes = [sample.shape for sample in like]
    counts = [math.prod(shape) for shape in shapes]
    table = saturate(convert(context.uniform(draws, max(counts))), np.dtype(dtype))
    layout = "" if like is None else like.layout
    if len(set(shapes)) == 1:
        return Samples(table.reshape(len(shapes), *shapes[0]), layout)
    rows = zip(table, counts, shapes, strict=True)
    return Samples([row[:count].reshape(shape) for row, count, shape in rows], layout)
