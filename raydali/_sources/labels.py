"""Turning the labels in a file list, which are numbers or class names, into rows of numbers."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from raydali._sources.dialect import NUMBER

Convert: TypeAlias = Callable[[str], list[int]]


class BadLabel(Exception):
    """Its arguments are what is wrong with the line, and the remedy."""


def guess(first: Sequence[str], distinct: Iterable[str], list_name: str) -> Convert:
    """Numbers or names, whichever most of the `first` labels are. The very first breaks a tie."""
    numeric = [label for label in first if _is_numeric(label)]
    if 2 * len(numeric) + _is_numeric(first[0]) > len(first):
        return _by_number(len(numeric[0].split()))
    classes = sorted((label for label in distinct if not _is_numeric(label)), key=os.fsencode)
    seen: dict[str, str] = {}
    for name in classes:
        letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", name).casefold())
        if (twin := seen.setdefault(letters or name, name)) != name:
            warnings.warn(
                f"In {list_name}, {twin!r} and {name!r} are separate classes. Spell them alike, "
                "or, if they are two, list all the names in classes=.",
                stacklevel=2,
            )
            break
    remedy = "If it is a name, list them all in classes=."
    return by_name(classes, "has a number among class names", remedy)


def by_name(
    classes: Sequence[str],
    cause: str = "has a label that is not in classes",
    remedy: str = "Add it, or correct the line.",
) -> Convert:
    numbers = {name: number for number, name in enumerate(classes)}

    def convert(label: str) -> list[int]:
        if label not in numbers:
            raise BadLabel(cause, remedy)
        return [numbers[label]]

    return convert


def _by_number(count: int) -> Convert:
    def convert(label: str) -> list[int]:
        row = [float(word) for word in _words(label) if _is_numeric(word) and "," not in word]
        if len(row) < len(_words(label)) or not all(
            -(2**31) <= n < 2**31 and n % 1 == 0 for n in row
        ):
            remedy = "Use whole numbers of 32 bits, or class names and classes=."
            raise BadLabel("is not a path and a whole-number label", remedy)
        if len(row) != count:
            remedy = "Give every line as many, such as a 0 or a 1 for each class."
            raise BadLabel(f"has {len(row)} labels, and the first has {count}", remedy)
        return list(map(int, row))

    return convert


def _is_numeric(label: str) -> bool:
    return all(map(NUMBER.fullmatch, _words(label)))


def _words(label: str) -> list[str]:
    return re.split("[ \t]+", label)
