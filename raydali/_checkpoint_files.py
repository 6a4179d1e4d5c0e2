"""Keeping a checkpoint in a file of its own."""

from collections.abc import Mapping
from typing import Any

from raydali._order.checkpoint import MOST_BYTES, Checkpoint
from raydali._storage import PathLike, read_start, write_atomically
from raydali.errors import CheckpointMismatchError


def save_checkpoint(state: Mapping[str, Any], path: PathLike, *, filesystem: Any = None) -> None:
    """Writes `state` as JSON, atomically, to a local path, a URL, or a path on `filesystem`."""
    write_atomically(path, Checkpoint.parse(state).to_bytes(), filesystem)


def load_checkpoint(path: PathLike, *, filesystem: Any = None) -> dict[str, int]:
    """Reads what `save_checkpoint` wrote, for `load_state_dict`."""
    try:
        return Checkpoint.parse(read_start(path, MOST_BYTES + 1, filesystem)).to_dict()
    except CheckpointMismatchError as error:
        raise CheckpointMismatchError(f"{path}: {error}") from None
