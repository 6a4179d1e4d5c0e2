"""Finding the files, and their labels, in a folder of classes."""

import fnmatch
import re
import warnings
from collections.abc import Callable, Iterable, Sequence

from raydali._sources.files import Files
from raydali._storage import Location, concurrently
from raydali.errors import DatasetError

_IMAGES = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp"
DEFAULT_FILTERS = tuple(f"*.{extension}" for extension in f"{_IMAGES} flac ogg wav".split())


def list_folder(
    root: Location, file_filters: Sequence[str], dir_filters: Sequence[str], case_sensitive: bool
) -> Files:
    """The files in `root`'s subfolders, labelled by sorted folder; or else its own, labelled 0."""
    is_sample = _matcher(file_filters, case_sensitive)
    folders, files = root.entries()
    loose = list(filter(is_sample, files))
    classes = _paths_in(root, filter(_matcher(dir_filters, case_sensitive), folders), is_sample)
    paths = [path for part in classes for path in part]

    if paths and loose:
        warnings.warn(
            f"{root} has class folders, so the {len(loose):,} files beside them, such as "
            f"{loose[0]}, are left out. Move them into a class folder to use them.",
            stacklevel=2,
        )
    if paths:
        return Files.pack(root, paths, [n for n, part in enumerate(classes) for _ in part])
    if loose:
        return Files.pack(root, loose)
    wanted = (
        "images" if file_filters == DEFAULT_FILTERS else f"files like {', '.join(file_filters)}"
    )
    among = "" if dir_filters == ("*",) else f" like {', '.join(dir_filters)}"
    raise DatasetError(
        f"The folder {root} has no {wanted}, in itself or in its direct subfolders{among}.\n"
        "Give the folder that holds one subfolder per class, as in train/cat/1.jpg."
    )


def list_unlabelled(root: Location, file_filters: Sequence[str]) -> Files:
    """The files in `root` itself, and then those in its subfolders."""
    is_sample = _matcher(file_filters, case_sensitive=False)
    folders, files = root.entries()
    below = (path for part in _paths_in(root, folders, is_sample) for path in part)
    if paths := [*filter(is_sample, files), *below]:
        return Files.pack(root, paths)
    raise DatasetError(
        f"The folder {root} has no files like {', '.join(file_filters)}, in itself or in its "
        "direct subfolders.\nCheck the path, and file_filter."
    )


def _paths_in(
    root: Location, folders: Iterable[str], is_sample: Callable[[str], object]
) -> list[list[str]]:
    def paths(folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in (root / folder).entries()[1] if is_sample(name)]

    return concurrently(paths, list(folders), "Listing folders")


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    expression = "|".join(fnmatch.translate(pattern) for pattern in patterns)
    return re.compile(expression, 0 if case_sensitive else re.IGNORECASE).match
