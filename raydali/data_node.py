"""The type of an operator's result, where DALI keeps it."""

from raydali._graph.node import DataNode, newaxis

__all__ = ["DataNode", "newaxis"]
