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
_LABEL = re.compile(r"(?i)(label|class|target|category)s?")
_HEADING = re.compile(r"""(?i)[,"]*(file|image|img|path|name|id)s?([ _]?(name|path|id))?[\t;,|"]""")


@dataclass(frozen=True)
class Dialect:
    """A line has `before` fields, the path, and `after` more. Spare separators are the path's."""

    skipped: int  # lines of titles and the header
    separator: str
    before: int
    after: int
    labels: tuple[int, ...]  # which fields they are, where the path is field `before`
    padded: bool = True  # whether separators at a line's end are only padding


def sniff(lines: Sequence[str], list_name: str, columns: Sequence[str] | None) -> Dialect:
    """`columns` are the header's names for the path and for the labels, if the user gave them."""
    filled = [(n, line) for n, raw in enumerate(lines) if (line := raw.rstrip(SEPARATORS))]
    if columns and filled:
        return _by_header(lines, list_name, columns)

    texts = [line for _, line in filled]
    first = next((n for n, line in enumerate(texts[:_MOST_PREAMBLE]) if _is_entry(line)), None)
    if first is None:  # bare names, with class names
        first = int(bool(texts and _HEADING.match(texts[0])))
    if first == len(texts):
        raise DatasetError(f"{list_name} lists no files.\nWrite each line like: cat/1.jpg 0")
    model = next((line for line in texts[first:] if _MENTIONS_FILE.search(line)), texts[first])
    separator, fields, path = _split(model)
    skipped = filled[first][0]
    above = [split(lines[number], separator) for number, _ in filled[:first]]
    header = max(above, key=lambda names: sum(map(bool, names)), default=[])
    if separator != " " and len(header) >= max(len(fields), 3):
        labels = _label_columns(header, fields, path, list_name)
        return Dialect(skipped, separator, path, len(header) - path - 1, labels, padded=False)
    if any(fields[:path]) and path < len(fields) - 1:  # they are parts of the path
        fields, path = fields[path:], 0
    if (after := len(fields) - path - 1) or not path:
        after = max(after, 1)  # a line that has none is refused
        return Dialect(skipped, separator, path, after, tuple(range(path + 1, path + after + 1)))
    return Dialect(skipped, separator, path, 0, tuple(range(path)))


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


def _label_columns(
    header: Sequence[str], fields: Sequence[str], path: int, list_name: str
) -> tuple[int, ...]:
    """The one that is named so; or else the only other one; or else all, if they hold numbers."""
    others = [n for n, name in enumerate(header) if n != path and name.strip(SEPARATORS)]
    named = [n for n in others if _LABEL.fullmatch(header[n])]
    others = named or [n for n in others if header[n].lower() not in ("id", "index")]
    numeric = all(n < len(fields) and NUMBER.fullmatch(fields[n]) for n in others)
    if len(others) == 1 or (others and numeric):
        return tuple(others)
    raise DatasetError(
        f"{list_name} has the columns {header!r:.200}, and it is not clear which are labels.\n"
        "Name the path's and theirs, as in columns=['path', 'label']."
    )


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
