"""The passes over a graph. None changes a byte of its output."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from raydali._graph.node import DataNode, operands, rewrite, walk
from raydali._order.hashing import fingerprint
from raydali.errors import PipelineError


def place(outputs: Sequence[DataNode]) -> tuple[DataNode, ...]:
    """Every kernel runs on the CPU, so the copies between devices go."""
    return rewrite(outputs, lambda node: node.inputs[0] if node.op == "copy" else node)


def key_draws(outputs: Sequence[DataNode]) -> tuple[DataNode, ...]:
    """Gives each random operator without a seed a key: its name, else its ordinal in its type.

    So adding a flip does not change the crops.
    """
    seen: Counter[str] = Counter()
    names: set[str] = set()

    def keyed(node: DataNode) -> DataNode:
        stream = node.args.get("draws")
        if stream is None or stream.seed is not None:
            return node
        if node.name is None:
            seen[node.op] += 1
        elif node.name in names:
            raise PipelineError(
                f"{node.origin} is not the first random operator named {node.name!r}, and would "
                "draw the same numbers.\nRename it; or, if that is wanted, give both one seed."
            )
        else:
            names.add(node.name)
        key = node.name if node.name is not None else (node.op, seen[node.op])
        return replace(node, args={**node.args, "draws": replace(stream, key=key)})

    return rewrite(outputs, keyed)


def fuse(
    nodes: Sequence[DataNode], outputs: Sequence[DataNode], fusing_ops: Container[str]
) -> set[int]:
    """The nodes whose result is never stored, since its only user can carry on their work."""
    users = Counter(operand.serial for node in nodes for operand in operands(node))
    users.update(output.serial for output in outputs)
    handed_on = (node.inputs[0].serial for node in nodes if node.op in fusing_ops)
    return {serial for serial in handed_on if users[serial] == 1}


def split(outputs: Sequence[DataNode]) -> tuple[DataNode, ...]:
    """What a loader sends. The conversions that follow would only make it larger."""
    sent: dict[int, DataNode] = {}
    for output in outputs:
        widens = output.op in ("normalize", "cast") and np.dtype(output.args["dtype"]).itemsize > 1
        sent |= {node.serial: node for node in (operands(output) if widens else [output])}
    return tuple(sent.values())


def transform_fingerprint(outputs: Sequence[DataNode]) -> int:
    """A hash of the operators and their arguments, whatever their devices and source lines."""
    hashes: dict[int, int] = {}
    for node in walk(outputs):
        args = {
            name: hashes[arg.serial] if isinstance(arg, DataNode) else repr(arg)
            for name, arg in node.args.items()
        }
        inputs = [hashes[source.serial] for source in node.inputs]
        hashes[node.serial] = fingerprint(node.op, inputs, args)
    return fingerprint([hashes[output.serial] for output in outputs])
