"""Evaluating a graph, or the part of one that lies after some given nodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali._graph import passes
from raydali._graph.node import DataNode, walk
from raydali._graph.samples import SampleError, Samples
from raydali._kernels.cpu import FUSING, KERNELS, Context, Cpu, stored


class NodeError(Exception):
    """A node's kernel failed on a sample."""

    def __init__(self, node: DataNode, error: SampleError) -> None:
        super().__init__(node, error)
        self.node = node
        self.error = error


@dataclass(frozen=True)
class Program:
    """The nodes to run, in order, and which of them hand their work on unfinished."""

    nodes: tuple[DataNode, ...]
    outputs: tuple[DataNode, ...]
    fused: frozenset[int]

    @classmethod
    def compile(cls, outputs: Sequence[DataNode], given: Collection[int]) -> "Program":
        """The program that gets from the values of the `given` serials to `outputs`."""
        nodes = walk(outputs, given)
        return cls(tuple(nodes), tuple(outputs), frozenset(passes.fuse(nodes, outputs, FUSING)))

    def run(self, given: Mapping[int, Any], context: Context) -> list[Samples]:
        values = dict(given)
        for node in self.nodes:
            inputs = [values[source.serial] for source in node.inputs]
            if node.op == "output":  # one of a reader's several
                values[node.serial] = inputs[0][node.args["number"]]
                continue
            args = {
                name: values[arg.serial] if isinstance(arg, DataNode) else arg
                for name, arg in node.args.items()
            }
            try:
                value = KERNELS[node.op](context, *inputs, **args)
                values[node.serial] = (
                    value if node.serial in self.fused else stored(value, context.cpu)
                )
            except SampleError as error:
                raise NodeError(node, error) from None
        return _handed_over([values[output.serial] for output in self.outputs], context.cpu)


def _handed_over(outputs: list[Samples], cpu: Cpu) -> list[Samples]:
    """Outputs that their consumer may keep and change: dense if they can be, and never shared."""
    results: list[Samples] = []
    for samples in outputs:
        data = samples.data
        if (
            not isinstance(data, np.ndarray)
            or not data.flags.writeable
            or any(data is earlier.data for earlier in results)
        ):
            data = cpu.buffers.batch([sample.shape for sample in samples], samples[0].dtype)
            for place, sample in zip(Samples(data), samples, strict=True):
                place[...] = sample
        results.append(Samples(data, samples.layout))
    return results
