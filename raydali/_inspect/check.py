"""Finding every bad sample of a dataset. A check is a pipeline, so it runs wherever those do."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raydali._graph.node import DataNode, rewrite, walk
from raydali._graph.samples import Samples
from raydali._order.order import Order
from raydali._runtime.equipment import Equipment
from raydali._runtime.plan import Plan
from raydali._runtime.requests import Request, Result
from raydali._sources import Source
from raydali._sources.exclude import Subset
from raydali.errors import CorruptSampleError, DatasetError, PipelineError, RayDaliError
from raydali.pipeline import Pipeline
from raydali.types import LastBatchPolicy

if TYPE_CHECKING:
    from raydali.actors import Cluster

_PER_THREAD, _MOST_IN_BATCH = 64, 2048  # samples


@dataclass(frozen=True)
class Check:
    """Reads all that some readers list, and decodes the images among it."""

    plans: Sequence[Plan]
    unusable: Mapping[str, str] = field(default_factory=dict)  # whole files, with the causes

    @classmethod
    def of(cls, pipe: Pipeline) -> "Check":
        """The check of what a pipeline's decoders get, in any epoch and on any shard."""

        def in_full(node: DataNode) -> DataNode:
            args = {**node.args, "order": Order()} if node.op == "reader" else node.args
            return replace(node, args=args, device="cpu")

        def sources(node: DataNode) -> list[int]:
            return [other.serial for other in walk([node]) if other.op in ("reader", "external")]

        if not pipe._outputs:  # they come from `define_graph`
            pipe.build()
        nodes, plans = walk(rewrite(pipe._outputs, in_full)), []
        for reader in (node for node in nodes if node.op == "reader"):
            own = (n for n in nodes if n.op == "decode" and sources(n) == [reader.serial])
            decoders = {node.inputs[0].serial: node for node in own}.values()
            plan = survey(reader, [(str(n.name or n.origin), n.inputs[0]) for n in decoders])
            plans.append(replace(plan, max_pixels=pipe._max_pixels))
        if not plans:
            raise PipelineError(
                "The pipeline has no reader, so there is no list of samples to check.\n"
                "Check the folder or archive itself, or give the external source a length=."
            )
        return cls(plans)

    @property
    def sources(self) -> list[Source]:
        return [plan.readers[0].source for plan in self.plans]

    def run(
        self, threads: int, cluster: "Cluster | None", max_pixels: int | None
    ) -> Iterator[tuple[int, dict[str, str]]]:
        """For each batch: how many samples it had, and the cause for each bad one, by its name."""
        policy = LastBatchPolicy.PARTIAL
        for plan, source in zip(self.plans, self.sources, strict=True):
            pipe = Pipeline(min(_PER_THREAD * threads, _MOST_IN_BATCH), threads, seed=0)
            pipe._plan = replace(plan, max_pixels=max_pixels or plan.max_pixels)
            if cluster:
                shard = cluster.serve(pipe, last_batch_policy=policy).shard(0, 1)
            else:
                shard = pipe.shard(last_batch_policy=policy)
            with contextlib.closing(shard):
                for batch in shard:
                    texts = (np.asarray(text).tobytes().rstrip(b"\0") for text in batch[0])
                    pairs = zip(batch.info.index.tolist(), texts, strict=True)
                    yield len(batch[0]), {source.describe(i): t.decode() for i, t in pairs if t}

    def excluded(self) -> list[str]:
        """The samples that were passed over, since their reader has `exclude=`."""
        names, pending = [], list[Any](self.sources)
        while pending:
            if isinstance(source := pending.pop(), Subset):
                names += map(source.source.describe, source.gone.tolist())
            pending += getattr(
                source, "sources", [source.source] if hasattr(source, "source") else []
            )
        return names

    def root(self, names: Sequence[str]) -> str:
        """The folder that `names` share with the rest of the dataset."""
        ends = [source.describe(i) for source in self.sources for i in (0, len(source) - 1)]
        shared = os.path.commonprefix([*ends, *names])  # noqa: RUF071 (cut back below)
        return shared.partition(", ")[0].rpartition("/")[0]  # a member's name follows a comma


def survey(
    reader: DataNode, images: Sequence[tuple[str, DataNode]], optional: Sequence[int] = ()
) -> Plan:
    """Lists the dataset. `images` have names for messages, and the `optional` ones may be empty."""
    labels = tuple(f"{name}: " * (len(images) > 1) for name, _ in images)
    inputs = tuple(node for _, node in images) or (output(reader, 0),)
    args = {"labels": labels, "optional": tuple(optional)}
    plan = Plan.build([DataNode("verdict", inputs, args, reader.origin)])
    (own,) = plan.readers
    if hasattr(own.source, "arrange"):  # an epoch of a mixture repeats samples, and omits others
        own = replace(own, order=Order(len(own.source)))
    return _Survey(**vars(replace(plan, readers=(own,), lead=own, epoch_size=len(own.source))))


def output(reader: DataNode, number: int) -> DataNode:
    return DataNode("output", (reader,), {"number": number}, reader.origin)


def cause_in(error: RayDaliError, name: str) -> str:
    """What an error says of the thing called `name`, without that name and without the remedy."""
    if isinstance(error, CorruptSampleError):
        return error.cause
    return str(error).rsplit("\n", 1)[0].rstrip(".").replace(name, "it", 1)


class _Survey(Plan):
    """A plan whose one output is each sample's faults, as text. A failed read is one of them."""

    def run(self, request: Request, equipment: Equipment) -> Result:
        try:
            return super().run(request, equipment)
        except (CorruptSampleError, DatasetError) as error:
            if (count := len(request.positions)) == 1:
                (reader,) = self.readers
                index = reader.order.indices(request.seed, 0, request.positions, self.epoch_size)
                cause = cause_in(error, reader.source.describe(int(index[0])))
                text = np.frombuffer(cause.encode(errors="backslashreplace"), np.uint8)
                return Result([Samples([text])], index)
        # Reading comes before decoding, so the search for the sample decodes nothing twice.
        halves = [range(count // 2), range(count // 2, count)]
        return Result.merge([self.run(request.take(half), equipment) for half in halves], halves)
