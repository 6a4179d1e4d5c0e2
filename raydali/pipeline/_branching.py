"""What converted code calls: Python's choices, made for each sample when they test a node.

Both branches are traced, and a "select" node joins what they made. The graph's passes then see to
it that each branch runs on its own samples only.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from raydali._graph.node import DataNode, Origin, constant
from raydali._graph.values import numeric
from raydali.errors import PipelineError


@dataclass(frozen=True, repr=False)
class Unset:
    """The value of a variable that has none. Only using it is an error."""

    why: str

    def __repr__(self) -> str:
        return f"<{self.why}>"

    def __bool__(self) -> NoReturn:
        raise PipelineError(f"This tests {self!r}.\nGive it a node or a number in both branches.")


class If:
    """One `if` statement, whose branches assign to `names`, and to the `grown` as with +=."""

    def __init__(
        self,
        test: Any,
        names: Sequence[str],
        grown: Sequence[str],
        variables: Mapping[str, Any],
        obstacle: str,
    ) -> None:
        self.per_sample = isinstance(test, DataNode)
        self.may_hold = self.per_sample or bool(test)
        self.may_fail = self.per_sample or not self.may_hold
        if self.per_sample:
            self._selector = _truth(test, "`if`")
            for name in grown:
                if isinstance(variables.get(name), list | dict | set | np.ndarray):
                    obstacle = f"change `{name}`"
            if obstacle:
                raise PipelineError(
                    f"{self._selector.origin} tests a node, so both of its branches are traced, "
                    f"and neither can {obstacle}.\nSet a variable, and do that after the `if`."
                )
            self._names = names
            self._before = self._values(variables)

    def undo(self, variables: Mapping[str, Any]) -> list[Any]:
        """After the first branch: the values for the second to start from."""
        self._held = self._values(variables)
        return self._before

    def join(self, variables: Mapping[str, Any]) -> list[Any]:
        """After the second branch: the values to go on with."""
        outcomes = zip(self._names, self._held, self._values(variables), strict=True)
        return [_select(self._selector, name, held, failed) for name, held, failed in outcomes]

    def _values(self, variables: Mapping[str, Any]) -> list[Any]:
        where = f"only one branch of {self._selector.origin}"
        return [variables.get(name, Unset(f"{name}, set in {where}")) for name in self._names]


def choose(test: Any, held: Callable[[], Any], failed: Callable[[], Any]) -> Any:
    """`held() if test else failed()`."""
    if not isinstance(test, DataNode):
        return held() if test else failed()
    return _select(_truth(test, "`if`"), "a value", held(), failed())


def both(first: Any, second: Callable[[], Any]) -> Any:
    if not isinstance(first, DataNode):
        return first and second()
    truth = _truth(first, "`and`")
    return _select(truth, "a value", _truth(constant(second()), "`and`"), False)


def either(first: Any, second: Callable[[], Any]) -> Any:
    if not isinstance(first, DataNode):
        return first or second()
    truth = _truth(first, "`or`")
    return _select(truth, "a value", True, _truth(constant(second()), "`or`"))


def negate(value: Any) -> Any:
    return _truth(value, "`not`") ^ True if isinstance(value, DataNode) else not value


def _truth(test: DataNode, construct: str) -> DataNode:
    return DataNode("truth", (test,), {}, Origin.here(construct))


def _select(selector: DataNode, name: str, held: Any, failed: Any) -> Any:
    if held is failed or isinstance(held, Unset):
        return held
    if isinstance(failed, Unset):
        return failed
    arrays = numeric(held) is not None and numeric(failed) is not None
    if type(held) is type(failed):
        if isinstance(held, dict) and held.keys() == failed.keys():
            return {key: _select(selector, name, held[key], failed[key]) for key in held}
        if isinstance(held, list | tuple) and len(held) == len(failed) and not arrays:
            items = [_select(selector, name, *pair) for pair in zip(held, failed, strict=True)]
            return getattr(held, "_make", type(held))(items)
        if isinstance(held, str | int | float) and held == failed:
            return held
    if any(not isinstance(own, DataNode) and numeric(own) is None for own in (held, failed)):
        return Unset(f"{name}, which is {held!r:.30} or {failed!r:.30} after {selector.origin}")
    options = constant(failed, selector.origin), constant(held, selector.origin)
    device = "gpu" if any(option.device == "gpu" for option in options) else "cpu"
    return DataNode("select", (selector, *options), {}, selector.origin, device)
