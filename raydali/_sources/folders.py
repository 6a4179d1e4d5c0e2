"""Finding the files, and their labels, in a folder of classes."""

import fnmatch
import os
import re
import warnings
from collections.abc import Callable, Sequence

from raydali._sources.files import Files
from raydali.errors import DatasetError

_IMAGES = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp"
DEFAULT_FILTERS = tuple(f"*.{extension}" for extension in f"{_IMAGES} flac ogg wav".split())


def list_folder(
    root: str, file_filters: Sequence[str], dir_filters: Sequence[str], case_sensitive: bool
) -> Files:
    """The files in `root`'s subfolders, labelled by sorted folder; or else its own, labelled 0."""
    is_sample = _matcher(file_filters, case_sensitive)
    is_class = _matcher(dir_filters, case_sensitive)
    folders, files = _entries(root)
    loose = list(filter(is_sample, files))
    paths: list[str] = []
    labels: list[int] = []
    for label, folder in enumerate(filter(is_class, folders)):
        names = list(filter(is_sample, _entries(os.path.join(root, folder))[1]))
        paths += [f"{folder}/{name}" for name in names]
        labels += [label] * len(names)

    if paths and loose:
        warnings.warn(
            f"{root} has class folders, so the {len(loose):,} files beside them, such as "
            f"{loose[0]}, are left out. Move them into a class folder to use them.",
            stacklevel=2,
        )
    if paths:
        return Files.pack(root, paths, labels)
    if loose:
        return Files.pack(root, loose, [0] * len(loose))
    wanted = (
        "images" if file_filters == DEFAULT_FILTERS else f"files like {', '.join(file_filters)}"
    )
    among = "" if dir_filters == ("*",) else f" like {', '.join(dir_filters)}"
    raise DatasetError(
        f"The folder {root} has no {wanted}, in itself or in its direct subfolders{among}.\n"
        "Give the folder that holds one subfolder per class, as in train/cat/1.jpg."
    )


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    expression = "|".join(fnmatch.translate(pattern) for pattern in patterns)
    return re.compile(expression, 0 if case_sensitive else re.IGNORECASE).match


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The names of the subfolders and the files, in byte order, without hidden ones."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name != "__MACOSX":
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise DatasetError(
            f"The folder {os.path.abspath(folder)} cannot be listed: {error.strerror}.\n"
            "Check the path, and that it is mounted and readable."
        ) from None
    return sorted(folders, key=os.fsencode), sorted(files, key=os.fsencode)
