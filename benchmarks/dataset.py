"""The files that the benchmarks read."""

import itertools
from collections.abc import Callable
from pathlib import Path

from PIL import Image


def listing(folder: Path, at_least: int = 1) -> tuple[list[str], list[int]]:
    """The JPEGs in class folders and their labels, repeated until there are `at_least` of them."""
    paths = sorted(p.resolve() for p in folder.glob("*/*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"{folder} has no class folders with JPEGs in them.")
    classes = {parent: label for label, parent in enumerate(sorted({p.parent for p in paths}))}
    once = [(str(path), classes[path.parent]) for path in paths]
    rows = list(itertools.islice(itertools.cycle(once), max(at_least, len(once))))
    return [path for path, _ in rows], [label for _, label in rows]


def scaled(folder: Path, target: Path, size: Callable[[int, int], tuple[int, int]]) -> Path:
    """Copies of the first 250 JPEGs, each resized to `size(width, height)`, at quality 90."""
    for path in map(Path, listing(folder)[0][:250]):
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            copy = image.convert("RGB").resize(size(*image.size), Image.Resampling.BICUBIC)
        copy.save(target / path.parent.name / path.name, "JPEG", quality=90)
    return target
