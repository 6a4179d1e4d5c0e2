"""The passes over a graph. None changes a byte of its output."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np

from raydali._graph.node import DataNode, operands, rewrite, walk
from raydali._order.hashing import fingerprint
from raydali.errors import PipelineError

# The samples for which each of these selectors, by serial, has chosen the option beside it.
Branch: TypeAlias = tuple[tuple[int, int], ...]


def place(outputs: Sequence[DataNode]) -> tuple[DataNode, ...]:
    """Drops the copies between devices, but for outputs: each kernel fetches its own inputs."""

    def source(value: Any) -> Any:
        while isinstance(value, DataNode) and value.op == "copy":
            value = value.inputs[0]
        return value

    def direct(node: DataNode) -> DataNode:
        args = {name: source(arg) for name, arg in node.args.items()}
        return replace(node, inputs=tuple(map(source, node.inputs)), args=args)

    return rewrite(outputs, direct)


def key_draws(outputs: Sequence[DataNode]) -> tuple[DataNode, ...]:
    """Gives each random operator without a seed a key: its name, else its ordinal in its type.

    So adding a flip does not change the crops.
    """
    seen: Counter[str] = Counter()
    names: set[str] = set()
    keys: dict[int, object] = {}  # the nodes of one call on a list of inputs share their draws

    def new_key(node: DataNode) -> object:
        if node.name is None:
            seen[node.op] += 1
            return node.op, seen[node.op]
        if node.name in names:
            raise PipelineError(
                f"{node.origin} is not the first random operator named {node.name!r}, and would "
                "draw the same numbers.\nRename it; or, if that is wanted, give both one seed."
            )
        names.add(node.name)
        return node.name

    def keyed(node: DataNode) -> DataNode:
        stream = node.args.get("draws")
        if stream is None or stream.seed is not None:
            return node
        if id(stream) not in keys:
            keys[id(stream)] = new_key(node)
        return replace(node, args={**node.args, "draws": replace(stream, key=keys[id(stream)])})

    return rewrite(outputs, keyed)


def branches(
    nodes: Sequence[DataNode], outputs: Sequence[DataNode], whole_batch_ops: Container[str]
) -> dict[int, Branch]:
    """For each node, the samples that anything needs of it. It runs on no others."""
    needed: dict[int, Branch] = {output.serial: () for output in outputs}
    for node in reversed(nodes):
        # A choice that is made after this node cannot spare it any work.
        own = () if node.op in whole_batch_ops else needed[node.serial]
        while any(selector >= node.serial for selector, _ in own):
            own = own[:-1]
        needed[node.serial] = own
        for operand, branch in uses(node, own):
            both = zip(needed.get(operand.serial, branch), branch, strict=False)
            needed[operand.serial] = tuple(a for a, _ in takewhile(lambda c: c[0] == c[1], both))
    return {node.serial: needed[node.serial] for node in nodes}


def uses(node: DataNode, branch: Branch) -> list[tuple[DataNode, Branch]]:
    """Each operand, and the samples of it that `node` needs when it runs on `branch`."""
    if node.op != "select":
        return [(operand, branch) for operand in operands(node)]
    selector, *options = node.inputs
    taken = [(option, (*branch, (selector.serial, n))) for n, option in enumerate(options)]
    return [(selector, branch), *taken]


def fuse(
    nodes: Sequence[DataNode], outputs: Sequence[DataNode], fusing_ops: Container[str]
) -> dict[int, DataNode]:
    """The nodes whose result need not be stored, each with the one user that carries it on."""
    users = Counter(operand.serial for node in nodes for operand in operands(node))
    users.update(output.serial for output in outputs)
    takers = (node for node in nodes if node.op in fusing_ops)
    return {node.inputs[0].serial: node for node in takers if users[node.inputs[0].serial] == 1}


def split(
    outputs: Sequence[DataNode], whole_batch_ops: Container[str], branches: Mapping[int, Branch]
) -> tuple[DataNode, ...]:
    """What a loader sends.

    The rank keeps what needs its whole batch, and the last conversions, which only make it larger.
    """
    kept: dict[int, DataNode] = {}
    for node in walk(outputs):
        if node.op in whole_batch_ops or any(other.serial in kept for other in operands(node)):
            kept[node.serial] = node
    for node in reversed(walk(outputs)):  # sending part of a branch would run it on all samples
        for operand in operands(node) if node.serial in kept else ():
            maker = operand.inputs[0] if operand.op == "output" else operand
            if branches.get(maker.serial):
                kept[operand.serial] = operand
    for output in outputs:
        last = output.inputs[0] if output.op == "copy" else output
        kept |= {output.serial: output} if output.op == "copy" else {}
        if _widens(last):
            kept[last.serial] = last
    needed = [*(operand for node in kept.values() for operand in operands(node)), *outputs]
    return tuple({node.serial: node for node in needed if node.serial not in kept}.values())


def steady_ends(
    nodes: Sequence[DataNode],
    outputs: Sequence[DataNode],
    reader: int,
    varies: Callable[[DataNode], bool],
    branches: Mapping[int, Branch],
) -> list[DataNode]:
    """The last nodes whose values depend on a reader's index alone, and so can be cached."""
    constants: set[int] = set()
    steady = {reader}
    for node in nodes:
        serials = {operand.serial for operand in operands(node)}
        if node.op != "copy" and not varies(node) and serials <= constants | steady:
            (steady if serials & steady else constants).add(node.serial)

    several = {node.inputs[0].serial for node in nodes if node.op == "output"}
    needed = {output.serial for output in outputs}  # by what is not cached
    ends = []
    for node in (node for node in reversed(nodes) if node.serial in needed):
        read = node.op == "output" and node.inputs[0].serial == reader
        # An end has one array for every sample. And widening is quicker than copying its result.
        unfit = branches[node.serial] or node.serial in several or _widens(node)
        if read or (node.serial in steady and not unfit):
            ends.append(node)
        else:
            needed |= {operand.serial for operand in operands(node)}
    return ends


def _widens(node: DataNode) -> bool:
    return node.op in ("normalize", "cast") and np.dtype(node.args["dtype"]).itemsize > 1


def transform_fingerprint(outputs: Sequence[DataNode]) -> int:
    """A hash of the operators and their arguments, whatever their devices and source lines."""
    hashes: dict[int, int] = {}
    for node in walk(outputs):
        args = {
            name: hashes[arg.serial] if isinstance(arg, DataNode) else repr(arg)
            for name, arg in node.args.items()
        }
        inputs = [hashes[source.serial] for source in node.inputs]
        own = inputs[0] if node.op == "copy" else fingerprint(node.op, inputs, args)
        hashes[node.serial] = own
    return fingerprint([hashes[output.serial] for output in outputs])
