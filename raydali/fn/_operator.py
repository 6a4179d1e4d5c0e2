"""What all operators share: their hints, their refusals, and errors that name the user's line."""

import contextvars
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from raydali._checks import arguments_of, one_of, refuse_unknown
from raydali._graph.node import DataNode, Origin
from raydali.errors import PipelineError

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
    """

    def declare(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)
        known = {
            *arguments_of(function),
            *hints,
            *_COMMON_HINTS,
            *(refused or ()),
            *(deprecated or ()),
        }

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            caller = sys._getframe(1)
            site = f"{os.path.basename(caller.f_code.co_filename)}, line {caller.f_lineno}"
            origin = Origin(f"fn.{label}", site)
            refuse_unknown(origin.operator, kwargs, known, site)
            # As in DALI, an argument of None is one that was not given.
            given: dict[str, Any] = {
                key: value for key, value in kwargs.items() if value is not None
            }
            for old in given.keys() & (deprecated or {}).keys():
                value, new = given.pop(old), (deprecated or {})[old]
                advice = f"is now called {new}" if new else "has no effect. Remove it"
                warnings.warn(f"{origin}: {old} {advice}.", DeprecationWarning, stacklevel=2)
                if new:
                    given.setdefault(new, value)
            token = _call.set(_Call(origin, given.get("device"), given.get("name")))
            try:
                _check_call(signature, args, given, refused or {})
                return function(*args, **given)
            except PipelineError as error:
                raise PipelineError(f"{origin}: {error}") from None
            finally:
                _call.reset(token)

        OPERATORS[label] = checked
        return checked

    return declare


def node(op: str, *inputs: DataNode, **args: Any) -> DataNode:
    """A node of the operator that is being called."""
    call = _call.get()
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
    for value in inputs:
        if not isinstance(value, DataNode):
            raise PipelineError(
                f"its input is {value!r:.80}, not the result of an operator.\n"
                "Pass what fn.* returned. A reader returns two: `files, labels = ...`."
            )
    one_of("device", given.get("device", "cpu"), ("cpu", "gpu", "mixed"))
    if not isinstance(given.get("name", ""), str):
        raise PipelineError(f"name must be a string, not {given['name']!r}.")
