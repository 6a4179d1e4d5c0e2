"""What all operators share: their hints, their refusals, and errors that name the user's line."""

import contextvars
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from raydali._checks import arguments_of, one_of, refuse_unknown
from raydali._graph.node import DataNode, Operand, Origin, constant, depth_of_user
from raydali.errors import PipelineError
from raydali.types import ScalarConstant

P = ParamSpec("P")
T = TypeVar("T")

# DALI takes a seed for every operator, random or not.
_COMMON_HINTS = ("bytes_per_sample_hint", "preserve", "seed")

OPERATORS: dict[str, Callable[..., Any]] = {}  # by their names under `fn`

NO_VOLUMES = "it is for volumes, and raydali handles images"


@dataclass(frozen=True)
class _Call:
    origin: Origin
    device: str | None
    name: str | None


_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("raydali.call")


def operator(
    label: str,
    *,
    hints: Collection[str] = (),
    refused: Mapping[str, str] | None = None,
    deprecated: Mapping[str, str | None] | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Declares the operator `fn.<label>`, whose `node` calls get its `device` and `name`.

    `hints` are arguments that it accepts and that change no result. `refused` are arguments of
    DALI's that it does not support, each with the reason. `deprecated` are DALI's old arguments,
    each with its new name, or with None if it no longer has an effect.

    Its positional-only parameters are its inputs. It gets nodes for them, even if given constants.
    """

    def declare(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        takes_inputs = inspect.Parameter.POSITIONAL_OR_KEYWORD not in kinds
        known = {
            *arguments_of(function),
            *hints,
            *_COMMON_HINTS,
            *(refused or ()),
            *(deprecated or ()),
        }

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            origin = Origin.here(f"fn.{label}")
            refuse_unknown(origin.operator, kwargs, known, origin.site)
            # As in DALI, an argument of None is one that was not given.
            given: dict[str, Any] = {
                key: value.value if isinstance(value, ScalarConstant) else value
                for key, value in kwargs.items()
                if value is not None
            }
            for old in given.keys() & (deprecated or {}).keys():
                value, new = given.pop(old), (deprecated or {})[old]
                advice = f"is now called {new}" if new else "has no effect. Remove it"
                warnings.warn(
                    f"{origin}: {old} {advice}.", DeprecationWarning, stacklevel=depth_of_user() + 1
                )
                if new:
                    given.setdefault(new, value)
            inputs: Any = [constant(value, origin) for value in args] if takes_inputs else args
            token = _call.set(_Call(origin, given.get("device"), given.get("name")))
            try:
                _check_call(signature, args, given, refused or {})
                return function(*inputs, **given)
            except PipelineError as error:
                raise PipelineError(f"{origin}: {error}") from None
            finally:
                _call.reset(token)

        OPERATORS[label] = checked
        return checked

    return declare


def node(op: str, *values: Operand, **args: Any) -> DataNode:
    """A node of the operator that is being called."""
    call = _call.get()
    inputs = tuple(constant(value, call.origin) for value in values)
    on_gpu = call.device in ("gpu", "mixed") or any(source.device == "gpu" for source in inputs)
    return DataNode(op, inputs, args, call.origin, "gpu" if on_gpu else "cpu", call.name)


def _check_call(
    signature: inspect.Signature,
    inputs: tuple[object, ...],
    given: Mapping[str, object],
    refused: Mapping[str, str],
) -> None:
    for name in refused.keys() & given.keys():
        raise PipelineError(f"{name} is not supported: {refused[name]}.")
    try:
        signature.bind(*inputs, **given)
    except TypeError as error:
        raise PipelineError(f"{error}. Only inputs go by position, and all else by name.") from None
    one_of("device", given.get("device", "cpu"), ("cpu", "gpu", "mixed"))
    if not isinstance(given.get("name", ""), str):
        raise PipelineError(f"name must be a string, not {given['name']!r}.")
