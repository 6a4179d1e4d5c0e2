"""Parsing DALI's `file_list`: a path and a label on each line."""

import codecs
import os
import re

from raydali._sources.files import Files
from raydali.errors import DatasetError

_SEPARATORS = " \t,;|"
_LABEL = re.compile(rf"""[{_SEPARATORS}](["']?)([+-]?[0-9]{{1,10}})(?:\.0+)?\1$""")


def read_file_list(path: str, root: str | None) -> Files:
    """The files that `path` lists, which start from `root`, or else from the list's own folder."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise DatasetError(
            f"The file list {os.path.abspath(path)} cannot be read: {error.strerror}.\n"
            "Check the path, and that it is mounted and readable."
        ) from None
    paths, labels = parse(data, path)
    return Files.pack(os.path.dirname(path) if root is None else root, paths, labels)


def parse(data: bytes, list_name: str) -> tuple[list[str], list[int]]:
    """The paths and labels in a list, however an editor or a spreadsheet has saved it."""
    paths: list[str] = []
    labels: list[int] = []
    header_allowed = True
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", _decode(data)), start=1):
        if not (line := raw.strip(_SEPARATORS + "\ufeff\xa0")):
            continue
        if entry := _entry(line):
            paths.append(entry[0])
            labels.append(entry[1])
        elif not (header_allowed and re.fullmatch(r"[^./0-9]+", line)):
            raise DatasetError(
                f"{list_name}, line {number}, is not a path and a whole-number label: {raw!r:.200}."
                "\nWrite each line like: cat/1.jpg 0"
            )
        header_allowed = False
    if not paths:
        raise DatasetError(f"{list_name} lists no files.\nWrite each line like: cat/1.jpg 0")
    return paths, labels


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return os.fsdecode(data.removeprefix(codecs.BOM_UTF8))  # any other bytes name the file as is


def _entry(line: str) -> tuple[str, int] | None:
    if not (match := _LABEL.search(line)) or abs(label := int(match[2])) >= 2**31 or "\0" in line:
        return None
    path = line[: match.start()].rstrip(_SEPARATORS)
    if len(path) > 2 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1].replace(path[0] * 2, path[0])
    return path, label
