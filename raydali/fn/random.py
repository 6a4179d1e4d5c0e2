"""Operators that draw random numbers.

A sample's numbers depend only on the seed, the operator, the epoch and the sample's position.
"""

from collections.abc import Sequence
from typing import Any

from raydali import types
from raydali._checks import whole_number
from raydali._graph.node import DataNode
from raydali.errors import PipelineError
from raydali.fn._arguments import PerSample, at_most_one, draws, numpy_type, per_sample
from raydali.fn._operator import node, operator

__all__ = ["coin_flip", "uniform"]


@operator("random.coin_flip")
def coin_flip(
    shape_like: DataNode | None = None,
    /,
    *,
    probability: PerSample = 0.5,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: types.DALIDataType = types.INT32,
    seed: int | None = None,
    device: str | None = None,
    name: str | None = None,
    **hints: Any,
) -> DataNode:
    """Draws ones and zeros: one for each sample, or an array shaped like the input or `shape`.

    Args:
        probability: The chance of a one, per sample.
        shape: The shape to fill, per sample.
        dtype: The type of the result.
        seed: In place of the pipeline's. Coins with the same seed fall the same way.
    """
    chance = per_sample("probability", probability)
    if isinstance(chance, tuple) and not 0 <= chance[0] <= 1:
        raise PipelineError(f"probability must be 0 to 1, not {probability}.")
    return _random("coin_flip", shape_like, shape, dtype, seed, probability=chance)


@operator("random.uniform")
def uniform(
    shape_like: DataNode | None = None,
    /,
    *,
    range: PerSample | None = None,
    values: PerSample | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: types.DALIDataType = types.FLOAT,
    seed: int | None = None,
    device: str | None = None,
    name: str | None = None,
    **hints: Any,
) -> DataNode:
    """Draws evenly from a range or a list: one for each sample, or an array, as `coin_flip` does.

    Args:
        range: From the first number up to, but not including, the second, per sample. The default
            is -1 to 1.
        values: The numbers to choose among, per sample, in place of a range.
        shape: The shape to fill, per sample.
        dtype: The type of the result. For an integer type the numbers are rounded.
        seed: In place of the pipeline's. Operators with the same seed draw alike.
    """
    at_most_one(range=range, values=values)
    bounds = per_sample("range", (-1, 1) if range is None else range, (2,))
    if isinstance(bounds, tuple) and bounds[0] > bounds[1]:
        raise PipelineError(f"range must go from low to high, not {list(bounds)}.")
    choices = None if values is None else per_sample("values", values, ())
    return _random("uniform", shape_like, shape, dtype, seed, bounds=bounds, values=choices)


def _random(
    op: str, like: DataNode | None, shape: Any, dtype: object, seed: object, **args: object
) -> DataNode:
    at_most_one(**{"an input": like, "shape": shape})
    if not isinstance(shape, DataNode):
        extents = () if shape is None else shape if hasattr(shape, "__len__") else [shape]
        shape = tuple(whole_number("each extent of shape", extent, 0) for extent in extents)
    inputs = () if like is None else (like,)
    return node(op, *inputs, shape=shape, dtype=numpy_type(dtype), draws=draws(op, seed), **args)
