"""The files that the benchmarks read."""

import itertools
from pathlib import Path


def listing(folder: Path, at_least: int = 1) -> tuple[list[str], list[int]]:
    """The JPEGs in class folders and their labels, repeated until there are `at_least` of them."""
    paths = sorted(p.resolve() for p in folder.glob("*/*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"{folder} has no class folders with JPEGs in them.")
    classes = {parent: label for label, parent in enumerate(sorted({p.parent for p in paths}))}
    once = [(str(path), classes[path.parent]) for path in paths]
    rows = list(itertools.islice(itertools.cycle(once), max(at_least, len(once))))
    return [path for path, _ in rows], [label for _, label in rows]
