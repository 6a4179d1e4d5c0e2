"""Telling from the first lines of a file list how all of them are laid out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from raydali._sources.text import unquoted
from raydali.errors import DatasetError

SEPARATORS = "\t;,| "  # in the order in which they are tried
EXTENSION = r"\.[A-Za-z][A-Za-z0-9]{0,4}"
NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

_MOST_PREAMBLE = 10  # lines
_FILE = re.compile(rf"{EXTENSION}$")
_MENTIONS_FILE = re.compile(rf"""{EXTENSION}(?:["'{SEPARATORS}]|$)""")
_ENDS_IN_NUMBER = re.compile(rf"""(?:^|[{SEPARATORS}])["']?{NUMBER.pattern}["']?$""")
_HEADING = re.compile(r"""(?i)[,"]*(file|image|img|path|name|id)s?([ _]?(name|path|id))?[\t;,|"]""")


@dataclass(frozen=True)
class Dialect:
    """A line has `before` fields, the path, and `after` more. Spare separators are the path's."""

    skipped: int  # lines of titles and the header
    separator: str
    before: int
    after: int
    labels: tuple[int, ...]  # which fields they are, where the path is field `before`
    padded: bool  # whether separators at a line's end are only padding


def sniff(lines: Sequence[str], list_name: str, columns: Sequence[str] | None) -> Dialect:
    """`columns` are the header's names for the path and for the labels, if the user gave them."""
    filled = [(n, line) for n, raw in enumerate(lines) if (line := raw.rstrip(SEPARATORS))]
    if not filled:
        raise DatasetError(f"{list_name} lists no files.\nWrite each line like: cat/1.jpg 0")
    if columns:
        return _by_header(lines, list_name, columns)

    texts = [line for _, line in filled]
    first = next((n for n, line in enumerate(texts[:_MOST_PREAMBLE]) if _is_entry(line)), None)
    if first is None:  # bare names, with class names
        first = int(bool(_HEADING.match(texts[0])) and len(texts) > 1)
    model = next((line for line in texts[first:] if _MENTIONS_FILE.search(line)), texts[first])
    separator, fields, path = _split(model)
    header = split(texts[first - 1], separator) if first else []
    if path and (len(header) == len(fields) or path == len(fields) - 1 or not any(fields[:path])):
        before = path
    else:
        before, fields = 0, fields[path:]
    after = len(fields) - before - 1
    labels = tuple(range(before + 1, len(fields))) if after else (before - 1,)
    if not before and not after:
        after, labels = 1, (1,)  # which it lacks, and so the line is refused
    return Dialect(filled[first][0], separator, before, after, labels, padded=True)


def split(line: str, separator: str) -> list[str]:
    line = shielded(line, separator)
    fields = line.split() if separator == " " else line.split(separator)
    return [unquoted(field.strip(" \t")).replace("\0", separator) for field in fields]


def shielded(line: str, separator: str) -> str:
    """The line with a zero in place of each separator that stands in double quotes."""
    quoted = rf'(?:^|(?<=[{separator}\t])) ?("(?:[^"]|"")*")(?= ?(?:[{separator}\t]|$))'
    return re.sub(quoted, lambda found: found[1].replace(separator, "\0"), line)


def _is_entry(line: str) -> bool:
    if line.startswith("# "):
        return False
    if _MENTIONS_FILE.search(line):
        return True
    return bool(_ENDS_IN_NUMBER.search(line)) and not _HEADING.match(line)


def _split(line: str) -> tuple[str, list[str], int]:
    """The separator, the fields, and which of them ends the path."""
    tries = [(mark, fields) for mark in SEPARATORS if len(fields := split(line, mark)) > 1]
    for mark, fields in tries:
        if files := [n for n, field in enumerate(fields) if _FILE.search(field)]:
            return mark, fields, files[-1 if mark == " " else 0]
    for mark, fields in tries:
        if all(NUMBER.fullmatch(word) for word in fields[-1].split()):
            return mark, fields, len(fields) - 2 if mark == " " else 0
    return (*tries[0], 0) if tries else (" ", [line], 0)


def _by_header(lines: Sequence[str], list_name: str, columns: Sequence[str]) -> Dialect:
    wanted = [name.casefold() for name in columns]
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            header = [name.casefold() for name in split(line, separator)]
            if all(header.count(name) == 1 for name in wanted):
                path, *labels = map(header.index, wanted)
                after = len(header) - path - 1
                return Dialect(number + 1, separator, path, after, tuple(labels), padded=False)
    raise DatasetError(
        f"{list_name} has no header with each of the columns {list(columns)} once. It starts with "
        f"{next(filter(None, lines))!r:.200}.\nGive the names as its header has them."
    )
