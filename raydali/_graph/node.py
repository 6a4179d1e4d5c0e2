"""The one node type, and the ways to walk and rewrite a graph of them."""

import contextvars
import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from raydali.errors import PipelineError

_serials = itertools.count()

# The pipelines that are being defined, innermost last.
DEFINING: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar(
    "raydali.pipelines", default=()
)


@dataclass(frozen=True)
class Origin:
    """The call that made a node, for error messages."""

    operator: str
    site: str

    def __str__(self) -> str:
        return f"{self.operator} ({self.site})"


@dataclass(frozen=True, eq=False, repr=False)
class DataNode:
    """A batch that the pipeline will compute. Operators take and return these.

    Users may rely on its methods, its operators and `device`. The rest is the library's own.
    """

    op: str
    inputs: tuple["DataNode", ...]
    args: Mapping[str, Any]  # constants, or nodes that give a value per sample
    origin: Origin
    device: str = "cpu"
    name: str | None = None
    serial: int = field(default_factory=lambda: next(_serials))  # survives rewrites

    def gpu(self) -> "DataNode":
        """The same data on the GPU."""
        return DataNode("copy", (self,), {}, self.origin, "gpu")

    def cpu(self) -> "DataNode":
        """The same data on the CPU."""
        return DataNode("copy", (self,), {}, self.origin, "cpu")

    def get(self) -> Any:
        """For debugging, inside a pipeline's definition: this node's first batch, a TensorList."""
        if not DEFINING.get():
            raise PipelineError("get() works while a pipeline is defined. Use pipe.peek(node).")
        return DEFINING.get()[-1].peek(self)

    def __bool__(self) -> NoReturn:
        raise PipelineError(
            f"The result of {self.origin} has no value until the pipeline runs, so `if` cannot "
            "test it.\nPass enable_conditionals=True to pipeline_def, or pass the node as an "
            "operator's argument, as in fn.flip(images, horizontal=node)."
        )

    def __repr__(self) -> str:
        return f"<DataNode from {self.origin}>"


def operands(node: DataNode) -> list[DataNode]:
    """The nodes whose values `node` needs."""
    return [*node.inputs, *(arg for arg in node.args.values() if isinstance(arg, DataNode))]


def walk(outputs: Iterable[DataNode], known: Container[int] = ()) -> list[DataNode]:
    """The nodes that `outputs` need, in the order of their making, less the `known` serials.

    Nothing else is ever looked at, which is how unused operators are pruned.
    """
    found: dict[int, DataNode] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if node.serial not in found and node.serial not in known:
            found[node.serial] = node
            pending += operands(node)
    return [found[serial] for serial in sorted(found)]


def rewrite(
    outputs: Sequence[DataNode], change: Callable[[DataNode], DataNode]
) -> tuple[DataNode, ...]:
    """The graph with `change` applied to each node, after its operands."""
    new: dict[int, DataNode] = {}

    def renew(value: Any) -> Any:
        return new[value.serial] if isinstance(value, DataNode) else value

    for node in walk(outputs):
        args = {name: renew(arg) for name, arg in node.args.items()}
        new[node.serial] = change(replace(node, inputs=tuple(map(renew, node.inputs)), args=args))
    return tuple(map(renew, outputs))
