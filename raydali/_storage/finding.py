"""From paths, patterns and folders to a dataset's files."""

import fnmatch
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from raydali._storage.locations import File, Location
from raydali.errors import DatasetError

T = TypeVar("T")
R = TypeVar("R")

MOST_EXPANDED = 1_000_000

_THREADS = 16
_QUIET_S = 2.0  # work that takes less shows no progress bar
_BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})|([^{}]*,[^{}]*))\}")
_WILD = re.compile(r"[*?[]")


def concurrently(work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """`work` on each item, on threads, with a progress bar on a terminal if it takes a while."""
    if len(items) <= 1:
        return [work(item) for item in items]
    from tqdm import tqdm

    threads = ThreadPoolExecutor(_THREADS, "raydali-list")
    try:
        results = threads.map(work, items)
        return list(tqdm(results, label, len(items), leave=False, disable=None, delay=_QUIET_S))
    finally:
        threads.shutdown(cancel_futures=True)


def find(patterns: Iterable[Location], names: str) -> list[File]:
    """The files that `patterns` name, in their sequence. Each pattern must name at least one.

    A pattern may have braces, and wildcards or be a folder. A folder stands for the files at any
    depth below it in whose names the regular expression `names` is found, in any case.
    """
    expanded = [replace(p, path=path) for p in patterns for path in expand_braces(p.path)]
    found = concurrently(lambda pattern: _matches(pattern, names), expanded, "Listing")
    return concurrently(Location.file, list(itertools.chain.from_iterable(found)), "Listing")


def expand_braces(pattern: str) -> list[str]:
    """As a shell does: `{08..10}` is 08, 09 and 10, and `{a,b}` is a and b."""
    pieces = _BRACES.split(pattern)
    choices: list[Sequence[int] | Sequence[str]] = [pieces[:1]]
    widths = [0]
    for first, last, words, text in zip(*(pieces[n::4] for n in range(1, 5)), strict=True):
        if words is None:
            step = 1 if int(first) <= int(last) else -1
            choices += [range(int(first), int(last) + step, step), [text]]
            padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
            widths += [max(len(first), len(last)) if padded else 0, 0]
        else:
            choices += [words.split(","), [text]]
            widths += [0, 0]
    if (count := math.prod(map(len, choices))) > MOST_EXPANDED:
        raise DatasetError(
            f"{pattern} stands for {count:,} files, and the limit is {MOST_EXPANDED:,}.\n"
            "Check the numbers in its braces."
        )
    return [
        "".join(str(part).zfill(width) for part, width in zip(parts, widths, strict=True))
        for parts in itertools.product(*choices)
    ]


def _matches(pattern: Location, names: str) -> list[Location]:
    if pattern.is_folder():
        found = [at for at in _below(pattern) if re.search(names, at.path, re.IGNORECASE)]
        if not found:
            raise DatasetError(
                f"The folder {pattern} has no files whose names are usual for this format.\n"
                f"Check the path, or name the files by a pattern such as {pattern / '*'}."
            )
        return found
    # A file may have a bracket in its very name. If nothing matches, reading it says what is wrong.
    return (_WILD.search(pattern.path) and _glob(pattern, want_folders=False)) or [pattern]


def _glob(pattern: Location, want_folders: bool) -> list[Location]:
    if not _WILD.search(pattern.path):
        return [pattern]
    name = pattern.path.rpartition("/")[2]
    parents = _glob(pattern.parent, want_folders=True) or [pattern.parent]
    if name == "**":
        return [at for parent in parents for at in _below(parent, want_folders)]
    return [
        parent / entry
        for parent in parents
        for entry in _fitting(parent.entries()[not want_folders], name)
    ]


def _fitting(entries: list[str], name: str) -> list[str]:
    """If there is an `a[1]`, that name means it alone, and not `a1` as well."""
    return [name] if name in entries else [e for e in entries if fnmatch.fnmatchcase(e, name)]


def _below(folder: Location, want_folders: bool = False) -> list[Location]:
    """The files at any depth, or else the folders with this one. Spark's `_temporary` is none."""
    folders, files = folder.entries()
    own = [folder] if want_folders else [folder / name for name in files]
    inner = (folder / name for name in folders if name != "_temporary")
    return own + [at for child in inner for at in _below(child, want_folders)]
