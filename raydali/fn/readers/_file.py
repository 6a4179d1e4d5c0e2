"""The reader of datasets with one file for each sample."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from typing_extensions import Unpack

from raydali._checks import whole_number
from raydali._graph.node import DataNode
from raydali._sources import Source
from raydali._sources.file_list import read_file_list
from raydali._sources.files import Files
from raydali._sources.folders import DEFAULT_FILTERS, list_folder
from raydali._storage import PathLike
from raydali.errors import DatasetError, PipelineError
from raydali.fn._arguments import at_most_one, switch
from raydali.fn._operator import operator
from raydali.fn.readers._common import OPTIONS, ReaderOptions, reader

__all__ = ["file"]


@operator("readers.file", hints=OPTIONS)
def file(
    *,
    file_root: PathLike | None = None,
    file_list: PathLike | None = None,
    files: Sequence[PathLike] | None = None,
    labels: Sequence[int] | None = None,
    file_filters: str | Sequence[str] = DEFAULT_FILTERS,
    dir_filters: str | Sequence[str] = "*",
    case_sensitive_filter: bool = False,
    **options: Unpack[ReaderOptions],
) -> tuple[DataNode, DataNode]:
    """Reads files, and returns their bytes and their int32 labels, of shape (1,).

    Args:
        file_root: A folder with a subfolder for each class, labelled in sorted order; or a flat
            folder, labelled 0. With `file_list` or `files`, the folder that their paths start from.
        file_list: A text file with a path and a label on each line.
        files: The paths to read.
        labels: One for each of `files`. The default is 0, 1, 2 and so on.
        file_filters: Which files in `file_root` to read, as glob patterns.
        dir_filters: Which of its subfolders to read, as glob patterns.
        case_sensitive_filter: Whether those patterns tell upper case from lower.
    """
    at_most_one(file_list=file_list, files=files)
    root = None if file_root is None else _path("file_root", file_root)
    list_dataset: Callable[[], Source]
    if files is not None:
        paths = [_path("files", path) for path in _several(files)]
        if not paths:
            raise DatasetError("fn.readers.file got an empty list of files. Check what made it.")
        list_dataset = functools.partial(Files.pack, root or "", paths, _labels(labels, len(paths)))
    elif labels is not None:
        raise PipelineError("labels go with files. Give both, or neither.")
    elif file_list is not None:
        list_dataset = functools.partial(read_file_list, _path("file_list", file_list), root)
    elif root is not None:
        filters = _patterns("file_filters", file_filters), _patterns("dir_filters", dir_filters)
        exact = switch("case_sensitive_filter", case_sensitive_filter)
        list_dataset = functools.partial(list_folder, root, *filters, exact)
    else:
        raise PipelineError("it has nothing to read. Give file_root, file_list or files.")

    contents, numbers = reader(list_dataset, 2, options)
    return contents, numbers


def _several(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _path(name: str, value: Any) -> str:
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else "\0"
    if "\0" in path:
        raise PipelineError(f"{name} takes paths, and {value!r:.80} is none.")
    if "://" in path:
        raise PipelineError(f"{name} takes local paths, not URLs. Mount or copy the data.")
    return path


def _patterns(name: str, value: Any) -> tuple[str, ...]:
    patterns = tuple(_several(value))
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise PipelineError(f"{name} must be glob patterns such as '*.jpg', not {value!r:.80}.")
    return patterns


def _labels(labels: Any, count: int) -> Sequence[int]:
    if labels is None:
        return range(count)
    checked = [whole_number("each label", label, -(2**31)) for label in _several(labels)]
    if len(checked) != count:
        raise PipelineError(
            f"there are {len(checked):,} labels for {count:,} files. Give one each."
        )
    if max(checked) >= 2**31:
        raise PipelineError(f"the label {max(checked)} does not fit in 32 bits.")
    return checked
