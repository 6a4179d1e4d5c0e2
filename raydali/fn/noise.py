"""Operators that add noise."""

from typing import Any

from raydali._graph.node import DataNode
from raydali.fn._arguments import PerSample, draws, per_sample
from raydali.fn._operator import node, operator

__all__ = ["gaussian"]


@operator("noise.gaussian")
def gaussian(
    data: DataNode,
    /,
    *,
    mean: PerSample = 0.0,
    stddev: PerSample = 1.0,
    seed: int | None = None,
    device: str | None = None,
    name: str | None = None,
    **hints: Any,
) -> DataNode:
    """Adds a normal random number to each value. The type stays, so integers are saturated.

    Args:
        mean: The noise's mean, per sample.
        stddev: Its standard deviation, per sample.
        seed: In place of the pipeline's. Operators with the same seed add the same noise.
    """
    return node(
        "gaussian_noise",
        data,
        mean=per_sample("mean", mean),
        stddev=per_sample("stddev", stddev),
        draws=draws("gaussian_noise", seed),
    )
