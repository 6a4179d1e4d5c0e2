"""Fast, resumable data loading with DALI's API, in process or on a pool of Ray actors."""

import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("raydali._native") is None:
    raise ImportError(
        f"The raydali in {__path__[0]} is source code, without its compiled extension.\n"
        "Run from another folder to use the installed copy, or build this one: pip install -e ."
    )

from raydali import errors, fn, tensors, types
from raydali._checkpoint_files import load_checkpoint, save_checkpoint
from raydali._version import __version__
from raydali.pipeline import Pipeline, pipeline_def
from raydali.shard import Batch, Shard
from raydali.types import LastBatchPolicy

if TYPE_CHECKING:
    from raydali.actors import Cluster, Feed

__all__ = [
    "Batch",
    "Cluster",
    "Feed",
    "LastBatchPolicy",
    "Pipeline",
    "Shard",
    "__version__",
    "errors",
    "fn",
    "load_checkpoint",
    "pipeline_def",
    "save_checkpoint",
    "tensors",
    "types",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("Cluster", "Feed"):  # Ray is imported only by those who use it
            return getattr(importlib.import_module("raydali.actors"), name)
        raise AttributeError(f"module 'raydali' has no attribute {name!r}")
