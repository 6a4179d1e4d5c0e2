"""Keeping what it took a pass over a file to learn, outside the dataset."""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raydali._storage.locations import File

Index: TypeAlias = dict[str, NDArray[Any]]


def cached_index(kind: str, files: Sequence[File], build: Callable[[], Index]) -> Index:
    """What `build` makes of `files`: arrays of numbers. It runs again only if a file has changed.

    `kind` names the format, its version, and any setting that the result depends on. Processes
    that share the cache wait for the first of them, so an index is built once.
    """
    if not all(file.version for file in files):
        return build()  # nothing would tell when it has gone stale
    path = cache_folder() / f"{_digest(kind, [_address(file) for file in files])}.npz"
    stamp = _digest(kind, [(file.size, file.version) for file in files])
    if (index := load(path, stamp)) is None:
        with _turn(path):
            if (index := load(path, stamp)) is None:
                index = build()
                _save(path, stamp, index)
    return index


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RAYDALI_CACHE_DIR") or f"{caches}/raydali") / "indexes"


def load(path: Path, stamp: str) -> Index | None:
    """None if it is missing, stale or damaged. The zip's own CRCs tell the last."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.comment != stamp.encode():
                return None
            index = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    index[name.removesuffix(".npy")] = np.load(member, allow_pickle=False)
            return index
    except Exception:  # zipfile and NumPy have a dozen ways to say "damaged"
        return None


def _save(path: Path, stamp: str, index: Index) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(4)}")
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            archive.comment = stamp.encode()
            for name, array in index.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        draft.replace(path)
    except OSError as error:
        warnings.warn(
            f"Indexes cannot be kept in {path.parent} ({error.strerror}), so each run builds them "
            "again. Set RAYDALI_CACHE_DIR to a folder that can be written.",
            stacklevel=1,  # one place, so that it is shown once
        )
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """The lock only saves work, so where there can be none, all go ahead."""
    lock = path.with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(lock.open("w")), fcntl.LOCK_EX)
        yield
        with contextlib.suppress(OSError):
            lock.unlink()


def _address(file: File) -> list[str]:
    filesystem = file.location.filesystem
    return [str(file), *(getattr(filesystem, name, "") for name in ("type_name", "base_path"))]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
