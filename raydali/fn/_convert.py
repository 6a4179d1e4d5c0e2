"""Operators that change the type of data."""

from typing import Any

from raydali import types
from raydali._graph.node import DataNode
from raydali.fn._arguments import numpy_type
from raydali.fn._operator import node, operator

__all__ = ["cast"]


@operator("cast")
def cast(
    data: DataNode,
    /,
    *,
    dtype: types.DALIDataType,
    device: str | None = None,
    name: str | None = None,
    **hints: Any,
) -> DataNode:
    """Converts to `dtype`. For an integer type, values are rounded and clamped to its range."""
    return node("cast", data, dtype=numpy_type(dtype))
